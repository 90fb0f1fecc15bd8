"""While the fixture traces, JAX answers for the target; and a test's calls share one compile."""

import json
import re

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jax_oracle import array, gpus, line_of

import hlo_lit

X = jax.ShapeDtypeStruct((64, 64), "float32")
needs = pytest.mark


@pytest.mark.parametrize(
    ("target", "answers"),
    [
        ("host", ["cpu", "cpu", 4]),
        pytest.param("gb200", ["gpu", "NVIDIA GB200", 4], marks=needs.cuda),
        pytest.param("mi300", ["gpu", "AMD Instinct MI300X", 8], marks=needs.rocm),
    ],
)
def test_jax_answers_for_the_target_while_it_traces_and_not_after(hlo, target, answers):
    seen = []

    def model(x):
        seen[:] = jax.default_backend(), jax.devices()[0].device_kind, jax.device_count()
        with jax.ensure_compile_time_eval():
            scale = float(jnp.sqrt(9.0))
        return jnp.sin(x) * scale

    hlo.check(model, X, target=target, checks="CHECK-DAG: sine(\nCHECK-DAG: constant(3)")
    assert seen == answers
    assert jax.default_backend() == "cpu"


@needs.cuda
def test_code_that_builds_its_own_mesh_runs_and_names_the_target(hlo):
    with hlo_lit.stand_in_devices("B200", "2x1x8") as devices:
        assert mesh_utils.create_device_mesh((2, 8)).size == len(devices) == 16
        assert (jax.local_device_count(), float(jnp.ones(3).sum())) == (8, 3)
        mesh = jax.make_mesh((16,), ("x",), (AxisType.Auto,))
        hybrid = mesh_utils.create_hybrid_device_mesh((1, 8), (2, 1))
        assert [{each.slice_index for each in row} for row in hybrid] == [{0}, {1}]
    total = jax.jit(jnp.sum, in_shardings=NamedSharding(mesh, P("x")))
    hlo.check(total, X, stage="ptx", checks="CHECK: .target sm_100")


@pytest.mark.parametrize(
    "target", [pytest.param("h100_sxm", marks=needs.cuda), pytest.param("mi300", marks=needs.rocm)]
)
def test_stand_ins_have_the_hosts_memory_too(hlo, target):
    with hlo_lit.stand_in_devices(target):
        mesh = jax.make_mesh((8,), ("x",), (AxisType.Auto,))
    on_host = NamedSharding(mesh, P("x"), memory_kind="pinned_host")

    def update(state):
        return jax.device_put(state, on_host.with_memory_kind("device")) * 2

    limits = ["host_argument_bytes==2KiB", "host_output_bytes==2KiB", "argument_bytes==0"]
    hlo.expect(jax.jit(update, out_shardings=on_host), X.update(sharding=on_host), limits=limits)


@needs.cuda
def test_a_collective_takes_longer_on_devices_that_are_in_two_hosts(hlo):
    def estimate(devices):
        x = array(line_of(devices), 8, 2**26, spec=["x"])
        return hlo.expect(lambda x: x.sum(0), x, limits="estimated_ns>0")["estimated_ns"]

    devices = gpus("h100_sxm", "2x1x8")
    assert estimate(devices[8:]) == estimate(devices[:8]) < estimate(devices[::2]) / 1.5


@needs.cuda
def test_running_on_stand_ins_names_the_remedy():
    with pytest.raises(AttributeError, match="eval_shape"), hlo_lit.stand_in_devices("l4"):
        everywhere = NamedSharding(jax.make_mesh((8,), ("x",), (AxisType.Auto,)), P())
        jax.jit(lambda: jnp.ones(8), out_shardings=everywhere)()


@needs.rocm
def test_a_long_sort_compiles_for_amd(hlo):
    keys = jax.ShapeDtypeStruct((256, 256), "float32")
    with pytest.warns(UserWarning, match="sort"):
        hlo.check(jnp.sort, keys, target="mi300", checks="CHECK: sort(")


@needs.cuda
@needs.skipif(jax.__version_info__ < (0, 12), reason="JAX compiles this alike for both topologies")
def test_the_topology_of_a_call_is_that_of_such_devices(hlo):
    mesh = AbstractMesh((8,), ("x",), (AxisType.Auto,))
    compiled = {
        topology: hlo.compile(
            jnp.sum, array(mesh, 64, 4096, spec=["x"]), target="h100_sxm", topology=topology
        )
        for topology in (None, "1x1x8", "4x1x2")
    }
    assert compiled[None] == compiled["1x1x8"] != compiled["4x1x2"]
    on_devices = array(line_of(gpus("h100_sxm", "4x1x2")), 64, 4096, spec=["x"])
    assert hlo.compile(jnp.sum, on_devices) == compiled["4x1x2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["host"], "jax_num_cpu_devices"), (["h100"], "did you mean"), (["l4", "8"], "as in 2x1x8")],
)
def test_stand_ins_are_refused_for_what_is_no_machine(arguments, message):
    with pytest.raises(hlo_lit.UsageError, match=message), hlo_lit.stand_in_devices(*arguments):
        pass


def attention(q):
    return jax.nn.dot_product_attention(q, q, q, implementation="cudnn")


@needs.cuda
@pytest.mark.parametrize("count", [1, 8])
def test_cudnn_attention_has_every_figure_but_its_workspace(hlo, count):
    mesh = line_of(gpus("h100_sxm", "1x1x8")[:count])
    q = array(mesh, 8, 128, 4, 64, spec=["x"], dtype="bfloat16")
    matmuls = 2 * 2 * (8 // count) * 4 * 128 * 128 * 64
    limits = ["all_gather_count==0", f"bf16_matmul_flops=={matmuls}", "registers>=0"]
    hlo.expect(attention, q, limits=limits)
    assert "peak_bytes: at least" in hlo.compile(attention, q, stage="stats")


@needs.cuda
def test_paged_attention_reads_every_page(hlo):
    from jax._src.cudnn.fused_attention_stablehlo import paged_attention

    def decode(query, pages, lengths, table):
        return paged_attention(query, pages, pages, lengths, lengths, table, table)

    shapes = ((2, 1, 4, 64), "bfloat16"), ((64, 16, 4, 64), "bfloat16"), ((2,), "int32")
    arrays = [jax.ShapeDtypeStruct(*each) for each in (*shapes, ((2, 1, 32, 1), "int32"))]
    limit = f"bf16_matmul_flops=={2 * 2 * (2 * 4) * (32 * 16) * 64}"
    hlo.expect(decode, *arrays, target="h100_sxm", limits=limit)


@needs.cuda
def test_a_block_scaled_matmul_has_every_figure_but_its_workspace(hlo):
    data = jax.ShapeDtypeStruct((1, 128, 256), "float8_e4m3fn")
    scales = jax.ShapeDtypeStruct((1, 128, 8), "float8_e8m0fnu")
    limit = f"f8_matmul_flops=={2 * 128 * 128 * 256}"
    arrays = data, data, scales, scales
    found = hlo.expect(jax.nn.scaled_matmul, *arrays, target="b200", limits=limit)
    assert "__cudnn$blockScaledDot" in found.ranges["temp_bytes"].reasons[0]


@pytest.mark.parametrize(
    "target",
    ["host", pytest.param("h100_sxm", marks=needs.cuda), pytest.param("mi300", marks=needs.rocm)],
)
def test_callbacks_and_the_newest_operations_compile(hlo, target):
    def model(x):
        jax.debug.print("{}", x.sum())
        noise = jax.random.normal(jax.random.key(0), x.shape)
        return jax.pure_callback(abs, X, jax.nn.gelu(x, approximate=False) + noise)

    checks = 'CHECK-COUNT-2: custom_call_target="xla_ffi_python_{{[cg]}}pu_callback"'
    hlo.check(model, X, target=target, checks=checks)
    hlo.expect(model, X, target=target, limits="output_bytes>=16KiB")


@needs.cuda
def test_a_callback_compiles_on_a_mesh_of_stand_ins(hlo):
    def model(x):
        jax.debug.print("{}", x.sum())

    hlo.check(
        model, array(line_of(gpus("h100_sxm", "1x1x8")), 64, spec=["x"]), checks="CHECK: python_gpu"
    )


@needs.cuda
def test_custom_partitioning_on_an_abstract_mesh_names_the_remedy(hlo):
    q = array(
        AbstractMesh((8,), ("x",), (AxisType.Auto,)), 8, 128, 4, 64, spec=["x"], dtype="bfloat16"
    )
    with pytest.raises(hlo_lit.UsageError, match="stand_in_devices"):
        hlo.compile(attention, q, target="h100_sxm")


@pytest.mark.skipif(jax.__version_info__ >= (0, 12, 2), reason="no Flax has an nnx for this JAX")
def test_a_function_of_nnx_jit(hlo):
    from flax import nnx

    @nnx.jit
    def forward(model, x):
        return model(x)

    model = nnx.eval_shape(lambda: nnx.Linear(64, 32, rngs=nnx.Rngs(0)))
    limits = f"f32_matmul_flops=={2 * 64 * 64 * 32}"
    hlo.expect(forward, model, X, platform="cpu", limits=limits)
    hlo.expect(forward.trace(model, X), platform="cpu", limits=limits)


@needs.cuda
@pytest.mark.parametrize(("target", "chip"), [("h100_sxm", "sm_90a"), ("b200", "sm_100a")])
def test_a_mosaic_kernel_gives_its_ptx_and_resources(hlo, target, chip):
    from jax.experimental.pallas import mosaic_gpu

    def double(x, result, scratch):
        scratch[...] = x[...]
        result[...] = scratch[...] * 2

    kernel = mosaic_gpu.kernel(
        double, out_type=X, scratch_types=[mosaic_gpu.SMEM(X.shape, X.dtype)]
    )

    def model(x):
        return jnp.sin(kernel(x))

    limits = ["kernels==2", "shared_bytes>=16KiB", "registers>16", "spill_bytes==0"]
    hlo.expect(model, X, target=target, limits=limits)
    ptx = hlo.compile(model, X, target=target, stage="ptx")
    assert re.findall(r"\.target (\w+)", ptx) == [chip] * 2
    assert re.search(r"(?s)\.entry double\w*mosaic.*st\.shared", ptx)


@pytest.fixture
def workers(hlo, jobs):
    """The jobs that workers are given from now on."""
    hlo.compile(jnp.cos, X, platform="cpu")
    jobs.clear()
    return jobs


def test_one_compile_serves_a_tests_calls(hlo, platform, workers):
    def model(x):
        return jnp.tanh(x[0])

    hlo.check(model, X, platform=platform, checks="CHECK: tanh")
    # A limit generates the code, and of that only PTX is kept unasked.
    hlo.check(model, X, platform=platform, stage="llvm", checks="CHECK: define")
    figures = hlo.expect(model, X, platform=platform, limits="output_bytes==256")
    hlo.check(model, X, platform=platform, stage="hlo-backend", checks="CHECK: is_scheduled")
    assert figures["kernels"] > 0
    assert len(workers) == 1
    hlo.check(model, X, platform=platform, stage="thunks", checks="CHECK: 00")
    assert len(workers) == 2


def test_the_figures_are_whole_however_they_are_read(hlo):
    def figures():
        return hlo.expect(jnp.sin, X, platform="cpu", limits="copies==0")

    whole = dict(figures())
    assert whole["kernels"] == 1
    assert json.loads(json.dumps(figures())) == {**figures()} == figures() | {} == whole
    assert figures().get("kernels") == 1 and "kernels" in figures() and figures() == figures()
    with pytest.raises(KeyError):
        figures()["registers"]


def test_an_equal_function_on_another_line_is_blamed_for_itself(hlo):
    first = lambda x: x @ x  # noqa: E731
    second = lambda x: x @ x  # noqa: E731
    hlo.compile(first, X, platform="cpu")
    with pytest.raises(hlo_lit.BudgetExceeded, match=f"py:{second.__code__.co_firstlineno} "):
        hlo.expect(second, X, platform="cpu", limits="f32_matmul_flops==0")


def test_an_unchanged_model_is_not_compiled_again(hlo, results, workers):
    def calls(model, limit):
        hlo.check(model, X, platform="cpu", checks="CHECK: tanh")
        figures = hlo.expect(model, X, platform="cpu", limits=limit)
        hlo.close()
        return figures, len(workers)

    limits = ["kernels>0", "kernels>0", "kernels<9"]
    (first, one), (second, same), (third, two) = (calls(jnp.tanh, each) for each in limits)
    assert (second, third, one, same, two) == (first, first, 1, 1, 2)
