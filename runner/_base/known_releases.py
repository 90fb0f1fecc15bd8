"""The published releases that we know: the pin, and those whose symbols have been surveyed."""

import functools
import json
import re
from collections.abc import Sequence

from .files import DATA_FOLDER

# Written by scripts/move_pin.py. For each wheel and release, the features that it lacks or, if all
# passed their self-tests, the sizes of its x86-64 library, which differ between Pythons.
SURVEY = DATA_FOLDER / "releases.json"


@functools.cache
def _survey() -> dict[str, dict[str, list[int] | str]]:
    return dict(json.loads(SURVEY.read_bytes()))


def surveyed(distribution: str) -> list[str]:
    return sorted(_survey().get(distribution, {}), key=numbers)


def with_feature(distribution: str, feature: str) -> list[str]:
    lacking = _survey().get(distribution, {})
    return [each for each in surveyed(distribution) if feature not in str(lacking[each]).split()]


def is_verified(distribution: str, version: str, size: int | None = None) -> bool:
    """Whether the release passed every self-test. `size` tells it from other builds of it."""
    known = _survey().get(distribution, {}).get(version)
    return isinstance(known, list) and size in (None, *known)


def pinned(distribution: str) -> str | None:
    """The release that the `test` extra pins for this Python: the suite is verified on it."""
    import importlib.metadata

    from packaging.requirements import Requirement

    for ours in importlib.metadata.distributions(name="hlo-lit"):
        for each in map(Requirement, ours.requires or []):
            applies = each.marker and each.marker.evaluate({"extra": "test"})
            if each.name == distribution and applies:
                return next((pin.version for pin in each.specifier if pin.operator == "=="), None)
    return None


def numbers(version: str) -> tuple[int, ...]:
    """0.11.0.post1 is a rebuild of 0.11.0. A build with no version is newer than any release."""
    found = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else (10**6,)


def is_within(version: str, first: str, last: str) -> bool:
    """An empty bound is open."""
    release = numbers(version)
    return (not first or numbers(first) <= release) and (not last or release <= numbers(last))


def nearest(distribution: str, version: str, candidates: Sequence[str]) -> str | None:
    """The candidate that is the fewest releases away. Of two, the newer."""
    order = sorted({*surveyed(distribution), version}, key=lambda each: (numbers(each), each))
    here = order.index(version)
    return min(reversed(candidates), key=lambda each: abs(order.index(each) - here), default=None)
