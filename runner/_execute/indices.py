"""Finds the values that a module uses as indices, and what they must be like."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

from .graph import COMMUTATIVE, Graph

# Instructions through which an index may pass on its way from a parameter.
_KEEP_INDICES = {
    *("add", "bitcast", "broadcast", "clamp", "concatenate", "convert", "copy", "maximum"),
    *("minimum", "reshape", "select", "slice", "transpose"),
}


class Indices(NamedTuple):
    """What an array of integers must be like, if it holds indices."""

    bound: int
    unique: bool = False
    sorted: bool = False
    better_unique: bool = False  # They may collide, but then the result is open.
    may_stray: bool = True  # Out of range, they are clamped or skipped.

    def merged(self, other: "Indices") -> "Indices":
        needs = (a or b for a, b in zip(self[1:4], other[1:4], strict=True))
        unique, ordered, better_unique = map(bool, needs)
        bound, may_stray = min(self.bound, other.bound), self.may_stray and other.may_stray
        return Indices(bound, unique, ordered, better_unique, may_stray)


def find(graph: Graph) -> dict[int, Indices]:
    """By the id of each instruction whose value ends up as an index."""
    passed = collections.defaultdict(list)
    for call in graph.instructions.values():
        if call.opcode in ("call", "fusion"):
            parameters = graph.parameters_of(graph.callees(call)[0])
            for parameter, operand in zip(parameters, graph.operands(call), strict=True):
                passed[parameter.id].append(operand)
    pending = [use for each in graph.instructions.values() for use in _index_uses(graph, each)]
    found: dict[int, Indices] = {}
    while pending:
        at, new = pending.pop()
        new = found.get(at.id, new).merged(new)
        if found.get(at.id) != new:
            found[at.id] = new
            sources = graph.operands(at) if at.opcode in _KEEP_INDICES else passed[at.id]
            pending += ((source, new) for source in sources)
    return found


def _index_uses(graph: Graph, user: Any) -> Iterator[tuple[Any, Indices]]:
    if user.opcode == "set-dimension-size":
        bound = user.shape.dimensions[user.dimensions[0]]
        yield graph.operands(user)[1], Indices(bound + 1, may_stray=False)
    if user.opcode not in ("gather", "scatter", "dynamic-slice", "dynamic-update-slice"):
        return
    array, *rest = graph.operands(user)
    sizes = array.shape.dimensions
    if user.opcode == "gather":
        indexed = user.gather_dimension_numbers.start_index_map
        room = (sizes[each] - user.gather_slice_sizes[each] + 1 for each in indexed)
        yield rest[0], Indices(min(room, default=1), False, user.indices_are_sorted)
    elif user.opcode == "scatter":
        indexed = user.scatter_dimension_numbers.scatter_dims_to_operand_dims
        bound = min((sizes[each] for each in indexed), default=1)
        last_wins = graph.combiner(user) not in COMMUTATIVE
        wanted = Indices(bound, user.unique_indices, user.indices_are_sorted, last_wins)
        yield rest[len(rest) // 2 - 1], wanted
    else:
        window = user.shape if user.opcode == "dynamic-slice" else rest.pop(0).shape
        for start, size, taken in zip(rest, sizes, window.dimensions, strict=False):
            yield start, Indices(size - taken + 1)
