"""The ROCm compiler in its PJRT plugin, which embeds AMD's device library and lld."""

import itertools
import threading
from collections.abc import Callable

from ..abi.detour import Handler, before
from ..abi.library import Library, words
from ..xla import llvm
from ..xla.compiler import NO_CODE, StageHook
from ..xla.flags import DebugOptions
from ..xla.module import HloModule
from .gpu import GpuCompiler, Kernel, first_function, in_order

_serial_numbers = itertools.count()  # One for the process, as XLA's cache is.


class RocmCompiler(GpuCompiler):
    ffi_platform = "ROCM"

    def __init__(self, library: Library, options: DebugOptions) -> None:
        super().__init__(library, options, "Rocm")
        self._leave_to_library("MIOpen::IsSupported")

    def assembly(self) -> StageHook:
        compiling: dict[int, int] = {}  # Each thread's LLVM module.
        kernels: list[Kernel] = []

        def compile_binary(_result: int, _this: int, _config: int, module: int, *_: int) -> None:
            compiling[threading.get_ident()] = module

        def add_passes(machine: int, *_: int) -> None:
            # Printing the assembly comes through here too, and by then the entry is gone.
            if kernel := compiling.pop(threading.get_ident(), None):
                name = first_function(llvm.to_text(self.library, kernel))
                kernels.append(Kernel(name, llvm.assembly(self.library, kernel, machine)))

        return StageHook(
            {
                self._compile_binary: before(compile_binary),
                "addPassesToEmitFile": before(add_passes),
            },
            lambda _: b"\n".join(in_order(kernels)) or b"; " + NO_CODE,
        )

    def _run_backend(
        self, module: HloModule, handlers: dict[str, Handler], options: int = 0
    ) -> int:
        # XLA keeps each kernel's binary under a hash of its bitcode. On a hit it would not optimize
        # the kernel, and we would print it as it came, so every hash gets a number of its own.
        def hash_bitcode(original: Callable[..., int], stream: int, *arguments: int) -> int:
            original(stream, words(next(_serial_numbers)), 8, *arguments[2:])
            return original(stream, *arguments)

        return super()._run_backend(module, {**handlers, "Rocm::hash": hash_bitcode}, options)
