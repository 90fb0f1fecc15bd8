"""Finds the instructions whose result XLA's semantics leave open, on the arguments at hand."""

import math
from collections.abc import Sequence
from typing import Any

import numpy

from .._hlo import hlo_proto
from .._hlo.model import Instruction
from . import numpy_arrays, rounding
from .dataflow import COMMUTATIVE, combiner
from .interpreter.machine import Interpreter
from .numpy_arrays import Array, Value, holds_floats, widened

_ORDERING = {"maximum", "minimum", "clamp", "sort", "reduce", "reduce-window", "select-and-scatter"}
_COMBINING = {"scatter", "all-reduce", "all-reduce-start", "reduce-scatter"}


class OpenResults:
    def __init__(self, interpreter: Interpreter) -> None:
        self._module, self._interpreter = interpreter.module, interpreter

    def reason(self, instruction: Instruction, operands: list[Value], result: Value) -> str | None:
        if self._minds_nan(instruction) and any((each != each).any() for each in operands):
            return "orders a NaN, or reads its bits"
        kind, stated = instruction.shape.element_type, instruction.proto
        match instruction.opcode:
            case "scatter":
                return self._scatter(instruction, operands)
            case "gather" if stated.indices_are_sorted:
                numbers = stated.gather_dimension_numbers
                return _unsorted(_vectors(operands[1], numbers.index_vector_dim))
            case "ragged-dot":
                sizes, numbers = widened(operands[2]), stated.ragged_dot_dimension_numbers
                rows = operands[0].shape[numbers.lhs_ragged_dimensions[0]]
                fits = (sizes >= 0).all() and (sizes.sum(-1) <= rows).all()
                return None if fits else "has groups that do not fit its ragged dimension"
            case "sort":
                return self._sort(instruction, result)
            case "topk" if not stated.is_stable:
                ordered = numpy.sort(widened(operands[0]))
                return "is not stable, and has ties" if 0 in numpy.diff(ordered) else None
            case "reduce" | "reduce-window":
                return self._reduction(instruction, operands, result)
            case "triangular-solve":
                # XLA may invert the matrix first, which overflows in other places.
                arrays = (*operands, result, 1 / widened(operands[0]).diagonal(0, -2, -1))
                is_tame = all((abs(widened(each)) < 2**14).all() for each in arrays)
                return None if is_tame else "is nearly singular, or has huge values"
            case "convert" if holds_floats(operands[0]):
                return _out_of_range(operands[0], kind)
            case "power" if not holds_floats(result):
                return "overflows" if (widened(operands[1]) >= 64).any() else None
            case "convolution" if not holds_floats(result):
                return _overflowing(operands, kind)
            case "divide" | "remainder" if not holds_floats(result):
                least = numpy_arrays.limits(kind).min
                overflows = least < 0 and ((operands[0] == least) & (operands[1] == -1)).any()
                return "divides by zero, or overflows" if overflows or 0 in operands[1] else None
        return "holds no values" if instruction.target == "AllocateBuffer" else None

    def _scatter(self, scatter: Instruction, operands: list[Array]) -> str | None:
        count, numbers = len(operands) // 2, scatter.proto.scatter_dimension_numbers
        indices, updates = operands[count], operands[count + 1 :]
        vectors = _vectors(indices, numbers.index_vector_dim)
        if scatter.proto.indices_are_sorted and (reason := _unsorted(vectors)):
            return reason
        places = _destinations(numbers, operands[0].shape, vectors, updates[0].shape)
        window = tuple(numbers.update_window_dims)
        if ((places < 0).any(window) & (places >= 0).any(window)).any():
            return "has a window that is partly out of range"
        order = numpy.argsort(places.ravel(), kind="stable")
        ordered = places.ravel()[order]
        collides = (ordered[1:] == ordered[:-1]) & (ordered[1:] >= 0)
        if scatter.proto.unique_indices and collides.any():
            return "is said to have unique indices, but has not"
        if combiner(self._module, scatter) not in COMMUTATIVE:
            for each in (update.ravel()[order] for update in updates):
                if (collides & (each[1:] != each[:-1])).any():
                    return "has indices that collide, and any of their updates may come last"
        return None

    def _sort(self, sort: Instruction, result: Value) -> str | None:
        """A stable sort keeps neighbours that we swap if, and only if, they tie."""
        stable = hlo_proto.variant(sort, is_stable=True)
        arrays, axis = list(numpy_arrays.flat(result).values()), sort.dimensions[0]
        size = arrays[0].shape[axis]
        for first in [size] if sort.proto.is_stable else [0, 1]:
            order = numpy.arange(size)
            order[first : size - 1 : 2] += 1
            order[first + 1 :: 2] -= 1
            again = self._interpreter.apply(stable, [each.take(order, axis) for each in arrays])
            if not _same(again, result):
                return "may leave elements that tie in any order"
        return None

    def _reduction(self, reduce: Instruction, operands: list[Array], result: Value) -> str | None:
        """XLA may take the elements in any order, and the initial value any number of times."""
        count, opcode = len(operands) // 2, combiner(self._module, reduce)
        arrays, initial = operands[:count], operands[count:]
        if opcode in COMMUTATIVE:
            # It may also be left out, as when the reduced dimensions have one element.
            both = numpy.append(arrays[0], initial[0])
            combined = getattr(numpy, COMMUTATIVE[opcode])(both, initial[0])
            is_neutral = ((combined == both) | (both != both)).all()
            return None if is_neutral else "starts from a value that is no identity"
        if opcode is None:
            if not self._is_identity(reduce, arrays, initial):
                return "starts from a value that is no identity"
            if reduce.opcode != "reduce":
                return None
            turned = [numpy.flip(each, tuple(reduce.dimensions)) for each in arrays]
            again = self._interpreter.apply(reduce, [*turned, *initial])
            if _same(again, result, rounding.computes(self._module, reduce)):
                return None
        return "may combine in any order, and its result depends on it"

    def _is_identity(self, reduce: Instruction, arrays: list[Array], initial: list[Array]) -> bool:
        """Whether each element is unchanged when it is reduced with the initial value after it."""
        flat = [each.ravel() for each in arrays]
        pairs = [numpy.stack(numpy.broadcast_arrays(*e)) for e in zip(flat, initial, strict=True)]
        shape = reduce.shape.resized(flat[0].shape)
        single = hlo_proto.variant(reduce, shape, opcode="reduce", dimensions=[0], window=None)
        reduced = self._interpreter.apply_as_is(single, [*pairs, *initial])
        return _same(reduced, tuple(flat), roughly=True)

    def _minds_nan(self, instruction: Instruction) -> bool:
        """A NaN's sign is each backend's choice, and fast min and max may drop it."""
        if instruction.opcode in _COMBINING:
            return combiner(self._module, instruction) in _ORDERING
        is_total = "TOTAL" in instruction.proto.comparison_type
        return is_total or instruction.opcode in (*_ORDERING, "bitcast-convert", "topk")


def _same(first: Value, second: Value, roughly: bool = False) -> bool:
    pairs = zip(*(numpy_arrays.flat(each).values() for each in (first, second)), strict=True)
    if roughly:
        return all(numpy.allclose(widened(a), widened(b), 1e-4, 1e-5, True) for a, b in pairs)
    return all(a.tobytes() == b.tobytes() for a, b in pairs)


def _overflowing(operands: list[Array], hlo_type: str) -> str | None:
    """Compiled code wraps a convolution's sums around, and the evaluator does not."""
    data, kernel = (abs(each.astype(float)) for each in operands)
    fits = data.max(initial=0) * kernel.sum() <= numpy_arrays.limits(hlo_type).max
    return None if fits else "may overflow"


def _out_of_range(values: Array, hlo_type: str) -> str | None:
    if hlo_type[0] not in "su":
        return None
    limits, whole = numpy_arrays.limits(hlo_type), numpy.trunc(widened(values).real)
    fits = ((whole >= limits.min) & (whole < limits.max + 1.0)).all()
    return None if fits else f"converts a value that {hlo_type} cannot hold"


def _vectors(indices: Array, vector_dimension: int) -> Array:
    """The indices, with the components of each along the last dimension."""
    indices = indices[..., None] if vector_dimension == indices.ndim else indices
    # Beyond these bounds all are out of range alike, and adding an offset cannot overflow.
    return numpy.moveaxis(indices.astype(float), vector_dimension, -1).clip(-(2**40), 2**40)


def _unsorted(vectors: Array) -> str | None:
    listed = vectors.reshape(math.prod(vectors.shape[:-1]), vectors.shape[-1]).tolist()
    return None if listed == sorted(listed) else "is said to have sorted indices, but has not"


def _destinations(
    numbers: Any, sizes: Sequence[int], vectors: Array, updates: Sequence[int]
) -> Array:
    """For each element of a scatter's updates, its flat place in the operand, or -1."""
    grid, window = numpy.indices(updates, sparse=True), list(numbers.update_window_dims)
    outer = [each for at, each in enumerate(grid) if at not in window]
    collapsed = {*numbers.inserted_window_dims, *numbers.input_batching_dims}
    offsets = (grid[each] for each in window)
    at: list[Any] = [0 if each in collapsed else next(offsets) for each in range(len(sizes))]
    for component, dimension in enumerate(numbers.scatter_dims_to_operand_dims):
        at[dimension] = at[dimension] + vectors[(*outer, component)].astype(int)
    batches = zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    for dimension, own in batches:
        at[dimension] = outer[own - (own > numbers.index_vector_dim)]
    places, inside = numpy.zeros(updates, int), numpy.ones(updates, bool)
    for each, size in zip(at, sizes, strict=True):
        places, inside = places * size + each, inside & (each >= 0) & (each < size)
    return numpy.where(inside, places, -1)
