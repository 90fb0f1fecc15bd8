"""Named CPUs and GPUs, and GPU specification files."""

import re

import pytest
from helpers import ADD, error_of, output_of

GPUS = {
    "a100_pcie_80": "sm_80",
    "a100_sxm_40": "sm_80",
    "a100_sxm_80": "sm_80",
    "a6000": "sm_86",
    "b200": "sm_100",
    "b200_mig": "sm_100",
    "b300": "sm_103",
    "gb200": "sm_100",
    "gb300": "sm_103",
    "h100_pcie": "sm_90",
    "h100_sxm": "sm_90",
    "h100_sxm_mig": "sm_90",
    "h200": "sm_90",
    "l4": "sm_89",
    "l40s": "sm_89",
    "rtx4090": "sm_89",
    "rtx6000pro": "sm_120",
}
NVIDIA = sorted([*GPUS, "p100", "v100"])

# The lanes of a vector of s32. LLVM prefers 256 bits even where there are 512.
CPUS = {
    "sse2": 4,
    "sse4_2": 4,
    "avx": 8,
    "avx2": 8,
    "avx512": 8,
    "avx512_vnni": 8,
    "avx512_bf16": 8,
    "amx": 8,
    "amx_fp16": 8,
}

# XLA leaves a loop with a reverse in it to LLVM's vectorizer, which goes by the target.
VECTORIZED = """\
HloModule vectorized

ENTRY main {
  x = s32[1024] parameter(0)
  back = s32[1024] reverse(x), dimensions={0}
  ROOT sum = s32[1024] add(x, back)
}
"""

FP8_DOT = """\
HloModule fp8_dot

ENTRY main {
  x = f8e4m3fn[64,128] parameter(0)
  y = f8e4m3fn[32,128] parameter(1)
  ROOT product = f32[64,32] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={1}
}
"""
NO_TRITON = "--xla_gpu_enable_triton_gemm=false"
FP8_CALL = 'custom_call_target="__cublas$lt$matmul$f8"'
SPECIFICATION = "--xla_gpu_target_config_filename"


def architecture(ptx):
    [found] = set(re.findall(r"(?m)^\.target (sm_\d+)", ptx))
    return found


@pytest.fixture
def cpu_ir(hlo_opt):
    return lambda *options: output_of(
        hlo_opt("--platform=cpu", "--stage=llvm", *options, stdin=VECTORIZED)
    )


def lanes(llvm_ir):
    return max(map(int, re.findall(r" add <(\d+) x i32>", llvm_ir)))


@pytest.mark.parametrize(
    ("platform", "names", "default"),
    [
        ("gpu", [*NVIDIA, "mi200", "mi300", "mi350"], "a100_pcie_80"),
        ("cuda", NVIDIA, "a100_pcie_80"),
        ("rocm", ["mi200", "mi300", "mi350"], "mi300"),
        ("cpu", [*CPUS, "host"], "avx2"),
    ],
)
def test_list_targets(hlo_opt, platform, names, default):
    lines = output_of(hlo_opt(f"--platform={platform}", "--list-targets")).splitlines()
    assert [line.split()[0] for line in lines] == names
    assert [line.split()[0] for line in lines if "(default)" in line] == [default]


@pytest.mark.cuda
@pytest.mark.parametrize("target", GPUS)
def test_gpu_target_compiles_for_its_architecture(hlo_opt, target):
    ptx = output_of(hlo_opt(f"--target={target}", "--stage=ptx", stdin=ADD))
    assert architecture(ptx) == GPUS[target]


@pytest.mark.parametrize("target", CPUS)
def test_cpu_target_sets_the_vector_width(cpu_ir, target):
    assert lanes(cpu_ir(f"--target={target}")) == CPUS[target]


def test_max_isa_lowers_a_target_and_never_raises_it(cpu_ir):
    assert lanes(cpu_ir("--xla_cpu_max_isa=SSE4_2")) == 4
    assert lanes(cpu_ir("--target=sse2", "--xla_cpu_max_isa=AVX512")) == 4
    assert lanes(cpu_ir("--target=host", "--xla_cpu_max_isa=SSE4_2")) == 4


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("target", "rewritten"), [("h100_pcie", True), ("rtx6000pro", True), ("a100_pcie_80", False)]
)
def test_fp8_rewrite_happens_where_the_gpu_has_it(hlo_opt, target, rewritten):
    """It needs a runtime_version, which XLA's own files for the first two lack."""
    output = output_of(hlo_opt(f"--target={target}", NO_TRITON, stdin=FP8_DOT))
    assert (FP8_CALL in output) == rewritten


@pytest.fixture(scope="module")
def h100_file(hlo_opt, tmp_path_factory):
    dumps = tmp_path_factory.mktemp("dumps")
    output_of(hlo_opt("--target=h100_pcie", "--stage=ptx", f"--xla_dump_to={dumps}", stdin=ADD))
    [path] = dumps.glob("*gpu_target_config.pbtxt")
    return path


@pytest.mark.cuda
def test_specification_file_is_used_as_given(hlo_opt, h100_file, tmp_path):
    assert FP8_CALL in output_of(hlo_opt(f"{SPECIFICATION}={h100_file}", NO_TRITON, stdin=FP8_DOT))
    bare = tmp_path / "no_runtime_version.txtpb"
    bare.write_text(re.sub(r'runtime_version(: ".*"| \{[^}]*\})', "", h100_file.read_text()))
    assert FP8_CALL not in output_of(hlo_opt(f"{SPECIFICATION}={bare}", NO_TRITON, stdin=FP8_DOT))


@pytest.mark.cuda
def test_target_overrides_a_specification_in_xla_flags(hlo_opt, h100_file):
    env = {"XLA_FLAGS": f"{SPECIFICATION}='{h100_file}'"}
    assert architecture(output_of(hlo_opt("--stage=ptx", stdin=ADD, env=env))) == "sm_90"
    result = hlo_opt("--stage=ptx", "--target=a6000", stdin=ADD, env=env)
    assert architecture(output_of(result)) == "sm_86"


@pytest.mark.cuda
def test_target_and_specification_on_one_line_are_refused(hlo_opt, h100_file):
    result = hlo_opt("--target=a6000", f"{SPECIFICATION}={h100_file}", stdin=ADD)
    assert "both name a GPU" in error_of(result)


AMD = 'gpu_device_info { rocm_compute_capability { gcn_arch_name: "gfx90a" } }\n'


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(None, "cannot read gpu.txtpb", id="absent"),
        pytest.param(AMD, "does not describe an NVIDIA GPU", id="amd"),
        pytest.param(
            f"# cuda_compute_capability {{ major: 8 }}\n{AMD}",
            "does not describe an NVIDIA GPU",
            id="amd-edited-from-nvidia",
        ),
        pytest.param("gpu_device_info { cuda_compute_capability {", "gpu.txtpb", id="cut-short"),
    ],
)
def test_unusable_specification_is_refused(hlo_opt, tmp_path, content, message):
    if content:
        (tmp_path / "gpu.txtpb").write_text(content)
    result = hlo_opt("--platform=cuda", f"{SPECIFICATION}=gpu.txtpb", stdin=ADD, cwd=tmp_path)
    assert message in error_of(result)


@pytest.mark.cuda
def test_cuda_data_dir_without_a_toolkit_is_refused(hlo_opt, tmp_path):
    result = hlo_opt(f"--xla_gpu_cuda_data_dir={tmp_path}", stdin=ADD)
    assert f"{tmp_path} lacks bin/ptxas" in error_of(result)
