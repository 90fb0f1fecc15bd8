"""cuDNN's convolutions. A call's window and dimensions describe the forward one, in all three."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy

from ..._hlo.model import Instruction, Module
from .. import numpy_arrays
from ..numpy_arrays import Array, Operands
from .cublas import gpu_config
from .errors import Lacking

# Which of the input, the kernel and the output a call computes from the other two.
COMPUTED = {
    "__cudnn$convBackwardInput": 0,
    "__cudnn$convBackwardFilter": 1,
    "__cudnn$convForward": 2,
    "__cudnn$convBiasActivationForward": 2,
}
# Batch, group, input and output feature, and place, at one offset of the kernel.
_SUBSCRIPTS = ("bgip", "goi", "bgop")

_ACTIVATIONS: dict[str, Callable[[Array, float], Array]] = {
    "kNone": lambda x, _: x,
    "kRelu": lambda x, _: numpy.maximum(x, 0),
    "kRelu6": lambda x, _: numpy.clip(x, 0, 6),
    "kElu": lambda x, _: numpy.where(x > 0, x, numpy.expm1(x)),
    "kLeakyRelu": lambda x, slope: numpy.where(x > 0, x, slope * x),
}


def convolution(_: Module, call: Instruction, operands: Operands) -> list[Array]:
    """activation(scale * convolution + side_scale * side_input + bias)."""
    config = gpu_config(call, "cudnn_conv_backend_config")
    if (mode := config.get("activation_mode", "kNone")) not in _ACTIVATIONS:
        raise Lacking(f"{call.name} has the activation {mode}, which we cannot evaluate")
    output = numpy_arrays.first_array(call.shape)
    if len(output.sizes) != 2 + len(call.proto.window.dimensions):
        raise Lacking(f"{call.name} packs its features in vectors, which we cannot evaluate")
    first, second, *rest = map(numpy_arrays.widened, operands)
    result = float(config.get("conv_result_scale", 0)) * _convolve(
        call, first, second, output.sizes
    )
    if rest:
        features = call.proto.convolution_dimension_numbers.output_feature_dimension
        result = result + rest[0].reshape(-1, *[1] * (result.ndim - 1 - features))
    if rest[1:]:
        result = result + float(config.get("side_input_scale", 0)) * rest[1]
    result = _ACTIVATIONS[mode](result, float(config.get("leakyrelu_alpha", 0)))
    if not numpy_arrays.is_float(output.element_type):
        limits = numpy_arrays.limits(output.element_type)
        result = numpy.clip(numpy.rint(result), limits.min, limits.max)
    return [result]


def _convolve(call: Instruction, first: Array, second: Array, output: Sequence[int]) -> Array:
    computed = COMPUTED[call.target]
    arrays = [first, second] if computed else [second, first]
    arrays.insert(computed, numpy.zeros(output))
    orders = _orders(call.proto.convolution_dimension_numbers)
    arrays = [each.transpose(order) for each, order in zip(arrays, orders, strict=True)]
    sizes, groups = [each.shape for each in arrays], max(1, call.proto.feature_group_count)
    (batch, inputs, *_), (outputs, share, *_), result = sizes
    if (batch, outputs) != result[:2] or inputs != share * groups:
        raise ValueError("its batch or its features do not match those of its operands")
    arrays = [
        each.reshape(groups, len(each) // groups, each.shape[1], -1)
        if at == 1
        else each.reshape(len(each), groups, each.shape[1] // groups, -1)
        for at, each in enumerate(arrays)
    ]
    given = [each for each in range(3) if each != computed]
    subscripts = f"{_SUBSCRIPTS[given[0]]},{_SUBSCRIPTS[given[1]]}->{_SUBSCRIPTS[computed]}"
    for places in _taps(call.proto.window.dimensions, *(each[2:] for each in sizes)):
        factors = (arrays[each][..., places[each]] for each in given)
        arrays[computed][..., places[computed]] += numpy.einsum(subscripts, *factors)
    return numpy_arrays.unordered(arrays[computed], output, orders[computed])


def _orders(numbers: Any) -> list[list[int]]:
    """For each array, its dimensions with the spatial ones last."""
    firsts = {"kernel": ("output_feature", "input_feature")}
    return [
        [
            *(getattr(numbers, f"{a}_{b}_dimension") for b in firsts.get(a, ("batch", "feature"))),
            *getattr(numbers, f"{a}_spatial_dimensions"),
        ]
        for a in ("input", "kernel", "output")
    ]


def _taps(
    window: Sequence[Any], input_: Sequence[int], kernel: Sequence[int], output: Sequence[int]
) -> Iterator[tuple[Array, int, Array]]:
    """For each offset of the kernel, the flat places in the input and the output that it joins."""
    for number, offsets in enumerate(numpy.ndindex(*kernel)):
        read, written = numpy.zeros(1, int), numpy.zeros(1, int)
        axes = zip(window, offsets, input_, kernel, output, strict=False)
        for each, offset, size, taps, count in axes:
            offset = (taps - 1 - offset if each.window_reversal else offset) * each.window_dilation
            at = numpy.arange(count) * each.stride + offset - each.padding_low
            at, between = divmod(at, each.base_dilation)
            (inside,) = numpy.nonzero((between == 0) & (at >= 0) & (at < size))
            read = numpy.add.outer(read * size, at[inside]).ravel()
            written = numpy.add.outer(written * count, inside).ravel()
        yield read, number, written
