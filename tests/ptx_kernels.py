"""Small kernels in PTX, and a way to run them on NumPy's arrays."""

import re

import numpy

from hlo_lit._execute.ptx.arguments import DeviceAllocation, DeviceBuffer, LaunchDimensions
from hlo_lit._execute.ptx.module import PtxModule

# It leaves the thread's number in %t, the pointers in %in and %out, and the thread's own words in
# %my_in and %my_out. `body` starts on the line FIRST_LINE.
_KERNEL = """\
.version 8.7
.target sm_90a
.address_size 64
{declarations}
.visible .entry k(.param .u64 in, .param .u64 out)
{{
.reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<40>, %t;
.reg .b64 %d<9>, %in, %out, %my_in, %my_out;
ld.param.u64 %in, [in]; ld.param.u64 %out, [out];
mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x; mad.lo.u32 %t, %r0, %r1, %r2;
mad.wide.u32 %my_in, %t, 4, %in; mad.wide.u32 %my_out, %t, 4, %out;
{body}
ret;
}}
"""
FIRST_LINE = 12


def kernel(body, declarations=""):
    return _KERNEL.format(body=body.strip(), declarations=declarations)


def buffer_of(values, name="input"):
    data = numpy.ascontiguousarray(values).reshape(-1).view("u1")
    allocation = DeviceAllocation(len(data))
    allocation.data[:], allocation.written[:] = data, True
    return DeviceBuffer(name, allocation, 0, len(data), writable=False)


def launch(text, values=None, threads=64, blocks=1, out=None, dtype="u4", shared=0, in_use=()):
    """The output, of which `out` is the size in bytes or the first values."""
    count = threads * blocks
    if values is None:
        values = numpy.arange(count, dtype="u4")
    if isinstance(out, numpy.ndarray):
        output = buffer_of(out, "output")._replace(writable=True)
    else:
        output = DeviceBuffer("output", DeviceAllocation(out or 4 * count), 0, out or 4 * count)
    given = buffer_of(values) if isinstance(values, numpy.ndarray) else values
    dimensions = LaunchDimensions((blocks, 1, 1), (threads, 1, 1), shared)
    PtxModule(text).launch("k", dimensions, [given, output], in_use)
    return output.allocation.data.view(dtype)


FRACTIONS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}


def bits_in(kind):
    return 32 if kind.endswith("x2") else int((re.findall(r"\d+", kind) or [32])[0])


def drawn(kind, rng):
    """Bits, with many of the values at which instructions go wrong."""
    width = bits_in(kind)
    if kind.endswith("x2"):
        return drawn(kind[:-2], rng) << 16 | drawn(kind[:-2], rng)
    if kind in FRACTIONS:
        fraction = FRACTIONS[kind]
        top = (1 << width - 1 - fraction) - 1
        near_one = [min(max(top // 2 + rng.randint(-a, a), 0), top) for a in (1, 2, 3, 12, 30, 70)]
        cut = rng.randrange(fraction)
        digits = rng.choice([0, rng.getrandbits(fraction), rng.getrandbits(fraction) >> cut << cut])
        return (
            rng.getrandbits(1) << width - 1
            | rng.choice([0, 1, top - 1, top, *near_one]) << fraction
            | digits
        )
    if kind == "count":
        return rng.randrange(70)
    edges = [0, 1, (1 << width) - 1, 1 << width - 1, (1 << width - 1) - 1]
    return rng.choice(
        [rng.choice(edges), rng.getrandbits(width), rng.getrandbits(rng.randint(1, width))]
    )
