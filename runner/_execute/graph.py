"""Questions about the data flow of an HloModuleProto, for running it."""

from collections.abc import Container, Iterator
from typing import Any

from .._base.errors import CompileError
from .numpy_arrays import Index

# Their result is their first operand's buffer, unless buffer assignment says otherwise.
_FORWARDING = {"add-dependency", "bitcast", "domain", "opt-barrier", "while"}


class Graph:
    def __init__(self, module: Any) -> None:
        self.computations = {each.id: each for each in module.computations}
        self.instructions = {i.id: i for each in module.computations for i in each.instructions}
        self.entry = self.computations[module.entry_computation_id]
        self.root = self.instructions[self.entry.root_id]
        self.parameters = self.parameters_of(self.entry)

    def parameters_of(self, computation: Any) -> list[Any]:
        found = (each for each in computation.instructions if each.opcode == "parameter")
        return sorted(found, key=lambda each: each.parameter_number)

    def operands(self, instruction: Any) -> list[Any]:
        return [self.instructions[each] for each in instruction.operand_ids]

    def callees(self, instruction: Any) -> list[Any]:
        return [self.computations[each] for each in instruction.called_computation_ids]

    def behind(self, index: Index = ()) -> Iterator[Any]:
        """The instructions on which this part of the result may depend."""
        start = self.root
        while index and start.opcode == "tuple":
            start, index = self.operands(start)[index[0]], index[1:]
        seen, pending = {start.id}, [start.id]
        while pending:
            yield (instruction := self.instructions[pending.pop()])
            roots = (each.root_id for each in self.callees(instruction))
            new = {*instruction.operand_ids, *roots} - seen
            seen |= new
            pending += sorted(new)

    def definition(self, index: Index, defined: Container[tuple[int, Index]]) -> tuple[int, Index]:
        """The value among `defined` that this part of the result is."""
        at, callers = self.root, []
        while (at.id, index) not in defined:
            if at.opcode == "tuple":
                at, index = self.operands(at)[index[0]], index[1:]
            elif at.opcode == "get-tuple-element":
                at, index = self.operands(at)[0], (at.tuple_index, *index)
            elif at.opcode in _FORWARDING:
                at = self.operands(at)[0]
            elif at.opcode in ("call", "conditional"):
                # A conditional's first operand chooses the branch.
                callers.append(self.operands(at)[at.opcode == "conditional" :])
                at = self.instructions[self.callees(at)[0].root_id]
            elif at.opcode == "parameter" and callers:
                at = callers.pop()[at.parameter_number]
            else:
                raise CompileError(f"cannot find the buffer of {at.name}; return a copy of it")
        return at.id, index
