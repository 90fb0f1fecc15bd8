"""Decides whether an array agrees with its reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy

from . import numpy_arrays
from .numpy_arrays import Array

# By the epsilon of the coarsest type that a result was computed in. Sums may be taken in any
# order, and XLA's elementary functions are approximations, so these are many times the epsilon.
_TOLERANCES = {2.0**-52: 1e-10, 2.0**-23: 1e-4, 2.0**-10: 8e-3, 2.0**-7: 4e-2}

# An element may be off by this many times what rounding in the arguments does to the reference.
_SPREAD = 4
_NOISY_SPREAD = 2
_EXAMPLES = 5


class Tolerance(NamedTuple):
    relative: float
    absolute: float | None  # None for `relative` times the reference's typical magnitude.
    least: float = 0.0  # What the absolute one is at least.


class Difference(NamedTuple):
    at: list[int]
    got: str
    expected: str


class Compared(NamedTuple):
    wrong: int
    unstable: int  # Off, but where the reference itself hangs on rounding.
    finite: int  # In the reference, as are the next.
    infinite: int
    relative_tolerance: float
    absolute_tolerance: float
    largest_error: float  # Among the finite elements.
    examples: list[Difference]


def default_tolerance(hlo_type: str, coarsest: float) -> Tolerance:
    """Types of 8 bits and fewer are only stored, so they may be off by one step."""
    if not numpy_arrays.is_float(hlo_type):
        return Tolerance(0.0, 0.0)
    if (own := numpy_arrays.epsilon(hlo_type)) not in _TOLERANCES:
        return Tolerance(own, float(numpy_arrays.limits(hlo_type).smallest_subnormal))
    return Tolerance(max(limit for step, limit in _TOLERANCES.items() if step <= coarsest), None)


def rounding_step(coarsest: float) -> float:
    """By what share of its size to move an argument, to see what rounding can do to a result."""
    return max(2 * coarsest, _TOLERANCES.get(coarsest, 0) / 10) if coarsest < 0.1 else coarsest


def compare(
    got: Array,
    expected: Array,
    tolerance: Tolerance,
    probes: Sequence[Array],
    noisy: Sequence[Array] = (),
) -> Compared:
    """`probes` are the reference's results on arguments that were moved by a rounding error, and
    `noisy` those with an error in each rounded value. The tolerance allows for such errors
    already, so they count only where they are larger."""
    magnitude = abs(numpy_arrays.widened(expected))
    known = numpy.isfinite(magnitude)
    relative, absolute, least = tolerance
    if absolute is None:
        # The median, so that a mask of -1e30 does not excuse every other element.
        telling = magnitude[known & (magnitude > 0)]
        median = numpy.quantile(telling, 0.5, method="lower") if telling.size else 0.0
        absolute = relative * float(median)
        # The runtime flushes subnormal numbers to zero, and the evaluator keeps them.
        absolute += float(numpy.finfo("f8" if expected.real.itemsize == 8 else "f4").tiny)
    absolute, told = max(absolute, least), (int(known.sum()), int(numpy.isinf(magnitude).sum()))
    if got.shape != expected.shape:  # A dynamic size.
        sizes = Difference([], f"the sizes {list(got.shape)}", str(list(expected.shape)))
        unstable = any(each.shape != expected.shape for each in probes)
        counts = (0, expected.size or 1) if unstable else (expected.size or 1, 0)
        return Compared(*counts, *told, relative, absolute, 0.0, [] if unstable else [sizes])
    error = _distance(got, expected)
    allowed = absolute + relative * numpy.where(known, magnitude, 0)
    off = error > allowed
    wrong = off
    for probe in (each for each in probes if each.shape == expected.shape):
        wrong = wrong & (error > allowed + _SPREAD * _distance(probe, expected))
    for probe in (each for each in noisy if each.shape == expected.shape):
        wrong = wrong & (error > _NOISY_SPREAD * _distance(probe, expected))
    examples = [
        Difference(at.tolist(), str(got[*at]), str(expected[*at]))
        for at in numpy.argwhere(wrong)[:_EXAMPLES]
    ]
    largest = float(numpy.max(error, initial=0, where=numpy.isfinite(error)))
    counts = int(wrong.sum()), int((off & ~wrong).sum())
    return Compared(*counts, *told, relative, absolute, largest, examples)


def _distance(first: Array, second: Array) -> Array:
    """0 between two NaNs or equal infinities, and infinite between one of them and all else."""
    left, right = numpy_arrays.widened(first), numpy_arrays.widened(second)
    distance = abs(left - right)
    if first.dtype.kind in "iu":  # A double cannot tell large integers apart.
        return numpy.asarray(numpy.maximum(distance, first != second))
    same = (left == right) | (numpy.isnan(left) & numpy.isnan(right))
    return numpy.where(same, 0, numpy.where(numpy.isnan(distance), numpy.inf, distance))
