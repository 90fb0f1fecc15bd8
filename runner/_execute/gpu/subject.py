"""A GPU's executable, as what a run holds to the reference."""

import contextlib
from collections.abc import Iterator, Sequence

from ..._base.errors import CompileError
from ..._base.failure import Failure
from ..._compile import origins
from ..._hlo.model import Module
from ..devices import ModuleOnDevices
from ..interpreter.errors import Lacking, Undefined
from ..numpy_arrays import Arrays
from ..ptx.errors import UnsupportedPtx
from ..reference import require_memory
from ..run_request import RunRequest
from ..thunks import GpuProgram, ProgramFault
from ..wording import PASSES_ALONE


class GpuSubject:
    def __init__(
        self, task: ModuleOnDevices, compiled: Module, program: GpuProgram, request: RunRequest
    ) -> None:
        from .runtime import GpuRuntime  # A run on the CPU need not load the executor of PTX.

        self.module, self._task, self._is_edited = compiled, task, bool(request.ptx)
        # Each byte has another, which says whether it was written.
        require_memory(task.section, 2 * task.devices.size * sum(program.allocations))
        with self._answering():
            self.runtime = GpuRuntime(task._replace(module=compiled), program, request)
        # Each kernel is held to its own HLO, and the next one gets that HLO's results.
        self.checks_kernels = False

    def results(self, arguments: Sequence[Arrays], values: str) -> list[Arrays]:
        """Raises ProgramFault."""
        with self._answering():
            return self._run(arguments, values, self.checks_kernels)

    @contextlib.contextmanager
    def _answering(self) -> Iterator[None]:
        """In the phase of running, a failure is not dropped along with the draw that met it."""
        try:
            yield
            return
        except (Lacking, UnsupportedPtx) as reason:
            message = f"{self._task.section.locate()}: there is no answer: {reason}"
        except CompileError as error:
            message = str(error).partition("\n")[0].partition("; --no-compare")[0]
        raise CompileError(Failure("refusal", f"{message}; {PASSES_ALONE}", "running"))

    def first_wrong_kernel(self, arguments: Sequence[Arrays], values: str) -> ProgramFault | None:
        """Once a run has gone wrong. A bad access may come from an earlier kernel's result."""
        if self.checks_kernels or not self.runtime.ran["ptx"]:
            return None
        try:
            with contextlib.suppress(CompileError, Lacking, Undefined):
                self._run(arguments, values, checks=True)
        except ProgramFault as fault:
            return fault
        return None

    def _run(self, arguments: Sequence[Arrays], values: str, checks: bool) -> list[Arrays]:
        # Our executor's time is no hang of XLA's code.
        with self._task.session.working_on(self._task.section, "evaluating", "running the thunks"):
            return self.runtime.run(arguments, values, checks)

    def ran(self) -> dict[str, int]:
        """How many instructions were run in each way."""
        ran = self.runtime.ran
        ways = ("ptx", "hlo", "library", "collective", *(["edited"] if self._is_edited else []))
        return {each: len(ran[each]) for each in ways}


def fault_report(module: Module, fault: ProgramFault) -> dict[str, str]:
    step = module.named.get(fault.instruction)
    place = origins.nearest(module, step).place if step else ""
    about = {"kind": fault.kind, "instruction": fault.instruction, "place": place}
    return about | {"message": str(fault)}
