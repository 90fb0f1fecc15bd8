"""hlo-lit run: what it calls right, wrong and unknown."""

import json
import re
import signal
from pathlib import Path

import pytest
from helpers import ADD, CRASH_FLAGS, DOUBLE_NEGATION

# Tuples, a token, layouts, donation, a constant, a loop, and types narrower than a byte.
SIGNATURE = """
HloModule m, input_output_alias={ {0}: (1, {}, may-alias) }
more { s = (s32[], f32[3,5]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  n = s32[] constant(3)
  ROOT c = pred[] compare(i, n), direction=LT }
step { s = (s32[], f32[3,5]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  x = f32[3,5] get-tuple-element(s), index=1
  one = s32[] constant(1)
  j = s32[] add(i, one)
  y = f32[3,5] cosine(x)
  ROOT t = (s32[], f32[3,5]) tuple(j, y) }
ENTRY main {
  pair = (f32[3,5]{0,1}, (s4[7], c64[2]), token[]) parameter(0)
  donated = f32[3,5] parameter(1)
  small = f8e4m3fn[6] parameter(2)
  flags = pred[6] parameter(3)
  columns = f32[3,5]{0,1} get-tuple-element(pair), index=0
  inner = (s4[7], c64[2]) get-tuple-element(pair), index=1
  order = token[] get-tuple-element(pair), index=2
  nibbles = s4[7] get-tuple-element(inner), index=0
  z = c64[2] get-tuple-element(inner), index=1
  sum = f32[3,5] add(columns, donated)
  zero = s32[] constant(0)
  start = (s32[], f32[3,5]) tuple(zero, sum)
  loop = (s32[], f32[3,5]) while(start), condition=more, body=step
  flipped = s4[7] reverse(nibbles), dimensions={0}
  wide = s32[7] convert(nibbles)
  square = c64[2] multiply(z, z)
  table = f8e4m3fn[6] constant({1, 2, 3, 4, 5, 6})
  chosen = f8e4m3fn[6] select(flags, small, table)
  turned = f32[3,5]{0,1} negate(donated)
  ROOT all = (f32[3,5], (s32[], f32[3,5]), s4[7], s32[7], c64[2], f8e4m3fn[6], f32[3,5]{0,1},
    token[]) tuple(sum, loop, flipped, wide, square, chosen, turned, order)
}
"""

# With fast math XLA cancels the two, so the rounding in which a tiny x is lost never happens.
CANCELLED = """
HloModule m
ENTRY main {
  x = f32[64] parameter(0)
  up = f32[64] exponential(x)
  ROOT down = f32[64] log(up)
}
"""
FAST = ("--argument=0=1e-9", "--", "--xla_cpu_enable_fast_math")


def unary(opcode, shape="f32[64]"):
    return f"HloModule m\nENTRY e {{\n x = {shape} parameter(0)\n ROOT y = {shape} {opcode}\n}}"


@pytest.fixture
def hlo_run(run):
    return lambda module, *arguments: run("hlo-lit", "run", "-", *arguments, stdin=module)


def test_every_kind_of_argument_and_result_is_passed(hlo_run):
    done = hlo_run(SIGNATURE, "--json", "--repeat=2")
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert report["verdict"] == "agrees" and report["seconds"] > 0
    indices = [each["index"] for each in report["results"]]
    assert indices == [[0], [1, 0], [1, 1], [2], [3], [4], [5], [6]]


def test_a_module_may_have_the_names_that_the_reference_gives_to_what_it_adds(hlo_run):
    done = hlo_run(unary("negate(x)").replace("ROOT y", "ROOT reference_1"))
    assert (done.returncode, done.stderr) == (0, "")


def test_a_changed_result_is_shown_and_a_tolerance_can_allow_it(hlo_run):
    done = hlo_run(CANCELLED, "--rtol=0.1", *FAST)
    assert done.returncode == 3
    assert "64 of 64 elements differ" in done.stderr
    assert "at [0]: 1e-09, but the reference has 0.0" in done.stdout
    assert hlo_run(CANCELLED, "--atol=1e-8", *FAST).returncode == 0


def test_a_result_that_is_all_rounding_has_no_answer(hlo_run):
    done = hlo_run(CANCELLED, *FAST)
    assert done.returncode == 1 and "hang on rounding" in done.stderr


def test_rtol_allows_an_error_in_proportion(hlo_run):
    # The exponential's rounding costs the reference about 5% here.
    fast = ("--argument=0=1e-6", "--atol=0", *FAST[1:])
    assert hlo_run(CANCELLED, "--rtol=0.01", *fast).returncode == 3
    assert hlo_run(CANCELLED, "--rtol=0.1", *fast).returncode == 0


def test_the_seed_chooses_the_arguments(hlo_run):
    module = CANCELLED.replace("exponential(x)", "exponential(f32[64] sine(x))")
    exact = ("--json", "--rtol=0", "--atol=0", *FAST[1:])
    first, again, other = (
        json.loads(hlo_run(module, f"--seed={seed}", *exact).stdout)["results"]
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_values_overrides_the_choice_of_a_range(hlo_run):
    assert "NaN" in hlo_run(unary("log(x)"), "--values=signed", "--seed=1").stderr
    assert hlo_run(unary("log(x)"), "--values=positive").stderr == ""


def test_time_prints_the_best_of_several_runs(hlo_run):
    assert re.search(r"(?m)^time: \S+ s, best of 5$", hlo_run(ADD, "--time").stdout)
    assert "time:" not in hlo_run(ADD).stdout


def test_single_passes_are_checked_by_evaluating_their_output(hlo_run):
    assert hlo_run(DOUBLE_NEGATION, "--", "--passes=algsimp").returncode == 0
    assert (
        hlo_run(CANCELLED, "--rtol=0", *FAST, "--platform=cpu", "--passes=algsimp").returncode == 3
    )


def test_arguments_turn_positive_where_that_avoids_nan(hlo_run):
    assert "--values=positive" in hlo_run(unary("log(x)")).stdout


@pytest.mark.slow
def test_a_chaotic_recurrence_is_judged_on_calmer_arguments(hlo_run):
    module = (Path(__file__).parents[2] / "testsuite/programs/recurrent_scan.hlo").read_text()
    assert "hang on rounding" in hlo_run(module, "--values=signed").stderr
    assert hlo_run(module).returncode == 0


def test_agreeing_on_nan_is_no_pass(hlo_run):
    done = hlo_run(unary("log(x)"), "--argument=0=-1")
    assert done.returncode == 1
    assert "64 of 64 elements are NaN" in done.stderr and "nothing was compared" in done.stderr


def test_what_the_evaluator_lacks_is_no_pass(hlo_run):
    module = unary("cholesky(x)", "f32[4,4]")
    done = hlo_run(module)
    assert done.returncode == 1 and "cholesky" in done.stderr and "--no-compare" in done.stderr
    assert hlo_run(module, "--no-compare").stdout.startswith("ran: ")


def test_a_result_that_cannot_be_read_is_no_pass(hlo_run):
    module = unary("tuple(x, opaque[] parameter(1))").replace("y = f32[64]", "y =")
    done = hlo_run(module, "--", "--passes=dce")
    assert done.returncode == 1 and "NumPy has no type for opaque" in done.stderr


def test_one_device_has_an_id(hlo_run):
    both = "ENTRY e {\n ROOT t = tuple(u32[] replica-id(), u32[] partition-id())\n}"
    assert hlo_run(both).returncode == 0


@pytest.mark.parametrize("name", ["ffi_python", "ffi_partitioned_python", "buffer_python"])
def test_a_python_callback_is_refused_by_name(hlo_run, name):
    call = f'custom-call(x), custom_call_target="xla_{name}_cpu_callback"'
    done = hlo_run(unary(call), "--no-compare")
    assert done.returncode == 1 and f"y is a Python callback (xla_{name}_cpu" in done.stderr


def test_a_run_that_never_ends_is_too_slow(hlo_run):
    endless = SIGNATURE.replace("add(i, one)", "multiply(i, one)")
    done = hlo_run(endless, "--no-compare", "--max-seconds=0.01")
    assert done.returncode == 3 and "still running" in done.stderr


def test_a_crash_ends_in_a_signal(hlo_run):
    done = hlo_run(ADD, "--", *CRASH_FLAGS)
    assert done.returncode == -signal.SIGABRT and "XLA crashed" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "--num_replicas=65"], "at most 64 can run"),
        (["--", "--stage=llvm"], "a run has no --stage=llvm"),
        (["--time", "--", "--passes=dce"], "nothing to execute"),
        (["--argument=2=1"], "has 2 parameters"),
        (["--argument=0=absent.npy"], "No such file"),
    ],
)
def test_refusals(hlo_run, arguments, message):
    done = hlo_run(ADD, *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr and "Traceback" not in done.stderr
