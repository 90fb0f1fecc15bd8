"""Which FileCheck a suite gets, and what the Python stand-in passes, fails and refuses."""

import json
import re

import pytest
from helpers import write_suite

INPUT = "alpha   1\nbeta 2\ngamma 1\n\nend"

# Name: FileCheck's verdict on INPUT, its flags, and the checks.
AGREED = {
    "in_order": ("PASS", "", "CHECK: alpha 1", "CHECK-NEXT: beta", "CHECK-SAME: 2"),
    "out_of_order": ("FAIL", "", "CHECK: beta", "CHECK: alpha"),
    "not_on_the_next_line": ("FAIL", "", "CHECK: alpha", "CHECK-NEXT: gamma"),
    "capture": ("PASS", "", "CHECK: alpha [[N:[0-9]+]]", "CHECK: gamma [[N]]"),
    "wrong_capture": ("FAIL", "", "CHECK: alpha [[N:[0-9]+]]", "CHECK: beta [[N]]"),
    "forbidden": ("FAIL", "", "CHECK: alpha", "CHECK-NOT: beta", "CHECK: gamma"),
    "forbidden_on_the_unended_line": ("FAIL", "", "CHECK: gamma", "CHECK-NOT: end"),
    "any_order": ("PASS", "", "CHECK-DAG: gamma", "CHECK-DAG: alpha"),
    "not_within_the_next_match": ("PASS", "", "CHECK-NOT: ta 2", "CHECK: beta 2"),
    "not_just_before_the_next_match": ("FAIL", "", "CHECK-NOT: be", "CHECK: ta 2"),
    "also_on_the_same_line": ("FAIL", "", "CHECK: beta", "CHECK-NEXT: {{[12]}}"),
    "first_in_the_line": ("FAIL", "", "CHECK: beta 2", "CHECK-NEXT: a", "CHECK-NOT: mm"),
    "overlapping": ("FAIL", "", "CHECK-DAG: ta 2", "CHECK-DAG: be{{.*}}"),
    "no_line_end_at_a_match": ("FAIL", "", "CHECK-DAG: ta 2", "CHECK-DAG: be{{$}}"),
    "both_prefixes": ("FAIL", "--check-prefix=A --check-prefix=B", "A: delta", "B: beta"),
    "other_prefix": ("PASS", "-check-prefix=A", "A: alpha", "A-SM90: delta", "CHECK: delta"),
    "unused_allowed": ("PASS", "--check-prefixes=A,B --allow-unused-prefixes", "A: alpha"),
    "definition": ("PASS", "-DWORD=beta", "CHECK: [[WORD]] 2"),
    "strict_whitespace": ("FAIL", "--strict-whitespace", "CHECK: alpha 1"),
}

# Name: part of the stand-in's message, the flags, and the checks.
REFUSED = {
    "unused_prefix": ("no check has the prefix 'B:'", "--check-prefixes=A,B", "A: alpha"),
    "no_checks": ("no check has the prefix 'CHECK:'", "", "CHEKC: alpha"),
    "prefix_twice": ("given twice", "--check-prefixes=A,A", "A: alpha"),
    "implicit_not": ("--implicit-check-not", "--implicit-check-not=beta", "CHECK: alpha"),
    "full_lines": ("--match-full-lines", "--match-full-lines", "CHECK: alpha"),
    "misspelled_directive": ("'CHECK_NEXT:'", "", "CHECK: alpha", "CHECK_NEXT: delta"),
    "zero_count": ("'CHECK-COUNT-0:'", "", "CHECK: alpha", "CHECK-COUNT-0: beta"),
    "next_comes_first": ("-NEXT with no plain check", "", "CHECK-NEXT: beta"),
    "empty_with_text": ("-EMPTY with a pattern", "", "CHECK: gamma", "CHECK-EMPTY: delta"),
    "label_with_capture": ("a variable in a -LABEL", "", "CHECK-LABEL: beta [[N:.]]"),
    "numeric": ("numeric variables", "", "CHECK: alpha [[#N:]]", "CHECK: beta [[#N+1]]"),
    "perl_escape": ("escapes such as \\d", "", "CHECK: beta {{\\d}}"),
    "lazy_repeat": ("Python's extensions", "", "CHECK: b{{.*?}}2"),
    "choice_in_capture": ("'|' in a capture", "", "CHECK: [[W:be|beta]]"),
    "anchored_not": ("'^' in a -NOT", "", "CHECK: alpha", "CHECK-NOT: {{^}}beta"),
    "comment_word": ("takes for a comment", "", "CHECK: alpha", "COMBINED, so CHECK: delta"),
}


def check_file(flags, *checks, under=""):
    lines = [f"RUN: {under} FileCheck %s {flags} < %S/input.txt", *checks]
    return "".join(f"// {line}\n" for line in lines)


def run_lit(run, folder, files, **env):
    """lit's process, and its result for each file."""
    files = {f"{name}.hlo": text for name, text in files.items()}
    suite = write_suite(folder / "suite", {"input.txt": INPUT, **files})
    process = run("lit", "-j2", suite, f"--output={folder}/report", env=env)
    tests = json.loads((folder / "report").read_text())["tests"]
    return process, {re.search(r"(\w+)\.hlo", each["name"])[1]: each for each in tests}


@pytest.mark.parametrize("which", ["llvm", "python"])
def test_both_filechecks_give_the_same_verdicts(run, tmp_path, which):
    files = {name: check_file(*case) for name, (_, *case) in AGREED.items()}
    files["empty_input"] = "// RUN: true | FileCheck %s\n// CHECK-NOT: alpha\n"
    files["mismatch_under_not"] = check_file("", "CHECK: delta", under="not")
    files["needs_llvm"] = "// REQUIRES: llvm-filecheck\n// RUN: true\n"
    process, results = run_lit(run, tmp_path, files, HLO_LIT_FILECHECK=which)
    assert {name: each["code"] for name, each in results.items()} == {
        **{name: verdict for name, (verdict, *_) in AGREED.items()},
        "empty_input": "FAIL",
        "mismatch_under_not": "PASS",
        "needs_llvm": "PASS" if which == "llvm" else "UNSUPPORTED",
    }
    assert ("verdicts are weaker" in process.stderr) == (which == "python")
    for name in AGREED:
        assert "stand-in): error" not in results[name]["output"]


def test_stand_in_refuses_what_it_would_get_wrong(run, tmp_path):
    """Each runs under `not`, which must not take a refusal for a mismatch."""
    files = {name: check_file(*case, under="not") for name, (_, *case) in REFUSED.items()}
    _, results = run_lit(run, tmp_path, files, HLO_LIT_FILECHECK="python")
    for name, (message, *_) in REFUSED.items():
        assert results[name]["code"] == "FAIL", name
        assert re.search(rf"stand-in\): error: .*{re.escape(message)}", results[name]["output"])
    assert "empty_with_text.hlo:3: " in results["empty_with_text"]["output"]


def fake_filecheck(folder, script):
    folder.mkdir()
    (folder / "FileCheck").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "FileCheck").chmod(0o755)
    return folder


def test_wheel_comes_first_then_llvm_on_path_then_the_stand_in(run, install_without, tmp_path):
    broken = fake_filecheck(tmp_path / "broken", "exit 127")
    llvm = fake_filecheck(tmp_path / "llvm", "echo LLVM version 99.1")
    without_wheel = install_without("llvm_testing_tools*").run
    # Only the fake, which passes everything, passes this.
    files = {"mismatch": check_file("", "CHECK: delta")}

    process, _ = run_lit(run, tmp_path, files, PATH=llvm)
    assert process.returncode == 1
    assert "LLVM FileCheck" in process.stderr

    process, _ = run_lit(without_wheel, tmp_path, files, PATH=f"{broken}:{llvm}")
    assert process.returncode == 0
    assert "LLVM FileCheck 99.1" in process.stderr

    process, _ = run_lit(without_wheel, tmp_path, files, PATH=broken)
    assert process.returncode == 1
    assert "verdicts are weaker" in process.stderr

    env = {"PATH": broken, "HLO_LIT_FILECHECK": "llvm"}
    process = without_wheel("lit", tmp_path / "suite", env=env)
    assert process.returncode != 0
    assert "LLVM's FileCheck does not run here" in process.stderr
