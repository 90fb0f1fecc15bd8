"""Mosaic GPU kernels in stages and limits, and stages that have no kernel."""

import importlib.metadata
import re

import jax
import jax.numpy as jnp
import pytest
from helpers import write_suite

import hlo_lit

X = jax.ShapeDtypeStruct((64, 64), "float32")


def through_shared_memory(copies):
    """Whatever the count, the kernel has the same name."""
    from jax.experimental.pallas import mosaic_gpu

    def double(x, result, scratch):
        scratch[:64] = x[...]
        result[...] = scratch[:64] * 2

    scratch = mosaic_gpu.SMEM((64 * copies, 64), X.dtype)
    return mosaic_gpu.kernel(double, out_type=X, scratch_types=[scratch])


@pytest.mark.cuda
def test_a_missed_limit_names_each_kernel_by_its_own_line(hlo):
    def model(x):
        x = through_shared_memory(1)(x)
        x = through_shared_memory(4)(x)
        x = through_shared_memory(2)(x)
        return through_shared_memory(4)(x)

    with pytest.raises(hlo_lit.BudgetExceeded, match="Mosaic GPU kernel double") as missed:
        hlo.expect(model, X, target="h100_sxm", limits="shared_bytes<=1KiB")
    rows = re.findall(r"(\d+)\.\d KiB .* \S*test_mosaic.py:(\d+)", str(missed.value))
    first = model.__code__.co_firstlineno
    sizes = {int(line) - first: int(size) for size, line in rows}
    assert (len(rows), sizes) == (4, {1: 16, 2: 64, 3: 32, 4: 64})


@pytest.mark.cuda
def test_the_sass_is_from_the_wheels_ptxas_and_beside_xlas(hlo, monkeypatch, tmp_path):
    monkeypatch.setenv("MOSAIC_GPU_DUMP_TO", str(tmp_path))
    sass = hlo.compile(
        lambda x: jnp.abs(through_shared_memory(1)(x)), X, target="h100_sxm", stage="sass"
    )
    kernels = dict(re.findall(r"(?s)\n\.text\.(\w+):(.*?)EXIT", sass))
    assert len(kernels) == 2
    assert ["STS" in code for name, code in kernels.items() if "mosaic" in name] == [True]
    [log] = tmp_path.glob("*.log")
    assert f"V{importlib.metadata.version('nvidia-cuda-nvcc')}" in log.read_text()


@pytest.mark.cuda
@pytest.mark.skipif(jax.__version_info__ < (0, 12, 2), reason="this JAX has no such conversion")
def test_a_kernel_is_written_for_the_ptx_that_ptxas_knows(hlo):
    from jax.experimental.pallas import mosaic_gpu

    def widen(x, result):
        result[...] = x[...].astype("bfloat16")

    wide = jax.ShapeDtypeStruct((128, 128), "bfloat16")
    kernel, x = mosaic_gpu.kernel(widen, out_type=wide), wide.update(dtype="float8_e4m3fn")
    hlo.check(kernel, x, target="b200", stage="ptx", checks="CHECK: cvt.rn.bf16x2.e4m3x2")


@pytest.mark.cuda
def test_jaxs_own_attention_lowers():
    from jax.experimental.pallas.ops.gpu import attention_mgpu

    def attend(q):
        return attention_mgpu.attention(q, q, q, config=attention_mgpu.TuningConfig(64, 64, 2))

    q = jax.ShapeDtypeStruct((1, 128, 1, 64), "float16")
    assert "mosaic_gpu" in str(hlo_lit.lower(attend, q, target="h100_sxm"))


@pytest.mark.parametrize(
    ("target", "stage"),
    [
        *(("host", each) for each in ("llvm", "mlir", "asm")),
        *(pytest.param("l4", each, marks=pytest.mark.cuda) for each in ("ttir", "ptx", "sass")),
    ],
)
def test_a_stage_with_no_kernel_satisfies_no_check_not(hlo, target, stage):
    with pytest.raises(hlo_lit.CheckFailed, match="this stage has no kernel"):
        hlo.check(lambda x: x, X, target=target, stage=stage, checks="CHECK-NOT: spill")


def test_nor_does_it_in_a_test_file(run, tmp_path):
    def file(body, checks):
        command = "hlo-opt %s --platform=cpu --stage=llvm | FileCheck %s"
        return f"// RUN: {command}\n{checks}// CHECK-NOT: fdiv\nENTRY e {{\n{body}\n}}\n"

    parameter = "p = f32[4] parameter(0)"
    files = {
        "empty.hlo": file(parameter, ""),
        "meant.hlo": file(parameter, "// CHECK: no generated code\n"),
        "kernel.hlo": file(f"{parameter}\nROOT n = f32[4] negate(p)", ""),
    }
    output = run("lit", "-v", write_suite(tmp_path / "suite", files)).stdout
    assert re.findall(r"(?m)^FAIL: .* :: (\S+)", output) == ["empty.hlo"]
    assert "this stage has no kernel" in output and "Passed: 2" in output
