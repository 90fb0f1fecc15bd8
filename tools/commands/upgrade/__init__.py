"""hlo-lit upgrade: what another release would do to a suite, found without installing it here."""

import argparse
import contextlib
import functools
import importlib.util
import json
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from packaging.version import Version

from hlo_lit import _builds
from hlo_lit import _platforms as platforms
from hlo_lit import _selftest as selftest
from hlo_lit._base import ranges
from hlo_lit._base.errors import Error, SetupError, UsageError
from hlo_lit._base.files import is_environment

from ..._cli import parallel
from ..._cli.messages import FINDING, complain, repeating
from ..._cli.options import add_jobs, add_json, release, spelled
from ..._harness import run_lines
from ..._harness.suites import NoTests, Suite, name_of
from ..._invoke import builds, opt
from ..._predicates import conditions
from . import programs, pytest_process, suite_results, upgrade_report

_FAILING = {"FAIL", "XPASS", "TIMEOUT", "UNRESOLVED"}
_ABSENT = suite_results.SuiteResult("UNSUPPORTED", "it did not run", {})

Results = dict[str, suite_results.SuiteResult]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Exits with {FINDING} if a test would start to fail."
    add = parser.add_argument
    add("paths", nargs="*", default=["."], metavar="SUITE", help="lit tests, Python tests, folders")
    add("--to", dest="new", type=release, required=True, metavar="BUILD", help=_builds.FORMS)
    add("--from", dest="old", type=release, metavar="BUILD", help="the installed one by default")
    add("--time", action="store_true", help="also time each CPU program on both releases")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--markdown", action="store_true", help="print the result for a pull request")
    add_json(form)
    add_jobs(parser)


def run(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as scratch:
        return _run(options, scratch)


def _run(options: argparse.Namespace, scratch: str) -> int:
    # Without --from, the old side is what is installed, whichever plugins that has.
    sides = [options.old or _builds.in_environment() or _builds.INSTALLED, options.new]
    versions = [_builds.named(e).jaxlib().version if e == _builds.INSTALLED else e for e in sides]
    if versions[0] == versions[1]:
        raise UsageError(f"both sides are {builds.title(sides[1])}; give another --to, or --from")
    plan = _TestSet(options.paths, options.jobs, scratch)
    old, new = (suite_results.plugins(side, plan.gpus) for side in sides)

    before, after = (
        plan.results(side, f"On {version}") for side, version in zip(sides, versions, strict=True)
    )
    flips = _flips(before, after)
    flaky = plan.flaky([each["name"] for each in flips], sides, [before, after])
    for flip in flips:
        flip["kind"] = "flaky" if flip["name"] in flaky else flip["kind"]
        used = [
            each[gpu].version
            for each in (old, new)
            for gpu in plan.gpus_of(flip["name"])
            if gpu in each
        ]
        flip["reproduce"] = _flip_command(flip["name"], plan, sides, versions, used)
    verdicts = {name: {before[name].verdict, after.get(name, _ABSENT).verdict} for name in before}
    words = ["hlo-lit", "upgrade", *options.paths, "--from", sides[0], "--to", sides[1]]
    comparison = programs.ReleaseComparison(sides, versions, options.jobs)
    for name, result in before.items():
        now = after.get(name, _ABSENT)
        # A test that is skipped may be one that this release cannot compile.
        if now.verdict != "UNSUPPORTED":
            comparison.add(name, result.programs, now.programs, not plan.file_of(name))
    report = {
        "from": versions[0],
        "to": versions[1],
        "plugins": {
            gpu: {"from": str(old.get(gpu, "none")), "to": str(new.get(gpu, "none"))}
            for gpu in plan.gpus
        },
        "tests": len(before.keys() | after.keys()),
        "fixture_tests": len(plan.fixtures),
        "skipped": sum(both == {"UNSUPPORTED"} for both in verdicts.values()),
        "still_failing": [name for name, both in verdicts.items() if both <= _FAILING],
        "flips": flips,
        **comparison.moved(),
        "times": comparison.times() if options.time else None,
        "not_compared": comparison.left_out,
        **_compilers(sides, plan.gpus),
        "reproduce": repeating([*words, *spelled(options, "time")]),
    }
    render = upgrade_report.markdown if options.markdown else upgrade_report.text
    print(
        json.dumps(report, indent=2, default=ranges.published) if options.json else render(report)
    )
    if broken := sum(each["kind"] == "breaks" for each in flips):
        complain(f"on {builds.title(versions[1])}, {broken} more would fail")
        return FINDING
    return 0


class _TestSet:
    """The tests below some paths, and how to run them in any environment."""

    def __init__(self, paths: Sequence[str], jobs: int, scratch: str) -> None:
        self._paths, self._jobs, self._scratch = list(paths), jobs, scratch
        for path in paths:
            if not os.path.exists(path):
                raise UsageError(f"{path} does not exist; give a test or a folder of tests")
        roots = [root for path in paths for root in _lit_roots(path)]
        tests = Suite(roots).tests if roots else []
        self.files = sorted({os.path.relpath(each.getSourcePath()) for each in tests})
        self.fixtures: Results = {}
        if importlib.util.find_spec("pytest") and any(map(_has_python_tests, paths)):
            collect = functools.partial(suite_results.fixture_tests, self._paths, None)
            self.fixtures = pytest_process.call(collect, _builds.INSTALLED)
        if not (self.files or self.fixtures):
            raise UsageError(
                f"{', '.join(paths)}: no tests; give a suite with a lit.cfg.py, "
                "or Python tests of the hlo fixture that pytest can import"
            )
        self._needs = {name_of(t): run_lines.gpus_of(t, t.getSourcePath()) for t in tests}
        # A fixture test may compile for any.
        wanted = platforms.EXTRAS if self.fixtures else frozenset().union(*self._needs.values())
        # Tests that are skipped here need not be run there.
        self.gpus = sorted(filter(_works_here, wanted))

    def gpus_of(self, name: str) -> list[str]:
        return [each for each in self.gpus if each in self._needs.get(name, ())]

    def results(self, side: str, title: str) -> Results:
        return self._run(side, title, self.files, self._paths if self.fixtures else [])

    def flaky(self, names: list[str], sides: list[str], seen: list[Results]) -> set[str]:
        """Those tests whose verdict on either side changes when they run again."""
        files = sorted({file for name in names if (file := self.file_of(name))})
        python = sorted({name.partition("::")[0] for name in names if not self.file_of(name)})
        found = set()
        for side, first in [*zip(sides, seen, strict=True)] * (conditions.REPEATS - 1):
            again = self._run(side, "Repeating", files, python)
            found |= {n for n in names if again.get(n, _ABSENT)[0] != first.get(n, _ABSENT)[0]}
        return found

    def file_of(self, name: str) -> str | None:
        """The file of a lit test or of its row."""
        return next((each for each in (name, name.rpartition("@")[0]) if each in self.files), None)

    def _run(self, side: str, title: str, files: list[str], python: list[str]) -> Results:
        suite = Suite(files, side)
        work: list[Callable[[], Results]] = [
            functools.partial(suite_results.lit_test, suite, each) for each in suite.tests
        ]
        if python:
            folder = tempfile.mkdtemp(dir=self._scratch)
            job = functools.partial(suite_results.fixture_tests, python, folder)
            gpus = [*suite_results.plugins(side, self.gpus)]
            work.insert(0, functools.partial(pytest_process.call, job, side, gpus))
        parts = parallel.each(title, work, lambda each: each(), self._jobs)
        return dict(sorted(item for part in parts for item in part.items()))


def _works_here(gpu: str) -> bool:
    try:
        selftest.require_sound(platforms.EXTRAS[gpu])
    except SetupError:
        return False
    return True


def _walk(path: str) -> Iterator[tuple[str, list[str]]]:
    for folder, below, files in os.walk(path):
        below[:] = [each for each in below if each[0] != "." and each not in ("Output", "build")]
        if is_environment(folder):
            below.clear()
        else:
            yield folder, files


def _has_python_tests(path: str) -> bool:
    names = [path, *(name for _, files in _walk(path) for name in files)]
    return any(each.endswith(".py") and "lit." not in os.path.basename(each) for each in names)


def _lit_roots(path: str) -> list[str]:
    """The path if it lies in a suite of ours and has tests, or else such suites below it."""
    if not os.path.isdir(path):
        return [] if path.endswith(".py") else [path]
    roots = []
    for each in [path, *(folder for folder, files in _walk(path) if "lit.cfg.py" in files)]:
        with contextlib.suppress(NoTests):
            Suite([each])
            roots.append(each)
    return roots


def _flips(before: Results, after: Results) -> list[dict[str, Any]]:
    flips = []
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name, _ABSENT), after.get(name, _ABSENT)
        if old.verdict == new.verdict or {old.verdict, new.verdict} <= _FAILING - {"XPASS"}:
            continue
        if new.verdict in _FAILING and old.verdict not in _FAILING:
            kind = "breaks"
        elif new.verdict == "UNSUPPORTED":
            kind = "untested"
        elif new.verdict == "XFAIL":
            kind = "known"
        else:
            kind = "mends" if new.verdict == "PASS" and old.verdict != "UNSUPPORTED" else "other"
        detail = "it passes, so remove its XFAIL" if new.verdict == "XPASS" else new.detail
        flips.append(
            {"name": name, "kind": kind, "from": old.verdict, "to": new.verdict, "detail": detail}
        )
    return flips


def _flip_command(
    name: str, plan: _TestSet, sides: list[str], versions: list[str], plugins: list[str]
) -> str:
    if plan.file_of(name) and all(map(_builds.is_version, versions)):
        # `releases` tries a plugin at its own release, which may come before either side's.
        own = re.findall(r"(?m)^\d+(?:\.\d+)+", "\n".join(plugins))
        first, *_, last = sorted([*versions, *own], key=Version)
        return shlex.join(["hlo-lit", "releases", name, "--from", first, "--to", last])
    file = plan.file_of(name) or name.partition("::")[0]
    return shlex.join(["hlo-lit", "upgrade", file, "--from", sides[0], "--to", sides[1]])


def _compilers(sides: list[str], gpus: list[str]) -> dict[str, Any]:
    old, new = map(suite_results.flags, sides)
    changed = sorted(name for name in old.keys() & new.keys() if old[name] != new[name])
    passes: dict[str, Any] = {}
    for platform in ["cpu", *(each.name for each in platforms.GPUS if each.name in gpus)]:
        try:
            passes[platform] = _difference(*(set(opt.own_passes(platform, side)) for side in sides))
        except Error as error:
            passes[platform] = {"unknown": str(error).partition("\n")[0]}
    defaults = [{"name": name, "from": old[name], "to": new[name]} for name in changed]
    return {"flags": {**_difference({*old}, {*new}), "defaults": defaults}, "passes": passes}


def _difference(old: set[str], new: set[str]) -> dict[str, list[str]]:
    return {"appeared": sorted(new - old), "vanished": sorted(old - new)}
