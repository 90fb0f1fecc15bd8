"""A missed limit says what makes up its figure, and where in the user's Python that comes from."""

import inspect
import re
import warnings

import jax
import jax.numpy as jnp
import pytest
from helpers import ADD, error_of, output_of
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import hlo_lit
from hlo_lit._request import budget

Array = jax.ShapeDtypeStruct
CACHE, ROW, AT = Array((512, 256), "float32"), Array((1, 256), "float32"), Array((), "int32")

RESHARDED = """\
HloModule m, num_partitions=12
ENTRY e {
  x = f32[60,60] parameter(0), sharding={devices=[3,4]<=[12]}
  ROOT y = f32[60,60] copy(x), sharding={devices=[2,6]<=[4,3]T(1,0)}
}
"""


def place_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_explanations.py:{first + next(i for i, e in enumerate(lines) if text in e)}"


def miss(hlo, function, *arguments, **options):
    with pytest.raises(hlo_lit.BudgetExceeded) as raised:
        hlo.expect(function, *arguments, **options)
    return str(raised.value)


def test_a_cache_that_is_copied_names_the_update_and_the_late_read(hlo, platform):
    def decode(cache, row, at):
        updated = lax.dynamic_update_slice(cache, row, (at, 0))
        scores = jnp.tanh(updated @ row.T)
        return updated, scores.T @ cache

    step = jax.jit(decode, donate_argnums=0)
    message = miss(hlo, step, CACHE, ROW, AT, platform=platform, limits="total_copy_bytes<1KiB")
    assert re.search(r"The largest copies:\n +512.0 KiB +f32\[512,256\] +%", message)
    assert place_of(decode, "dynamic_update_slice") in message
    assert place_of(decode, "scores.T @ cache") in message


def test_the_buffers_at_the_peak_add_up_to_it_and_name_their_lines(hlo):
    def outer(x):
        wide = x[:, None] * x
        return lax.top_k(wide, 2)[0]

    message = miss(hlo, outer, Array((1024,), "float32"), platform="cpu", limits="peak_bytes<1MiB")
    first = message.split("alive at the peak:\n")[1].split("\n")[0].split()
    assert first[:3] == ["4.0", "MiB", "f32[1024,1024]"]
    assert first[4].endswith(place_of(outer, "wide =")) and first[5] == "jit(outer)/mul"


def test_a_collective_is_listed_with_its_rounds(hlo):
    mesh = AbstractMesh((4,), ("d",), (AxisType.Auto,))

    def rounds(x):
        return lax.fori_loop(0, 7, lambda _, x: jnp.sin(lax.psum(x, "d")), x)

    mapped = jax.shard_map(rounds, mesh=mesh, in_specs=P("d"), out_specs=P("d"), check_vma=False)
    x = Array((1024,), "float32", sharding=NamedSharding(mesh, P("d")))
    message = miss(hlo, mapped, x, platform="cpu", limits="total_all_reduce_count<=1")
    assert re.search(rf"1.0 KiB +x 7 +f32\[256\].*{place_of(rounds, 'psum')} .*psum", message)


def test_a_long_running_sum_has_its_line_though_xla_drops_its_metadata(hlo, hlo_opt):
    def step(x):
        wave = jnp.sin(x)
        sums = jnp.cumsum(wave, axis=1)
        return jnp.cos(sums)

    def places(told):
        rows = (each for each in told.split("\n") if re.search(r"%\S*reduce.window", each))
        return {"".join(re.findall(r"test_explanations.py:\d+", each)) for each in rows}

    x = Array((8, 4096), "float32")
    module = jax.jit(step).lower(x).as_text("hlo", debug_info=True)
    told = output_of(hlo_opt("-", "--platform=cpu", "--explain=fusions", stdin=module))
    assert places(told) == {place_of(step, "cumsum")}
    # A miss has not followed the passes, and must not give the line of a neighbour.
    assert places(miss(hlo, step, x, platform="cpu", limits="total_flops<1")) == {""}


def test_a_lost_donation_names_the_argument(hlo):
    step = jax.jit(lambda kept, lost: (kept + 1, lost + 1), donate_argnums=0)
    message = miss(hlo, step, CACHE, ROW, platform="cpu", limits="alias_bytes>512KiB")
    assert re.search(r"no result reuses:\n +1.0 KiB +f32\[1,256\] .* lost$", message)


def test_an_involuntary_rematerialization_is_counted_and_shown(platform):
    with warnings.catch_warnings(record=True, action="always") as said:
        compiler = hlo_lit.Compiler(platform)
        assert compiler.stats(ADD)["involuntary_remats"] == 0
        assert compiler.stats(RESHARDED)["involuntary_remats"] == 1
        with pytest.raises(hlo_lit.BudgetExceeded, match=r"(?s)is 1\n.*f32\[20,15\].*sharding"):
            compiler.stats(RESHARDED, "involuntary_remats==0")
    assert sum("Involuntary full" in str(each.message) for each in said) == 1


def test_rematerializations_are_unknown_where_xla_is_kept_from_telling(hlo_opt):
    options = ("--platform=cpu", "--minloglevel=3", "--expect=involuntary_remats==0")
    assert "is unknown" in error_of(hlo_opt("-", *options, stdin=RESHARDED))


@pytest.mark.cuda
def test_every_key_can_be_explained(hlo_opt):
    text = "\n// -----\n".join([ADD] * 2)
    report = output_of(hlo_opt("-", "--split-input-file", "--explain=output_bytes", stdin=text))
    assert len(re.findall(r"output_bytes: 16\nThe largest outputs:\n +16 B +f32\[4\]", report)) == 2
    limits = [f"{key}<-1" for key in budget.ALL_KEYS]
    with pytest.raises(hlo_lit.BudgetExceeded) as raised:
        hlo_lit.Compiler("cuda").stats(ADD, *limits)
    assert str(raised.value).count("expected ") == len(limits)
    assert re.search(r"use the most:\n +\d+ registers +f32\[4\]", str(raised.value))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--explain=temp_byte"], "did you mean temp_bytes"),
        (["--explain=copies", "--passes=dce"], "describes a whole compile"),
        (["--explain=estimated_ns"], "needs --platform=cuda"),
    ],
)
def test_what_cannot_be_explained_is_refused(hlo_opt, add_file, options, message):
    assert message in error_of(hlo_opt(add_file, "--platform=cpu", *options))
