"""Holds estimated_ns to the times of matmuls that XLA's authors measured on a B200.

The argument is xla/service/gpu/model/default_matmul_perf_table.txtpb in a checkout of XLA.
"""

import random
import re
import statistics
import sys
from pathlib import Path

from compile_benchmarks import figures_of

from hlo_lit._base import ranges

SAMPLE = 100
MODULE = """ENTRY e {{
  x = {0}[{b},{m},{k}] parameter(0)
  y = {1}[{b},{n},{k}] parameter(1)
  ROOT z = {2}[{b},{m},{n}] dot(x, y), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
    lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}
}}"""


def measured(table: str) -> list[tuple[str, float]]:
    """Each module, with its nanoseconds."""
    own, found = table.partition('key: "sm_100_B200"')[2].partition("\n  key:")[0], []
    for entry in own.split("  entries {")[1:]:
        b, m, n, k = map(int, re.findall(r"\b[bmnk]: (\d+)", entry))
        for *types, rate in re.findall(r'"(\w+?)x(\w+)->(\w+)" value: (\d+)', entry):
            found.append(
                (MODULE.format(*types, b=b, m=m, n=n, k=k), 2e9 * b * m * n * k / int(rate))
            )
    return found


def main(table: str) -> None:
    sample = random.Random(0).sample(measured(Path(table).read_text()), SAMPLE)
    times = [time for _, time in sample]
    estimates = [ranges.least(figures_of(e, "estimated_ns")["estimated_ns"]) for e, _ in sample]
    ratios = sorted(ours / its for ours, its in zip(estimates, times, strict=True))
    print(f"estimate over measurement: {ratios[0]:.2f} to {ratios[-1]:.2f}", end=", ")
    print(f"median {statistics.median(ratios):.2f}")
    pairs = [(a, b) for a in range(SAMPLE) for b in range(SAMPLE) if times[a] * 1.2 < times[b]]
    agreeing = sum(estimates[a] < estimates[b] for a, b in pairs)
    print(f"of {len(pairs)} pairs that differ by a fifth, {agreeing} are in the same order")


if __name__ == "__main__":
    main(*sys.argv[1:])
