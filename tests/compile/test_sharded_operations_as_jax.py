"""Each family of operations, sharded over a grid of devices, compiles to what JAX compiles."""

import itertools

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax_oracle import array, assert_as_jax, gpus, grid_of


def mixture_of_experts(x):
    chosen = jax.nn.one_hot(x[:, :4].argmax(1), 4)
    return jnp.einsum("te,td,edh->th", chosen, x, x.reshape(4, 64, 16))


def adam_update(x):
    first, second = 0.9 * x + 0.1, 0.99 * x + 0.01 * x * x
    return x - first / (jnp.sqrt(second) + 1e-8) / jnp.maximum(1, jnp.linalg.norm(x)), first, second


def causal_attention(x):
    heads = x.reshape(4, 16, 4, 16)
    return jax.nn.dot_product_attention(heads, heads, heads, is_causal=True)


def convolution(x):
    return lax.conv(x.reshape(8, 8, 8, 8), x[:8, :32].reshape(4, 8, 4, 2), (1, 1), "SAME")


def quantized_product(x):
    return jnp.matmul(*[(x * 127).astype("int8")] * 2, preferred_element_type="int32")


def indices(x):
    return x[0].astype("int32")


PROGRAMS = {
    "experts": mixture_of_experts,
    "adam": adam_update,
    "attention": causal_attention,
    "convolution": convolution,
    "int8_product": quantized_product,
    "layer_norm": jax.nn.standardize,
    "cross_entropy": jax.grad(lambda x: -jax.nn.log_softmax(x)[:, 0].mean()),
    "embedding": lambda x: x[indices(x)],
    "segment_sum": lambda x: jax.ops.segment_sum(x, indices(x), 16),
    "window_update": lambda x: lax.dynamic_update_slice(x, x[:8, :8] + 1, indices(x)[:2]),
    "halo": lambda x: jnp.roll(x, 3, 0) - jnp.roll(x, -1, 1),
    "pad_and_slice": lambda x: jnp.pad(x, 5, constant_values=2)[::3, 7:],
    "concatenate_and_reverse": lambda x: jnp.concatenate([x[::-1], x]),
    "pooling": lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (3, 3), (2, 2), "SAME"),
    "running_sum": lambda x: jnp.cumsum(x, 0),
    "argsort": lambda x: jnp.argsort(x, axis=0),
    "argmax": lambda x: x.argmax(0),
    "dropout": lambda x: x * jax.random.bernoulli(jax.random.key(indices(x)[0]), 0.9, x.shape),
    "fft": lambda x: jnp.abs(jnp.fft.fft(x)),
    "bits": lambda x: lax.population_count(x.view("uint32")).sum(1),
    "until_small": lambda x: lax.while_loop(lambda y: y.max() > 1, lambda y: y / 2, x),
    "switch": lambda x: lax.switch(indices(x)[0], [jnp.sin, jnp.transpose, lambda y: y @ y], x),
    "remat": jax.grad(lambda x: jax.checkpoint(lambda y: jnp.tanh(y @ y) ** 2)(x).sum()),
    "special_functions": lambda x: lax.erf_inv(x) + lax.lgamma(x.T),
}
MACHINES = [("h200", "2x1x4"), ("gb300", "1x2x4"), ("a100_pcie_80", "1x1x4"), ("l40s", "2x1x2")]


def compiled_on(hlo, target, devices, name):
    x = array(grid_of(devices), 64, 64, spec=["x", "y"])
    options = {}
    if name == "convolution" and target != "host":
        # With no device JAX leaves collectives unordered, and keeps a fusion from cuDNN. We follow
        # a real run. These options make the two alike.
        options = {"xla_gpu_autotune_level": 0, "xla_gpu_experimental_enable_conv_fusion": False}
    text = assert_as_jax(hlo, target, jax.jit(PROGRAMS[name], compiler_options=options), x)
    assert f"num_partitions={len(devices)}" in text


@pytest.mark.filterwarnings("ignore:.*is in a loop")
class TestAsJax:
    @pytest.mark.parametrize("name", PROGRAMS)
    def test_on_the_cpu(self, hlo, name):
        compiled_on(hlo, "host", jax.devices("cpu"), name)

    @pytest.mark.slow
    @pytest.mark.cuda
    @pytest.mark.parametrize(
        ("name", "machine"), list(zip(PROGRAMS, itertools.cycle(MACHINES))), ids=str
    )
    def test_on_gpus(self, hlo, name, machine):
        compiled_on(hlo, machine[0], gpus(*machine), name)
