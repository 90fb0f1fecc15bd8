"""One instruction of a compiled module as a module of its own, with a reference and bounds."""

import dataclasses
import functools

from ..._hlo import editing, hlo_proto
from ..._hlo.model import Computation, Instruction, Module
from ..devices import DeviceGrid, ModuleOnDevices
from ..findings import Draw, Finding, Findings
from ..interpreter.machine import Interpreter
from ..numpy_arrays import Arrays
from ..placement import Placement
from ..reference import Reference
from ..rounding import Arithmetic
from ..run_request import RunRequest


class LoneInstruction:
    def __init__(self, task: ModuleOnDevices, step: Instruction, request: RunRequest) -> None:
        self._task = task._replace(module=_module_of(task.module, step))
        self._request = request._replace(rtol=None, atol=None)
        self.walk = Interpreter(self._task).walk
        self._findings: Findings | None = None  # Over every time that it is checked.

    def in_doubt(self) -> bool:
        return bool(self._findings and self._findings.in_doubt())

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
