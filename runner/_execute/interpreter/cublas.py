"""Calls of cuBLAS and cuBLASLt, as XLA's runtime makes them (thunk_emitter.cc)."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from .. import numpy_arrays
from ..graph import Graph
from ..numpy_arrays import Array
from . import backend_config
from .errors import Lacking

_FP8 = "__cublas$lt$matmul$f8"

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "RELU": lambda x: numpy.maximum(x, 0),
    "GELU": lambda x: x / 2 * (1 + numpy.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "SILU": lambda x: x / (1 + numpy.exp(-x)),
}


def matmul(_graph: Graph, call: Any, operands: Sequence[Array]) -> list[Array]:
    """d_scale * activation(alpha * a_scale * b_scale * A B + beta * C + bias)."""
    config = backend_config.section(call, "gemm_backend_config")
    epilogue = str(config.get("epilogue", "DEFAULT")).split("_")
    if unknown := set(epilogue) - {"DEFAULT", "BIAS", "AUX", *_ACTIVATIONS}:
        raise Lacking(f"{call.name} has the epilogue {min(unknown)}, which we cannot evaluate")
    output, is_fp8 = next(numpy_arrays.leaves(call.shape)), call.custom_call_target == _FP8
    beta = float(config.get("beta", 0))
    if len(operands) < 2 + bool(beta) + 2 * is_fp8 + ("BIAS" in epilogue):
        raise Lacking(f"{call.name} has fewer operands than its backend_config needs")
    left, right, *rest = map(numpy_arrays.widened, operands)
    matrix_bias = beta * rest.pop(0) if beta else 0
    alpha = complex(float(config.get("alpha_real", 0)), float(config.get("alpha_imag", 0)))
    scale = _scale(call, rest.pop(0)) * _scale(call, rest.pop(0)) if is_fp8 else 1
    product = _dot(left, right, config.get("dot_dimension_numbers", {}))
    total = (alpha if alpha.imag else alpha.real) * scale * product + matrix_bias
    if "BIAS" in epilogue:
        total = total + _along_minor_dimensions(call, rest.pop(0), output.shape)
    result = next((f(total) for name, f in _ACTIVATIONS.items() if name in epilogue), total)
    extra = [total] if "AUX" in epilogue else []
    if config.get("damax_output"):
        extra = [numpy.asarray(abs(result).max())]
    if output.type.startswith("f8"):
        largest = float(numpy_arrays.limits(output.type).max)
        result = numpy.clip(result * (_scale(call, rest[-1]) if rest else 1), -largest, largest)
    return [result, *extra]


def _scale(call: Any, scale: Array) -> float:
    if scale.size != 1:
        raise Lacking(f"{call.name} scales by blocks, which we cannot evaluate")
    return float(scale.item())


def _dot(left: Array, right: Array, numbers: dict[str, Any]) -> Array:
    def arranged(array: Array, side: str) -> tuple[Array, list[int], list[int]]:
        """As [batch, kept, contracted], with the sizes that the first two stand for."""
        batch, contracted = (
            list(map(int, numbers.get(f"{side}_{kind}_dimensions", [])))
            for kind in ("batch", "contracting")
        )
        kept = [each for each in range(array.ndim) if each not in batch + contracted]
        sizes = [[array.shape[each] for each in part] for part in (batch, kept, contracted)]
        ordered = array.transpose(batch + kept + contracted)
        return ordered.reshape(list(map(math.prod, sizes))), sizes[0], sizes[1]

    left, left_batch, rows = arranged(left, "lhs")
    right, right_batch, columns = arranged(right, "rhs")
    product: Array = left @ right.swapaxes(1, 2)
    return product.reshape(max(left_batch, right_batch, key=len) + rows + columns)


def _along_minor_dimensions(call: Any, bias: Array, output: Any) -> Array:
    """cuBLASLt knows only memory, so the output's layout decides where the bias goes."""
    size = math.prod(output.dimensions)
    row = output.dimensions[numpy_arrays.major_to_minor(output)[-1]] if output.dimensions else 1
    if bias.ndim == 1 and 0 < bias.size < row:
        # XLA pads a matmul and not its bias. What is read past the end is sliced off.
        bias = numpy_arrays.padded(bias, [row])
    if not bias.size or size % bias.size:
        raise Lacking(f"the bias of {call.name} does not fit its result")
    return numpy_arrays.logical(numpy.resize(bias, size), output)


BY_TARGET = dict.fromkeys(("__cublas$gemm", "__cublas$lt$matmul", _FP8), matmul)
