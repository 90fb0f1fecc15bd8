"""The keys of --stage=stats, and the limits that --expect puts on them."""

import json
import operator
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .._base.errors import BudgetExceeded, UsageError, did_you_mean
from .._base.failure import Failure

COLLECTIVES = (
    "all-gather",
    "all-reduce",
    "all-to-all",
    "collective-broadcast",
    "collective-permute",
    "ragged-all-to-all",
    "reduce-scatter",
)

# By how far a compile must go to know them.
MODULE_KEYS = (
    "instructions",
    "fusions",
    "copies",
    *(f"{name.replace('-', '_')}_{what}" for name in COLLECTIVES for what in ("count", "bytes")),
)
BUFFER_KEYS = (
    "temp_bytes",
    "argument_bytes",
    "output_bytes",
    "alias_bytes",
    "flops",
    "bytes_accessed",
)
KERNEL_KEYS = ("kernels",)
GPU_KEYS = ("registers", "spill_bytes", "shared_bytes")
COMPILED_KEYS = (*BUFFER_KEYS, *KERNEL_KEYS, *MODULE_KEYS)
ALL_KEYS = (*BUFFER_KEYS, *KERNEL_KEYS, *GPU_KEYS, *MODULE_KEYS)

_OPERATORS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_FORM = re.compile(
    rf"\s*(\w+)\s*({'|'.join(_OPERATORS)})\s*([0-9]{{1,30}})\s*+(KiB|MiB|GiB|)\s*", re.ASCII
)


# A figure that could not be measured is None.
Figures = Mapping[str, int | None]


class Expectation(NamedTuple):
    key: str
    comparison: str
    limit: int

    def __str__(self) -> str:
        return f"{self.key}{self.comparison}{self.limit}"


def parse(text: str) -> Expectation:
    found = _FORM.fullmatch(text)
    if not found:
        # An unquoted < or > is a redirection, and leaves us only the key.
        raise UsageError(f"--expect={text}: write a comparison in quotes, as in 'temp_bytes<=4096'")
    key, comparison, number, unit = found.groups()
    if key not in ALL_KEYS:
        hint = did_you_mean(key, ALL_KEYS)
        raise UsageError(f"--expect={text}: there is no key '{key}'{hint}; see --stage=stats")
    return Expectation(key, comparison, int(number) * _UNITS[unit])


def enforce(expectations: Iterable[Expectation], stats: Figures, where: str) -> None:
    """No limit holds on an unknown figure."""
    missed = [
        (each, value)
        for each in expectations
        if (value := stats[each.key]) is None or not _OPERATORS[each.comparison](value, each.limit)
    ]
    if missed:
        message = f"\n{where}: ".join(
            f"expected {each}, but {each.key} is {'unknown' if value is None else value}"
            for each, value in missed
        )
        figures = {each.key: value for each, value in missed}
        raise BudgetExceeded(Failure("budget", message, "compiling", where, figures=figures))


def render(stats: Figures, as_json: bool) -> bytes:
    if as_json:
        return json.dumps(stats).encode()
    shown = {key: "unknown" if value is None else value for key, value in stats.items()}
    return "".join(f"{key}: {value}\n" for key, value in shown.items()).encode()
