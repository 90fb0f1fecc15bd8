"""`hlo_lit.lower` gives a Compiler all that the fixture has."""

import jax
import jax.numpy as jnp
import pytest
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import hlo_lit

X = jax.ShapeDtypeStruct((64, 64), "float32")


def test_a_module_has_jaxs_own_memory_and_the_fixtures_text(hlo):
    step = jax.jit(lambda w, *, x, n: w - n * x.T @ x, donate_argnums=0, static_argnames="n")
    kwargs = {"x": X, "n": 2}
    module = hlo_lit.lower(step, X, platform="cpu", kwargs=kwargs)
    theirs = step.lower(X, **kwargs).compile().memory_analysis()
    ours = hlo_lit.Compiler().stats(module)
    assert ours["alias_bytes"] == theirs.alias_size_in_bytes == 64 * 64 * 4
    assert ours["argument_bytes"] == theirs.argument_size_in_bytes
    assert hlo_lit.Compiler().compile(module) == hlo.compile(step, X, platform="cpu", kwargs=kwargs)


def test_flags_of_the_compiler_override_the_options_of_the_jit():
    options = {"xla_disable_hlo_passes": "algsimp"}
    module = hlo_lit.lower(
        jax.jit(lambda x: -jnp.negative(x), compiler_options=options), X, platform="cpu"
    )
    assert "negate(" in hlo_lit.Compiler().compile(module)
    assert "negate(" not in hlo_lit.Compiler(flags={"xla_disable_hlo_passes": ""}).compile(module)


@pytest.mark.cuda
def test_a_module_keeps_its_devices_and_its_rules_of_partitioning():
    with hlo_lit.stand_in_devices("h100_sxm"):
        rows = NamedSharding(jax.make_mesh((8,), ("x",), (AxisType.Auto,)), P("x"))
    sine = custom_partitioning(lambda x: jnp.sin(x))
    sine.def_partition(
        lambda mesh, *_: (mesh, jnp.cos, rows, (rows,)),
        infer_sharding_from_operands=lambda *_: rows,
        sharding_rule="i j -> i j",
    )
    module = hlo_lit.lower(lambda x: sine(x), X.update(sharding=rows))
    hlo_lit.check(hlo_lit.Compiler("gpu").compile(module), "CHECK: f32[8,64]{1,0} cosine(")


@pytest.mark.parametrize(
    ("lowered_for", "given"),
    [
        ("host", {"platform": "gpu"}),
        ("host", {"target": "h100_sxm"}),
        ("h100_sxm", {"target": "b200"}),
        ("h100_sxm", {"platform": "cpu"}),
        ("h100_sxm", {"topology": "2x1x8"}),
    ],
)
def test_a_compiler_for_another_machine_is_refused(lowered_for, given):
    module = hlo_lit.lower(jnp.sin, X, target=lowered_for)
    with pytest.raises(hlo_lit.UsageError, match=f"lowered for {lowered_for}, and the Compiler"):
        hlo_lit.Compiler(**given).compile(module)


def test_jaxs_own_lowering_is_pointed_to_ours():
    with pytest.raises(hlo_lit.UsageError, match=r"a Lowered is no module.*hlo_lit\.lower"):
        hlo_lit.Compiler("cpu").compile(jax.jit(jnp.sin).lower(X))


def test_lower_needs_no_pytest(run):
    code = "import sys, hlo_lit; hlo_lit.lower; print('pytest' in sys.modules)"
    assert run("python", "-c", code).stdout == "False\n"
