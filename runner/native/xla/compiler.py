"""What XLA's compilers have in common: the HLO passes, then the backend."""

import abc
import contextlib
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from ..._base.known_releases import is_within
from ..abi.detour import Handler, intercept, intercept_all, on_success
from ..abi.library import CANCELLED, WORD, Library, allocate, set_words, word, words
from . import activity, messages
from .activity import ASSIGN_BUFFERS
from .flags import DebugOptions
from .module import HloModule

Method = Literal["RunHloPasses", "RunBackend"]
# XLA's serialized executable, or only its protocol buffer, less the HLO: that saves memory.
Saving = Literal["", "code", "whole"]

# A module writes the computations that this lists.
_WITHOUT_HLO: dict[str, Handler] = {
    "MakeComputationPostOrder": lambda _original, result, *_: set_words(result, 0, 0, 0)
}
NO_CODE = b"This module needs no generated code.\n"  # After the listing's sign of a comment.

_saving_options: dict[tuple[Library, str], int] = {}


def cancel(_original: Callable[..., int], result: int, *_arguments: int) -> int:
    """A handler that ends the compile at a function which returns a StatusOr."""
    return set_words(result, CANCELLED)


class StageHook(NamedTuple):
    """How to get a stage out of a run of the backend. Any number can share one run."""

    handlers: Mapping[str, Handler]
    output: Callable[[bytes], bytes]  # After the run. It gets the executable, saved as it asks.
    shortcuts: Mapping[str, Handler] = {}  # They cut short a run that serves nothing else.
    saving: Saving = ""


class Buffers(NamedTuple):
    """A buffer assignment, which lives only as long as the backend waits for us."""

    serialize: Callable[[], bytes]
    describe: Callable[[], bytes]


class XlaCompiler(abc.ABC):
    """The methods that run the backend use up their module."""

    ffi_platform: str  # The name under which custom calls are registered.

    def __init__(self, library: Library, options: DebugOptions, cxx_class: str, address: int):
        self.library = library
        self.options = options
        self._cxx_class = cxx_class
        self._address = address

    def run_hlo_passes(self, module: HloModule) -> HloModule:
        result = self._run("RunHloPasses", words(module.address), allocate())
        optimized = HloModule(self.library, word(self.library.value_of(result)))
        optimized.inherit(module)
        return optimized

    def run_until_stopped(self, phase: Method, module: HloModule) -> None:
        """Run a phase that the caller's own handlers may end with CANCELLED."""
        result = self._run(phase, words(module.address), allocate())
        if word(result) != CANCELLED:
            self.library.value_of(result)

    def prepare_to_save(self) -> int:
        """The CompileOptions for that. The first time in a process, it may take a trial compile."""
        if (key := (self.library, self._cxx_class)) not in _saving_options:
            _saving_options[key] = self._options_that_keep_the_module()
        return _saving_options[key]

    def run_backend(self, module: HloModule, save: Saving = "") -> bytes:
        """What is to be saved, unless a handler stops the compile."""
        executable = self._run_backend(module, {}, self.prepare_to_save() if save else 0)
        if not (save and executable):
            return b""
        # Before 0.9.0, saving reads the HLO back, and so aborts without it.
        if save == "code" and is_within(self.library.build.version, "0.9.0", ""):
            with intercept_all(self.library, _WITHOUT_HLO):
                return self._code_of(executable)
        self._forget_this_host(module)
        return self._exported(executable)

    def watching(self, watch: StageHook, alone: bool) -> contextlib.AbstractContextManager[None]:
        return intercept_all(self.library, {**watch.handlers, **(watch.shortcuts if alone else {})})

    def at_buffers(
        self, module: HloModule, visit: Callable[[Buffers], bool]
    ) -> contextlib.AbstractContextManager[None]:
        """In this block `visit` sees the module's buffers, and says whether the backend goes on."""

        def assigned(result: int, of: int, _order: int, _sizes: int, aliases: int, *_: int) -> None:
            assignment = word(result + WORD)
            buffers = Buffers(
                lambda: self._serialize_buffers(assignment),
                lambda: self._describe_buffers(assignment, aliases),
            )
            if of == module.address and not visit(buffers):
                set_words(result, CANCELLED)

        return intercept(self.library, ASSIGN_BUFFERS, on_success(assigned))

    def watching_buffers(
        self, module: HloModule, visit: Callable[[bytes], None]
    ) -> contextlib.AbstractContextManager[None]:
        """In this block `visit` sees the module's serialized BufferAssignmentProto."""

        def go_on(buffers: Buffers) -> bool:
            visit(buffers.serialize())
            return True

        return self.at_buffers(module, go_on)

    def shape_size_function(self) -> int:
        return self.library.construct(f"{self._cxx_class}::ShapeSize", self._address)

    def cost_analysis(self, generic: int) -> int:
        """The platform's cost model, given an xla::HloCostAnalysis."""
        return generic

    @abc.abstractmethod
    def llvm_ir(self, optimized: bool) -> StageHook: ...

    def executable_proto(self, serialized: bytes) -> bytes:
        """The protocol buffer inside a serialized executable."""
        return serialized

    @abc.abstractmethod
    def _describe_buffers(self, assignment: int, alias_info: int) -> bytes: ...

    def _serialize_buffers(self, assignment: int) -> bytes:
        proto = self.library.construct("BufferAssignment::ToProto", assignment)
        return messages.take(self.library, "BufferAssignmentProto", proto)

    def _run_backend(
        self, module: HloModule, handlers: dict[str, Handler], options: int = 0
    ) -> int:
        """The address of the Executable, or 0 if a handler stopped the compile."""
        with intercept_all(self.library, handlers):
            result = self._run("RunBackend", words(module.address), options or allocate())
        # XLA's own errors carry a message, so a bare CANCELLED is one of our early stops.
        return 0 if word(result) == CANCELLED else word(self.library.value_of(result))

    def _exported(self, executable: int) -> bytes:
        library, name = self.library, self._cxx_class
        exported = word(library.call_status_or(f"{name}::Export", self._address, executable))
        return library.take_string(library.call_status_or(f"{name}::Serialize", exported))

    @abc.abstractmethod
    def _code_of(self, executable: int) -> bytes:
        """This uses up the executable."""

    def _forget_this_host(self, module: HloModule) -> None:  # noqa: B027
        """Take paths out of the flags of a compiled module, which its executable saves."""

    def _options_that_keep_the_module(self) -> int:
        """CompileOptions under which the executable holds its HLO, as saving it requires."""
        return allocate()

    def _run(self, method: str, owner: int, options: int) -> int:
        """Call the compiler with no device. Zeroed CompileOptions have every member empty."""
        name = f"{self._cxx_class}::{method}"
        with activity.phase(self.library, backend=method == "RunBackend"):
            return self.library.construct(name, self._address, owner, 0, options)
