"""hlo-lit blame: finds the pass that brings a fault in, and the fewest flags that avoid it."""

import argparse
import difflib
import json
import shlex
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from hlo_lit._internal import UsageError
from hlo_lit._internal.compiler import Role, having, name_of

from .._cli import parallel
from .._cli.options import add_jobs, add_json
from .._invoke import flag_words
from .._predicates import conditions
from .._predicates.predicate import Outcome, Predicate
from .._text import directives
from . import remedies
from .history import Change, History, record_history

_DIFF_LINES = 24


class Culprit(NamedTuple):
    name: str | None
    evidence: str
    diff: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all-flags", action="store_true", help="try every flag, even once a remedy is known"
    )
    add_json(parser)
    add_jobs(parser)
    conditions.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    predicate, start = conditions.confirm(conditions.predicates(options), options.jobs)
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
        report = _Search(predicate, start, options.jobs, Path(folder)).report(options.all_flags)
    print(json.dumps(report, indent=2) if options.json else _text(report))
    if not (report["pass"] or report["fails_in"] or report["remedies"]):
        raise UsageError(
            f"{predicate.name}: no pass or flag is to blame; "
            "'hlo-lit releases' may find a release without the fault"
        )
    return 0


class _Search:
    def __init__(self, predicate: Predicate, start: Outcome, jobs: int, scratch: Path) -> None:
        self._predicate, self._start, self._jobs, self._scratch = predicate, start, jobs, scratch
        self._trials = remedies.Trials(predicate, start, jobs)
        self._failure = self._trials.call.failure
        # The report of an error names no pass, so there the last dump must.
        self._is_error = bool(self._failure and self._failure.kind == "error")
        self._history = self._record([])

    def report(self, all_flags: bool) -> dict[str, Any]:
        passes = self._suspects(self._history)
        self._trials.try_each("Disabling passes", [remedies.disabling([each]) for each in passes])
        needed = [each for each in passes if self._trials.avoids(remedies.disabling([each]))]
        optional = filter(remedies.may_disable, reversed(needed))
        singles = [remedies.disabling([each]) for each in optional]
        undoing, others = remedies.flag_changes(self._trials.call)
        found = self._trials.working(undoing) + singles
        if all_flags or not found:
            found += self._trials.working(others)
        if not needed:
            needed = remedies.set_of_passes(self._trials, self._changing)
            found += [remedies.disabling(needed)] * bool(needed)
        if found:
            good = Outcome("good")
            conditions.require_repeatable(self._predicate, good, self._jobs, flags=found[0])
        culprit = self._by_snapshots() or self._by_absence(needed, joint=not singles)
        return {
            "name": self._predicate.name,
            "start": self._start.to_json(),
            "pass": culprit.name,
            "evidence": culprit.evidence,
            "diff": culprit.diff,
            "fails_in": self._failing_pass(),
            "remedies": [self._describe(each) for each in found],
            "attempts": len(self._trials.made),
            "reproduce": self._predicate.command(),
            "avoid": self._predicate.command(flags=found[0]) if found else None,
        }

    def _record(self, disabled: list[str]) -> History:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        return record_history(self._predicate, remedies.disabling(disabled), folder, self._is_error)

    def _changing(self, disabled: list[str]) -> list[str]:
        return self._suspects(self._record(disabled) if disabled else self._history)

    def _suspects(self, history: History) -> list[str]:
        last = self._last_started(history)
        return [each for each in history.passes if each != last] + [last] * bool(last)

    def _last_started(self, history: History) -> str:
        if self._is_error:
            return history.unfinished
        # A pipeline's name may have spaces, and no pass's has.
        last = self._failure.last_pass if self._failure else ""
        return last if " " not in last else ""

    def _failing_pass(self) -> str | None:
        """The last pass to start, unless the failure is the same without it."""
        last = self._last_started(self._history)
        flags = remedies.disabling([last])
        return last if last and (self._trials.avoids(flags) or self._trials.breaks(flags)) else None

    def _by_snapshots(self) -> Culprit | None:
        """Where the condition can judge a module as it stands, the pass after the last good one."""
        changes, calls = self._history.changes, self._start.calls
        if not changes or len(calls) != 1 or having(Role.SPLIT, calls[0].arguments):
            return None
        # With these, hlo-opt prints a module as it was given.
        flags = ["--platform=transforms", "--target="]
        if having(Role.PASSES, calls[0].arguments):
            flags = ["--xla_disable_all_hlo_passes"]

        def judge(snapshot: Path) -> Outcome:
            text = directives.defused(snapshot.read_text("utf-8", "surrogateescape"))
            return self._predicate.attempt(text, flags)

        if not judge(changes[-1].after).is_like(self._start):
            return None
        for end in range(len(changes), 0, -self._jobs):
            batch = changes[max(end - self._jobs, 0) : end][::-1]
            outcomes = parallel.each("Going back", [c.before for c in batch], judge, self._jobs)
            for change, outcome in zip(batch, outcomes, strict=True):
                if outcome.verdict == "untested":
                    return None
                if outcome.verdict == "good":
                    evidence = "the module is good before it, and bad from then on"
                    if not change.name:
                        evidence = "the module turns bad in a step between XLA's pipelines"
                    return Culprit(change.name or None, evidence, _diff(change))
        return None

    def _by_absence(self, needed: list[str], joint: bool) -> Culprit:
        """Of the passes that the fault needs, the earlier ones only prepare for the last."""
        failing = self._failing_pass()
        if joint and len(needed) > 1:
            # Each can do it alone, so the one that does is the first to run.
            order = [each.name for each in self._history.changes]
            name = min(needed, key=[*order, *needed].index)
            evidence = "it is the first to run of several that each bring the fault in"
        elif needed:
            name = needed[-1]
            evidence = "the fault goes when it is disabled"
            evidence += ", and no later pass does that" * (len(needed) > 1)
        elif failing:
            return Culprit(failing, "the compile fails in it, and cannot do without it")
        else:
            return Culprit(None, "perhaps a pass misses its chance, or it lies in the backend")
        own = [each for each in self._history.changes if each.name == name]
        # Of several runs of a pass, nothing shows which one matters.
        return Culprit(name, evidence, _diff(own[0]) if len(own) == 1 and name != failing else "")

    def _describe(self, flags: list[str]) -> dict[str, Any]:
        names = set(map(name_of, flags)) - {"xla_disable_hlo_passes"}
        arguments = self._trials.call.arguments
        return {
            "xla_flags": flag_words.xla_flags(flags),
            "figures": self._trials.of(flags).figures,
            # The command line wins over XLA_FLAGS.
            "overridden_by": [each for each in arguments if name_of(each) in names],
        }


def _diff(change: Change) -> str:
    old, new = (each.read_text(errors="replace").splitlines() for each in change[1:])
    return "\n".join(difflib.unified_diff(old, new, "before", "after", n=0, lineterm=""))


def _text(report: dict[str, Any]) -> str:
    headline = report["start"]["detail"].partition("\n")[0]
    lines = [f"{report['name']} is bad: {headline}", ""]
    lines.append(f"Pass: {report['pass'] or 'none'} ({report['evidence']})")
    if report["fails_in"] not in (None, report["pass"]):
        lines.append(f"The compile then fails in {report['fails_in']}.")
    rows = report["diff"].splitlines()[2:]
    diff = [each for each in rows if each.strip("+- ") and each[0] != "@"]
    lines += (f"  {each[:160]}" for each in diff[:_DIFF_LINES])
    if len(diff) > _DIFF_LINES:
        lines.append(f"  ({len(diff) - _DIFF_LINES} more lines with --json)")
    lines += ["", "Each of these avoids it:" if report["remedies"] else "No flag avoids it."]
    for remedy in report["remedies"]:
        notes = [f"{key} {value:,}" for key, value in remedy["figures"].items()]
        notes += (f"and drop {each}" for each in remedy["overridden_by"])
        comment = f"  # {', '.join(notes)}" * bool(notes)
        lines.append(f"  XLA_FLAGS={shlex.quote(remedy['xla_flags'])}{comment}")
    lines += ["", f"To reproduce: {report['reproduce']}"]
    return "\n".join(lines + [f"To avoid it:  {report['avoid']}"] * bool(report["avoid"]))
