"""Rounding errors for a module's arithmetic, to see what they can do to its results."""

from collections.abc import Iterator, Sequence

import numpy

from .._hlo.model import Instruction, Module
from . import comparison, dataflow, numpy_arrays, rounding
from .devices import ModuleOnDevices
from .interpreter.machine import Interpreter
from .numpy_arrays import Arrays, Value, widened
from .random_arguments import nudged

# On small whole numbers these make no error.
_WHOLE = {"add", "subtract", "multiply", "convert", "dot", "convolution", "reduce", "reduce-window"}


class Noise:
    """A watcher for the interpreter. It moves what no float argument reaches, as far as the
    arguments are moved, and probes 2N and 2N + 1 do so in opposite ways.

    With `everywhere` it moves every rounded result but a whole number by up to one step, which
    shows where errors cancel.
    """

    def __init__(self, task: ModuleOnDevices, everywhere: bool) -> None:
        module = self._module = task.module
        self._probe, self._everywhere = 0, everywhere
        inexact = (each for each in module.instructions() if _is_inexact(module, each))
        moved = enumerate(inexact if everywhere else _still(module))
        self._moved = {each.name: (number, self._epsilon_of(each)) for number, each in moved}
        self._interpreter = Interpreter(task, self)

    def evaluate(self, arguments: Sequence[Arrays], probe: int, trips: int | None) -> list[Arrays]:
        self._probe = probe
        return self._interpreter.evaluate(arguments, trips)

    def wants(self, instruction: Instruction) -> bool:
        return instruction.name in self._moved

    def see(self, instruction: Instruction, operands: list[Value], result: Value) -> Value:
        number, epsilon = self._moved[instruction.name]
        step = epsilon if self._everywhere else comparison.rounding_step(epsilon)
        seed = [number, self._probe // (1 if self._everywhere else 2)]
        moved = nudged(result, step * (-1) ** self._probe, seed)
        if self._everywhere and _is_a_sum(self._module, instruction):
            # Its error is that of its partial sums, which may be far larger than the result.
            sizes = abs(widened(operands[0])).sum(tuple(instruction.dimensions))
            error = nudged(numpy.asarray(sizes), epsilon / 4, seed) - sizes
            moved = numpy.asarray(widened(moved) + error).astype(result.dtype)
        if instruction.opcode not in _WHOLE and not self._everywhere:
            return moved
        wide = widened(result)
        return numpy.where((wide == wide.round()) & (abs(wide) * epsilon <= 1), result, moved)

    def _epsilon_of(self, instruction: Instruction) -> float:
        module = self._module
        # With excess precision, one convert may undo a rounding that another reader sees.
        may_undo = self._everywhere and instruction.opcode == "convert"
        is_rounded = may_undo and rounding.reads_rounded(module, instruction)
        own = [instruction, *(module.operands(instruction) if is_rounded else ())]
        return max(rounding.coarsest(module, [instruction]), *map(_epsilon, own))


def _is_a_sum(module: Module, instruction: Instruction) -> bool:
    return instruction.opcode == "reduce" and dataflow.combiner(module, instruction) == "add"


def _is_inexact(module: Module, instruction: Instruction) -> bool:
    applies_rounding = instruction.opcode in _WHOLE and rounding.computes(module, instruction)
    return _epsilon(instruction) > 0 and (applies_rounding or rounding.rounds(instruction))


def _epsilon(instruction: Instruction) -> float:
    return numpy_arrays.epsilon(instruction.shape.element_type)


def _still(module: Module) -> Iterator[Instruction]:
    """The instructions that round, but would not move with the float arguments."""
    has_floats = any(map(rounding.gives_floats, module.entry.parameters()))
    moving: set[str] = set()
    for each in module.instructions():
        if not rounding.gives_floats(each) or each.opcode in rounding.STEPWISE:
            continue
        if each.opcode == "convert" and _epsilon(module.operands(each)[0]) > _epsilon(each):
            # An error as small as the wider type's does not move the narrower argument.
            moving.add(each.name)
            yield each
        elif has_floats if each.opcode == "parameter" else moving.intersection(each.operands):
            moving.add(each.name)
        elif _is_inexact(module, each):
            yield each
