"""Turns a suspect into a find: confirmed, reduced and blamed."""

import contextlib
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from hlo_lit._execute.run_request import RunRequest
from hlo_lit._hlo import hlo_text
from hlo_lit._hlo.model import Module
from hlo_lit._process import resident
from hlo_lit._request.compile import Compile
from hlo_lit._request.options import name_of
from hlo_lit._request.settings import Settings
from hlo_lit._resolve import resolve

from ..._culprit.evidence import Culprit, Inquiry
from ..._invoke import opt
from ..._predicates.on_modules import Fails, ModulePredicate, WrongResult
from ..._predicates.predicate import Judgement
from ..._reducer import names, steps
from ..._reducer.search import OutOfTime, Search
from ..._text import directives
from . import conditions, faults
from .faults import Fault
from .generator.mutations import is_split_evenly, keeps_unchecked_rules
from .trials import TIME_LIMIT, Suspect, compile_of

_SECONDS_TO_REDUCE = 90
# A hang must outlast the first to be confirmed. While it is reduced, the second will do.
_HANG_CONFIRMED, _HANG_REDUCED = 3 * TIME_LIMIT, 3


class Find(NamedTuple):
    fault: Fault
    module: Module
    predicate: ModulePredicate
    outcome: Judgement
    culprit: Culprit | None


def investigate(suspect: Suspect, other: str | None) -> Find | None:
    """None if a fresh worker does not show the fault, every time."""
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
        return _Investigation(suspect, other, Path(folder)).find()


class _Investigation:
    def __init__(self, suspect: Suspect, other: str | None, scratch: Path) -> None:
        self._suspect, self._other, self._scratch = suspect, other, scratch
        self._compile = compile_of(suspect.module, suspect.flags)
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
        for each in (names.anonymized(reduced), reduced, *([module] if self._hangs else [])):
            if confirmed := self._confirmed(each):
                # Each look at a hang costs the whole limit.
                is_steady = self._hangs or self._confirmed(each)
                return self._blamed(each, *confirmed) if is_steady else None
        return None

    def _predicate(self, compile_: Compile, limit: float = _HANG_CONFIRMED) -> ModulePredicate:
        kind = self._suspect.kind
        compile_ = compile_.replace(timeout=limit if self._hangs else None)
        predicate: ModulePredicate
        if kind == faults.WRONG_RESULT:
            predicate = WrongResult(compile_, RunRequest(values=self._suspect.values))
        elif kind == "run":
            predicate = conditions.FailsToRun(compile_)
        elif kind in ("crash", "error", "timeout"):
            predicate = Fails(compile_, kind)
        else:
            assert self._other
            predicate = conditions.MuchWorse(compile_, kind, self._other)
        predicate.time_limit = TIME_LIMIT
        return predicate

    def _is_same(self, outcome: Judgement) -> bool:
        failure = outcome.calls[0].failure if outcome.calls else None
        if outcome.verdict != "bad" or self._suspect.opcodes or not failure:
            return outcome.verdict == "bad"
        return faults.of_failure(failure) == self._suspect.fault

    def _confirmed(self, module: Module) -> tuple[ModulePredicate, Judgement] | None:
        predicate = self._predicate(opt.with_text(self._compile, str(module)))
        with resident.fresh():
            outcome = predicate.attempt()
        return (predicate, outcome) if self._is_same(outcome) else None

    def _shows(self, text: str, compile_: Compile) -> bool:
        # What kills its worker would gain nothing by sharing one.
        with resident.fresh() if self._dies else contextlib.nullcontext():
            return self._is_same(self._predicate(compile_, _HANG_REDUCED).attempt(text))

    def _drop_flags(self, module: Module) -> None:
        """A pass's fault that the CPU has too is shown there, where every user can see it."""
        if self._hangs:  # Without a flag it may outlast the short limit, but not the long one.
            return
        text, compile_ = str(module), self._compile
        on_default = resolve(compile_, Settings({"target": ""}))
        if on_default.target == compile_.target or self._shows(text, on_default):
            compile_ = on_default
        for flag in compile_.flags:
            if self._shows(text, fewer := compile_.without_flags(name_of(flag).__eq__)):
                compile_ = fewer
        is_plain = compile_.target == on_default.target and not compile_.flags
        on_cpu = resolve(compile_, Settings({"platform": "cpu"}))
        in_passes = "--stage=hlo" in self._suspect.flags
        self._compile = on_cpu if is_plain and in_passes and self._shows(text, on_cpu) else compile_

    def _reduced(self, module: Module) -> Module:
        was_even = is_split_evenly(module)

        def is_interesting(text: str) -> bool:
            smaller = hlo_text.parse(text)
            if (was_even and not is_split_evenly(smaller)) or not keeps_unchecked_rules(smaller):
                return False
            return not opt.verifier_error(text) and self._shows(text, self._compile)

        executes = self._suspect.kind in (faults.WRONG_RESULT, "run")
        search = Search(module, True, is_interesting, jobs=1)
        deadline = time.monotonic() + _SECONDS_TO_REDUCE
        with contextlib.suppress(OutOfTime):
            for _ in search.gains(steps.all_steps(opt.verifier_error, executes), deadline):
                pass
        return search.best

    def _blamed(self, module: Module, predicate: ModulePredicate, outcome: Judgement) -> Find:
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
