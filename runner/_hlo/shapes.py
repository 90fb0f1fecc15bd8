"""Shapes: their text, their layouts and their bytes."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .._base.errors import CompileError
from .lexing import expect, numbers, past_group

Index = tuple[int, ...]  # Of an element in nested tuples.

MAX_TUPLE_NESTING = 200
HOST_SPACE = 5  # Layout::kHostMemorySpace.

_ARRAY = re.compile(r"(\w+)\[([^\]]*)\]")
_GAP = re.compile(r"(?:[\s,]|/\*.*?\*/)*")
_UNBOUNDED = -(2**63)  # Shape::kUnboundedSize.


class Shape(NamedTuple):
    element_type: str  # Such as "f32"; "tuple", or "b" for a buffer, which have `elements`.
    dimensions: tuple[str, ...] = ()  # As written: "8", "<=8" or "?".
    layout: str = ""  # With its braces.
    elements: tuple["Shape", ...] = ()

    def __str__(self) -> str:
        if self.element_type not in ("tuple", "b"):
            return f"{self.element_type}[{','.join(self.dimensions)}]{self.layout}"
        listed = f"({', '.join(map(str, self.elements))})"
        return listed if self.is_tuple else f"b{listed}"

    @property
    def is_tuple(self) -> bool:
        return self.element_type == "tuple"

    @property
    def is_array(self) -> bool:
        return self.element_type not in ("tuple", "b", "token", "opaque")

    @property
    def is_dynamic(self) -> bool:
        return any(self.dynamic_dimensions)

    @property
    def dynamic_dimensions(self) -> list[bool]:
        return [not each.isdecimal() for each in self.dimensions]

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of each dimension that has a size or a bound."""
        return _sizes(self.dimensions)

    @property
    def element_count(self) -> int:
        return math.prod(self.sizes)

    @property
    def minor_to_major(self) -> list[int]:
        """Row-major if it has no layout."""
        return numbers(self.layout.partition(":")[0]) or list(range(len(self.dimensions)))[::-1]

    @property
    def element_bits(self) -> int:
        """The room of one element. It takes whole bytes unless the layout packs it."""
        return self._in_layout("E") or 8 * -(-bits_of(self.element_type) // 8)

    @property
    def memory_space(self) -> int:
        return self._in_layout("S")

    @property
    def byte_size(self) -> int:
        """Its room in memory, with a dynamic dimension at its bound."""
        return sum(each._bytes(each.element_bits) for each in self.arrays().values())

    @property
    def packed_bytes(self) -> int:
        """The same once a backend has packed its narrow elements, which figures take it to do."""
        return sum(each._bytes(bits_of(each.element_type)) for each in self.arrays().values())

    def at(self, index: Index) -> "Shape":
        return self.elements[index[0]].at(index[1:]) if index else self

    def leaves(self, index: Index = ()) -> Iterator[tuple[Index, "Shape"]]:
        """Its arrays, tokens and empty tuples. Their indices start with `index`."""
        if not self.elements:
            yield index, self
        for position, element in enumerate(self.elements):
            yield from element.leaves((*index, position))

    def arrays(self, index: Index = ()) -> dict[Index, "Shape"]:
        return {at: each for at, each in self.leaves(index) if each.is_array}

    def mapped(self, change: Callable[[Index, "Shape"], "Shape"], index: Index = ()) -> "Shape":
        """With each of its leaves changed."""
        if not self.elements:
            return change(index, self)
        elements = (each.mapped(change, (*index, at)) for at, each in enumerate(self.elements))
        return self._replace(elements=tuple(elements))

    def resized(self, sizes: Sequence[int]) -> "Shape":
        """Static and with no layout. Each array of a tuple gets these sizes."""
        return self.mapped(lambda _, each: array_of(each.element_type, sizes))

    def laid_out_as(self, other: "Shape | None") -> "Shape":
        """With the other's layouts, as far as they fit."""
        if not other or len(other.dimensions) != len(self.dimensions):
            return self
        if len(other.elements) != len(self.elements):
            return self
        elements = tuple(map(Shape.laid_out_as, self.elements, other.elements))
        return self._replace(layout=other.layout, elements=elements)

    def packed(self) -> "Shape":
        """Of an array, as a backend's code takes it, even where no pass has said so."""
        if (bits := bits_of(self.element_type)) >= self.element_bits or bits > 4:
            return self
        return self._replace(layout=f"{{{','.join(map(str, self.minor_to_major))}:E({bits})}}")

    def without_layouts(self) -> "Shape":
        return self._replace(layout="", elements=tuple(e.without_layouts() for e in self.elements))

    def row_major(self) -> "Shape":
        """With that order in each layout that it has."""
        order = ",".join(map(str, reversed(range(len(self.dimensions)))))
        layout = re.sub(r"(?<=^\{)[\d,]+", order, self.layout)
        return self._replace(layout=layout, elements=tuple(e.row_major() for e in self.elements))

    def _bytes(self, element_bits: int) -> int:
        return -(-self.element_count * element_bits // 8)

    def _in_layout(self, letter: str) -> int:
        found = ":" in self.layout and re.search(rf"[:)]{letter}\((\d+)\)", self.layout)
        return int(found[1]) if found else 0


def array_of(element_type: str, sizes: Iterable[int]) -> Shape:
    return Shape(element_type, tuple(map(str, sizes)))


def tuple_of(elements: Iterable[Shape]) -> Shape:
    return Shape("tuple", elements=tuple(elements))


@functools.cache
def bits_of(element_type: str) -> int:
    return 8 if element_type == "pred" else next(iter(numbers(element_type)), 0)


def parse_shape(text: str) -> Shape:
    return read_shape(text, 0)[0]


def read_shape(text: str, position: int, depth: int = MAX_TUPLE_NESTING) -> tuple[Shape, int]:
    """The shape that starts there, and where it ends."""
    if text.startswith(("(", "b("), position):
        if not depth:
            raise CompileError(f"a tuple nests deeper than {MAX_TUPLE_NESTING}; flatten it")
        kind = "b" if text[position] == "b" else "tuple"
        elements, position = [], text.index("(", position) + 1
        while not text.startswith(")", position := expect(_GAP.match, text, position, "").end()):
            element, position = read_shape(text, position, depth - 1)
            elements.append(element)
        return Shape(kind, elements=tuple(elements)), position + 1
    array = expect(_ARRAY.match, text, position, "a shape")
    end = past_group(text, array.end()) if text.startswith("{", array.end()) else array.end()
    dimensions = tuple(array[2].split(",")) if array[2] else ()
    return Shape(array[1], dimensions, text[array.end() : end]), end


@functools.lru_cache(maxsize=4096)
def _sizes(dimensions: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(int(each.lstrip("<= ")) for each in dimensions if "?" not in each)


def shape_of(proto: Any) -> Shape:
    """Of a ShapeProto. Of its layout, this keeps the order, the packing and the memory space."""
    return _shape_of(proto.__class__, proto.SerializeToString())


@functools.lru_cache(maxsize=4096)  # A module has few shapes, and its instructions share them.
def _shape_of(message_class: Any, serialized: bytes) -> Shape:
    proto = message_class.FromString(serialized)
    kind = enum_name(proto, "element_type").lower()
    kind = {"buffer": "b", "opaque_type": "opaque"}.get(kind, kind)
    dynamic = proto.is_dynamic_dimension or [False] * len(proto.dimensions)
    dimensions = tuple(map(_dimension, proto.dimensions, dynamic))
    marks = {"E": proto.layout.element_size_in_bits, "S": proto.layout.memory_space}
    order = ",".join(map(str, proto.layout.minor_to_major))
    rest = "".join(f"{letter}({value})" for letter, value in marks.items() if value)
    layout = f"{order}:{rest}".removesuffix(":")
    elements = tuple(map(shape_of, proto.tuple_shapes))
    return Shape(kind, dimensions, f"{{{layout}}}" if layout else "", elements)


def set_plain(proto: Any, shape: Shape) -> None:
    """Make a ShapeProto that of this shape, but static and row-major."""
    proto.CopyFrom(_plain_proto(proto.__class__, shape))


@functools.lru_cache(maxsize=4096)
def _plain_proto(message_class: Any, shape: Shape) -> Any:
    elements = [_plain_proto(message_class, each) for each in shape.elements]
    kind = {"b": "buffer", "opaque": "opaque_type"}.get(shape.element_type, shape.element_type)
    proto = message_class(element_type=kind.upper(), dimensions=shape.sizes, tuple_shapes=elements)
    if shape.is_array:
        proto.is_dynamic_dimension[:] = [False] * len(shape.sizes)
        proto.layout.minor_to_major[:] = range(len(shape.sizes))[::-1]
        proto.layout.tail_padding_alignment_in_elements = 1
    return proto


def _dimension(size: int, is_dynamic: bool) -> str:
    if size == _UNBOUNDED:
        return "?"
    return f"<={size}" if is_dynamic else str(size)


def enum_name(message: Any, field: str) -> str:
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(values[getattr(message, field)].name)
