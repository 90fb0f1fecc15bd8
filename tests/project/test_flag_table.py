"""docs/reference/flags.md gives each flag a test that sets it, or a reason why it has none."""

import importlib.metadata
import re
from pathlib import Path

import pytest
from helpers import output_of

ROOT = Path(__file__).parents[2]

# The debug flags in the late-2023 help text of XLA's hlo-opt that jaxlib 0.12.1 still accepts.
HELP_TEXT_FLAGS = (
    "xla_allow_excess_precision",
    "xla_backend_extra_options",
    "xla_backend_optimization_level",
    "xla_cpu_enable_fast_math",
    "xla_cpu_enable_fast_min_max",
    "xla_cpu_enable_xprof_traceme",
    "xla_cpu_fast_math_honor_division",
    "xla_cpu_fast_math_honor_functions",
    "xla_cpu_fast_math_honor_infs",
    "xla_cpu_fast_math_honor_nans",
    "xla_cpu_multi_thread_eigen",
    "xla_cpu_use_acl",
    "xla_disable_all_hlo_passes",
    "xla_disable_hlo_passes",
    "xla_dump_compress_protos",
    "xla_dump_fusion_visualization",
    "xla_dump_hlo_as_dot",
    "xla_dump_hlo_as_html",
    "xla_dump_hlo_as_long_text",
    "xla_dump_hlo_as_proto",
    "xla_dump_hlo_as_text",
    "xla_dump_hlo_as_url",
    "xla_dump_hlo_module_re",
    "xla_dump_hlo_pass_re",
    "xla_dump_hlo_snapshots",
    "xla_dump_include_timestamp",
    "xla_dump_max_hlo_modules",
    "xla_dump_module_metadata",
    "xla_dump_to",
    "xla_eliminate_hlo_implicit_broadcast",
    "xla_embed_ir_in_executable",
    "xla_enable_hlo_passes_only",
    "xla_force_host_platform_device_count",
    "xla_fuel",
    "xla_gpu_algorithm_denylist_path",
    "xla_gpu_all_gather_combine_threshold_bytes",
    "xla_gpu_all_reduce_blueconnect_num_devices_per_host",
    "xla_gpu_all_reduce_combine_threshold_bytes",
    "xla_gpu_autotune_level",
    "xla_gpu_collective_inflation_factor",
    "xla_gpu_crash_on_verification_failures",
    "xla_gpu_cuda_data_dir",
    "xla_gpu_deterministic_ops",
    "xla_gpu_disable_gpuasm_optimizations",
    "xla_gpu_enable_all_gather_combine_by_dim",
    "xla_gpu_enable_fast_min_max",
    "xla_gpu_enable_reduce_scatter_combine_by_dim",
    "xla_gpu_enable_while_loop_reduce_scatter_code_motion",
    "xla_gpu_force_compilation_parallelism",
    "xla_gpu_force_conv_nchw",
    "xla_gpu_force_conv_nhwc",
    "xla_gpu_ftz",
    "xla_gpu_llvm_ir_file",
    "xla_gpu_ptx_file",
    "xla_gpu_reduce_scatter_combine_threshold_bytes",
    "xla_gpu_strict_conv_algorithm_picker",
    "xla_gpu_unsafe_fallback_to_driver_on_ptxas_not_found",
    "xla_gpu_use_runtime_fusion",
    "xla_hlo_graph_addresses",
    "xla_hlo_graph_sharding_color",
    "xla_hlo_profile",
    "xla_llvm_disable_expensive_passes",
    "xla_llvm_enable_alias_scope_metadata",
    "xla_llvm_enable_invariant_load_metadata",
    "xla_llvm_enable_noalias_metadata",
    "xla_multiheap_size_constraint_per_heap",
    "xla_test_all_input_layouts",
    "xla_test_all_output_layouts",
    "xla_tpu_detect_inf",
    "xla_tpu_detect_nan",
)

GUIDE_FLAGS = (
    "xla_gpu_collective_permute_decomposer_threshold",
    "xla_gpu_enable_command_buffer",
    "xla_gpu_enable_latency_hiding_scheduler",
    "xla_gpu_enable_pipelined_all_gather",
    "xla_gpu_enable_pipelined_all_reduce",
    "xla_gpu_enable_pipelined_p2p",
    "xla_gpu_enable_pipelined_reduce_scatter",
    "xla_gpu_enable_triton_gemm",
    "xla_gpu_enable_while_loop_double_buffering",
    "xla_gpu_experimental_pipeline_parallelism_opt_level",
    "xla_gpu_memory_limit_slop_factor",
    "xla_gpu_pgle_profile_file_or_directory_path",
    "xla_gpu_triton_gemm_any",
)

PAGE = (ROOT / "docs/reference/flags.md").read_text()
ROWS = re.findall(r"(?m)^\| `--(\w+)` \|(.*)\|$", PAGE)
TESTS = {flag: found[1] for flag, cell in ROWS if (found := re.match(r" `(testsuite/.+?)`", cell))}


def test_each_flag_has_one_row():
    assert len(set(HELP_TEXT_FLAGS)) == 70
    assert sorted(flag for flag, _ in ROWS) == sorted(HELP_TEXT_FLAGS + GUIDE_FLAGS)


def test_each_row_has_a_test_or_a_reason():
    assert [flag for flag, cell in ROWS if not cell.strip()] == []


def test_at_least_fifty_are_tested():
    assert len(TESTS.keys() & HELP_TEXT_FLAGS) >= 50


@pytest.mark.parametrize("flag", TESTS)
def test_named_test_sets_the_flag_to_two_values(flag):
    commands = re.findall(r"(?m)^// (?:RUN|MATRIX):(.*)", (ROOT / TESTS[flag]).read_text())
    assert len(set(re.findall(rf"--{flag}=(\S*)", " ".join(commands)))) >= 2


def test_each_flag_exists(hlo_opt):
    if not importlib.metadata.version("jaxlib").startswith("0.12."):
        pytest.skip("the tables describe XLA 0.12")
    listed = re.findall(r"(?m)^--(\w+)=", output_of(hlo_opt("--list-flags")))
    assert [flag for flag, _ in ROWS if flag not in listed] == []
