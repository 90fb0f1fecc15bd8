"""Rounding errors for the arithmetic that no float argument reaches, as on converted integers."""

from typing import Any

import numpy

from ..native.xla.messages import element_type
from . import comparison, numpy_arrays, random_arguments, rounding
from .graph import Graph
from .numpy_arrays import Value

# On small whole numbers these make no error.
_WHOLE = {"add", "subtract", "multiply", "convert", "dot", "convolution", "reduce", "reduce-window"}


class Noise:
    """A watcher for the interpreter. Probes 2N and 2N + 1 move each result in opposite ways."""

    def __init__(self, graph: Graph) -> None:
        self.probe = 0
        self._graph, self._still = graph, _still(graph)

    def wants(self, instruction: Any) -> bool:
        return instruction.id in self._still

    def see(self, instruction: Any, operands: list[Value], result: Value) -> Value:
        epsilon = max(_epsilon(instruction), rounding.coarsest(self._graph, [instruction]))
        step = comparison.rounding_step(epsilon) * (-1) ** self.probe
        seed = [self._still[instruction.id], self.probe // 2]
        moved = random_arguments.nudged(result, step, seed)
        if instruction.opcode not in _WHOLE:
            return moved
        wide = numpy_arrays.widened(result)
        return numpy.where((wide == wide.round()) & (abs(wide) * epsilon <= 1), result, moved)


def _epsilon(instruction: Any) -> float:
    return numpy_arrays.epsilon(element_type(instruction.shape))


def _still(graph: Graph) -> dict[int, int]:
    """The instructions that round, but would not move with the float arguments, each numbered."""
    has_floats = any(numpy_arrays.is_float(each.type) for each in graph.argument_leaves())
    moving: set[int] = set()
    still: dict[int, int] = {}
    for each in graph.instructions.values():
        types = [leaf.type for leaf in numpy_arrays.leaves(each.shape)]
        if not any(map(numpy_arrays.is_float, types)) or rounding.is_stepwise(each):
            continue
        if each.opcode == "convert" and _epsilon(graph.operands(each)[0]) > _epsilon(each):
            # An error as small as the wider type's does not move the narrower argument.
            still[each.id] = len(still)
            moving.add(each.id)
        elif has_floats if each.opcode == "parameter" else moving.intersection(each.operand_ids):
            moving.add(each.id)
        elif not each.shape.tuple_shapes and (
            rounding.rounds(each) or (each.opcode in _WHOLE and rounding.computes(graph, each))
        ):
            still[each.id] = len(still)
    return still
