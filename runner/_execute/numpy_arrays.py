"""NumPy arrays as XLA holds them: in a LiteralProto, and in the runtime's memory."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy
from numpy.typing import NDArray

from .._base.errors import UsageError
from .._hlo.shapes import Index, Shape, set_plain, shape_of

Array = NDArray[Any]
Arrays = dict[Index, Array]  # Of results, or of arguments, whose indices start with their number.
Operands = Sequence[Array]
Value = Any  # An array, a tuple of values, or None for a token.

_PREFIXES = {"s": "int", "u": "uint", "f": "float", "c": "complex", "b": "bfloat"}


@functools.cache
def dtype(hlo_type: str) -> numpy.dtype[Any]:
    name = f"{_PREFIXES.get(hlo_type[0])}{hlo_type.lstrip('subfc').replace('e', '_e')}"
    found: type[Any] | None = getattr(ml_dtypes, name, None) or getattr(numpy, name, None)
    if not found and hlo_type != "pred":
        raise UsageError(f"NumPy has no type for {hlo_type}; convert such arguments and results")
    return numpy.dtype(found or bool)


def is_float(hlo_type: str) -> bool:
    return hlo_type[0] in "fc" or hlo_type == "bf16"


@functools.cache
def limits(hlo_type: str) -> Any:
    """NumPy's finfo or iinfo."""
    info: Any = ml_dtypes.finfo if is_float(hlo_type) else ml_dtypes.iinfo
    return info(dtype(hlo_type))


def epsilon(hlo_type: str) -> float:
    """The gap between 1 and the next value; 0 for a type that is exact."""
    return float(limits(hlo_type).eps) if is_float(hlo_type) else 0.0


def widened(array: Array) -> Array:
    return array.astype(complex if array.dtype.kind == "c" else float)


def holds_floats(array: Array) -> bool:
    return array.dtype.kind == "c" or "float" in array.dtype.type.__name__


def first_array(shape: Shape) -> Shape:
    """A library call's result. Its scratch space may follow."""
    return next(iter(shape.arrays().values()))


def nested(shape: Shape, arrays: Mapping[Index, Array], index: Index = ()) -> Value:
    if not shape.is_tuple:
        return arrays.get(index)
    return tuple(nested(each, arrays, (*index, at)) for at, each in enumerate(shape.elements))


def flat(value: Value, index: Index = ()) -> Arrays:
    if isinstance(value, tuple):
        parts = (flat(each, (*index, at)) for at, each in enumerate(value))
        return {at: array for part in parts for at, array in part.items()}
    return {} if value is None else {index: numpy.asanyarray(value)}


def filled(shape: Shape, *arrays: Array) -> Value:
    """A value whose first arrays are these, in its types. The rest, as for scratch, are zeros."""
    found = {
        index: numpy.asarray(arrays[at]).astype(dtype(each.element_type), copy=False)
        if at < len(arrays)
        else numpy.broadcast_to(numpy.zeros((), dtype(each.element_type)), each.sizes)
        for at, (index, each) in enumerate(shape.arrays().items())
    }
    return nested(shape, found)


def cropped(array: Array, sizes: Iterable[int]) -> Array:
    return window(array, map(slice, sizes))


def window(array: Array, cuts: Iterable[slice]) -> Array:
    """A view that can be written through, even of a scalar."""
    index: Any = (*cuts, ...)
    return numpy.asarray(array[index])


def padded(array: Array, sizes: Iterable[int]) -> Array:
    """What padding holds is unspecified. Zeros would hide a sum that reads it."""
    whole = numpy.ones(tuple(sizes), array.dtype)
    cropped(whole, array.shape)[...] = array
    return whole


def fill_literal(literal: Any, shape: Shape, value: Value) -> None:
    """It is static and row-major, whatever the shape."""
    set_plain(literal.shape, shape)
    if isinstance(value, tuple):
        for element, each in zip(shape.elements, value, strict=True):
            fill_literal(literal.tuple_literals.add(), element, each)
    elif value is not None:
        elements, field = numpy.ravel(value), f"{shape.element_type}s"
        if isinstance(getattr(literal, field), bytes):
            setattr(literal, field, elements.tobytes())
        else:
            getattr(literal, field).extend(elements.view(elements.real.dtype).tolist())


def from_literal(literal: Any) -> Value:
    if not (shape := shape_of(literal.shape)).is_array:
        return tuple(map(from_literal, literal.tuple_literals)) if shape.is_tuple else None
    values, type_ = getattr(literal, f"{shape.element_type}s"), dtype(shape.element_type)
    if isinstance(values, bytes):
        return logical(numpy.frombuffer(values, type_), shape)
    parts = numpy.fromiter(values, numpy.empty(0, type_).real.dtype, len(values))
    return logical(parts.view(type_), shape)


def to_memory(array: Array, shape: Shape) -> Array:
    """The bytes of an array. Elements narrower than a byte are packed from its low end.

    A dynamic array has no gaps, and its sizes follow the room for its bounds.
    """
    data = physical(array, shape).ravel().view(numpy.uint8)
    if (bits := shape.element_bits) < 8:
        spread = numpy.unpackbits(data[:, None], axis=1, count=bits, bitorder="little")
        data = numpy.packbits(spread, bitorder="little")
    if shape.is_dynamic:
        sizes = numpy.array(array.shape, numpy.int32).view(numpy.uint8)
        return numpy.concatenate([padded(data, [shape.byte_size]), sizes])
    return data


def from_memory(data: Array, shape: Shape) -> Array:
    if shape.is_dynamic:
        stated = data[shape.byte_size :][: 4 * len(shape.sizes)].copy().view(numpy.int32)
        shape = shape._replace(dimensions=tuple(map(str, numpy.clip(stated, 0, shape.sizes))))
    count, type_ = shape.element_count, dtype(shape.element_type)
    if (bits := shape.element_bits) < 8:
        spread = numpy.unpackbits(data, count=count * bits, bitorder="little")
        data = numpy.packbits(spread.reshape(count, bits), axis=1, bitorder="little").ravel()
    return logical(data[: count * type_.itemsize].copy().view(type_), shape)


def physical(array: Array, shape: Shape) -> Array:
    """The array with its dimensions in the order that the shape lays them out."""
    return array.transpose(shape.minor_to_major[::-1])


def logical(elements: Array, shape: Shape) -> Array:
    """The inverse of `physical`."""
    return unordered(elements, shape.sizes, shape.minor_to_major[::-1])


def unordered(elements: Array, sizes: Sequence[int], order: list[int]) -> Array:
    """The array of these sizes that has the elements once it is transposed to this order."""
    laid_out = elements.reshape([sizes[each] for each in order])
    return laid_out.transpose([order.index(each) for each in range(len(order))])
