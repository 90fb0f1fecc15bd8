"""Lowers the modules in testsuite/programs again, and keeps the comments above them.

Run it with the oldest supported JAX: newer ones emit opcodes that older parsers lack.
"""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array, lax

FOLDER = Path(__file__).parent.parent / "testsuite/programs"


def attention(query: Array, key: Array, value: Array) -> Array:
    return jax.nn.dot_product_attention(query, key, value, is_causal=True)


def mlp_training_step(weights: list[Array], x: Array, y: Array) -> list[Array]:
    def loss(weights: list[Array]) -> Array:
        w1, b1, w2, b2 = weights
        return jnp.mean((jax.nn.relu(x @ w1 + b1) @ w2 + b2 - y) ** 2)

    return [w - 0.01 * g for w, g in zip(weights, jax.grad(loss)(weights), strict=True)]


def transformer_training_step(weights: list[Array], tokens: Array, labels: Array) -> list[Array]:
    def normalized(x: Array) -> Array:
        return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)

    def loss(weights: list[Array]) -> Array:
        embedding, projections, up, down = weights
        x = embedding[tokens]
        heads = (normalized(x) @ projections).reshape(*tokens.shape, 3, 2, -1)
        x += attention(*jnp.unstack(heads, axis=2)).reshape(x.shape)
        x += jax.nn.gelu(normalized(x) @ up) @ down
        scores = jax.nn.log_softmax(normalized(x) @ embedding.T)
        return -jnp.take_along_axis(scores, labels[..., None], -1).mean()

    return [w - 0.01 * g for w, g in zip(weights, jax.grad(loss)(weights), strict=True)]


def recurrent_scan(weights: Array, state: Array, inputs: Array) -> tuple[Array, Array]:
    def step(state: Array, x: Array) -> tuple[Array, Array]:
        state = jnp.tanh(state @ weights + x)
        return state, state

    return lax.scan(step, state, inputs)


def convolution_net(x: Array, filters: list[Array], head: Array) -> Array:
    for each in filters:
        x = lax.conv_general_dilated(x, each, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        x = lax.reduce_window(
            jax.nn.relu(x), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
        )
    return x.mean((1, 2)) @ head


def f32(*shape: int) -> Array:
    return jnp.zeros(shape, "float32")


def main() -> None:
    weights = [f32(64, 128), f32(128), f32(128, 16), f32(16)]
    filters = [f32(3, 3, 4, 8), f32(3, 3, 8, 16)]
    layer = [f32(128, 32), f32(32, 96), f32(32, 64), f32(64, 32)]
    tokens = jnp.zeros((2, 16), "int32")
    programs = [
        jax.jit(transformer_training_step, donate_argnums=0).lower(layer, tokens, tokens),
        jax.jit(attention).lower(*[f32(2, 64, 2, 16)] * 3),
        jax.jit(mlp_training_step, donate_argnums=0).lower(weights, f32(32, 64), f32(32, 16)),
        jax.jit(recurrent_scan).lower(f32(32, 32), f32(8, 32), f32(64, 8, 32)),
        jax.jit(convolution_net).lower(f32(4, 16, 16, 4), filters, f32(16, 10)),
    ]
    for lowered in programs:
        module = lowered.as_text("hlo").rstrip()
        [name] = re.findall(r"HloModule jit_(\w+)", module)
        path = FOLDER / f"{name}.hlo"
        comments = path.read_text().partition("HloModule")[0] if path.exists() else ""
        path.write_text(f"{comments}{module}\n")


if __name__ == "__main__":
    main()
