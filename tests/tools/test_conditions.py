"""The judgement that releases, blame and reduce share."""

import argparse
import json
import re
import shlex
import sys
from pathlib import Path

import pytest
from helpers import ADD, CRASH_FLAGS, DOUBLE_NEGATION, write_suite
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_lit import UsageError
from hlo_lit._base.failure import gist
from hlo_lit._request import debug_flags
from hlo_lit.tools._harness.placing import Surroundings
from hlo_lit.tools._predicates import conditions

CPU = "--platform=cpu"
NO_ALGSIMP = ["--xla_disable_hlo_passes=algsimp"]
KEEPS_NEGATE = "// RUN: hlo-opt %s --platform=cpu | FileCheck %s\n// CHECK: negate(\n"
UNSUPPORTED = """
ENTRY main {{
  {name} = f32[{size}] parameter(0)
  ROOT r = f32[{size}] custom-call({name}), custom_call_target="__unknown"
}}
"""
# With fast math XLA cancels the two functions, and so keeps what their rounding would lose.
CANCELLED = """
ENTRY main {
  x = f32[4] parameter(0)
  tiny = f32[4] constant({1e-9, 1e-9, 1e-9, 1e-9})
  small = f32[4] multiply(x, tiny)
  up = f32[4] exponential(small)
  ROOT down = f32[4] log(up)
}
"""
# The verifier takes a state of any length, but the expansion always returns two words.
LONG_STATE = """
ENTRY main {
  state = u64[5] parameter(0)
  ROOT bits = (u64[5], u32[8]) rng-bit-generator(state), algorithm=rng_three_fry
}
"""
EXPANDER = "rng-bit-generator-expander"

# A module that is bad, the words that say how, the start of its signature, and the pass to blame.
CONDITIONS = {
    "expect": (
        DOUBLE_NEGATION,
        "'--expect=instructions>2' -- --passes=algsimp",
        "missed",
        "algsimp",
    ),
    "check": (
        DOUBLE_NEGATION,
        "--mismatches=checks --check-prefixes=A -- --passes=algsimp",
        "unmet # A:",
        "algsimp",
    ),
    "matches": (DOUBLE_NEGATION, "--matches=sought -- --passes=algsimp", "matches", "algsimp"),
    "crash": (ADD, f"--crash -- {CPU} {' '.join(CRASH_FLAGS)}", "crash in", None),
    "error": (LONG_STATE, f"--error=u64 -- {CPU} --passes={EXPANDER}", "error:", EXPANDER),
    "time-limit": (ADD, f"--time-limit=1e-06 -- {CPU}", "time limit", None),
    "wrong-result": (
        CANCELLED,
        f"--wrong-result --rtol=0.1 -- {CPU} --passes=algsimp --xla_cpu_enable_fast_math",
        "wrong result",
        "algsimp",
    ),
    "script": (
        DOUBLE_NEGATION,
        """'--script=hlo-opt "$1" --passes=algsimp | grep -q negate'""",
        "status 1",
        "algsimp",
    ),
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m é.hlo").write_text(DOUBLE_NEGATION)
    (tmp_path / "checks").write_text("# A: negate(%x)\n")
    (tmp_path / "sought").write_text("CHECK: sine(%x)\n")


def predicates(*arguments, flags=(), path="m é.hlo"):
    parser = argparse.ArgumentParser()
    conditions.add_arguments(parser)
    options = parser.parse_args([str(path), *arguments])
    options.rest = list(flags)
    return conditions.predicates(options)


def as_test(predicate, tmp_path):
    (tmp_path / "made.hlo").write_text(predicate.as_test(DOUBLE_NEGATION, Surroundings(tmp_path)))
    return predicates(path=tmp_path / "made.hlo")[0].attempt()


@pytest.mark.slow
@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.usefixtures("installed_as_any_release")
def test_each_command_follows_each_condition(hlo_lit, tmp_path, condition):
    module, words, signature, culprit = CONDITIONS[condition]
    (tmp_path / "m.hlo").write_text(module)

    def report(command, *options):
        done = hlo_lit(command, "m.hlo", "--json", *options, *shlex.split(words))
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    [survey] = report("releases", "--from=1")["subjects"]
    assert survey["releases"][0]["signature"].startswith(signature)
    assert survey["reproduce"] == f"hlo-lit releases m.hlo --from 1 --to 1 {words}"
    blame = report("blame")
    assert blame["start"]["signature"].startswith(signature)
    assert blame["pass"] == culprit
    assert blame["direct"] == (culprit is not None)
    assert report("reduce", "-o", "out.hlo", "--stop-after-seconds=1")["failure"].startswith(
        signature
    )
    [test] = predicates(path=tmp_path / "out.hlo")
    assert test.attempt().verdict == ("good" if condition == "matches" else "bad")


@pytest.mark.parametrize(
    ("condition", "flags", "gpus"),
    [
        ("--crash", [], {"cuda"}),
        ("--crash", [CPU], set()),
        ("--crash", ["--passes=dce"], set()),
        ("--crash", ["--target=MI300"], {"rocm"}),
        ("--crash", ["--platform=ROCM", "--passes=dce"], {"rocm"}),
        ("--crash", ["--xla_gpu_target_config_filename=amd.txt"], {"rocm"}),
        pytest.param("--crash", ["--target=v100"], {"cuda12"}, marks=pytest.mark.cuda12),
        ("--crash", ["--passes=dce,priority-fusion@1"], {"cuda"}),
        ("--wrong-result", [], set()),
        ("--wrong-result", ["--target=rtx6000pro", "--stop-after=cublas-gemm-rewriter"], {"cuda"}),
        ("--wrong-result", ["--passes=cublas-gemm-rewriter"], {"cuda"}),
        ("--script=hlo-lit run $1 -- --passes=cublas-gemm-rewriter", [], {"cuda"}),
        ("--wrong-result", ["--platform=rocm", "--passes=dce"], {"rocm"}),
        ("--script=cc --target=x86_64 $1", [], set()),
        ("--script=./judge", ["--target=mi300"], {"rocm"}),
        ("--script=hlo-opt $1 --platform=gpu --target='MI300' | wc", [], {"rocm"}),
        ("--script=hlo-opt $1 --stage=ptx; hlo-opt $1 --target=mi200", [], {"cuda", "rocm"}),
    ],
)
def test_the_gpus_that_a_module_needs(tmp_path, condition, flags, gpus):
    (tmp_path / "amd.txt").write_text("gpu_device_info { rocm_compute_capability {} }")
    [predicate] = predicates(condition, flags=flags)
    assert predicate.gpus() == gpus
    assert set(re.findall("REQUIRES: (.*)", predicate.as_test(ADD, Surroundings(Path())))) == gpus


def test_each_row_needs_its_own_gpus_alone(tmp_path):
    (tmp_path / "t.hlo").write_text("""
        // MATRIX: HOST --platform=cpu
        // MATRIX: NVIDIA --target=h100_sxm
        // MATRIX: AMD --target='MI300'
        // MATRIX: BORROWS --passes=all-reduce-folder
        // REQUIRES: row-HOST || (row-AMD && rocm) || (!row-AMD && gpu)
        // RUN: hlo-opt %s %{options}
    """)
    assert {each.row: each.gpus() for each in predicates(path=tmp_path / "t.hlo")} == {
        "HOST": set(),
        "NVIDIA": {"cuda"},
        "AMD": {"rocm"},
        "BORROWS": {"cuda"},
    }


def test_a_written_test_keeps_the_default_platform_of_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HLO_OPT_PLATFORM", "transforms")
    [predicate] = predicates("--mismatches=checks", "--check-prefixes=A")
    assert predicate.gpus() == set()
    assert predicate.attempt().verdict == as_test(predicate, tmp_path).verdict == "good"


def test_expect_gives_figures_and_a_refusal_is_untested(tmp_path):
    [predicate] = predicates("--expect=instructions>2", flags=["--passes=algsimp,dce"])
    missed = predicate.attempt()
    assert (missed.verdict, missed.figures) == ("bad", {"instructions": 2})
    assert predicate.attempt(ADD).figures == {"instructions": 3}
    assert predicate.attempt(flags=NO_ALGSIMP).verdict == "good"
    assert predicate.attempt("ENTRY e { nonsense").verdict == "untested"
    assert "not a flag" in predicate.attempt(flags=["--xla_nonsense"]).detail
    assert as_test(predicate, tmp_path).is_like(missed)


def test_matches_is_the_opposite_of_check(tmp_path):
    [check] = predicates("--mismatches=checks", "--check-prefixes=A", flags=["--passes=algsimp"])
    [matches] = predicates("--matches=checks", "--check-prefixes=A", flags=["--passes=algsimp"])
    assert check.attempt().signature == "unmet # A: negate(%x)"
    assert check.attempt(flags=NO_ALGSIMP).verdict == "good"
    assert matches.attempt().verdict == "good"
    assert matches.attempt(flags=NO_ALGSIMP).verdict == "bad"
    assert as_test(check, tmp_path).signature == "unmet A: negate(%x)"
    with pytest.raises(UsageError, match="no check strings"):
        predicates("--mismatches=checks")


def test_each_kind_of_failure_is_bad_for_its_own_condition_alone(tmp_path):
    [crash], [error] = predicates("--crash", flags=[CPU]), predicates("--error", flags=[CPU])
    crashed = crash.attempt(flags=CRASH_FLAGS)
    assert crashed.verdict == "bad"
    assert "hlo_pass_pipeline.cc" in crashed.signature
    assert error.attempt(flags=CRASH_FLAGS).verdict == "untested"
    one, other = (UNSUPPORTED.format(name=name, size=len(name)) for name in ("x.1", "y.22"))
    assert error.attempt(one).verdict == "bad"
    assert error.attempt(one).is_like(error.attempt(other))
    assert crash.attempt(one).verdict == "untested"
    assert predicates("--error=other words", flags=[CPU])[0].attempt(one).verdict == "untested"
    assert predicates("--time-limit=0.001", flags=[CPU])[0].attempt().signature == "time limit"
    assert as_test(predicates("--crash", flags=[CPU, *CRASH_FLAGS])[0], tmp_path).is_like(crashed)


@pytest.mark.cuda
def test_a_script_does_not_take_the_default_gpu_for_the_modules():
    script = '--script=! hlo-opt "$1" --platform=cuda {}'
    [careless] = predicates(script.format(""), flags=["--target=h100_sxm"])
    judgement = careless.attempt()
    assert judgement.verdict == "untested"
    assert "add --target=h100_sxm" in judgement.detail
    [careful] = predicates(script.format("--target=h100_sxm"), flags=["--target=h100_sxm"])
    assert careful.attempt().verdict == "bad"


def test_a_script_gets_the_module_and_the_flags(tmp_path):
    [predicate] = predicates('--script=hlo-opt "$1" --passes=algsimp | grep -q %twice')
    assert predicate.attempt().signature == "status 1"
    assert predicate.attempt(flags=NO_ALGSIMP).verdict == "good"
    assert predicate.attempt(flags=["--xla_nonsense"]).verdict == "untested"
    assert as_test(predicate, tmp_path).verdict == "bad"
    [predicate] = predicates(
        '--script=test "$XLA_FLAGS" = --xla_a=1 -a -f', flags=[CPU, "--xla_a=1"]
    )
    assert predicate.attempt().verdict == "good"
    for script in ("exit 125 #", "no-such-command", "sleep 60 #"):
        [predicate] = predicates(f"--script={script}")
        predicate.time_limit = 0.5
        assert predicate.attempt().verdict == "untested"


def test_xfail_does_not_hide_a_failure(tmp_path):
    write_suite(tmp_path, {"t.hlo": f"{KEEPS_NEGATE}// XFAIL: *\n{DOUBLE_NEGATION}"})
    [predicate] = predicates(path=tmp_path / "t.hlo")
    start = predicate.attempt()
    assert (start.verdict, start.signature) == ("bad", "unmet CHECK: negate(")
    assert predicate.attempt(flags=NO_ALGSIMP).verdict == "good"
    assert predicate.attempt(ADD.replace("add(a, b)", "negate(a)")).verdict == "good"
    assert predicate.attempt(flags=["--xla_nonsense"]).verdict == "untested"
    assert predicate.attempt(options={"release": sys.prefix}).is_like(start)
    assert predicate.attempt(options={"release": str(tmp_path)}).verdict == "untested"


def test_confirm_picks_the_row_that_fails(tmp_path):
    rows = "// MATRIX: A --passes=dce\n// MATRIX: B --passes=algsimp\n"
    test = tmp_path / "t.hlo"
    test.write_text(rows + KEEPS_NEGATE.replace(CPU, "%{options}") + DOUBLE_NEGATION)
    predicate, _ = conditions.confirm(predicates(path=test), 1)
    assert predicate.name == f"{test}@B"
    with pytest.raises(UsageError, match="is good as it stands"):
        conditions.confirm(predicates(path=f"{test}@A"), 1)
    with pytest.raises(UsageError, match="no MATRIX row C"):
        predicates(path=f"{test}@C")


def test_confirm_notices_a_flaky_condition():
    with pytest.raises(UsageError, match="flaky"):
        conditions.confirm(predicates("--script=! mkdir seen #"), 1)


@settings(derandomize=True, max_examples=50, database=None, deadline=None)
@given(st.from_regex(r"%[a-z_.]+|[a-z_]+\.[0-9]+", fullmatch=True), st.lists(st.integers(0)))
def test_gist_drops_names_and_numbers(name, sizes):
    message = f"No layout for {name} of f32{sizes} at {len(sizes)}: {name} = f32[] add()"
    assert gist(message) == "No layout for of at"


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(st.lists(st.text("ab '\"\\\n,=")))
def test_xla_flags_reads_back(values):
    flags = [f"--xla_a={value}" for value in values]
    assert debug_flags.split_environment(debug_flags.join_environment(flags)) == flags
