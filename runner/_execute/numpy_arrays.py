"""NumPy arrays as XLA holds them: in a LiteralProto, and in the runtime's memory."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy
from numpy.typing import NDArray

from .._base.errors import UsageError
from ..native.xla.messages import element_type

Array = NDArray[Any]
Index = tuple[int, ...]  # Of an element in nested tuples.
Arrays = dict[Index, Array]  # Of results, or of arguments, whose indices start with their number.
Value = Any  # An array, a tuple of values, or None for a token.

_PREFIXES = {"s": "int", "u": "uint", "f": "float", "c": "complex", "b": "bfloat"}


class ArrayLeaf(NamedTuple):
    """An array in a shape."""

    index_: Index
    shape: Any  # A ShapeProto.

    @property
    def type(self) -> str:
        return element_type(self.shape)

    @property
    def dimensions(self) -> tuple[int, ...]:
        return tuple(self.shape.dimensions)

    @property
    def size(self) -> int:
        return math.prod(self.shape.dimensions)

    def __str__(self) -> str:
        return f"{self.type}[{','.join(map(str, self.dimensions))}]"


def leaves(shape: Any, index: Index = ()) -> Iterator[ArrayLeaf]:
    """Tokens hold nothing, and are left out."""
    if element_type(shape) == "tuple":
        for position, element in enumerate(shape.tuple_shapes):
            yield from leaves(element, (*index, position))
    elif element_type(shape) != "token":
        yield ArrayLeaf(index, shape)


def dtype(hlo_type: str) -> numpy.dtype[Any]:
    bits, mark, rest = hlo_type.lstrip("subfc").partition("e")
    name = f"{_PREFIXES.get(hlo_type[0])}{bits}{'_e' * bool(mark)}{rest}"
    found: type[Any] | None = getattr(ml_dtypes, name, None) or getattr(numpy, name, None)
    if found:
        return numpy.dtype(found)
    if hlo_type == "pred":
        return numpy.dtype(bool)
    raise UsageError(f"NumPy has no type for {hlo_type}; convert such arguments and results")


def is_float(hlo_type: str) -> bool:
    return hlo_type[0] in "fc" or hlo_type == "bf16"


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
    return "float" in array.dtype.name or array.dtype.kind == "c"


def nested(shape: Any, arrays: Mapping[Index, Array], index: Index = ()) -> Value:
    if element_type(shape) != "tuple":
        return arrays.get(index)
    return tuple(nested(each, arrays, (*index, at)) for at, each in enumerate(shape.tuple_shapes))


def flat(value: Value, index: Index = ()) -> Arrays:
    if isinstance(value, tuple):
        parts = (flat(each, (*index, at)) for at, each in enumerate(value))
        return {at: array for part in parts for at, array in part.items()}
    return {} if value is None else {index: numpy.asarray(value)}


def filled(shape: Any, *arrays: Array) -> Value:
    """A value whose first arrays are these, in its types. The rest, as for scratch, are zeros."""
    found = {
        leaf.index_: numpy.asarray(arrays[at]).astype(dtype(leaf.type), copy=False)
        if at < len(arrays)
        else numpy.broadcast_to(numpy.zeros((), dtype(leaf.type)), leaf.dimensions)
        for at, leaf in enumerate(leaves(shape))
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


def fill_literal(literal: Any, shape: Any, value: Value) -> None:
    literal.shape.CopyFrom(shape)
    if isinstance(value, tuple):
        for element, each in zip(shape.tuple_shapes, value, strict=True):
            fill_literal(literal.tuple_literals.add(), element, each)
    elif value is not None:
        elements, field = physical(numpy.asarray(value), shape).ravel(), f"{element_type(shape)}s"
        if isinstance(getattr(literal, field), bytes):
            setattr(literal, field, elements.tobytes())
        else:
            getattr(literal, field).extend(elements.view(elements.real.dtype).tolist())


def from_literal(literal: Any) -> Value:
    if (name := element_type(literal.shape)) in ("tuple", "token"):
        return tuple(map(from_literal, literal.tuple_literals)) if name == "tuple" else None
    values, type_ = getattr(literal, f"{name}s"), dtype(name)
    if isinstance(values, bytes):
        return logical(numpy.frombuffer(values, type_), literal.shape)
    parts = numpy.fromiter(values, numpy.empty(0, type_).real.dtype, len(values))
    return logical(parts.view(type_), literal.shape)


def to_memory(array: Array, shape: Any) -> Array:
    """The bytes of an array. Elements narrower than a byte are packed from its low end.

    A dynamic array has no gaps, and its sizes follow the room for its bounds.
    """
    data = physical(array, shape).ravel().view(numpy.uint8)
    if 0 < (bits := shape.layout.element_size_in_bits) < 8:
        spread = numpy.unpackbits(data[:, None], axis=1, count=bits, bitorder="little")
        data = numpy.packbits(spread, bitorder="little")
    if any(shape.is_dynamic_dimension):
        sizes = numpy.array(array.shape, numpy.int32).view(numpy.uint8)
        return numpy.concatenate([padded(data, [byte_size(shape)]), sizes])
    return data


def from_memory(data: Array, shape: Any) -> Array:
    sizes, type_ = list(shape.dimensions), dtype(element_type(shape))
    if any(shape.is_dynamic_dimension):
        stated = data[byte_size(shape) :][: 4 * len(sizes)].copy().view(numpy.int32)
        sizes = numpy.clip(stated, 0, sizes).tolist()
    count = math.prod(sizes)
    if 0 < (bits := shape.layout.element_size_in_bits) < 8:
        spread = numpy.unpackbits(data, count=count * bits, bitorder="little")
        data = numpy.packbits(spread.reshape(count, bits), axis=1, bitorder="little").ravel()
    return logical(data[: count * type_.itemsize].copy().view(type_), shape, sizes)


def byte_size(shape: Any) -> int:
    bits = shape.layout.element_size_in_bits or 8 * dtype(element_type(shape)).itemsize
    return int(-(-math.prod(shape.dimensions) * bits // 8))


def major_to_minor(shape: Any) -> list[int]:
    return list(shape.layout.minor_to_major)[::-1] or list(range(len(shape.dimensions)))


def physical(array: Array, shape: Any) -> Array:
    """The array with its dimensions in the order that the shape lays them out."""
    return array.transpose(major_to_minor(shape))


def logical(elements: Array, shape: Any, sizes: Sequence[int] | None = None) -> Array:
    """The inverse of `physical`."""
    order, sizes = major_to_minor(shape), sizes or shape.dimensions
    return numpy.moveaxis(elements.reshape([sizes[each] for each in order]), sorted(order), order)
