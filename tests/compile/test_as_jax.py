"""The fixture compiles a program to what JAX does, line for line and byte for byte."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jax_oracle import (
    array,
    assert_as_jax,
    gpus,
    grid_of,
    let_jax_partition_for_stand_ins,
    line_of,
)

# XLA says this of a mesh whose devices are out of order, to JAX as well.
pytestmark = pytest.mark.filterwarnings("ignore:.*only supports IOTA")

PROGRAMS = {}


def program(shows):
    """Registers a function from devices to a jitted function and its arguments. `shows` is text
    that its compile must have, so that it stays a test of what it is here for."""
    return lambda make: PROGRAMS.setdefault(make.__name__, (make, shows))


def mlp_step(weights, x):
    def loss(weights):
        return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1]) ** 2)

    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, jax.grad(loss)(weights))


@program("all-reduce")
def sum_of_rows(devices):
    return jax.jit(lambda x: x.sum(0)), array(line_of(devices), 64, 1024, spec=["x"])


@program("all-reduce")
def devices_out_of_order(devices):
    mesh = grid_of([*devices[::2], *devices[1::2]])
    return jax.jit(lambda x: x.sum(1)), array(mesh, 2, 64, 256, spec=["x", "y"])


@program("all-reduce")
def half_of_the_devices(devices):
    return jax.jit(jnp.max), array(line_of(devices[: len(devices) // 2]), 64, 64, spec=["x"])


@program("all-gather")
def fsdp_step(devices):
    rows = array(line_of(devices), 64, 64, spec=["x"])
    return jax.jit(mlp_step, donate_argnums=0), [rows, rows], rows


@program("all-reduce")
def tensor_parallel_product(devices):
    mesh = grid_of(devices)
    return (
        jax.jit(jnp.matmul),
        array(mesh, 64, 128, spec=["x", "y"]),
        array(mesh, 128, 64, spec=["y"]),
    )


@program("all-to-all")
def resharding(devices):
    mesh = line_of(devices)
    columns = NamedSharding(mesh, P(None, "x"))
    return jax.jit(jnp.sin, out_shardings=columns), array(mesh, 64, 64, spec=["x"])


@program("collective-permute")
def ring_in_a_loop(devices):
    mesh, pairs = line_of(devices), [(i, (i + 1) % len(devices)) for i in range(len(devices))]

    def ring(x):
        return lax.fori_loop(0, 5, lambda _, y: x + lax.ppermute(y, "x", pairs), x)

    mapped = jax.shard_map(ring, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    return jax.jit(mapped), array(mesh, 64, 64, spec=["x"])


@program("reduce-scatter")
def scattered_sum(devices):
    mesh, scatter = line_of(devices), partial(lax.psum_scatter, axis_name="x", tiled=True)
    mapped = jax.shard_map(scatter, mesh=mesh, in_specs=P(None, "x"), out_specs=P("x"))
    return jax.jit(mapped), array(mesh, 64, 512, spec=[None, "x"])


@program(r"(?s)\A(?!.*all-gather).* exponential\(.*all-reduce|all-reduce.* exponential\(")
def custom_rule_with_a_collective(devices):
    """Its rule computes something other than its function, so that the compile tells which ran."""
    mesh = line_of(devices)
    rows, whole = NamedSharding(mesh, P("x")), NamedSharding(mesh, P())
    total = custom_partitioning(lambda x: jnp.tanh(x).sum(0))

    def partition(mesh, _operands, _result):
        return mesh, lambda x: lax.psum(jnp.exp(x).sum(0), "x"), whole, (rows,)

    total.def_partition(partition=partition, sharding_rule="i j -> j", reduction_factors=("i",))
    return jax.jit(total), array(mesh, 64, 128, spec=["x"])


@program("input_output_alias")
def cache_update(devices):
    mesh = line_of(devices[:1])
    update = jax.jit(lambda cache, row, at: cache.at[at].set(row), donate_argnums=0)
    return update, array(mesh, 64, 32), array(mesh, 32), array(mesh, dtype="int32")


@program(r" (copy|transpose)\(")
def transposed_result(devices):
    return jax.jit(jnp.transpose), array(line_of(devices[:1]), 64, 32)


@program(" while")
def gradient_of_a_scan(devices):
    def loss(w, xs):
        return lax.scan(lambda h, x: (jnp.tanh(h * w + x), None), xs[0], xs)[0].sum()

    mesh = line_of(devices[:1])
    return jax.jit(jax.grad(loss)), array(mesh, 32), array(mesh, 7, 32)


@program(" (fusion|custom-call)")
def projections_in_bfloat16(devices):
    def layer(x, w):
        return jax.nn.gelu(jnp.einsum("bsd,dhk->bhsk", x, w)).sum(1)

    x, w = (array(line_of(devices[:1]), *e, dtype="bfloat16") for e in ((2, 64, 64), (64, 4, 32)))
    return jax.jit(layer), x, w


@program(" conditional")
def branches(devices):
    choose = jax.jit(lambda x: lax.cond(x[0] > 0, jnp.cumsum, jnp.sin, x))
    return choose, array(line_of(devices[:1]), 64)


@program(" (fusion|sort)")
def softmax_and_top_k(devices):
    best = jax.jit(lambda x: lax.top_k(jax.nn.softmax(x), 4))
    return best, array(line_of(devices[:1]), 16, 128, dtype="bfloat16")


SHARDED, ON_ONE_DEVICE = list(PROGRAMS)[:9], list(PROGRAMS)[9:]
MACHINES = {
    ("h100_sxm", "2x1x8"): [*SHARDED, *ON_ONE_DEVICE],
    ("gb200", "1x2x4"): SHARDED[:6],
    ("a100_sxm_80", "1x1x4"): SHARDED[::3],
    ("b200", "2x2x2"): SHARDED[1::3],
    ("l4", "1x1x2"): ["sum_of_rows", "softmax_and_top_k"],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_on_the_cpu(hlo, name):
    make, shows = PROGRAMS[name]
    assert re.search(shows, assert_as_jax(hlo, "host", *make(jax.devices("cpu"))))


@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.parametrize(
    ("target", "topology", "name"),
    [(*machine, name) for machine, names in MACHINES.items() for name in names],
)
def test_on_gpus(hlo, target, topology, name):
    let_jax_partition_for_stand_ins()
    make, shows = PROGRAMS[name]
    assert re.search(shows, assert_as_jax(hlo, target, *make(gpus(target, topology))))


def h100(count=1):
    return line_of(gpus("h100_sxm", "2x1x8")[:count])


@pytest.mark.slow
@pytest.mark.cuda
def test_offloaded_activations(hlo):
    policy = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["h"],
        offload_src="device",
        offload_dst="pinned_host",
    )
    layer = jax.checkpoint(lambda x, w: (jnp.cos(checkpoint_name(x * w, "h")), None), policy=policy)
    step = jax.jit(jax.grad(lambda w, x: lax.scan(layer, x, w)[0].sum()))
    arguments = array(h100(), 4, 1), array(h100(), 128, 128)
    assert_as_jax(hlo, "h100_sxm", step, *arguments)
    hlo.expect(step, *arguments, limits="host_temp_bytes>=256KiB")


@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.parametrize(
    "options",
    [
        # Older JAXs have no such enum, and take its number.
        {"optimization_level": getattr(getattr(jax, "CompilerEffortLevel", None), "O1", 19)},
        {"xla_gpu_all_reduce_blueconnect_num_devices_per_host": 8},
        {"xla_gpu_disable_async_collectives": 1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_compiler_option_that_changes_the_compile(hlo, options):
    def total(w, xs):
        return lax.scan(lambda h, x: ((h * x * w).sum(0), None), jnp.zeros(4096), xs)[0]

    arguments = array(h100(16), 4096), array(h100(16), 4, 16, 4096, spec=[None, "x"])
    step = jax.jit(total, compiler_options=options)
    assert_as_jax(hlo, "h100_sxm", step, *arguments)
    with_, without = (
        hlo.compile(e, *arguments, stage="hlo-backend") for e in (step, jax.jit(total))
    )
    assert with_ != without


def test_a_list_among_the_options_replaces_that_of_xla_flags(hlo, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_disable_hlo_passes=algsimp")
    twice = partial(jax.jit, lambda x: lax.neg(lax.neg(x)))
    x = jax.ShapeDtypeStruct((4,), "float32")
    assert " negate(" in hlo.compile(twice(), x, platform="cpu")
    replaced = twice(compiler_options={"xla_disable_hlo_passes": "cse"})
    assert " negate(" not in hlo.compile(replaced, x, platform="cpu")


@pytest.mark.cuda
def test_rematerialization_turned_off_in_jaxs_config(hlo):
    def chain(x):
        a = jnp.sin(x)
        b = a @ x
        c = b @ b
        d = c @ b
        return (d @ c @ d @ a).max()

    step = jax.jit(chain, compiler_options={"xla_gpu_enable_triton_gemm": False})
    x = array(h100(), 65536, 65536)
    with pytest.warns(UserWarning, match="rematerialization"):
        assert ".remat" in hlo.compile(step, x, stage="hlo-backend")
    jax.config.update("jax_compiler_enable_remat_pass", False)
    try:
        assert ".remat" not in assert_as_jax(hlo, "h100_sxm", step, x)
    finally:
        jax.config.update("jax_compiler_enable_remat_pass", True)
