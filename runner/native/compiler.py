"""What XLA's compilers have in common: the HLO passes, then the backend."""

import abc
import contextlib
from collections.abc import Callable, Iterator

from .._errors import SetupError
from .detour import Handler, intercept
from .flags import DebugOptions
from .library import CANCELLED, OK, WORD, Library, allocate, set_words, word, words
from .module import Module


def cancel(_original: Callable[..., int], result: int, *_arguments: int) -> int:
    """A handler that ends the compile at a function which returns a StatusOr."""
    return set_words(result, CANCELLED)


class Compiler(abc.ABC):
    """The methods that run the backend use up their module, and stop once they have their answer.

    With `finish` they run it to the end all the same, so that the user's dumps are complete.
    """

    def __init__(self, library: Library, options: DebugOptions, cxx_class: str, address: int):
        self.library = library
        self.options = options
        self._cxx_class = cxx_class
        self._address = address

    def run_hlo_passes(self, module: Module) -> Module:
        return Module(self.library, word(self.library.value_of(self._run("RunHloPasses", module))))

    def backend_hlo(self, module: Module, finish: bool) -> bytes:
        """The scheduled module, as the code generator receives it."""
        return self._at_buffer_assignment(module, finish, lambda *_: module.to_text())

    def buffer_assignment(self, module: Module, finish: bool) -> bytes:
        return self._at_buffer_assignment(module, finish, self._describe_buffers)

    @abc.abstractmethod
    def llvm_ir(self, module: Module, finish: bool, optimized: bool) -> bytes: ...

    @abc.abstractmethod
    def _describe_buffers(self, assignment: int, alias_info: int) -> bytes: ...

    def _at_buffer_assignment(
        self, module: Module, finish: bool, describe: Callable[[int, int], bytes]
    ) -> bytes:
        descriptions = []

        def assign(original: Callable[..., int], *arguments: int) -> int:
            result, assigned_module, _ordering, _sizes, alias_info = arguments[:5]
            original(*arguments)
            if assigned_module == module.address and word(result) == OK:
                descriptions.append(describe(word(result + WORD), alias_info))
                if not finish:
                    set_words(result, CANCELLED)
            return result

        self._run_backend(module, {"BufferAssigner::Run": assign})
        if not descriptions:
            raise SetupError(f"the backend in {self.library.path} assigned no buffers")
        return descriptions[-1]

    def _run_backend(self, module: Module, handlers: dict[str, Handler]) -> None:
        with self._intercepting(handlers):
            result = self._run("RunBackend", module)
        # XLA's own errors carry a message, so a bare CANCELLED is one of our early stops.
        if word(result) != CANCELLED:
            self.library.value_of(result)

    @contextlib.contextmanager
    def _intercepting(self, handlers: dict[str, Handler]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name, handler in handlers.items():
                stack.enter_context(intercept(self.library, name, handler))
            yield

    def _run(self, method: str, module: Module) -> int:
        # No device, and CompileOptions with every member empty.
        arguments = (self._address, words(module.address), 0, allocate())
        return self.library.construct(f"{self._cxx_class}::{method}", *arguments)
