"""The search for the largest size that fits, and the sweep."""

import math
import threading

import pytest
from helpers import ADD

import hlo_lit
from hlo_lit import BudgetExceeded, Compiler, Range, UsageError
from hlo_lit._sizing import fitting
from hlo_lit._sizing.fitting import FitOutcome

CPU = Compiler("cpu")
AT_WORST = 6 + 2 * 16  # Of 2**16 sizes, every other compile after the sixth halves what is left.


def negation(size):
    return f"HloModule m\nENTRY e {{ x = f32[{size}] parameter(0) ROOT y = f32[{size}] negate(x) }}"


@pytest.fixture(autouse=True)
def no_fraction(monkeypatch):
    for name in fitting._VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.cuda
def test_the_answer_fits_by_jaxs_own_compile_and_the_next_does_not():
    jax = pytest.importorskip("jax")
    with hlo_lit.stand_in_devices("h100_sxm") as devices:
        on_gpu = jax.NamedSharding(jax.sharding.Mesh(devices[:1], ("one",)), jax.P())
    step = jax.jit(lambda x: x * x.max())

    def batch(size):
        return jax.ShapeDtypeStruct((size, 2**22), "float32", sharding=on_gpu)

    def needed(size):
        used = step.trace(batch(size)).lower().compile().memory_analysis()
        return used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes

    fit = hlo_lit.largest(lambda size: hlo_lit.lower(step, batch(size)), range(8, 10**6, 8))
    total = fit.figures["spare_bytes"] + needed(fit.size)
    assert 79 < total / 2**30 < 80
    assert needed(fit.size) <= 0.75 * total < needed(fit.next_size)
    assert fit.next_size == fit.size + 8
    assert len(fit.tried) <= 5 and {fit.size, fit.next_size} <= {*fit.tried}
    assert "75% of the GPU's memory, which is JAX's memory fraction (by default)" in str(fit)


def test_a_range_that_straddles_a_limit_does_not_fit():
    def either(size):
        array = f"f32[{size}]"
        return f"""HloModule m
        same {{ ROOT x = {array} parameter(0) }}
        more {{ x = {array} parameter(0) ROOT y = {array} add(x, x) }}
        ENTRY e {{
          p = pred[] parameter(0)
          x = {array} parameter(1)
          ROOT c = {array} conditional(p, x, x), true_computation=same, false_computation=more
        }}"""

    fit = hlo_lit.largest(either, [1000, 5000, 9000], "total_flops<=6000", compiler=CPU)
    assert (fit.size, fit.next_size) == (5000, 9000)
    assert "total_flops is at most 9" in fit.miss
    assert "memory fraction" not in str(fit)


def test_the_ends_of_the_sizes():
    fit = hlo_lit.largest(negation, [4, 2], "output_bytes<=16", compiler=CPU)
    assert (fit.size, fit.next_size, fit.figures["output_bytes"]) == (4, None, 16)
    assert "a larger one may fit too" in str(fit)
    with pytest.raises(BudgetExceeded, match=r"not even 5 fits: .*output_bytes is 20"):
        hlo_lit.largest(negation, range(5, 9), "output_bytes<=16", compiler=CPU)


@pytest.mark.parametrize(
    ("figure", "compiles"),
    [
        (lambda size: 10**7 + 999 * size, 6),
        (lambda size: 3 * size**2 + size, 6),
        (lambda size: 2**18 * -(-size // 128), AT_WORST),
        (lambda size: 10**9 if size > 777 else 0, AT_WORST),
        (lambda size: Range(0, math.inf, []) if size > 777 else 0, AT_WORST),
        (lambda size: 2 ** min(size // 100, 60), AT_WORST),
    ],
    ids=["linear", "square", "stairs", "cliff", "unknown", "exponential"],
)
def test_the_search_agrees_with_trying_every_size(monkeypatch, figure, compiles):
    limit = fitting.parsed(["temp_bytes<=50000000"])[0]

    def run(check, _):
        value = figure(int(check._module))
        return FitOutcome({"temp_bytes": value}, "" if limit.holds(value) else "missed")

    monkeypatch.setattr(fitting.FitCheck, "run", run)
    monkeypatch.setattr(CPU, "_client_of", lambda _: Compiler._client_of(CPU, ADD))
    sizes = range(1, 2**16)
    fit = hlo_lit.largest(str, sizes, str(limit), compiler=CPU)
    assert fit.size == max(each for each in sizes if limit.holds(figure(each)))
    assert len(fit.tried) <= compiles


@pytest.mark.cuda
def test_a_sweep_of_targets_meshes_and_flags(monkeypatch):
    jax = pytest.importorskip("jax")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", ".5")
    lowered = []

    def step(target, mesh):
        lowered.append((target, mesh))
        split = jax.NamedSharding(jax.sharding.AbstractMesh(mesh, ("data",)), jax.P("data"))
        x = jax.ShapeDtypeStruct((2**32,), "float32", sharding=split)
        return hlo_lit.lower(jax.jit(lambda x: -abs(x), out_shardings=split), x, target=target)

    flags = [{}, {"xla_disable_hlo_passes": "priority-fusion"}]
    grid = {"target": ["a100_sxm_40", "h100_sxm"], "mesh": [(1,), (2,)], "flags": flags}
    table = hlo_lit.sweep(step, grid, columns=["output_bytes"])
    assert len(lowered) == 4
    # It needs 32 GiB, or 16 GiB of each of two. The first GPU has less than 40.
    assert [each.fits for each in table.rows[::2]] == [False, True, True, True]
    assert [each.figures["output_bytes"] for each in table.rows] == [2**34, 2**34, 2**33, 2**33] * 2
    assert table.rows[0].figures["kernels"] < table.rows[1].figures["kernels"]
    header, _, first, *_, last = str(table).split("\n")
    assert header.replace(" ", "") == "|target|mesh|flags|fits?|bytesneeded|output_bytes|whynot|"
    assert first.replace(" ", "").startswith("|a100_sxm_40|(1,)|none|no|34,359,738,")
    assert "50%" in last and "from XLA_PYTHON_CLIENT_MEM_FRACTION" in last
    with pytest.raises(UsageError, match="lowered for h100_sxm"):
        hlo_lit.sweep(lambda target: step("h100_sxm", (1,)), {"target": ["a100_sxm_40"]})


def test_a_sweep_compiles_side_by_side(monkeypatch):
    together, run = threading.Barrier(3, timeout=30), fitting.FitCheck.run
    monkeypatch.setattr(fitting.FitCheck, "run", lambda *each: (together.wait(), run(*each))[1])
    monkeypatch.setattr("hlo_lit._base.host.cores", lambda: 3)
    grid = {"platform": ["cpu"], "flags": [{}, {"xla_cpu_ftz": False}, {"xla_cpu_ftz": True}]}
    assert [each.fits for each in hlo_lit.sweep(ADD, grid).rows] == [None] * 3


def test_a_setting_that_does_not_compile_is_a_row_that_does_not_fit():
    def module(target, size):
        return negation(size)

    grid = {"target": [CPU._client.compile.target], "size": [4, "?!", 8]}
    table = hlo_lit.sweep(module, grid, "output_bytes<=16")
    assert [each.fits for each in table.rows] == [True, False, False]
    assert table.rows[1].miss and not table.rows[1].figures
    assert "but output_bytes is 32" in str(table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hlo_lit.largest(negation, range(9)), "give whole numbers from 1"),
        (lambda: hlo_lit.largest(negation, 64), "give whole numbers from 1"),
        (lambda: hlo_lit.largest(ADD, [1]), "a function from a size"),
        (lambda: hlo_lit.largest(negation, [1], compiler=CPU), "any size fits"),
        (lambda: hlo_lit.largest(negation, [1], ["copies==0"]), "is no limit"),
        (lambda: hlo_lit.largest(negation, [1], memory_fraction=75), "at most 1"),
        (lambda: hlo_lit.sweep(ADD, {}), "give a dict of lists"),
        (lambda: hlo_lit.sweep(ADD, {"target": "h100_sxm"}), "give a list of values"),
        (lambda: hlo_lit.sweep(ADD, {"flags": ["--xla_cpu_ftz"]}), "give dicts"),
        (lambda: hlo_lit.sweep(ADD, {"targets": ["b200"]}), "did you mean target"),
        (lambda: hlo_lit.sweep(ADD, {"target": ["b200"]}, columns=["flop"]), "no key 'flop'"),
        (lambda: hlo_lit.sweep(ADD, {"target": ["b200"]}, jobs=0), "a count from 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_arguments_that_are_not_ours_are_refused_before_anything_is_lowered():
    with pytest.raises(hlo_lit.UsageError, match=r"no argument target; .*hlo_lit\.lower"):
        hlo_lit.largest(pytest.fail, [1], "copies==0", target="b200")
    with pytest.raises(hlo_lit.UsageError, match=r"no argument max_trip_cont.*max_trip_count"):
        hlo_lit.sweep(pytest.fail, {"reason": ["lowered"]}, max_trip_cont=1)
    with pytest.raises(hlo_lit.UsageError, match="compiler is 'gpu'"):
        hlo_lit.largest(pytest.fail, [1], "copies==0", compiler="gpu")
