"""Runs `hlo-lit releases` on four reported regressions, and compares the ranges that it finds.

It downloads every release, with the CUDA plugins for one case. Name cases to run only those.
"""

import json
import subprocess
import sys
from pathlib import Path

SUITE = Path(__file__).parent.parent / "testsuite"

# The test, a condition in place of its RUN lines, and the first and last bad release.
CASES = {
    "donated-loop-read": ("cpu/buffers/loop_reads_donated_array_in_place", "", "0.7.2", "0.11.0"),
    "high-rank-compile-time": (
        "cpu/regressions/high_rank_transpose_compiles_quickly",
        "--time-limit 20 -- --platform=cpu",
        "0.9.1",
        "0.10.0",
    ),
    "scatter-add-atomic": ("gpu/atomics/f32_scatter_add_is_native", "", "0.10.2", "0.11.0"),
    "dot-square-sum-wrong": (
        "cpu/regressions/dot_then_sum_of_squares_is_right",
        "",
        "0.10.2",
        "0.10.2",
    ),
}


def finds(name: str) -> bool:
    test, condition, *expected = CASES[name]
    command = [str(Path(sys.executable).with_name("hlo-lit")), "releases", "--json"]
    done = subprocess.run(
        [*command, str(SUITE / f"{test}.hlo"), *condition.split()], stdout=subprocess.PIPE
    )
    [report] = json.loads(done.stdout)["subjects"]
    print(f"{name}: bad on {report['bad']} of {len(report['releases'])}; reported {expected}")
    for row in report["releases"]:
        if row["verdict"] == "untested":
            print(f"  {row['release']} is untested: {row['detail'].splitlines()[0]}")
    sys.stdout.flush()
    return bool(report["bad"] == [expected])


if __name__ == "__main__":
    sys.exit(not all([*map(finds, sys.argv[1:] or CASES)]))
