"""The scalar computations that reductions, scatters and sorts apply."""

from collections.abc import Sequence
from typing import NamedTuple

from . import elements
from .builder import Builder, Value

_WIDER = {"bf16": "f32", "f16": "f32", "s8": "s32", "u8": "s32", "s16": "s32", "pred": "s32"}


class Combiner(NamedTuple):
    function: str
    identity: complex
    rounds: bool


def identities(type_: str) -> dict[str, complex]:
    """Of each opcode that may combine values of the type in any order."""
    if type_ == "pred":
        return {"or": 0, "and": 1, "xor": 0}
    found: dict[str, complex] = {"add": 0, "multiply": 1}
    if type_[0] != "c":
        found |= dict(zip(("maximum", "minimum"), elements.limits(type_), strict=True))
    if type_[0] in "su":
        found |= {"or": 0, "xor": 0, "and": -1 if type_[0] == "s" else found["minimum"]}
    return found


def comparison(b: Builder, left: Value, right: Value, direction: str, **more: object) -> Value:
    return b.emit("compare", "pred", (), left, right, direction=direction, **more)


def combiner(b: Builder, x: Value, plain: bool = False) -> Combiner:
    """It is associative and commutative. Collectives need a `plain` one, of one operation."""
    known = identities(x.type)
    choices = [*known][: 2 if x.type == "pred" else 4] if plain else [*known]
    opcode = b.rng.choice([*choices, *choices[:1] * 2])
    form = "plain" if plain else b.rng.choice(("plain", "plain", "swapped", "wider", "spelled out"))
    is_shifted = form == "spelled out" and opcode == "add" and x.type[0] == "s"

    def combined(inner: Builder, both: list[Value]) -> Value:
        if form == "wider" and x.type in _WIDER:
            wide = (inner.convert(each, _WIDER[x.type]) for each in both)
            return inner.convert(inner.same(opcode, *wide)._replace(rounded=False), x.type)
        if form == "spelled out" and opcode in ("maximum", "minimum"):
            keep = comparison(inner, both[0], both[1], "GT" if opcode == "maximum" else "LE")
            return inner.emit("select", x.type, (), keep, *both)
        result = inner.same(opcode, *both[:: -1 if form == "swapped" else 1])
        if is_shifted:
            return inner.same("add", result, inner.scalar(x.type, 1))
        if form == "spelled out" and opcode == "add" and x.type[0] == "u":
            return inner.same("add", result, inner.same("multiply", *both))
        return result

    function = b.scalar_function([x.type] * 2, combined)
    rounds = x.is_float and opcode in ("add", "multiply")
    return Combiner(function, -1 if is_shifted else known[opcode], rounds)


def comparator(b: Builder, arrays: Sequence[Value]) -> str:
    """A strict order by a key of the first array. The second may settle ties."""
    rng, first = b.rng, arrays[0]
    direction, swaps = rng.choice(("LT", "GT")), rng.random() < 0.2
    kind = rng.choice(("", "", "", "negate", "abs", "wider", "total", "floor", "and"))
    has_second_key = len(arrays) > 1 and rng.random() < 0.3

    def key(inner: Builder, value: Value) -> Value:
        if kind == "negate" or (kind == "abs" and first.type[0] != "u"):
            return inner.same(kind, value)
        if kind == "floor" and first.is_float:
            return inner.same(kind, value)
        if kind == "and" and not first.is_float:
            return inner.same(kind, value, inner.scalar(first.type, 3))
        return (
            inner.convert(value, _WIDER.get(first.type, first.type)) if kind == "wider" else value
        )

    def precedes(inner: Builder, values: list[Value]) -> Value:
        left, right = (key(inner, each) for each in values[:2][:: -1 if swaps else 1])
        order = {"type": "TOTALORDER"} if kind == "total" and first.is_float else {}
        before = comparison(inner, left, right, direction, **order)
        if not has_second_key:
            return before
        tie = comparison(inner, left, right, "EQ", **order)
        return inner.same(
            "or", before, inner.same("and", tie, comparison(inner, values[2], values[3], "LT"))
        )

    return b.scalar_function([each.type for each in arrays for _ in range(2)], precedes)
