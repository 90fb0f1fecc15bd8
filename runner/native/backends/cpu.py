"""The CPU compiler in jaxlib."""

import re

from .. import process
from ..abi.detour import before, replace
from ..abi.library import Library, word
from ..xla import llvm, older
from ..xla.compiler import NO_CODE, StageHook, XlaCompiler, cancel
from ..xla.flags import DebugOptions

_EMIT = "IrCompiler::EmitMachineCode"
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

        def add(module: int) -> None:
            kernels.append(llvm.to_text(self.library, module))

        def output(_executable: bytes) -> bytes:
            # Threads finish in any order. A module's first line has its name.
            defining = sorted(filter(_DEFINITION.search, kernels))
            return b"\n".join(defining) or b"; " + NO_CODE

        if optimized:
            return StageHook(
                {_EMIT: before(lambda _result, _this, module, *_: add(module))}, output
            )
        # An orc::ThreadSafeModule starts with its pointer to the module.
        added = before(lambda _result, _this, owner, *_: add(word(owner)))
        return StageHook(
            {"JitCompiler::AddModule": added}, output, {"JitCompiler::Compile": cancel}
        )

    def assembly(self) -> StageHook:
        kernels: list[tuple[bytes, bytes]] = []

        def emit(_result: int, _this: int, kernel: int, target_machine: int, *_: int) -> None:
            if _DEFINITION.search(text := llvm.to_text(self.library, kernel)):
                kernels.append((text, llvm.assembly(self.library, kernel, target_machine)))

        def output(_executable: bytes) -> bytes:
            return b"\n".join(listing for _, listing in sorted(kernels)) or b"# " + NO_CODE

        return StageHook({_EMIT: before(emit)}, output)

    def _code_of(self, executable: int) -> bytes:
        process.trim_memory()
        code = self._exported(executable)
        self.library.destroy("CpuExecutable", executable)
        return code

    def _describe_buffers(self, assignment: int, alias_info: int) -> bytes:
        return self.library.call_string("BufferAssignment::ToString", assignment)
