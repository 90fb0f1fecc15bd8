"""What differs between two snapshots, and whether the test's tolerances allow it."""

import fnmatch
import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from ..._base import ranges
from ..._base.errors import UsageError, did_you_mean
from ..._base.ranges import Figure
from ..._request import budget
from .stored import SECTIONS, ProgramSnapshot


class Tolerances:
    """By a figure's name, or else by the first pattern that fits it."""

    def __init__(self, given: Mapping[str, int | str] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise UsageError(f"tolerance is {given!r}; give a dict, such as {{'*_bytes': '5%'}}")
        self._allowed = {key: _allowance(key, each) for key, each in (given or {}).items()}

    def allow(self, key: str, old: Figure, new: Figure) -> bool:
        """Each end of a range may move so far, in either direction."""
        fitting = (each for name, each in self._allowed.items() if fnmatch.fnmatchcase(key, name))
        amount, share = self._allowed.get(key) or next(fitting, (0, Fraction()))
        if amount == math.inf:
            return True
        ends = ((end(old), end(new)) for end in (ranges.least, ranges.most))
        return all(
            a == b or (math.isfinite(a + b) and abs(b - a) <= amount + share * abs(a))
            for a, b in ends
        )


def _allowance(key: str, given: object) -> tuple[float, Fraction]:
    """An amount, and a share of the stored figure."""
    if not (isinstance(key, str) and fnmatch.filter(budget.ALL_KEYS, key)):
        hint = did_you_mean(str(key), budget.ALL_KEYS)
        raise UsageError(f"tolerance: no figure is named {key!r}{hint}; see --stage=stats")
    if given == "any":
        return math.inf, Fraction()
    if isinstance(given, str) and re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?%", given):
        return 0, Fraction(given[:-1]) / 100
    try:
        # 0.05 could mean 5%.
        return budget.parse_size(str(given) if type(given) in (int, str) else ""), Fraction()
    except ValueError:
        raise UsageError(
            f"the tolerance of {key} is {given!r}; give a whole number, a size such as '1MiB', "
            "a share such as '5%', or 'any'"
        ) from None


class Movement(NamedTuple):
    section: str  # "figures", or one of the outline's.
    name: str
    old: Figure | None  # None for a figure that this side does not have.
    new: Figure | None
    allowed: bool


def movements(old: ProgramSnapshot, new: ProgramSnapshot, tolerances: Tolerances) -> list[Movement]:
    """Sizes in the outline only tell which part is new. The figures judge them."""
    found = []
    for key in sorted({*old.figures, *new.figures}):
        before, after = old.figures.get(key), new.figures.get(key)
        if before is None or after is None:
            # A figure that is younger than the snapshot cannot have changed.
            allowed = before is None and key not in budget.FIRST_KEYS
            found.append(Movement("figures", key, before, after, allowed))
        elif before != after:
            allowed = tolerances.allow(key, before, after)
            found.append(Movement("figures", key, before, after, allowed))
    for section in SECTIONS:
        for kind in sorted({*old.outline[section], *new.outline[section]}):
            was, now = (sum(each.outline[section].get(kind, {}).values()) for each in (old, new))
            if was != now:
                key = _counted_by(section, kind)
                allowed = bool(key) and tolerances.allow(key, was, now)
                found.append(Movement(section, kind, was, now, allowed))
    return found


def _counted_by(section: str, kind: str) -> str:
    """The figure whose tolerance a row of the outline has."""
    if section != "collectives":
        return "kernels" if section == "kernels" else ""
    opcode = kind.partition(" ")[0]
    count = budget.keys_of(opcode)[0]
    return f"total_{count}" if opcode in budget.TRANSFERS else count
