"""A triangular solve, as an instruction and as cuBLAS's call."""

from collections.abc import Sequence
from typing import Any

from ...native.xla.messages import enum_name
from .. import numpy_arrays
from ..graph import Graph
from ..numpy_arrays import Array
from . import backend_config


def solve(_graph: Graph, instruction: Any, operands: Sequence[Array]) -> list[Array]:
    options = instruction.triangular_solve_options
    if instruction.opcode == "custom-call":
        options = type(options)(**backend_config.section(instruction, "triangular_solve_options"))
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


BY_OPCODE = {"triangular-solve": solve}
BY_TARGET = {"__cublas$triangularSolve": solve}
