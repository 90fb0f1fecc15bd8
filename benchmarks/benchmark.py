"""Measures hlo-lit's overhead, each figure beside its baseline. See docs/internals/speed.md."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import measure_commands
import measure_suite
from costs import BIN, CPU_JAX, Row, cost
from xlas_time import floor

SCRIPTS = Path(__file__).absolute().parent
SUITE = SCRIPTS.parent / "testsuite"

JAX_SCRIPT = """
import sys
sys.modules["jax_plugins"] = None  # Loading our GPU plugins would slow the baseline.
import jax
x = jax.ShapeDtypeStruct((64,), "float32")
lowered = jax.jit(lambda x, y: jax.numpy.tanh(x * y + x)).lower(x, x)
print(lowered.as_text("hlo") if {lower_only} else lowered.compile().as_text())
"""
LIT_CONFIG = "from hlo_lit.testing import configure\nconfigure(config, lit_config, __file__)\n"


def main() -> None:
    groups = {
        each.__name__: each for each in (start, suite, runners, large, fixture, growth, commands)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=groups, action="append")
    parser.add_argument("--soak", type=int, metavar="N", help="instead, look for flaky verdicts")
    options = parser.parse_args()
    os.environ.pop("XLA_FLAGS", None)
    os.environ["HLO_LIT_RESULT_CACHE"] = "0"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if options.soak:
            sys.exit(soak(options.soak))
        print("| Work | Ours | Baseline | Ratio | At most | |\n|---|---|---|---|---|---|")
        for name in options.only or groups:
            for row in groups[name]():
                print(row, flush=True)


def start() -> Iterator[Row]:
    cost([sys.executable, "-c", JAX_SCRIPT.format(lower_only=True)], CPU_JAX, output="small.hlo")
    command: list[str | Path] = [BIN / "hlo-opt", "small.hlo", "--platform=cpu"]
    cost(command)
    # In turns, so that a change in the machine's load falls on all three.
    turns = [
        (
            cost([sys.executable, "-c", JAX_SCRIPT.format(lower_only=False)], CPU_JAX).wall,
            cost(command).wall,
            cost(command, {"HLO_LIT_CACHE_DIR": f"cache-{turn}"}).wall,
        )
        for turn in range(9)
    ]
    baseline, usual, first = map(statistics.median, zip(*turns, strict=True))
    yield Row("One cold `hlo-opt`, against a JAX script", usual, baseline, "s", 0.1)
    yield Row("The same with no cache", first, baseline, "s", 1)


def suite() -> Iterator[Row | str]:
    return measure_suite.rows()


def runners() -> Iterator[Row]:
    lit = cost([BIN / "lit", "-j2", "--order=lexical", SUITE])
    pytest = cost([BIN / "pytest", "-n2", "-p", "no:cacheprovider", SUITE])
    alone = cost([BIN / "lit", "-j1", "--order=lexical", SUITE])
    yield Row("`pytest -n 2`, against lit with 2 workers", pytest.wall, lit.wall, "s", 1.15)
    yield Row("Two workers, against one", lit.wall, alone.wall, "s", 1 / 1.6)


def commands() -> Iterator[str]:
    return measure_commands.rows()


def large() -> Iterator[Row]:
    return measure_commands.stages()


def fixture() -> Iterator[Row]:
    """A budget and a check of one training step, against JAX's own compile with no device."""
    cost([sys.executable, SCRIPTS / "measure_fixture.py"], CPU_JAX, output="fixture.json")
    for work, (ours, jaxs, aim) in json.loads(Path("fixture.json").read_text()).items():
        yield Row(f"{work}, against JAX", ours, jaxs, "s", aim)


def growth() -> Iterator[Row]:
    def chain(length: int, opcode: str = "tanh") -> str:
        body = (f"  v{at + 1} = f32[8] {opcode}(v{at})\n" for at in range(length))
        return f"ENTRY e {{\n  v0 = f32[8] parameter(0)\n{''.join(body)}}}\n"

    def sections(count: int) -> float:
        Path("split.hlo").write_text("// -----\n".join([chain(4)] * count))
        return overhead(["split.hlo", "--platform=cpu", "--split-input-file"])

    def instructions(count: int) -> float:
        # XLA makes short work of these, so that its time does not drown ours.
        Path("long.hlo").write_text(chain(count, "negate"))
        return overhead(["long.hlo", "--platform=cpu"])

    def overhead(arguments: list[str]) -> float:
        ours = min(cost([BIN / "hlo-opt", *arguments]).cpu for _ in range(3))
        return ours - min(floor(arguments).warm for _ in range(3))

    def tests(count: int) -> float:
        (folder := Path(f"tests-{count}")).mkdir()
        (folder / "lit.cfg.py").write_text(LIT_CONFIG)
        header = "// RUN: hlo-opt %s --platform=cpu | FileCheck %s\n// CHECK: fusion(\n"
        for number in range(count):
            (folder / f"{number}.hlo").write_text(header + chain(4))
        xla = floor([str(folder / "0.hlo"), "--platform=cpu"]).warm
        return cost([BIN / "lit", "-j2", folder]).cpu - count * xla

    sizes: dict[Callable[[int], float], int] = {sections: 20, tests: 30, instructions: 2000}
    for measure, usual in sizes.items():
        work = f"Overhead of {10 * usual:,} {measure.__name__}, against {usual:,}"
        yield Row(work, measure(10 * usual), measure(usual), "s", 11)


def soak(runs: int) -> str | None:
    """Run the suite in shuffled order, with three workers to each core."""
    verdicts: dict[str, set[str]] = {}
    jobs = f"-j{3 * (os.cpu_count() or 1)}"
    for run in range(runs):
        subprocess.run(
            [BIN / "lit", "-sq", jobs, "--order=random", "-o", "results.json", SUITE],
            stderr=subprocess.DEVNULL,
        )
        for each in json.loads(Path("results.json").read_text())["tests"]:
            verdicts.setdefault(each["name"], set()).add(each["code"])
        flaky = [name for name, codes in verdicts.items() if len(codes) > 1]
        print(f"After {run + 1} runs of {len(verdicts)} tests, {len(flaky)} are flaky", flush=True)
    return "\n".join(flaky) or None


if __name__ == "__main__":
    main()
