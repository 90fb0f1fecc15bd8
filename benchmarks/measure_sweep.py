"""Holds a sweep of 12 settings to the same compiles made one at a time, in one run.

Exits with 1 if the sweep takes over a tenth more CPU time than they do, or leaves over a tenth of
the cores idle. Only the first means anything on a busy machine. An argument sets the layers.
"""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
from large_program import step_and_arguments
from measure_fixture import cpu_time

import hlo_lit
from hlo_lit._base import host

TARGETS, MESHES = ["a100_sxm_80", "h100_sxm", "b200"], [2, 4]
FLAGS: list[dict[str, Any]] = [{}, {"xla_gpu_enable_latency_hiding_scheduler": True}]


def timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """Its result, its CPU time and its wall-clock time."""
    cpu, wall = cpu_time(), time.monotonic()
    return work(), cpu_time() - cpu, time.monotonic() - wall


def main() -> int:
    warnings.simplefilter("ignore")
    step, *arrays = step_and_arguments(int(sys.argv[1]) if sys.argv[1:] else 1)
    *state, batch = jax.eval_shape(lambda: arrays)

    def lower(target: str, mesh: int) -> Any:
        axes = jax.sharding.AbstractMesh((mesh,), ("data",), (jax.sharding.AxisType.Auto,))
        split = jax.NamedSharding(axes, jax.P("data"))  # type: ignore[no-untyped-call,unused-ignore]
        return hlo_lit.lower(step, *state, batch.update(sharding=split), target=target)

    # Neither side pays for imports, for a self-test or for the start of a warm parent.
    for target in TARGETS:
        hlo_lit.Compiler().stats(hlo_lit.lower(jax.numpy.sin, batch, target=target))
    lower(TARGETS[0], MESHES[0])

    modules, lowering, _ = timed(lambda: [lower(each, mesh) for each in TARGETS for mesh in MESHES])
    alone, compiles, serial = timed(
        lambda: [hlo_lit.Compiler(flags=flags).stats(each) for each in modules for flags in FLAGS]
    )
    grid: dict[str, list[Any]] = {"target": TARGETS, "mesh": MESHES, "flags": FLAGS}
    table, cpu, wall = timed(lambda: hlo_lit.sweep(lower, grid))
    assert [each.figures for each in table.rows] == alone
    cores = min(host.cores(), len(alone))
    print(table, end="\n\n")
    print(f"{len(alone)} compiles, one at a time: {compiles:.1f} s of CPU time in {serial:.1f} s")
    print(f"JAX's {len(modules)} lowerings: {lowering:.1f} s of CPU time")
    print(f"The sweep, with its lowerings: {cpu:.1f} s of CPU time in {wall:.1f} s")
    print(f"Its CPU time over that of the compiles alone: {cpu / compiles:.2f}")
    print(
        f"Its CPU time over that of the compiles and lowerings: {cpu / (compiles + lowering):.2f}"
    )
    print(f"Cores kept busy: {cpu / wall:.2f} of {cores}")
    return int(cpu > 1.1 * compiles or cpu / wall < 0.9 * cores)


if __name__ == "__main__":
    sys.exit(main())
