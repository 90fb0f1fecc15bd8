"""Whether an f32 matmul may round its operands to TF32, by the rules of XLA's back ends."""

from typing import NamedTuple

from .._base import ranges
from .._base.ranges import Figure
from .._hlo.model import Instruction, Module
from .._request import budget

_TF32, _HIGHEST = budget.PRECISION_KEYS
_TAKE_A_PRECISION = ("__cublas$", "__cudnn$conv", "__triton", "__cudnn$fusion")
_EITHER = "hlo-lit does not know in which precision %{} multiplies."


class Rules(NamedTuple):
    has_tf32: bool | None  # None if the target's libraries decide.
    fusions_round_high: bool = False  # In 0.10.2 Triton keeps `high` in full f32, unlike cuBLAS.


def stated(matmul: Instruction) -> tuple[str, list[str]]:
    """Its algorithm, and each operand's precision."""
    config = matmul.config.get("grouped_gemm_backend_config", matmul.config)
    if (found := config.get("gemm_backend_config", {}).get("precision_config")) is not None:
        return found.get("algorithm", "ALG_UNSET"), found.get("operand_precision", [])
    own = matmul.proto.precision_config
    precisions = [own.Precision.Name(each) for each in own.operand_precision]
    return own.Algorithm.Name(own.algorithm), precisions


def divide(program: Module, matmul: Instruction, flops: Figure, rules: Rules) -> dict[str, Figure]:
    """Its f32 flops, by key."""
    algorithm, precisions = stated(matmul)
    if algorithm == "ALG_DOT_F32_F32_F32" or (algorithm == "ALG_UNSET" and "HIGHEST" in precisions):
        return {_HIGHEST: flops}
    engine = _engine(program, matmul)
    if algorithm == "ALG_UNSET" and (not engine or rules.has_tf32 is False):
        return {_HIGHEST: flops}
    is_unsettled = "HIGH" in precisions and not matmul.target and not rules.fusions_round_high
    if is_unsettled or not (engine.startswith(_TAKE_A_PRECISION) and rules.has_tf32):
        return either(matmul, flops)
    # The other algorithms multiply in 16 bits or fewer.
    return {_TF32: flops} if algorithm == "ALG_UNSET" or "TF32" in algorithm else {}


def either(matmul: Instruction, flops: Figure) -> dict[str, Figure]:
    return dict.fromkeys((_TF32, _HIGHEST), ranges.one_of([0, flops], _EITHER.format(matmul.name)))


def _engine(program: Module, matmul: Instruction) -> str:
    """The library or the emitter that multiplies. It is empty for one of XLA's plain loops."""
    fusion = program.fusion_around(matmul)
    if matmul.target or matmul.opcode == "multiply" or not fusion:
        return matmul.target
    if fusion.proto.fusion_kind != "kCustom":
        return ""
    return str(fusion.config.get("fusion_backend_config", {}).get("kind") or "unknown")
