"""Prints the memory, the flops and the estimated time on a B200 of each module that it is given.

They are meant to be those of xla/tools/benchmarks/hlo in a checkout of XLA.
"""

import sys
import warnings
from pathlib import Path

from hlo_lit import BudgetExceeded, Compiler, Error
from hlo_lit._base import ranges
from hlo_lit._base.errors import failure_of
from hlo_lit._base.ranges import Figure
from hlo_lit._request import budget

# For a nanosecond, from NVIDIA's data sheet and not from the estimate's own table.
FLOPS = {"f64": 37e3, "f32": 1.1e6, "bf16": 2.25e6, "f16": 2.25e6, "f8": 4.5e6}
BYTES = 7700
TRIPS = 10  # The most for a loop of unknown length.


def figures_of(module: Path | str, *keys: str) -> dict[str, Figure]:
    """A limit that is missed tells its figure, and spares the generation of code."""
    limits = tuple(budget.parse(f"{each}<0") for each in keys)
    try:
        compiler = Compiler(target="b200")
        compiler._client_of(module, stage="hlo", expect=limits, max_trip_count=TRIPS).outputs()
    except BudgetExceeded as missed:
        return {key: ranges.from_json(each) for key, each in failure_of(missed).figures.items()}
    raise AssertionError(f"{module} has negative figures")


def cell(figure: Figure, unit: float) -> str:
    ends = (float(f"{end(figure) / unit:.4g}") for end in (ranges.least, ranges.most))
    return " to ".join(dict.fromkeys(f"{each:,.10g}" for each in ends))


def row(module: Path) -> list[str]:
    rates = {f"{kind}_matmul_flops": rate for kind, rate in FLOPS.items()}
    shown = {"peak_bytes": 2**30, "total_flops": 1e12, "estimated_ns": 1e6}
    found = figures_of(module, *shown, "total_bytes_accessed", *rates)
    multiplying = sum(ranges.most(found[key]) / rate for key, rate in rates.items())
    roofline = max(multiplying, ranges.most(found["total_bytes_accessed"]) / BYTES)
    ratio = ranges.most(found["estimated_ns"]) / roofline
    cells = (cell(found[key], unit) for key, unit in shown.items())
    return [*cells, cell(round(roofline), 1e6), f"{ratio:,.1f}"]


def main(*modules: str) -> None:
    warnings.simplefilter("ignore")
    print("| Module | `peak_bytes`, GiB | TFLOP | Estimate, ms | Roofline, ms | Ratio |")
    print("|---" * 6 + "|")
    for module in map(Path, modules):
        try:
            cells = row(module)
        except Error as error:
            cells = [str(error).removeprefix(f"{module}: ").partition("\n")[0]]
        print(f"| `{module.stem.removeprefix('hlo_')}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
