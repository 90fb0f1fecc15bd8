"""The multiply-adds of a matmul and the type of its operands, in each form that XLA gives one."""

import math
import re
from collections.abc import Iterable

from .._hlo.model import Instruction, Module
from .._hlo.shapes import Shape, bits_of
from .vector_products import VectorProducts

OPCODES = ("dot", "ragged-dot", "scaled-dot", "convolution", "custom-call", "multiply")

# Custom calls that only move or mark data.
NO_ARITHMETIC = re.compile(
    r"AllocateBuffer|CreateBuffer|Pin$|Unpin$|MoveTo|nop_|__nop|PadToStatic|SliceToDynamic|TopK"
    r"|__gpu\$TopK|__cub\$|xla\.gpu\.ext\.cub_sort|__cudnn\$convReorder|__xla_gpu_assert"
)
# Those that compute something, but no matmul. A factorization is none.
_NO_MATMUL = re.compile(
    r"lapack_|(cu|hip)(solver|sparse|_threefry|_lu_|_cholesky)|__cusolver\$|__cublas\$triangular"
    r"|__cudnn\$norm|__onednn\$(softmax|layernorm)|xla_(ffi_)?(partitioned_)?python_"
    r"|xla\.gpu\.ext\.cub_scan|(cpu|cu|hip)_(l|di)gamma_"
)
# XLA's cost model takes these for a plain matmul or a forward convolution.
MISCOUNTED = re.compile(r"__cublas\$lt\$grouped|__cudnn\$convBackward")
_GEMM = re.compile(r"__cublas\$(gemm|lt\$matmul)")
_ATTENTION = "__cudnn$fmha"


def work(
    program: Module, instruction: Instruction, products: VectorProducts
) -> dict[str, int | None]:
    """Flops by key. They are unknown for each type that an opaque custom call is given."""
    if instruction.opcode == "multiply":
        found = products.work(program, instruction)
        return {_key(found[0]): found[1] and 2 * found[1]} if found else {}
    target = instruction.target
    if NO_ARITHMETIC.match(target) or _NO_MATMUL.match(target):
        return {}
    shapes = [each.shape for each in program.operands(instruction)]
    multiply_adds = _multiply_adds(instruction, shapes)
    if multiply_adds is None:
        return {_key(e.element_type): None for shape in shapes for e in shape.arrays().values()}
    return {_key(max((each.element_type for each in shapes[:2]), key=bits_of)): 2 * multiply_adds}


def _multiply_adds(instruction: Instruction, shapes: list[Shape]) -> int | None:
    target, opcode = instruction.target, instruction.opcode
    result = (instruction.shape.elements or [instruction.shape])[0]
    if opcode in ("dot", "scaled-dot"):
        return _dot(
            shapes[0], result, instruction.proto.dot_dimension_numbers.lhs_contracting_dimensions
        )
    if opcode == "ragged-dot":
        ragged = instruction.proto.ragged_dot_dimension_numbers
        numbers = ragged.dot_dimension_numbers
        shared = (*numbers.rhs_batch_dimensions, *numbers.rhs_contracting_dimensions)
        others = _extent(shapes[1], (*shared, *ragged.rhs_group_dimensions))
        return shapes[0].element_count * shapes[1].element_count // max(others, 1)
    if _GEMM.match(target):
        numbers = instruction.config.get("gemm_backend_config", {}).get("dot_dimension_numbers")
        return numbers and _dot(shapes[0], result, numbers.get("lhs_contracting_dimensions", ()))
    if target == "__cudnn$blockScaledDot":
        return _dot(shapes[0], result, [-1])
    if target == "__onednn$matmul":
        transposed = instruction.config.get("onednn_matmul_config", {}).get("transpose_a")
        return _dot(shapes[0], result, [-2 if transposed else -1])
    if opcode == "convolution" or target.startswith(("__cudnn$conv", "__onednn$convolution")):
        return _convolution(instruction, shapes, result)
    if target.startswith(_ATTENTION):
        config = instruction.config.get("cudnn_fmha_backend_config", {})
        scores = config.get("intermediate_tensor_shape", {}).get("dimensions")
        query, _, value = (each.sizes[-1] for each in shapes[:3])
        # The backward pass makes the scores again, and then four gradients.
        depth = 3 * query + 2 * value if "Backward" in target else query + value
        # With pages the scores are those of one, and the last operand lists a sequence's.
        pages = shapes[-1].sizes[2] if config.get("is_paged_attention") else 1
        return math.prod(map(int, scores)) * pages * depth if scores else None
    return None


def _dot(lhs: Shape, result: Shape, contracting: Iterable[int]) -> int:
    return result.element_count * _extent(lhs, contracting)


def _convolution(instruction: Instruction, shapes: list[Shape], result: Shape) -> int | None:
    """Padding counts as data."""
    if not instruction.proto.HasField("convolution_dimension_numbers"):
        return None
    output, kernel = result, shapes[1]
    if instruction.target.endswith("BackwardInput"):
        output = shapes[0]
    elif instruction.target.endswith("BackwardFilter"):
        output, kernel = shapes[1], result
    features = instruction.proto.convolution_dimension_numbers.kernel_output_feature_dimension
    holes = math.prod(int(each.base_dilation) for each in instruction.proto.window.dimensions)
    return (
        output.element_count * kernel.element_count // max(_extent(kernel, [features]) * holes, 1)
    )


def _extent(shape: Shape, dimensions: Iterable[int]) -> int:
    return math.prod(shape.sizes[int(each)] for each in dimensions)


def _key(element: str) -> str:
    family = {"c": "complex", "s": "int", "u": "int", "p": "int"}.get(element[0])
    # Small floats go by their width alone, and those of six bits run where those of eight do.
    return f"{family or re.sub('(?<=f)[68]e.*', '8', element).partition('e')[0]}_matmul_flops"
