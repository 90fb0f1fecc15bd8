"""Flops and memory traffic: XLA's cost model, mended where it has no answer or a wrong one."""

from collections.abc import Mapping

from .._base import ranges
from .._base.ranges import Figure
from .._hlo.model import Instruction, Module
from .._request import budget
from ..native.xla.cost import Cost
from . import custom_calls, matmuls
from .opcodes import CALLERS, ONLY_COSTED, PRICED

# XLA's model takes these for a plain matmul or a forward convolution.
_MISCOUNTED = ("__cublas$lt$grouped", "__cudnn$convBackward")


class Costs:
    def __init__(self, program: Module, modelled: Mapping[str, Cost]) -> None:
        """`modelled` has XLA's answer for each unfused instruction."""
        self._program, self._modelled = program, modelled
        self._mended: dict[str, dict[str, Figure]] = {}
        # A module lists a computation after those that it calls.
        for each in program.unfused() if modelled else ():
            if (mended := self._mend(each)) and mended != self.of(each):
                self._mended[each.name] = mended

    def has(self, instruction: Instruction) -> bool:
        return instruction.name in self._modelled

    def of(self, instruction: Instruction) -> dict[str, Figure]:
        """By key. A loop's body counts once, and a conditional's dearest branch."""
        if (cost := self._modelled.get(instruction.name)) is None:
            return {}
        return self._mended.get(instruction.name) or dict[str, Figure](cost._asdict())

    def _mend(self, instruction: Instruction) -> dict[str, Figure] | None:
        program, opcode = self._program, instruction.opcode
        cost = self._modelled[instruction.name]
        flops: Figure = cost.flops
        accessed: Figure = cost.bytes_accessed
        inside = [e for each in program.callees(instruction) for e in each.instructions]
        if opcode in CALLERS:
            is_mended = any(each.name in self._mended for each in inside)
            return self._of_callees(instruction) if is_mended else None
        if opcode == "custom-call":
            # For any other call, XLA's answer is only what the call's config claims.
            is_priced = matmuls.CALLS.fullmatch(instruction.target) and min(cost) >= 0
            if not is_priced or instruction.target.startswith(_MISCOUNTED):
                flops = self._unpriced(instruction)
            if not is_priced:
                accessed = custom_calls.bytes_accessed(program, instruction)
        elif opcode == "ragged-dot":
            flops = self._unpriced(instruction)
        elif opcode == "fusion":
            if parts := [each for each in inside if not self._is_priced(each)]:
                flops = ranges.largest(flops, sum(map(self._unpriced, parts)))
                accessed -= sum(e.byte_size for e in map(custom_calls.workspace, parts) if e)
        elif not self._is_priced(instruction):
            more = self._unpriced(instruction)
            flops, accessed = more + max(cost.flops, 0), more
        return {"flops": flops, "bytes_accessed": accessed}

    def _is_priced(self, instruction: Instruction) -> bool:
        """Of one that runs as a whole, with any computation that it runs for each element."""
        if instruction.opcode in ONLY_COSTED:
            return True
        inside = (e for each in self._program.callees(instruction) for e in each.instructions)
        is_known = instruction.opcode in PRICED and instruction.opcode != "while"
        return is_known and all(map(self._is_priced, inside))

    def _unpriced(self, instruction: Instruction) -> Figure:
        if instruction.opcode == "custom-call":
            return custom_calls.flops(self._program, instruction)
        if instruction.opcode == "ragged-dot":
            return matmuls.flops(self._program, instruction)
        return ranges.unknown(f"XLA's cost model does not know the work of {instruction.opcode}.")

    def _of_callees(self, caller: Instruction) -> dict[str, Figure]:
        found = {}
        for key in budget.COST_KEYS:
            callees = self._program.callees(caller)
            sums = [sum(self.of(e)[key] for e in each.instructions) for each in callees]
            found[key] = ranges.largest(*sums) if caller.opcode == "conditional" else sum(sums)
        return found
