"""Finds the instructions whose result XLA's semantics leave open, on the arguments at hand.

It takes a slower evaluation, so it is asked only about results that are off.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy

from .._compile.session import Session
from . import numpy_arrays, rounding
from .devices import DeviceGrid
from .graph import COMMUTATIVE, Graph
from .interpreter.machine import Interpreter
from .interpreter.segments import Segment
from .numpy_arrays import Array, Arrays, Value

_ORDERING = {"maximum", "minimum", "clamp", "sort", "reduce", "reduce-window", "select-and-scatter"}
_COMBINING = {"scatter", "all-reduce", "all-reduce-start", "reduce-scatter"}
_MAY_BE_OPEN = {
    *("scatter", "gather", "convert", "divide", "remainder", "power", "convolution"),
    "triangular-solve",
}


class OpenResults:
    """`at_edges` is for ties and extremes that we chose, on which less is to be trusted."""

    def __init__(self, session: Session, graph: Graph, devices: DeviceGrid, at_edges: bool) -> None:
        self._session, self._graph, self._at_edges = session, graph, at_edges
        self._found: dict[int, str] = {}
        self._interpreter = Interpreter(session, graph, devices, self)

    def find(self, arguments: Sequence[Arrays]) -> dict[int, str]:
        """The reasons, by the id of the instruction."""
        self._found = {}
        if any(map(self.wants, self._graph.behind())):
            self._interpreter.evaluate(arguments)
        return self._found

    def wants(self, instruction: Any) -> bool:
        return (
            instruction.opcode in _MAY_BE_OPEN
            or self._minds_nan(instruction)
            or instruction.custom_call_target == "AllocateBuffer"
            or (self._at_edges and self._may_be_fragile(instruction))
        )

    def _may_be_fragile(self, instruction: Any) -> bool:
        # The interpreter does not go into what these apply.
        if instruction.opcode in (*_COMBINING, "map"):
            return rounding.computes(self._graph, instruction)
        return rounding.rounds(instruction) or rounding.jumps(instruction)

    def see(self, instruction: Any, operands: list[Value], result: Value) -> Value:
        if instruction.id not in self._found:
            reason = self._reason(instruction, operands, result)
            if self._at_edges:
                reason = reason or self._fragile(instruction, operands, result)
            if reason:
                self._found[instruction.id] = f"{instruction.name} {reason}"
        return result

    def _reason(self, instruction: Any, operands: list[Value], result: Value) -> str | None:
        if self._minds_nan(instruction) and any((each != each).any() for each in operands):
            return "orders a NaN, or reads its bits"
        match instruction.opcode:
            case "scatter":
                return self._scatter(instruction, operands)
            case "gather" if instruction.indices_are_sorted:
                numbers = instruction.gather_dimension_numbers
                return _unsorted(_vectors(operands[1], numbers.index_vector_dim))
            case "sort":
                return self._sort(instruction, result)
            case "topk" if not instruction.is_stable:
                ordered = numpy.sort(numpy_arrays.widened(operands[0]))
                return "is not stable, and has ties" * (0 in numpy.diff(ordered)) or None
            case "reduce" | "reduce-window":
                return self._reduction(instruction, operands, result)
            case "triangular-solve":
                # XLA may invert the matrix first, which overflows in other places.
                diagonal = numpy_arrays.widened(operands[0]).diagonal(0, -2, -1)
                is_tame = all(map(_is_moderate, (*operands, result, 1 / diagonal)))
                return None if is_tame else "is nearly singular, or has huge values"
            case "convert" if numpy_arrays.holds_floats(operands[0]):
                return _out_of_range(operands[0], next(numpy_arrays.leaves(instruction.shape)).type)
            case "power" if not numpy_arrays.holds_floats(result):
                return "overflows" if (numpy_arrays.widened(operands[1]) >= 64).any() else None
            case "convolution" if not numpy_arrays.holds_floats(result):
                return _overflowing(operands, next(numpy_arrays.leaves(instruction.shape)).type)
            case "divide" | "remainder" if not numpy_arrays.holds_floats(result):
                least = numpy_arrays.limits(next(numpy_arrays.leaves(instruction.shape)).type).min
                overflows = least < 0 and ((operands[0] == least) & (operands[1] == -1)).any()
                return "divides by zero, or overflows" if overflows or 0 in operands[1] else None
        return "holds no values" if instruction.custom_call_target == "AllocateBuffer" else None

    def _fragile(self, instruction: Any, operands: list[Value], result: Value) -> str | None:
        """XLA may reorder arithmetic, so what overflows or lands on a tie is its own choice."""
        graph, arrays = self._graph, numpy_arrays.flat((*operands, result)).values()
        floats = [each for each in arrays if numpy_arrays.holds_floats(each)]
        if floats and rounding.jumps(instruction) and rounding.reads_rounded(graph, instruction):
            return "may jump where a rounded value ties"
        if rounding.computes(graph, instruction):
            if any(each.dtype.kind == "c" for each in floats):
                return "may cross a branch cut"
            if not all(map(_is_moderate, floats)):
                return "computes with huge values"
        return None

    def _scatter(self, scatter: Any, operands: list[Array]) -> str | None:
        count, numbers = len(operands) // 2, scatter.scatter_dimension_numbers
        indices, updates = operands[count], operands[count + 1 :]
        vectors = _vectors(indices, numbers.index_vector_dim)
        if scatter.indices_are_sorted and (reason := _unsorted(vectors)):
            return reason
        places = _destinations(numbers, operands[0].shape, vectors, updates[0].shape)
        window = tuple(numbers.update_window_dims)
        if ((places < 0).any(window) & (places >= 0).any(window)).any():
            return "has a window that is partly out of range"
        order = numpy.argsort(places.ravel(), kind="stable")
        ordered = places.ravel()[order]
        collides = (ordered[1:] == ordered[:-1]) & (ordered[1:] >= 0)
        if scatter.unique_indices and collides.any():
            return "is said to have unique indices, but has not"
        if self._graph.combiner(scatter) not in COMMUTATIVE:
            for each in (update.ravel()[order] for update in updates):
                if (collides & (each[1:] != each[:-1])).any():
                    return "has indices that collide, and any of their updates may come last"
        return None

    def _sort(self, sort: Any, result: Value) -> str | None:
        """A stable sort keeps neighbours that we swap if, and only if, they tie."""
        stable = type(sort).FromString(sort.SerializeToString())
        stable.is_stable = True
        arrays, axis = list(numpy_arrays.flat(result).values()), sort.dimensions[0]
        size = arrays[0].shape[axis]
        for first in [size] if sort.is_stable else [0, 1]:
            order = numpy.arange(size)
            order[first : size - 1 : 2] += 1
            order[first + 1 :: 2] -= 1
            again = self._interpreter.apply(stable, [each.take(order, axis) for each in arrays])
            if not _same(again, result):
                return "may leave elements that tie in any order"
        return None

    def _reduction(self, reduce: Any, operands: list[Array], result: Value) -> str | None:
        """XLA may take the elements in any order, and the initial value any number of times."""
        count, combiner = len(operands) // 2, self._graph.combiner(reduce)
        arrays, initial = operands[:count], operands[count:]
        if combiner in COMMUTATIVE:
            # It may also be left out, as when the reduced dimensions have one element.
            both = numpy.append(arrays[0], initial[0])
            combined = getattr(numpy, COMMUTATIVE[combiner])(both, initial[0])
            is_neutral = ((combined == both) | (both != both)).all()
            return None if is_neutral else "starts from a value that is no identity"
        if combiner is None and not self._is_identity(reduce, arrays, initial):
            return "starts from a value that is no identity"
        if reduce.opcode == "reduce":
            turned = [numpy.flip(each, tuple(reduce.dimensions)) for each in arrays]
            again = self._interpreter.apply(reduce, [*turned, *initial])
            if combiner is None and _same(again, result, rounding.computes(self._graph, reduce)):
                return None
        elif combiner is None:
            return None
        return "may combine in any order, and its result depends on it"

    def _is_identity(self, reduce: Any, arrays: list[Array], initial: list[Array]) -> bool:
        """Whether each element is unchanged when it is reduced with the initial value after it."""
        flat = [each.ravel() for each in arrays]
        pairs = [numpy.stack(numpy.broadcast_arrays(*e)) for e in zip(flat, initial, strict=True)]
        operands, shape = [*pairs, *initial], type(reduce.shape)
        types = [each.shape.element_type for each in self._graph.operands(reduce)]
        inputs = {
            -at: shape(element_type=types[at], dimensions=each.shape)
            for at, each in enumerate(operands)
        }
        single = type(reduce)(name=reduce.name, opcode="reduce", id=1, dimensions=[0])
        single.operand_ids[:] = inputs
        single.called_computation_ids[:] = reduce.called_computation_ids
        results = [
            shape(element_type=each, dimensions=flat[0].shape) for each in types[: len(flat)]
        ]
        single.shape.CopyFrom(
            shape(element_type="TUPLE", tuple_shapes=results) if results[1:] else results[0]
        )
        segment = Segment(self._session, self._graph, [single], inputs, [single.id])
        return _same(segment.evaluate(operands, None), tuple(flat), roughly=True)

    def _minds_nan(self, instruction: Any) -> bool:
        """A NaN's sign is each backend's choice, and fast min and max may drop it."""
        if instruction.opcode in _COMBINING:
            return self._graph.combiner(instruction) in _ORDERING
        reads_bits = instruction.opcode in ("bitcast-convert", "topk")
        return (
            reads_bits or instruction.opcode in _ORDERING or "TOTAL" in instruction.comparison_type
        )


def _same(first: Value, second: Value, roughly: bool = False) -> bool:
    pairs = zip(*(numpy_arrays.flat(each).values() for each in (first, second)), strict=True)
    return all(
        numpy.allclose(numpy_arrays.widened(a), numpy_arrays.widened(b), 1e-4, 1e-5, True)
        if roughly
        else a.tobytes() == b.tobytes()
        for a, b in pairs
    )


def _is_moderate(array: Array) -> bool:
    """Larger values swallow those near 1 that stand beside them, or overflow."""
    return bool((abs(numpy_arrays.widened(array)) < 2**14).all())


def _overflowing(operands: list[Array], hlo_type: str) -> str | None:
    """Compiled code wraps a convolution's sums around, and the evaluator does not."""
    data, kernel = (abs(each.astype(float)) for each in operands)
    fits = data.max(initial=0) * kernel.sum() <= numpy_arrays.limits(hlo_type).max
    return None if fits else "may overflow"


def _out_of_range(values: Array, hlo_type: str) -> str | None:
    if hlo_type[0] not in "su":
        return None
    limits, whole = numpy_arrays.limits(hlo_type), numpy.trunc(numpy_arrays.widened(values).real)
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
