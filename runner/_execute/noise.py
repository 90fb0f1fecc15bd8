"""Rounding errors for a module's arithmetic, to see what they can do to its results."""

from collections.abc import Iterator
from typing import Any

import numpy

from ..native.xla.messages import element_type
from . import comparison, numpy_arrays, random_arguments, rounding
from .graph import Graph
from .numpy_arrays import Value

# On small whole numbers these make no error.
_WHOLE = {"add", "subtract", "multiply", "convert", "dot", "convolution", "reduce", "reduce-window"}


class Noise:
    """A watcher for the interpreter. It moves what no float argument reaches, as far as the
    arguments are moved, and probes 2N and 2N + 1 do so in opposite ways.

    With `everywhere` it moves every rounded result but a whole number by up to one step, which
    shows where errors cancel.
    """

    def __init__(self, graph: Graph, everywhere: bool) -> None:
        self.probe, self._graph, self._everywhere = 0, graph, everywhere
        inexact = (each.id for each in graph.instructions.values() if _is_inexact(graph, each))
        self._epsilons: dict[int, float] = {}
        self._numbers = {id_: at for at, id_ in enumerate(inexact if everywhere else _still(graph))}

    def wants(self, instruction: Any) -> bool:
        return instruction.id in self._numbers

    def see(self, instruction: Any, operands: list[Value], result: Value) -> Value:
        epsilon = self._epsilon_of(instruction)
        step = epsilon if self._everywhere else comparison.rounding_step(epsilon)
        seed = [self._numbers[instruction.id], self.probe // (1 if self._everywhere else 2)]
        moved = random_arguments.nudged(result, step * (-1) ** self.probe, seed)
        if self._everywhere and _is_a_sum(self._graph, instruction):
            # Its error is that of its partial sums, which may be far larger than the result.
            sizes = abs(numpy_arrays.widened(operands[0])).sum(tuple(instruction.dimensions))
            error = random_arguments.nudged(numpy.asarray(sizes), epsilon / 4, seed) - sizes
            moved = numpy.asarray(numpy_arrays.widened(moved) + error).astype(result.dtype)
        if instruction.opcode not in _WHOLE and not self._everywhere:
            return moved
        wide = numpy_arrays.widened(result)
        return numpy.where((wide == wide.round()) & (abs(wide) * epsilon <= 1), result, moved)

    def _epsilon_of(self, instruction: Any) -> float:
        graph = self._graph
        if instruction.id not in self._epsilons:
            # With excess precision, one convert may undo a rounding that another reader sees.
            may_undo = self._everywhere and instruction.opcode == "convert"
            is_rounded = may_undo and rounding.reads_rounded(graph, instruction)
            own = [instruction, *(graph.operands(instruction) if is_rounded else ())]
            coarsest = rounding.coarsest(graph, [instruction])
            self._epsilons[instruction.id] = max(coarsest, *map(_epsilon, own))
        return self._epsilons[instruction.id]


def _is_a_sum(graph: Graph, instruction: Any) -> bool:
    return instruction.opcode == "reduce" and graph.combiner(instruction) == "add"


def _is_inexact(graph: Graph, instruction: Any) -> bool:
    if not _epsilon(instruction) or rounding.is_stepwise(instruction):
        return False
    applies_rounding = instruction.opcode in _WHOLE and rounding.computes(graph, instruction)
    return applies_rounding or rounding.rounds(instruction)


def _epsilon(instruction: Any) -> float:
    return numpy_arrays.epsilon(element_type(instruction.shape))


def _still(graph: Graph) -> Iterator[int]:
    """The instructions that round, but would not move with the float arguments."""
    has_floats = any(numpy_arrays.is_float(each.type) for each in graph.argument_leaves())
    moving: set[int] = set()
    for each in graph.instructions.values():
        if not rounding.gives_floats(each) or rounding.is_stepwise(each):
            continue
        if each.opcode == "convert" and _epsilon(graph.operands(each)[0]) > _epsilon(each):
            # An error as small as the wider type's does not move the narrower argument.
            moving.add(each.id)
            yield each.id
        elif has_floats if each.opcode == "parameter" else moving.intersection(each.operand_ids):
            moving.add(each.id)
        elif _is_inexact(graph, each):
            yield each.id
