"""Turns a suspect into a find: confirmed, reduced and blamed."""

import contextlib
import tempfile
from pathlib import Path
from typing import NamedTuple

from hlo_lit._base.errors import Error
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._hlo import editing, hlo_text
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
from . import conditions, faults, jobs
from .faults import Fault
from .generator import elements, mutations, sharding
from .pace import Pace
from .trials import TIME_LIMIT, Suspect, compile_of

# A count and not a time, so that a busy machine reduces as far as an idle one.
_MOST_ATTEMPTS, _MOST_ATTEMPTS_AT_A_HANG = 250, 30
# A hang must outlast the first to be confirmed. While it is reduced, the second will do.
_HANG_CONFIRMED, _HANG_REDUCED = 3 * TIME_LIMIT, 3


class Find(NamedTuple):
    fault: Fault
    module: Module
    text: str  # The module as the compiler is given it.
    predicate: ModulePredicate
    outcome: Judgement
    culprit: Culprit | None


def investigate(suspect: Suspect, other: str | None, pace: Pace) -> Find | None:
    """None if a fresh worker does not show the fault, every time."""
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
        return _Investigation(suspect, other, pace, Path(folder)).find()


class _Investigation:
    def __init__(self, suspect: Suspect, other: str | None, pace: Pace, scratch: Path):
        self._suspect, self._other, self._pace, self._scratch = suspect, other, pace, scratch
        self._compile = compile_of(suspect.module, suspect.flags)
        self._stablehlo = suspect.stablehlo
        self._hangs = suspect.symptom.startswith("hang")
        self._dies = self._hangs or suspect.symptom.startswith("crash")

    def find(self) -> Find | None:
        module = hlo_text.parse(self._suspect.module)
        directives.defuse(module)
        # A hang has already had its time twice, and is confirmed once it is reduced.
        if not (self._hangs or self._confirmed(module)):
            return None
        self._drop_settings(module)
        reduced = self._in_usual_types(self._reduced(module))
        self._drop_settings(reduced)
        # A hang may be reduced to a module that is only slow.
        for each in (names.anonymized(reduced), reduced, *([module] if self._hangs else [])):
            if confirmed := self._confirmed(each):
                # Each look at a hang costs the whole limit.
                is_steady = self._hangs or self._confirmed(each)
                return self._blamed(each, *confirmed) if is_steady else None
        return None

    def _predicate(self, compile_: Compile, limit: float) -> ModulePredicate:
        kind = self._suspect.kind
        predicate: ModulePredicate
        if kind == faults.WRONG_RESULT:
            predicate = WrongResult(compile_, RunRequest(values=self._suspect.values))
        elif kind == faults.OTHER_RESULT:
            predicate = conditions.FlagChangesResult(compile_)
        elif kind == "run":
            predicate = conditions.FailsToRun(compile_)
        elif kind in ("crash", "error", "timeout"):
            predicate = Fails(compile_, kind)
        else:
            assert self._other
            predicate = conditions.MuchWorse(compile_, kind, self._other)
        predicate.time_limit = limit
        return predicate

    def _is_same(self, outcome: Judgement) -> bool:
        failure = outcome.calls[0].failure if outcome.calls else None
        if outcome.verdict != "bad" or not self._suspect.fault.is_failure or not failure:
            return outcome.verdict == "bad"
        return faults.of_failure(failure).symptom == self._suspect.symptom

    def _given(self, text: str, compile_: Compile) -> Compile | None:
        """None if the module has no StableHLO."""
        with contextlib.suppress(Error):
            return opt.with_text(compile_, jobs.as_stablehlo(text) if self._stablehlo else text)
        return None

    def _confirmed(self, module: Module) -> tuple[ModulePredicate, Judgement] | None:
        def judged(limit: float) -> tuple[ModulePredicate, Judgement]:
            assert compile_
            predicate = self._predicate(compile_, limit)
            with resident.fresh():
                return predicate, predicate.attempt()

        if not (compile_ := self._given(str(module), self._compile)):
            return None
        predicate, outcome = self._pace.within(
            _HANG_CONFIRMED, judged, lambda own: _is_late(own[1])
        )
        if self._hangs:
            predicate.compile = compile_.replace(timeout=_HANG_CONFIRMED)
        return (predicate, outcome) if self._is_same(outcome) else None

    def _shows(self, text: str, compile_: Compile) -> bool:
        limit = self._pace.stretched(_HANG_REDUCED if self._hangs else TIME_LIMIT)
        if not (given := self._given(text, compile_)):
            return False
        # What kills its worker would gain nothing by sharing one.
        with resident.fresh() if self._dies else contextlib.nullcontext():
            return self._is_same(self._predicate(given, limit).attempt())

    def _drop_settings(self, module: Module) -> None:
        """A pass's fault that the CPU has too is shown there, where every user can see it."""
        if self._hangs:  # Without a flag it may outlast the short limit, but not the long one.
            return
        text, compile_ = str(module), self._compile
        if self._stablehlo and not sharding.has_named_axes(module):
            self._stablehlo = False
            self._stablehlo = not self._shows(text, compile_)
        on_default = resolve(compile_, Settings({"target": ""}))
        if on_default.target == compile_.target or self._shows(text, on_default):
            compile_ = on_default
        for flag in compile_.flags:
            if self._shows(text, fewer := compile_.without_flags(name_of(flag).__eq__)):
                compile_ = fewer
        is_plain = compile_.target == on_default.target and not compile_.flags
        on_cpu = resolve(compile_, Settings({"platform": "cpu"}))
        in_passes = "--stage=hlo" in self._suspect.flags or self._suspect.fault.pass_name
        self._compile = on_cpu if is_plain and in_passes and self._shows(text, on_cpu) else compile_

    def _is_interesting(self, text: str, was_even: bool = False) -> bool:
        module = hlo_text.parse(text)
        if was_even and not sharding.is_split_evenly(module):
            return False
        if not sharding.keeps_unchecked_rules(module):
            return False
        is_open = self._suspect.kind == faults.OTHER_RESULT and not conditions.is_determined(module)
        return not is_open and self._shows(text, self._compile)

    def _reduced(self, module: Module) -> Module:
        was_even = sharding.is_split_evenly(module)
        left = iter(range(_MOST_ATTEMPTS_AT_A_HANG if self._hangs else _MOST_ATTEMPTS))

        def is_interesting(text: str) -> bool:
            if opt.verifier_error(text):
                return False
            if next(left, None) is None:
                raise OutOfTime
            return self._is_interesting(text, was_even)

        executes = self._suspect.kind in (faults.WRONG_RESULT, faults.OTHER_RESULT, "run")
        search = Search(module, True, is_interesting, jobs=1)
        with contextlib.suppress(OutOfTime):
            for _ in search.gains(steps.all_steps(opt.verifier_error, executes)):
                pass
        return search.best

    def _in_usual_types(self, module: Module) -> Module:
        """A fault that they show too is not taken for one of an unusual type."""
        for type_ in sorted(filter(elements.family, faults.types_of(module))):
            usual = {type_: f"{type_[0].replace('c', 'f')}32"}
            text = str(changed := mutations.retyped(editing.copy(module), usual))
            if not (self._hangs or opt.verifier_error(text)) and self._is_interesting(text):
                module = changed
        return module

    def _blamed(self, module: Module, predicate: ModulePredicate, outcome: Judgement) -> Find:
        inquiry, kind = Inquiry(predicate, outcome, 1, self._scratch), self._suspect.kind
        # Each further attempt at a hang would cost the whole limit.
        culprit = None if self._hangs or kind == faults.OTHER_RESULT else inquiry.direct_culprit()
        fault, failure = self._suspect.fault, outcome.calls[0].failure if outcome.calls else None
        if kind == faults.WRONG_RESULT:
            fault = faults.of_wrong_result(culprit, predicate.compile.platform)
        elif failure and failure.activity == "verifier" and culprit and culprit.name:
            # Not every pipeline has a verifier, so XLA may have noticed some passes later.
            fault = faults.of_failure(failure._replace(last_pass=culprit.name))
        text = predicate.compile.sections[0].data.decode(errors="surrogateescape")
        return Find(fault.narrowed_to(module), module, text, predicate, outcome, culprit)


def _is_late(outcome: Judgement) -> bool:
    return any(each.failure and each.failure.kind == "timeout" for each in outcome.calls)
