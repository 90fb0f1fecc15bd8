"""Programs that JAX lowers for CUDA, whose custom calls have no implementation here."""

import re
from importlib import metadata
from pathlib import Path

import pytest
from helpers import error_of, output_of
from packaging.version import Version

pytestmark = pytest.mark.cuda

SCRIPT = Path(__file__).with_name("jax_programs.py")
JAX = Version(metadata.version("jax"))

# Written out, because JAX does not lower this call unless cuDNN is installed.
CUDNN_ATTENTION = """\
HloModule attention

ENTRY main {
  q = bf16[2,4,128,64] parameter(0)
  k = bf16[2,4,128,64] parameter(1)
  v = bf16[2,4,128,64] parameter(2)
  call = (bf16[2,4,128,64], u8[0]) custom-call(q, k, v),
    custom_call_target="__cudnn$fmhaSoftmax", api_version=API_VERSION_STATUS_RETURNING,
    backend_config={"cudnn_fmha_backend_config": {
      "algorithm": {"algo_id": "0"}, "fmha_scale": 1.0, "is_flash_attention": true,
      "mask_type": "NO_MASK",
      "intermediate_tensor_shape": {
        "element_type": "BF16", "dimensions": [2, 4, 128, 128],
        "layout": {"minor_to_major": [3, 2, 1, 0]},
        "is_dynamic_dimension": [false, false, false, false]},
      "bmm1_dot_dimension_numbers": {
        "lhs_contracting_dimensions": [3], "rhs_contracting_dimensions": [3],
        "lhs_batch_dimensions": [0, 1], "rhs_batch_dimensions": [0, 1]},
      "bmm2_dot_dimension_numbers": {
        "lhs_contracting_dimensions": [3], "rhs_contracting_dimensions": [2],
        "lhs_batch_dimensions": [0, 1], "rhs_batch_dimensions": [0, 1]}}}
  ROOT result = bf16[2,4,128,64] get-tuple-element(call), index=0
}
"""


@pytest.fixture(scope="module")
def to_stage(run, hlo_opt, tmp_path_factory):
    folder = tmp_path_factory.mktemp("jax")
    result = run("python", SCRIPT, "cuda", folder)
    assert result.returncode == 0, result.stderr
    (folder / "attention.hlo").write_text(CUDNN_ATTENTION)
    return lambda name, stage: hlo_opt(
        folder / f"{name}.hlo", "--platform=gpu", "--target=h100_sxm", f"--stage={stage}"
    )


@pytest.mark.parametrize(("name", "routine"), [("cholesky", "potrf"), ("qr", "geqrf")])
def test_cusolver_calls_compile_to_ptx(to_stage, name, routine):
    assert f'"cusolver_{routine}_ffi"' in to_stage(name, "hlo-backend").stdout
    assert re.search(r"\.entry \w*fusion", to_stage(name, "ptx").stdout)


@pytest.mark.skipif(Version("0.12.2") <= JAX, reason="Pallas has no Triton backend")
def test_a_pallas_triton_kernel_compiles_to_ptx(to_stage):
    kernel = output_of(to_stage("triton", "ptx")).partition(".entry double")[2]
    assert re.search(r"(add|mul)(\.rn)?\.f32", kernel)


def test_a_mosaic_kernel_has_ptx_and_stages_without_it_are_refused(to_stage):
    assert re.search(r"\.entry double\w*_kernel", output_of(to_stage("mosaic", "ptx")))
    assert "--stage=llvm cannot show Mosaic GPU kernels" in error_of(to_stage("mosaic", "llvm"))


def test_cudnn_attention_goes_through_the_backend_without_its_workspace(to_stage):
    assert "kCuDnn" in output_of(to_stage("attention", "thunks"))
    assert "\npeak_bytes: at least " in output_of(to_stage("attention", "stats"))
