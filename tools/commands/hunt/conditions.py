"""The predicates that only a hunt needs."""

from pathlib import Path

from hlo_lit._base import ranges
from hlo_lit._client import attempt
from hlo_lit._request import budget
from hlo_lit._request.compile import Compile
from hlo_lit._request.settings import Settings

from ..._predicates.on_modules import Expect, WrongResult
from ..._predicates.predicate import Judgement, bad, untested

# A figure is much worse if it has doubled, and has also grown by this much.
_MARGINS = {"temp_bytes": 4096, "kernels": 3, "copies": 3, "flops": 10_000}
_MARGINS |= {f"{each}_bytes": 1024 for each in ("all_gather", "all_reduce", "all_to_all")}


class FailsToRun(WrongResult):
    """Bad when the compiled code crashes or hangs."""

    def _judge(self, own: Compile, given: Settings, scratch: Path) -> Judgement:
        outcome = super()._judge(own, given, scratch)
        failure = outcome.calls[0].failure
        if failure and failure.phase == "running" and failure.kind in ("crash", "timeout"):
            return bad(failure)._replace(calls=outcome.calls)
        return untested(outcome.detail) if failure else outcome


def limits_broken(compile_: Compile, other: str) -> dict[str, str]:
    """For each figure that is much worse than on the other release, a limit between the two."""
    measured = compile_.replace(stage="stats", expect=())
    ours = attempt(measured)
    if ours.failure or (theirs := attempt(measured.replace(release=other))).failure:
        return {}
    limits = {}
    for key, margin in _MARGINS.items():
        # Of two ranges, the ends that are nearest each other.
        new = ranges.least(ours.outputs[0].figures.get(key, 0))
        old = ranges.most(theirs.outputs[0].figures.get(key, ranges.unknown()))
        if new >= max(2 * old, old + margin):
            limits[key] = f"{key}<={(old + new) // 2}"
    return limits


class MuchWorse(Expect):
    """Bad when a figure is. Its test has the limit from the last bad attempt."""

    def __init__(self, compile_: Compile, key: str, other: str) -> None:
        super().__init__(compile_, [])
        self._key, self._other = key, other

    def _judge(self, own: Compile, given: Settings, scratch: Path) -> Judgement:
        # A search for the pass adds flags, and is held to the limit that is known.
        if given == Settings():
            if not (limit := limits_broken(own, self._other).get(self._key)):
                return Judgement("good")
            self.compile = self.compile.replace(expect=(budget.parse(limit),))
        return super()._judge(own, given, scratch)
