"""Totals for one call, held to the same program unrolled in Python and to arithmetic."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from hlo_lit import BudgetExceeded, Compiler

Array = jax.ShapeDtypeStruct
MESH = AbstractMesh((4,), ("d",), (AxisType.Auto,))
SQUARE = Array((64, 64), "float32")
ROWS = Array((256, 64), "float32", sharding=NamedSharding(MESH, P("d")))
MATMUL = 2 * 64**3
WORK = ("total_flops", "f32_matmul_flops", "total_all_reduce_count", "total_all_reduce_bytes")


@pytest.fixture
def figures(hlo, platform):
    target = {"cuda": "h100_sxm"}.get(platform)
    return partial(hlo.expect, platform=platform, target=target, limits="peak_bytes>0")


def in_python(rounds, body, x):
    for _ in range(rounds):
        x = body(x)
    return x


def in_a_scan(rounds, body, x, unroll=1):
    return lax.scan(lambda x, _: (body(x), None), x, length=rounds, unroll=unroll)[0]


def nested(loop):
    def layer(x):
        # The barrier keeps XLA from fusing one round with the next, which would change the work.
        return lax.optimization_barrier(lax.psum(jnp.abs(x @ x), "d"))

    def model(x):
        return loop(2, lambda x: loop(6, jax.jit(layer), x), x)

    return jax.shard_map(model, mesh=MESH, in_specs=P("d"), out_specs=P("d"), check_vma=False)


def test_nested_loops_do_the_work_of_the_unrolled_program(figures):
    rolled, unrolled = (figures(nested(each), ROWS) for each in (in_a_scan, in_python))
    assert [rolled[key] for key in WORK] == [unrolled[key] for key in WORK]
    assert [rolled[key] for key in WORK[1:]] == [12 * MATMUL, 12, 12 * 64 * 64 * 4]
    assert (rolled["all_reduce_count"], unrolled["all_reduce_count"]) == (1, 12)
    # The GPU's model leaves an asynchronous all-reduce's additions out of `flops`.
    assert 12 * MATMUL < unrolled["flops"] <= unrolled["total_flops"] < 13 * MATMUL
    assert unrolled["total_bytes_accessed"] <= unrolled["bytes_accessed"]
    assert rolled["total_kernels"] >= unrolled["total_kernels"] == unrolled["kernels"]


def test_with_no_loop_and_no_collective_the_totals_are_xlas_own_sums(figures):
    found = figures(lambda x: jnp.sin(x @ x)[::2], jax.ShapeDtypeStruct((64, 64), "float32"))
    for key in ("flops", "bytes_accessed", "kernels"):
        assert found[f"total_{key}"] == found[key] > 0


def test_unrolling_and_double_buffering_move_no_total_of_work(figures):
    plain = figures(nested(in_a_scan), ROWS)
    doubled = {"xla_gpu_enable_while_loop_double_buffering": True}
    for other in (
        figures(nested(partial(in_a_scan, unroll=4)), ROWS),
        figures(nested(in_a_scan), ROWS, flags=doubled),
    ):
        assert [other[key] for key in WORK] == [plain[key] for key in WORK]


def test_a_conditional_is_between_its_branches(figures):
    def choose(x):
        return lax.cond(x[0, 0] > 0, lambda: x @ x, lambda: jnp.sin(x @ x) @ x @ x)

    figures(choose, SQUARE, limits=[f"f32_matmul_flops<={3 * MATMUL}", "f32_matmul_flops>0"])
    with pytest.raises(BudgetExceeded, match=f"is between {MATMUL} and {3 * MATMUL}"):
        figures(choose, SQUARE, limits=f"f32_matmul_flops>{MATMUL}")


def test_an_unknown_trip_count_touches_only_the_totals_in_its_loop(figures):
    def converge(x, y):
        return lax.while_loop(lambda x: x.sum() < 9, lambda x: x @ x, x), y @ y

    arguments = converge, SQUARE, Array((64, 64), "int32")
    known = figures(*arguments)
    assert "f32_matmul_flops" not in known and "total_flops" not in known
    assert (known["int_matmul_flops"], known["total_all_reduce_count"]) == (MATMUL, 0)
    with pytest.raises(BudgetExceeded, match=r"(?s)is unknown.*--max_trip_count"):
        figures(*arguments, limits="f32_matmul_flops>=0")
    figures(*arguments, max_trip_count=10, limits=f"f32_matmul_flops<={10 * MATMUL}")
    with pytest.raises(BudgetExceeded, match=f"is at most {10 * MATMUL}"):
        figures(*arguments, max_trip_count=10, limits="f32_matmul_flops>0")


def test_new_says_when_a_budget_has_no_totals(hlo_lit, tmp_path):
    loop = jax.jit(partial(lax.while_loop, lambda x: x.sum() < 9, jnp.sin))
    (tmp_path / "loop.mlir").write_text(loop.lower(SQUARE).as_text())
    new = partial(hlo_lit, "new", "loop.mlir", "-o", "t.hlo", "--force", "--level=budget", "--")
    assert "pass -- --max_trip_count=N" in new("--platform=cpu").stderr
    assert not new("--platform=cpu", "--max_trip_count=5").stderr
    assert "total_flops<=" in (tmp_path / "t.hlo").read_text()


def test_a_static_count_in_a_loop_warns_once(figures, recwarn):
    figures(nested(in_a_scan), ROWS, limits=["all_reduce_count==1", "all_reduce_bytes>0"])
    [warning] = [str(each.message) for each in recwarn if "in a loop" in str(each.message)]
    assert "put a limit on total_all_reduce_count" in warning
    recwarn.clear()
    figures(nested(in_python), ROWS, limits="all_reduce_count==12")
    figures(nested(in_a_scan), ROWS, limits=["all_reduce_count==1", "total_all_reduce_count==12"])
    assert not [each for each in recwarn if "in a loop" in str(each.message)]


@pytest.mark.cuda
@pytest.mark.parametrize("triton", [True, False])
@pytest.mark.parametrize(
    ("dtype", "key"), [("float32", "f32"), ("bfloat16", "bf16"), ("int8", "int")]
)
def test_matmul_work_goes_by_the_operands_type(hlo, dtype, key, triton):
    wide = "int32" if key == "int" else "float32"
    product = partial(jnp.einsum, "bik,bkj->bij", preferred_element_type=wide)
    found = hlo.expect(
        product,
        *(Array((2, 128, 64), dtype), Array((2, 64, 256), dtype)),
        target="h100_sxm",
        flags={"xla_gpu_enable_triton_gemm": triton},
        limits="peak_bytes>0",
    )
    counted = {name: found[f"{name}_matmul_flops"] for name in ("f32", "bf16", "int")}
    assert counted == dict.fromkeys(counted, 0) | {key: 2 * 2 * 128 * 64 * 256}


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.cuda
def test_a_product_with_a_vector_is_matmul_work_and_a_norm_is_not(has_names):
    def work(function, *arrays):
        lowered = jax.jit(function).trace(*arrays).lower(lowering_platforms=("cuda",))
        stats = Compiler(target="h100_sxm").stats(lowered.as_text(debug_info=has_names))
        return stats["f32_matmul_flops"]

    query, keys = Array((2, 4, 64), "float32"), Array((2, 4, 512, 64), "float32")
    assert work(lambda q, k: 3 * jnp.einsum("bhd,bhtd->bht", q, k), query, keys) == 2 * keys.size
    assert work(lambda k: (k * k).sum(-1), keys) == 0


@pytest.mark.cuda
def test_decode_attention_counts_both_products(hlo):
    query, keys = Array((4, 1, 8, 64), "bfloat16"), Array((4, 512, 8, 64), "bfloat16")
    limits = [f"bf16_matmul_flops=={4 * keys.size}", "f32_matmul_flops==0"]
    hlo.expect(jax.nn.dot_product_attention, query, keys, keys, target="h100_sxm", limits=limits)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("function", "target", "key"),
    [
        (jnp.dot, "a100_sxm_80", "bf16"),
        (lambda x, w: x.astype("float32") @ w.astype("float32"), "a100_sxm_80", "f32"),
        (partial(jnp.dot, precision="BF16_BF16_F32"), "h100_sxm", "bf16"),
    ],
    ids=["widened by XLA", "widened by the program", "with an algorithm"],
)
def test_a_product_with_a_vector_has_the_type_that_the_program_gave_it(hlo, function, target, key):
    x, weights = Array((1, 1024), "bfloat16"), Array((1024, 2048), "bfloat16")
    limit = f"{key}_matmul_flops=={2 * weights.size}"
    hlo.expect(function, x, weights, target=target, limits=limit)


def test_a_convolution_and_its_gradients_are_matmul_work(figures):
    def loss(x, kernel):
        return (lax.conv(x, kernel, (1, 1), "VALID") ** 2).sum()

    x, kernel = Array((2, 8, 16, 16), "float32"), Array((16, 8, 1, 1), "float32")
    once = 2 * (2 * 16 * 16 * 16) * 8
    assert figures(jax.grad(loss, (0, 1)), x, kernel)["f32_matmul_flops"] == 3 * once


@pytest.mark.cuda
def test_spare_bytes_is_the_gpus_memory_less_the_programs(hlo):
    step, weights = jax.jit(lambda w: w + 1, donate_argnums=0), Array((30, 2**28), "float32")
    assert hlo.expect(step, weights, target="h100_sxm", limits="peak_bytes==30GiB")[
        "spare_bytes"
    ] == (84_942_979_072 - 30 * 2**30)
    with pytest.warns(UserWarning, match="exceeds"):
        hlo.expect(step, weights, target="l4", limits="spare_bytes==-8155MiB")


@pytest.mark.rocm
def test_the_flops_of_a_library_call_are_no_fewer_than_its_matmuls(hlo):
    def gradient(x, kernel, cotangent):
        convolve = partial(
            lax.conv_general_dilated,
            x,
            window_strides=(1, 1),
            padding="SAME",
            feature_group_count=32,
        )
        return jax.vjp(convolve, kernel)[1](cotangent)

    images, work = Array((4, 32, 32, 32), "float32"), 2 * 4 * 32**3 * 9
    limits = [f"f32_matmul_flops=={work}", f"total_flops>={work}"]
    hlo.expect(
        gradient, images, Array((32, 1, 3, 3), "float32"), images, target="mi300", limits=limits
    )


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("function", "shapes", "multiply_adds"),
    [
        (lambda x, a, b: (x @ a, x @ b), [(1, 1024), (1024, 256), (1024, 256)], 2 * 1024 * 256),
        (lambda x, w, y: ((w * x).sum(-1), y @ y), [(256,), (64, 256), (128, 128)], 128**3),
        (partial(jnp.einsum, "i,j->ij"), [(256,), (512,)], 256 * 512),
    ],
    ids=["two in one fusion", "beside a sum of products", "outer"],
)
def test_a_product_with_a_vector_is_known_by_its_sizes(hlo, function, shapes, multiply_adds):
    arrays = (Array(each, "float32") for each in shapes)
    limit = f"f32_matmul_flops=={2 * multiply_adds}"
    hlo.expect(function, *arrays, target="h100_sxm", limits=limit)


@pytest.mark.cuda
def test_a_scheduled_module_does_not_say_which_sums_were_dots():
    compiler, arrays = Compiler(target="h100_sxm"), (Array((1, 64), "float32"), SQUARE)
    text = jax.jit(jnp.dot).trace(*arrays).lower(lowering_platforms=("cuda",)).as_text()
    assert compiler.stats(text)["f32_matmul_flops"] == 2 * 64 * 64
    assert "f32_matmul_flops" not in compiler.stats(compiler.compile(text, "hlo-backend"))
