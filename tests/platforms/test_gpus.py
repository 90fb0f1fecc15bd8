"""AMD's GPUs, those that CUDA 13 has dropped, and the machine code of each."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from helpers import ADD, error_of, output_of, write_suite

import hlo_lit
from hlo_lit import _platforms
from hlo_lit._base import installation as _installation
from hlo_lit.native.abi import rocm_stubs

rocm = pytest.mark.rocm
SPECIFICATION = "--xla_gpu_target_config_filename"

# Several kernels, one of which has a tile in shared memory.
KERNELS = """\
HloModule kernels

ENTRY main {
  x = f32[64,64] parameter(0)
  n = s32[128] parameter(1)
  turned = f32[64,64] transpose(x), dimensions={1,0}
  square = s32[128] multiply(n, n)
  ROOT both = (f32[64,64], s32[128]) tuple(turned, square)
}
"""


@pytest.fixture
def only_cuda_13(install_without):
    installation = install_without("jax_plugins")
    (installation.site_packages / "jax_plugins").mkdir()
    for found in (each for folder in sys.path for each in Path(folder).glob("jax_plugins/*13")):
        (installation.site_packages / "jax_plugins" / found.name).symlink_to(found)
    return installation.run


@pytest.fixture
def specification(hlo_opt, tmp_path):
    """Gives the file that XLA dumps for a named target."""

    def specification(target):
        options = (f"--target={target}", "--stage=llvm", f"--xla_dump_to={tmp_path}/{target}")
        output_of(hlo_opt(*options, stdin=ADD))
        [path] = tmp_path.glob(f"{target}/*gpu_target_config.pbtxt")
        return path

    return specification


@rocm
@pytest.mark.parametrize(
    ("options", "chip"),
    [
        ("--platform=rocm", "gfx942"),
        ("--platform=ROCm --target=mi200", "gfx90a"),
        ("--platform=gpu --target=mi350", "gfx950"),
    ],
)
def test_amd_target_compiles_for_its_chip(hlo_opt, options, chip):
    assembly = output_of(hlo_opt(*options.split(), "--stage=asm", stdin=ADD))
    assert re.search(rf"(?s)\.amdgcn_target [^\n]*{chip}.*wrapped_add:.*add_f32", assembly)


@rocm
def test_api_tells_the_platform_from_the_target():
    compiler = hlo_lit.Compiler("gpu", "mi300")
    assert (compiler.platform, compiler.compute_capability) == ("rocm", None)
    assert "define amdgpu_kernel" in compiler.compile(ADD, "llvm")


@rocm
def test_amd_specification_chooses_rocm(hlo_opt, specification):
    option = f"{SPECIFICATION}={specification('mi200')}"
    assert "gfx90a" in output_of(hlo_opt(option, "--stage=asm", stdin=ADD))


@pytest.mark.parametrize(
    ("platform", "target", "fix"),
    [("cuda", "mi300", "rocm"), ("rocm", "v100", "cuda"), ("cpu", "mi350", "rocm")],
)
def test_target_of_another_platform_names_that_platform(hlo_opt, platform, target, fix):
    result = hlo_opt(f"--platform={platform}", f"--target={target}", stdin=ADD)
    assert error_of(result).endswith(f"does not fit --platform={platform}; pass --platform={fix}")


@pytest.mark.parametrize(
    ("platform", "device", "fix"),
    [
        pytest.param(
            "cuda",
            'rocm_compute_capability { gcn_arch_name: "gfx942" }',
            "pass --platform=rocm",
            marks=pytest.mark.cuda,
        ),
        pytest.param("rocm", "cuda_compute_capability { major: 8 }", "--platform=cuda", marks=rocm),
        pytest.param("rocm", "core_count: 8", "see --list-targets", marks=rocm),
        pytest.param("gpu", "rocm_compute_capability {}", "such as gfx942", marks=rocm),
    ],
)
def test_specification_that_does_not_fit_names_the_fix(hlo_opt, tmp_path, platform, device, fix):
    (tmp_path / "gpu.txtpb").write_text(f"gpu_device_info {{ {device} }}")
    options = (f"--platform={platform}", f"{SPECIFICATION}=gpu.txtpb", "--stage=llvm")
    assert fix in error_of(hlo_opt(*options, stdin=ADD, cwd=tmp_path))


@rocm
@pytest.mark.parametrize("stage", ["llvm", "asm"])
def test_amd_code_is_the_same_again_and_on_one_core(hlo_opt, stage):
    """The second section's kernels are in XLA's cache of binaries."""
    options = ("--platform=rocm", f"--stage={stage}", "--split-input-file")
    once = output_of(hlo_opt(*options, stdin=KERNELS)).removesuffix("\n")
    twice = hlo_opt(
        *options,
        stdin=f"{KERNELS}// -----\n{KERNELS}",
        preexec_fn=lambda: os.sched_setaffinity(0, {max(os.sched_getaffinity(0))}),
    )
    assert output_of(twice) == 2 * once + "\n"


@rocm
def test_amd_stats_are_those_of_the_assembly(hlo_opt):
    """The figures come from XLA's own binaries, and the assembly from a copy of each kernel."""
    stats = json.loads(
        output_of(hlo_opt("--platform=rocm", "--stage=stats", "--json", stdin=KERNELS))
    )
    assembly = output_of(hlo_opt("--platform=rocm", "--stage=asm", stdin=KERNELS))
    registers = map(int, re.findall(r"\.vgpr_count: +(\d+)", assembly))
    assert (stats["kernels"], stats["registers"]) == (2, max(registers))
    assert (stats["shared_bytes"], stats["spill_bytes"]) == (32 * 33 * 4, 0)


@rocm
def test_amd_executable_is_read_back(hlo_opt, tmp_path):
    saved = tmp_path / "saved"
    output_of(hlo_opt("--target=mi200", "--stage=executable", f"--o={saved}", stdin=ADD))
    assert "%wrapped_add = " in output_of(hlo_opt(saved))
    buffers = output_of(hlo_opt(saved, "--stage=buffer-assignment"))
    # 0.10.2 saves no summary, and lists the allocations.
    assert re.search("parameter allocation: +32B|size 16, parameter 1", buffers)


@pytest.mark.parametrize(
    "target", [pytest.param("mi300", marks=rocm), pytest.param("h100_sxm", marks=pytest.mark.cuda)]
)
def test_backend_pass_is_found_though_a_schedule_shortens_the_pipeline(hlo_opt, target):
    passes = "--passes=hlo-memory-scheduler,rematerialization"
    result = hlo_opt("--platform=gpu", f"--target={target}", passes, stdin=ADD)
    assert "is_scheduled=true" in output_of(result)


@rocm
def test_installed_runtime_is_preferred_to_stand_ins(run, tmp_path):
    plugin = _platforms.named("rocm").build().library
    libraries, functions = rocm_stubs.imports(plugin)
    (tmp_path / "libreal.so").write_bytes(rocm_stubs.failing_library("libreal.so", functions))
    for name in libraries:
        (tmp_path / name).write_bytes(rocm_stubs.shared_object(name, ["libreal.so"], {}))
    program = (
        "from hlo_lit import _platforms; from hlo_lit.native.abi.library import Library\n"
        "Library(_platforms.named('rocm').build()); print(open('/proc/self/maps').read())"
    )

    def mapped():
        return output_of(run("python", "-c", program, env={"LD_LIBRARY_PATH": tmp_path}))

    assert f"{tmp_path}/libamdhip64" in (whole := mapped())
    assert "stand-in" not in whole
    (tmp_path / libraries[0]).write_text("damaged")
    assert "stand-in" in (broken := mapped())
    assert str(tmp_path) not in broken


@rocm
def test_stand_in_functions_fail_and_can_say_why(run, tmp_path):
    names = ["hipInit", "hipGetErrorString", *(f"f{number}" for number in range(500))]
    (tmp_path / "lib.so").write_bytes(rocm_stubs.failing_library("lib.so", names))
    program = (
        "import ctypes; lib = ctypes.CDLL('./lib.so')\n"
        "print(lib.hipInit(), lib.f499(), hasattr(lib, 'f500'))\n"
        "lib.hipGetErrorString.restype = ctypes.c_char_p; print(lib.hipGetErrorString().decode())"
    )
    printed = output_of(run("python", "-c", program, cwd=tmp_path))
    assert printed == "100 100 False\nROCm is not installed\n"


@pytest.mark.parametrize(
    ("jaxlib", "plugin", "advice"),
    [
        ("0.12.1", "0.12.0", "plugins come out later, or skip a release"),
        ("0.11.1", "0.10.2", "pip install jax-rocm7-pjrt==0.11.1"),
        ("0.11.1", "0.12.0", "pip install 'jax-rocm7-pjrt<=0.11.1'"),
        ("0.12.1", "0.10.2", "pip install jax-rocm7-pjrt==0.12.0"),
        ("0.11.0", "0.11.0.post1", "None"),
    ],
)
def test_advice_on_a_plugin_names_only_releases_that_exist(monkeypatch, jaxlib, plugin, advice):
    monkeypatch.setattr(_installation, "jaxlib", lambda: _installation.Build("", jaxlib, Path()))
    said = _installation.mismatch(_installation.Build("jax-rocm7-pjrt", plugin, Path()))
    assert str(said).endswith(advice)


@pytest.mark.cuda12
def test_old_gpu_reaches_ptx_by_name_and_by_file(hlo_opt, specification):
    assert "\n.target sm_60\n" in output_of(hlo_opt("--target=p100", "--stage=ptx", stdin=ADD))
    option = f"{SPECIFICATION}={specification('v100')}"
    assert "\n.target sm_70\n" in output_of(hlo_opt(option, "--stage=ptx", stdin=ADD))
    assert "is --stage=ptx" in error_of(hlo_opt("--target=v100", "--stage=sass", stdin=ADD))


@pytest.mark.cuda
def test_missing_extra_is_named(only_cuda_13):
    def compile_(*options):
        return only_cuda_13("hlo-opt", *options, stdin=ADD)

    assert "ptx_kernel" in output_of(compile_("--target=v100", "--stage=llvm"))
    assert 'pip install ".[cuda12]"' in error_of(compile_("--target=v100", "--stage=ptx"))
    assert 'pip install ".[rocm]"' in error_of(compile_("--target=mi300"))
    assert "rocm: not installed" in output_of(compile_("--version"))


@pytest.mark.cuda
def test_sass_names_the_wheel_that_it_needs(monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(hlo_lit.SetupError, match="pip install nvidia-cuda-nvdisasm"):
        _platforms.CUDA.tools["nvdisasm"].find()


@pytest.mark.cuda
def test_missing_rocm_is_a_loud_skip_or_an_error(only_cuda_13, tmp_path):
    tests = {
        "amd.hlo": "// RUN: false\n// REQUIRES: rocm\n",
        "nvidia.hlo": "// RUN: true\n// REQUIRES: gpu, !rocm-plugin-ge-0\n",
    }
    suite = write_suite(tmp_path, tests)
    result = only_cuda_13("lit", "--show-all", suite)
    assert "tests that require rocm are skipped" in result.stderr
    assert re.search(r'(?s)UNSUPPORTED: \S+ :: amd.*pip install "\.\[rocm\]"', result.stdout)
    assert re.search(r"PASS: \S+ :: nvidia", result.stdout)
    required = only_cuda_13("lit", suite, env={"HLO_LIT_REQUIRE": "cuda,rocm"})
    assert required.returncode != 0
    assert "HLO_LIT_REQUIRE names rocm, but the ROCm compiler is not installed" in required.stderr
