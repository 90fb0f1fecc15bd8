"""What XLA's GPU compilers have in common."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from .. import process
from ..abi.detour import Handler, before, intercept, keep, on_success, replace
from ..abi.library import OK, WORD, Library, allocate, architecture, set_words, word, words
from ..xla import llvm, messages
from ..xla.compiler import NO_CODE, Saving, StageHook, XlaCompiler, cancel
from ..xla.flags import NO_DUMPS, DebugOptions
from ..xla.module import HloModule

GPUS_PER_HOST = 8

_CREATE = "GpuExecutable::Create"
_APPLY = "NativeEmitter::ApplyConfig"
_EXTERNAL_FUNCTION = re.compile(
    rb'(?m)^define (?!internal|private|linkonce|weak|available_externally)[^@]*@"?([^"(]+)'
)


class Kernel(NamedTuple):
    name: bytes
    text: bytes


@functools.cache
def _compiler_of(library: Library, vendor: str) -> int:
    """One serves every compile of a process, as in JAX. It keeps a pool of MLIR's contexts."""
    platform = word(library.address(f"{vendor}::PlatformId"))
    return word(library.call_status_or("Compiler::GetForPlatform", platform))


class GpuCompiler(XlaCompiler):
    def __init__(self, library: Library, options: DebugOptions, vendor: str) -> None:
        """`vendor` starts the names of the platform's own symbols in symbols.py."""
        # XLA counts the GPUs here to describe the hosts, and some passes divide by the count.
        replace(library, f"{vendor}::VisibleDeviceCount", lambda *_: GPUS_PER_HOST)
        replace(library, f"{vendor}::FindExisting", lambda result, *_: set_words(result, OK, 0))
        super().__init__(library, options, "GpuCompiler", _compiler_of(library, vendor))
        self._compile_binary = f"{vendor}::CompileTargetBinary"
        self._has_left_work = False

    def _leave_to_library(self, is_supported: str) -> None:
        """With no device, cuDNN and MIOpen offer no plan for a convolution. XLA then gives it to
        an emitter of its own, as no real run does, and may abort. It stays the library's."""
        library = self.library

        def apply_config(original: Callable[..., int], *arguments: int) -> int:
            result, backend, instruction = arguments[:3]
            if not library.call_bool(is_supported, backend, instruction):
                return original(*arguments)
            self._has_left_work = True
            return set_words(result, OK)

        if library.inventory.has(is_supported) and library.inventory.has(_APPLY):
            keep(library, _APPLY, apply_config)

    def llvm_ir(self, optimized: bool) -> StageHook:
        kernels: list[Kernel] = []

        def compile_binary(original: Callable[..., int], *arguments: int) -> int:
            emitted = llvm.to_text(self.library, arguments[3])
            result = original(*arguments)
            text = llvm.to_text(self.library, arguments[3]) if optimized else emitted
            kernels.append(Kernel(first_function(emitted), text))
            return result

        def output(_executable: bytes) -> bytes:
            if not kernels:
                return b"; " + NO_CODE
            return llvm.link(self.library, in_order(kernels), b"split_module")

        handlers: dict[str, Handler] = {self._compile_binary: compile_binary}
        return StageHook(handlers, output, self._skipping_machine_code(optimized))

    def thunks(self, if_none: bytes) -> StageHook:
        """The launch sequence, as XLA dumps it to thunk_sequence.txt."""
        sequences: list[bytes] = []
        emitting = True

        # Loop bodies get their executors first, and the whole program gets the last one.
        def executor(_this: int, thunks: int, *_: int) -> None:
            if emitting:
                sequences.append(self.library.call_string("ThunkSequence::ToString", thunks, 0))

        def create(*_: int) -> None:
            nonlocal emitting
            emitting = False

        def output(_executable: bytes) -> bytes:
            if not sequences:
                raise self.library.unknown("the making of thunks")
            return sequences[-1] or if_none

        handlers = {"ThunkExecutor()": before(executor), _CREATE: before(create)}
        return StageHook(handlers, output, {_CREATE: cancel})

    def run_backend(self, module: HloModule, save: Saving = "") -> bytes:
        if save:
            # Releases that have this flag write an older format without it.
            module.set_flags(self.options, "--xla_gpu_experimental_aot_compiled_thunks=true")
        return super().run_backend(module, save)

    def executable_proto(self, serialized: bytes) -> bytes:
        protos: list[bytes] = []

        # The file is a riegeli container, which only XLA's loader unpacks.
        def read(_status: int, _reader: int, message: int, *_: int) -> None:
            protos.append(messages.serialize(self.library, message))

        with intercept(self.library, "ReadSplitProto", on_success(read)):
            data = self.library.new_string(serialized)
            self.library.call_status_or("GpuCompiler::Load", self._address, data)
        if not protos:
            raise self.library.unknown("the loading of an executable")
        return protos[0]

    def _code_of(self, executable: int) -> bytes:
        # Each step copies every kernel, and this is when a compile holds the most.
        process.trim_memory()
        proto = self.library.call_status_or("GpuExecutable::ToProto", executable)
        self.library.destroy("GpuExecutable", executable)
        process.trim_memory()
        return messages.take(self.library, "GpuExecutableProto", proto)

    def cost_analysis(self, generic: int) -> int:
        # The GPU's model, which knows cuBLAS and cuDNN calls, has an inlined constructor. This
        # method builds one from the options of another.
        return word(self.library.construct("GpuHloCostAnalysis::Nested", generic))

    def _compiled(
        self, take: Callable[[int], bytes], join: Callable[[list[Kernel]], bytes]
    ) -> StageHook:
        """A part of each kernel's BackendCompileResult, which has assembly text, then a binary."""
        kernels: list[Kernel] = []

        def compile_binary(original: Callable[..., int], *arguments: int) -> int:
            name = first_function(llvm.to_text(self.library, arguments[3]))
            result = original(*arguments)
            if word(result) == OK:
                kernels.append(Kernel(name, take(result + WORD)))
            return result

        return StageHook({self._compile_binary: compile_binary}, lambda _: join(kernels))

    def _skipping_machine_code(self, optimized: bool) -> dict[str, Handler]:
        """Handlers that spare a compile for LLVM IR the steps after it."""
        return {}

    def _options_that_keep_the_module(self) -> int:
        # embed_hlo_module comes soon after the key-value store (compiler.h), whose shared_ptr is
        # the first thing that the destructor loads. A tiny compile shows which word it is.
        store = architecture.members_loaded(self.library.contents("~CompileOptions"))[:1]
        for offset in (at + distance * WORD for at in store for distance in (2, 3)):
            options = allocate()
            set_words(options + offset, True)
            with self.options.changed([NO_DUMPS]):
                text = b"ENTRY e { p = f32[] parameter(0) }"
                owner = words(HloModule.parse(self.library, self.options, text).address)
            self.library.value_of(self._run("RunBackend", owner, options))
            if not word(owner):
                return options
        raise self.library.unknown("the layout of CompileOptions")

    def _describe_buffers(self, assignment: int, alias_info: int) -> bytes:
        most = int(self.options.get("xla_debug_buffer_assignment_show_max") or 0) % 2**64
        name = "BufferAssignment::ToVerboseString"
        return self.library.call_string(name, assignment, alias_info, most)


def order_collectives_as_on_a_device(library: Library) -> None:
    """Each GPU may tune a convolution in its own way, so XLA then fixes the order of collectives.
    It does so only if it has a device, of which it asks nothing but that it be there."""

    def with_device(original: Callable[..., int], *arguments: int) -> int:
        return original(*arguments[:3], device, *arguments[4:])

    if library.inventory.has("LinearizeCollectives"):
        device = allocate()
        keep(library, "LinearizeCollectives", with_device)


def first_function(llvm_ir: bytes) -> bytes:
    return min(_EXTERNAL_FUNCTION.findall(llvm_ir), default=b"")


def in_order(kernels: list[Kernel]) -> list[bytes]:
    """Threads finish in any order. XLA's hlo-opt sorts by falling name; its tests rely on it."""
    return [kernel.text for kernel in sorted(kernels, reverse=True)]
