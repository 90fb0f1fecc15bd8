"""Runs a small two-layer transformer's training step as GPUs would, and gives the CPU time.

python benchmarks/run_transformer.py [--save FILE] [TARGET ...]
"""

import argparse
import resource
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

LAYERS, WIDTH, HEADS, VOCABULARY, BATCH, LENGTH = 2, 32, 2, 64, 2, 16


def _normalized(x: Any, gain: Any) -> Any:
    centered = x - x.mean(-1, keepdims=True)
    return gain * centered * jax.lax.rsqrt((centered**2).mean(-1, keepdims=True) + 1e-5)


def _dense(x: Any, weights: Any) -> Any:
    return x @ weights * len(weights) ** -0.5


def _layer(x: Any, own: dict[str, Any]) -> Any:
    mixed = _dense(_normalized(x, own["first_gain"]), own["qkv"])
    q, k, v = jnp.unstack(mixed.reshape(BATCH, LENGTH, 3, HEADS, -1), axis=2)
    attended = jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation="xla")
    x += _dense(attended.reshape(x.shape), own["out"])
    hidden = jax.nn.gelu(_dense(_normalized(x, own["second_gain"]), own["up"]))
    return x + _dense(hidden, own["down"])


def _loss(weights: dict[str, Any], tokens: Any) -> Any:
    x = weights["embedding"][tokens[:, :-1]]
    for own in weights["layers"]:
        x = _layer(x, own)
    scores = jax.nn.log_softmax(_dense(x, weights["head"]))
    return -jnp.take_along_axis(scores, tokens[:, 1:, None], -1, mode="clip").mean()


def _step(weights: dict[str, Any], tokens: Any) -> Any:
    loss, gradients = jax.value_and_grad(_loss)(weights, tokens)
    return loss, jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients)


def lowered() -> str:
    def floats(*sizes: int) -> Any:
        return jnp.zeros(sizes)

    layer = {"qkv": floats(WIDTH, 3 * WIDTH), "out": floats(WIDTH, WIDTH)}
    layer |= {"up": floats(WIDTH, 4 * WIDTH), "down": floats(4 * WIDTH, WIDTH)}
    layer |= {"first_gain": floats(WIDTH), "second_gain": floats(WIDTH)}
    weights = {"embedding": floats(VOCABULARY, WIDTH), "head": floats(WIDTH, VOCABULARY)}
    tokens = jnp.zeros((BATCH, LENGTH + 1), "int32")
    traced = jax.jit(_step, donate_argnums=0).trace({**weights, "layers": [layer] * LAYERS}, tokens)
    return str(traced.lower(lowering_platforms=("cuda",)).as_text(debug_info=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["a100_pcie_80", "h100_sxm"])
    parser.add_argument("--save", type=Path, help="only write the module there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        module = options.save or Path(folder, "train_step.mlir")
        module.write_text(lowered())
        for target in [] if options.save else options.targets:
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            command = ["hlo-lit", "run", str(module), "--", f"--target={target}"]
            said = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            print(f"{target}: {seconds:.1f} s of CPU", *said.splitlines()[-2:], sep="\n  ")


if __name__ == "__main__":
    main()
