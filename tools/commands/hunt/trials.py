"""Tries one module, in a worker that is shared. What looks like a fault is only a suspect."""

import math
import random
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hlo_lit._base.errors import Error, SetupError, failure_of
from hlo_lit._base.failure import Failure, gist
from hlo_lit._client import Client, attempt
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._hlo import hlo_text
from hlo_lit._request import settings
from hlo_lit._request.compile import Compile
from hlo_lit._resolve import Input, resolve

from ..._culprit.evidence import Inquiry
from ..._invoke import opt
from ..._invoke.running import ModuleRun
from ..._predicates.on_modules import WrongResult
from . import conditions, faults, jobs
from .faults import Fault
from .generator import sharding
from .pace import Pace
from .plans import TrialPlan

# Seconds on a core. XLA needs under one for the modules of a hunt.
TIME_LIMIT = 10

# In all of a module's arrays. Beyond the first, it gets only one kind of arguments.
_MOST_TO_TRY_EDGES, _MOST_TO_EVALUATE, _MOST_TO_RUN = 15_000, 150_000, 3_000_000
_DECLINED = re.compile(
    r"(?i)unimplemented|unsupported|not (yet )?(implemented|support)|no support"
    r"|\bonly\b[^.:]* support|support\w* [^.:]*\bonly\b|must have floating"
)


class Suspect(NamedTuple):
    """It survives JSON."""

    module: str
    flags: Sequence[str]
    # "crash", "error" or "timeout" of a compile; "run"; a result of `faults`; a figure's key.
    kind: str
    symptom: str
    opcodes: Sequence[str]
    values: str | None  # As hlo-lit run takes them.
    stablehlo: bool = False

    @property
    def fault(self) -> Fault:
        return Fault(self.symptom, frozenset(self.opcodes))


class Trial(NamedTuple):
    module: str
    verdict: str  # "invalid", "declined", "no answer", "agrees" or "suspect".
    reached: frozenset[str] = frozenset()  # Passes, emitters and PTX instructions.
    suspect: Suspect | None = None
    reason: str = ""  # For the first three verdicts.
    is_late: bool = False  # Some step of it was stopped.


def carry_out(plan: TrialPlan, other: str | None, pace: Pace) -> Trial:
    """`other` is a release to compare figures with."""
    module = plan.module()
    return pace.within(
        TIME_LIMIT,
        lambda limit: _Examination(plan, module, other, limit).trial(),
        lambda trial: trial.is_late,
    )


def compile_of(module: str, options: Sequence[str]) -> Compile:
    """The options are those of a plan or a suspect."""
    return opt.with_text(resolve(Input(), settings.parse(options)), module)


class _Examination:
    def __init__(self, plan: TrialPlan, module: str, other: str | None, limit: float):
        self._plan, self._module, self._other = plan, module, other
        self._compile = compile_of(module, plan.flags).replace(timeout=limit)
        self._parsed, self._reached = hlo_text.parse(module), frozenset[str]()
        self._stablehlo = False

    def trial(self) -> Trial:
        if not sharding.keeps_unchecked_rules(self._parsed):
            return self._ended("invalid", "it breaks a rule that the verifier does not check")
        needs_shardy = sharding.has_named_axes(self._parsed)
        try:
            if self._plan.stablehlo or needs_shardy:
                self._compile = opt.with_text(self._compile, jobs.as_stablehlo(self._module))
                self._stablehlo = True
        except Error as error:
            if needs_shardy:
                return self._ended("invalid", failure_of(error).message)
        try:
            self._reached = Client(self._compile).run(jobs.reached)
        except Error as error:
            return self._failed(failure_of(error), "--stage=hlo")
        trial = self._values()
        if self._other and not trial.suspect:
            for key in conditions.limits_broken(self._compile, self._other):
                return self._suspect(key, Fault(f"{key} grew"))
        return trial

    def _values(self) -> Trial:
        size = sum(math.prod(each.shape.sizes) for each in self._parsed.instructions())
        if size > _MOST_TO_EVALUATE:
            if failure := attempt(self._compile.replace(stage="stats")).failure:
                return self._failed(failure, "--stage=stats")
            return self._by_flags("too large to evaluate", size <= _MOST_TO_RUN)
        only = random.Random(f"values {self._plan.seed}").choice(("signed", "signed", "ties"))
        request = RunRequest(values=only if size > _MOST_TO_TRY_EDGES else None)
        try:
            run = ModuleRun(self._compile, request)
        except SetupError:
            raise
        except Error as error:
            return self._not_run(failure_of(error))
        self._reached |= {jobs.PTX + each for each in run.report.get("ptx_instructions", ())}
        if not run.failure():
            return self._ended("agrees")
        # From here on, only the kind of arguments that showed it is tried.
        values = run.report["values"]
        predicate = WrongResult(self._compile, RunRequest(values=values))
        outcome, culprit = predicate.attempt(), None
        if outcome.verdict == "bad":
            with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
                culprit = Inquiry(predicate, outcome, 1, Path(folder)).direct_culprit()
        fault = faults.of_wrong_result(culprit, self._compile.platform)
        return self._suspect(faults.WRONG_RESULT, fault, values=values)

    def _by_flags(self, reason: str, can_run: bool = True) -> Trial:
        """With no reference, the same module with no flags stands in for one."""
        if can_run and len(self._plan.flags) > 1 and conditions.is_determined(self._parsed):
            verdict = conditions.FlagChangesResult(self._compile).attempt().verdict
            if verdict == "bad":
                return self._suspect(faults.OTHER_RESULT, Fault(faults.OTHER_RESULT))
            if verdict == "good":
                return self._ended("agrees with no flags")
        return self._ended("no answer", reason)

    def _not_run(self, failure: Failure) -> Trial:
        if failure.phase == "compiling" and failure.kind != "refusal":
            return self._failed(failure, "--stage=stats")
        is_late = failure.kind == "timeout"
        # A GPU's code is run by us, so its crashes and its slowness are not XLA's.
        is_xlas = failure.phase == "running" and self._compile.platform == "cpu"
        if is_xlas and (is_late or failure.kind == "crash"):
            return self._suspect("run", faults.of_failure(failure))._replace(is_late=is_late)
        return self._by_flags(failure.message, can_run=not is_late)

    def _failed(self, failure: Failure, stage: str) -> Trial:
        is_late = failure.kind == "timeout"
        in_conversion = self._stablehlo and failure.phase in ("reading", "verifying")
        if failure.kind == "refusal" or not (failure.phase == "compiling" or in_conversion):
            return self._ended("invalid", failure.message)._replace(is_late=is_late)
        is_clean = failure.activity != "verifier" and "RET_CHECK" not in failure.message
        # XLA may say that it cannot do something, so long as it does not crash.
        if failure.kind == "error" and is_clean and _DECLINED.search(failure.message):
            # An emitter that does not exist is rare, but no place to steer toward.
            return self._ended("declined", failure.message)._replace(reached=frozenset())
        trial = self._suspect(failure.kind, faults.of_failure(failure), stage)
        return trial._replace(is_late=is_late)

    def _suspect(self, kind: str, fault: Fault, *stage: str, values: str | None = None) -> Trial:
        flags, opcodes = [*self._plan.flags, *stage], sorted(faults.opcodes_of(self._parsed))
        suspect = Suspect(
            self._module, flags, kind, fault.symptom, opcodes, values, self._stablehlo
        )
        return Trial(self._module, "suspect", self._reached, suspect)

    def _ended(self, verdict: str, message: str = "") -> Trial:
        reason = gist(message.replace(self._compile.file, ""))
        return Trial(self._module, verdict, self._reached, None, reason)
