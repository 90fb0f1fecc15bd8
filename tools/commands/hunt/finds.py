"""Turns a suspect into a find: confirmed, reduced and blamed."""

import contextlib
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hlo_lit._execute.run_request import RunRequest
from hlo_lit._hlo import hlo_text
from hlo_lit._hlo.model import Module
from hlo_lit._process import resident
from hlo_lit._request.options import Role, role_of

from ..._culprit.evidence import Culprit, Inquiry
from ..._environments.environment import Environment
from ..._invoke import opt
from ..._predicates.on_modules import Fails, WrongResult
from ..._predicates.predicate import Judgement, Predicate
from ..._reducer import names, steps
from ..._reducer.search import OutOfTime, Search
from ..._text import directives
from . import conditions, faults
from .faults import Fault
from .generator.mutations import is_split_evenly, keeps_unchecked_rules
from .trials import TIME_LIMIT, Suspect

_SECONDS_TO_REDUCE = 90
# A hang must outlast the first to be confirmed. While it is reduced, the second will do.
_HANG_CONFIRMED, _HANG_REDUCED = 3 * TIME_LIMIT, 3


class Find(NamedTuple):
    fault: Fault
    module: Module
    predicate: Predicate
    outcome: Judgement
    culprit: Culprit | None


def investigate(suspect: Suspect, other: Environment | None) -> Find | None:
    """None if a fresh worker does not show the fault, every time."""
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
        return _Investigation(suspect, other, Path(folder)).find()


class _Investigation:
    def __init__(self, suspect: Suspect, other: Environment | None, scratch: Path) -> None:
        self._suspect, self._other, self._scratch = suspect, other, scratch
        self._path, self._flags = scratch / "module.hlo", list(suspect.flags)
        self._hangs = suspect.symptom.startswith("hang")
        self._dies = self._hangs or suspect.symptom.startswith("crash")

    def find(self) -> Find | None:
        module = hlo_text.parse(self._suspect.module)
        directives.defuse(module)
        if not self._confirmed(module):
            return None
        self._drop_flags(module)
        reduced = self._reduced(module)
        self._drop_flags(reduced)
        # A hang may be reduced to a module that is only slow.
        for each in (names.anonymized(reduced), reduced, *[module] * self._hangs):
            if confirmed := self._confirmed(each):
                # Each look at a hang costs the whole limit.
                is_steady = self._hangs or self._confirmed(each)
                return self._blamed(each, *confirmed) if is_steady else None
        return None

    def _predicate(self, flags: Sequence[str], limit: float = _HANG_CONFIRMED) -> Predicate:
        path, kind = str(self._path), self._suspect.kind
        flags = [*flags, *[f"--timeout={limit:g}"] * self._hangs]
        predicate: Predicate
        if kind == faults.WRONG_RESULT:
            predicate = WrongResult(path, flags, RunRequest(values=self._suspect.values))
        elif kind == "run":
            predicate = conditions.FailsToRun(path, flags)
        elif kind in ("crash", "error", "timeout"):
            predicate = Fails(path, flags, kind)
        else:
            assert self._other
            predicate = conditions.MuchWorse(path, flags, kind, self._other)
        predicate.time_limit = TIME_LIMIT
        return predicate

    def _is_same(self, outcome: Judgement) -> bool:
        failure = outcome.calls[0].failure if outcome.calls else None
        if outcome.verdict != "bad" or self._suspect.opcodes or not failure:
            return outcome.verdict == "bad"
        return faults.of_failure(failure) == self._suspect.fault

    def _confirmed(self, module: Module) -> tuple[Predicate, Judgement] | None:
        self._path.write_text(str(module), "utf-8", "surrogateescape")
        predicate = self._predicate(self._flags)
        with resident.fresh():
            outcome = predicate.attempt()
        return (predicate, outcome) if self._is_same(outcome) else None

    def _shows(self, text: str, flags: Sequence[str]) -> bool:
        # What kills its worker would gain nothing by sharing one.
        with resident.fresh() if self._dies else contextlib.nullcontext():
            return self._is_same(self._predicate(flags, _HANG_REDUCED).attempt(text))

    def _drop_flags(self, module: Module) -> None:
        """A pass's fault that the CPU has too is shown there, where every user can see it."""
        if self._hangs:  # Without a flag it may outlast the short limit, but not the long one.
            return
        for flag in self._flags[1:]:
            fewer = [each for each in self._flags if each != flag]
            if Role.STAGE not in role_of(flag) and self._shows(str(module), fewer):
                self._flags = fewer
        on_cpu = ["--platform=cpu", "--stage=hlo"]
        if self._flags[1:] == on_cpu[1:] and self._shows(str(module), on_cpu):
            self._flags = on_cpu

    def _reduced(self, module: Module) -> Module:
        was_even = is_split_evenly(module)

        def is_interesting(text: str) -> bool:
            smaller = hlo_text.parse(text)
            if (was_even and not is_split_evenly(smaller)) or not keeps_unchecked_rules(smaller):
                return False
            return not opt.verifier_error(text) and self._shows(text, self._flags)

        executes = self._suspect.kind in (faults.WRONG_RESULT, "run")
        search = Search(module, True, is_interesting, jobs=1)
        deadline = time.monotonic() + _SECONDS_TO_REDUCE
        with contextlib.suppress(OutOfTime):
            for _ in search.gains(steps.all_steps(opt.verifier_error, executes), deadline):
                pass
        return search.best

    def _blamed(self, module: Module, predicate: Predicate, outcome: Judgement) -> Find:
        inquiry = Inquiry(predicate, outcome, 1, self._scratch)
        # Each further attempt at a hang would cost the whole limit.
        culprit = None if self._hangs else inquiry.direct_culprit()
        fault, failure = self._suspect.fault, outcome.calls[0].failure
        if self._suspect.kind == faults.WRONG_RESULT:
            fault = faults.of_wrong_result(culprit, module)
        elif fault.opcodes:
            fault = fault._replace(opcodes=faults.opcodes_of(module))
        elif failure and failure.activity == "verifier" and culprit and culprit.name:
            # Not every pipeline has a verifier, so XLA may have noticed some passes later.
            fault = faults.of_failure(failure._replace(last_pass=culprit.name))
        return Find(fault, module, predicate, outcome, culprit)
