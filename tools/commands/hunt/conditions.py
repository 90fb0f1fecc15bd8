"""The predicates that only a hunt needs."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path

from ..._environments.environment import Environment
from ..._invoke import opt
from ..._predicates.on_modules import Expect, WrongResult
from ..._predicates.predicate import Judgement, bad, untested

# A figure is much worse if it has doubled, and has also grown by this much.
_MARGINS = {"temp_bytes": 4096, "kernels": 3, "copies": 3, "flops": 10_000}
_MARGINS |= {f"{each}_bytes": 1024 for each in ("all_gather", "all_reduce", "all_to_all")}


class FailsToRun(WrongResult):
    """Bad when the compiled code crashes or hangs."""

    def _judge(self, path: str, own: list[str], extra: list[str], scratch: Path) -> Judgement:
        outcome = super()._judge(path, own, extra, scratch)
        failure = outcome.calls[0].failure
        if failure and failure.phase == "running" and failure.kind in ("crash", "timeout"):
            return bad(failure)._replace(calls=outcome.calls)
        return untested(outcome.detail) if failure else outcome


def limits_broken(path: str, flags: Sequence[str], other: Environment) -> dict[str, str]:
    """For each figure that is much worse than on the other release, a limit between the two."""
    measure = functools.partial(opt.hlo_opt, [path, *flags, "--stage=stats", "--json"])
    ours = measure()
    if ours.failure or (theirs := other.call(measure)).failure:
        return {}
    new, old = json.loads(ours.output), json.loads(theirs.output)
    return {
        key: f"{key}<={(old[key] + new[key]) // 2}"
        for key, margin in _MARGINS.items()
        if None not in (old.get(key), new.get(key))
        and new[key] >= max(2 * old[key], old[key] + margin)
    }


class MuchWorse(Expect):
    """Bad when a figure is. Its test has the limit from the last bad attempt."""

    def __init__(self, path: str, flags: Sequence[str], key: str, other: Environment) -> None:
        super().__init__(path, flags, [])
        self._key, self._other = key, other

    def _judge(self, path: str, own: list[str], extra: list[str], scratch: Path) -> Judgement:
        # A search for the pass adds flags, and is held to the limit that is known.
        if not extra:
            if not (limit := limits_broken(path, own, self._other).get(self._key)):
                return Judgement("good")
            self.limits = Expect(path, own, [limit]).limits
        return super()._judge(path, own, extra, scratch)
