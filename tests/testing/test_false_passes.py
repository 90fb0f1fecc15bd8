"""Wrong tests that a plain lit, pytest or FileCheck would pass, or would never run."""

import pytest
from helpers import ADD, DOUBLE_NEGATION, LIT_CONFIG, write_suite
from runners import hlo_test, run_suite

COMPILE = "hlo-opt %s --platform=cpu"
SOUND = (f"RUN: {COMPILE} | FileCheck %s", "CHECK: fusion(")
SPLIT = "RUN: hlo-opt %s --passes=dce --split-input-file"
UNOPTIMIZED = (SOUND[0], "CHECK: negate(")

both_runners = pytest.mark.parametrize("runner", ["lit", "pytest"])


def two_sections(first, second):
    return hlo_test(*first) + "// -----\n" + "".join(f"// {each}\n" for each in second) + ADD


def with_second_check(directive):
    return two_sections([f"{SPLIT} | FileCheck %s", "CHECK: sine("], [f"{directive} add("])


def counting(first, second):
    run = f"{SPLIT} --stage=stats --json | FileCheck %s"
    return two_sections([run, f'CHECK: "instructions": {first},'], second)


CASES = {
    "sound": ("PASS", hlo_test(*SOUND)),
    "dump_with_no_folder": (
        "FAIL",
        hlo_test(f"RUN: {COMPILE} --xla_dump_hlo_as_text 2>&1 | FileCheck %s", "CHECK: negate("),
    ),
    "if_known": ("FAIL", hlo_test(*SOUND, "RUN: %if cpu %{ false %}")),
    "if_miscased": ("UNRESOLVED", hlo_test(*SOUND, "RUN: %if CPU %{ false %}")),
    "if_half_a_range": ("UNRESOLVED", hlo_test(*SOUND, "RUN: %if cpu && jaxlib-0.9 %{ false %}")),
    "if_no_such_row": ("UNRESOLVED", hlo_test(*SOUND, "RUN: %if row-X %{ false %}")),
    "prose_ends_in_end": ("UNRESOLVED", hlo_test(*SOUND, "As in the FRONTEND.", "RUN: false")),
    "end_on_purpose": ("PASS", hlo_test(*SOUND, "END.", "RUN: false")),
    "end_with_nothing_after": ("PASS", hlo_test(*SOUND, "As in the FRONTEND.")),
    **{
        f"requires_{number}": ("UNRESOLVED", hlo_test(f"REQUIRES: {feature}", *SOUND))
        for number, feature in enumerate(["cuda11", "rcom", "jax-lt-9", "llvm_filecheck"])
    },
    "requires_what_the_suite_may_add": ("UNSUPPORTED", hlo_test("REQUIRES: cuda14", *SOUND)),
    "json_in_its_section": ("PASS", counting(4, ['CHECK: "instructions": 3,'])),
    "json_of_the_next_section": ("FAIL", counting(3, [])),
    "underscore_alone": ("FAIL", with_second_check("CHECK_NEXT:")),
    "two_kinds_alone": ("FAIL", with_second_check("CHECK-NOT-DAG:")),
    "bad_count_alone": ("FAIL", with_second_check("CHECK-COUNT-n:")),
    "other_prefix_alone": ("PASS", with_second_check("CHECK-SM90:")),
}


@both_runners
def test_verdicts(run, runner, tmp_path):
    files = {f"{name}.hlo": text for name, (_, text) in CASES.items()}
    files["lit.cfg.py"] = LIT_CONFIG + 'if False:\n    config.available_features.add("cuda14")\n'
    report = run_suite(run, runner, write_suite(tmp_path / "suite", files))
    assert report.verdicts == {name: verdict for name, (verdict, _) in CASES.items()}


@both_runners
@pytest.mark.parametrize("warm", "01")
def test_lits_own_cat_and_diff_leave_the_path_to_the_wheels(run, runner, warm, tmp_path):
    path = "RUN: sh -c 'echo $PYTHONPATH' | FileCheck %s", "CHECK: {{/wheels$}}"
    files = {
        "cat.hlo": hlo_test("RUN: echo x | cat > %t", "RUN: cat %t | grep x", *path),
        "same.hlo": hlo_test("RUN: diff %s %s", *path),
        "limited.hlo": hlo_test("RUN: ulimit -n 500", "RUN: diff %s %s", *path),
        "other.hlo": hlo_test("RUN: echo x | diff %s -"),
        "absent.hlo": hlo_test("RUN: cat %t"),
    }
    env = {"PYTHONPATH": tmp_path / "wheels", "HLO_LIT_WARM": warm}
    report = run_suite(run, runner, write_suite(tmp_path / "suite", files), env=env)
    passing = dict.fromkeys(["cat", "same", "limited"], "PASS")
    assert report.verdicts == passing | {"other": "FAIL", "absent": "FAIL"}
    assert "# | ! x\n" in report.outputs["other"]


@both_runners
def test_every_folder_and_suffix_of_lits_is_run(run, runner, tmp_path):
    names = ["dist/a.hlo", "build/deep/b.hlo", ".hidden/c.hlo", "node_modules/d.hlo", "e.hlo.txt"]
    files = dict.fromkeys([*names, "Inputs/f.hlo", "dist/Inputs/g.hlo"], hlo_test("RUN: false"))
    files["dist/test_python.py"] = "def test_not_ours(): pass\n"
    files["lit.cfg.py"] = LIT_CONFIG + 'config.suffixes.add(".hlo.txt")\n'
    report = run_suite(run, runner, write_suite(tmp_path / "suite", files))
    assert report.verdicts == dict.fromkeys(["a", "b", "c", "d", "e.hlo"], "FAIL")


def test_pytest_still_heeds_ignore(run, tmp_path):
    files = {"a.hlo": hlo_test("RUN: true"), "dist/b.hlo": hlo_test("RUN: false")}
    suite = write_suite(tmp_path / "suite", files)
    assert run_suite(run, "pytest", suite, "--ignore=dist").verdicts == {"a": "PASS"}


@both_runners
def test_dumps_that_xla_flags_asks_for_satisfy_no_check(run, runner, tmp_path):
    suite = write_suite(tmp_path / "suite", {"a.hlo": hlo_test(*UNOPTIMIZED)})
    report = run_suite(run, runner, suite, env={"XLA_FLAGS": "--xla_dump_hlo_as_text"})
    assert report.verdicts == {"a": "FAIL"}
    (tmp_path / "flags").write_text("--xla_dump_to=-\n")
    for flags in ("--xla_dump_to=-", tmp_path / "flags"):
        report = run_suite(run, runner, suite, env={"XLA_FLAGS": flags})
        assert report.process.returncode and "name a folder" in report.console


@both_runners
def test_emptied_launchers_are_rebuilt(run, runner, tmp_path):
    files = {"good.hlo": hlo_test(*SOUND), "bad.hlo": hlo_test(*UNOPTIMIZED)}
    suite = write_suite(tmp_path / "suite", files)
    run_suite(run, runner, suite)
    for each in (launchers := list(suite.glob("Output/bin-*/*"))):
        each.write_text("")
    assert run_suite(run, runner, suite).verdicts == {"good": "PASS", "bad": "FAIL"}
    assert launchers and all(each.read_text() for each in launchers)


def test_lit_fails_when_its_time_leaves_tests_out(run, tmp_path):
    suite = write_suite(tmp_path / "suite", {f"{n}.hlo": "// RUN: sleep 5\n" for n in "ab"})
    done = run("lit", "-j1", "--max-time=1", suite)
    assert done.returncode and "--max-time left tests out" in done.stderr


@pytest.mark.parametrize(
    ("flag", "unmet"),
    [
        ("--xla_disable_hlo_passes=algsimp,simplification", None),
        ("--xla_disable_hlo_passes=dce,algsmip", "'algsmip' (did you mean algsimp?)"),
        ("--xla_disable_hlo_passes=priority-fusion", "'priority-fusion'"),
        ("--xla_enable_hlo_passes_only=layout-assignment,cse,fuson", "'fuson'"),
    ],
)
def test_a_pass_name_that_matches_nothing_is_a_warning(hlo_opt, flag, unmet):
    done = hlo_opt("--platform=cpu", flag, stdin=DOUBLE_NEGATION)
    assert done.returncode == 0
    assert len(done.stderr.splitlines()) == bool(unmet) and (unmet or "") in done.stderr


@pytest.mark.parametrize(
    ("first", "variables"),
    [("REQUIRES: cpu", {"XLA_FLAGS": "--xla_no_such_flag"}), ("UNSUPPORTED: cpu", {})],
)
def test_an_audit_in_which_nothing_compiles_fails(run, tmp_path, first, variables):
    suite = write_suite(tmp_path, {"a.hlo": hlo_test(first, f"RUN: {COMPILE} --expect=copies==0")})
    done = run("hlo-lit", "audit", suite, env=variables)
    assert (done.returncode, done.stdout) == (1, "") and "nothing compiles" in done.stderr
