"""lit and pytest run the same suites, and give the same verdicts and explanations."""

import importlib.metadata
import os
import re
import shlex

import pytest
from helpers import BIN, CRASH_FLAGS, write_suite
from runners import hlo_test, run_suite

JAXLIB = ".".join(importlib.metadata.version("jaxlib").split(".")[:3])
XLA_FLAGS = "--xla_disable_hlo_passes='algsimp' --xla_gpu_ftz"

COMPILE = "hlo-opt %s --platform=cpu"
CRASH = f"hlo-opt %s --platform=cpu {' '.join(CRASH_FLAGS)}"
REFUSED = "hlo-opt %s --platform=tpu"


# Each test's verdict, and then its lines.
CASES = {
    "passes": ("PASS", f"RUN: {COMPILE} | FileCheck %s", "CHECK: sine("),
    "wrong_check": (
        "FAIL",
        "RUN: true",
        f"RUN: {COMPILE} | FileCheck %s",
        "CHECK: ENTRY",
        "CHECK: cosine(",
    ),
    "crash": ("FAIL", f"RUN: {CRASH}"),
    "crash_under_not": ("FAIL", f"RUN: not {CRASH}"),
    "crash_under_not_in_a_pipe": ("FAIL", f"RUN: not {CRASH} 2>&1 | FileCheck %s", "CHECK: error"),
    "crash_expected": ("PASS", f"RUN: not --crash {CRASH} 2>&1 | FileCheck %s", "CHECK: crashed"),
    "refusal_expected": ("PASS", f"RUN: not {REFUSED} 2>&1 | FileCheck %s", "CHECK: no platform"),
    "refusal_is_no_crash": ("FAIL", f"RUN: not --crash {REFUSED}"),
    "success_is_no_crash": ("FAIL", "RUN: not --crash true"),
    "absent_command_is_no_crash": ("FAIL", "RUN: not --crash no-such-command"),
    "expected_failure": ("XFAIL", "XFAIL: *", "RUN: false"),
    "unexpected_pass": ("XPASS", "XFAIL: *", "RUN: true"),
    "unsupported": ("UNSUPPORTED", "UNSUPPORTED: cpu", "RUN: false"),
    "no_run_line": ("UNRESOLVED", "CHECK: sine("),
    "this_release": ("PASS", f"REQUIRES: cpu, jaxlib-eq-{JAXLIB}, jaxlib-lt-99", "RUN: true"),
    "later_release": ("UNSUPPORTED", f"REQUIRES: jaxlib-gt-{JAXLIB}", "RUN: false"),
    "fails_on_this_release": ("XFAIL", f"XFAIL: jaxlib-ge-{JAXLIB}", "RUN: false"),
    "fails_on_earlier_releases": ("PASS", f"XFAIL: jaxlib-lt-{JAXLIB}", "RUN: true"),
    "release_in_a_run_line": ("PASS", "RUN: %if jaxlib-lt-99 %{ true %} %else %{ false %}"),
    "misspelled_range": ("UNRESOLVED", "REQUIRES: jaxlib-gte-0.10", "RUN: true"),
    "misspelled_platform": ("UNRESOLVED", "REQUIRES: CPU", "RUN: true"),
    "malformed_condition": ("UNRESOLVED", "REQUIRES: jaxlib>=0.10", "RUN: true"),
    "sees_xla_flags": ("PASS", f"RUN: {COMPILE} | FileCheck %s", "CHECK: negate("),
}

NOT_TESTS = ("Inputs/module.hlo", "Output/left_over.hlo", ".hidden.hlo", "notes.txt")

# XLA blocks when it opens the FIFO to dump the module.
MAKE_FIFO = "RUN: mkdir %t && mkfifo %t/module_0000.double_negation.before_optimizations.txt"
HANG = f"{COMPILE} --xla_dump_to=%t"


@pytest.fixture(scope="module", params=["lit", "pytest"])
def runner(request):
    return request.param


@pytest.fixture(scope="module")
def mixed(run, runner, tmp_path_factory):
    """One run of every case, from an environment that is not activated."""
    files = {f"cases/{name}.hlo": hlo_test(*lines) for name, (_, *lines) in CASES.items()}
    files |= dict.fromkeys(NOT_TESTS, hlo_test("RUN: false"))
    suite = write_suite(tmp_path_factory.mktemp(runner) / "my-suite", files)
    options = ["-n2"] if runner == "pytest" else []
    return run_suite(run, runner, suite, *options, env={"XLA_FLAGS": XLA_FLAGS, "PATH": os.defpath})


def test_each_test_gets_its_verdict_and_the_run_goes_on(mixed):
    assert mixed.verdicts == {name: verdict for name, (verdict, *_) in CASES.items()}
    assert mixed.process.returncode == 1
    assert "Traceback" not in mixed.console


def test_failure_shows_file_line_command_and_explanation(mixed):
    assert "RUN: at line 2" in mixed.outputs["wrong_check"]
    assert re.search(r"hlo-opt \S+/wrong_check.hlo --platform=cpu \| FileCheck", mixed.console)
    assert re.search(r"cases/wrong_check.hlo:4:?\d*: error: ", mixed.console)
    assert "cosine(" in mixed.outputs["wrong_check"]


def test_failure_shows_a_command_that_reproduces_it(run, mixed, tmp_path):
    # With CI set, pytest repeats the whole message in its summary.
    [command] = set(re.findall(r"To reproduce: (.*/wrong_check\.hlo.*)", mixed.console))
    assert shlex.split(command)[0] == f"XLA_FLAGS={XLA_FLAGS}"
    again = run("/bin/sh", "-c", command, cwd=tmp_path, env={"PATH": f"{BIN}:{os.defpath}"})
    assert again.returncode == 1
    assert "FAIL: my-suite :: cases/wrong_check.hlo (1 of 1)" in again.stdout


def test_other_failures_give_their_cause(mixed):
    assert "XLA crashed (Aborted)" in mixed.outputs["crash"]
    assert "Check failed" in mixed.outputs["crash_under_not"]
    assert "should crash, but exited with status 1" in mixed.outputs["refusal_is_no_crash"]
    assert "no 'RUN:' line" in mixed.outputs["no_run_line"]
    assert "there is no feature 'jaxlib-gte-0.10'" in mixed.outputs["misspelled_range"]


def test_header_shows_xla_flags_and_the_compiler_once(mixed):
    assert mixed.console.count(f"XLA_FLAGS: {XLA_FLAGS}\n") == 1
    assert f"jaxlib {JAXLIB}" in mixed.console


@pytest.mark.slow
def test_hang_times_out_and_the_run_goes_on(run, runner, tmp_path):
    files = {
        "hang.hlo": hlo_test(MAKE_FIFO, f"RUN: {HANG}"),
        "hang_under_not.hlo": hlo_test(MAKE_FIFO, f"RUN: not {HANG}"),
        "later.hlo": hlo_test("RUN: true"),
    }
    (scratch := tmp_path / "scratch").mkdir()
    options = {"lit": ["--timeout=3", "--order=lexical"], "pytest": ["--hlo-timeout=3", "-n2"]}
    suite = write_suite(tmp_path / "suite", files)
    report = run_suite(run, runner, suite, *options[runner], env={"TMPDIR": scratch})
    assert report.verdicts == {"hang": "TIMEOUT", "hang_under_not": "TIMEOUT", "later": "PASS"}
    assert report.process.returncode == 1
    assert list(scratch.rglob("hlo-*")) == []


def test_run_with_no_tests_fails(run, runner, tmp_path):
    suite = write_suite(tmp_path / "suite", {"wrong_extension.txt": hlo_test("RUN: true")})
    report = run_suite(run, runner, suite)
    assert report.process.returncode != 0
    assert ("did not discover any tests" if runner == "lit" else "no tests ran") in report.console


def test_files_of_an_earlier_run_are_removed(run, runner, tmp_path):
    lines = ("RUN: test ! -e %t", "RUN: touch %t", "RUN: mkdir %t.dumps && touch %t.dumps/file")
    suite = write_suite(tmp_path / "suite", {"fresh.hlo": hlo_test(*lines)})
    for _ in range(2):
        report = run_suite(run, runner, suite)
        assert (report.process.returncode, report.verdicts) == (0, {"fresh": "PASS"})
        assert list(suite.rglob("fresh.hlo.tmp"))


def test_local_configuration_is_honoured(run, runner, tmp_path):
    files = {
        "off/lit.local.cfg": "config.unsupported = True",
        "off/skipped.hlo": hlo_test("RUN: false"),
        "own/lit.local.cfg": "config.suffixes = {'.test'}\nconfig.available_features.add('mine')",
        "own/found.test": hlo_test("REQUIRES: mine", "RUN: true"),
        "own/ignored.hlo": hlo_test("RUN: false"),
    }
    report = run_suite(run, runner, write_suite(tmp_path / "suite", files))
    assert report.verdicts == {"skipped": "UNSUPPORTED", "found": "PASS"}


def test_pytest_leaves_foreign_lit_suites_alone(run, tmp_path):
    files = {
        "ours.hlo": hlo_test("RUN: true"),
        "vendored/lit.cfg.py": "raise RuntimeError('this belongs to another project')",
        "vendored/theirs.hlo": hlo_test("RUN: false"),
    }
    write_suite(tmp_path / "project/suite", files)
    (tmp_path / "project/in_no_suite.hlo").write_text(hlo_test("RUN: false"))
    report = run_suite(run, "pytest", tmp_path / "project", "-q", env={"XLA_FLAGS": XLA_FLAGS})
    assert (report.process.returncode, report.verdicts) == (0, {"ours": "PASS"})
    # With -q there is no header.
    assert f"XLA_FLAGS: {XLA_FLAGS}" in report.console


@pytest.fixture
def platform_suite(tmp_path):
    files = {
        "on_cpu.hlo": hlo_test(f"RUN: {COMPILE}"),
        "on_cuda.hlo": hlo_test("REQUIRES: cuda, cuda-plugin-ge-0.10", "RUN: hlo-opt %s"),
        "on_gpu.hlo": hlo_test("REQUIRES: gpu", "RUN: true"),
    }
    return write_suite(tmp_path / "suite", files)


@pytest.mark.cuda
def test_cuda_tests_run_where_cuda_is_installed(run, runner, platform_suite):
    report = run_suite(run, runner, platform_suite, env={"HLO_LIT_REQUIRE": "cuda"})
    assert report.verdicts == {"on_cpu": "PASS", "on_cuda": "PASS", "on_gpu": "PASS"}


def test_missing_cuda_is_a_skip_with_the_install_command(install_without, runner, platform_suite):
    report = run_suite(install_without("jax_plugins").run, runner, platform_suite)
    assert report.verdicts == {"on_cpu": "PASS", "on_cuda": "UNSUPPORTED", "on_gpu": "UNSUPPORTED"}
    assert report.process.returncode == 0
    for text in (report.console, report.outputs["on_cuda"], report.outputs["on_gpu"]):
        assert 'pip install ".[cuda]"' in text


def test_missing_cuda_fails_the_run_when_required(install_without, runner, platform_suite):
    run = install_without("jax_plugins").run
    report = run_suite(run, runner, platform_suite, env={"HLO_LIT_REQUIRE": "cuda"})
    assert report.process.returncode != 0
    assert "HLO_LIT_REQUIRE names cuda, but the CUDA compiler is not installed" in report.console
    assert "Traceback" not in report.console


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"HLO_LIT_REQUIRE": "cdua"}, "there is no platform 'cdua'"),
        ({"HLO_LIT_FILECHECK": "gnu"}, "HLO_LIT_FILECHECK=gnu is not known; use llvm or python"),
    ],
)
def test_wrong_setting_stops_the_run(run, runner, platform_suite, env, message):
    report = run_suite(run, runner, platform_suite, env=env)
    assert report.process.returncode != 0
    assert message in report.console
    assert "Traceback" not in report.console


@pytest.mark.parametrize("runner", [("lit", "-j1"), ("pytest", "-v")], ids=["lit", "pytest"])
def test_a_folder_is_skipped_for_being_an_environment_and_not_for_its_name(run, tmp_path, runner):
    tests = ("venv/found.hlo", ".venv/hidden.hlo", "env/lib/theirs.hlo", "conda/theirs.hlo")
    marks = dict.fromkeys(("env/pyvenv.cfg", "conda/conda-meta/history"), "")
    write_suite(tmp_path, dict.fromkeys(tests, "// RUN: true\n") | marks)
    output = run(*runner, ".", cwd=tmp_path).stdout
    assert [each for each in tests if each in output] == [*tests[:2]]
