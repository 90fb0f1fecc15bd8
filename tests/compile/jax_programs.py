"""JAX programs for the tests, as a script: `jax_programs.py cpu|cuda FOLDER`.

It writes each program's `as_text("hlo")` to NAME.hlo. For the CPU it also writes what JAX's own
compile gave to NAME.json. JAX reads its settings once, so this has to be a process of its own.
"""

import json
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy
from jax import lax
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)

LINE = jax.make_mesh((4,), ("x",), (AxisType.Auto,))
GRID = jax.make_mesh((2, 2), ("x", "y"), (AxisType.Auto,) * 2)
EXPLICIT = jax.make_mesh((4,), ("x",), (AxisType.Explicit,))
H100 = AbstractMesh((), (), abstract_device=AbstractDevice("NVIDIA H100", 132, "gpu"))


def on(*axes, mesh=LINE):
    return NamedSharding(mesh, P(*axes))


def f32(*shape, sharding=None):
    return jax.ShapeDtypeStruct(shape, "float32", sharding=sharding)


def training_step(weights, x):
    def loss(weights):
        return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1]) ** 2)

    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, jax.grad(loss)(weights))


def recurrence(w, xs):
    return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h.sum()), xs[0], xs)


def convolution(x, kernel):
    return jax.nn.relu(lax.conv(x, kernel, (1, 1), "SAME"))


def ring(x):
    return x + lax.ppermute(x, "x", [(i, (i + 1) % 4) for i in range(4)])


def scattered_product(a, b):
    return lax.psum_scatter(a @ b, "x", tiled=True)


def constrained(x):
    return lax.with_sharding_constraint(jnp.sin(x), on("x")).sum(0)


def cpu_programs():
    """The jitted function and the arguments of each program."""
    square, rows = f32(32, 32), f32(32, 32, sharding=on("x"))
    replicated = f32(32, 32, sharding=on())
    columns = f32(32, 32, sharding=on(None, "x"))
    by_rows = jax.shard_map(ring, mesh=LINE, in_specs=P("x"), out_specs=P("x"))
    by_depth = jax.shard_map(
        scattered_product, mesh=LINE, in_specs=(P(None, "x"), P("x")), out_specs=P("x")
    )
    return {
        "softmax": (jax.jit(jax.nn.softmax), f32(512, 1024)),
        "attention": (jax.jit(jax.nn.dot_product_attention), *[f32(2, 16, 2, 8)] * 3),
        "convolution": (jax.jit(convolution), f32(2, 3, 8, 8), f32(4, 3, 3, 3)),
        "scan": (jax.jit(recurrence), square, f32(5, 32)),
        "large_constant": (jax.jit(lambda x: x * numpy.sqrt(numpy.arange(32.0))), square),
        "donated_step": (jax.jit(training_step, donate_argnums=0), [square] * 2, f32(8, 32)),
        "donated_update": (jax.jit(lambda x, y: x.at[3].set(y), donate_argnums=0), square, f32(32)),
        "cholesky": (jax.jit(jnp.linalg.cholesky), square),
        "qr": (jax.jit(jnp.linalg.qr), square),
        "solve": (jax.jit(jnp.linalg.solve), square, f32(32)),
        "data_parallel": (jax.jit(training_step), [replicated] * 2, rows),
        "tensor_parallel": (jax.jit(training_step), [columns, rows], replicated),
        "sharded_and_donated": (jax.jit(training_step, donate_argnums=0), [rows] * 2, rows),
        "resharding": (jax.jit(jnp.sin, out_shardings=on(None, "x")), rows),
        "two_axes": (jax.jit(jnp.matmul), *[f32(32, 32, sharding=on("x", "y", mesh=GRID))] * 2),
        "explicit_axes": (jax.jit(jnp.sum), f32(32, 32, sharding=on("x", mesh=EXPLICIT))),
        "open_argument": (jax.jit(lambda x, y: (x * y).sum(0)), rows, square),
        "constraint_only": (jax.jit(constrained), square),
        "replicated_only": (jax.jit(jnp.sin), replicated),
        "sharded_cholesky": (jax.jit(jnp.linalg.cholesky), f32(8, 4, 4, sharding=on("x"))),
        "shard_map_ring": (jax.jit(by_rows), rows),
        "shard_map_scatter": (jax.jit(by_depth), columns, rows),
    }


def cuda_programs():
    from jax.experimental import pallas

    def double(x, result):
        result[...] = x[...] * 2

    square = f32(64, 64)
    programs = {
        "cholesky": (jax.jit(jnp.linalg.cholesky), square),
        "qr": (jax.jit(jnp.linalg.qr), square),
    }
    # The tests know which releases have each backend, and fail if its file is missing there.
    with suppress(ImportError):
        from jax.experimental.pallas import mosaic_gpu

        programs["mosaic"] = (jax.jit(mosaic_gpu.kernel(double, out_type=square)), square)
    with suppress(ImportError):
        from jax.experimental.pallas import triton

        call = pallas.pallas_call(double, square, compiler_params=triton.CompilerParams())
        programs["triton"] = (jax.jit(call), square)
    return programs


def report(compiled):
    memory = compiled.memory_analysis()
    kinds = ("argument", "output", "alias", "temp")
    return {
        "hlo": compiled.as_text(),
        "bytes": {kind: getattr(memory, f"{kind}_size_in_bytes") for kind in kinds},
    }


def main(platform, folder):
    programs = cpu_programs() if platform == "cpu" else cuda_programs()
    for name, (function, *arguments) in programs.items():
        lowered = function.trace(*arguments).lower(lowering_platforms=(platform,))
        Path(folder, f"{name}.hlo").write_text(lowered.as_text("hlo"))
        if platform == "cpu":
            Path(folder, f"{name}.json").write_text(json.dumps(report(lowered.compile())))


if __name__ == "__main__":
    # Newer releases of Pallas ask which GPU it is lowering for.
    with jax.sharding.use_abstract_mesh(H100) if sys.argv[1] == "cuda" else nullcontext():
        main(*sys.argv[1:])
