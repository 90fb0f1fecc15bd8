"""Builds a computation one instruction at a time, and supplies operands of any shape."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from hlo_lit._hlo.lexing import listed
from hlo_lit._hlo.model import Computation, Instruction, post_order
from hlo_lit._hlo.shapes import Shape, array_of, tuple_of

from . import elements, vocabulary

Sizes = tuple[int, ...]


class Unfit(Exception):
    """An operation does not suit the value at hand. What it has built so far is dropped."""


class Value(NamedTuple):
    name: str
    type: str
    sizes: Sizes
    # It has been through arithmetic that XLA may round another way, so nothing may branch on it.
    rounded: bool = False

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def shape(self) -> Shape:
        return array_of(self.type, self.sizes)

    @property
    def is_float(self) -> bool:
        return self.type[0] in "fbc"

    @property
    def is_complex(self) -> bool:
        return self.type[0] == "c"

    @property
    def is_ordered(self) -> bool:
        """Whether it is a number that may be less than another."""
        return self.type[0] not in "cp"


Result = Value | Instruction  # The second for a tuple.
Operation = Callable[["Builder", Value], Value]


class Style(NamedTuple):
    """What the computations of one module share."""

    rng: random.Random
    operations: Sequence[Operation]
    extents: Sequence[int]  # Few, so that shapes often match.
    most_elements: int
    index_type: str
    replicas: int
    computations: list[Computation]
    numbers: Iterator[int]


def require(condition: object) -> None:
    if not condition:
        raise Unfit


def _reach(type_: str) -> int:
    """Up to here it holds every whole number."""
    return 4 if elements.family(type_) else 128


class Builder:
    """A nested computation takes one tuple, which grows by each value that it needs."""

    def __init__(self, style: Style, outer: "Builder | None" = None) -> None:
        self.style, self.rng, self.outer = style, style.rng, outer
        self.instructions: list[Instruction] = []
        self.values: list[Value] = []  # The results of operations, in order.
        self.passed: list[Value] = []  # The outer values in the tuple.
        self.counter: Value | None = None  # In a loop's body.
        self.depth: int = outer.depth + 1 if outer else 0
        # Whether every device comes here equally often, as collectives need.
        self.in_step: bool = outer.in_step if outer else True
        self._computing = False
        if outer:
            self.state = self.add("parameter", Shape("tuple"))

    def add(
        self, opcode: str, shape: Shape, *operands: Result, **attributes: object
    ) -> Instruction:
        """An attribute that is a list is written in braces."""
        require(opcode in vocabulary.installed().opcodes)
        name = f"{opcode.replace('-', '_')}.h{next(self.style.numbers)}"
        made = Instruction(name, shape, opcode, [each.name for each in operands])
        for key, value in attributes.items():
            made.attributes[key] = listed(value) if isinstance(value, list) else str(value)
        self.instructions.append(made)
        return made

    def emit(
        self,
        opcode: str,
        type_: str,
        sizes: Iterable[int],
        /,
        *operands: Value,
        **attributes: object,
    ) -> Value:
        value = Value("", type_, tuple(sizes))
        require(min(value.sizes, default=0) >= 0 and value.rank <= 5)
        # XLA prints an empty constant row by row, so its other dimensions count too.
        require(math.prod(filter(None, value.sizes)) <= self.style.most_elements)
        made = self.add(opcode, value.shape, *operands, **attributes)
        rounded = value.is_float and any(each.rounded for each in operands)
        return value._replace(name=made.name, rounded=rounded)

    def same(self, opcode: str, first: Value, /, *others: Value, **attributes: object) -> Value:
        """An instruction with the shape of its first operand."""
        return self.emit(opcode, first.type, first.sizes, first, *others, **attributes)

    def element(self, of: Instruction, index: int, like: Value) -> Value:
        read = self.add("get-tuple-element", like.shape, of, index=index)
        return like._replace(name=read.name)

    def several(
        self, opcode: str, likes: Sequence[Value], /, *operands: Result, **attributes: object
    ) -> Instruction:
        """An instruction that gives a tuple of such values."""
        return self.add(opcode, tuple_of(e.shape for e in likes), *operands, **attributes)

    def pack(self, values: Sequence[Value]) -> Instruction:
        return self.several("tuple", values, *values)

    def parameter(self, type_: str, sizes: Iterable[int]) -> Value:
        if self.outer:
            return self.take(self.outer.parameter(type_, sizes))
        return self.emit("parameter", type_, sizes)

    def take(self, outer: Value) -> Value:
        self.passed.append(outer)
        self.state.shape = tuple_of(each.shape for each in self.passed)
        return self.element(self.state, len(self.passed) - 1, outer)

    def constant(self, like: Value, literal: str) -> Value:
        made = self.add("constant", like.shape)
        made.literal = literal
        return like._replace(name=made.name)

    def scalar(self, type_: str, number: complex) -> Value:
        return self.constant(Value("", type_, ()), elements.literal(type_, number))

    def splat(self, like: Value, number: complex) -> Value:
        return self.broadcast(self.scalar(like.type, number), like.sizes, ())

    def broadcast(self, value: Value, sizes: Sizes, dimensions: Iterable[int]) -> Value:
        if value.sizes == sizes:
            return value
        return self.emit("broadcast", value.type, sizes, value, dimensions=list(dimensions))

    def convert(self, value: Value, type_: str) -> Value:
        if value.type == type_:
            return value
        require(type_[0] == "c" or not value.is_complex)
        result = self.emit("convert", type_, value.sizes, value)
        require(result.is_float or not value.rounded)
        return result._replace(rounded=result.is_float)

    def extent(self) -> int:
        return self.rng.choice(self.style.extents)

    def some(self, count: int, least: int = 0) -> list[int]:
        """Some of the numbers below `count`, in order."""
        require(count >= least)
        return sorted(self.rng.sample(range(count), self.rng.randint(least, count)))

    def number(self, type_: str) -> complex:
        return elements.number(self.rng, type_)

    def operand(self, type_: str, sizes: Iterable[int]) -> Value:
        """Of the kinds that programs have: an earlier value, an argument, a bias or a constant."""
        like, rng = Value("", type_, tuple(sizes)), self.rng
        earlier = [each for each in self.values if each.shape == like.shape]
        kinds = ("earlier", "parameter", "vector", "splat", "literal", "iota", "computed")
        match rng.choices(kinds, (5 if earlier else 0, 4, 3, 4, 1, 1, 1.5))[0]:
            case "computed" if not self._computing:
                return self._computed(like)
            case "earlier":
                return rng.choice(earlier)
            case "vector":
                kept = self.some(like.rank)[-1:]
                vector = self.parameter(type_, (like.sizes[each] for each in kept))
                return self.broadcast(vector, like.sizes, kept)
            case "splat":
                return self.splat(like, self.number(type_))
            case "literal" if 0 < math.prod(like.sizes) <= 24:
                return self.constant(like, self._literal(type_, like.sizes))
            case "iota" if like.rank and like.is_ordered and max(like.sizes) < _reach(type_):
                return self.emit("iota", type_, like.sizes, iota_dimension=rng.randrange(like.rank))
        return self.parameter(type_, like.sizes)

    def _computed(self, like: Value) -> Value:
        """By one of the module's operations, whose own operands are plain."""
        self._computing = True
        try:
            source = self.operand(like.type, like.sizes)
            return self.fit(self.rng.choice(self.style.operations)(self, source), like)
        finally:
            self._computing = False

    def _literal(self, type_: str, sizes: Sizes) -> str:
        if not sizes:
            return elements.literal(type_, self.number(type_))
        return listed(self._literal(type_, sizes[1:]) for _ in range(sizes[0]))

    def start(self, room: int) -> Value:
        """An index at which a window starts. XLA holds it to between 0 and `room`."""
        type_, rng = self.style.index_type, self.rng
        if self.counter and rng.random() < 0.5:
            index = self.convert(self.counter, type_)
        elif rng.random() < 0.6:
            index = self.parameter(type_, ())
        else:
            return self.scalar(type_, rng.choice((0, rng.randint(-2, room + 2))))
        if rng.random() < 0.25:
            opcode = rng.choice(("add", "multiply", "subtract", "remainder", "minimum", "and"))
            return self.same(opcode, index, self.scalar(type_, self.number(type_) or 1))
        return index

    def slice(self, value: Value, ranges: Sequence[range]) -> Value:
        written = [f"[{each.start}:{each.stop}:{each.step}]" for each in ranges]
        return self.emit("slice", value.type, map(len, ranges), value, slice=written)

    def fit(self, value: Value, like: Value) -> Value:
        """The value, converted, cut and padded to another's shape."""
        value = self.convert(value, like.type)
        if value.rank != like.rank:
            if math.prod(value.sizes) != math.prod(like.sizes):
                flat = self.emit("reshape", value.type, [math.prod(value.sizes)], value)
                value = self.fit(flat, like._replace(sizes=(math.prod(like.sizes),)))
            return self.emit("reshape", value.type, like.sizes, value)
        if (kept := tuple(map(min, value.sizes, like.sizes))) != value.sizes:
            value = self.slice(value, list(map(range, kept)))
        if kept != like.sizes:
            padding = "x".join(f"0_{a - b}" for a, b in zip(like.sizes, kept, strict=True))
            filler = self.scalar(value.type, self.number(value.type))
            value = self.emit("pad", value.type, like.sizes, value, filler, padding=padding)
        return value

    def grow(self, first: Value, count: int) -> Value:
        """Apply up to `count` operations, most often each to the result of the one before."""
        self.values.append(first)
        wanted = len(self.values) + count
        for _ in range(6 * count):
            source = self.values[-1] if self.rng.random() < 0.8 else self.rng.choice(self.values)
            try:
                self.values.append(self.rng.choice(self.style.operations)(self, source))
            except Unfit:
                continue
            if len(self.values) >= wanted:
                break
        return self.values[-1]

    def finish(self, root: Result, keep: Iterable[Value] = ()) -> str:
        """Adds the computation to the module, with only what the root and `keep` need."""
        named = {each.name: each for each in self.instructions}
        wanted = [root, *keep, self.state] if self.outer else [root, *keep]
        live = set(post_order((each.name for each in wanted), lambda name: named[name].operands))
        instructions = [each for each in self.instructions if each.name in live]
        numbers = itertools.count()
        for each in instructions:
            each.is_root = each.name == root.name
            each.literal = str(next(numbers)) if each.opcode == "parameter" else each.literal
        name = f"computation.h{next(self.style.numbers)}"
        self.style.computations.append(Computation(name, instructions))
        return f"%{name}"

    def scalar_function(
        self, types: Sequence[str], body: "Callable[[Builder, list[Value]], Result]"
    ) -> str:
        """A reducer or a comparator. `body` gives its root."""
        inner = Builder(self.style)
        parameters = [inner.parameter(each, ()) for each in types]
        return inner.finish(body(inner, parameters), parameters)
