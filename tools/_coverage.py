"""hlo-lit coverage: which disabled passes and removed flags the tests notice."""

import argparse
import collections
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hlo_lit._internal import UsageError
from hlo_lit._internal.compiler import Compiler, platforms
from hlo_lit._internal.testing import LitFile

from ._cli.messages import warn
from ._cli.options import positive
from ._harness import suites
from ._harness.suites import Suite, Trial
from ._invoke import opt

_GROUPS = (*(each.name for each in platforms.COMPILERS), "flags")

OUTCOMES = {
    "check": "caught by a CHECK or a budget",
    "break": "caught because the compile breaks",
    "missed": "missed by every test tried",
    "idle": "never at work in a test",
}

# A compile that merely breaks is the weaker catch, so a few more tests get their chance.
_TRIES_AFTER_A_BREAK = 2


class Catch(NamedTuple):
    name: str
    outcome: str
    test: str | None  # The one that caught it.
    tried: int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    suites.add_arguments(parser)
    parser.add_argument("--only", choices=_GROUPS, action="append", help="measure just this")
    parser.add_argument(
        "--max-tests", type=positive, metavar="N", help="try at most N tests for each"
    )


def run(options: argparse.Namespace) -> int:
    suite = Suite(options.paths, options.jobs)
    baseline = suite.each("Running the tests", suite.tests, lambda t: suite.run(t, log_passes=True))
    passing = [
        pair for pair in zip(suite.tests, baseline, strict=True) if pair[1].verdict == "PASS"
    ]
    for test, trial in zip(suite.tests, baseline, strict=True):
        if trial.verdict not in ("PASS", "XFAIL", "UNSUPPORTED"):
            warn(f"{suites.name_of(test)} fails as it is, so it is left out")
    if not passing:
        raise UsageError("no test passes as it is, so none can catch anything; run lit -v")
    passing.sort(key=lambda pair: pair[1].seconds)

    # For each platform's passes, and for flags: the tests that could notice, quickest first.
    candidates: dict[str, dict[str, list[Any]]] = collections.defaultdict(dict)
    for test, trial in passing:
        logged = (event for event in trial.events if "changed" in event)
        for event in logged:
            by_pass = candidates[event["platform"]]
            for name in event["changed"]:
                tests = by_pass.setdefault(name, [])
                tests += [test] * (test not in tests)
        for flag in suites.flags_of(test, LitFile.read(test.getSourcePath())):
            candidates["flags"].setdefault(flag, []).append(test)

    report = {
        group: _measure(suite, group, candidates[group], options.max_tests)
        for group in options.only or _GROUPS
        if group in candidates or group == "flags"
    }
    if options.json:
        print(json.dumps({k: [e._asdict() for e in v] for k, v in report.items()}, indent=2))
    else:
        print("\n\n".join(_describe(group, entries) for group, entries in report.items()))
    return 0


def _measure(
    suite: Suite, group: str, candidates: dict[str, list[Any]], most: int | None
) -> list[Catch]:
    if group == "flags":
        names = {flag.name for flag in Compiler("cpu").flags()}
    else:
        names = set(opt.own_passes(group))

    def attempt(name: str) -> Catch:
        change: dict[str, Any] = (
            {"drop_flag": name} if group == "flags" else {"disable": [group, name]}
        )
        return _first_catch(name, candidates.get(name, [])[:most], lambda t: suite.run(t, **change))

    title = "Dropping flags" if group == "flags" else f"Disabling {group} passes"
    return suite.each(title, sorted(names | set(candidates)), attempt)


def _first_catch(name: str, tests: Sequence[Any], run: Callable[[Any], Trial]) -> Catch:
    broken: Catch | None = None
    tried = 0
    for tried, test in enumerate(tests, start=1):
        trial = run(test)
        if trial.verdict != "PASS":
            failure = trial.failure()
            merely_broke = trial.verdict != "FAIL" or (failure and failure.kind != "budget")
            if not merely_broke:
                return Catch(name, "check", suites.name_of(test), tried)
            broken = broken or Catch(name, "break", suites.name_of(test), tried)
        if broken and tried == broken.tried + _TRIES_AFTER_A_BREAK:
            break
    if broken:
        return broken._replace(tried=tried)
    return Catch(name, "missed" if tests else "idle", None, tried)


def _describe(group: str, entries: list[Catch]) -> str:
    counts = collections.Counter(each.outcome for each in entries)
    subject = "flags" if group == "flags" else f"{group} passes"
    lines = [f"{subject}: {counts['check'] + counts['break']} of {len(entries)} caught"]
    for outcome, meaning in OUTCOMES.items():
        unset = (group, outcome) == ("flags", "idle")
        lines.append(f"  {counts[outcome]} {'set by no test' if unset else meaning}")
        # Hundreds of flags are set by no test; --json has their names.
        listed = [each for each in entries if each.outcome == outcome and not unset]
        lines += (f"    {each.name:<52} {each.test or ''}".rstrip() for each in listed)
    return "\n".join(lines)
