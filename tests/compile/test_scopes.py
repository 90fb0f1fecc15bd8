"""Figures of one part of a program, held to arithmetic and to that part compiled alone."""

import json
import re
from functools import partial

import jax
import jax.numpy as jnp
import pytest
from helpers import error_of, output_of, write_suite
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from small_modules import module

from hlo_lit import BudgetExceeded, Compiler, UsageError, lower

Array = jax.ShapeDtypeStruct
SQUARE = Array((64, 64), "float32")
MATMUL = 2 * 64**3
FLOPS = "f32_matmul_flops"
ANY = "fusions>=0"


@pytest.fixture
def expect(hlo, platform):
    # Older plugins drop the label of a matmul that they split for Triton.
    flags = {"xla_gpu_enable_triton_gemm": False}
    return partial(hlo.expect, platform=platform, flags=flags, limits=ANY)


def ends(found, key):
    return (found[key],) * 2 if key in found else (found.ranges[key].least, found.ranges[key].most)


def scoped(name, function, *arguments):
    with jax.named_scope(name):
        return function(*arguments)


def layer(x, w):
    return jnp.sin(x @ w)


def test_a_scope_has_its_own_work_forwards_and_backwards(expect):
    def loss(x, a, b):
        y = scoped("block", scoped, "first", layer, x, a)
        return scoped("block", scoped, "first_but_one", layer, y, b).sum()

    def work(scope):
        return expect(jax.grad(loss, (1, 2)), SQUARE, SQUARE, SQUARE, scope=scope)[FLOPS] / MATMUL

    # Only the second layer needs a gradient for its input.
    assert [work(each) for each in ("first", "block/first_but_one", "block")] == [2, 3, 5]


@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint, lambda each: each])
def test_code_that_two_scopes_share_counts_for_each(expect, wrap):
    @wrap
    def rounds(x):
        return lax.scan(lambda x, _: (layer(x, x), None), x, length=3)[0]

    def once(x):
        return scoped("once", rounds, x)

    def twice(x):
        return scoped("twice", lambda: rounds(rounds(x)))

    for scope, times in (("once", 3), ("twice", 6), (once, 3), (twice, 6)):
        least, most = ends(expect(lambda x: twice(once(x)), SQUARE, scope=scope), FLOPS)
        # Where XLA gives equal loops the labels of one, the others may hold any scope.
        assert least == times * MATMUL <= most


def test_equal_loop_bodies_do_not_hide_a_scope(expect):
    def model(x):
        for name in "ab":
            body = partial(scoped, name, layer)
            x = lax.fori_loop(0, 3, lambda _, x, body=body: body(x, x), scoped(name, jnp.cos, x))
        return x

    for scope in "ab":
        least, most = ends(expect(model, SQUARE, scope=scope), FLOPS)
        assert least <= 3 * MATMUL <= most


def test_a_scope_in_a_scan_counts_in_every_round(expect):
    def loss(x, weights):
        def block(x, w):
            return scoped("mlp", layer, scoped("attention", layer, x, w[0]), w[1]), None

        return lax.scan(jax.checkpoint(block), x, weights)[0].sum()

    weights = Array((4, 2, 64, 64), "float32")
    found = expect(jax.value_and_grad(loss, (0, 1)), SQUARE, weights, scope="attention")
    # Forwards, forwards again, and two gradients.
    assert found[FLOPS] == 4 * 4 * MATMUL


def deep(levels, x):
    return deep(levels - 1, x) if levels else x @ x


@pytest.mark.parametrize(("levels", "least"), [(12, 2), (120, 1)])
def test_a_stack_that_jax_cut_short_may_be_the_functions(levels, least):
    def near(x):
        return jnp.sin(deep(levels, x)) @ x

    def model(x):
        return near(jnp.cos(x) @ x)

    found = Compiler().stats(lower(model, SQUARE, platform="cpu"), scope=near)
    assert ends(found, FLOPS) == (least * MATMUL, 2 * MATMUL)


@pytest.mark.cuda
def test_one_kernels_registers_are_those_that_it_has_alone(hlo):
    light, heavy = jnp.negative, lambda x: jnp.tan(x) ** jnp.cos(x)

    def both(x):
        return scoped("heavy", heavy, lax.optimization_barrier(scoped("light", light, x)[1:]))

    registers = partial(hlo.expect, target="a100_sxm_80", limits=ANY)
    x = Array((2**20 + 1,), "float32")
    whole, own = registers(both, x), registers(both, x, scope="heavy")
    assert own["registers"] == whole["registers"]
    assert (own["kernels"], own["total_kernels"], whole["kernels"]) == (1, 1, 2)

    def apart(x, y):
        return scoped("light", light, x), scoped("heavy", heavy, y)

    alone = registers(light, x)["registers"]
    found = registers(apart, x, SQUARE.update(dtype="float32", shape=(2**21,)), scope="light")
    assert found["registers"] == alone < whole["registers"]


def test_a_fusion_of_two_scopes_may_be_either_ones(expect):
    def chain(x):
        return scoped("b", jnp.cos, scoped("a", jnp.sin, x))

    for scope in "ab":
        assert ends(expect(chain, SQUARE, scope=scope), "kernels") == (0, 1)
    with pytest.raises(BudgetExceeded, match=r"(?s)scope 'a'.*at most 1.*serves both"):
        expect(chain, SQUARE, scope="a", limits="kernels==0")


def test_matmuls_that_xla_merges_or_renames_are_not_lost(expect):
    def projections(x, a, b):
        return scoped("a", layer, x, a), scoped("b", layer, x, b)

    def transposed(x):
        return scoped("a", lambda: jnp.sin(x) @ x).T

    for function, count, scope in (
        (projections, 3, "a"),
        (projections, 3, "b"),
        (transposed, 1, "a"),
    ):
        least, most = ends(expect(function, *[SQUARE] * count, scope=scope), FLOPS)
        assert least <= MATMUL <= most


@pytest.mark.cuda
def test_a_combined_collective_may_be_any_scopes(hlo):
    mesh = AbstractMesh((2,), ("d",), (AxisType.Auto,))
    x = SQUARE.update(sharding=NamedSharding(mesh, P("d")))

    def sums(x, y):
        return scoped("a", jnp.sum, x, 0), scoped("b", jnp.sum, y, 0)

    for scope in "ab":
        assert ends(hlo.expect(sums, x, x, scope=scope, limits=ANY), "all_reduce_bytes") == (0, 512)
    hlo.expect(lambda x: scoped("a", jnp.sum, x, 0), x, scope="a", limits="all_reduce_bytes==256")


def labelled(line, name):
    return f'{line}, metadata={{op_name="{name}"}}'


def copying(name):
    """Compiled already, with a copy between the scopes a and b."""
    return module(
        "x = f32[8,8]{1,0} parameter(0)",
        labelled("s = f32[8,8]{1,0} sine(x)", "m/c/sin"),
        labelled("a = f32[8,8]{1,0} sine(s)", "m/a/sin"),
        labelled("c = f32[8,8]{0,1} copy(a)", name),
        labelled("b = f32[8,8]{0,1} cosine(c)", "m/b/cos"),
        header=", is_scheduled=true",
    )


def test_a_copy_is_a_scopes_only_by_a_label_of_its_own(hlo_opt):
    names = ("m/a/transpose", "m/a/sin", "", "x", "a/transpose;m/b/transpose")
    text = "// -----\n".join(map(copying, names))

    def copies(scope):
        options = ("--platform=cpu", "--split-input-file", "--stage=stats", f"--scope={scope}")
        lines = output_of(hlo_opt(*options, stdin=text)).splitlines()
        assert not [each for each in lines if each.startswith("temp_bytes")]
        return [each.removeprefix("copies: ") for each in lines if each.startswith("copies")]

    assert copies("a") == ["1", *["at most 1"] * 4]
    assert copies("b") == ["0", *["at most 1"] * 4]
    assert copies("c") == ["0", "0", *["at most 1"] * 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scope=aa", "--expect=copies==0"], "nothing in the compiled m is in the scope 'aa'"),
        (["--scope=sin", "--stage=stats"], "is in the scope 'sin'"),
        (["--scope=a()", "--explain=copies"], "is in the scope 'a()'"),
        (["--scope=", "--expect=copies==0"], "a scope is empty"),
        (["--scope=a", "--expect=temp_bytes>=0"], "only the whole program has temp_bytes"),
        (["--scope=a", "--explain=flops"], "use total_flops"),
        (["--scope=a", "--passes=dce", "--expect=copies==0"], "without --passes"),
        (["--max_trip_counts=a=3", "--stage=stats"], "the scope 'a' has no loop"),
        (["--max_trip_counts=a", "--stage=stats"], "give SCOPE=N"),
    ],
)
def test_what_cannot_be_scoped_is_refused(hlo_opt, options, message):
    assert message in error_of(hlo_opt("--platform=cpu", *options, stdin=copying("")))


def test_python_refuses_what_names_no_scope(hlo):
    for scope, message in ((lambda: 0, "made by def"), (3, "made by def"), (deep, "nothing in")):
        with pytest.raises(UsageError, match=message):
            hlo.expect(layer, SQUARE, SQUARE, platform="cpu", scope=scope, limits="copies==0")


def converge(body, x):
    return lax.while_loop(lambda x: x.sum() < 9, body, x)


def refine(x):
    return converge(lambda x: x @ x, x)


def solver(x):
    x = scoped("newton", converge, lambda x: refine(jnp.sin(x) @ x), x)
    return scoped("polish", converge, lambda x: jnp.cos(x) @ x, x)


def test_each_loop_has_a_trip_count_of_its_own(expect):
    def most(**bounds):
        return ends(expect(solver, SQUARE, **bounds), FLOPS)[1] / MATMUL

    counts = {"newton": 5, "polish": 2}
    assert most(max_trip_counts={**counts, refine: 7}) == 5 * (1 + 7) + 2
    assert most(max_trip_counts=counts, max_trip_count=3) == 5 * (1 + 3) + 2
    assert most(max_trip_counts=counts) == float("inf")
    assert most(max_trip_counts=counts, scope="polish") == 2


def test_hlo_opt_takes_scopes_and_trip_counts_from_a_file(hlo_opt):
    text = jax.jit(solver).lower(SQUARE).as_text(debug_info=True)
    options = ("--platform=cpu", "--scope=newton", "--max_trip_counts=newton=5,refine()=7")
    found = json.loads(output_of(hlo_opt(*options, "--stage=stats", "--json", stdin=text)))
    assert found[FLOPS]["at_most"] == 5 * (1 + 7) * MATMUL


def test_new_writes_a_budget_for_a_scope(hlo_lit, run, tmp_path):
    lowered = jax.jit(lambda x: scoped("a", layer, x, x) @ x).lower(SQUARE)
    (tmp_path / "m.mlir").write_text(lowered.as_text(debug_info=True))
    test = write_suite(tmp_path / "suite", {}) / "a.hlo"
    output_of(
        hlo_lit("new", "m.mlir", "-o", test, "--level=budget", "--", "--target=avx2", "--scope=a")
    )
    assert MATMUL < int(re.search(r"total_flops<=(\d+)", test.read_text())[1]) < 2 * MATMUL
    assert "Passed: 1" in run("lit", test).stdout
