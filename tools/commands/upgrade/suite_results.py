"""What `upgrade` learns in one release's environment: verdicts, programs, flags and passes."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hlo_lit import _builds
from hlo_lit import _platforms as platforms
from hlo_lit import _selftest as selftest
from hlo_lit._api import Compiler
from hlo_lit._base import installation
from hlo_lit._base.errors import SetupError
from hlo_lit.testing import _saved_calls as saved_calls

from ..._cli.messages import warn
from ..._harness.suites import Suite, name_of
from ..._predicates import on_tests
from . import programs
from .programs import Programs


class SuiteResult(NamedTuple):
    verdict: str  # lit's word for it.
    detail: str
    programs: Programs


def lit_test(suite: Suite, test: Any) -> dict[str, SuiteResult]:
    verdict, outcome = on_tests.run_plainly(suite, test)
    ended = (e.compile for e in outcome.calls if not e.failure or e.failure.kind == "budget")
    compiled = programs.of_calls(filter(None, ended), "compile")
    return {name_of(test): SuiteResult(verdict, outcome.headline, compiled)}


def fixture_tests(targets: Sequence[str], folder: str | None) -> dict[str, SuiteResult]:
    """The tests of the `hlo` fixture, and the files that pytest cannot import.

    Their modules are saved in `folder`. With none, they are only collected.
    """
    import pytest

    collect_only = folder is None
    os.environ[saved_calls.FOLDER] = folder or ""
    reports = _Reports(collect_only)
    arguments = ["-m", "hlo_fixture", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
    status = pytest.main(
        [*arguments, "--maxfail=0", *(["--co"] if collect_only else []), *targets], [reports]
    )
    if status not in (0, 1, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise SetupError(f"pytest ended with status {int(status)}; run it to see why")
    calls = collections.defaultdict(list)
    for call in saved_calls.read(folder) if folder else ():
        calls[reports.name_of(call.test)].append(call.compile)
    return {
        name: result._replace(programs=programs.of_calls(calls[name], "call"))
        for name, result in reports.results.items()
    }


class _Reports:
    """A pytest plugin."""

    def __init__(self, collect_only: bool) -> None:
        self.results: dict[str, SuiteResult] = {}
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

    def name_of(self, node: str) -> str:
        file, separator, rest = node.partition("::")
        return os.path.relpath(self._root / file) + separator + rest

    def _note(self, node: str, verdict: str, detail: str) -> None:
        headline = detail.removeprefix("E ").strip().split("\n")[0]
        self.results[self.name_of(node)] = SuiteResult(verdict, headline, {})


def flags(release: str) -> dict[str, str]:
    return {each.name: each.default for each in Compiler("cpu", release=release).flags()}


def plugins(release: str, gpus: Sequence[str]) -> dict[str, installation.Build]:
    """Those that it has. A build of one's own may lack some, whose tests are then untested."""
    selftest.require_sound(platforms.CPU, release)
    found = {}
    for gpu in gpus:
        try:
            platforms.EXTRAS[gpu].build(release)
        except SetupError as error:
            if _builds.is_version(release):
                raise
            warn(error)
            continue
        found[gpu] = selftest.require_sound(platforms.EXTRAS[gpu], release)
    return found
