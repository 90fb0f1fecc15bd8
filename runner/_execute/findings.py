"""Holds a module's results to the reference and its bounds, over several sets of arguments."""

import functools
from typing import Any, NamedTuple

import numpy

from .._hlo.shapes import Index
from . import dataflow, numpy_arrays, rounding
from .bounds import bound_of
from .numpy_arrays import Array, Arrays, widened
from .placement import Pair, Placement
from .reference import Reference
from .rounding import Arithmetic
from .run_request import RANGES, RunRequest

_EXAMPLES = 5

Finding = dict[str, Any]


class Draw(NamedTuple):
    """Arguments and the reference's results on them, by device."""

    values: str  # As --values names them.
    arguments: list[Arrays]
    expected: list[Arrays]


class Findings:
    """An element beyond its bound is wrong. One that is within a loose bound, but visibly off, is
    in doubt until it agrees on arguments that give it a tight one."""

    def __init__(self, reference: Reference, request: RunRequest, placement: Placement) -> None:
        self._reference, self._request, self._placement = reference, request, placement
        self._doubted: dict[tuple[Index, int], Array] = {}  # By result and device.
        self._settled: dict[tuple[Index, int], Array] = {}
        self.reason = ""  # Why XLA leaves open a result that was in doubt.

    def in_doubt(self) -> bool:
        return any((own & ~self._settled[at]).any() for at, own in self._doubted.items())

    def of(self, draw: Draw, got: list[Arrays]) -> list[Finding]:
        """One for each array in the result, from the devices on which it is worst."""
        request, found = self._request, []
        # An overflow may be the very point of arguments that the user chose.
        limit = rounding.HUGE if draw.values == "extremes" else 1
        is_chosen = request.given and draw.values in RANGES
        self._arithmetic = arithmetic = Arithmetic(
            request.excess_precision,
            request.flushes,
            None if is_chosen else limit,
            request.dot_type,
            atomics_flush=bool(request.program and request.program.ptx),
        )
        bounded = functools.cache(lambda: self._reference.bounded(draw.arguments, arithmetic))
        for index, shape in self._reference.module.entry.root.shape.arrays().items():
            own = []
            for pair in self._placement.pairs(index, got, draw.expected):
                error, bound = _error(pair.got, pair.expected), numpy.zeros(())
                if error.any() or self.in_doubt():
                    pair, error, bound = self._bounded(draw, index, pair, error, bounded())
                own.append(_finding(pair, error, bound))
            about = {"index": list(index), "shape": str(shape.resized(shape.sizes))}
            found.append(about | max(own, key=lambda each: each["wrong"]))
        return found

    def _bounded(
        self, draw: Draw, index: Index, pair: Pair, error: Array, bounded: list[Arrays] | None
    ) -> tuple[Pair, Array, Array]:
        """The same against the reference that has bounds. It also keeps the account of doubts."""
        request, module, bound = self._request, self._reference.module, numpy.array(numpy.inf)
        shape = module.entry.root.shape.at(index)
        if bounded:
            closer = bounded[pair.device][index]
            pair, bound = pair._replace(expected=numpy.asarray(closer)), bound_of(closer)
            error = numpy.where(error > 0, _error(pair.got, pair.expected), 0)
        sources = [each.name for each in dataflow.behind(module, index)]
        reason = next(filter(None, map(self._reference.left_open().get, sources)), "")
        size = numpy.nan_to_num(abs(widened(pair.expected)), nan=0, posinf=0)
        # No small error gets past a predicate or an index.
        step = rounding.step(shape.element_type)
        floats = dataflow.behind(module, index, rounding.gives_floats)
        step = step and max(step, self._arithmetic.coarsest(module, floats))
        # The median, so that a mask of -1e30 does not set the scale for every other element.
        scale = numpy.maximum(size, numpy.median(size[size > 0]) if size.any() else 0)
        tight, visible = step**0.5 * scale, max(2 * step, min(1e-4, step * 1e4)) * scale
        if step and (request.flushes or self._arithmetic.atomics_flush):
            visible = visible + rounding.least_normal(shape.element_type)
        if step and (request.rtol is not None or request.atol is not None):
            tight = visible = (request.atol or 0) + (request.rtol or 0) * size
            is_own = draw.values not in ("ties", "extremes") and not reason
            bound = tight if is_own else numpy.maximum(bound, tight)
        if pair.got.shape != pair.expected.shape:
            bound = numpy.asarray(bound.max(initial=0))
            tight, visible, size = numpy.array(-1.0), numpy.zeros(()), numpy.ones(())
        is_tight = numpy.broadcast_to(bound <= tight, error.shape)
        is_off = (error > visible) & (error <= bound) & ~is_tight
        # Edges that we chose may well have no one answer, or leave out what was in doubt.
        is_usual = draw.values in (*RANGES, request.values)
        is_off &= is_usual
        is_tight = is_tight & (is_usual or draw.values == "ties") & ((size > 0) | (not step))
        self.reason = self.reason or (reason if is_off.any() else "")
        for account, new in ((self._doubted, is_off), (self._settled, is_tight)):
            own = account.setdefault((index, pair.device), numpy.zeros(shape.sizes, bool))
            numpy_arrays.cropped(own, new.shape)[...] |= new
        return pair, error, bound


def _error(got: Array, expected: Array) -> Array:
    if got.shape != expected.shape:  # A dynamic size.
        return numpy.array(numpy.inf)
    error = rounding.distance(widened(got), widened(expected))
    # A double cannot tell large integers apart.
    return numpy.maximum(error, got != expected) if got.dtype.kind in "iu" else error


def _finding(pair: Pair, error: Array, bound: Array) -> Finding:
    device, got, expected = pair
    wide, examples = widened(expected), list[dict[str, Any]]()
    wrong, bound = error > bound, numpy.broadcast_to(bound, error.shape)
    if got.shape != expected.shape:
        sizes = {"got": f"the sizes {list(got.shape)}", "expected": str(list(expected.shape))}
        examples = [{"at": [], **sizes}] if wrong else []
    else:
        for at in numpy.argwhere(wrong)[:_EXAMPLES]:
            within = f" to within {bound[*at]:.3g}" if bound[*at] else ""
            values = {"got": str(got[*at]), "expected": f"{expected[*at]!s}{within}"}
            examples.append({"at": at.tolist(), **values})
        error = numpy.where((error > 0) & ((got != got) | (wide != wide)), numpy.nan, error)
    return {
        "elements": expected.size,
        "wrong": int(wrong.sum()),
        "finite": int(numpy.isfinite(wide).sum()),
        "infinite": int(numpy.isinf(wide).sum()),
        "largest_error": f"{numpy.max(error, initial=0):.3g}",  # JSON has no NaN.
        "examples": examples,
        "device": device,
    }


def small_arguments(arguments: Arrays) -> dict[str, str]:
    """Those that are short enough to read, as --argument takes them."""
    return {
        str(index[0]): ",".join(str(each).strip("()").lower() for each in numpy.ravel(array))
        for index, array in arguments.items()
        if len(index) == 1 and 0 < array.size <= 32
    }
