"""What the custom calls of XLA, JAX and Transformer Engine do. Any other may do anything."""

import re
from collections.abc import Callable

from .._base import ranges
from .._base.ranges import Figure, Range
from .._hlo.model import Instruction, Module
from .._hlo.shapes import Shape
from . import matmuls

# These touch no data.
_MARKS = re.compile(
    r"(Allocate|Create)Buffer|Pin|Unpin|NopReturnToken|__nop|dce_sink"
    r"|__xla_internal_call_marker_(before|after)"
)
_MOVES_OR_COMPARES = re.compile(
    r"MoveTo(Device|Host)|PadToStatic|SliceToDynamic|(__gpu\$)?TopK|__cub\$DeviceRadixSort"
    r"|xla\.gpu\.ext\.cub_sort_(keys|pairs)|__cudnn\$convReorderFilter(AndBias)?|__xla_gpu_assert"
    r"|(cu|hip)_lu_pivots_to_permutation"
)
# One flop for each element, as XLA counts its own.
_ELEMENTWISE = re.compile(r"xla\.gpu\.ext\.cub_scan|(cpu|cu|hip)_(l|di)gamma_ffi")
# These have no matmul and read their operands once, but their arithmetic is their own.
_UNCOUNTED = re.compile(
    r"__cudnn\$norm|__onednn\$(softmax|layernorm)|(cu|hip)_(threefry2x32|cholesky_update)_ffi"
    r"|((cu|hip)_)?tridiagonal_solve_perturbed(_ffi)?"
    r"|xla_(ffi_)?(partitioned_)?python_[cg]pu_callback"
)
_CALLS_PYTHON = re.compile(
    r"xla_(ffi_|buffer_)?(partitioned_)?python_[cg]pu_callback(_cmd_buffer)?"
)
# Whatever these compute, they do it on the GPU.
_KERNELS = re.compile(r"mosaic_gpu(_v2)?|__gpu\$xla\.gpu\.triton|triton_kernel_call(_ffi)?")
_SOLVER = re.compile(r"(?:lapack_[sdcz]|(?:cu|hip)(?:solver_|sparse_|hybrid_))(\w+?)(?:_ffi)?")
_CUBLAS_SOLVE = "__cublas$triangularSolve"
# Their last result, if it is a vector of bytes, is for the library's own use.
_HAS_WORKSPACE = ("__cublas$", "__cudnn$", "__onednn$", "__cub$", "xla.gpu.ext.cub_", "te_fused_")

# The leading terms of LAPACK Working Note 41, for a real matrix with m rows and n columns of which
# k is the fewer. `other` is the size of the right-hand sides.
_DIRECT: dict[str, Callable[[int, int, int, int], int]] = {
    "potrf": lambda m, n, k, other: n**3 // 3,
    "getrf": lambda m, n, k, other: m * n * k - k**3 // 3,
    "geqrf": lambda m, n, k, other: 2 * (m * n * k - k**3 // 3),
    "sytrd": lambda m, n, k, other: 4 * n**3 // 3,
    "gehrd": lambda m, n, k, other: 10 * n**3 // 3,
    "trsm": lambda m, n, k, other: n * other,
    "orgqr": lambda m, n, k, other: 4 * m * n * other - 2 * (m + n) * other**2 + 4 * other**3 // 3,
}
_SAME_AS = {"geqp3": "geqrf", "hetrd": "sytrd", "ungqr": "orgqr"}
# These reduce the matrix as the named routine does, and then iterate until they converge.
_ITERATIVE = {
    **dict.fromkeys(("gesvd", "gesvdj", "gesvdp", "gesdd"), "geqrf"),
    **dict.fromkeys(("syevd", "heevd"), "sytrd"),
    **dict.fromkeys(("geev", "gees", "eig_real", "eig_comp"), "gehrd"),
}
_OTHER_SOLVERS = ("ormqr", "unmqr", "gtsv", "gtsv2")


def is_taught(call: Instruction) -> bool:
    patterns = (_MARKS, _MOVES_OR_COMPARES, _ELEMENTWISE, _UNCOUNTED, matmuls.CALLS)
    return is_solver(call) or any(each.fullmatch(call.target) for each in patterns)


def is_solver(call: Instruction) -> bool:
    return bool(_routine(call))


def opaque(call: Instruction) -> Range:
    return ranges.unknown(f"hlo-lit does not know what the custom call {call.target} does.")


def callbacks(call: Instruction) -> Figure:
    if _CALLS_PYTHON.fullmatch(call.target):
        return 1
    if is_taught(call) or _KERNELS.fullmatch(call.target):
        return 0
    return ranges.between(0, 1, *opaque(call).reasons)


def flops(program: Module, call: Instruction) -> Figure:
    target = call.target
    if _MARKS.fullmatch(target) or _MOVES_OR_COMPARES.fullmatch(target):
        return 0
    if _ELEMENTWISE.fullmatch(target):
        return sum(each.element_count for each in results(call)[:1])
    if matmuls.CALLS.fullmatch(target):
        return matmuls.flops(program, call)
    if routine := _routine(call):
        return _solver_flops(routine, [each.shape for each in program.operands(call)], call)
    return ranges.unknown(f"The flops of the custom call {target} are not known.")


def bytes_accessed(program: Module, call: Instruction) -> Figure:
    """As in XLA's model, each operand is read once and each result is written once."""
    if not is_taught(call):
        return opaque(call)
    if _MARKS.fullmatch(call.target):
        return 0
    shapes = (*results(call), *(each.shape for each in program.operands(call)))
    return sum(each.packed_bytes for each in shapes)


def results(call: Instruction) -> list[Shape]:
    """Without the workspace."""
    found = list(call.shape.arrays().values())
    return found if workspace(call) is None else found[:-1]


def workspace(call: Instruction) -> Shape | None:
    if call.target == "__nop":
        return call.shape  # It stands for that of a cuDNN fusion.
    if call.target.startswith(_HAS_WORKSPACE) and len(call.shape.elements) > 1:
        last = call.shape.elements[-1]
        return last if last.element_type in ("s8", "u8") and len(last.dimensions) == 1 else None
    return None


def may_allocate(call: Instruction) -> bool:
    """Whether it may take memory while it runs, outside XLA's buffers."""
    return not is_taught(call) or (is_solver(call) and call.target != _CUBLAS_SOLVE)


def _routine(call: Instruction) -> str:
    """LAPACK's name for a solver that is taught."""
    if call.target == _CUBLAS_SOLVE:
        return "trsm"
    found = _SOLVER.fullmatch(call.target)
    name = _SAME_AS.get(found[1], found[1]) if found else ""
    return name if name in (*_DIRECT, *_ITERATIVE, *_OTHER_SOLVERS) else ""


def _solver_flops(routine: str, operands: list[Shape], call: Instruction) -> Figure:
    if not operands or not operands[0].element_count:
        return 0
    first, last = operands[0], operands[-1]
    real = 4 if first.element_type in ("c64", "c128") else 1
    if routine.startswith("gtsv"):
        return real * 8 * last.element_count
    if len(first.sizes) < 2:
        return opaque(call)
    m, n = first.sizes[-2:]
    batch = first.element_count // (m * n)
    other = operands[:2][-1].element_count // batch
    if routine in ("ormqr", "unmqr"):
        # `other` reflectors of m rows, each shorter than the last, applied to the last operand.
        return real * 2 * last.element_count * other * (2 * m - other) // m
    count = real * batch * _DIRECT[_ITERATIVE.get(routine, routine)](m, n, min(m, n), other)
    if routine in _ITERATIVE:
        return ranges.at_least(count, f"{call.target} iterates for as long as its data need.")
    return count
