"""hlo-lit capture --target."""

import json
import sys

import pytest
from helpers import output_of

from hlo_lit._platforms.cpu import Cpu

PROGRAM = """
import importlib.util, json
assert importlib.util.find_spec("jax")
import jax, jax.numpy as jnp, numpy
from jax.sharding import AxisType, NamedSharding, PartitionSpec

jax.config.update("jax_num_cpu_devices", 2)
DTYPE = "bfloat16" if "H100" in jax.devices()[0].device_kind else "float32"
mesh = jax.make_mesh((jax.device_count(),), ("x",), (AxisType.Auto,))
traces = []

@jax.jit(donate_argnums=0)
def my_step(w):
    traces.append(jax.default_backend())
    jax.debug.callback(lambda _: None, w[0, 0])
    return w + w.sum()

@jax.jit
def my_attention(q):
    way = "cudnn" if jax.default_backend() == "gpu" else "xla"
    return jax.nn.dot_product_attention(q, q, q, implementation=way)

@jax.jit
def my_later(q):
    return my_attention(q) * 2

def my_factor(x):
    return jnp.linalg.cholesky(x)

def my_host_work(x):
    return -x

w = jax.device_put(numpy.ones((4, 4), DTYPE), NamedSharding(mesh, PartitionSpec("x")))
q = jnp.ones((1, 128, 2, 64), DTYPE)
factor = jax.jit(my_factor).lower(numpy.eye(2)).compile({"xla_gpu_enable_triton_gemm": False})
results = [my_step(my_step(w)), my_attention(q), my_later(q), factor(9 * numpy.eye(2))]
results.append(jax.jit(my_host_work)(jax.device_put(5, jax.devices("cpu")[0])))
print(json.dumps([[float(numpy.ravel(each)[0]) for each in results], traces]))
"""


@pytest.fixture(scope="module")
def capture(run):
    def capture(folder, program, *options, status=0):
        (folder / "train.py").write_text(program)
        command = ("capture", "-o", "out", "--name=my_", *options, "--", sys.executable, "train.py")
        result = run("hlo-lit", *command, cwd=folder)
        assert result.returncode == status, result.stderr
        assert "hlo-lit: warning" not in result.stderr
        return result

    return capture


@pytest.mark.cuda
def test_the_program_runs_on_the_cpu_and_is_saved_for_the_gpu(capture, run, tmp_path):
    values, traces = json.loads(capture(tmp_path, PROGRAM, "--target=H100_SXM").stdout)
    assert values == pytest.approx([17 * 17, 1, 2, 3, -5], rel=0.01)
    assert set(traces) == {"gpu"}
    saved = {each.stem: each.read_text() for each in (tmp_path / "out").iterdir()}
    assert sorted(saved) == [f"jit_my_{e}" for e in ("attention", "factor", "later", "step")]
    assert "__cudnn$fmha" in saved["jit_my_attention"] and "__cudnn$fmha" in saved["jit_my_later"]
    assert "cusolver_potrf" in saved["jit_my_factor"]
    assert '{"xla_gpu_enable_triton_gemm":false}' in saved["jit_my_factor"]
    assert "--target=h100_sxm" in saved["jit_my_step"] and "for_a_gpu" not in saved["jit_my_step"]
    limits = ("--expect=alias_bytes==16", "--expect=all_reduce_count>=1")
    assert "python_gpu" in output_of(run("hlo-opt", tmp_path / "out/jit_my_step.hlo", *limits))


@pytest.mark.cuda
def test_what_only_a_gpu_can_run_is_saved_and_stops_the_program(capture, run, tmp_path):
    program = """
import jax
from jax.experimental.pallas import mosaic_gpu
def double(x, result):
    result[...] = x[...] * 2
@jax.jit
def my_kernel(x):
    return mosaic_gpu.kernel(double, out_type=jax.ShapeDtypeStruct(x.shape, x.dtype))(x)
print(my_kernel(jax.numpy.ones((64, 64))))
"""
    assert "the CPU cannot run it" in capture(tmp_path, program, "--target=b200", status=1).stderr
    ptx = output_of(run("hlo-opt", tmp_path / "out/jit_my_kernel.hlo", "--stage=ptx"))
    assert ".target sm_100a" in ptx


@pytest.mark.rocm
def test_several_hosts_serve_until_the_program_asks_about_its_own(capture, tmp_path):
    program = """
import jax, numpy
from jax import process_count
mesh = jax.make_mesh((4,), ("x",))
def my_sum(x):
    return x.sum()
jax.jit(my_sum)(jax.device_put(numpy.ones(4), jax.NamedSharding(mesh, jax.P("x"))))
process_count()
"""
    said = capture(tmp_path, program, "--target=mi300", "--topology=2x1x2", status=1).stderr
    assert "jax.process_count would be wrong" in said
    assert "--platform=rocm --target=mi300" in said and "--topology=2x1x2" in said


def test_a_cpu_target_replaces_the_host(capture, tmp_path):
    program = "import jax\ndef my_f(x): return -x\njax.jit(my_f)(1)"
    target = Cpu.self_test_target
    assert f"--target={target}" in capture(tmp_path, program, f"--target={target}").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target=h100"], "did you mean"),
        (["--topology=1x1x8"], "that of a --target"),
        (["--target=host", "--topology=1x1x8"], "a topology is one of GPUs"),
        (["--target=l4", "--topology=8"], "as in 2x1x8"),
    ],
)
def test_a_machine_that_is_none_is_refused_before_the_run(capture, tmp_path, options, message):
    assert message in capture(tmp_path, "open('ran', 'w')", *options, status=1).stderr
    assert not (tmp_path / "ran").exists()
