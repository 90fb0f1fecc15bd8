"""Budgets for a Flax transformer's training step on sixteen H100s, checked with no GPU.

The step has FSDP and tensor parallelism, scanned and rematerialized layers, activations offloaded
to the host, cuDNN attention and AdamW. Run it with: pytest examples/test_transformer.py
"""

import flax.linen as nn
import jax
import optax
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import hlo_lit

LAYERS, WIDTH, HEADS, VOCABULARY, BATCH, LENGTH = 8, 1024, 8, 8192, 16, 512

OFFLOAD = jax.checkpoint_policies.save_and_offload_only_these_names(
    names_which_can_be_saved=[],
    names_which_can_be_offloaded=["hidden"],
    offload_src="device",
    offload_dst="pinned_host",
)


def dense(features, axes):
    init = nn.with_partitioning(nn.initializers.lecun_normal(), axes)
    return nn.Dense(features, use_bias=False, dtype="bfloat16", kernel_init=init)


class Layer(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        x = jax.lax.with_sharding_constraint(x, P("fsdp"))
        heads = (*x.shape[:2], HEADS, -1)
        q, k, v = (dense(WIDTH, ("fsdp", "tensor"))(x).reshape(heads) for _ in range(3))
        # Under the fixture, JAX answers for the target.
        kernel = "cudnn" if jax.default_backend() == "gpu" else "xla"
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation=kernel)
        x += dense(WIDTH, ("tensor", "fsdp"))(mixed.reshape(x.shape))
        hidden = checkpoint_name(dense(4 * WIDTH, ("fsdp", "tensor"))(x), "hidden")
        return x + dense(WIDTH, ("tensor", "fsdp"))(nn.relu(hidden)), None


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        layers = nn.scan(
            nn.remat(Layer, policy=OFFLOAD, prevent_cse=False),
            variable_axes={"params": 0},
            split_rngs={"params": True},
            length=LAYERS,
            metadata_params={nn.PARTITION_NAME: None},
        )
        x, _ = layers()(nn.Embed(VOCABULARY, WIDTH, dtype="bfloat16")(tokens), None)
        return dense(VOCABULARY, ("fsdp", "tensor"))(x)


MODEL, OPTIMIZER = Transformer(), optax.adamw(1e-3)


def initial_state(tokens):
    weights = MODEL.init(jax.random.key(0), tokens)
    return weights, OPTIMIZER.init(weights)


def train_step(state, tokens):
    def loss(weights):
        logits = MODEL.apply(weights, tokens).astype("float32")
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens).mean()

    weights, moments = state
    updates, moments = OPTIMIZER.update(jax.grad(loss)(weights), moments, weights)
    return optax.apply_updates(weights, updates), moments


def test_training_step_is_within_its_budgets(hlo):
    with hlo_lit.stand_in_devices("h100_sxm", "2x1x8"):
        mesh = jax.make_mesh((4, 4), ("fsdp", "tensor"), (AxisType.Auto,) * 2)
        with jax.set_mesh(mesh):
            tokens = jax.ShapeDtypeStruct(
                (BATCH, LENGTH), "int32", sharding=NamedSharding(mesh, P("fsdp"))
            )
            state = jax.eval_shape(initial_state, tokens)
            shardings = nn.get_sharding(state, mesh)
            step = jax.jit(
                train_step,
                in_shardings=(shardings, None),
                out_shardings=shardings,
                donate_argnums=0,
            )
            limits = [
                "spare_bytes>0",
                "temp_bytes<=0.5GiB",
                # The hidden activations of every layer, and nothing else, wait on the host.
                f"host_temp_bytes=={LAYERS * BATCH * LENGTH * 4 * WIDTH * 2 // 16}",
                "f32_matmul_flops==0",
                "involuntary_remats==0",
                "total_all_gather_bytes<=110MiB",
            ]
            # Only cuDNN on a GPU can size attention's workspace, so we state what we allow.
            hlo.expect(step, state, tokens, limits=limits, max_workspace_bytes=2**28)
