"""Tries one module, in a worker that is shared. What looks like a fault is only a suspect."""

import math
import random
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hlo_lit._base.errors import (
    CompileError,
    CompilerCrash,
    CompilerTimeout,
    MachineLimit,
    UsageError,
    failure_of,
)
from hlo_lit._base.failure import Failure, gist
from hlo_lit._client import attempt
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._hlo import hlo_text
from hlo_lit._request import settings
from hlo_lit._request.compile import Compile
from hlo_lit._resolve import Input, resolve

from ..._culprit.evidence import Inquiry
from ..._invoke import opt
from ..._invoke.running import ModuleRun
from ..._predicates.on_modules import WrongResult
from . import conditions, faults
from .faults import Fault
from .generator.mutations import keeps_unchecked_rules
from .plans import TrialPlan

# Seconds. XLA needs under one for the modules of a hunt.
TIME_LIMIT = 10

# In all of a module's arrays.
_MOST_TO_RUN = 150_000
# The HLO passes take a tenth of the time of what follows, so more modules get only as far as those.
_GPU_BACKEND_SHARE, _SHARDED_RUN_SHARE = 0.2, 0.4
_DECLINED = re.compile(
    r"(?i)unimplemented|unsupported|not (yet )?(implemented|support)|only support"
)


class Suspect(NamedTuple):
    """It survives JSON."""

    module: str
    flags: Sequence[str]
    kind: str  # "crash", "error" or "timeout" of a compile; "run"; "wrong result"; a figure's key.
    symptom: str
    opcodes: Sequence[str]
    values: str | None  # As hlo-lit run takes them.

    @property
    def fault(self) -> Fault:
        return Fault(self.symptom, frozenset(self.opcodes))


class Trial(NamedTuple):
    module: str
    verdict: str  # "invalid", "declined", "no answer", "compiles", "agrees" or "suspect".
    passes: frozenset[str] = frozenset()  # Those that changed the module.
    suspect: Suspect | None = None
    reason: str = ""  # For the first three verdicts.


def carry_out(plan: TrialPlan, other: str | None) -> Trial:
    """`other` is a release to compare figures with."""
    return _Examination(plan, plan.module(), other).trial()


def compile_of(module: str, options: Sequence[str]) -> Compile:
    """The options are those of a plan or a suspect."""
    return opt.with_text(resolve(Input(), settings.parse(options)), module)


class _Examination:
    def __init__(self, plan: TrialPlan, module: str, other: str | None) -> None:
        self._plan, self._module, self._other = plan, module, other
        self._compile = compile_of(module, plan.flags).replace(timeout=TIME_LIMIT)
        self._parsed, self._passes = hlo_text.parse(module), frozenset[str]()

    def trial(self) -> Trial:
        if not keeps_unchecked_rules(self._parsed):
            return self._ended("invalid", "an annotation changes a shape")
        done = attempt(self._compile.replace(print_changed=True))
        if done.failure:
            return self._failed(done.failure, "--stage=hlo")
        self._passes = frozenset(done.outputs[0].changed_by)
        is_gpu = self._compile.platform != "cpu"
        chance = random.Random(f"depth {self._plan.seed}").random()
        goes_on = is_gpu and chance < _GPU_BACKEND_SHARE
        if goes_on and (failure := attempt(self._compile.replace(stage="ptx")).failure):
            return self._failed(failure, "--stage=ptx")
        if "spmd" in self._plan.mutations and chance > _SHARDED_RUN_SHARE:
            return self._ended("compiles")
        trial = self._values()
        if self._other and not trial.suspect:
            for key in conditions.limits_broken(self._compile, self._other):
                opcodes = faults.opcodes_of(self._parsed)
                return self._suspect(key, Fault(f"{key} grew", opcodes))
        return trial

    def _values(self) -> Trial:
        size = sum(math.prod(each.shape.sizes) for each in self._parsed.instructions())
        if size > _MOST_TO_RUN:
            return self._ended("no answer", "too large to run")
        try:
            run = ModuleRun(self._compile, RunRequest())
        except (CompileError, CompilerCrash, CompilerTimeout, MachineLimit, UsageError) as error:
            return self._not_run(failure_of(error))
        if not run.failure():
            return self._ended("agrees")
        # From here on, only the kind of arguments that showed it is tried.
        values = run.report["values"]
        predicate = WrongResult(self._compile, RunRequest(values=values))
        outcome, culprit = predicate.attempt(), None
        if outcome.verdict == "bad":
            with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
                culprit = Inquiry(predicate, outcome, 1, Path(folder)).direct_culprit()
        return self._suspect(
            faults.WRONG_RESULT, faults.of_wrong_result(culprit, self._parsed), values=values
        )

    def _not_run(self, failure: Failure) -> Trial:
        if failure.phase == "running" and failure.kind in ("crash", "timeout"):
            return self._suspect("run", faults.of_failure(failure))
        if failure.phase == "compiling" and failure.kind != "refusal":
            return self._failed(failure, "--stage=stats")
        return self._ended("no answer", failure.message)

    def _failed(self, failure: Failure, stage: str) -> Trial:
        if failure.kind == "refusal" or failure.phase != "compiling":
            return self._ended("invalid", failure.message)
        is_clean = failure.activity != "verifier" and "RET_CHECK" not in failure.message
        # XLA may say that it cannot do something, so long as it does not crash.
        if failure.kind == "error" and is_clean and _DECLINED.search(failure.message):
            return self._ended("declined", failure.message)
        return self._suspect(failure.kind, faults.of_failure(failure), stage)

    def _suspect(self, kind: str, fault: Fault, *stage: str, values: str | None = None) -> Trial:
        flags = [*self._plan.flags, *stage]
        suspect = Suspect(self._module, flags, kind, fault.symptom, sorted(fault.opcodes), values)
        return Trial(self._module, "suspect", self._passes, suspect)

    def _ended(self, verdict: str, message: str = "") -> Trial:
        reason = gist(message.replace(self._compile.file, ""))
        return Trial(self._module, verdict, self._passes, None, reason)
