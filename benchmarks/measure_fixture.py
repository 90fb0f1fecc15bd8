"""Prints the CPU time of a budget and a check with the fixture, and of JAX's deviceless compile."""

import json
import os
import statistics
import warnings
from collections.abc import Callable
from typing import Any

import jax
import psutil
from large_program import step_and_arguments

import hlo_lit
from hlo_lit.testing._pytest.fixture import HloFixture

TARGET, LAYERS, TURNS = "h100_sxm", 3, 3


def cpu_time() -> float:
    """Of this process and of all that it has started, alive or not."""
    ours = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (ours, *ours.children(recursive=True)))


def main() -> None:
    warnings.simplefilter("ignore")
    with hlo_lit.stand_in_devices(TARGET) as devices:
        on_gpu = jax.sharding.SingleDeviceSharding(devices[0])
    step, *arrays = step_and_arguments(LAYERS)
    shapes = jax.eval_shape(lambda: arrays)
    arguments = jax.tree.map(lambda each: each.update(sharding=on_gpu), shapes)

    def by_jax(_hlo: HloFixture) -> None:
        step.trace(*arguments).lower(lowering_platforms=("cuda",)).compile()

    def with_fixture(limit: str, stage: str, checks: str) -> Callable[[HloFixture], None]:
        def test(hlo: HloFixture) -> None:
            hlo.expect(step, *arguments, limits=limit)
            hlo.check(step, *arguments, stage=stage, checks=checks)

        return test

    def seconds(test: Callable[[HloFixture], Any], cache: str = "0") -> float:
        os.environ["HLO_LIT_RESULT_CACHE"] = cache
        jax.clear_caches()  # type: ignore[no-untyped-call,unused-ignore]
        hlo, began = HloFixture(""), cpu_time()
        test(hlo)
        hlo.close()
        return cpu_time() - began

    memory = with_fixture("temp_bytes>0", "hlo", "CHECK: dot")
    spills = with_fixture("spill_bytes>=0", "ptx", "CHECK: mma")
    # Each with the cache's switch, and its aim.
    tests = {
        "A limit on memory and a check of HLO": (memory, "0", 1.1),
        "A limit on spills and a check of PTX": (spills, "0", 1.0),
        "The same of an unchanged model": (spills, "1", 0.3),
    }
    # In turns, so that a change in the machine's load falls on all. The first fills the cache.
    turns = [
        [seconds(by_jax), *(seconds(test, cache) for test, cache, _ in tests.values())]
        for _ in range(1 + TURNS)
    ]
    jaxs, *ours = map(statistics.median, zip(*turns[1:], strict=True))
    print(json.dumps({e: (own, jaxs, tests[e][2]) for e, own in zip(tests, ours, strict=True)}))


if __name__ == "__main__":
    main()
