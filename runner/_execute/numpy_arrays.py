"""NumPy arrays as XLA holds them: in a LiteralProto, and in the runtime's memory."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy
from numpy.typing import NDArray

from .._base.errors import UsageError
from ..native.xla.messages import element_type

Array = NDArray[Any]
Index = tuple[int, ...]  # Of an element in nested tuples.

_PREFIXES = {"s": "int", "u": "uint", "f": "float", "c": "complex", "b": "bfloat"}


class Leaf(NamedTuple):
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


def leaves(shape: Any, index: Index = ()) -> Iterator[Leaf]:
    """Tokens hold nothing, and are left out."""
    if element_type(shape) == "tuple":
        for position, element in enumerate(shape.tuple_shapes):
            yield from leaves(element, (*index, position))
    elif element_type(shape) != "token":
        yield Leaf(index, shape)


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


def fill_literal(literal: Any, shape: Any, arrays: Mapping[Index, Array]) -> None:
    literal.shape.CopyFrom(shape)
    if element_type(shape) == "tuple":
        for position, element in enumerate(shape.tuple_shapes):
            inner = {index[1:]: each for index, each in arrays.items() if index[0] == position}
            fill_literal(literal.tuple_literals.add(), element, inner)
    elif arrays:
        flat, field = _flattened(arrays[()], shape), f"{element_type(shape)}s"
        if isinstance(getattr(literal, field), bytes):
            setattr(literal, field, flat.tobytes())
        else:
            getattr(literal, field).extend(flat.view(flat.real.dtype).tolist())


def from_literal(literal: Any, index: Index) -> Array:
    for position in index:
        literal = literal.tuple_literals[position]
    name = element_type(literal.shape)
    values, type_ = getattr(literal, f"{name}s"), dtype(name)
    if isinstance(values, bytes):
        return _shaped(numpy.frombuffer(values, type_), literal.shape)
    parts = numpy.fromiter(values, numpy.empty(0, type_).real.dtype, len(values))
    return _shaped(parts.view(type_), literal.shape)


def to_memory(array: Array, shape: Any) -> Array:
    """The bytes of an array. Elements narrower than a byte are packed from its low end."""
    data = _flattened(array, shape).view(numpy.uint8)
    if 0 < (bits := shape.layout.element_size_in_bits) < 8:
        spread = numpy.unpackbits(data[:, None], axis=1, count=bits, bitorder="little")
        return numpy.packbits(spread, bitorder="little")
    return data


def from_memory(data: Array, shape: Any) -> Array:
    count, type_ = math.prod(shape.dimensions), dtype(element_type(shape))
    if 0 < (bits := shape.layout.element_size_in_bits) < 8:
        spread = numpy.unpackbits(data, count=count * bits, bitorder="little")
        data = numpy.packbits(spread.reshape(count, bits), axis=1, bitorder="little").ravel()
    return _shaped(data[: count * type_.itemsize].copy().view(type_), shape)


def _major_to_minor(shape: Any) -> list[int]:
    return list(shape.layout.minor_to_major)[::-1] or list(range(len(shape.dimensions)))


def _flattened(array: Array, shape: Any) -> Array:
    return array.transpose(_major_to_minor(shape)).ravel()


def _shaped(flat: Array, shape: Any) -> Array:
    order = _major_to_minor(shape)
    return flat.reshape([shape.dimensions[each] for each in order]).transpose(numpy.argsort(order))
