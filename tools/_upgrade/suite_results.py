"""What `upgrade` learns in one release's environment: verdicts, figures, flags and passes."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hlo_lit._internal import SetupError, installation
from hlo_lit._internal.compiler import Compiler, platforms, warm

from .._harness.suites import Suite, name_of
from .._predicates import on_tests


class Result(NamedTuple):
    verdict: str  # lit's word for it.
    detail: str
    figures: Mapping[str, int]


def lit_tests(files: Sequence[str]) -> dict[str, Result]:
    warm.want()
    suite = Suite(files)
    results = {}
    for test in suite.tests:
        verdict, outcome = on_tests.run_measuring(suite, test)
        results[name_of(test)] = Result(verdict, outcome.headline, outcome.figures)
    return results


def fixture_tests(targets: Sequence[str], collect_only: bool = False) -> dict[str, Result]:
    """The tests of the `hlo` fixture, and the files that pytest cannot import."""
    import pytest

    reports = _Reports(collect_only)
    arguments = ["-m", "hlo_fixture", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
    status = pytest.main([*arguments, "--maxfail=0", *["--co"] * collect_only, *targets], [reports])
    if status not in (0, 1, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise SetupError(f"pytest ended with status {int(status)}; run it to see why")
    return reports.results


class _Reports:
    """A pytest plugin."""

    def __init__(self, collect_only: bool) -> None:
        self.results: dict[str, Result] = {}
        self._collect_only = collect_only
        self._root = Path()

    def pytest_configure(self, config: Any) -> None:
        self._root = config.rootpath

    def pytest_collection_finish(self, session: Any) -> None:
        for item in session.items if self._collect_only else ():
            self._note(item.nodeid, "UNSUPPORTED", "")

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed and not self._collect_only:
            self._note(report.nodeid, "UNRESOLVED", report.longreprtext.rpartition("\n")[2])

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            self._note(report.nodeid, "FAIL", crash.message if crash else report.longreprtext)
        elif hasattr(report, "wasxfail") and report.skipped:
            self._note(report.nodeid, "XFAIL", report.wasxfail)
        elif report.skipped:
            self._note(report.nodeid, "UNSUPPORTED", report.longrepr[2])
        elif report.when == "call":
            self._note(report.nodeid, "PASS", "")

    def _note(self, node: str, verdict: str, detail: str) -> None:
        file, separator, rest = node.partition("::")
        name = os.path.relpath(self._root / file) + separator + rest
        self.results[name] = Result(verdict, detail.removeprefix("E ").strip().split("\n")[0], {})


def flags() -> dict[str, str]:
    return {each.name: each.default for each in Compiler("cpu").flags()}


def plugins(gpus: Sequence[str]) -> dict[str, installation.Build]:
    return {gpu: platforms.EXTRAS[gpu].build() for gpu in gpus}
