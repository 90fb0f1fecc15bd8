"""Each command through each interface, on a small and a large input, beside XLA's own time."""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from costs import BIN, CPU_JAX, Cost, Row, cost
from xlas_time import floor, floor_of_run

_HERE = Path(__file__).absolute().parent
_STEPS = {"small": 1, "large": 16}
_OTHER_RELEASE = "0.12.1"

# The gradient of a convolution and an unrolled GRU, which no other measure compiles.
_PROGRAM = """
import sys, jax, jax.numpy as jnp

def loss(weights, x):
    kernel, gates, candidate = weights
    x = jax.nn.relu(jax.lax.conv(x, kernel, (1,), "SAME"))
    h = jnp.zeros(x.shape[:2])
    for t in range(x.shape[2]):
        keep, reset = jnp.split(jax.nn.sigmoid(jnp.hstack([x[..., t], h]) @ gates), 2, axis=1)
        h = keep * h + (1 - keep) * jnp.tanh(jnp.hstack([x[..., t], reset * h]) @ candidate)
    return jax.nn.logsumexp(h, axis=1).mean()

weights = jnp.zeros((16, 4, 3)), jnp.zeros((32, 32)), jnp.zeros((32, 16))
step = lambda *given: [each.ravel() for each in jax.grad(loss)(*given)]
lowered = jax.jit(step).lower(weights, jnp.zeros((8, 4, int(sys.argv[1]))))
print(lowered.as_text("hlo", debug_info=True))
"""
_API = """
import sys, hlo_lit
compiler, module = hlo_lit.Compiler("cpu"), open(sys.argv[1]).read()
for _ in range(int(sys.argv[2])):
    compiler.{call}(module)
"""


def rows(turns: int = 3) -> Iterator[str]:
    """A row has the CPU time, and its ratio to XLA's, for each input."""
    columns = [dict(_commands(name, turns)) for name in _STEPS]
    lines = (Path(f"{name}.hlo").read_text().count("\n") for name in _STEPS)
    yield "| Work | {:,} lines | {:,} lines |\n|---|---|---|".format(*lines)
    for work in columns[0]:
        cells = (f"{ours:.2f} s, {ours / xla:.1f}" for ours, xla in (e[work] for e in columns))
        yield f"| {work} | {' | '.join(cells)} |"


def _commands(name: str, turns: int) -> Iterator[tuple[str, tuple[float, float]]]:
    module, cpu = f"{name}.hlo", "--platform=cpu"
    cost([sys.executable, "-c", _PROGRAM, str(_STEPS[name])], CPU_JAX, output=module)

    def spent(program: str, *words: str, status: int = 0) -> float:
        return _median([BIN / program, *words], turns, status).cpu

    def api(call: str, times: int) -> float:
        return spent("python", "-c", _API.format(call=call), module, str(times))

    single, passes, whole = (
        floor([module, cpu, each]).warm
        for each in ("--passes=algsimp", "--stage=hlo", "--stage=llvm")
    )
    yield "XLA's passes", (passes, passes)
    yield "XLA's passes and backend", (whole, whole)
    yield "`hlo-opt`", (spent("hlo-opt", module, cpu), passes)
    yield "`hlo-opt --passes`", (spent("hlo-opt", module, cpu, "--passes=algsimp"), single)
    yield "`hlo-opt --stage=stats`", (spent("hlo-opt", module, cpu, "--stage=stats"), whole)
    yield "`hlo-opt --explain`", (spent("hlo-opt", module, cpu, "--explain=kernels"), whole)
    first = api("compile", 1)
    yield "A script with `Compiler.compile`", (first, passes)
    yield "Each further call", ((api("compile", 4) - first) / 3, passes)

    test = f"{name}-suite/test.hlo"
    cost([BIN / "hlo-lit", "init", f"{name}-suite"])
    yield "`new`", (spent("hlo-lit", "new", module, "-o", test, "--force", "--", cpu), passes)
    yield "`update`", (spent("hlo-lit", "update", test), passes)
    yield "`audit`", (spent("hlo-lit", "audit", "--no-warnings", test), passes)
    yield "That test under lit", (spent("lit", test), passes)
    yield "That test under pytest", (spent("pytest", "-pno:hypothesispytest", test), passes)

    other = "--xla_disable_hlo_passes=cse"
    both = whole + floor([module, cpu, other, "--stage=llvm"]).warm
    yield "`diff`", (spent("hlo-lit", "diff", module, "--", cpu, "--new", other, status=1), both)
    yield "`explore`", (spent("hlo-lit", "explore", module, "-o", "p.html", "--", cpu), whole)
    yield "`run`", (spent("hlo-lit", "run", module), floor_of_run([module]).warm)

    # These search, so each is set against one of the compiles that it makes many of.
    fault = module, "--expect=copies==0", "-j1"
    yield "`blame`", (spent("hlo-lit", "blame", *fault, "--", cpu), whole)
    yield "`reduce`", (spent("hlo-lit", "reduce", *fault, "-or.hlo", "--force", "--", cpu), whole)
    yield "`coverage`", (spent("hlo-lit", "coverage", test, "--only=cpu", "-j1"), passes)

    # The first call fetches the release, which the median then leaves out.
    older = f"--from={_OTHER_RELEASE}", f"--to={_OTHER_RELEASE}"
    yield "`releases`, for one", (spent("hlo-lit", "releases", test, *older), passes)
    yield "`upgrade`", (spent("hlo-lit", "upgrade", test, older[1]), 2 * whole)

    program = sys.executable, "-c", f"{_PROGRAM}lowered.compile()", str(_STEPS[name])
    captured = spent("hlo-lit", "capture", "-oc", "--", *program)
    yield "`capture`, against its program alone", (captured, _median([*program], turns).cpu)


def stages(turns: int = 3, platforms: tuple[str, ...] = ("cpu", "cuda")) -> Iterator[Row]:
    # In another process, since those that we start inherit our peak memory.
    cost([sys.executable, _HERE / "large_program.py", "7000"], CPU_JAX, output="step.hlo")
    for platform in platforms:
        arguments = ["step.hlo", f"--platform={platform}"]
        passes, both = floor(arguments), floor([*arguments, "--stage=llvm"])
        for stage in ("hlo", "hlo-backend", "llvm", "asm" if platform == "cpu" else "ptx", "stats"):
            xla = passes if stage == "hlo" else both
            ours = _median([BIN / "hlo-opt", *arguments, f"--stage={stage}"], turns)
            yield Row(f"7,000 lines to {platform} `{stage}`", ours.cpu, xla.warm, "s", 1.1)
            yield Row("Its peak memory", ours.peak, xla.peak, "MiB", 1.2)


def _median(command: list[str | Path], turns: int, status: int = 0) -> Cost:
    costs = [cost(command, status=status) for _ in range(turns)]
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--stages", metavar="PLATFORM", help="instead, each stage of 7,000 lines")
    options = parser.parse_args()
    os.environ.update(CPU_JAX, HLO_LIT_RESULT_CACHE="0")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        found = stages(options.turns, (options.stages,)) if options.stages else rows(options.turns)
        for row in found:
            print(row, flush=True)
