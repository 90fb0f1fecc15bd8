"""Programs that JAX lowers for CUDA, whose custom calls have no implementation here."""

import re
from importlib import metadata
from pathlib import Path

import pytest
from helpers import cuda_release, error_of, output_of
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
    assert f'"cusolver_{routine}_ffi"' in output_of(to_stage(name, "hlo-backend"))
    assert re.search(r"\.entry \w*fusion", output_of(to_stage(name, "ptx")))


@pytest.mark.skipif(Version("0.12.2") <= JAX, reason="Pallas has no Triton backend")
def test_a_pallas_triton_kernel_compiles_to_ptx(to_stage):
    kernel = output_of(to_stage("triton", "ptx")).partition(".entry double")[2]
    assert re.search(r"(add|mul)(\.rn)?\.f32", kernel)


def test_a_mosaic_kernel_names_the_stage_that_it_can_reach(to_stage):
    message = error_of(to_stage("mosaic", "executable"))
    assert re.search("Mosaic GPU .* as far as --stage=buffer-assignment", message)
    assert "parameter allocation" in output_of(to_stage("mosaic", "buffer-assignment"))


def test_cudnn_attention_compiles_or_names_the_stage_that_it_can_reach(to_stage):
    assert "__cudnn$fmhaSoftmax" in output_of(to_stage("attention", "hlo"))
    result = to_stage("attention", "thunks")
    if cuda_release() < Version("0.12.1"):  # These leave the kernel unbuilt and go on.
        assert "kCuDnn" in output_of(result)
    else:
        assert re.search("cuDNN .* as far as --stage=hlo", error_of(result))
