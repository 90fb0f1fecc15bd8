"""Prints the HLO of a training step with at least the given number of lines."""

import sys
from typing import Any

WIDTH, HEADS, TOKENS = 256, 4, 128


def training_step_of(lines: int) -> str:
    one, two = (training_step(layers).count("\n") for layers in (1, 2))
    return training_step(3 + (lines - one) // (two - one))


def training_step(layers: int) -> str:
    jitted, *arguments = step_and_arguments(layers)
    return str(jitted.lower(*arguments).as_text("hlo", debug_info=True))


def step_and_arguments(layers: int) -> tuple[Any, ...]:
    """A transformer's, with Adam."""
    import jax
    import jax.numpy as jnp

    def loss(weights: Any, x: Any) -> Any:
        for layer in weights:
            normal = jax.nn.standardize(x) * layer["scale"]
            split = (
                (normal @ layer[each]).reshape(-1, TOKENS, HEADS, WIDTH // HEADS) for each in "qkv"
            )
            x += jax.nn.dot_product_attention(*split, is_causal=True).reshape(x.shape) @ layer["o"]
            x += jax.nn.gelu(jax.nn.standardize(x) @ layer["up"]) @ layer["down"]
        return jnp.mean(x**2)

    def step(weights: Any, mean: Any, variance: Any, x: Any) -> Any:
        gradient = jax.grad(loss)(weights, x)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        variance = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, variance, gradient)
        weights = jax.tree.map(
            lambda w, m, v: w - 1e-3 * m / (jnp.sqrt(v) + 1e-8), weights, mean, variance
        )
        return weights, mean, variance

    shapes: dict[str, tuple[int, ...]] = dict.fromkeys("qkvo", (WIDTH, WIDTH))
    shapes |= {"scale": (WIDTH,), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    weights = [{name: jnp.zeros(shape) for name, shape in shapes.items()}] * layers
    jitted = jax.jit(step, donate_argnums=(0, 1, 2))
    return jitted, weights, weights, weights, jnp.zeros((4, TOKENS, WIDTH))


if __name__ == "__main__":
    print(training_step_of(int(sys.argv[1])))
