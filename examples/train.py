"""Three steps of gradient descent, for `hlo-lit capture` to look at."""

import jax
import jax.numpy as jnp


@jax.jit(donate_argnums=0)
def step(weights, x):
    gradient = jax.grad(lambda w: jnp.mean(jnp.tanh(x @ w) ** 2))(weights)
    return weights - 0.1 * gradient


weights = jnp.ones((64, 64))
for _ in range(3):
    weights = step(weights, jnp.ones((8, 64)))
