"""Matmul flops by precision, held to the PTX, and callbacks, held to a run of the program."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from helpers import output_of
from jax import lax
from small_modules import DOT, module

from hlo_lit import BudgetExceeded, Compiler

Array = jax.ShapeDtypeStruct
SQUARE = Array((128, 128), "float32")
MATMUL = 2 * 128**3
ANY = "peak_bytes>0"


def by_precision(found):
    return found["tf32_matmul_flops"], found["highest_matmul_flops"]


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["default", "high", "highest", "TF32_TF32_F32"])
def test_a_matmul_is_tf32_if_its_ptx_is(hlo, precision):
    arguments = partial(jnp.dot, precision=precision), SQUARE, SQUARE
    options = {"target": "a100_sxm_80", "flags": {"xla_gpu_cublas_fallback": False}}
    found = hlo.expect(*arguments, limits=ANY, **options)
    is_tf32 = ".tf32.tf32" in hlo.compile(*arguments, stage="ptx", **options)
    if precision == "high" and jax.__version_info__ < (0, 12, 2):
        assert str(found.ranges["tf32_matmul_flops"]) == f"at most {MATMUL}"
    else:
        assert is_tf32 == (precision != "highest")
        assert by_precision(found) == ((MATMUL, 0) if is_tf32 else (0, MATMUL))


def mixed(x, vector):
    return x @ x, jnp.dot(x + 1, x + 2, precision="highest"), x @ vector


@pytest.mark.parametrize(
    ("target", "rounded"),
    [
        pytest.param("h100_sxm", MATMUL, marks=pytest.mark.cuda),
        pytest.param("v100", 0, marks=pytest.mark.cuda12),
        ("avx2", 0),
    ],
)
def test_only_a_library_on_a_gpu_with_tf32_rounds(hlo, target, rounded):
    options = {"target": target, "flags": {"xla_gpu_enable_triton_gemm": False}}
    found = hlo.expect(mixed, SQUARE, Array((128,), "float32"), limits=ANY, **options)
    assert by_precision(found) == (rounded, 2 * MATMUL + 2 * 128**2 - rounded)


@pytest.mark.cuda
def test_a_convolution_has_a_precision_and_bf16_has_none(hlo):
    def both(x, kernel, half):
        convolve = partial(lax.conv, window_strides=(1, 1), padding="VALID")
        return convolve(x, kernel), convolve(x[:1], kernel, precision="highest"), half @ half

    arrays = Array((2, 8, 16, 16), "float32"), Array((16, 8, 3, 3), "float32")
    found = hlo.expect(both, *arrays, SQUARE.update(dtype="bfloat16"), target="l4", limits=ANY)
    one_image = 2 * 16 * 14 * 14 * 8 * 9
    assert by_precision(found) == (2 * one_image, one_image)


@pytest.mark.rocm
def test_amds_libraries_choose_the_default_precision():
    found = Compiler(target="mi300", flags={"xla_gpu_enable_triton_gemm": False}).stats(DOT)
    assert str(found.ranges["tf32_matmul_flops"]) == f"at most {2 * 8 * 16 * 4}"


def test_callbacks_are_as_many_as_a_run_makes(hlo, platform):
    made = []

    def step(x):
        jax.debug.callback(made.append, x)
        return lax.fori_loop(0, 3, lambda _, x: (jax.debug.callback(made.append, x), x + x)[1], x)

    jax.jit(step)(jnp.ones(4))
    jax.effects_barrier()
    x = Array((4,), "float32")
    found = hlo.expect(step, x, platform=platform, limits=f"total_host_callbacks=={len(made)}")
    assert (found["host_callbacks"], len(made)) == (2, 4)
    with pytest.raises(BudgetExceeded, match=r"(?s)back to the host:.* x 3 .*callbacks.py:\d+"):
        hlo.expect(step, x, platform=platform, limits="total_host_callbacks==0")


def test_an_outfeed_is_a_callback_and_an_unknown_call_may_be():
    text = module(
        "x = f32[4] parameter(0)",
        "t = token[] after-all()",
        "o = token[] outfeed(x, t), outfeed_shape=f32[4]",
        'y = f32[4] custom-call(x), custom_call_target="ours", api_version=API_VERSION_TYPED_FFI',
    )
    assert str(Compiler("cpu").stats(text).ranges["host_callbacks"]) == "between 1 and 2"


def test_the_text_has_these_figures_only_on_request(hlo_opt):
    stats = partial(hlo_opt, "--platform=cpu", "--stage=stats", stdin=DOT)
    plain, named = output_of(stats()), output_of(stats("--expect=highest_matmul_flops>0"))
    assert "callbacks" not in plain
    assert named.split() == [*plain.split(), "highest_matmul_flops:", "1024"]
