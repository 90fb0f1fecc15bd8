"""Tells the pass that makes a fault from those whose absence only hides it."""

import difflib
import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from .._cli import parallel
from .._invoke import opt
from .._predicates.predicate import Judgement, Predicate
from .._text import directives
from . import remedies
from .history import History, PassChange, record_history

T = TypeVar("T")
R = TypeVar("R")

_BETWEEN = "a step between XLA's pipelines"


class Culprit(NamedTuple):
    name: str | None
    evidence: str
    direct: bool = False  # The evidence shows where the fault is made, and not only what hides it.
    diff: str = ""
    # Where values could not be followed: the passes that may have made them wrong, in order, and
    # for each module between those, the pass that left it and why it could not be evaluated.
    candidates: Sequence[str] = ()
    unevaluated: Sequence[tuple[str, str]] = ()


class Inquiry:
    """Compiles are made only as a question needs them. Dumps go into `scratch`."""

    def __init__(self, predicate: Predicate, start: Judgement, jobs: int, scratch: Path) -> None:
        self._predicate, self._start, self._jobs, self._scratch = predicate, start, jobs, scratch
        self.trials = remedies.Trials(predicate, start, jobs)
        self._failure = self.trials.call.failure
        self._running = self._failure.failing_pass if self._failure else ""

    def culprit(self) -> Culprit:
        found = self._by_evidence()
        if found and not found.direct:
            return self._among(found)
        return found or self._by_absence()

    def direct_culprit(self) -> Culprit | None:
        found = self._by_evidence()
        return found if found and found.direct else None

    def before_any_pass(self) -> Culprit | None:
        failure = self._start.failure
        compile_ = next((e.compile for e in self._start.calls if e.failure == failure), None)
        if not failure or failure.last_pass or failure.kind not in ("crash", "error", "refusal"):
            return None
        if failure.phase in ("reading", "verifying"):
            is_mlir = compile_ and compile_.sections[0].format in ("stablehlo", "export")
            place = "in the conversion from StableHLO" if is_mlir else "as it is read"
        elif failure.activity == "verifier" and not self._history.changes:
            place = "in the backend's verifier"
        else:
            return None
        return Culprit(None, f"the module fails {place}, before any pass", direct=True)

    def _among(self, found: Culprit) -> Culprit:
        if hiding := [each for each in self.hiding_passes() if each in found.candidates]:
            evidence = f"{found.evidence}, and the fault goes without {hiding[0]}"
            return found._replace(name=hiding[0], evidence=evidence)
        return found

    def _by_evidence(self) -> Culprit | None:
        if early := self.before_any_pass():
            return early
        if self._failure and self._failure.kind in ("crash", "error"):
            return self._by_validity() or self._by_place()
        return self._by_snapshots()

    def failing_pass(self) -> str | None:
        """The pass that was running, unless the failure is the same without it."""
        return self._running if self._running and self._is_needed(self._running) else None

    def suspects(self, disabled: Sequence[str] = ()) -> list[str]:
        """The passes that change the module, in the order of their last change."""
        passes = (self._record(disabled) if disabled else self._history).passes
        others = [each for each in passes if each != self._running]
        return [*others, self._running] if self._running else others

    def hiding_passes(self) -> Iterator[str]:
        """Those without which the fault goes, from the last to the first."""
        passes = self.suspects()[::-1]
        verdicts = self._in_turn(
            "Disabling passes", passes, lambda each: self.trials.avoids(remedies.disabling([each]))
        )
        return (name for name, avoids in verdicts if avoids)

    @functools.cached_property
    def joint_passes(self) -> list[str]:
        return remedies.set_of_passes(self.trials, self.suspects)

    @functools.cached_property
    def _history(self) -> History:
        return self._record([])

    def _record(self, disabled: Sequence[str]) -> History:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        whole = self._start.kind == "wrong result"
        return record_history(self._predicate, remedies.disabling(disabled), folder, whole)

    def _is_needed(self, name: str) -> bool:
        flags = remedies.disabling([name])
        return self.trials.avoids(flags) or self.trials.breaks(flags)

    def _in_turn(
        self, title: str, items: Sequence[T], work: Callable[[T], R]
    ) -> Iterator[tuple[T, R]]:
        """In parallel, but no further than the caller reads."""
        with parallel.progress(title, len(items)) as advance:
            for at in range(0, len(items), self._jobs):
                batch = items[at : at + self._jobs]
                results = parallel.quietly(batch, work, self._jobs)
                advance(len(batch))
                yield from zip(batch, results, strict=True)

    def _by_validity(self) -> Culprit | None:
        """The first pass to leave an invalid module. XLA may notice only later, or just crash."""
        assert self._failure
        changes, rejected = self._history.changes, self._failure.activity == "verifier"
        if changes and opt.verifier_error(_text(changes[-1].after)):
            errors = self._in_turn(
                "Going back", changes[::-1], lambda each: opt.verifier_error(_text(each.before))
            )
            first = next((change for change, error in errors if not error), None)
            # Our verifier is stricter than a backend's in places, as about mixed precision.
            if first and first.name and (rejected or self._is_needed(first.name)):
                return _shown(first, "the module is valid before it, and invalid after it")
        if changes and rejected and changes[-1].name == self._failure.last_pass:
            return _shown(changes[-1], "the backend's verifier rejects the module that it leaves")
        return None

    def _by_place(self) -> Culprit | None:
        assert self._failure
        if name := self.failing_pass():
            return Culprit(name, "the compile fails in it, on a valid module", direct=True)
        if self._failure.phase == "running":
            return Culprit(None, "the compile ends, and its code fails as it runs", direct=True)
        if self._failure.activity in ("buffer assignment", "code generation"):
            evidence = f"the compile fails in {self._failure.activity}, after the last pass"
            return Culprit(None, evidence, direct=True)
        return None

    def _by_snapshots(self) -> Culprit | None:
        """Where the condition can judge a module as it stands, the pass after the last good one."""
        changes, calls = self._history.changes, self._start.calls
        compile_ = calls[0].compile if len(calls) == 1 else None
        if not (changes and compile_) or compile_.split_input_file:
            return None

        def judge(snapshot: Path) -> Judgement:
            text = directives.defused(_text(snapshot))
            return self._predicate.attempt_midway(text, calls[0])

        last = judge(changes[-1].after)
        if self._start.kind == "wrong result":
            if last.verdict == "good" and self._failure and (step := self._failure.activity):
                evidence = f"the values are right after the last pass, and go wrong in {step}"
                return Culprit(None, evidence, direct=True)
            return _by_values(changes, judge, last)
        if not last.is_like(self._start):
            return None
        earlier = self._in_turn("Going back", changes[::-1], lambda each: judge(each.before))
        for change, outcome in earlier:
            if outcome.verdict == "untested":
                break
            if outcome.verdict == "good":
                return _shown(change, "the module is good before it, and bad from then on")
        return None

    def _by_absence(self) -> Culprit:
        """Of the passes that the fault needs, the earlier ones only prepare for the last."""
        changes = self._history.changes
        if name := next(self.hiding_passes(), None):
            evidence = "it is the last pass without which the fault goes"
        elif joint := self.joint_passes:
            # Each can do it alone, so the one that does is the first to run.
            name = min(joint, key=[*(each.name for each in changes), *joint].index)
            evidence = "it is the first to run of several that each bring the fault in"
        elif name := self.failing_pass():
            return Culprit(name, "the compile fails in it, and cannot do without it")
        else:
            return Culprit(None, "perhaps a pass misses its chance, or it lies in the backend")
        own = [each for each in changes if each.name == name]
        # Of several runs of a pass, nothing shows which one matters.
        diff = _diff(own[0]) if len(own) == 1 and name != self._running else ""
        return Culprit(name, evidence, diff=diff)


def _by_values(
    changes: list[PassChange], judge: Callable[[Path], Judgement], last: Judgement
) -> Culprit | None:
    """A bisection, as each step is an evaluation. It steps over what only a backend can run."""
    if last.verdict == "good":
        return Culprit(None, "the values are right after the last pass", direct=True)
    # State N is the one before change N.
    good, bad = -1, len(changes) + (last.verdict != "bad")
    unknown, states = list(range(len(changes))), {len(changes): last}
    with parallel.progress("Evaluating", len(changes).bit_length()) as advance:
        while unknown := [each for each in unknown if good < each < bad]:
            state = unknown.pop(len(unknown) // 2)
            states[state] = judge(changes[state].before)
            verdict = states[state].verdict
            good, bad = state if verdict == "good" else good, state if verdict == "bad" else bad
            advance(1)
    if bad == 0:
        return None
    if bad == good + 1:
        return _shown(changes[good], "the values are right before it, and wrong after it")
    names = ["the input", *(each.name or _BETWEEN for each in changes), "the backend"]
    between = range(good + 1, bad)
    start = f"right after {names[good]}" if good > 0 else "right in the input"
    return Culprit(
        None,
        f"the values are {start}, and wrong after {names[bad]}",
        candidates=[*dict.fromkeys(names[max(good, 0) + 1 : bad + 1])],
        unevaluated=[(names[each], states[each].headline) for each in between if each],
    )


def _text(snapshot: Path) -> str:
    return snapshot.read_text("utf-8", "surrogateescape")


def _shown(change: PassChange, evidence: str) -> Culprit:
    if not change.name:
        evidence = f"the module turns bad in {_BETWEEN}"
    return Culprit(change.name or None, evidence, True, _diff(change))


def _diff(change: PassChange) -> str:
    old, new = (each.read_text(errors="replace").splitlines() for each in change[1:])
    return "\n".join(difflib.unified_diff(old, new, "before", "after", n=0, lineterm=""))
