"""Measures the CPU time of blame on a decode step that copies its cache, against one compile."""

import sys
import tempfile
from pathlib import Path

from costs import BIN, CPU_JAX, Row, cost

# Four layers, each of which reads its old keys after it has updated them.
DECODE_STEP = """
import jax, jax.numpy as jnp
B, T, H, D = 8, 1024, 8, 64
def step(cache, weights, x, at):
    new = []
    for (k, v), (wq, wk, wv, wo, up, down) in zip(cache, weights):
        n = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)
        q, a, b = ((n @ w).reshape(B, 1, H, D) for w in (wq, wk, wv))
        k2, v2 = (jax.lax.dynamic_update_slice(c, u, (0, at, 0, 0)) for c, u in ((k, a), (v, b)))
        s = jnp.einsum("bqhd,bthd->bhqt", q, k2 - k)
        s = jax.nn.softmax(jnp.where(jnp.arange(T) <= at, s, -1e9))
        x = x + jnp.einsum("bhqt,bthd->bqhd", s, v2).reshape(B, H * D) @ wo
        x = x + jax.nn.gelu(x @ up) @ down
        new.append((k2, v2))
    return new, x
S, E = lambda *shape: jax.ShapeDtypeStruct(shape, "bfloat16"), H * D
weights = [(S(E, E),) * 4 + (S(E, 4 * E), S(4 * E, E))] * 4
arguments = [(S(B, T, H, D),) * 2] * 4, weights, S(B, E), jax.ShapeDtypeStruct((), "int32")
print(jax.jit(step, donate_argnums=0).lower(*arguments).as_text("hlo"))
"""
LIMITS = {"cpu": ("copies==0", "temp_bytes<=20MiB"), "cuda": ("copies==0", "temp_bytes<=2MiB")}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder, "decode.hlo")
        cost([sys.executable, "-c", DECODE_STEP], CPU_JAX, output=str(module))
        for platform, limits in LIMITS.items():
            flag = f"--platform={platform}"
            one = min(cost([BIN / "hlo-opt", module, flag, "--stage=stats"]).cpu for _ in range(2))
            for limit in limits:
                ours = cost([BIN / "hlo-lit", "blame", module, f"--expect={limit}", "--", flag])
                print(Row(f"`{limit}` on {platform}", ours.cpu, one, "s", 15), flush=True)


if __name__ == "__main__":
    main()
