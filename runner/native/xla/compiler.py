"""What XLA's compilers have in common: the HLO passes, then the backend."""

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from ..abi.detour import Handler, intercept, intercept_all
from ..abi.library import CANCELLED, OK, WORD, Library, allocate, set_words, word, words
from ..status import StatusError
from . import activity, messages
from .activity import ASSIGN_BUFFERS
from .flags import DebugOptions
from .module import Module

T = TypeVar("T")

Method = Literal["RunHloPasses", "RunBackend"]


def cancel(_original: Callable[..., int], result: int, *_arguments: int) -> int:
    """A handler that ends the compile at a function which returns a StatusOr."""
    return set_words(result, CANCELLED)


class Compiler(abc.ABC):
    """The methods that run the backend use up their module, and stop once they have their answer.

    With `finish` they run it to the end all the same, so that the user's dumps are complete.
    """

    ffi_platform: str  # The name under which custom calls are registered.

    def __init__(self, library: Library, options: DebugOptions, cxx_class: str, address: int):
        self.library = library
        self.options = options
        self._cxx_class = cxx_class
        self._address = address
        self._saving_options = 0
        self._sharers: list[Callable[[], None]] = []

    def run_hlo_passes(self, module: Module) -> Module:
        result = self._run("RunHloPasses", words(module.address), allocate())
        return Module(self.library, word(self.library.value_of(result)))

    def run_until_stopped(self, phase: Method, module: Module) -> None:
        """Run a phase that the caller's own handlers may end with CANCELLED."""
        result = self._run(phase, words(module.address), allocate())
        if word(result) != CANCELLED:
            self.library.value_of(result)

    def in_one_backend_run(self, calls: Sequence[Callable[[], None]]) -> None:
        """Make calls that would each run the backend to its end, on one module, share one run.

        Each sets its handlers and then, where it would start the backend, makes the next call.
        Only the last gets the executable.
        """
        self._sharers = list(calls)
        try:
            self._sharers.pop(0)()
        finally:
            self._sharers = []

    def prepare_to_save(self) -> None:
        """Do now the trial compile that the first `executable` may need."""
        self._saving_options = self._saving_options or self._options_that_keep_the_module()

    def executable(self, module: Module) -> bytes:
        """XLA's serialized form of the compiled module."""
        library, name = self.library, self._cxx_class
        self.prepare_to_save()
        executable = self._run_backend(module, {}, self._saving_options)
        self._forget_this_host(module)
        exported = word(library.call_status_or(f"{name}::Export", self._address, executable))
        return library.take_string(library.call_status_or(f"{name}::Serialize", exported))

    def backend_hlo(self, module: Module, finish: bool) -> bytes:
        """The scheduled module, as the code generator receives it."""
        return self._at_buffer_assignment(module, finish, lambda *_: module.to_text())

    def buffer_assignment(self, module: Module, finish: bool) -> bytes:
        return self._at_buffer_assignment(module, finish, self._describe_buffers)

    def visit_buffers(self, module: Module, visit: Callable[[bytes], None], finish: bool) -> None:
        """Run the backend until `visit` has seen the serialized BufferAssignmentProto."""
        self._at_buffer_assignment(module, finish, lambda at, _: visit(self._serialize_buffers(at)))

    def watching_buffers(
        self, module: Module, visit: Callable[[bytes], None]
    ) -> contextlib.AbstractContextManager[None]:
        """The same, for a backend that runs on, in this block."""
        handler = self._after_assignment(
            module, False, lambda at, _: visit(self._serialize_buffers(at))
        )
        return intercept(self.library, ASSIGN_BUFFERS, handler)

    def shape_size_function(self) -> int:
        return self.library.construct(f"{self._cxx_class}::ShapeSize", self._address)

    def cost_analysis(self, generic: int) -> int:
        """The platform's cost model, given an xla::HloCostAnalysis."""
        return generic

    @abc.abstractmethod
    def llvm_ir(self, module: Module, finish: bool, optimized: bool) -> bytes: ...

    def executable_proto(self, serialized: bytes) -> bytes:
        """The protocol buffer inside what `executable` returned."""
        return serialized

    @abc.abstractmethod
    def _describe_buffers(self, assignment: int, alias_info: int) -> bytes: ...

    def _at_buffer_assignment(
        self, module: Module, finish: bool, describe: Callable[[int, int], T]
    ) -> T:
        descriptions: list[T] = []
        handler = self._after_assignment(
            module, not finish, lambda *found: descriptions.append(describe(*found))
        )
        self._run_backend(module, {ASSIGN_BUFFERS: handler})
        if not descriptions:
            raise StatusError("the backend ended before it assigned buffers")
        return descriptions[-1]

    def _after_assignment(
        self, module: Module, stop: bool, visit: Callable[[int, int], None]
    ) -> Handler:
        """A handler that shows `visit` the module's BufferAssignment and AliasInfo."""

        def assign(original: Callable[..., int], *arguments: int) -> int:
            result, assigned_module, _ordering, _sizes, alias_info = arguments[:5]
            original(*arguments)
            if assigned_module == module.address and word(result) == OK:
                visit(word(result + WORD), alias_info)
                if stop:
                    set_words(result, CANCELLED)
            return result

        return assign

    def _serialize_buffers(self, assignment: int) -> bytes:
        proto = self.library.construct("BufferAssignment::ToProto", assignment)
        return messages.serialize(self.library, proto)

    def _run_backend(self, module: Module, handlers: dict[str, Handler], options: int = 0) -> int:
        """The address of the Executable, or 0 if a handler stopped the compile."""
        with intercept_all(self.library, handlers):
            if self._sharers:
                self._sharers.pop(0)()
                return 0
            result = self._run("RunBackend", words(module.address), options or allocate())
        # XLA's own errors carry a message, so a bare CANCELLED is one of our early stops.
        return 0 if word(result) == CANCELLED else word(self.library.value_of(result))

    def _forget_this_host(self, module: Module) -> None:  # noqa: B027
        """Take paths out of the flags of a compiled module, which its executable saves."""

    def _options_that_keep_the_module(self) -> int:
        """CompileOptions under which the executable holds its HLO, as saving it requires."""
        return allocate()

    def _run(self, method: str, owner: int, options: int) -> int:
        """Call the compiler with no device. Zeroed CompileOptions have every member empty."""
        name = f"{self._cxx_class}::{method}"
        with activity.phase(self.library, backend=method == "RunBackend"):
            return self.library.construct(name, self._address, owner, 0, options)
