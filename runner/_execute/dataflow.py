"""Where a module's values come from."""

from collections.abc import Callable, Iterator

from .._hlo.model import Computation, Instruction, Module
from .._hlo.shapes import Index, Shape, tuple_of

# The combiners that give one result in whatever order they are applied, and their NumPy names.
COMMUTATIVE = {
    **{each: each for each in ("add", "multiply", "maximum", "minimum")},
    **{each: f"bitwise_{each}" for each in ("and", "or", "xor")},
}

_Filter = Callable[[Instruction], bool]


def arguments(module: Module) -> Shape:
    """Its parameters as one tuple."""
    return tuple_of(each.shape for each in module.entry.parameters())


def live(computation: Computation) -> list[Instruction]:
    """What its root reads, and its parameters."""
    needed, found = {computation.root.name}, []
    for each in reversed(computation.instructions):
        if each.name in needed or each.opcode == "parameter":
            needed.update(each.operands)
            found.append(each)
    return found[::-1]


def combiner(module: Module, instruction: Instruction) -> str | None:
    """The opcode, if all that the instruction's callee does is apply it to its two values."""

    def source(at: Instruction) -> Instruction:
        while at.opcode in ("convert", "copy", "bitcast") or at.target == "Sharding":
            at = module.operands(at)[0]
        return at

    root = source(module.callees(instruction)[0].root)
    read = {each.name for each in map(source, module.operands(root)) if each.opcode == "parameter"}
    return root.opcode if len(read) == len(root.operands) == 2 else None


def replaces(module: Module, scatter: Instruction) -> bool:
    """Whether its callee only gives back the update."""
    return module.callees(scatter)[0].root.opcode == "parameter"


def behind(module: Module, index: Index = (), through: _Filter = bool) -> Iterator[Instruction]:
    """The instructions on which this part of the result may depend."""
    start = module.entry.root
    while index and start.opcode == "tuple":
        start, index = module.operands(start)[index[0]], index[1:]
    return sources(module, start, through)


def sources(module: Module, start: Instruction, through: _Filter = bool) -> Iterator[Instruction]:
    """The instruction, what it reads in its computation, and all that those call."""
    seen, pending = set(), [start]
    while pending:
        if (at := pending.pop()).name not in seen and through(at):
            seen.add(at.name)
            yield at
            pending += (*(each.root for each in module.callees(at)), *module.operands(at))
