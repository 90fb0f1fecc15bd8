"""Finds the values that a module uses as indices, and what they must be like."""

import collections
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from .._hlo.model import Instruction, Module
from .dataflow import COMMUTATIVE, combiner

# Instructions through which an index may pass on its way from a parameter.
_KEEP_INDICES = {
    *("add", "bitcast", "broadcast", "clamp", "concatenate", "convert", "copy", "maximum"),
    *("minimum", "reshape", "select", "slice", "subtract", "transpose"),
}


class Indices(NamedTuple):
    """What an array of integers must be like, if it holds indices."""

    bound: int
    unique: bool = False
    sorted: bool = False
    better_unique: bool = False  # They may collide, but then the result is open.
    in_range: bool = False  # Otherwise those that stray are clamped or skipped.
    groups: bool = False  # They are sizes instead, and each row of them sums to the bound.

    def merged(self, other: "Indices") -> "Indices":
        needs = (a or b for a, b in zip(self[1:], other[1:], strict=True))
        return Indices(min(self.bound, other.bound), *needs)


def find(module: Module) -> dict[str, Indices]:
    """By the name of each instruction whose value ends up as an index."""
    passed = collections.defaultdict(list)
    for call in module.instructions():
        given, callees = module.operands(call), module.callees(call)
        if call.opcode == "conditional":
            given = given[1:]
        if call.opcode in ("call", "fusion", "conditional", "while"):
            parameters = (each for callee in callees for each in callee.parameters())
            for parameter, operand in zip(parameters, itertools.cycle(given)):
                passed[parameter.name].append(operand)
    pending = [use for each in module.instructions() for use in _index_uses(module, each)]
    found: dict[str, Indices] = {}
    while pending:
        at, new = pending.pop()
        new = found.get(at.name, new).merged(new)
        if found.get(at.name) != new:
            found[at.name] = new
            sources = module.operands(at) if at.opcode in _KEEP_INDICES else passed[at.name]
            if at.opcode == "get-tuple-element":
                packed = (each for each in passed[at.operands[0]] if each.opcode == "tuple")
                sources = [module.operands(each)[at.tuple_index] for each in packed]
            pending += ((source, new) for source in sources)
    return found


def _index_uses(module: Module, user: Instruction) -> Iterator[tuple[Instruction, Indices]]:
    if user.opcode == "set-dimension-size":
        bound = user.shape.sizes[user.dimensions[0]]
        yield module.operands(user)[1], Indices(bound + 1, in_range=True)
    if user.opcode == "conditional":
        yield module.operands(user)[0], Indices(len(user.callees()))
    if user.opcode == "ragged-dot":
        rows, _, groups = module.operands(user)
        ragged = user.proto.ragged_dot_dimension_numbers.lhs_ragged_dimensions[0]
        yield groups, Indices(rows.shape.sizes[ragged], groups=True)
    if user.opcode not in ("gather", "scatter", "dynamic-slice", "dynamic-update-slice"):
        return
    array, *rest = module.operands(user)
    sizes, stated = array.shape.sizes, user.proto
    if user.opcode == "gather":
        indexed = stated.gather_dimension_numbers.start_index_map
        room = (sizes[each] - stated.gather_slice_sizes[each] + 1 for each in indexed)
        yield rest[0], Indices(min(room, default=1), False, stated.indices_are_sorted)
    elif user.opcode == "scatter":
        indexed = stated.scatter_dimension_numbers.scatter_dims_to_operand_dims
        bound = min((sizes[each] for each in indexed), default=1)
        last_wins = combiner(module, user) not in COMMUTATIVE
        wanted = Indices(bound, stated.unique_indices, stated.indices_are_sorted, last_wins)
        yield rest[len(rest) // 2 - 1], wanted
    else:
        window = user.shape if user.opcode == "dynamic-slice" else rest.pop(0).shape
        for start, size, taken in zip(rest, sizes, window.sizes, strict=False):
            yield start, Indices(size - taken + 1)
