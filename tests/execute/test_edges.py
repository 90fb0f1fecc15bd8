"""Arguments at the edges find what others miss, and what XLA leaves open never differs."""

import itertools
import random

import numpy
import pytest
from helpers import ADD, DOUBLE_NEGATION, REPORTS
from verdicts import entry, judged

from hlo_lit import Error
from hlo_lit._execute import open_results

COMBINERS = """
last { a = s32[] parameter(0)
  ROOT b = s32[] parameter(1) }
plus { ROOT c = s32[] add(s32[] parameter(0), s32[] parameter(1)) }
most { ROOT c = f32[] maximum(f32[] parameter(0), f32[] parameter(1)) }
less { ROOT c = f32[] minimum(f32[] parameter(0), f32[] parameter(1)) }
larger { a = s32[] parameter(0)
  b = s32[] parameter(1)
  first = pred[] compare(a, b), direction=GT
  ROOT c = s32[] select(first, a, b) }
by_key { ROOT c = pred[] compare(s32[] parameter(0), s32[] parameter(1)), direction=LT
  i = s32[] parameter(2)
  j = s32[] parameter(3) }
"""

SCATTER = """base = s32[4] parameter(0)
  places = s32[4,1] parameter(1)
  values = s32[4] parameter(2)
  {}ROOT out = s32[4] scatter(base, {}), update_window_dims={{}}, inserted_window_dims={{0}},
    scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=last"""
TURNED = (
    "p = s32[4,1] reverse(places), dimensions={0}\nv = s32[4] reverse(values), dimensions={0}\n"
)
SORT = """keys = s32[64] parameter(0)
  values = s32[64] parameter(1)
  k = s32[64] {0}(keys){1}
  v = s32[64] {0}(values){1}
  ROOT out = (s32[64], s32[64]) sort(k, v), dimensions={{0}}, to_apply=by_key{2}"""
SUM = """ROOT y = s32[] reduce(s32[4] parameter(0), s32[] constant({})), dimensions={{0}},
  to_apply=plus"""
LARGEST = """ROOT y = s32[4] reduce(s32[4,1] parameter(0), s32[] constant({})), dimensions={{1}},
  to_apply=larger"""
WINDOWS = """ROOT y = s32[4] reduce-window(s32[4] parameter(0), s32[] constant({})),
  window={{size=1}}, to_apply=larger"""
QUOTIENT = "ROOT y = s32[4] {}(s32[4] parameter(0), s32[4] constant({{0, 0, 0, 0}}))"


def verdict(before, after, **request):
    run = judged(entry(before, COMBINERS), after=entry(after, COMBINERS), **request)
    return run.verdict, run.report["values"]


def test_starts_out_of_range_find_two_slices_that_were_merged():
    merged = """data = s32[18] parameter(0)
      start = s32[] add(s32[] parameter(1), s32[] parameter(2))
      ROOT narrow = s32[4] dynamic-slice(data, start), dynamic_slice_sizes={4}"""
    report = REPORTS / "nested-dynamic-slice.hlo"
    found = judged(report, after=entry(merged)).report
    assert found["values"] == "outside"
    # The arguments that it shows are enough to see the fault again, and NumPy agrees.
    given = {int(number): text for number, text in found["arguments"].items()}
    data, first, second = (numpy.array(given[at].split(","), int) for at in range(3))
    right = data[first[0].clip(0, 9) :][second[0].clip(0, 5) :][:4]
    example = judged(report, after=entry(merged), given=given).report["results"][0]["examples"][0]
    assert int(example["expected"]) == right[example["at"][0]]
    assert judged(report, "--passes=dce").report["edges"] == ["outside", "ties", "extremes"]


def test_a_large_module_gets_the_draws_at_the_edges():
    body = """x = f32[1100,1000] broadcast(f32[1000] parameter(0)), dimensions={{1}}
      start = s32[] {}(s32[] parameter(1), s32[] constant(1099))
      ROOT y = f32[1,1000] dynamic-slice(x, start, start), dynamic_slice_sizes={{1,1000}}"""
    run = judged(entry(body.format("minimum")), after=entry(body.format("maximum")))
    assert run.report["edges"] == ["outside", "ties", "extremes"]


@pytest.mark.parametrize(("flushes", "said"), [("true", "agrees"), ("false", "differs")])
def test_denormals_count_where_the_flags_keep_them(flushes, said):
    x = "x = f32[64] parameter(0)\n"
    flushed = """least = f32[64] broadcast(f32[] constant(1e-38))
      is_tiny = pred[64] compare(f32[64] abs(x), least), direction=LT
      ROOT y = f32[64] select(is_tiny, f32[64] broadcast(f32[] constant(0)), x)"""
    before, flag = entry(f"{x}ROOT y = f32[64] copy(x)"), f"--xla_cpu_ftz={flushes}"
    for given in ({}, {0: "1e-40"}):
        assert judged(before, flag, after=entry(x + flushed), given=given).verdict == said


def test_a_nan_is_shown_as_a_nan():
    body = "x = f32[4] parameter(0)\nROOT y = f32[4] {}(x)"
    run = judged(entry(body.format("abs")), after=entry(body.format("sqrt")), given={0: "1,-1"})
    assert run.failure().message.endswith("2 of 4 elements differ; largest error nan")


@pytest.mark.cuda
def test_the_groups_of_a_ragged_dot_fit_its_rows():
    body = """ROOT y = f32[16,4] ragged-dot(f32[16,8] parameter(0), f32[3,8,4] parameter(1),
      s32[3] parameter(2)), lhs_contracting_dims={1}, rhs_contracting_dims={1},
      lhs_ragged_dims={0}, rhs_group_dims={0}"""
    run = judged(entry(body), "--platform=cuda", "--target=h100_sxm")
    assert (run.verdict, run.report["edges"]) == ("agrees", ["outside", "ties", "extremes"])
    zeros = "ROOT y = f32[16,4] broadcast(f32[] constant(0))"
    given = "a = f32[16,8] parameter(0)\nb = f32[3,8,4] parameter(1)\nc = s32[3] parameter(2)\n"
    found = judged(entry(body), after=entry(given + zeros)).report
    sizes = list(map(int, found["arguments"]["2"].split(",")))
    assert (found["results"][0]["wrong"], sum(sizes)) == (64, 16) and min(sizes) >= 0


def test_ties_find_a_comparison_that_became_strict():
    body = "ROOT y = pred[64] compare(f32[64] parameter(0), f32[64] parameter(1)), direction={}"
    assert verdict(body.format("GE"), body.format("GT")) == ("differs", "ties")
    assert verdict(body.format("GE"), body.format("GT"), values="signed") == ("agrees", "signed")


def test_extremes_find_a_maximum_that_starts_too_high():
    body = """ROOT y = f32[64] reduce(f32[64,1] parameter(0), f32[] constant({})),
      dimensions={{1}}, to_apply=most"""
    assert verdict(body.format("-inf"), body.format("-1e30")) == ("differs", "extremes")


def test_an_overflow_that_depends_on_the_order_is_not_judged():
    x = "x = f32[64] parameter(0)\n"
    doubled = f"{x}ROOT y = f32[64] subtract(f32[64] add(x, x), x)"
    assert verdict(doubled, f"{x}ROOT y = f32[64] copy(x)") == ("agrees", "signed")


def test_an_overflow_in_a_sum_over_devices_is_not_judged():
    def total(first, second):
        body = f"""p = f32[64] parameter(0)
          x = f32[64] all-reduce(p), replica_groups={first}, to_apply=sum
          ROOT y = f32[64] all-reduce(x), replica_groups={second}, to_apply=sum"""
        plus = "sum { ROOT c = f32[] add(f32[] parameter(0), f32[] parameter(1)) }"
        return entry(body, plus, ", replica_count=4")

    rows, columns = "{{0,1},{2,3}}", "{{0,2},{1,3}}"
    assert judged(total(rows, columns), after=total(columns, rows)).verdict == "agrees"


def test_rounding_is_allowed_for_where_no_argument_is_a_float():
    """41 times the f32 nearest to 1/41 is just under 1."""
    body = """x = f32[64] convert(s32[64] parameter(0))
      ROOT y = f32[64] floor(f32[64] {}(x, f32[64] broadcast(f32[] constant({}))))"""
    before, after = body.format("divide", 41), body.format("multiply", 1 / 41)
    assert verdict(before, after, given={0: "42,50,60,70"})[0] == "agrees"
    with pytest.raises(Error, match="hang on rounding"):
        verdict(before, after, given={0: "41,50,60,70"})


@pytest.mark.parametrize(
    ("before", "after", "given"),
    [
        (
            SCATTER.format("", "places, values"),
            SCATTER.format(TURNED, "p, v"),
            {1: "0,0,1,2", 2: "1,2,3,4"},
        ),
        (SORT.format("copy", "", ""), SORT.format("reverse", ", dimensions={0}", ""), {}),
        (SUM.format(1), SUM.format(2), {}),
        (LARGEST.format(100), LARGEST.format(200), {}),
        (WINDOWS.format(100), WINDOWS.format(200), {}),
        (QUOTIENT.format("divide"), QUOTIENT.format("multiply"), {}),
    ],
    ids=["collision", "unstable sort", "sum from 1", "own reducer", "own window", "division by 0"],
)
def test_an_open_result_has_no_answer(before, after, given):
    with pytest.raises(Error, match="the results are left open"):
        verdict(before, after, given=given)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (
            """k = s32[2,1,2] parameter(1)
        ROOT y = s32[1,1,2] convolution(x, k), window={size=2}, dim_labels=b0f_0io->b0f,
          feature_group_count=2""",
            "agrees: m.hlo",
        ),
        (
            """most = s32[] constant(1000)
        ROOT y = s32[2,2] reduce(x, most), dimensions={0}, to_apply=larger""",
            "are left open",
        ),
    ],
    ids=["convolution that overflows", "maximum from no identity"],
)
def test_what_the_evaluator_settles_in_its_own_way_never_differs(hlo_lit, tmp_path, body, said):
    larger = "larger { a = s32[] parameter(0)\n b = s32[] parameter(1)\n c = s32[] maximum(a, b) }"
    (tmp_path / "m.hlo").write_text(f"{larger}\nENTRY e {{ x = s32[1,2,2] parameter(0)\n{body} }}")
    done = hlo_lit("run", "m.hlo")
    assert said in done.stdout + done.stderr


def test_a_huge_unsigned_index_is_past_the_end():
    body = """x = s32[3] parameter(0)
      i = u64[] parameter(1)
      new = s32[1] constant({9})
      a = s32[1] dynamic-slice(x, i), dynamic_slice_sizes={1}
      b = s32[3] dynamic-update-slice(x, new, i)
      c = s32[1] gather(x, i), offset_dims={0}, collapsed_slice_dims={}, start_index_map={0},
        index_vector_dim=0, slice_sizes={1}
      d = s32[3] scatter(x, i, new), update_window_dims={0}, inserted_window_dims={},
        scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=last
      ROOT t = tuple(a, b, c, d)"""
    right = """x = s32[3] parameter(0)
      i = u64[] parameter(1)
      end = s32[1] constant({3})
      ROOT t = tuple(end, s32[3] constant({1, 2, 9}), end, x)"""
    given = {0: "1,2,3", 1: str(2**64 - 1)}
    assert verdict(body, right, given=given)[0] == "agrees"


def test_the_same_instructions_are_judged_where_their_result_is_settled():
    plain = SCATTER.format("", "places, values")
    assert verdict(plain, SCATTER.format(TURNED, "p, v"))[0] == "agrees"
    assert verdict(plain, SCATTER.format(TURNED, "p, values"))[0] == "differs"
    stable = ", is_stable=true"
    turned = SORT.format("reverse", ", dimensions={0}", stable)
    assert verdict(SORT.format("copy", "", stable), turned)[0] == "differs"
    assert verdict(SUM.format(0), SUM.format(2))[0] == "differs"
    for each in (LARGEST, WINDOWS):
        assert verdict(each.format(-(2**31)), each.format(200))[0] == "differs"


def test_the_least_of_a_nan_and_a_number_is_open_between_devices_too():
    least = "ROOT y = f32[2] all-reduce(f32[2] parameter(0)), to_apply=less"
    before, after = (
        entry(each, COMBINERS, ", replica_count=2")
        for each in (least, "x = f32[2] parameter(0)\nROOT y = f32[2] constant({1, 1})")
    )
    with pytest.raises(Error, match="the results are left open"):
        judged(before, after=after, given={0: "nan,1"})
    assert judged(before, after=after, given={0: "2,1"}).verdict == "differs"


def test_the_least_of_a_nan_and_a_number_is_open_in_a_scatter():
    least = """ROOT y = f32[1] scatter(f32[1] parameter(0), s32[] constant(0),
      f32[1] constant({1})), update_window_dims={0}, inserted_window_dims={},
      scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=less"""
    one = "x = f32[1] parameter(0)\nROOT y = f32[1] constant({1})"
    with pytest.raises(Error, match="the results are left open"):
        verdict(least, one, given={0: "nan"})
    assert verdict(least, one, given={0: "0"})[0] == "differs"


def test_a_scatters_destinations_are_those_of_numpys_indexing():
    class Numbers:
        update_window_dims, inserted_window_dims, index_vector_dim = (1,), (0,), 1
        scatter_dims_to_operand_dims = (1, 0)
        input_batching_dims = scatter_indices_batching_dims = ()

    choose = random.Random(0)
    for _ in range(50):
        rows, columns, count, width = (choose.randint(1, 5) for _ in range(4))
        vectors = numpy.array([[choose.randint(-2, 6) for _ in "cr"] for _ in range(count)])
        got = open_results._destinations(Numbers, (rows, columns), vectors, (count, width))
        places = dict(zip(numpy.ndindex(rows, columns), itertools.count()))
        assert got.tolist() == [
            [places.get((row, column + at), -1) for at in range(width)] for column, row in vectors
        ]


def test_an_infinity_from_the_users_argument_can_be_pinned(hlo_lit):
    # Releases before 0.11.1 cancel the two functions.
    kept = "--xla_disable_hlo_passes=algsimp"
    done = hlo_lit("run", REPORTS / "log-exp-overflow.hlo", "--argument", "0=89", "--", kept)
    assert (done.returncode, done.stderr) == (0, "")
    dropped = entry("ROOT x = f32[1] parameter(0)")
    run = judged(REPORTS / "log-exp-overflow.hlo", after=dropped, given={0: "89"})
    assert run.report["results"][0]["examples"] == [{"at": [0], "got": "89.0", "expected": "inf"}]


@pytest.mark.parametrize(
    ("text", "message"), [("1,2,3", "3 values cannot fill a f32"), ("1,,2,3", "give f32 numbers")]
)
def test_a_list_that_does_not_fit_is_refused(text, message):
    with pytest.raises(Error, match=message):
        judged(ADD, given={0: text})


def test_each_section_of_a_split_file_is_run(hlo_lit, tmp_path):
    (tmp_path / "two.hlo").write_text(f"{ADD}// -----\n{DOUBLE_NEGATION}")
    done = hlo_lit("run", "two.hlo", "--", "--split-input-file")
    assert done.returncode == 0 and done.stdout.count("\nagrees: two.hlo:") == 2


def test_the_options_of_run_need_their_condition(hlo_lit, add_file):
    done = hlo_lit("blame", add_file, "--crash", "--seed=3")
    assert done.returncode == 1 and "--seed=3 goes with --wrong-result" in done.stderr
