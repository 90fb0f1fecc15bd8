"""The keys of --stage=stats, and the limits that --expect puts on them."""

import json
import operator
import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from .._base import ranges
from .._base.errors import BudgetExceeded, UsageError, did_you_mean
from .._base.failure import Failure
from .._base.ranges import Figure, Figures

COLLECTIVES = (
    "all-gather",
    "all-reduce",
    "all-to-all",
    "collective-broadcast",
    "collective-permute",
    "ragged-all-to-all",
    "reduce-scatter",
)

TRANSFERS = ("send", "recv")
MATMUL_TYPES = ("f64", "f32", "bf16", "f16", "f8", "f4", "int", "complex")


def keys_of(opcode: str) -> tuple[str, str]:
    return f"{opcode.replace('-', '_')}_count", f"{opcode.replace('-', '_')}_bytes"


# By how far a compile must go to know them.
MODULE_KEYS = ("instructions", "fusions", "copies", *(k for c in COLLECTIVES for k in keys_of(c)))
MEMORY_KEYS = ("temp_bytes", "argument_bytes", "output_bytes", "alias_bytes")
COST_KEYS = ("flops", "bytes_accessed")
HOST_KEYS = tuple(f"host_{each}" for each in MEMORY_KEYS)
TOTAL_KEYS = (
    *(f"total_{each}" for each in (*COST_KEYS, "kernels", "copy_bytes")),
    *(f"total_{key}" for each in (*COLLECTIVES, *TRANSFERS) for key in keys_of(each)),
)
MATMUL_KEYS = tuple(f"{each}_matmul_flops" for each in MATMUL_TYPES)
PRECISION_KEYS = ("tf32_matmul_flops", "highest_matmul_flops")
CALLBACK_KEYS = ("host_callbacks", "total_host_callbacks")
KERNEL_KEYS = ("kernels", "total_kernels")
GPU_KEYS = ("registers", "spill_bytes", "shared_bytes")

# These have always been printed, in this order. Tests rely on it, so other keys follow them.
FIRST_KEYS = (*MEMORY_KEYS, *COST_KEYS, "kernels", *GPU_KEYS, *MODULE_KEYS)
# Generated checks allow no line that they lack, so as text these are printed only on request.
_ON_REQUEST = (*PRECISION_KEYS, *CALLBACK_KEYS)
ALL_KEYS = ON_NVIDIA = (
    *FIRST_KEYS,
    *("peak_bytes", "spare_bytes", *HOST_KEYS),
    *(*TOTAL_KEYS, *MATMUL_KEYS, "involuntary_remats", "estimated_ns"),
    *_ON_REQUEST,
)
# A buffer is shared over time, and XLA's static costs and plain count take in whole computations.
UNSCOPED = (
    *(*MEMORY_KEYS, *HOST_KEYS, *COST_KEYS),
    *("peak_bytes", "spare_bytes", "instructions", "involuntary_remats"),
)
ON_GPUS = tuple(each for each in ON_NVIDIA if each != "estimated_ns")
ON_CPUS = tuple(each for each in ON_GPUS if each not in (*GPU_KEYS, "spare_bytes"))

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
    rf"\s*(\w+)\s*({'|'.join(_OPERATORS)})\s*(-?[0-9]{{1,30}})(?:\.([0-9]{{1,30}}))?"
    r"\s*+(KiB|MiB|GiB|)\s*",
    re.ASCII,
)


class Expectation(NamedTuple):
    key: str
    comparison: str
    limit: int

    def __str__(self) -> str:
        return f"{self.key}{self.comparison}{self.limit}"

    def holds(self, figure: Figure) -> bool:
        """On the whole of its range. None holds on an unknown figure."""
        if ranges.is_unknown(figure):
            return False
        return all(self._on_each(figure))

    def is_broken(self, figure: Figure) -> bool:
        """On the whole of its range."""
        return not any(self._on_each(figure))

    def _on_each(self, figure: Figure) -> list[bool]:
        least, most = ranges.least(figure), ranges.most(figure)
        nearest = min(max(least, self.limit), most)
        return [_OPERATORS[self.comparison](each, self.limit) for each in (least, nearest, most)]


def parse(text: str) -> Expectation:
    found = _FORM.fullmatch(text)
    if not found:
        # An unquoted < or > is a redirection, and leaves us only the key.
        raise UsageError(f"--expect={text}: write a comparison in quotes, as in 'temp_bytes<=4096'")
    key, comparison, whole, fraction, unit = found.groups("")
    check_key(key, f"--expect={text}")
    limit, rest = divmod(int(whole + fraction) * _UNITS[unit], 10 ** len(fraction))
    if rest and comparison in ("==", "!="):
        raise UsageError(f"--expect={text}: that is no whole number, as figures are; use <= or >=")
    # Of the two whole numbers around it, the one with which the same figures pass.
    return Expectation(key, comparison, limit + bool(rest and comparison in ("<", ">=")))


def parse_size(text: str) -> int:
    found = _FORM.fullmatch(f"size<={text}")
    if not found or "-" in text:
        raise ValueError("give a number of bytes, such as 4096 or 1.5GiB")
    return parse(f"temp_bytes<={text}").limit


def check_key(key: str, argument: str) -> None:
    if key not in ALL_KEYS:
        hint = did_you_mean(key, ALL_KEYS)
        raise UsageError(f"{argument}: there is no key '{key}'{hint}; see --stage=stats --json")


def enforce(
    expectations: Iterable[Expectation],
    stats: Figures,
    where: str,
    explain: Callable[[str], list[str]] = lambda _: [],
) -> None:
    """`explain` gives lines on what makes up a key's figure."""
    missed = [each for each in expectations if not each.holds(stats[each.key])]
    if missed:
        message = f"\n{where}: ".join(
            f"expected {each}, but {each.key} is {stats[each.key]}" for each in missed
        )
        broken = (each.key for each in missed if each.is_broken(stats[each.key]))
        figures = {key: ranges.to_json(stats[key]) for key in broken}
        explanations = dict.fromkeys(tuple(explain(each.key)) for each in missed)
        message += "".join(f"\n  {line}" for lines in explanations for line in lines)
        error = BudgetExceeded(Failure("budget", message, "compiling", where, figures=figures))
        error.figures = stats
        raise error


def render(stats: Figures, as_json: bool, named: Collection[str] = ()) -> bytes:
    if as_json:
        return json.dumps(stats, default=ranges.published).encode()
    return "".join(
        f"{key}: {value}\n"
        for key, value in stats.items()
        # `CHECK: temp_bytes: 0` must not come to pass on `host_temp_bytes: 0`.
        if value != 0 or key not in (*HOST_KEYS, *MATMUL_KEYS)
        if key in named or key not in _ON_REQUEST
    ).encode()
