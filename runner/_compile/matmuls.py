"""The multiply-adds of a matmul and the type of its operands, in each form that XLA gives one."""

import math
import re
from collections.abc import Iterator
from typing import Any

from ..native.xla.messages import element_type
from .program import Program, bits_of, config_of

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
_FROM_A_DOT = re.compile(r"(?:[^;]*/)?dot_general\b")
# What XLA names the sum, when it turns a dot into a multiply and a reduce.
_SUM_OF_A_DOT = "scalar_add_computation"


def work(program: Program, instruction: Any) -> dict[str, int | None]:
    """Flops by key. They are unknown for each type that an opaque custom call is given."""
    if instruction.opcode == "multiply":
        if not _was_a_dot(program, instruction):
            return {}
        types = (_type_as_given(program, each) for each in program.operands(instruction))
        return {_key(max(types, key=bits_of)): 2 * _elements(instruction.shape)}
    target = instruction.custom_call_target
    if NO_ARITHMETIC.match(target) or _NO_MATMUL.match(target):
        return {}
    shapes = [each.shape for each in program.operands(instruction)]
    multiply_adds = _multiply_adds(instruction, shapes)
    if multiply_adds is None:
        return {_key(each): None for shape in shapes for each in _types_in(shape)}
    return {_key(max(map(element_type, shapes[:2]), key=bits_of)): 2 * multiply_adds}


def _was_a_dot(program: Program, multiply: Any) -> bool:
    """XLA multiplies and sums for a product with a vector. A dot's scale is no part of it."""
    spread = [each for each in program.operands(multiply) if each.opcode == "broadcast"]
    if not all(each.dimensions for each in spread):
        return False
    if multiply.metadata.op_name:
        return bool(_FROM_A_DOT.match(multiply.metadata.op_name))
    if any(_FROM_A_DOT.match(each.metadata.op_name) for each in spread):
        return True
    readers = list(program.users[multiply.id])
    for each in readers:
        if each.opcode in ("bitcast", "convert", "pad"):
            readers += program.users[each.id]
    return any(
        _FROM_A_DOT.match(each.metadata.op_name)
        or program.computations[each.called_computation_ids[0]].name.startswith(_SUM_OF_A_DOT)
        for each in readers
        if each.opcode == "reduce"
    )


def _type_as_given(program: Program, factor: Any) -> str:
    """Before XLA widened it, where the names from JAX show that the program did not."""
    at = factor
    while at.opcode in ("broadcast", "bitcast", "transpose", "convert"):
        if "convert_element_type" in at.metadata.op_name:
            break
        at = program.operands(at)[0]
    types = [element_type(each.shape) for each in (factor, at)]
    return min(types, key=bits_of) if program.is_from_jax and "f" in types[1] else types[0]


def _multiply_adds(instruction: Any, shapes: list[Any]) -> int | None:
    target, opcode = instruction.custom_call_target, instruction.opcode
    result = (instruction.shape.tuple_shapes or [instruction.shape])[0]
    if opcode in ("dot", "scaled-dot"):
        return _dot(shapes[0], result, instruction.dot_dimension_numbers.lhs_contracting_dimensions)
    if opcode == "ragged-dot":
        ragged = instruction.ragged_dot_dimension_numbers
        numbers = ragged.dot_dimension_numbers
        shared = (*numbers.rhs_batch_dimensions, *numbers.rhs_contracting_dimensions)
        others = _extent(shapes[1], (*shared, *ragged.rhs_group_dimensions))
        return _elements(shapes[0]) * _elements(shapes[1]) // max(others, 1)
    if _GEMM.match(target):
        numbers = config_of(instruction).get("gemm_backend_config", {}).get("dot_dimension_numbers")
        return numbers and _dot(shapes[0], result, numbers.get("lhs_contracting_dimensions", ()))
    if target == "__cudnn$blockScaledDot":
        return _dot(shapes[0], result, [-1])
    if target == "__onednn$matmul":
        transposed = config_of(instruction).get("onednn_matmul_config", {}).get("transpose_a")
        return _dot(shapes[0], result, [-2 if transposed else -1])
    if opcode == "convolution" or target.startswith(("__cudnn$conv", "__onednn$convolution")):
        return _convolution(instruction, shapes, result)
    if target.startswith(_ATTENTION):
        config = config_of(instruction).get("cudnn_fmha_backend_config", {})
        scores = config.get("intermediate_tensor_shape", {}).get("dimensions")
        query, _, value = (int(each.dimensions[-1]) for each in shapes[:3])
        # The backward pass makes the scores again, and then four gradients.
        depth = 3 * query + 2 * value if "Backward" in target else query + value
        # With pages the scores are those of one, and the last operand lists a sequence's.
        pages = int(shapes[-1].dimensions[2]) if config.get("is_paged_attention") else 1
        return math.prod(map(int, scores)) * pages * depth if scores else None
    return None


def _dot(lhs: Any, result: Any, contracting: Any) -> int:
    return _elements(result) * _extent(lhs, contracting)


def _convolution(instruction: Any, shapes: list[Any], result: Any) -> int | None:
    """Padding counts as data."""
    if not instruction.HasField("convolution_dimension_numbers"):
        return None
    output, kernel = result, shapes[1]
    if instruction.custom_call_target.endswith("BackwardInput"):
        output = shapes[0]
    elif instruction.custom_call_target.endswith("BackwardFilter"):
        output, kernel = shapes[1], result
    features = instruction.convolution_dimension_numbers.kernel_output_feature_dimension
    holes = math.prod(int(each.base_dilation) for each in instruction.window.dimensions)
    return _elements(output) * _elements(kernel) // max(_extent(kernel, [features]) * holes, 1)


def _elements(shape: Any) -> int:
    return int(math.prod(shape.dimensions))


def _extent(shape: Any, dimensions: Any) -> int:
    return int(math.prod(shape.dimensions[int(each)] for each in dimensions))


def _types_in(shape: Any) -> Iterator[str]:
    if element_type(shape) not in ("tuple", "token", "opaque_type", "buffer"):
        yield element_type(shape)
    for each in shape.tuple_shapes:
        yield from _types_in(each)


def _key(element: str) -> str:
    family = {"c": "complex", "s": "int", "u": "int", "p": "int"}.get(element[0])
    # Small floats go by their width alone, and those of six bits run where those of eight do.
    return f"{family or re.sub('(?<=f)[68]e.*', '8', element).partition('e')[0]}_matmul_flops"
