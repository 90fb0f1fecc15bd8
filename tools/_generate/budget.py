"""Limits for --expect, with headroom."""

import math
import re
from collections.abc import Iterator, Sequence

from hlo_lit._base import ranges
from hlo_lit._base.ranges import Figures
from hlo_lit._request import budget

_LIMIT = re.compile(r"--expect='(\w+)[<>]=(\d+)'")
_PER_LINE = 2

_ALWAYS = {"temp_bytes", "kernels", "copies", *budget.COST_KEYS, *budget.GPU_KEYS}
_COUNTS, _BYTES = zip(*map(budget.keys_of, budget.COLLECTIVES), strict=True)
_WITH_SEVERAL_DEVICES = {*_COUNTS, "involuntary_remats"}
_UNLESS_ZERO = {"peak_bytes", "host_temp_bytes", *_COUNTS, *_BYTES, *budget.TOTAL_KEYS}


def options(measured: Sequence[Figures], earlier: str, several_devices: bool) -> list[str]:
    """Lines of options that all the measurements meet. A limit in `earlier` stays while it fits."""
    kept = {key: int(limit) for key, limit in _LIMIT.findall(earlier)}
    words = [
        f"--expect='{key}{'>=' if key == 'alias_bytes' else '<='}{limit}'"
        for key, limit in _limits(measured, kept, several_devices)
    ]
    return [" ".join(words[at : at + _PER_LINE]) for at in range(0, len(words), _PER_LINE)]


def _limits(
    measured: Sequence[Figures], kept: dict[str, int], several_devices: bool
) -> Iterator[tuple[str, int]]:
    wanted = _ALWAYS | _WITH_SEVERAL_DEVICES if several_devices else _ALWAYS
    if "kernels" not in measured[0]:
        wanted = wanted | {"instructions"}
    for key in (key for key in budget.ALL_KEYS if all(key in each for each in measured)):
        # Less of alias_bytes is a donation lost.
        ends = [(ranges.least if key == "alias_bytes" else ranges.most)(e[key]) for e in measured]
        values = [int(each) for each in ends if math.isfinite(each)]
        if len(values) < len(measured):
            # A figure with no bound on that side gets no limit, and loses none.
            if key in kept:
                yield key, kept[key]
        elif key == "alias_bytes":
            if min(values):
                yield key, min(values)
        elif key in wanted or (key in _UNLESS_ZERO and max(values)):
            limit = _with_headroom(key, max(values))
            fits = max(values) <= kept.get(key, -1) <= _with_headroom(key, limit)
            yield key, kept[key] if fits else limit


def _with_headroom(key: str, value: int) -> int:
    """A tenth more. For copies and collectives that is rounded down, since each one is news."""
    if key in ("copies", "involuntary_remats") or key.endswith("_count"):
        return value + value // 10
    limit = value + -(-value // 10)
    step: int = 10 ** max(0, len(str(limit)) - 3)
    return -(-limit // step) * step
