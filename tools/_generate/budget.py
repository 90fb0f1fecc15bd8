"""Limits for --expect, with headroom."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hlo_lit._request import budget

_LIMIT = re.compile(r"--expect='(\w+)[<>]=(\d+)'")
_PER_LINE = 2

_SIZES = ("temp_bytes", "bytes_accessed", "flops", "spill_bytes", "shared_bytes")
_COUNTS = ("kernels", "registers")
# These get a limit where they are not 0, as do the totals.
_IF_ANY = ("peak_bytes", "host_temp_bytes")
_PLACEHOLDER = "instructions>=0"


def options(
    measured: Sequence[Mapping[str, Any]], earlier: str, several_devices: bool
) -> list[str]:
    """Lines of options that all the measurements meet. A limit in `earlier` stays while it fits."""
    kept = {key: int(limit) for key, limit in _LIMIT.findall(earlier)}
    words = list(_limits(measured, kept, several_devices))
    # A test from before there were totals keeps the limits that it has.
    if _PLACEHOLDER in earlier or kept.keys() - budget.FIRST_KEYS:
        words += _later_limits(measured, kept, several_devices)
    return [" ".join(words[at : at + _PER_LINE]) for at in range(0, len(words), _PER_LINE)]


def _limits(
    measured: Sequence[Mapping[str, Any]], kept: dict[str, int], several_devices: bool
) -> Iterator[str]:
    for key in [key for key in budget.FIRST_KEYS if all(key in each for each in measured)]:
        if any(each[key] is None for each in measured):
            # A figure that this release cannot measure gets no limit, and loses none.
            yield from [f"--expect='{key}<={kept[key]}'"] if key in kept else []
            continue
        most = max(each[key] for each in measured)
        if key == "alias_bytes":
            # Less of this is a donation lost.
            if least := min(each[key] for each in measured):
                yield f"--expect='{key}>={least}'"
        elif (
            key in (*_SIZES, *_COUNTS, "copies")
            or (key == "instructions" and "kernels" not in measured[0])
            or (key.endswith("_count") and (most or several_devices))
            or (key.endswith("_bytes") and most and key.replace("_bytes", "_count") in measured[0])
        ):
            yield _at_most(key, most, kept)


def _later_limits(
    measured: Sequence[Mapping[str, Any]], kept: dict[str, int], several_devices: bool
) -> Iterator[str]:
    for key in (*_IF_ANY, *budget.TOTAL_KEYS, *["involuntary_remats"] * several_devices):
        values = [each.get(key) for each in measured]
        if None in values:
            yield from [f"--expect='{key}<={kept[key]}'"] if key in kept else []
        elif any(values) or key == "involuntary_remats":
            yield _at_most(key, max(each or 0 for each in values), kept)


def _at_most(key: str, most: int, kept: dict[str, int]) -> str:
    limit = _with_headroom(key, most)
    if most <= kept.get(key, -1) <= _with_headroom(key, limit):
        limit = kept[key]
    return f"--expect='{key}<={limit}'"


def _with_headroom(key: str, value: int) -> int:
    """A tenth more. For copies and collectives that is rounded down, since each one is news."""
    if key in ("copies", "involuntary_remats") or key.endswith("_count"):
        return value + value // 10
    limit = value + -(-value // 10)
    step: int = 10 ** max(0, len(str(limit)) - 3)
    return -(-limit // step) * step
