"""Times hlo-lit reduce on faults buried in a training step of over 5,000 instructions.

    python benchmarks/reduce_buried_faults.py [--keep FOLDER] [CASE...]

It needs jax and the CUDA compiler. It fails unless each case ends within twice its minimal size
and five minutes.
"""

import argparse
import json
import re
import resource
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from hlo_lit._base.entry import HLO_LIT

LAYERS, WIDTH, HEADS, BATCH, LENGTH, WORDS = 17, 64, 4, 2, 32, 256
SECONDS = 300

Weights = list[dict[str, Array]]


class Case(NamedTuple):
    piece: Callable[[Array], Array]  # It goes between the middle layers.
    arguments: list[str]
    minimal: int  # The operations at fault, and a parameter for each shape that they take.


def _vector_index(x: Array) -> Array:
    """JAX cannot write this update, so `_module` puts it in place of the call."""
    index = jnp.argmax(x, axis=-1)[0, :3].astype("int32")
    call = jax.ffi.ffi_call("update", x)
    return jnp.asarray(call(x, jnp.sin(x[:, :4]), index))


def _integer_convolution(x: Array) -> Array:
    counts = (8 * x).astype("int32")
    return lax.conv(counts, jnp.ones((LENGTH, LENGTH, 3), "int32"), (1,), "SAME").astype(x.dtype)


def _fused_in_a_loop(x: Array) -> Array:
    def step(state: Array, row: Array) -> tuple[Array, Array]:
        state = jnp.arctan2(jnp.floor(jnp.cos(state @ row.T @ row)), row) + state
        return state, jnp.tanh(state)

    return jnp.asarray(lax.scan(step, x[0], x)[1])


CHECKS = "CHECK: cosine(\nCHECK-NEXT: floor(\nCHECK: atan2(\n"
CASES = {
    "crash": Case(_vector_index, ["--crash", "--", "--platform=gpu"], 3),
    "error": Case(_integer_convolution, ["--error", "--", "--platform=gpu"], 2),
    "check": Case(_fused_in_a_loop, ["--matches=checks", "--", "--platform=cpu"], 4),
}


def _layer(weights: dict[str, Array], x: Array) -> Array:
    def normal(x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)

    heads = (normal(x) @ weights["qkv"]).reshape(3, BATCH, LENGTH, HEADS, -1)
    attended = jax.nn.dot_product_attention(heads[0], heads[1], heads[2], is_causal=True)
    x += attended.reshape(x.shape) @ weights["out"]
    return x + jax.nn.gelu(normal(x) @ weights["up"]) @ weights["down"]


def _module(piece: Callable[[Array], Array]) -> str:
    def loss(weights: Weights, words: Array) -> Array:
        x = weights[0]["table"][words]
        for number, each in enumerate(weights[1:]):
            x = _layer(each, x)
            if number == LAYERS // 2:
                x += piece(lax.stop_gradient(x))
        scores = jax.nn.log_softmax(x @ weights[0]["table"].T)
        return -jnp.take_along_axis(scores, jnp.roll(words, -1)[..., None], -1).mean()

    def train(weights: Weights, mean: Weights, square: Weights, words: Array) -> list[Weights]:
        slope = jax.grad(loss)(weights, words)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, slope)
        square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, square, slope)
        moved = jax.tree.map(lambda w, m, s: w - 1e-3 * m / (s**0.5 + 1e-8), weights, mean, square)
        return [moved, mean, square]

    def matrix(*shape: int) -> Array:
        return jnp.zeros(shape)

    sizes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    layer = {name: matrix(WIDTH * rows, WIDTH * columns) for name, (rows, columns) in sizes.items()}
    weights = [{"table": matrix(WORDS, WIDTH)}, *[layer] * LAYERS]
    words = jnp.zeros((BATCH, LENGTH), "int32")
    lowered = jax.jit(train, donate_argnums=(0, 1, 2)).lower(weights, weights, weights, words)
    text = lowered.as_text("hlo", debug_info=True)
    return re.sub(
        r'custom-call(\(.*?\)), custom_call_target="update".*', r"dynamic-update-slice\1", text
    )


def _measure(name: str, folder: Path) -> bool:
    case = CASES[name]
    (folder / "checks").write_text(CHECKS)
    (folder / f"{name}.hlo").write_text(_module(case.piece))
    command = ["reduce", f"{name}.hlo", "-o", f"{name}.reduced.hlo", "--json", *case.arguments]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = subprocess.check_output([*HLO_LIT.command(), *command], cwd=folder)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    report = json.loads(printed)
    print(
        f"{name}: {report['instructions_before']} -> {report['instructions']} instructions "
        f"(minimal {case.minimal}), {report['attempts']} attempts, {report['seconds']:.0f} s, "
        f"{cpu:.0f} CPU s; {report['failure']}",
        flush=True,
    )
    small = report["instructions"] <= 2 * case.minimal
    return bool(report["instructions_before"] >= 5000 and small and report["seconds"] < SECONDS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the modules here")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
    with tempfile.TemporaryDirectory() as scratch:
        met = [_measure(name, options.keep or Path(scratch)) for name in options.cases or CASES]
    return int(not all(met))


if __name__ == "__main__":
    raise SystemExit(main())
