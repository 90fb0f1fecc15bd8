"""AMD's GPUs: the compiler in the ROCm plugin."""

import re
from collections.abc import Mapping
from typing import Any

from .._base import known_releases
from .._base.errors import UsageError
from .._request.options import SPECIFICATION_FLAG
from ..native.backends.rocm import RocmCompiler
from ..native.xla.compiler import StageHook
from ..native.xla.loading import DebugOptions, Library
from .context import Context
from .gpu import Gpu, Software
from .platform import COMMON_STAGES, register


class Rocm(Gpu):
    name = feature = "rocm"
    title = "ROCm"
    compiler = "rocm"
    maker = "AMD"
    wheels: Mapping[str, tuple[str, ...]] = {"jax-rocm7-pjrt": ()}
    x86_only = True
    stages = ("asm", *COMMON_STAGES, "thunks", "ttgir", "ttir")
    code_stage = "asm"
    default_target = self_test_target = "mi300"
    # What LLVM says of XLA's name for AMD's GPUs.
    harmless_logs = (*Gpu.harmless_logs, "no subarch in the target triple")

    def chip_name(self, capability: Mapping[str, Any]) -> str:
        return str(capability["gcn_arch_name"].partition(":")[0])

    def software(self, context: Context, target: str) -> Software:
        # What plugins 0.11.0 and 0.10.2 were built with. XLA takes every MIOpen for 1.3.
        is_new = known_releases.is_within(context.build.version, "0.11.0", "")
        return Software((7, 14, 0) if is_new else (7, 2, 0), (1, 3, 0))

    def warm_up(self, library: Library, options: DebugOptions) -> None:
        RocmCompiler(library, options)

    def start(self, context: Context, target: str | None) -> RocmCompiler:
        if device := self.specify(context, target):
            chip = device.rocm_compute_capability.gcn_arch_name
            if not re.match(r"gfx[0-9a-f]{3,4}\b", chip):
                raise UsageError(
                    f"{context.compile.value_of(SPECIFICATION_FLAG)} has the gcn_arch_name "
                    f"'{chip}', which names no AMD chip; write one such as gfx942, or see "
                    "--list-targets"
                )
        return RocmCompiler(context.library, context.options)

    def own_stage(self, stage: str, context: Context, compiler: RocmCompiler) -> StageHook:
        if stage == "asm":
            return compiler.assembly()
        return super().own_stage(stage, context, compiler)


register(Rocm())
