"""A figure is a whole number if it is exact. If it is not, it is a Range, which says why."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias


class Range:
    """The true value is from `least` to `most`, either of which may be infinite.

    It adds, subtracts and multiplies with numbers and other ranges. It has no order.
    """

    def __init__(self, least: float, most: float, reasons: Iterable[str]) -> None:
        self.least, self.most, self.reasons = least, most, tuple(dict.fromkeys(reasons))

    def __add__(self, other: "Figure") -> "Figure":
        ends = self.least + least(other), self.most + most(other)
        return between(*ends, *self.reasons, *reasons(other))

    def __mul__(self, other: "Figure") -> "Figure":
        ours, its = (self.least, self.most), (least(other), most(other))
        ends = [a * b if a and b else 0 for a in ours for b in its]
        return between(min(ends), max(ends), *self.reasons, *reasons(other))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: "Figure") -> "Figure":
        return self + other * -1

    def __rsub__(self, other: int) -> "Figure":
        return self * -1 + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Range) and (self.least, self.most) == (other.least, other.most)

    def __hash__(self) -> int:
        return hash((self.least, self.most))

    def __format__(self, digits: str) -> str:
        """Words come first, so that no pattern for an exact figure matches it."""
        if is_unknown(self):
            return "unknown"
        if self.most == math.inf:
            return f"at least {self.least:{digits}}"
        if self.least in (0, -math.inf):
            return f"at most {self.most:{digits}}"
        return f"between {self.least:{digits}} and {self.most:{digits}}"

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"Range({self.least}, {self.most}, {self.reasons})"


Figure: TypeAlias = int | Range
Figures: TypeAlias = Mapping[str, Figure]


def between(least: float, most: float, *reasons: str) -> Figure:
    """A reason is a sentence for the user, with the next step if there is one."""
    return int(least) if least == most else Range(least, most, reasons)


def at_least(least: float, *reasons: str) -> Range:
    return Range(least, math.inf, reasons)


def unknown(*reasons: str) -> Range:
    """Of a figure that is never negative."""
    return at_least(0, *reasons)


def least(figure: Figure) -> float:
    return figure.least if isinstance(figure, Range) else figure


def most(figure: Figure) -> float:
    return figure.most if isinstance(figure, Range) else figure


def is_unknown(figure: Figure) -> bool:
    return least(figure) in (0, -math.inf) and most(figure) == math.inf


def reasons(figure: Figure) -> tuple[str, ...]:
    return figure.reasons if isinstance(figure, Range) else ()


def one_of(figures: Iterable[Figure], *why: str) -> Figure:
    """The narrowest that holds them all."""
    found = list(figures)
    own = (reason for each in found for reason in reasons(each))
    return between(min(map(least, found)), max(map(most, found)), *why, *own)


def largest(*figures: Figure) -> Figure:
    own = (reason for each in figures for reason in reasons(each))
    return between(max(map(least, figures)), max(map(most, figures)), *own)


class ExactFigures(dict[str, int]):
    """The figures that are exact. The others are in `ranges`."""

    def __init__(self, figures: Figures) -> None:
        super().__init__({key: each for key, each in figures.items() if isinstance(each, int)})
        self._ranges = {key: each for key, each in figures.items() if isinstance(each, Range)}

    @property
    def ranges(self) -> dict[str, Range]:
        return self._ranges

    def __missing__(self, key: str) -> int:
        if (found := self.ranges.get(key)) is None:
            raise KeyError(key)
        raise KeyError(" ".join([f"{key} is {found}; see .ranges['{key}'].", *found.reasons]))


def change(old: Figure, new: Figure) -> str:
    """Of two bounds, that of an end which both have."""
    if is_unknown(old) or is_unknown(new):
        return ""
    for end, name in ((most, "upper"), (least, "lower")):
        if math.isfinite(end(old) + end(new)) and end(old) != end(new):
            share = f" ({(end(new) - end(old)) / abs(end(old)):+,.1%})" if end(old) else ""
            which = "" if isinstance(old, int) and isinstance(new, int) else f" in the {name} bound"
            return f"{end(new) - end(old):+,}{share}{which}"
    return ""


def published(figure: Figure) -> Any:
    """As --json prints it."""
    return None if is_unknown(figure) else to_json(figure)


def to_json(figure: Figure) -> Any:
    """A bound is an object, which no program can take for a number."""
    if isinstance(figure, int):
        return figure
    ends = {"at_least": figure.least, "at_most": figure.most}
    finite = {name: end for name, end in ends.items() if math.isfinite(end)}
    return {**finite, "reasons": list(figure.reasons)}


def from_json(value: Any) -> Any:
    """Anything that `to_json` did not make of a range stays as it is."""
    if not (isinstance(value, dict) and isinstance(value.get("reasons"), list)):
        return value
    ends = value.get("at_least", -math.inf), value.get("at_most", math.inf)
    return Range(*ends, value["reasons"])
