"""Memory that a library needs, and that only that library on a GPU can size."""

import math

from .._base import ranges
from .._base.ranges import Figure
from .._hlo.model import Instruction, Module
from . import custom_calls

_LONGEST_OWN_SORT = 16384  # ShouldRewriteCompatibleSort, in sort_rewriter.cc.

_BOUND = "state the most that you allow for all of that with --max_workspace_bytes=N."
_TUNE = (
    "A real run's optimized module has the size, and so do its autotuning results for a call to "
    f"__cudnn$conv (--xla_gpu_load_autotune_results_from=FILE). Or else {_BOUND}"
)


def in_buffers(program: Module, allowed: int | None, lacks_cub: bool) -> Figure:
    """What a compile on a GPU would add to the temporary buffers. With `lacks_cub`, XLA has used
    a sort of its own where that compile may call the library."""
    unsized = dict.fromkeys(filter(None, (_unsized(program, each) for each in program.unfused())))
    sorts = (each for each in program.instructions() if lacks_cub and each.opcode == "sort")
    if any(program.operands(each)[0].shape.element_count > _LONGEST_OWN_SORT for each in sorts):
        unsized["a long sort"] = None
    why = f"Only a GPU can size the workspace of {' and '.join(unsized)}. {_TUNE}"
    return _up_to(allowed, why) if unsized else 0


def in_all(program: Module, allowed: int | None, lacks_cub: bool) -> Figure:
    """With what libraries allocate for themselves while they run."""
    calls = (each for each in program.instructions() if each.opcode == "custom-call")
    names = [each.target for each in calls if custom_calls.may_allocate(each)]
    names += ["an FFT" for each in program.instructions() if each.opcode == "fft"]
    why = f"Outside XLA's buffers, {' and '.join(dict.fromkeys(names))} may take memory; {_BOUND}"
    buffers = in_buffers(program, allowed, lacks_cub)
    return ranges.largest(buffers, _up_to(allowed, why) if names else 0)


def _up_to(allowed: int | None, why: str) -> Figure:
    return ranges.between(0, math.inf if allowed is None else allowed, why)


def _unsized(program: Module, instruction: Instruction) -> str:
    if instruction.opcode == "fusion" and instruction.proto.fusion_kind == "kCustom":
        kind = instruction.config.get("fusion_backend_config", {}).get("kind")
        inside = program.callees(instruction)[0].instructions
        is_cudnns = kind == "__cudnn$fusion" or any(e.opcode == "convolution" for e in inside)
        is_sized = any(map(custom_calls.workspace, inside))
        return "a cuDNN fusion" if is_cudnns and not is_sized else ""
    if not instruction.target.startswith("__cudnn$") or "convReorder" in instruction.target:
        return ""
    workspace = custom_calls.workspace(instruction)
    algorithm = instruction.config.get("cudnn_conv_backend_config", {}).get("algorithm", {})
    # The algorithm that XLA sets when it has no results to go by states no size, not even 0.
    is_tuned = "workspace_size" in algorithm
    return "" if is_tuned or (workspace and workspace.element_count) else instruction.target
