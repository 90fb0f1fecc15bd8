"""Calls of cuBLAS and cuBLASLt, as XLA's runtime makes them (thunk_emitter.cc)."""

import math
from collections.abc import Callable
from typing import Any

import numpy

from ..._hlo.model import Instruction, Module
from ..._hlo.shapes import Shape, enum_name
from .. import numpy_arrays
from ..numpy_arrays import Array, Operands
from .errors import Lacking

FP8 = "__cublas$lt$matmul$f8"

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "RELU": lambda x: numpy.maximum(x, 0),
    "GELU": lambda x: x / 2 * (1 + numpy.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "SILU": lambda x: x / (1 + numpy.exp(-x)),
}


def gpu_config(call: Instruction, name: str) -> dict[str, Any]:
    """A part of a GpuBackendConfig. A field that has its default value may be left out."""
    if not (config := call.config) or not isinstance(part := config.get(name, config), dict):
        raise Lacking(f"the backend_config of {call.name} is not a GpuBackendConfig")
    return part


def matmul(_: Module, call: Instruction, operands: Operands) -> list[Array]:
    """d_scale * activation(alpha * a_scale * b_scale * A B + beta * C + bias)."""
    config = gpu_config(call, "gemm_backend_config")
    epilogue = str(config.get("epilogue", "DEFAULT")).split("_")
    if unknown := set(epilogue) - {"DEFAULT", "BIAS", "AUX", *_ACTIVATIONS}:
        raise Lacking(f"{call.name} has the epilogue {min(unknown)}, which we cannot evaluate")
    output, is_fp8 = numpy_arrays.first_array(call.shape), call.target == FP8
    beta = float(config.get("beta", 0))
    if len(operands) < (4 if is_fp8 else 2) + bool(beta) + ("BIAS" in epilogue):
        raise Lacking(f"{call.name} has fewer operands than its backend_config needs")
    left, right, *rest = map(numpy_arrays.widened, operands)
    matrix_bias = beta * rest.pop(0) if beta else 0
    alpha = complex(float(config.get("alpha_real", 0)), float(config.get("alpha_imag", 0)))
    scale = _scale(call, rest.pop(0)) * _scale(call, rest.pop(0)) if is_fp8 else 1
    product = dot(left, right, config.get("dot_dimension_numbers", {}))
    total = (alpha if alpha.imag else alpha.real) * scale * product + matrix_bias
    if "BIAS" in epilogue:
        total = total + _along_minor_dimensions(call, rest.pop(0), output)
    result = next((f(total) for name, f in _ACTIVATIONS.items() if name in epilogue), total)
    extra = [total] if "AUX" in epilogue else []
    if config.get("damax_output"):
        extra = [numpy.asarray(abs(result).max())]
    if output.element_type.startswith("f8"):
        largest = float(numpy_arrays.limits(output.element_type).max)
        result = numpy.clip(result * (_scale(call, rest[-1]) if rest else 1), -largest, largest)
    return [result, *extra]


def _scale(call: Instruction, scale: Array) -> float:
    if scale.size != 1:
        raise Lacking(f"{call.name} scales by blocks, which we cannot evaluate")
    return float(scale.item())


def dot(left: Array, right: Array, numbers: dict[str, Any]) -> Array:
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


def _along_minor_dimensions(call: Instruction, bias: Array, output: Shape) -> Array:
    """cuBLASLt knows only memory, so the output's layout decides where the bias goes."""
    size, row = output.element_count, output.sizes[output.minor_to_major[0]] if output.sizes else 1
    if bias.ndim == 1 and 0 < bias.size < row:
        # XLA pads a matmul and not its bias. What is read past the end is sliced off.
        bias = numpy_arrays.padded(bias, [row])
    if not bias.size or size % bias.size:
        raise Lacking(f"the bias of {call.name} does not fit its result")
    return numpy_arrays.logical(numpy.resize(bias, size), output)


def triangular_solve(_: Module, solve: Instruction, operands: Operands) -> list[Array]:
    """The instruction, or cuBLAS's call for it."""
    options = solve.proto.triangular_solve_options
    if solve.opcode == "custom-call":
        options = type(options)(**gpu_config(solve, "triangular_solve_options"))
    a, b = map(numpy_arrays.widened, operands)
    form, is_lower = enum_name(options, "transpose_a"), options.lower
    # On the right, x a = b is the transpose of a' x' = b'.
    if (form != "NO_TRANSPOSE") == options.left_side:
        a, is_lower = a.swapaxes(-1, -2), not is_lower
    a = a.conj() if form == "ADJOINT" else a
    x = b.copy() if options.left_side else b.swapaxes(-1, -2).copy()
    size = a.shape[-1]
    # Substitution reads one triangle, whatever the other holds.
    for row in range(size) if is_lower else reversed(range(size)):
        known = slice(row) if is_lower else slice(row + 1, size)
        x[..., row, :] -= (a[..., row, known, None] * x[..., known, :]).sum(-2)
        if not options.unit_diagonal:
            x[..., row, :] /= a[..., row, row, None]
    return [x if options.left_side else x.swapaxes(-1, -2)]
