"""Times the executor of PTX on XLA's kernels, and on the same with ten times the threads.

    python benchmarks/measure_ptx.py [--target T]

An instruction counts once for each thread that executes it. A time is the least CPU time of five
launches, with all the checks of accesses and without the reading of the PTX.
"""

import argparse
import math
import time
import timeit

import numpy

from hlo_lit._client import Client
from hlo_lit._execute import run_job
from hlo_lit._execute.ptx.arguments import DeviceAllocation, DeviceBuffer, LaunchDimensions
from hlo_lit._execute.ptx.module import PtxModule
from hlo_lit._execute.thunks import KernelSequence
from hlo_lit._request import settings
from hlo_lit._resolve import Input, resolve
from hlo_lit.tools._invoke import opt

_MODULE = """HloModule m
sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
ENTRY main {{ x = f32[{rows},1024] parameter(0)  {rest} }}"""
_KERNELS = {
    "tanh": "ROOT y = f32[{rows},1024] tanh(x)",
    "transpose": "ROOT y = f32[1024,{rows}] transpose(x), dimensions={{1,0}}",
    "row sums": "z = f32[] constant(0)  ROOT y = f32[{rows}] reduce(x, z), "
    "dimensions={{1}}, to_apply=sum",
    "matmul": "w = f32[1024,16] parameter(1)  ROOT y = f32[{rows},16] dot(x, w), "
    "lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}",
}


def measure(module: str, target: str) -> tuple[int, int, float]:
    """The threads, instructions and seconds of the module's first kernel."""
    compile_ = opt.with_text(resolve(Input(), settings.parse([f"--target={target}"])), module)
    _, program = Client(compile_).run(run_job.compile_for_gpu)
    work = program.thunks[0].work
    assert isinstance(work, KernelSequence)
    kernel, code, buffers = work.kernels[0], PtxModule(program.ptx), []
    for place, written in zip(kernel.buffers, kernel.written, strict=True):
        allocation = DeviceAllocation(place.size)
        allocation.data.view("f4")[:] = numpy.random.default_rng(0).uniform(-1, 1, place.size // 4)
        allocation.written[:] = True
        buffers.append(DeviceBuffer("", allocation, 0, place.size, written))
    dimensions = LaunchDimensions(*kernel.dimensions)
    arguments = [buffers[each] if isinstance(each, int) else each for each in kernel.arguments]

    def launch() -> int:
        return code.launch(kernel.name, dimensions, arguments)

    executed, seconds = launch(), min(timeit.repeat(launch, timer=time.process_time, number=1))
    return math.prod(dimensions.grid + dimensions.block), executed, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="a100_pcie_80")
    target = parser.parse_args().target
    for name, rest in _KERNELS.items():
        for rows in (512, 5120):
            module = _MODULE.format(rows=rows, rest=rest.format(rows=rows))
            threads, executed, seconds = measure(module, target)
            rate = f"{executed / seconds / 1e6:.0f} million instructions a second"
            print(f"{name:10}{threads:10,} threads {seconds:7.3f} s  {rate}")


if __name__ == "__main__":
    main()
