"""Searches for flags that avoid a fault."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence

from hlo_lit import _platforms as platforms
from hlo_lit._base.failure import Failure
from hlo_lit._client import Client, attempt
from hlo_lit._request import debug_flags
from hlo_lit._request.compile import Compile
from hlo_lit._request.request import Request

from .._cli import parallel
from .._harness.shim import Call
from .._predicates.predicate import Judgement, Predicate, untested

# Without these a module may still compile, but to code that overwrites or misreads its arrays.
_NEEDED_FOR_RIGHT_CODE = {"copy-insertion", "layout-assignment", "spmd-partitioning"}
# Nearly every program gains from these, and most from the last. A small module does not show that.
_BROAD = (
    *("dce", "cse", "constant_folding", "call-inliner", "layout_normalization", "algsimp"),
    *("multi_output_fusion", "fusion", "priority-fusion"),
)
# Flags that change only what is logged or run, or that would dodge the compile and not the fault.
_NO_REMEDY = re.compile(
    r"dump|mock|early_exit|disable_all|flags_reset|crash|profil|logging|debug|nccl|unsafe|cache"
    r"|_dir$|_re$|timeout|^xla_(test|tpu|hlo|unsupported)_"
)

# Flags by which XLA documents that results may change.
OF_ARITHMETIC = re.compile(r"excess_precision|fast_m(ath|in_max)|ftz|deterministic_ops")


class Trials:
    """Attempts with more flags, each made once. A compile that merely breaks is never good."""

    def __init__(self, predicate: Predicate, start: Judgement, jobs: int) -> None:
        self._predicate, self._jobs = predicate, jobs
        # The compile to study. A refusal here is one that the test expects.
        calls = [c for c in start.calls if not (c.failure and c.failure.kind == "refusal")]
        self.call = ([each for each in calls if each.failure] or calls or [Call(None, None)])[-1]
        self._seen = {each.failure.site for each in start.calls if each.failure}
        self._made: dict[tuple[str, ...], Judgement] = {}
        self._plainly_bad: dict[tuple[str, ...], bool] = {}

    @property
    def count(self) -> int:
        return len(self._made.keys() | self._plainly_bad.keys())

    @functools.cached_property
    def _later(self) -> Failure | None:
        """How the compile ends with no flag of ours."""
        return self._finish([])

    def of(self, flags: Sequence[str]) -> Judgement:
        if tuple(flags) not in self._made:
            self._made[tuple(flags)] = self._attempt(flags)
        return self._made[tuple(flags)]

    def is_plainly_bad(self, flags: Sequence[str]) -> bool:
        if tuple(flags) not in self._plainly_bad:
            self._plainly_bad[tuple(flags)] = self._predicate.is_plainly_bad(flags)
        return self._plainly_bad[tuple(flags)]

    def avoids(self, flags: Sequence[str]) -> bool:
        if tuple(flags) not in self._made and self.is_plainly_bad(flags):
            return False
        return self.of(flags).verdict == "good"

    def try_each(self, title: str, candidates: Sequence[Sequence[str]]) -> None:
        parallel.each(title, candidates, self.avoids, self._jobs)

    def working(self, flags: Sequence[str]) -> list[list[str]]:
        """A remedy for each flag that avoids the fault by itself."""
        self.try_each("Changing flags", [[each] for each in flags])
        return [[each] for each in flags if self.avoids([each])]

    def breaks(self, flags: Sequence[str]) -> bool:
        """Whether the compile now fails for a new reason, which to a lit test is just as bad."""
        outcome = self.of(flags)
        return outcome.verdict == "untested" or any(self._is_new(c.failure) for c in outcome.calls)

    def _is_new(self, failure: Failure | None) -> bool:
        if not failure or failure.kind == "budget" or failure.site in self._seen:
            return False
        return not (self._later and self._later.site == failure.site)

    def _attempt(self, flags: Sequence[str]) -> Judgement:
        outcome = self._predicate.attempt(flags=flags)
        if outcome.verdict == "good":
            # A script can overlook a failure, and a check of HLO does not see the backend's.
            for failure in (*(each.failure for each in outcome.calls), self._finish(flags)):
                if failure and self._is_new(failure):
                    return untested(f"the compile breaks: {failure.detail}")
        return outcome

    def _finish(self, flags: Sequence[str]) -> Failure | None:
        """Take the compile to its end, if it is one of a whole pipeline."""
        compile_ = self.call.compile
        if not compile_ or compile_.request.stage in ("stats", "thunks", "executable"):
            return None
        if compile_.request.passes is not None or compile_.request.start_from:
            return None
        limit = compile_.timeout or self._predicate.time_limit
        return attempt(
            compile_.replace(request=Request("stats"), timeout=limit).with_flags(*flags)
        ).failure


def disabling(passes: Iterable[str]) -> list[str]:
    names = ",".join(passes)
    return [f"--xla_disable_hlo_passes={names}"] if names else []


def narrowest_first(passes: Iterable[str]) -> list[str]:
    """Those that act on one pattern keep their order, ahead of the broad ones."""
    return sorted(passes, key=lambda name: _BROAD.index(name) if name in _BROAD else -1)


def may_disable(name: str) -> bool:
    return name not in _NEEDED_FOR_RIGHT_CODE


def set_of_passes(trials: Trials, changing: Callable[[Sequence[str]], list[str]]) -> list[str]:
    """Passes whose joint absence avoids the fault, none of them spare. Empty if none is found.

    `changing` gives the passes that change the module while some are disabled, since one pass
    often does the work of another that is missing.
    """
    chosen: list[str] = []
    seen: set[str] = set()

    def works_without(passes: list[str]) -> bool:
        return not trials.breaks(disabling(passes))

    while fresh := [each for each in changing(chosen) if each not in seen and may_disable(each)]:
        seen.update(fresh)
        trials.try_each("Disabling passes", [disabling([each]) for each in fresh])
        optional = [e for e in fresh if trials.is_plainly_bad(disabling([e])) or works_without([e])]
        # Most often they can all go at once. If not, each is now compiled to the end.
        for group in [optional] if works_without([*chosen, *optional]) else zip(optional):
            if works_without([*chosen, *group]):
                chosen += group
            if chosen and trials.avoids(disabling(chosen)):
                return minimize(chosen, lambda passes: trials.avoids(disabling(passes)))
    return []


def minimize(items: list[str], suffices: Callable[[list[str]], bool]) -> list[str]:
    """Delta debugging: leave out ever shorter runs of items, until no single one can go."""
    size = max(len(items) // 2, 1)
    while True:
        before, start = len(items), 0
        while start < len(items):
            rest = items[:start] + items[start + size :]
            if rest and suffices(rest):
                items = rest
            else:
                start += size
        if size == 1 and len(items) == before:
            return items
        size = max(size // 2, 1)


def flag_changes(call: Call) -> tuple[list[str], list[str]]:
    """Flags that undo one which the call sets, and flags that leave a default."""
    compile_ = call.compile or Compile("cpu", flags=tuple(debug_flags.inherited()))
    known = Client(Compile(*compile_[:2], release=compile_.release)).settings.flags
    own = dict(compile_.debug_options())
    foreign = "xla_cpu_" if platforms.of(compile_).maker else "xla_gpu_"
    undoing, others = [], []
    for flag in known:
        default = flag.default.strip('"').replace(", ", ",")
        if flag.name in own:
            # These name the machine or the output.
            if not re.search(r"dump|_dir$|target_config", flag.name):
                undoing.append(f"--{flag.name}={default}")
                # Some flags show a default such as DETECTION_MODE_NONE, and take only "none".
                if found := re.fullmatch(r"[A-Z_]+_([A-Z]+)", default):
                    undoing.append(f"--{flag.name}={found[1].lower()}")
        elif flag.name.startswith(foreign) or _NO_REMEDY.search(flag.name):
            continue
        elif flag.type == "bool":
            others.append(f"--{flag.name}={'false' if default == 'true' else 'true'}")
        elif flag.type == "string" and ("," in default or flag.name.endswith("_fusion_type")):
            others.append(f"--{flag.name}=")
    return undoing, [*others, "--xla_backend_optimization_level=0"]
