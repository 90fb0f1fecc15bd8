"""The `hlo` fixture. Every pytest run in the environment imports this, so it holds nothing more."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

from ..._base import host

if TYPE_CHECKING:
    from .fixture import HloFixture

MARKER = "hlo_fixture"
SKIPPED = "hlo-lit cannot compile for "


@pytest.fixture(scope="session")
def hlo() -> Iterator["HloFixture"]:
    """Compiles JAX functions with no device: hlo.check, hlo.expect and hlo.compile."""
    host.require_supported()
    from .fixture import HloFixture

    fixture = HloFixture(SKIPPED)
    yield fixture
    fixture.close()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARKER}: uses the hlo fixture; added by hlo-lit")


def pytest_itemcollected(item: pytest.Item) -> None:
    if "hlo" in getattr(item, "fixturenames", ()):
        item.add_marker(MARKER)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """pytest would show no more than an 's' for a check that never ran."""
    places = (each.longrepr for each in terminalreporter.stats.get("skipped", ()))
    reasons = [each[2] for each in places if isinstance(each, tuple) and SKIPPED in each[2]]
    for reason in dict.fromkeys(reasons):
        count, why = reasons.count(reason), reason.removeprefix("Skipped: ")
        terminalreporter.write_line(f"{count} skipped because {why}", yellow=True)
