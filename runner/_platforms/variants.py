"""Settings under which a compiler builds passes that its default pipeline lacks.

A pass that the user's own flags bring in is found without this table. Flags that a release does
not know are left out. They were found by trying each value of each flag, and each target, on the
oldest and newest releases.
"""

from typing import NamedTuple

from ..native.xla.compiler import Method


class Variant(NamedTuple):
    flags: tuple[str, ...] = ()
    partitions: int = 1  # At least.
    shardy: bool = False
    alias_passthrough_params: bool = False
    target: str | None = None
    empty_files: tuple[str, ...] = ()  # Flags that are given an empty text proto.
    phases: tuple[Method, ...] = ("RunHloPasses",)
    own: bool = False


BOTH: tuple[Method, ...] = ("RunHloPasses", "RunBackend")

# The user's settings as they are. In every other variant, flags that disable passes are undone.
OWN = Variant(phases=BOTH, own=True)

COMMON = [
    Variant(phases=BOTH),
    Variant(("--xla_enable_enzyme_comms_opt=true",), partitions=2),
    Variant(shardy=True),
    Variant(partitions=2, shardy=True),
]

ON_CPUS = [
    *COMMON,
    Variant(("--xla_cpu_experimental_onednn_custom_call=true",)),
    Variant(("--xla_backend_extra_options=xla_cpu_use_multi_output_fusion",)),
]

# Passes that are built only around the file that this flag names.
NEED_A_FILE = {
    "collective-perf-table-stats-collection": "xla_gpu_experimental_collective_perf_table_path",
    "matmul-perf-table-stats-collection": "xla_gpu_experimental_matmul_perf_table_path",
    "pgle-accuracy-checker": "xla_gpu_pgle_profile_file_or_directory_path",
}

# The model that the second flag turns off has no figures for most GPUs.
_COST_STATS = (
    "--xla_gpu_collect_cost_model_stats=true",
    "--xla_gpu_enable_analytical_sol_latency_estimator=false",
)

# It shows which of them a release has. They are never borrowed from it.
WITH_EMPTY_FILES = Variant(
    (*_COST_STATS, "--xla_gpu_enable_latency_hiding_scheduler=true"),
    empty_files=tuple(NEED_A_FILE.values()),
    phases=("RunBackend",),
)

ON_GPUS = [
    *COMMON,
    Variant(
        (
            "--xla_gpu_all_reduce_blueconnect_num_devices_per_host=2",
            "--xla_gpu_async_dot=true",
            "--xla_gpu_enable_cudnn_layer_norm=true",
            "--xla_gpu_enable_dynamic_slice_fusion=true",
            "--xla_gpu_enable_latency_hiding_scheduler=true",
            "--xla_gpu_enable_pipelined_all_gather=true",
            "--xla_gpu_enable_pipelined_p2p=true",
            "--xla_gpu_enable_scatter_determinism_expander=true",
            "--xla_gpu_enable_while_loop_double_buffering=true",
            "--xla_gpu_experimental_collective_cse_distance_threshold=100",
            "--xla_gpu_experimental_enable_conv_fusion=true",
            "--xla_gpu_experimental_enable_heuristic_collective_combining=true",
            "--xla_gpu_experimental_enable_horizontal_fusion=true",
            "--xla_gpu_experimental_scaled_dot_with_triton=false",
            "--xla_gpu_experimental_use_ragged_dot_fusion=true",
            "--xla_gpu_unsupported_enable_all_reduce_decomposer=true",
            "--xla_gpu_unsupported_enable_ragged_all_to_all_decomposer=true",
            "--xla_gpu_unsupported_enable_ragged_all_to_all_multi_host_decomposer=true",
            "--xla_gpu_unsupported_override_fast_interconnect_slice_size=2",
        ),
        phases=BOTH,
    ),
    Variant(
        (
            "--xla_detect_unstable_reductions=warning",
            "--xla_gpu_experimental_dot_reduce_scatter_rewrite=true",
            "--xla_gpu_experimental_enable_heuristic_collective_combining=true",
        ),
        partitions=128,  # More than NVLink joins.
        alias_passthrough_params=True,
    ),
    Variant(_COST_STATS, phases=("RunBackend",)),
    WITH_EMPTY_FILES,
]
