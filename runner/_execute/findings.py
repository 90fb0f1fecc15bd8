"""Holds the results of one set of arguments to the reference's, and excuses what it must."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy

from .._hlo.shapes import Index
from . import comparison, dataflow, numpy_arrays, random_arguments, rounding
from .comparison import Compared, Tolerance
from .numpy_arrays import Array, Arrays
from .placement import Pair, Placement
from .reference import Reference
from .run_request import RunRequest

_PROBES, _NOISY_PROBES = 4, 8
_NOISY_TRIPS = 1000  # With other rounding, a loop may never end.
_UNREACHED = 0.1  # The share of wrong elements that noise may by chance leave unexplained.
_UNSTABLE_PER_WRONG, _UNSTABLE_PER_MISSED = 4, 50
_SUMS = ("reduce", "reduce-window", "scatter", "all-reduce", "reduce-scatter")

UNSTABLE = "the reference is too unstable to judge them"

Finding = dict[str, Any]


class Draw(NamedTuple):
    """Arguments and the reference's results on them, by device."""

    values: str  # As --values names them.
    arguments: list[Arrays]
    expected: list[Arrays]
    max_trips: int | None = None

    @property
    def at_edges(self) -> bool:
        return self.values in ("ties", "extremes")


class Findings:
    def __init__(self, reference: Reference, request: RunRequest, trial: Draw) -> None:
        self._reference, self._request, self._trial = reference, request, trial
        self._probes: dict[tuple[float, int], list[Arrays] | None] = {}

    def of(self, placement: Placement, got: list[Arrays]) -> list[Finding]:
        """One for each array in the result, from the devices on which it is worst."""
        found = []
        for index, shape in self._reference.module.entry.root.shape.arrays().items():
            pairs = placement.pairs(index, got, self._trial.expected)
            judged = zip(self._compare(index, shape.element_type, pairs), pairs, strict=True)
            compared, pair = max(judged, key=lambda each: (each[0].wrong, each[0].unstable))
            reason = self._why_open(index) if compared.wrong else None
            if reason:
                compared = compared._replace(wrong=0, examples=[])
            bounds = str(shape.resized(shape.sizes))
            about = {"index": list(index), "shape": bounds, "elements": pair.expected.size}
            more = {"examples": [each._asdict() for each in compared.examples], "open": reason}
            found.append({**about, **compared._asdict(), **more, "device": pair.device})
        return found

    def _compare(self, index: Index, hlo_type: str, pairs: list[Pair]) -> list[Compared]:
        request, module = self._request, self._reference.module
        sources = list(dataflow.behind(module, index))
        # No small error gets past a predicate or an index. A probe shows if it can flip one.
        own = numpy_arrays.epsilon(hlo_type)
        carrying = dataflow.behind(module, index, rounding.gives_floats) if own else sources
        coarsest = max(own, rounding.coarsest(module, carrying))
        tolerance = comparison.default_tolerance(hlo_type, coarsest)
        rounds = any(map(rounding.rounds, sources))
        explicit = request.rtol is not None or request.atol is not None
        if self._trial.at_edges and rounds and own:
            # These arguments are near 1, and make exact zeros that an approximation may miss.
            relative = max(tolerance.relative, request.rtol or 0.0)
            tolerance = Tolerance(relative, tolerance.absolute, max(relative, request.atol or 0))
        elif explicit and own:
            tolerance = Tolerance(request.rtol or 0.0, request.atol or 0.0)
        probes = _PROBES if rounds and (self._trial.at_edges or not explicit) else 0
        # Without excess precision, a sum may still be taken in an order that loses less.
        may_be_finer = request.excess_precision or any(e.opcode in _SUMS for e in sources)
        results = []
        for device, got, expected in pairs:
            compared, moved = comparison.compare(got, expected, tolerance, []), list[Array]()
            if compared.wrong and probes and may_be_finer and self._wide:
                moved.append(wide := self._wide[device][index])
                compared = comparison.compare(got, wide, tolerance, [])
                if compared.wrong or not request.excess_precision:
                    compared = comparison.compare(got, expected, tolerance, moved)
            for number in range(probes):
                if compared.wrong and (probe := self._probe(coarsest, number)):
                    moved.append(probe[device][index])
                    compared = comparison.compare(got, expected, tolerance, moved)
            if compared.wrong and probes:
                noisy = [each[device][index] for each in self._noisy]
                left = comparison.compare(got, expected, tolerance, moved, noisy).wrong
                # A fault of the same size as the noise would hide in it element by element.
                if left <= _UNREACHED * compared.wrong:
                    unstable = compared.unstable + compared.wrong
                    compared = compared._replace(wrong=0, unstable=unstable, examples=[])
            results.append(compared)
        return results

    @functools.cached_property
    def _noisy(self) -> list[list[Arrays]]:
        """The reference's results, with an error in every rounded value."""
        evaluate = functools.partial(self._reference.evaluate_noisily, self._trial.arguments)
        found = (evaluate(each, _NOISY_TRIPS, everywhere=True) for each in range(_NOISY_PROBES))
        return [each for each in itertools.takewhile(bool, found) if each]

    @functools.cached_property
    def _wide(self) -> list[Arrays] | None:
        return self._reference.evaluate_widely(self._trial.arguments)

    @functools.cached_property
    def _open(self) -> dict[str, str]:
        return self._reference.left_open(self._trial.arguments, self._trial.at_edges)

    def _probe(self, coarsest: float, number: int) -> list[Arrays] | None:
        """The reference's results, with the float arguments moved by a rounding error."""
        if (coarsest, number) not in self._probes:
            # Probes come in opposite pairs, so that one of each crosses a nearby step.
            step = comparison.rounding_step(coarsest) * (-1) ** number
            seed, arguments = [self._request.seed, number // 2, 1], self._trial.arguments
            moved = {
                id(each): random_arguments.nudged(each, step, [*seed, *at])
                for own in arguments
                for at, each in own.items()
            }
            nudged = [{at: moved[id(each)] for at, each in own.items()} for own in arguments]
            self._probes[coarsest, number] = self._reference.evaluate_noisily(
                nudged, number, self._trial.max_trips
            )
        return self._probes[coarsest, number]

    def _why_open(self, index: Index) -> str | None:
        sources = {each.name for each in dataflow.behind(self._reference.module, index)}
        return next((reason for name, reason in self._open.items() if name in sources), None)


def doubt(findings: list[Finding]) -> str | None:
    """Why these findings prove nothing, if they do not."""
    wrong, unstable = (sum(each[key] for each in findings) for key in ("wrong", "unstable"))
    # A few probes never excuse every element of a chaotic result, so a remnant proves nothing.
    if unstable >= _UNSTABLE_PER_WRONG * wrong > 0 or (
        not wrong and any(2 * each["unstable"] > each["elements"] for each in findings)
    ):
        return UNSTABLE
    reasons = (each["open"] for each in findings if each["open"] and not wrong)
    return next((f"XLA's semantics leave them open: {each}" for each in reasons), None)


def is_suspect(findings: list[Finding]) -> bool:
    """Whether more elements are wrong than the probes would miss in a chaotic result."""
    wrong, unstable = (sum(each[key] for each in findings) for key in ("wrong", "unstable"))
    return bool(_UNSTABLE_PER_MISSED * wrong > unstable)


def small_arguments(arguments: Arrays) -> dict[str, str]:
    """Those that are short enough to read, as --argument takes them."""
    return {
        str(index[0]): ",".join(str(each).strip("()").lower() for each in numpy.ravel(array))
        for index, array in arguments.items()
        if len(index) == 1 and 0 < array.size <= 32
    }
