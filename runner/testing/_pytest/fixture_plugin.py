"""The `hlo` fixture. Every pytest run in the environment imports this, so it holds nothing more."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

from ..._base import host
from .snapshot_run import MARKER, SnapshotRun

if TYPE_CHECKING:
    from .fixture import HloFixture

SKIPPED = "hlo-lit cannot compile for "
_RUN = pytest.StashKey[SnapshotRun]()


@pytest.fixture(scope="session")
def hlo(pytestconfig: pytest.Config) -> Iterator["HloFixture"]:
    """Compiles JAX functions with no device: hlo.snapshot, hlo.expect, hlo.check and more."""
    host.require_supported()
    if pytestconfig.getoption("hlo_path", None):
        pytest.skip(f"{SKIPPED}the hlo fixture with XLA's own hlo-opt")
    from .fixture import HloFixture

    fixture = HloFixture(SKIPPED, pytestconfig.stash[_RUN])
    yield fixture
    fixture.close()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("hlo-lit")
    group.addoption("--hlo-report", metavar="FILE", help="write how snapshots changed, as Markdown")
    group.addoption(
        "--hlo-base", metavar="COMMIT", help="have the report compare with that commit's snapshots"
    )
    group.addoption("--hlo-results", help=argparse.SUPPRESS)  # For hlo-lit update.


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARKER}: uses the hlo fixture; added by hlo-lit")
    config.stash[_RUN] = SnapshotRun(config)
    config.pluginmanager.register(config.stash[_RUN])


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """pytest would show no more than an 's' for a check that never ran."""
    places = (each.longrepr for each in terminalreporter.stats.get("skipped", ()))
    reasons = [each[2] for each in places if isinstance(each, tuple) and SKIPPED in each[2]]
    for reason in dict.fromkeys(reasons):
        count, why = reasons.count(reason), reason.removeprefix("Skipped: ")
        terminalreporter.write_line(f"{count} skipped because {why}", yellow=True)
