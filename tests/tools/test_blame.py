"""hlo-lit blame. benchmarks/blame_planted_faults.py has more cases."""

import json
import re

import pytest
from compiles import compile_of
from helpers import DOUBLE_NEGATION, REPORTS, write_suite
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_lit._client import attempt
from hlo_lit._request import budget
from hlo_lit.tools import main
from hlo_lit.tools._culprit import evidence
from hlo_lit.tools._culprit import remedies as _remedies
from hlo_lit.tools._culprit.history import PassChange
from hlo_lit.tools._predicates import conditions
from hlo_lit.tools._predicates.on_modules import Expect, FailsChecks
from hlo_lit.tools._predicates.predicate import Judgement

SWAPPED = REPORTS / "swapped-tuple-donation.mlir"
CPU = "--platform=cpu"
LLVM = "--stage=llvm-before-optimizations"
LOGISTIC = "ENTRY main {\n  x = f32[4] parameter(0)\n  ROOT y = f32[4] logistic(x)\n}\n"
THIRD = LOGISTIC.replace("logistic(x)", "divide(x, f32[4] constant({3, 3, 3, 3}))")


@pytest.fixture
def blame(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(conditions, "REPEATS", 1)

    def blame(module, checks, *arguments):
        (tmp_path / "m.hlo").write_text(module)
        (tmp_path / "checks").write_text(checks)
        assert main(["blame", "m.hlo", "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    return blame


def remedies(report):
    return [each["xla_flags"] for each in report["remedies"]]


def test_a_failing_test_leads_to_its_pass_and_to_flags_that_mend_it(run, tmp_path):
    test = f"// RUN: hlo-opt %s {CPU} | FileCheck %s\n// CHECK: negate(\n{DOUBLE_NEGATION}"
    write_suite(tmp_path, {"t.hlo": test})
    done = run("hlo-lit", "blame", "t.hlo", cwd=tmp_path)
    output = done.stdout
    assert "Going back: 0 of " in done.stderr
    assert "Pass: algsimp (the module is good before it" in output
    assert "-  %once = f32[4]{0} negate(%x)" in output
    flags = "--xla_disable_hlo_passes=algsimp"
    assert output.endswith(f"To avoid it:  XLA_FLAGS={flags} lit -v t.hlo\n")
    assert run("lit", "t.hlo", cwd=tmp_path, env={"XLA_FLAGS": flags}).returncode == 0


def test_a_fault_in_llvm_ir_leads_to_the_pass_without_which_it_goes(blame):
    report = blame(THIRD, "CHECK: fdiv", "--mismatches=checks", "--", CPU, LLVM)
    assert (report["pass"], remedies(report)) == ("algsimp", ["--xla_disable_hlo_passes=algsimp"])
    assert not report["direct"]


def test_the_pass_that_builds_invalid_hlo_is_told_from_one_that_hides_it(blame):
    report = blame((REPORTS / "spmd-two-rotations.mlir").read_text(), "", "--error", "--", CPU)
    assert (report["pass"], report["direct"]) == ("spmd-partitioning", True)
    assert re.search(r"(?m)^\+.* = f32\[4\]\S* concatenate\(", report["diff"])
    assert remedies(report) == ["--xla_disable_hlo_passes=shardy-xla"]


def test_a_failure_in_the_conversion_is_told_at_once(blame):
    report = blame(SWAPPED.read_text(), "", "--error", "--", CPU)
    assert report["evidence"].endswith("in the conversion from StableHLO, before any pass")
    assert report["attempts"] == 0


def test_a_pass_that_the_user_disabled_is_enabled_again(blame):
    flags = "--passes=algsimp", "--xla_disable_hlo_passes=algsimp"
    report = blame(DOUBLE_NEGATION, "CHECK-NOT: negate(", "--mismatches=checks", "--", *flags)
    first = report["remedies"][0]
    assert (first["xla_flags"], first["overridden_by"]) == ("--xla_disable_hlo_passes=", [flags[1]])


@pytest.mark.cuda
def test_a_flag_of_arithmetic_comes_before_a_pass_and_the_values_are_shown(blame):
    module = (REPORTS / "round-through-bf16.hlo").read_text()
    report = blame(module, "", "--wrong-result", "--rtol=0", "--", "--platform=cuda")
    assert report["pass"] == "simplify-fp-conversions"
    assert remedies(report)[0] == "--xla_allow_excess_precision=false"
    assert re.search(r"at \[\d+\]: \S+, but the reference has ", report["start"]["headline"])


def test_a_pass_for_one_pattern_comes_before_those_that_every_program_needs():
    passes = ["priority-fusion", "triton-softmax-rewriter", "algsimp", "tree-reduction-rewriter"]
    assert _remedies.narrowest_first(passes) == [passes[at] for at in (1, 3, 2, 0)]


@pytest.mark.parametrize(
    ("verdicts", "candidates", "unevaluated"),
    [
        ("good good untested bad", ["b", "c"], ["b"]),
        ("untested untested bad bad", ["a", "b"], ["a"]),
        ("good good untested untested", ["b", "c", "the backend"], ["b", "c"]),
    ],
)
def test_modules_that_cannot_be_evaluated_are_named(verdicts, candidates, unevaluated):
    states = [Judgement(each, detail="it is odd") for each in verdicts.split()]
    changes = [PassChange(name, at, at + 1) for at, name in enumerate("abc")]
    found = evidence._by_values(changes, states.__getitem__, states[-1])
    assert (found.name, found.direct, found.candidates) == (None, False, candidates)
    assert found.unevaluated == [(each, "it is odd") for each in unevaluated]


def test_a_missed_figure_takes_no_sweep_of_passes_and_flags(blame):
    twice = "ENTRY e {\n  p = f32[4] parameter(0)\n  ROOT t = tuple(p, p)\n}\n"
    report = blame(twice, "", "--expect=copies==0", "--", CPU)
    assert (report["pass"], report["thorough"]) == ("copy-insertion", False)
    assert report["attempts"] <= 3


def test_code_is_generated_only_for_flags_under_which_a_limit_holds(tmp_path, monkeypatch):
    (tmp_path / "m.hlo").write_text(DOUBLE_NEGATION)
    predicate = Expect(compile_of(tmp_path / "m.hlo", CPU), [budget.parse("flops>4")])
    trials = _remedies.Trials(predicate, predicate.attempt(), 1)
    stages = []

    def noting(compile_):
        stages.append(compile_.request.stage)
        return attempt(compile_)

    monkeypatch.setattr("hlo_lit.tools._predicates.on_modules.attempt", noting)
    assert not trials.avoids(_remedies.disabling(["cse"]))
    assert stages == ["hlo"]
    assert trials.avoids(_remedies.disabling(["algsimp"]))
    assert stages == ["hlo", "hlo", "stats"]


@pytest.mark.usefixtures("installed_as_any_release")
def test_another_release_does_the_whole_search(hlo_lit, tmp_path):
    (tmp_path / "m.hlo").write_text(DOUBLE_NEGATION)
    condition = ("--expect=instructions>2", "--", "--passes=algsimp")
    done = hlo_lit("blame", "m.hlo", "--release=1", *condition)
    assert re.match(r"m.hlo is bad on jaxlib 1: .*\n\nPass: algsimp ", done.stdout)
    assert "Confirming: 0 of 1" in done.stderr


def test_passes_that_stand_in_for_each_other_are_disabled_together(blame, monkeypatch):
    monkeypatch.setattr(_remedies, "flag_changes", lambda call: ([], []))
    # The emitter of a fusion cancels negations too.
    report = blame(DOUBLE_NEGATION, "CHECK: fneg", "--mismatches=checks", "--", CPU, LLVM)
    assert report["pass"] == "algsimp"
    assert remedies(report) == ["--xla_disable_hlo_passes=algsimp,fusion"]


def test_a_flag_of_the_subjects_own_is_undone(blame):
    flag = "--xla_cpu_enable_fast_math"
    arguments = ["--matches=checks", "--", CPU, "--stage=llvm", f"{flag}=true"]
    report = blame(
        DOUBLE_NEGATION.replace("sine(twice)", "add(x, x)"), "CHECK: reassoc", *arguments
    )
    assert report["remedies"][0]["xla_flags"] == f"{flag}=false"
    assert report["remedies"][0]["overridden_by"] == [f"{flag}=true"]


def test_all_flags_goes_on_after_the_first_remedy(blame, monkeypatch):
    useless, useful = "--xla_cpu_ftz=false", "--xla_disable_all_hlo_passes=true"
    monkeypatch.setattr(_remedies, "flag_changes", lambda call: ([], [useless, useful]))
    arguments = "--mismatches=checks", "--", "--passes=algsimp"
    known = ["--xla_disable_hlo_passes=algsimp"]
    assert remedies(blame(DOUBLE_NEGATION, "CHECK: negate(", *arguments)) == known
    report = blame(DOUBLE_NEGATION, "CHECK: negate(", "--all-flags", *arguments)
    assert remedies(report) == [*known, useful]


def test_a_compile_that_breaks_later_has_not_avoided_the_fault(tmp_path):
    (tmp_path / "m.hlo").write_text(LOGISTIC)
    (tmp_path / "checks").write_text("CHECK: logistic(")
    predicate = FailsChecks(
        compile_of(tmp_path / "m.hlo", CPU), str(tmp_path / "checks"), ["CHECK"], False
    )
    _, start = conditions.confirm([predicate], 1)
    flags = _remedies.disabling(["logistic-expander"])
    assert predicate.attempt(flags=flags).verdict == "good"
    assert _remedies.Trials(predicate, start, 1).of(flags).headline.startswith("the compile breaks")


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(st.sets(st.sampled_from("abcdefghijk"), min_size=1))
def test_smallest_keeps_just_what_is_needed(needed):
    assert _remedies.minimize([*"abcdefghijk"], needed.issubset) == sorted(needed)
