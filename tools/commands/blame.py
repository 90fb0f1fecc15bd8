"""hlo-lit blame: finds the pass that brings a fault in, and the fewest flags that avoid it."""

import argparse
import json
import re
import shlex
import tempfile
from pathlib import Path
from typing import Any

from hlo_lit import _builds
from hlo_lit._base import ranges
from hlo_lit._base.errors import SetupError, UsageError
from hlo_lit._request import debug_flags
from hlo_lit._request.options import name_of

from .._cli import parallel
from .._cli.options import add_jobs, add_json
from .._culprit import remedies
from .._culprit.evidence import Culprit, Inquiry
from .._invoke import builds
from .._predicates import conditions
from .._predicates.predicate import Judgement, Predicate

_DIFF_LINES = 24
# With one of these the user cannot go on, so a workaround is worth a long search.
_BLOCKING = ("crash", "error", "timeout", "wrong result")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help_ = "try every pass and flag as a workaround"
    parser.add_argument("--all-flags", action="store_true", help=help_)
    add_json(parser)
    add_jobs(parser)
    conditions.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    predicates = conditions.predicates(options)
    release = _builds.in_environment()
    # An earlier release's plugin would put another compiler's pass in the report.
    gpus = frozenset().union(*(each.gpus() for each in predicates)) if release else frozenset()
    if release and (problem := builds.problem_with(release, gpus)):
        raise SetupError(f"{builds.title(release)} {problem}\n  Choose another release.")
    report = _report(predicates, options.jobs, options.all_flags)
    print(json.dumps(report, indent=2, default=ranges.published) if options.json else _text(report))
    if not any(report[each] for each in ("pass", "direct", "candidates", "fails_in", "remedies")):
        raise UsageError(
            f"{report['name']}: no pass or flag is to blame; "
            "'hlo-lit releases' may find a release without the fault"
        )
    return 0


def _report(candidates: list[Predicate], jobs: int, all_flags: bool) -> dict[str, Any]:
    with parallel.narrating(), tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
        predicate, start = conditions.confirm(candidates, jobs)
        inquiry = Inquiry(predicate, start, jobs, Path(folder))
        culprit = inquiry.culprit()
        early = inquiry.before_any_pass() is not None
        thorough = all_flags or not (early or (culprit.name and start.kind not in _BLOCKING))
        if thorough:
            found = _every_remedy(inquiry, all_flags, start.kind == "wrong result")
        else:
            found = [] if early else _near_remedies(inquiry, culprit)
        if found:
            conditions.require_repeatable(predicate, Judgement("good"), jobs, flags=found[0])
        return {
            "name": predicate.name,
            "release": _builds.named(None).jaxlib().version,
            "start": start.to_json(),
            "pass": culprit.name,
            "evidence": culprit.evidence,
            "direct": culprit.direct,
            "diff": culprit.diff,
            "before_any_pass": early,
            "candidates": culprit.candidates,
            "unevaluated": [{"after": name, "reason": why} for name, why in culprit.unevaluated],
            "fails_in": inquiry.failing_pass(),
            "remedies": [_describe(inquiry.trials, each) for each in found],
            "thorough": thorough,
            "attempts": inquiry.trials.count,
            "reproduce": predicate.command(),
            "avoid": predicate.command(flags=found[0]) if found else None,
        }


def _every_remedy(inquiry: Inquiry, all_flags: bool, of_values: bool) -> list[list[str]]:
    """The narrowest come first."""
    trials, hiding = inquiry.trials, remedies.narrowest_first(inquiry.hiding_passes())
    undoing, others = remedies.flag_changes(trials.call)
    first = [each for each in others if of_values and remedies.OF_ARITHMETIC.search(each)]
    found = trials.working([*undoing, *first])
    found += (remedies.disabling([each]) for each in hiding if remedies.may_disable(each))
    if all_flags or not found:
        found += trials.working([each for each in others if each not in first])
    if not hiding and inquiry.joint_passes:
        found.append(remedies.disabling(inquiry.joint_passes))
    return found


def _near_remedies(inquiry: Inquiry, culprit: Culprit) -> list[list[str]]:
    """Undo the user's flags, disable the pass, or change a flag that is named after it."""
    assert culprit.name
    trials = inquiry.trials
    undoing, others = remedies.flag_changes(trials.call)
    own = remedies.disabling([culprit.name]) if remedies.may_disable(culprit.name) else []
    found = trials.working([*undoing, *own])
    if not (found or culprit.direct or next(inquiry.hiding_passes(), None)):
        found = [remedies.disabling(inquiry.joint_passes)] if inquiry.joint_passes else []
    stem = re.sub(r"\W", "_", culprit.name)
    return found or trials.working([each for each in others if stem in each])


def _describe(trials: remedies.Trials, flags: list[str]) -> dict[str, Any]:
    # A list of passes grows, unless it is emptied.
    names = {name_of(e) for e in flags if name_of(e) not in debug_flags.NAME_PASSES or e[-1] == "="}
    own = trials.call.compile.words() if trials.call.compile else []
    return {
        "xla_flags": debug_flags.join_environment(flags),
        "figures": trials.of(flags).figures,
        # The command line wins over XLA_FLAGS.
        "overridden_by": [each for each in own if name_of(each) in names],
    }


def _text(report: dict[str, Any]) -> str:
    headline = report["start"]["headline"]
    release = f" on {builds.title(name)}" if (name := _builds.in_environment()) else ""
    lines = [f"{report['name']} is bad{release}: {headline}", ""]
    named = report["pass"] or " or ".join(report["candidates"]) or "none"
    lines.append(f"Pass: {named} ({report['evidence']})")
    if report["unevaluated"]:
        lines.append("These modules could not be evaluated:")
        lines += (f"  after {e['after']}: {e['reason'][:300]}" for e in report["unevaluated"])
    if report["pass"] and not report["direct"]:
        lines.append("Its absence may only hide a fault of a later pass, or of the backend.")
    if report["fails_in"] not in (None, report["pass"]):
        lines.append(f"The compile then fails in {report['fails_in']}.")
    rows = report["diff"].splitlines()[2:]
    diff = [each for each in rows if each.strip("+- ") and each[0] != "@"]
    lines += (f"  {each[:160]}" for each in diff[:_DIFF_LINES])
    if len(diff) > _DIFF_LINES:
        lines.append(f"  ({len(diff) - _DIFF_LINES} more lines with --json)")
    none = "No flag avoids it."
    if report["before_any_pass"] and not report["thorough"]:
        none = "No flag was tried; 'hlo-lit releases' may find a release without the fault."
    elif not report["thorough"]:
        none = "No flag of that pass avoids it; --all-flags tries every other pass and flag."
    lines += ["", "Each of these avoids it:" if report["remedies"] else none]
    for remedy in report["remedies"]:
        notes = [f"{key} {value:,}" for key, value in remedy["figures"].items()]
        notes += (f"and drop {each}" for each in remedy["overridden_by"])
        comment = f"  # {', '.join(notes)}" if notes else ""
        lines.append(f"  XLA_FLAGS={shlex.quote(remedy['xla_flags'])}{comment}")
    lines += ["", f"To reproduce: {report['reproduce']}"]
    if report["avoid"]:
        lines.append(f"To avoid it:  {report['avoid']}")
    return "\n".join(lines)
