"""Questions about the data flow of an HloModuleProto, for running it."""

from collections.abc import Callable, Container, Iterator
from typing import Any

from .._base.errors import CompileError
from .numpy_arrays import ArrayLeaf, Index, leaves

# Their result is their first operand's buffer, unless buffer assignment says otherwise.
_FORWARDING = {"add-dependency", "bitcast", "domain", "opt-barrier", "while"}

# The combiners that give one result in whatever order they are applied, and their NumPy names.
COMMUTATIVE = {
    **{each: each for each in ("add", "multiply", "maximum", "minimum")},
    **{each: f"bitwise_{each}" for each in ("and", "or", "xor")},
}


class Graph:
    def __init__(self, module: Any) -> None:
        self.module = module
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

    def live(self, computation: Any) -> list[Any]:
        """What its root reads, and its parameters. A proto lists operands before their users."""
        needed, found = {computation.root_id}, []
        for each in reversed(computation.instructions):
            if each.id in needed or each.opcode == "parameter":
                needed.update(each.operand_ids)
                found.append(each)
        return found[::-1]

    def combiner(self, instruction: Any) -> str | None:
        """The opcode, if all that the instruction's callee does is apply it to its two values."""

        def source(at: Any) -> Any:
            while (
                at.opcode in ("convert", "copy", "bitcast") or at.custom_call_target == "Sharding"
            ):
                at = self.operands(at)[0]
            return at

        root = source(self.instructions[self.callees(instruction)[0].root_id])
        read = {each.id for each in map(source, self.operands(root)) if each.opcode == "parameter"}
        return root.opcode if len(read) == len(root.operand_ids) == 2 else None

    def argument_leaves(self) -> list[ArrayLeaf]:
        numbered = enumerate(self.parameters)
        return [leaf for number, each in numbered for leaf in leaves(each.shape, (number,))]

    def behind(self, index: Index = (), through: Callable[[Any], bool] = bool) -> Iterator[Any]:
        """The instructions on which this part of the result may depend."""
        start = self.root
        while index and start.opcode == "tuple":
            start, index = self.operands(start)[index[0]], index[1:]
        return self.sources(start, through)

    def sources(self, start: Any, through: Callable[[Any], bool] = bool) -> Iterator[Any]:
        """The instruction, what it reads in its computation, and all that those call."""
        seen, pending = {start.id}, [start.id]
        while pending:
            if through(instruction := self.instructions[pending.pop()]):
                yield instruction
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
