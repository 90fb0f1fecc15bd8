"""Whole modules. Each has only a few kinds of operation, so that they often meet each other."""

import itertools
import math
import random
from collections.abc import Sequence

from hlo_lit._hlo import editing
from hlo_lit._hlo.model import Computation, Module

from . import control, elementwise, movement, reductions
from .builder import Builder, Operation, Style

# By words that the names of passes use too.
ELEMENTWISE: dict[str, Operation] = {
    "elementary": elementwise.unary,
    "add": elementwise.binary("add", "add", "subtract"),
    "multiply": elementwise.binary("multiply"),
    "maximum": elementwise.binary("maximum", "minimum"),
    "divide": elementwise.divide,
    "bitwise": elementwise.bitwise,
    "comparison": elementwise.compare,
    "select": elementwise.select,
    "clamp": elementwise.clamp,
    "convert": elementwise.convert,
    "epilogue": elementwise.epilogue,
    "bitcast": elementwise.bitcast_convert,
    "barrier": control.barrier,
}
OPERATIONS: dict[str, Operation] = {
    **ELEMENTWISE,
    "broadcast": movement.broadcast,
    "reshape": movement.reshape,
    "transpose": movement.transpose,
    "reverse": movement.reverse,
    "slice": movement.slice_,
    "pad": movement.pad,
    "concatenate": movement.concatenate,
    "dynamic-slice": movement.dynamic_slice,
    "dynamic-update-slice": movement.dynamic_update_slice,
    "gather": movement.gather,
    "scatter": movement.scatter,
    "reduce": reductions.reduce,
    "argmax": reductions.argmax,
    "reduce-window": reductions.reduce_window,
    "select-and-scatter": reductions.select_and_scatter,
    "sort": reductions.sort,
    "topk": reductions.topk,
    "dot": reductions.dot,
    "conv": reductions.convolution,
    "while": control.loop,
    "conditional": control.conditional,
    "call": control.call,
}
COLLECTIVES: dict[str, Operation] = {
    "all-reduce": control.all_reduce,
    "all-gather": control.all_gather,
    "all-to-all": control.all_to_all,
    "collective-permute": control.collective_permute,
    "replica-id": control.own_slice,
}
# With this name a module gets JAX's defaults, under which maximum and minimum keep a NaN.
NAME = "jit_hunt"

_TYPES = (*["f32"] * 10, *["s32"] * 6, *elementwise.FLOATS, "bf16", *elementwise.INTEGERS, "pred")
_INDEX_TYPES = (*["s32"] * 10, "u32", "s64", "s8", "u8")
# The extents of dimensions, and the most elements in an array.
_SCALES = (
    *[((1, 2, 2, 3, 4, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16), 300)] * 14,
    *[((1, 2, 4, 8, 16, 16, 17, 24, 32, 33, 64), 2_500)] * 5,
    ((0, 1, 2, 3, 4, 8, 100, 128, 129, 256, 1025, 4096), 20_000),
)


def style(rng: random.Random, kinds: Sequence[str], replicas: int, number: int) -> Style:
    """`number` keeps new names apart from those of the module's ancestors."""
    extents, most = rng.choice(_SCALES)
    operations = [(OPERATIONS | COLLECTIVES)[each] for each in kinds]
    index_type, numbers = rng.choice(_INDEX_TYPES), itertools.count(number)
    return Style(rng, operations, rng.sample(extents, 3), most, index_type, replicas, [], numbers)


def generate(rng: random.Random, kinds: Sequence[str], replicas: int) -> Module:
    b = Builder(style(rng, kinds, replicas, 0))
    sizes = [b.extent() for _ in range(rng.choice((1, 2, 2, 2, 3, 3, 4)))]
    while math.prod(filter(None, sizes)) > b.style.most_elements:
        sizes.pop()
    b.grow(b.parameter(rng.choice(_TYPES), sizes), rng.randint(2, 7))
    return finished(b, {"replica_count": str(replicas)} if replicas > 1 else {}, [])


def finished(b: Builder, attributes: dict[str, str], earlier: list[Computation]) -> Module:
    """The module whose entry returns each result that nothing reads."""
    read = {name for each in b.instructions for name in each.operands}
    results = list(dict.fromkeys([*(v for v in b.values if v.name not in read), b.values[-1]]))
    b.finish(results[0] if len(results) == 1 else b.pack(results))
    module = Module(NAME, attributes, [*earlier, *b.style.computations])
    editing.set_entry(module, module.computations[-1])
    return module
