"""hlo-lit coverage: which disabled passes and removed flags the tests notice."""

import argparse
import collections
import functools
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hlo_lit import _platforms as platforms
from hlo_lit._base.errors import UsageError
from hlo_lit.testing._model import LitFile

from .._cli import parallel
from .._cli.messages import FINDING, complain, warn
from .._cli.options import positive
from .._harness import flag_table, suites
from .._harness.pass_table import UNSEEN
from .._invoke import opt

_GROUPS = (*(each.name for each in platforms.COMPILERS), "flags")

OUTCOMES = {
    "check": "caught by a CHECK or a budget",
    "break": "caught because the compile breaks",
    "missed": "missed by every test tried",
    "idle": "never at work in a test",
    "unseen": "that no module can show",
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
    parser.add_argument(
        "--flag-table", action="store_true", help="only print what each flag does, and run no test"
    )


def run(options: argparse.Namespace) -> int:
    report = {} if options.flag_table else _catches(options)
    flags = flag_table.installed() if options.flag_table or "flags" in report else []
    if options.json:
        rows = {group: [e._asdict() for e in entries] for group, entries in report.items()}
        if flags:
            rows["flag_table"] = [each._asdict() for each in flags]
        print(json.dumps(rows, indent=2))
    else:
        parts = [_describe(group, entries) for group, entries in report.items()]
        print("\n\n".join([*parts, flag_table.describe(flags)] if flags else parts))
    if unsorted := [each.name for each in flags if each.kind == flag_table.UNSORTED]:
        complain(
            f"this XLA has flags that are not sorted: {', '.join(unsorted)}; upgrade hlo-lit, "
            f"or add them to {flag_table.TABLE}"
        )
        return FINDING
    return 0


def _catches(options: argparse.Namespace) -> dict[str, list[Catch]]:
    suite = suites.Suite(options.paths)
    run_logging = functools.partial(suite.run, log_passes=True)
    baseline = parallel.each("Running the tests", suite.tests, run_logging, options.jobs)
    passing = []
    for test, trial in zip(suite.tests, baseline, strict=True):
        if trial.verdict == "PASS":
            passing.append((test, trial))
        elif trial.verdict not in ("XFAIL", "UNSUPPORTED"):
            warn(f"{suites.name_of(test)} fails as it is, so it is left out")
    if not passing:
        raise UsageError("no test passes as it is, so none can catch anything; run lit -v")
    passing.sort(key=lambda pair: pair[1].seconds)

    # For each platform's passes, and for flags: the tests that could notice, quickest first.
    candidates: dict[str, dict[str, list[Any]]] = collections.defaultdict(dict)
    candidates |= _tests_by_pass(passing)
    for test, _ in passing:
        for flag in suites.flags_of(test, LitFile.read(test.getSourcePath())):
            candidates["flags"].setdefault(flag, []).append(test)

    return {
        group: _measure(suite, group, candidates[group], options)
        for group in options.only or _GROUPS
        if group in candidates or group == "flags"
    }


def _tests_by_pass(passing: Sequence[tuple[Any, suites.LitRun]]) -> dict[str, dict[str, list[Any]]]:
    """A test that names a pass comes first, and counts even if the pass reports no change."""
    found: dict[str, dict[str, list[Any]]] = {}
    own = functools.cache(opt.own_passes)
    ranks: dict[tuple[str, str, Any], tuple[bool, bool]] = {}
    for test, trial in passing:
        words = set(re.findall(r"[\w-]+", Path(test.getSourcePath()).read_text(errors="replace")))
        changed = collections.defaultdict(set)
        for event in trial.events_with("changed"):
            changed[event["platform"]].update(event["changed"])
        for platform, names in changed.items():
            found.setdefault(platform, {})
            for name in names | words.intersection(own(platform)):
                ranks[platform, name, test] = name not in names, name not in words
    for platform, name, test in sorted(ranks, key=ranks.__getitem__):
        found[platform].setdefault(name, []).append(test)
    return found


def _measure(
    suite: suites.Suite, group: str, candidates: dict[str, list[Any]], options: argparse.Namespace
) -> list[Catch]:
    if group == "flags":
        title, names = "Dropping flags", {flag.name for flag in flag_table.installed()}
    else:
        title, names = f"Disabling {group} passes", set(opt.own_passes(group))

    def attempt(name: str) -> Catch:
        if name in UNSEEN:
            return Catch(name, "unseen", None, 0)
        change = {"drop_flag": name} if group == "flags" else {"disable": [group, name]}
        tests = candidates.get(name, [])[: options.max_tests]
        return _first_catch(name, tests, lambda test: suite.run(test, **change))

    return parallel.each(title, sorted(names | set(candidates)), attempt, options.jobs)


def _first_catch(name: str, tests: Sequence[Any], run: Callable[[Any], suites.LitRun]) -> Catch:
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
    title = "flags" if group == "flags" else f"{group} passes"
    lines = [f"{title}: {counts['check'] + counts['break']} of {len(entries)} caught"]
    for outcome, meaning in OUTCOMES.items():
        if (group, outcome) == ("flags", "unseen"):
            continue
        unset = (group, outcome) == ("flags", "idle")
        lines.append(f"  {counts[outcome]} {'set by no test' if unset else meaning}")
        # Hundreds of flags are set by no test; the table of flags has their names.
        listed = [each for each in entries if each.outcome == outcome and not unset]
        for each in listed:
            lines.append(f"    {each.name:<52} {each.test or UNSEEN.get(each.name, '')}".rstrip())
    return "\n".join(lines)
