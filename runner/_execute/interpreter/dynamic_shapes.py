"""Bounded dynamic shapes. An array has its true sizes, so nothing is padded or masked."""

import math
from collections.abc import Sequence
from typing import Any

import numpy

from .. import numpy_arrays
from ..graph import Graph
from ..numpy_arrays import Array, Value
from .errors import Lacking, Undefined

# Their operands are cut to the same sizes first, as a static one may stand beside a dynamic one.
_ALIGNED = {"sort", "reduce"}
# Their result's sizes need a rule of their own, which we lack.
_UNRULED = {"convolution", "fft", "reduce-window", "gather", "scatter", "select-and-scatter"}


def is_dynamic(instruction: Any) -> bool:
    return any(any(a.shape.is_dynamic_dimension) for a in numpy_arrays.leaves(instruction.shape))


def fitted(
    instruction: Any, declared: Sequence[Any], operands: Sequence[Value]
) -> tuple[Any, list[Any], Sequence[Value]]:
    """A copy of the instruction for operands of these sizes, their shapes, and the operands."""
    new, shapes = _copy(instruction), [_copy(each) for each in declared]
    pairs = list(zip(shapes, operands, strict=True))
    if all(
        leaf.dimensions == numpy_arrays.flat(value)[leaf.index_].shape
        for shape, value in pairs
        for leaf in numpy_arrays.leaves(shape)
    ):
        return new, shapes, operands
    if not all(isinstance(each, numpy.ndarray) for each in operands):
        raise Lacking(f"{new.name} takes a tuple with a dynamic shape, which we cannot evaluate")
    _require_equal_sizes(new, declared, operands)
    bounds = [tuple(each.dimensions) for each in declared]
    operands, sizes = _sizes(new, bounds, list(operands))
    for shape, operand in zip(shapes, operands, strict=True):
        shape.dimensions[:] = operand.shape
    for leaf in numpy_arrays.leaves(new.shape):
        leaf.shape.dimensions[:] = sizes
    return new, shapes, operands


def _copy(message: Any) -> Any:
    return type(message).FromString(message.SerializeToString())


def _require_equal_sizes(new: Any, declared: Sequence[Any], operands: Sequence[Array]) -> None:
    """A static dimension is cut to the dynamic one that it meets. Two dynamic ones must agree."""
    arrays = [at for at, each in enumerate(operands) if each.ndim]
    if new.opcode == "dot":
        meetings = [[*enumerate(pair)] for pair in zip(*_joined(new), strict=True)]
    elif new.opcode in _RULES.keys() - {"concatenate"} or new.opcode in _UNRULED:
        return
    else:
        apart = new.dimensions if new.opcode == "concatenate" else ()
        axes = (
            each for each in range(min(operands[at].ndim for at in arrays)) if each not in apart
        )
        meetings = [[(at, axis) for at in arrays] for axis in axes]
    for meeting in meetings:
        sizes = {
            size
            for at, axis in meeting
            if (size := operands[at].shape[axis]) < declared[at].dimensions[axis]
            or declared[at].is_dynamic_dimension[axis]
        }
        if len(sizes) > 1:
            raise Undefined(f"{new.name} joins dimensions of the sizes {sorted(sizes)}")


def _sizes(
    new: Any, bounds: list[tuple[int, ...]], operands: list[Array]
) -> tuple[list[Array], Sequence[int]]:
    """The operands as the instruction reads them, and the sizes of its result."""
    opcode, chosen = new.opcode, list(new.dimensions)
    own = list(next(numpy_arrays.leaves(new.shape)).dimensions)
    if opcode in _ALIGNED or (opcode not in _RULES and set(bounds) <= {(), tuple(own)}):
        sizes = _least(operands)
        operands = [numpy_arrays.cropped(each, sizes[: each.ndim]) for each in operands]
        if opcode == "reduce":
            return operands, [size for at, size in enumerate(sizes) if at not in chosen]
        if opcode not in _UNRULED:
            return operands, sizes
    if opcode in _RULES and (found := _RULES[opcode](new, bounds, operands, own)) is not None:
        return operands, found
    raise Lacking(f"{new.name} is a {opcode} of a dynamic shape, which we cannot evaluate")


def _least(operands: Sequence[Array]) -> list[int]:
    return [min(sizes) for sizes in zip(*(a.shape for a in operands if a.ndim), strict=True)]


Sizes = Sequence[int] | None


def _in_place(new: Any, bounds: Any, operands: list[Array], _own: list[int]) -> Sizes:
    """Only where the other operands are static and fit."""
    whole, *rest = operands
    static = all(each.shape == bound for each, bound in zip(rest, bounds[1:], strict=True))
    fits = new.opcode == "reverse" or all(map(int.__le__, rest[0].shape, whole.shape))
    return whole.shape if static and fits else None


def _broadcast(new: Any, _bounds: Any, operands: list[Array], own: list[int]) -> Sizes:
    given = dict(zip(new.dimensions, operands[0].shape, strict=True))
    return [given.get(at, size) for at, size in enumerate(own)]


def _concatenate(new: Any, _bounds: Any, operands: list[Array], _own: list[int]) -> Sizes:
    axis, least = new.dimensions[0], _least(operands)
    for at, each in enumerate(operands):
        operands[at] = numpy_arrays.cropped(
            each, [*least[:axis], each.shape[axis], *least[axis + 1 :]]
        )
    return [*least[:axis], sum(each.shape[axis] for each in operands), *least[axis + 1 :]]


def _dot(new: Any, _bounds: Any, operands: list[Array], _own: list[int]) -> Sizes:
    numbers, sizes = new.dot_dimension_numbers, [list(each.shape) for each in operands]
    joined = _joined(new)
    for left, right in zip(*joined, strict=True):
        sizes[0][left] = sizes[1][right] = min(sizes[0][left], sizes[1][right])
    operands[:] = map(numpy_arrays.cropped, operands, sizes)
    kept = [size for a in (0, 1) for at, size in enumerate(sizes[a]) if at not in joined[a]]
    return [*(sizes[0][each] for each in numbers.lhs_batch_dimensions), *kept]


def _joined(dot: Any) -> list[list[int]]:
    """Each side's batch and contracting dimensions."""
    numbers, kinds = dot.dot_dimension_numbers, ("batch", "contracting")
    return [
        [each for kind in kinds for each in getattr(numbers, f"{side}_{kind}_dimensions")]
        for side in ("lhs", "rhs")
    ]


def _pad(new: Any, _bounds: Any, operands: list[Array], _own: list[int]) -> Sizes:
    sizes = [
        size + each.edge_padding_low + each.edge_padding_high + each.interior_padding * (size - 1)
        for size, each in zip(operands[0].shape, new.padding_config.dimensions, strict=True)
    ]
    return sizes if min(sizes) >= 0 and operands[0].size else None


def _reshape(new: Any, _bounds: Any, operands: list[Array], own: list[int]) -> Sizes:
    free = [at for at, flag in enumerate(new.shape.is_dynamic_dimension) if flag]
    if len(free) != 1:
        return None
    own[free[0]], left = divmod(operands[0].size, math.prod(own) // own[free[0]])
    return None if left else own


def _slice(new: Any, bounds: Any, operands: list[Array], own: list[int]) -> Sizes:
    """A dynamic dimension must be taken whole."""
    for at, (size, bound) in enumerate(zip(operands[0].shape, bounds[0], strict=True)):
        if size != bound and own[at] != bound:
            return None
        if size != bound and new.opcode == "slice":
            own[at] = new.slice_dimensions[at].limit = size
        elif size != bound:
            own[at] = new.dynamic_slice_sizes[at] = size
    return own


_RULES = {
    "broadcast": _broadcast,
    "concatenate": _concatenate,
    "dot": _dot,
    "pad": _pad,
    "reshape": _reshape,
    "transpose": lambda new, _, operands, __: [operands[0].shape[at] for at in new.dimensions],
    **dict.fromkeys(("slice", "dynamic-slice"), _slice),
    **dict.fromkeys(("dynamic-update-slice", "reverse"), _in_place),
}


def _resized(instruction: Any, array: Array, sizes: Sequence[int]) -> list[Array]:
    if not all(0 <= new <= old for new, old in zip(sizes, array.shape, strict=True)):
        raise Undefined(
            f"{instruction.name} makes {list(sizes)} of an array of {list(array.shape)}"
        )
    return [numpy_arrays.cropped(array, sizes)]


def _set_size(_graph: Graph, instruction: Any, operands: Sequence[Array]) -> list[Array]:
    sizes, axis = list(operands[0].shape), instruction.dimensions[0]
    sizes[axis] = int(operands[1])
    return _resized(instruction, operands[0], sizes)


def _get_size(_graph: Graph, instruction: Any, operands: Sequence[Array]) -> list[Array]:
    return [numpy.array(operands[0].shape[instruction.dimensions[0]])]


def _dynamic_reshape(_graph: Graph, instruction: Any, operands: Sequence[Array]) -> list[Array]:
    array, sizes = operands[0], [int(each) for each in operands[1:]]
    bounds = instruction.shape.dimensions
    if math.prod(sizes) != array.size or not all(
        0 <= a <= b for a, b in zip(sizes, bounds, strict=False)
    ):
        raise Undefined(f"{instruction.name} makes {sizes} of an array of {list(array.shape)}")
    return [array.reshape(sizes)]


def _pad_to_static(_graph: Graph, call: Any, operands: Sequence[Array]) -> list[Array]:
    bounds = call.shape.tuple_shapes[0].dimensions
    return [numpy_arrays.padded(operands[0], bounds), *map(numpy.array, operands[0].shape)]


def _slice_to_dynamic(_graph: Graph, call: Any, operands: Sequence[Array]) -> list[Array]:
    return _resized(call, operands[0], [int(each) for each in operands[1:]])


BY_OPCODE = {
    "set-dimension-size": _set_size,
    "get-dimension-size": _get_size,
    "dynamic-reshape": _dynamic_reshape,
}
BY_TARGET = {"PadToStatic": _pad_to_static, "SliceToDynamic": _slice_to_dynamic}
