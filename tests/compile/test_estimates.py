"""estimated_ns, held to NVIDIA's data sheets and to the order of the problems' sizes."""

import random
from functools import partial

import jax
import jax.numpy as jnp
import pytest
from helpers import cuda_release
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from packaging.version import Version

from hlo_lit import BudgetExceeded

pytestmark = pytest.mark.cuda

Array = jax.ShapeDtypeStruct
CUBLAS = {"xla_gpu_enable_triton_gemm": False}
H100_BYTES = 3350  # In a nanosecond, as are its 989,000 bf16 flops.


@pytest.fixture
def estimate(hlo):
    def of(function, *arrays, target="h100_sxm", **options):
        figures = hlo.expect(function, *arrays, target=target, limits="estimated_ns>0", **options)
        return figures["estimated_ns"]

    return of


def across(count, function, *shape):
    """The function on each of so many GPUs, with an array of this shape."""
    mesh = AbstractMesh((count,), ("d",), (AxisType.Auto,))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=P("d"), out_specs=P("d"), check_vma=False)
    whole = count * shape[0], *shape[1:]
    return mapped, Array(whole, "float32", sharding=NamedSharding(mesh, P("d")))


def convolve(x, kernel):
    numbers = "NHWC", "OHWI", "NHWC"
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=numbers)


def attend(q):
    return jax.nn.dot_product_attention(q, q, q, implementation="cudnn")


@pytest.mark.parametrize(
    ("target", "dtype", "options", "teraflops"),
    [
        ("h100_sxm", "bfloat16", {}, 989),
        ("h100_sxm", "float32", {}, 495),
        ("h100_sxm", "float32", {"precision": "highest"}, 67),
        ("h100_sxm", "float32", {"precision": "BF16_BF16_F32_X3"}, 989 / 3),
        ("h100_sxm", "complex64", {}, 495 / 4),
        ("h100_sxm", "int8", {"preferred_element_type": "int32"}, 1979),
        ("h100_sxm", "float8_e4m3fn", {"preferred_element_type": "bfloat16"}, 1979),
        ("a100_sxm_80", "bfloat16", {}, 312),
        ("a6000", "bfloat16", {}, 155),
        ("b200", "bfloat16", {}, 2250),
        ("l4", "bfloat16", {}, 121),
        ("l40s", "bfloat16", {}, 362),
        ("l40s", "float32", {"precision": "highest"}, 91.6),
        ("rtx4090", "bfloat16", {}, 165),
        ("rtx6000pro", "bfloat16", {}, 504),
    ],
)
def test_a_large_matmul_runs_at_the_data_sheets_rate(estimate, target, dtype, options, teraflops):
    x, multiply = Array((16384, 16384), dtype), partial(jnp.einsum, "ik,jk->ij", **options)
    time = estimate(multiply, x, x, target=target, flags=CUBLAS)
    assert 2 * 16384**3 / time / 1000 == pytest.approx(teraflops, rel=0.12 if options else 0.02)


def test_a_matmul_takes_as_long_with_tiles_that_nobody_tuned(estimate):
    x = Array((4096, 4096), "bfloat16")
    assert estimate(jnp.matmul, x, x) == estimate(jnp.matmul, x, x, flags=CUBLAS)


@pytest.mark.parametrize(("rows", "flags"), [(1, {}), (16, CUBLAS)])
def test_a_thin_matmul_takes_as_long_as_reading_its_weights(estimate, rows, flags):
    x, weights = Array((rows, 16384), "bfloat16"), Array((16384, 65536), "bfloat16")
    assert estimate(jnp.matmul, x, weights, flags=flags) == pytest.approx(2**31 / H100_BYTES, 0.02)


@pytest.mark.parametrize("fused", [False, True])
def test_a_library_call_counts_in_every_round_of_a_loop(estimate, fused):
    if fused and cuda_release() <= Version("0.10.2"):
        pytest.skip("XLA assigns no buffer to this fusion's parameter")

    def model(x, layers):
        return lax.scan(lambda x, w: (x @ w,) * 2, x, layers)

    arrays = Array((8192, 8192), "bfloat16"), Array((10, 8192, 8192), "bfloat16")
    flags = CUBLAS | {"xla_gpu_enable_dynamic_slice_fusion": fused}
    assert 1 < estimate(model, *arrays, flags=flags) / (10 * 2 * 8192**3 / 989e3) < 1.4


def test_cudnns_calls_take_as_long_as_their_flops(estimate):
    images, kernel = Array((32, 56, 56, 512), "bfloat16"), Array((512, 3, 3, 512), "bfloat16")
    flops = 2 * 32 * 56 * 56 * 512 * 512 * 9
    assert estimate(convolve, images, kernel) == pytest.approx(flops / 989e3, rel=0.05)
    flops = 4 * 4 * 16 * 4096 * 4096 * 128
    queries = Array((4, 4096, 16, 128), "bfloat16")
    assert estimate(attend, queries) == pytest.approx(flops / 989e3, rel=0.05)


def test_sorts_rank_by_their_passes_over_the_data(estimate):
    if cuda_release() < Version("0.12.1"):
        pytest.skip("only a GPU can size CUB's scratch memory")
    x = Array((2**24,), "int32")
    top, radix = estimate(lambda x: lax.top_k(x.astype("float32"), 4), x), estimate(jnp.sort, x)
    bitonic = estimate(jnp.sort, x, flags={"xla_gpu_enable_cub_radix_sort": False})
    assert 2**26 / H100_BYTES < top < radix / 2 < bitonic / 10


def test_a_lookup_does_not_read_the_whole_table(estimate):
    table, rows = Array((2**20, 1024), "float32"), Array((64,), "int32")
    assert estimate(lambda table, rows: table[rows], table, rows) < 10_000
    add = jax.jit(lambda table, rows: table.at[rows].add(1), donate_argnums=0)
    assert estimate(add, table, rows) < 20_000


def test_many_small_rounds_take_longer_than_one_large_kernel(estimate):
    x = Array((1000, 256), "float32")
    assert estimate(partial(lax.map, jnp.tanh), x) > 500 * estimate(jnp.tanh, x)


@pytest.mark.parametrize(
    ("target", "count", "function", "sent", "rate"),
    [
        ("h100_sxm", 4, partial(lax.psum, axis_name="d"), 2 * 3 / 4, 450),
        ("a100_sxm_80", 4, partial(lax.all_gather, axis_name="d", tiled=True), 3, 300),
        ("b200", 4, partial(lax.psum_scatter, axis_name="d", tiled=True), 3 / 4, 900),
        ("l4", 2, partial(lax.ppermute, axis_name="d", perm=[(0, 1), (1, 0)]), 1, 32),
        # Half of it goes to the other host, through a network card of 400 Gb/s.
        ("h100_sxm", 16, lambda x: lax.all_to_all(x, "d", 0, 0, tiled=True), 1 / 2, 50),
    ],
    ids=["all-reduce", "all-gather", "reduce-scatter", "over PCIe", "between hosts"],
)
def test_a_collective_takes_its_time_on_the_link(estimate, target, count, function, sent, rate):
    time = estimate(*across(count, function, 16, 2**24), target=target)
    assert 1 < time / (2**30 * sent / rate) < 1.4


def test_an_all_reduce_waits_for_its_peers_even_as_a_generated_kernel(estimate):
    assert 20_000 < estimate(*across(4, partial(lax.psum, axis_name="d"), 1, 2**16)) < 30_000


def test_what_is_offloaded_comes_over_pcie(estimate):
    def total(layers):
        def add(x, layer):
            return x + jax.device_put(layer, jax.memory.Space.Device), None

        return lax.scan(add, jnp.ones(2**24), layers)[0]

    mesh = AbstractMesh((1,), ("d",), (AxisType.Auto,))
    on_host = NamedSharding(mesh, P(), memory_kind="pinned_host")
    assert 1 < estimate(total, Array((16, 2**24), "float32", sharding=on_host)) / (2**30 / 64) < 1.2


@pytest.mark.parametrize(
    "function",
    [jnp.linalg.cholesky, lambda x: jax.ffi.ffi_call("my_kernel", Array(x.shape, x.dtype))(x)],
    ids=["solver", "custom call"],
)
def test_no_limit_holds_on_what_has_no_model(hlo, function):
    x = Array((64, 64), "float32")
    with pytest.raises(BudgetExceeded, match=r"(?s)estimated_ns is at least.*has no model of"):
        hlo.expect(function, x, target="h100_sxm", limits=f"estimated_ns<{10**15}")


def on_arrays(function, *shapes, dtype="float32"):
    return function, *(Array(each, dtype) for each in shapes)


PROBLEMS = {
    "matmul": lambda m, n, k: on_arrays(jnp.matmul, (m, k), (k, n), dtype="bfloat16"),
    "softmax": lambda rows, length, _: on_arrays(jax.nn.softmax, (rows, length)),
    "sum": lambda rows, length, _: on_arrays(partial(jnp.sum, axis=0), (rows, length)),
    "sort": lambda rows, a, b: on_arrays(jnp.sort, (-(-rows // 64), -(-a * b // 64) + 1)),
    "top-k": lambda rows, n, k: on_arrays(lambda x: lax.top_k(x, 1 + k // 256), (rows, 64 + n)),
    "convolution": lambda n, a, b: on_arrays(convolve, (n, 8, 8, a), (b, 3, 3, a)),
    "attention": lambda a, b, _: on_arrays(attend, (a, 64 * (1 + b // 64), 4, 64), dtype="float16"),
    "all-reduce": lambda a, b, n: across(2 + n // 256, partial(lax.psum, axis_name="d"), a, b),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_larger_problem_is_never_quicker(estimate, name):
    draw = random.Random(f"{name} 0")
    target = draw.choice(["a100_sxm_80", "h100_sxm", "b200", "l40s"])
    sizes, steps = [draw.choice([16, 24, 64, 100, 256]) for _ in range(3)], []
    for at in draw.sample(range(3), 3) * 2:
        sizes[at] *= draw.choice([2, 3, 4, 6])
        steps.append((estimate(*PROBLEMS[name](*sizes), target=target), tuple(sizes)))
    times = [time for time, _ in steps]
    assert times == sorted(times) and times[0] < times[-1], (target, steps)
