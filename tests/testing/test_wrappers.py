"""However a jit is wrapped, what is lowered is what JAX itself compiles when it is called."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import compiler
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import hlo_lit

W = jax.ShapeDtypeStruct((4, 8), "float32")
MESH = jax.make_mesh((4,), ("x",), (AxisType.Auto,))


def update(w, x, power=2):
    return w - (x @ x.T @ w) * sum(range(power))


step = jax.jit(update, donate_argnums=0, static_argnames="power")
sharded = jax.jit(update, in_shardings=P("x"), out_shardings=P("x"), donate_argnums=0)
unset = jax.jit(update, static_argnames="power")
inlined = jax.jit(update, donate_argnums=0, inline=True)


with_own_derivative = jax.custom_jvp(lambda w, x: step(w, x))
with_own_derivative.defjvps(None, None)


class Trainer:
    @functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
    def step(self, w, x):
        return update(w, x)

    def __call__(self, w, x):
        return {"w": jax.device_get(jax.block_until_ready(step(w, x, jax.typeof(x).ndim)))}


class Proxy:
    def __getattr__(self, name):
        return getattr(step, name)

    def __call__(self, w, x):
        return step(x, w, 5)


@functools.wraps(sharded)
def with_settings(w, x):
    with jax.set_mesh(MESH), jax.default_matmul_precision("highest"):
        return sharded(w, x)


def text_of(module):
    return module.operation.get_asm(enable_debug_info=False)


@pytest.fixture
def compiled_by_jax(monkeypatch):
    """The one module that JAX gives its compiler for a real call."""

    def call(function, *args, **kwargs):
        modules, real = [], compiler.compile_or_get_cached

        def record(backend, module, *rest, **options):
            modules.append(text_of(module))
            return real(backend, module, *rest, **options)

        jax.clear_caches()
        with monkeypatch.context() as patch:
            patch.setattr(compiler, "compile_or_get_cached", record)
            function(*args, **kwargs)
        return modules[-1]

    return call


@pytest.mark.parametrize(
    ("function", "kwargs"),
    [
        pytest.param(functools.partial(step, power=3), {}, id="partial"),
        pytest.param(jax.tree_util.Partial(step), {"power": 3}, id="Partial"),
        pytest.param(Trainer().step, {}, id="method"),
        pytest.param(Trainer(), {}, id="object"),
        pytest.param(Proxy(), {}, id="proxy"),
        pytest.param(lambda w, x, n: step(x, x=w, power=len(n)), {"n": "text"}, id="lambda"),
        pytest.param(lambda w, x, n: unset(w, x, n), {"n": 4}, id="static only"),
        pytest.param(lambda w, x: step(w, next(iter([x]))), {}, id="iterator"),
        pytest.param(with_settings, {}, id="decorator"),
        pytest.param(jax.pmap(lambda w, x: w - x.sum(), donate_argnums=0), {}, id="pmap"),
        pytest.param(functools.partial(jax.jit(jnp.add, donate_argnums=1)), {}, id="of JAX's"),
    ],
)
def test_a_wrapped_jit_is_the_module_of_a_real_call(compiled_by_jax, function, kwargs):
    w = np.ones(W.shape, W.dtype)
    theirs = compiled_by_jax(function, w, w, **kwargs)
    for x in (w, W):
        assert str(hlo_lit.lower(function, x, x, platform="cpu", kwargs=kwargs)) == theirs


@pytest.mark.skipif(jax.__version_info__ >= (0, 12, 2), reason="no Flax has an nnx for this JAX")
def test_a_flax_method_keeps_tied_weights_and_leaves_the_model_alone(compiled_by_jax):
    from flax import nnx

    class Tied(nnx.Module):
        def __init__(self):
            self.first = nnx.Linear(8, 8, rngs=nnx.Rngs(0))
            self.second = self.first

        @nnx.jit(donate_argnums=0)
        def grow(self, x):
            self.first.bias[...] += self.second(x).sum(0)

    model, x = Tied(), np.ones(W.shape, W.dtype)
    ours = str(hlo_lit.lower(model.grow, x, platform="cpu"))
    assert not model.first.bias[...].any()
    assert ours == compiled_by_jax(model.grow, x)
    assert ours == str(hlo_lit.lower(nnx.eval_shape(Tied).grow, W, platform="cpu"))


@pytest.mark.parametrize(
    "function",
    [
        lambda w, x: jnp.matmul(w, np.eye(8)),
        lambda w, x: unset(unset(w, x), x),
        lambda w, x: (unset(w, x), jax.lax.sin(x)),
        lambda w, x: (unset(w, x), jax.lax.map(jnp.sin, x)),
        jax.grad(lambda w, x: unset(w, x).sum()),
        lambda w, x: jax.jit(lambda w, x: inlined(w, x))(w, jnp.sin(x)),
        lambda w, x: jax.lax.fori_loop(0, 2, lambda _, w: step(w, x), w),
    ],
)
@pytest.mark.parametrize("x", [W, jnp.ones(W.shape)], ids=["shapes", "arrays"])
def test_a_plain_function_is_jitted_whole(function, x):
    theirs = text_of(jax.jit(function).lower(x, x).compiler_ir())
    assert str(hlo_lit.lower(function, x, x, platform="cpu")) == theirs


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda w, x: step(step(w, x), x),
            "'update', with its own donation, but it calls a second",
        ),
        (lambda w, x: step(w, jnp.sin(x)), "donation, but it does other work"),
        (lambda w, x: inlined(w, jnp.sin(x)), "donation, but it does other work"),
        (lambda w, x: jax.vmap(inlined)(w[None], x[None]), "donation, but it does other work"),
        (jax.checkpoint(step), "donation"),
        (with_own_derivative, "donation"),
        (lambda w, x: step(w, x).sum(), r"donation, but it also uses an array's \.sum"),
        (lambda w, x: step(w, x.astype("int8") if hasattr(x, "astype") else x), r"\.astype"),
        (lambda w, x: step(w, x) == 0 and step(w, x), "donation, but it does other work"),
        (lambda w, x: step(w, x) or step(w, x), "donation, but it does other work"),
        (jax.grad(lambda w, x: step(w, x).sum()), "donation"),
        (lambda w, x: jax.pmap(jnp.add)(w, jnp.sin(x)), "a pmap, with its own shardings"),
        (
            lambda w, x: jax.jit(update, out_shardings=NamedSharding(MESH, P()))(jnp.sin(w), x),
            "its own shardings",
        ),
    ],
)
def test_a_jit_with_settings_among_other_work_is_refused(function, message):
    with pytest.raises(hlo_lit.UsageError, match=message):
        hlo_lit.lower(function, W, W, platform="cpu")


def test_a_fault_in_the_jit_is_raised_as_it_is():
    with pytest.raises(TypeError, match="dot_general requires contracting dimensions"):
        hlo_lit.lower(functools.partial(step), W, W.update(shape=(3, 8)), platform="cpu")


def test_results_that_a_wrapper_kept_are_not_taken_for_arrays():
    state = {"w": W}

    def advance(x):
        state["w"] = step(state["w"], x)

    assert "aliasing_output" in str(hlo_lit.lower(advance, W, platform="cpu"))
    with pytest.raises(hlo_lit.UsageError, match="kept the results of an earlier lowering"):
        hlo_lit.lower(advance, W, platform="cpu")


@pytest.mark.cuda
def test_a_trace_serves_only_the_machine_that_it_was_made_for():
    function = jax.jit(lambda x: jnp.sin(x) if jax.default_backend() == "gpu" else x)
    for_cpu = function.trace(W)
    with hlo_lit.stand_in_devices("h100_sxm"):
        for_h100 = function.trace(W)
        with pytest.raises(hlo_lit.UsageError, match=r"traced for the CPU.* on h100_sxm"):
            hlo_lit.lower(for_cpu)
    module = hlo_lit.lower(for_h100)
    assert (repr(module), "sine" in str(module)) == ("<JaxModule for h100_sxm>", True)
    assert "sine" not in str(hlo_lit.lower(function.trace(W), platform="cpu"))
    for other in ({"target": "b200"}, {"platform": "cpu"}, {"topology": "2x1x8"}):
        with pytest.raises(hlo_lit.UsageError, match="traced for h100_sxm, and"):
            hlo_lit.lower(for_h100, **other)
