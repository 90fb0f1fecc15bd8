"""Top-k, and CUB's sorts and sums."""

import numpy

from ..._hlo.model import Instruction, Module
from .. import numpy_arrays
from ..numpy_arrays import Array, Operands


def top_k(_: Module, instruction: Instruction, operands: Operands) -> list[Array]:
    """Floats are in their total order, and of equal values the first comes first."""
    k = numpy_arrays.first_array(instruction.shape).sizes[-1]
    largest = instruction.opcode != "topk" or instruction.proto.largest
    order = _order(operands[0], largest)[..., :k]
    return [numpy.take_along_axis(operands[0], order, -1), order]


def _radix_sort(module: Module, call: Instruction, operands: Operands) -> list[Array]:
    """It is stable, sorts rows of memory, and takes the two zeros for equal."""
    shapes = [each.shape for each in module.operands(call)]
    rows = [numpy_arrays.physical(*each) for each in zip(operands, shapes, strict=True)]
    length = rows[0].size // (call.setting("batch_size") or rows[0].size)
    rows = [each.reshape(-1, length if length > 1 else operands[0].shape[-1]) for each in rows]
    keys = numpy.where(rows[0] == 0, numpy.zeros_like(rows[0]), rows[0])
    order = _order(keys, bool(call.setting("descending")))
    return [
        numpy_arrays.logical(numpy.take_along_axis(each, order, -1), shape)
        for each, shape in zip(rows, call.shape.arrays().values(), strict=False)
    ]


def _scan(module: Module, call: Instruction, operands: Operands) -> list[Array]:
    """Sums are the only kind."""
    lengths = [call.setting(f"{a}_length") for a in ("column", "row", "vector")]
    rows = numpy_arrays.physical(operands[0], module.operands(call)[0].shape).reshape(lengths)
    rows = numpy_arrays.widened(rows) if numpy_arrays.holds_floats(rows) else rows
    step = -1 if call.setting("is_reverse") else 1
    sums = rows[:, ::step].cumsum(1)[:, ::step]
    return [numpy_arrays.logical(sums, numpy_arrays.first_array(call.shape))]


def _order(keys: Array, descending: bool) -> Array:
    if numpy_arrays.holds_floats(keys):
        bits = numpy.ascontiguousarray(keys, float).view(numpy.int64)
        keys = numpy.where(bits < 0, bits ^ (2**63 - 1), bits)
    elif keys.dtype.kind not in "iu":
        keys = keys.astype(int)
    return numpy.argsort(~keys if descending else keys, kind="stable")


BY_TARGET = {
    **dict.fromkeys(("TopK", "__gpu$TopK"), top_k),
    **{f"__cub$DeviceRadixSort{each}": _radix_sort for each in ("", "UnassignedScratchSize")},
    **{
        f"xla.gpu.ext.cub_sort_{each}": _radix_sort
        for each in ("keys", "pairs", "unassigned_scratch_size")
    },
    **{f"xla.gpu.ext.cub_scan{each}": _scan for each in ("", "_unassigned_scratch_size")},
}
