"""One instruction of a compiled module as a module of its own, with a reference and bounds."""

import dataclasses
import functools

from ..._hlo import editing, hlo_proto
from ..._hlo.model import Computation, Instruction, Module
from ..devices import DeviceGrid, ModuleOnDevices
from ..findings import Draw, Finding, Findings
from ..interpreter.machine import Interpreter
from ..numpy_arrays import Arrays, holds_floats
from ..placement import Placement
from ..random_arguments import ArgumentSource
from ..reference import Reference
from ..rounding import Arithmetic
from ..run_request import EDGES, RunRequest


class LoneInstruction:
    def __init__(self, task: ModuleOnDevices, step: Instruction, request: RunRequest) -> None:
        self._task = task._replace(module=_module_of(task.module, step))
        self._request = request._replace(rtol=None, atol=None)
        self.walk = Interpreter(self._task).walk
        self._findings: Findings | None = None  # Over every time that it is checked.
        self._ties = iter(range(2 * EDGES["ties"]))

    def in_doubt(self) -> bool:
        return bool(self._findings and self._findings.in_doubt())

    def settling(self, operands: Arrays) -> Arrays | None:
        """Operands on which a doubt may go: these, with small whole numbers in the arrays of
        floats. The rest stay, as XLA may rely on the range of a loop's counter."""
        if not self.in_doubt() or (number := next(self._ties, None)) is None:
            return None
        source = ArgumentSource(self._task.module, self._request._replace(given={}))
        [ties] = source.draw([dict.fromkeys(operands, 0)], "signed", "ties", number)
        return {at: ties[at] if holds_floats(a) and a.size > 1 else a for at, a in operands.items()}

    def may_race(self, operands: Arrays) -> bool:
        """Whether it scatters, and XLA leaves open which of its updates come last."""
        scatters = {
            each.name for each in self._task.module.instructions() if each.opcode == "scatter"
        }
        if scatters:
            self._reference.bounded([operands], Arithmetic(True, False, None))
        return any(each in self._reference.left_open() for each in scatters)

    def check(self, values: str, operands: Arrays, got: Arrays) -> tuple[Arrays, Finding | None]:
        """The reference's results, and the first of `got` that is wrong."""
        module, reference = self._task.module, self._reference
        if not self._findings:
            placement = Placement(module, module, [], DeviceGrid())
            self._findings = Findings(reference, self._request, placement)
        expected = reference.evaluate([operands])
        found = self._findings.of(Draw(values, [operands], expected), [got])
        return expected[0], next((each for each in found if each["wrong"]), None)

    @functools.cached_property
    def _reference(self) -> Reference:
        return Reference(self._task._replace(devices=DeviceGrid()))


def _module_of(module: Module, step: Instruction) -> Module:
    parameters = [
        Instruction(
            f"operand {at}", each.shape, "parameter", literal=str(at), proto=type(step.proto)()
        )
        for at, each in enumerate(module.operands(step))
    ]
    root = hlo_proto.variant(step)
    root.operands, root.is_root = [each.name for each in parameters], True
    entry = Computation(module.entry.name, [*parameters, root])
    called = (dataclasses.replace(each) for each in module.computations if not each.is_entry)
    alone = dataclasses.replace(module, computations=[*called, entry])
    editing.set_entry(alone, entry)
    return alone
