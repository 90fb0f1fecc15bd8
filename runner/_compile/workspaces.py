"""Memory that a library needs, and that only that library on a GPU can size."""

import math

from .._base import ranges
from .._base.ranges import Figure
from .._hlo.model import Instruction, Module
from . import custom_calls

_BOUND = "state the most that you allow for all of that with --max_workspace_bytes=N."
_TUNE = (
    "A real run's optimized module has the size, and so do its autotuning results for a call to "
    f"__cudnn$conv (--xla_gpu_load_autotune_results_from=FILE). Or else {_BOUND}"
)


def in_buffers(program: Module, allowed: int | None) -> Figure:
    """What a compile on a GPU would add to the temporary buffers."""
    unsized = dict.fromkeys(filter(None, (_unsized(program, each) for each in program.unfused())))
    why = f"Only a GPU can size the workspace of {' and '.join(unsized)}. {_TUNE}"
    return _up_to(allowed, why) if unsized else 0


def in_all(program: Module, allowed: int | None) -> Figure:
    """With what libraries allocate for themselves while they run."""
    calls = (each for each in program.instructions() if each.opcode == "custom-call")
    names = [each.target for each in calls if custom_calls.may_allocate(each)]
    names += ["an FFT" for each in program.instructions() if each.opcode == "fft"]
    why = f"Outside XLA's buffers, {' and '.join(dict.fromkeys(names))} may take memory; {_BOUND}"
    return ranges.largest(in_buffers(program, allowed), _up_to(allowed, why) if names else 0)


def is_for_cudnn(program: Module, instruction: Instruction) -> bool:
    """Whether it is a fusion that cuDNN builds. With no GPU, XLA may give a convolution's to an
    emitter of its own instead."""
    if instruction.opcode != "fusion" or instruction.proto.fusion_kind != "kCustom":
        return False
    kind = instruction.config.get("fusion_backend_config", {}).get("kind")
    inside = program.callees(instruction)[0].instructions
    return kind == "__cudnn$fusion" or any(each.opcode == "convolution" for each in inside)


def _up_to(allowed: int | None, why: str) -> Figure:
    return ranges.between(0, math.inf if allowed is None else allowed, why)


def _unsized(program: Module, instruction: Instruction) -> str:
    if is_for_cudnn(program, instruction):
        inside = program.callees(instruction)[0].instructions
        return "" if any(map(custom_calls.workspace, inside)) else "a cuDNN fusion"
    if not instruction.target.startswith("__cudnn$") or "convReorder" in instruction.target:
        return ""
    workspace = custom_calls.workspace(instruction)
    algorithm = instruction.config.get("cudnn_conv_backend_config", {}).get("algorithm", {})
    # The algorithm that XLA sets when it has no results to go by states no size, not even 0.
    is_tuned = "workspace_size" in algorithm
    return "" if is_tuned or (workspace and workspace.element_count) else instruction.target
