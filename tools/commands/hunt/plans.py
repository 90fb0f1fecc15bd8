"""What a hunt tries next, and the module and flags that come of it."""

import contextlib
import random
from collections.abc import Sequence
from typing import NamedTuple

from hlo_lit import _platforms as platforms
from hlo_lit import _selftest as selftest
from hlo_lit._api import Compiler
from hlo_lit._hlo import hlo_text, signature

from .generator import modules, mutations
from .generator.builder import Unfit

# By the kind of operation that they bear on, or "" for any. Each changes which passes run or how,
# and none may change a result by more than rounding.
_FLAGS = {
    "cpu": {
        "": """backend_optimization_level=0 cpu_enable_concurrency_optimized_scheduler=true
            cpu_prefer_vector_width=128 allow_excess_precision=false cpu_ftz=false""",
        "dot": "cpu_experimental_ynn_fusion_type= cpu_multi_thread_eigen=false",
        "while": "cpu_copy_insertion_use_region_analysis=true",
    },
    "cuda": {
        "": """allow_excess_precision=false gpu_enable_latency_hiding_scheduler=true
            gpu_deterministic_ops=true gpu_ftz=true""",
        "dot": """gpu_enable_triton_gemm=false gpu_gemm_rewrite_size_threshold=0 gpu_async_dot=true
            gpu_threshold_for_windowed_einsum_mib=0 gpu_enable_dynamic_slice_fusion=true""",
        "conv": "gpu_force_conv_nchw=true gpu_force_conv_nhwc=true",
        "scatter": "gpu_enable_scatter_determinism_expander=true",
        "sort": "gpu_enable_cub_radix_sort=false",
        "while": """gpu_copy_insertion_use_region_analysis=true gpu_enable_pipelined_all_gather=true
            gpu_enable_pipelined_all_reduce=true gpu_enable_while_loop_double_buffering=true
            gpu_enable_dus_accumulator_zero_init_elimination=true
            gpu_enable_while_loop_reduce_scatter_code_motion=true
            gpu_enable_while_loop_unrolling=WHILE_LOOP_UNROLLING_FULL_UNROLL""",
        "collective-permute": "gpu_collective_permute_decomposer_threshold=0",
    },
}
_CPU_LEVELS = 5  # Most machines cannot run code for the later ones.
_NEED_CUDA_12 = ("p100", "v100")


class HuntedPlatform(NamedTuple):
    """A platform, and what can be varied on it."""

    platform: str
    targets: list[str]
    flags: dict[str, list[str]]  # By kind of operation.


class TrialPlan(NamedTuple):
    """It survives JSON, and gives the same case wherever it is carried out."""

    seed: str
    parent: str  # The module to mutate, or nothing.
    kinds: Sequence[str]  # Of operation.
    replicas: int
    mutations: Sequence[str]
    flags: Sequence[str]  # For hlo-opt, of which the first names the platform.
    stablehlo: bool = False  # Whether the compiler is given the module in that form.

    def module(self) -> str:
        rng = random.Random(self.seed)
        if self.parent:
            module = hlo_text.parse(self.parent)
            signature.forget(module)
        else:
            module = modules.generate(rng, self.kinds, self.replicas)
        for name in self.mutations:
            # An edit counts on a valid module, which the one before may not have left.
            with contextlib.suppress(Unfit, LookupError, ValueError):
                mutate = (mutations.OF_BODIES | mutations.OF_SIGNATURES)[name]
                module = mutate(module, rng, self.kinds)
        return str(module)


def machine(name: str) -> HuntedPlatform:
    """Raises SetupError if its compiler is not installed."""
    platform = platforms.named(name)
    platform.require_tools(selftest.require_sound(platform))
    known = {each.name for each in Compiler(name).flags()}
    flags = {
        kind: [f"--xla_{each}" for each in own.split() if f"xla_{each.partition('=')[0]}" in known]
        for kind, own in _FLAGS[name].items()
    }
    targets = [each for each in platform.targets() if each not in ("host", *_NEED_CUDA_12)]
    return HuntedPlatform(name, targets if platform.maker else targets[:_CPU_LEVELS], flags)
