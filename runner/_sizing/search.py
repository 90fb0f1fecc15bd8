"""The largest size of a program that fits, in few compiles."""

import bisect
import math
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from .._api import Compiler, Source
from .._base import ranges
from .._base.errors import BudgetExceeded, UsageError
from .._request.budget import Expectation
from . import fitting
from .fitting import FitCheck, FitOutcome

# Until a size has missed. One that is far too large may be slow to compile, or not compile at all.
_GROWTH = 32
# After so many compiles, every other one halves what is left, in case the figures mislead.
_GUIDED = 6


@dataclass(frozen=True)
class LargestFit:
    """`size` was compiled, and held. `next_size` was compiled and did not, for the reason in
    `miss`, or is None if `size` is the last that was offered."""

    size: int
    figures: ranges.ExactFigures
    next_size: int | None
    miss: str
    tried: tuple[int, ...]
    _memory: str

    def __repr__(self) -> str:
        lines = [f"{self.size} fits. Compiled: {', '.join(map(str, self.tried))}.", self._memory]
        if self.next_size is None:
            lines.append("It is the largest size that was offered, so a larger one may fit too.")
        else:
            lines.append(f"{self.next_size} does not fit: {self.miss}")
        return "\n".join(filter(None, lines))


def largest(
    module_at: Callable[[int], Source],
    sizes: Iterable[int],
    *limits: str,
    compiler: Compiler | None = None,
    memory_fraction: float | None = None,
    **bounds: Any,
) -> LargestFit:
    """The largest of `sizes` whose module meets the limits, and fits in JAX's share of a GPU.

    It takes it that no size fits once a smaller one does not, and raises BudgetExceeded if the
    smallest does not. `bounds` are those of `Compiler.stats`.
    """
    if not callable(module_at):
        raise UsageError("largest takes a function from a size to a module; pass one first")
    offered, fraction = _in_order(sizes), fitting.fraction_of(memory_fraction)
    fitting.parsed(limits)
    fitting.check_bounds(bounds)
    if not isinstance(compiler, Compiler | None):
        raise UsageError(f"compiler is {compiler!r}; give a hlo_lit.Compiler, or leave it out")
    checks: dict[int, FitCheck] = {}
    outcomes: dict[int, FitOutcome] = {}
    warned: dict[int, list[warnings.WarningMessage]] = {}
    # By their places in `offered`: the largest that fits, and the smallest that does not.
    good, bad, at = -1, len(offered), 0
    while True:
        size = offered[at]
        try:
            check = checks[size] = FitCheck(
                compiler or Compiler(), module_at(size), limits, fraction
            )
            if not check.limits:
                raise UsageError("on the CPU any size fits; add a limit such as 'peak_bytes<=8GiB'")
            # XLA warns of the sizes that are too large, which is no news.
            with warnings.catch_warnings(record=True, action="always") as caught:
                outcomes[size] = check.run(bounds)
            warned[size] = caught or []
        except Exception as error:
            error.add_note(f"This was at the size {size}.")
            raise
        good, bad = (good, at) if outcomes[size].miss else (at, bad)
        if bad == good + 1:
            break
        at = next_place(offered, good, bad, outcomes, fitting.parsed(check.limits))

    size = offered[max(good, 0)]
    for each in warned[size]:
        warnings.warn(each.message, stacklevel=2)
    memory = checks[size].memory(outcomes[size].figures)
    memory = memory and f"It needs {memory} bytes. {fraction}"
    if good < 0:
        lines = f"not even {size} fits: {outcomes[size].miss}", memory
        raise BudgetExceeded("\n".join(filter(None, lines)))
    beyond = offered[bad] if bad < len(offered) else None
    miss = "" if beyond is None else outcomes[beyond].miss
    return LargestFit(size, outcomes[size].exact, beyond, miss, tuple(outcomes), memory)


def next_place(
    sizes: Sequence[int],
    good: int,
    bad: int,
    outcomes: Mapping[int, FitOutcome],
    limits: Sequence[Expectation],
) -> int:
    """One between `good` and `bad`: the last that should fit by the figures so far, or else the
    first. A wrong guess costs a compile, and never changes what is said to fit."""
    if bad == len(sizes):
        bad = bisect.bisect_right(sizes, sizes[good] * _GROWTH, lo=good + 2)
        bad = min(bad, len(sizes))
        ends = [sizes[good]]
    else:
        ends = [sizes[good], sizes[bad]]
    if len(outcomes) >= _GUIDED and len(outcomes) % 2:
        return (good + bad) // 2
    others = sorted(outcomes.keys() - ends, key=lambda e: min(abs(e - end) for end in ends))
    # Three points give a parabola, as of attention's memory against the length of a sequence.
    nearest = [*ends, *others][:3]
    curves = []
    for limit in limits:
        end = ranges.most if "<" in limit.comparison else ranges.least
        points = {size: end(outcomes[size].figures[limit.key]) for size in nearest}
        if not all(map(math.isfinite, points.values())):
            return (good + bad) // 2
        curves.append((limit, points))

    def should_miss(size: int) -> bool:
        return not all(limit.holds(_interpolated(points, size)) for limit, points in curves)

    return max(good + 1, bisect.bisect_left(sizes, True, good + 1, bad, key=should_miss) - 1)


def _interpolated(points: Mapping[int, float], at: int) -> int:
    """By Lagrange's formula."""
    terms = (
        Fraction(y) * math.prod(Fraction(at - other, x - other) for other in points if other != x)
        for x, y in points.items()
    )
    return round(sum(terms))


def _in_order(sizes: Iterable[int]) -> Sequence[int]:
    if isinstance(sizes, range):
        ordered: Sequence[int] = sizes if sizes.step > 0 else sizes[::-1]
    else:
        try:
            ordered = sorted({*map(operator.index, sizes)})
        except TypeError:
            ordered = []
    if not ordered or ordered[0] < 1:
        raise UsageError(
            f"sizes is {sizes!r}; give whole numbers from 1, such as range(8, 4097, 8)"
        )
    return ordered
