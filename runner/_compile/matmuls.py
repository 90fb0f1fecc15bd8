"""The multiply-adds of a matmul and the type of its operands, in each form that XLA gives one."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .._base import ranges
from .._base.ranges import Figure
from .._hlo.model import Instruction, Module
from .._hlo.shapes import Shape, bits_of
from .vector_products import VectorProducts

OPCODES = ("dot", "ragged-dot", "scaled-dot", "convolution", "custom-call", "multiply")
CALLS = re.compile(
    r"__cublas\$(gemm|lt\$matmul(\$f8|\$mx)?|lt\$groupedMatmul)|__onednn\$(matmul|convolution)"
    r"|__cudnn\$conv(Forward|ForwardGraph|BiasActivationForward|BackwardInput|BackwardFilter)"
    r"|__cudnn\$fmha(ScaleBias)?Softmax(Dropout)?(Backward)?(F8)?|__cudnn\$blockScaledDot"
    r"|(cu|hip)solver_syrk_ffi|te_fused_attn_(for|back)ward_ffi"
)
_GROUPED = "__cublas$lt$groupedMatmul"


def work(program: Module, instruction: Instruction, products: VectorProducts) -> dict[str, Figure]:
    """Flops by key."""
    if instruction.opcode == "multiply":
        return {_key(e): 2 * count for e, count in products.work(program, instruction).items()}
    if instruction.opcode == "custom-call" and not CALLS.fullmatch(instruction.target):
        return {}
    types = [each.shape.element_type for each in program.operands(instruction)[:2]]
    return {_key(max(types, key=bits_of)): flops(program, instruction)} if types else {}


def flops(program: Module, matmul: Instruction) -> Figure:
    try:
        return 2 * _multiply_adds(matmul, [each.shape for each in program.operands(matmul)])
    except (LookupError, ValueError, TypeError):
        # Nothing verifies a custom call's operands or its config.
        return ranges.unknown(f"hlo-lit cannot read the sizes of a call to {matmul.target}.")


def _multiply_adds(instruction: Instruction, shapes: list[Shape]) -> int:
    target, opcode, proto = instruction.target, instruction.opcode, instruction.proto
    result = (instruction.shape.elements or [instruction.shape])[0]
    if opcode in ("dot", "scaled-dot"):
        return _dot(shapes[0], result, proto.dot_dimension_numbers.lhs_contracting_dimensions)
    if opcode == "ragged-dot":
        ragged = proto.ragged_dot_dimension_numbers
        numbers = ragged.dot_dimension_numbers
        shared = (*numbers.rhs_batch_dimensions, *numbers.rhs_contracting_dimensions)
        return _ragged(shapes, (*shared, *ragged.rhs_group_dimensions))
    if target == _GROUPED:
        ragged = instruction.config["grouped_gemm_backend_config"]["ragged_dot_dimension_numbers"]
        fields = {**ragged, **ragged["dot_dimension_numbers"]}
        kinds = ("batch", "contracting", "group")
        return _ragged(shapes, [e for k in kinds for e in fields.get(f"rhs_{k}_dimensions", ())])
    if target.startswith("__cublas$"):
        numbers = instruction.config["gemm_backend_config"]["dot_dimension_numbers"]
        return _dot(shapes[0], result, numbers.get("lhs_contracting_dimensions", ()))
    if target == "__cudnn$blockScaledDot":
        return _dot(shapes[0], result, [-1])
    if target == "__onednn$matmul":
        transposed = instruction.config.get("onednn_matmul_config", {}).get("transpose_a")
        return _dot(shapes[0], result, [-2 if transposed else -1])
    if target.endswith("syrk_ffi"):
        return shapes[0].element_count * (result.sizes[-1] + 1) // 2  # One triangle.
    if target.startswith("__cudnn$fmha"):
        return _cudnn_attention(target, instruction.config["cudnn_fmha_backend_config"], shapes)
    if target.startswith("te_"):
        return _engine_attention(instruction)
    return _convolution(instruction, shapes, result)


def _dot(lhs: Shape, result: Shape, contracting: Iterable[int]) -> int:
    return result.element_count * _extent(lhs, contracting)


def _ragged(shapes: list[Shape], rhs_shared: Iterable[int]) -> int:
    """Rows that belong to no group count as work."""
    columns = shapes[1].element_count // max(_extent(shapes[1], rhs_shared), 1)
    return shapes[0].element_count * columns


def _cudnn_attention(target: str, config: Mapping[str, Any], shapes: list[Shape]) -> int:
    scores = math.prod(map(int, config["intermediate_tensor_shape"]["dimensions"]))
    query, _, value = (each.sizes[-1] for each in shapes[:3])
    # With pages the scores are those of one, and the last operand lists a sequence's.
    pages = shapes[-1].sizes[2] if config.get("is_paged_attention") else 1
    return _attention(scores * pages, query, value, "Backward" in target)


def _engine_attention(call: Instruction) -> int:
    names = ("input_batch", "attn_heads", "q_max_seqlen", "kv_max_seqlen")
    scores = math.prod(map(call.setting, names))
    query, value = (call.setting(f"{e}_head_dim") or call.setting("head_dim") for e in ("qk", "v"))
    if not (scores and query and value):
        raise KeyError(names)
    return _attention(scores, query, value, "backward" in call.target)


def _attention(scores: int, query: int, value: int, is_backward: bool) -> int:
    # The backward pass makes the scores again, and then four gradients.
    return scores * (3 * query + 2 * value if is_backward else query + value)


def _convolution(instruction: Instruction, shapes: list[Shape], result: Shape) -> int:
    """Padding counts as data."""
    if not instruction.proto.HasField("convolution_dimension_numbers"):
        raise KeyError("dim_labels")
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
