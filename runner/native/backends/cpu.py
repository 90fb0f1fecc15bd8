"""The CPU compiler in jaxlib."""

import re
from collections.abc import Callable

from ..abi.detour import replace
from ..abi.library import Library, word
from ..xla import llvm, older
from ..xla.compiler import StageHook, XlaCompiler, cancel
from ..xla.flags import DebugOptions

_DEFINITION = re.compile(rb"(?m)^(define |@)")


class CpuCompiler(XlaCompiler):
    ffi_platform = "Host"

    def __init__(self, library: Library, options: DebugOptions) -> None:
        super().__init__(library, options, "CpuCompiler", library.construct("CpuCompiler()"))

    def pretend_host(self, triple: str, cpu: str, features: str, cores: int) -> None:
        """Answer XLA's questions about the host with these values.

        XLA's options for this fall short: intra_op_parallelism_threads does not reach the cost
        model of the task assigner, and --xla_cpu_max_isa can only lower the host's level.
        """
        library = self.library
        replace(library, "NumSchedulableCPUs", lambda *_: cores)
        if not library.inventory.has("TargetMachineOptions(flags)"):
            older.pretend_cpu(library, cpu, features)
            return
        names = [each for name in (triple, cpu, features) for each in library.view(name.encode())]
        replace(
            library,
            "TargetMachineOptions(flags)",
            lambda this, *_: library.call("TargetMachineOptions(names)", this, *names),
        )

    def llvm_ir(self, optimized: bool) -> StageHook:
        kernels: list[bytes] = []

        def add_module(original: Callable[..., int], *arguments: int) -> int:
            # An orc::ThreadSafeModule starts with its pointer to the module.
            kernels.append(llvm.to_text(self.library, word(arguments[2])))
            return original(*arguments)

        def emit_machine_code(original: Callable[..., int], *arguments: int) -> int:
            kernels.append(llvm.to_text(self.library, arguments[2]))
            return original(*arguments)

        def output(_executable: bytes) -> bytes:
            # Threads finish in any order. A module's first line has its name.
            defining = sorted(filter(_DEFINITION.search, kernels))
            return b"\n".join(defining) or b"; This module needs no generated code.\n"

        if optimized:
            return StageHook({"IrCompiler::EmitMachineCode": emit_machine_code}, output)
        return StageHook(
            {"JitCompiler::AddModule": add_module}, output, {"JitCompiler::Compile": cancel}
        )

    def assembly(self) -> StageHook:
        kernels: list[tuple[bytes, bytes]] = []

        def emit_machine_code(original: Callable[..., int], *arguments: int) -> int:
            kernel, target_machine = arguments[2:4]
            if _DEFINITION.search(text := llvm.to_text(self.library, kernel)):
                kernels.append((text, llvm.assembly(self.library, kernel, target_machine)))
            return original(*arguments)

        def output(_executable: bytes) -> bytes:
            listings = b"\n".join(listing for _, listing in sorted(kernels))
            return listings or b"# This module needs no generated code.\n"

        return StageHook({"IrCompiler::EmitMachineCode": emit_machine_code}, output)

    def _code_of(self, executable: int) -> bytes:
        code = self._exported(executable)
        self.library.destroy("CpuExecutable", executable)
        return code

    def _describe_buffers(self, assignment: int, alias_info: int) -> bytes:
        return self.library.call_string("BufferAssignment::ToString", assignment)
