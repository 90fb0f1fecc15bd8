"""Whole modules. Each has only a few kinds of operation, so that they often meet each other."""

import itertools
import math
import random
from collections.abc import Sequence

from hlo_lit._hlo import editing
from hlo_lit._hlo.model import Computation, Module

from . import control, elements, elementwise, movement, reductions, routines
from .builder import Builder, Operation, Style

# By words that the names of passes use too.
ELEMENTWISE: dict[str, Operation] = {
    "add": elementwise.one_of("add", "add", "subtract"),
    "multiply": elementwise.one_of("multiply"),
    "maximum": elementwise.one_of("maximum", "minimum"),
    "divide": elementwise.divide,
    "bitwise": elementwise.one_of("and", "or", "xor", "not", "shift-left", "shift-right-logical"),
    "wrap": elementwise.wrap_around,
    "precision": elementwise.reduce_precision,
    "complex": elementwise.complex_parts,
    "map": elementwise.mapped,
    "comparison": elementwise.compare,
    "select": elementwise.select,
    "clamp": elementwise.clamp,
    "convert": elementwise.convert,
    "epilogue": elementwise.epilogue,
    "bitcast": elementwise.bitcast_convert,
    "barrier": control.barrier,
}
# They take few types and shapes, and some have no reference.
ROUTINES: dict[str, Operation] = {
    "fft": routines.fft,
    "triangular-solve": routines.solve,
    "batchnorm": routines.batch_norm,
    "rng": routines.random_numbers,
    "ragged-dot": routines.ragged_dot,
    "scaled-dot": routines.scaled_dot,
    "shuffle": movement.shuffle,
    "dynamic-padder": movement.dynamic_size,
    "scan": reductions.scan,
}
OPERATIONS: dict[str, Operation] = {
    **ELEMENTWISE,
    **ROUTINES,
    "elementary": elementwise.any_opcode,
    "broadcast": movement.broadcast,
    "reshape": movement.reshape,
    "transpose": movement.transpose,
    "reverse": movement.reverse,
    "slice": movement.slice_,
    "pad": movement.pad,
    "concatenate": movement.concatenate,
    "dynamic-slice": movement.dynamic_slice,
    "dynamic-update-slice": movement.dynamic_update_slice,
    "in-place": movement.update_from_itself,
    "gather": movement.gather,
    "scatter": movement.scatter,
    "reduce": reductions.reduce,
    "variadic": reductions.reduce_together,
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
    "collective-broadcast": control.rooted,
    "ragged-all-to-all": control.ragged_all_to_all,
    "replica-id": control.own_slice,
}
# With this name a module gets JAX's defaults, under which maximum and minimum keep a NaN.
NAME = "jit_hunt"

_TYPES = (*["f32"] * 10, *["s32"] * 6, *elements.FLOATS, "bf16", *elements.INTEGERS, "pred")
_INDEX_TYPES = (*["s32"] * 10, "u32", "s64", "s8", "u8")
# The extents of dimensions, and the most elements in an array.
_SCALES = (
    *[((1, 2, 2, 3, 4, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16), 300)] * 28,
    *[((1, 2, 4, 8, 16, 16, 17, 24, 32, 33, 64), 2_500)] * 10,
    *[((0, 1, 2, 3, 4, 8, 100, 128, 129, 256, 1025, 4096), 20_000)] * 2,
    ((1, 2, 3, 8, 31, 64, 130, 512, 1000, 33_000), 300_000),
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
    type_ = rng.choice(elements.computable() if rng.random() < 0.15 else _TYPES)
    b.grow(b.parameter(type_, sizes), rng.randint(2, 7))
    return finished(b, {"replica_count": str(replicas)} if replicas > 1 else {}, [])


def finished(b: Builder, attributes: dict[str, str], earlier: list[Computation]) -> Module:
    """The module whose entry returns each result that nothing reads. It may also return one that
    is read, an argument, or the same one twice."""
    read = {name for each in b.instructions for name in each.operands}
    results = list(dict.fromkeys([*(v for v in b.values if v.name not in read), b.values[-1]]))
    results += (b.rng.choice(b.values) for _ in range(b.rng.choice((0, 0, 0, 0, 1, 2))))
    b.rng.shuffle(results)
    b.finish(results[0] if len(results) == 1 else b.pack(results))
    module = Module(NAME, attributes, [*earlier, *b.style.computations])
    editing.set_entry(module, module.computations[-1])
    return module
