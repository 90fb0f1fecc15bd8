"""XLA may keep more bits than a type has, and a narrow type excuses only what is rounded to it."""

import pytest
from verdicts import entry, judged

from hlo_lit import Error

PLUS = "plus { ROOT c = bf16[] add(bf16[] parameter(0), bf16[] parameter(1)) }"
RUNNING_SUM = """ROOT y = bf16[1024] reduce-window(bf16[1024] parameter(0), bf16[] constant(0)),
  window={size=1024 pad=1023_0}, to_apply=plus"""
ROUND_TRIP = """x = {0}[64] parameter(0)
  ROOT y = pred[64] compare({0}[64] convert({1}[64] convert(x)), x), direction=EQ"""
ALL_TRUE = "x = {}[64] parameter(0)\nROOT y = pred[64] broadcast(pred[] constant(true))"


def test_a_long_sum_may_be_exact_and_may_not_be_anything():
    """Rounded at each step, a sum of ones stops at 256."""
    before = entry(RUNNING_SUM, PLUS)
    counted = """x = bf16[1024] parameter(0)
      i = f32[1024] iota(), iota_dimension=0
      ROOT y = bf16[1024] convert(f32[1024] add(i, f32[1024] broadcast(f32[] constant({}))))"""
    assert judged(before, given={0: "1"}).verdict == "agrees"
    assert judged(before, after=entry(counted.format(1)), given={0: "1"}).verdict == "agrees"
    assert judged(before, after=entry(counted.format(5000)), given={0: "1"}).verdict == "differs"


@pytest.mark.parametrize(("wide", "narrow"), [("f32", "bf16"), ("f32", "f8e4m3fn"), ("f64", "f32")])
def test_a_round_trip_through_a_narrow_type_may_be_left_out(wide, narrow):
    before, after = entry(ROUND_TRIP.format(wide, narrow)), entry(ALL_TRUE.format(wide))
    assert judged(before, after=after).verdict == "agrees"


def test_without_excess_precision_a_round_trip_must_stay():
    before, after = entry(ROUND_TRIP.format("f32", "bf16")), entry(ALL_TRUE.format("f32"))
    assert judged(before, "--xla_allow_excess_precision=false", after=after).verdict == "differs"


def test_a_sum_that_cancels_may_have_the_error_of_its_partial_sums():
    """Each of four devices sums its quarter in f16. On this seed one sum is off by nine steps."""
    body = """x = f16[3,5,64] parameter(0), sharding={devices=[1,1,4]<=[4]}
      sums = f16[3,5] reduce(x, f16[] constant(0)), dimensions={2}, to_apply=plus
      ROOT y = f16[5,5] pad(sums, f16[] constant(0.1)), padding=-1_3x0_0"""
    assert judged(entry(body, PLUS.replace("bf16", "f16"))).verdict == "agrees"


def test_noise_does_not_hide_a_softmax_that_is_a_tenth_off():
    body = """e = bf16[64,8] exponential(bf16[64,8] parameter(0))
      sums = bf16[64] reduce(e, bf16[] constant(0)), dimensions={{1}}, to_apply=plus
      more = bf16[64] add(sums, bf16[64] broadcast(bf16[] constant({})))
      spread = bf16[64,8] broadcast(more), dimensions={{0}}
      ROOT y = bf16[64,8] divide(e, spread)"""
    before, after = (entry(body.format(each), PLUS) for each in (0, 1.25))
    assert judged(before, after=after).verdict == "differs"


def test_a_loop_that_only_rounding_ends_has_no_answer():
    callees = """more { ROOT e = bf16[] add(bf16[] parameter(0), bf16[] constant(1)) }
      moves { e = bf16[] parameter(0)
        ROOT c = pred[] compare(bf16[] add(e, bf16[] constant(1)), e), direction=NE }"""
    body = (
        "e = bf16[] while(bf16[] parameter(0)), condition=moves, body=more\nROOT y = bf16[] {}(e)"
    )
    before, after = (entry(body.format(each), callees) for each in ("abs", "negate"))
    with pytest.raises(Error, match="hang on rounding"):
        judged(before, after=after, values="positive")


def test_errors_that_cancel_on_one_side_are_not_held_against_the_other():
    body = """x = f32[64] parameter(0)
      third = f32[64] {}(x, f32[64] broadcast(f32[] constant({})))
      ROOT y = f32[64] subtract(f32[64] multiply(third, f32[64] broadcast(f32[] constant(3))), x)"""
    before = entry(body.format("divide", 3))
    with pytest.raises(Error, match="hang on rounding"):
        judged(before, after=entry(body.format("multiply", 1 / 3)))
    assert judged(before, after=entry(body.format("multiply", 0.3334))).verdict == "differs"


def test_excess_precision_may_be_kept_on_one_path_alone():
    body = """x = f32[64] parameter(0)
      narrow = bf16[64] convert(x)
      wide = f32[64] convert(bf16[64] opt-barrier(narrow))
      ROOT y = f32[64] subtract(wide, {})"""
    before, after = entry(body.format("f32[64] convert(narrow)")), entry(body.format("x"))
    with pytest.raises(Error, match="hang on rounding"):
        judged(before, after=after)
    assert judged(before, "--xla_allow_excess_precision=false", after=after).verdict == "differs"


def test_a_narrow_type_behind_a_predicate_does_not_widen_the_tolerance():
    body = """x = f32[64] parameter(0)
      b = bf16[64] parameter(1)
      mask = pred[64] compare(bf16[64] add(b, b), b), direction=GT
      scaled = f32[64] multiply(x, f32[64] broadcast(f32[] constant({})))
      ROOT y = f32[64] select(mask, x, scaled)"""
    before, after = (entry(body.format(each)) for each in (1, 1.02))
    assert judged(before, after=after, given={0: "1"}).verdict == "differs"


def test_bits_are_read_in_their_own_type():
    body = """x = bf16[64] parameter(0)
      bits = u16[64] bitcast-convert(bf16[64] add(x, x))
      ROOT y = bf16[64] {}(bf16[64] bitcast-convert(bits))"""
    assert (
        judged(entry(body.format("sine")), after=entry(body.format("cosine"))).verdict == "differs"
    )


def test_an_argument_that_is_only_widened_does_not_widen_the_tolerance():
    body = """x = f32[64] convert(bf16[64] parameter(0))
      ROOT y = f32[64] multiply(x, f32[64] broadcast(f32[] constant({})))"""
    assert judged(entry(body.format(1)), after=entry(body.format(1.01))).verdict == "differs"


def test_rounding_is_allowed_for_after_a_widened_argument():
    """20.5 times the f32 nearest to 1/20.5 is just under 1."""
    body = """x = f32[64] convert(bf16[64] parameter(0))
      ROOT y = f32[64] floor(f32[64] {}(x, f32[64] broadcast(f32[] constant({}))))"""
    before, after = body.format("divide", 20.5), body.format("multiply", 1 / 20.5)
    with pytest.raises(Error, match="hang on rounding"):
        judged(entry(before), after=entry(after), given={0: "20.5,50,60,70"})


def test_a_small_term_from_a_narrow_type_leaves_the_rest_exact():
    body = """g = f32[64] convert(bf16[64] {}(bf16[64] parameter(0)))
      step = f32[64] multiply(g, f32[64] broadcast(f32[] constant(0.01)))
      ROOT y = f32[64] subtract(f32[64] parameter(1), step)"""
    before, after = (entry(body.format(each)) for each in ("tanh", "sine"))
    assert judged(before, after=after, values="signed").verdict == "differs"


def test_whole_numbers_find_one_term_that_a_narrow_sum_has_lost():
    body = """x = bf16[8,256] slice(bf16[8,257] parameter(0)), slice={{[0:8],[{}]}}
      ROOT y = bf16[8] reduce(x, bf16[] constant(0)), dimensions={{1}}, to_apply=plus"""
    before, after = (entry(body.format(each), PLUS) for each in ("0:256", "1:257"))
    run = judged(before, after=after)
    assert (run.verdict, run.report["values"]) == ("differs", "ties")


@pytest.mark.parametrize(
    ("kind", "right", "near", "wrong"),
    [
        ("f32", "1e-9, -1e30, inf", "1.0000001e-9, -1e30, inf", "1.00001e-9, -1e30, inf"),
        ("f32", "1.5, -1e30, inf", "1.5, -1.0000001e30, inf", "1.5, -1e30, -inf"),
        ("s64", f"{2**62}, 0, 0", f"{2**62}, 0, 0", f"{2**62 + 1}, 0, 0"),
    ],
)
def test_each_element_has_a_bound_of_its_own(kind, right, near, wrong):
    body = "ROOT y = @ multiply(@ constant({{{}}}), @ constant({{1, 1, 1}}))"
    body = body.replace("@", f"{kind}[3]")
    before = entry(body.format(right))
    assert judged(before, after=entry(body.format(near))).verdict == "agrees"
    assert judged(before, after=entry(body.format(wrong))).verdict == "differs"


def test_reduced_precision_may_keep_a_denormal_unless_it_has_fewer_exponent_bits():
    body = (
        "ROOT y = f16[4] reduce-precision(f16[4] parameter(0)), exponent_bits={}, mantissa_bits=10"
    )
    kept, given = entry("ROOT y = f16[4] copy(f16[4] parameter(0))"), {0: "3e-5"}
    assert judged(entry(body.format(4)), after=kept, given=given).verdict == "differs"
    before = entry(body.format(5))
    assert judged(before, "--xla_cpu_ftz=false", after=kept, values="extremes").verdict == "agrees"


def test_an_infinite_complex_number_may_have_any_other_part():
    body = "x = c64[2] parameter(0)\nROOT y = c64[2] constant({{(inf, {}), ({}, 0)}})"
    before = entry(body.format("nan", 1))
    assert judged(before, after=entry(body.format("inf", 1))).verdict == "agrees"
    assert judged(before, after=entry(body.format("inf", "inf"))).verdict == "differs"


def test_a_product_may_overflow_before_it_meets_its_zero():
    times = PLUS.replace("add", "multiply")
    body = """x = bf16[2] parameter(0)
      factors = bf16[3] constant({{0, {0}, {0}}})
      product = bf16[] reduce(factors, bf16[] constant(1)), dimensions={{0}}, to_apply=plus
      ROOT y = bf16[3] pad(x, product), padding=0_1"""
    after = entry(
        "x = bf16[2] parameter(0)\nROOT y = bf16[3] pad(x, bf16[] constant(nan)), padding=0_1"
    )
    assert judged(entry(body.format("1e3"), times), after=after).verdict == "differs"
    with pytest.raises(Error, match="no answer"):
        judged(entry(body.format("1e30"), times), after=after)


def test_the_evaluators_own_cancellation_in_an_arcsine_is_no_difference():
    """The real part is 0.6435. Some releases evaluate it as 0.6557."""
    before, given = entry("ROOT y = c64[] asin(c64[] parameter(0))"), {0: "300+400j"}
    between = entry("x = c64[] parameter(0)\nROOT y = c64[] constant((0.65, 6.9077554))")
    with pytest.raises(Error, match="hang on rounding"):
        judged(before, after=between, given=given)


def test_a_value_that_may_be_negative_is_open_in_a_type_with_no_sign():
    """Without its rounding to f16, the number is not zero, and becomes a NaN."""
    body = "x = f32[] parameter(0)\nROOT y = f8e8m0fnu[] convert({})"
    tiny = "f32[] add(f32[] convert(f16[] convert(x)), f32[] constant(1e-12))"
    after = entry(body.format("x"))
    assert judged(entry(body.format(tiny)), after=after, given={0: "4"}).verdict == "agrees"
    with pytest.raises(Error, match="no answer"):
        judged(entry(body.format(tiny)), after=after, given={0: "-1e-10"})


@pytest.mark.parametrize(
    ("type_", "x", "verdict"),
    [("f16", -14, "agrees"), ("f16", -11, "differs"), ("f32", -14, "differs")],
)
def test_a_logistic_may_be_zero_only_where_its_exponential_overflows(type_, x, verdict):
    """StableHLO defines it as 1 / (1 + exp(-x)), and exp(14) is too large for f16."""
    body = f"x = {type_}[3] parameter(0)\nROOT y = {type_}[3] "
    before, after = entry(f"{body}logistic(x)"), entry(f"{body}constant({{0, 0.5, 0.5}})")
    assert judged(before, after=after, given={0: f"{x},0,0"}).verdict == verdict


def test_a_sum_that_is_rounded_past_the_greatest_value_is_no_difference():
    """This type ends at 30, and then has only NaN. Some sums of 30 get there in another order."""
    module = """
        sum { ROOT s = T[] add(T[] parameter(0), T[] parameter(1)) }
        ENTRY main {
          x = T[64,2,16] parameter(0)
          zero = T[] constant(0)
          rows = T[64,2,16] reduce-window(x, zero), window={size=1x1x24 pad=0_0x0_0x0_23},
              to_apply=sum
          ROOT y = T[32,2,16] reduce-window(rows, zero),
              window={size=3x1x2 stride=2x1x1 pad=1_0x0_0x2_-1}, to_apply=sum
        }"""
    with pytest.raises(Error, match="hang on rounding"):
        judged(module.replace("T[", "f8e4m3b11fnuz["), values="ties")
