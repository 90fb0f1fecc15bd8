"""Matrices, split files and XFAIL-REASON, under both lit and pytest."""

import json
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
from helpers import ADD, DOUBLE_NEGATION, write_suite

PRINT = "hlo-opt %s --platform=transforms"
SPLIT = f"RUN: {PRINT} --split-input-file | FileCheck %s"
MISS = f"RUN: {PRINT} --expect='instructions<=1'"
ROWS = ("MATRIX: ONE", "MATRIX: TWO")


def comments(*lines):
    return "".join(f"// {line}\n" for line in lines)


def sections(first, second, run=SPLIT):
    """An addition and then a sine, each under its own checks."""
    return comments(run, *first) + ADD + comments("-----", *second) + DOUBLE_NEGATION


# Each file's text, and its verdict or that of each row.
MATRICES = {
    "options": (
        comments(
            "MATRIX: SIMPLIFIED --passes=algsimp",
            "MATRIX: KEPT --passes=dce",
            "MATRIX: WRONG --passes=algsimp",
            "RUN: hlo-opt %s %{options} | FileCheck %s %{prefixes}",
            "CHECK: parameter(0)",
            "SIMPLIFIED-NEXT: sine(",
            "KEPT-NEXT: negate(",
            "WRONG-NEXT: negate(",
        )
        + DOUBLE_NEGATION,
        {"SIMPLIFIED": "PASS", "KEPT": "PASS", "WRONG": "FAIL"},
    ),
    "common_checks": (
        comments(*ROWS, "RUN: echo %{prefix} | FileCheck %s %{prefixes}", "CHECK: ONE"),
        {"ONE": "PASS", "TWO": "FAIL"},
    ),
    "row_without_checks": (
        comments(*ROWS, "RUN: echo word | FileCheck %s %{prefixes}", "ONE: word"),
        {"ONE": "PASS", "TWO": "FAIL"},
    ),
    "features": (
        comments(
            *(f"MATRIX: {name}" for name in ("PASSES", "FAILS", "SKIPPED", "SURPRISES")),
            "REQUIRES: !row-SKIPPED",
            "XFAIL: row-FAILS || row-SURPRISES",
            "RUN: %if row-FAILS %{ false %} %else %{ true %}",
        ),
        {"PASSES": "PASS", "FAILS": "XFAIL", "SKIPPED": "UNSUPPORTED", "SURPRISES": "XPASS"},
    ),
    "temporary": (
        comments("MATRIX: ONE a", "MATRIX: ONE-MORE b  c", "RUN: echo '%{options}' >> %t"),
        {"ONE": "PASS", "ONE-MORE": "PASS"},
    ),
    "backslash": (
        comments(r"MATRIX: ONE a\.b", "RUN: echo '%{options}' > %t"),
        {"ONE": "PASS"},
    ),
    "reason_by_row": (
        comments(
            *ROWS, "XFAIL: *", "XFAIL-REASON: is ONE", "RUN: echo it is %{prefix}", "RUN: false"
        ),
        {"ONE": "XFAIL", "TWO": "FAIL"},
    ),
    "unknown_row": (
        comments(*ROWS, "XFAIL: row-THREE", "RUN: true"),
        {"ONE": "UNRESOLVED", "TWO": "UNRESOLVED"},
    ),
}

# The lines before "RUN: true", and what the error says.
MALFORMED = {
    "no_name": (["MATRIX:"], "'' cannot name a MATRIX row"),
    "options_for_a_name": (["MATRIX: --platform=cpu"], "'--platform=cpu' cannot name"),
    "lower_case": (["MATRIX: hopper"], "'hopper' cannot name"),
    "digit_first": (["MATRIX: 4GPUS"], "'4GPUS' cannot name"),
    "named_check": (["MATRIX: CHECK"], "'CHECK' cannot name"),
    "named_com": (["MATRIX: COM"], "'COM' cannot name"),
    "named_run": (["MATRIX: RUN"], "'RUN' cannot name"),
    "twice": ([*ROWS, "MATRIX: ONE"], "two MATRIX rows are named ONE"),
    "unused_options": (["MATRIX: ONE --platform=cpu"], "no RUN line uses the MATRIX rows' options"),
    "row_without_matrix": (["REQUIRES: row-ONE"], "there is no feature 'row-ONE'"),
}

SPLIT_FILES = {
    "own_output": (sections(["CHECK: add("], ["CHECK: sine("]), "PASS"),
    "later_output": (sections(["CHECK: sine("], []), "FAIL"),
    "earlier_output": (sections([], ["CHECK: add("]), "FAIL"),
    "absent_from_own_output": (sections(["CHECK: add(", "CHECK-NOT: sine("], []), "PASS"),
    "variable": (sections(["CHECK: [[TYPE:f32]]"], ["CHECK: [[TYPE]]"]), "FAIL"),
    "prefix_in_one_section": (
        sections(["CHECK: add("], ["OTHER: sine("], f"{SPLIT} --check-prefixes=CHECK,OTHER"),
        "PASS",
    ),
    "unused_prefix": (
        sections(["CHECK: add("], ["CHECK: sine("], f"{SPLIT} --check-prefixes=CHECK,UNUSED"),
        "FAIL",
    ),
    "split_rows": (
        comments(*ROWS) + sections(["ONE: add(", "TWO: sine("], [], f"{SPLIT} %{{prefixes}}"),
        {"ONE": "PASS", "TWO": "FAIL"},
    ),
}


def xfail(run, *reasons, when="*"):
    return comments(f"XFAIL: {when}", *(f"XFAIL-REASON: {each}" for each in reasons), run) + ADD


REASONS = {
    "stated_reason": (xfail(MISS, "but instructions is 3"), "XFAIL"),
    "other_reason": (xfail(MISS, "but instructions is 4"), "FAIL"),
    "mistyped_command": (xfail(MISS.replace("hlo-opt", "hlo-otp"), "but instructions"), "FAIL"),
    "mistyped_without_reason": (xfail("RUN: hlo-otp %s"), "XFAIL"),
    "one_of_two_reasons": (xfail("RUN: echo first && false", "first", "second"), "FAIL"),
    "empty_reason": (xfail("RUN: echo word && false", ""), "FAIL"),
    "reason_only_in_the_command": (xfail("RUN: false word", "word"), "FAIL"),
    "reason_only_in_the_file": (xfail("RUN: cat %s && false", "some words"), "FAIL"),
    "mended": (xfail("RUN: echo word", "word"), "XPASS"),
    "other_release_passes": (xfail("RUN: true", "word", when="jaxlib-lt-0.1"), "PASS"),
    "other_release_fails": (xfail("RUN: echo word && false", "word", when="jaxlib-lt-0.1"), "FAIL"),
}

ALL = {
    **MATRICES,
    **{
        name: (comments(*lines, "RUN: true"), "UNRESOLVED")
        for name, (lines, _) in MALFORMED.items()
    },
    **SPLIT_FILES,
    **REASONS,
}


class Report(NamedTuple):
    """Tests are named as pytest names them: "file" or "file[ROW]"."""

    suite: Path
    console: str
    verdicts: dict[str, str]
    outputs: dict[str, str]
    xml: list[ElementTree.Element]


def run_suite(run, runner, folder, cases, *options, env=None):
    suite = write_suite(
        folder / "suite", {f"{name}.hlo": text for name, (text, _) in cases.items()}
    )
    xml, results = folder / "report.xml", folder / "report.json"
    if runner == "lit":
        options = ("-j1", f"--xunit-xml-output={xml}", f"--output={results}", *options)
    else:
        options = ("-v", f"--junitxml={xml}", *options)
    process = run(runner, *options, ".", cwd=suite, env=env)
    assert "Traceback" not in process.stdout + process.stderr
    elements = list(ElementTree.parse(xml).iter("testcase"))
    if runner == "lit":
        found = list(map(_from_lit, json.loads(results.read_text())["tests"]))
    else:
        found = list(map(_from_junit, elements))
    verdicts = {name: verdict for name, verdict, _ in found}
    assert len(verdicts) == len(found), "a test ran twice"
    outputs = {name: output for name, _, output in found}
    return Report(suite, process.stdout, verdicts, outputs, elements)


def _from_lit(test):
    name, row = re.fullmatch(r".* :: (\w+)\.hlo(?:@(.+))?", test["name"]).groups()
    return f"{name}[{row}]" if row else name, test["code"], test["output"]


def _from_junit(case):
    if (failure := case.find("failure")) is not None:
        return case.get("name"), failure.text.split()[0], failure.text
    if (skip := case.find("skipped")) is not None:
        return case.get("name"), "XFAIL" if "xfail" in skip.get("type") else "UNSUPPORTED", ""
    return case.get("name"), "PASS" if case.find("error") is None else "ERROR", ""


def verdicts_of(cases):
    verdicts = {}
    for name, (_, verdict) in cases.items():
        if isinstance(verdict, dict):
            verdicts |= {f"{name}[{row}]": each for row, each in verdict.items()}
        else:
            verdicts[name] = verdict
    return verdicts


@pytest.fixture(scope="module", params=["lit", "pytest"])
def runner(request):
    return request.param


@pytest.fixture(scope="module")
def report(run, runner, tmp_path_factory):
    return run_suite(run, runner, tmp_path_factory.mktemp(runner), ALL)


def test_each_test_and_each_row_gets_its_verdict(report):
    assert report.verdicts == verdicts_of(ALL)


def test_each_row_has_a_line_on_the_console_and_a_case_in_the_xml(report, runner):
    form = "options.hlo@{}" if runner == "lit" else "options[{}]"
    failed = {
        case.get("name"): case.find("failure") is not None
        for case in report.xml
        if re.match(r"options\W", case.get("name"))
    }
    rows = MATRICES["options"][1]
    assert failed == {form.format(row): verdict == "FAIL" for row, verdict in rows.items()}
    assert all(name in report.console for name in failed)


def test_each_row_has_its_own_temporary_file(report):
    files = (report.suite / "Output").rglob("temporary*.tmp")
    assert sorted(each.read_text() for each in files) == ["a\n", "b  c\n"]


def test_backslash_in_a_row_reaches_the_command_as_written(report):
    [written] = (report.suite / "Output").rglob("backslash*.tmp")
    assert written.read_text() == "a\\.b\n"


def test_failed_row_gives_a_command_that_runs_that_row_alone(run, report):
    output = report.outputs["options[WRONG]"]
    assert "options.hlo:8:" in output
    path, pattern = re.search(r"To reproduce: lit -v (\S+) --filter='(.*)'", output).groups()
    again = run("lit", path, f"--filter={pattern}")
    assert re.findall(r"(?m)^([A-Z]+): .* :: (\S+)", again.stdout) == [
        ("FAIL", "options.hlo@WRONG")
    ]


def test_malformed_matrix_is_explained(report):
    for name, (_, message) in MALFORMED.items():
        assert f"{name}.hlo: {message}" in report.outputs[name]
    assert "there is no feature 'row-THREE'" in report.outputs["unknown_row[ONE]"]


def assert_sections_are_kept_apart(report):
    for name, section, check in [("later_output", 1, "sine("), ("earlier_output", 2, "add(")]:
        output = report.outputs[name]
        line = SPLIT_FILES[name][0].splitlines().index(f"// CHECK: {check}") + 1
        assert re.findall(r"in section (\d+)", output) == [str(section)]
        assert re.search(rf"{name}\.hlo:{line}(:\d+)?: error", output), output
    assert re.search(r"error: .*no check .*prefix 'UNUSED:'", report.outputs["unused_prefix"])


def test_failure_names_its_section_and_line(report):
    assert_sections_are_kept_apart(report)


@pytest.mark.slow
def test_python_filecheck_keeps_sections_apart_too(run, runner, tmp_path):
    report = run_suite(run, runner, tmp_path, SPLIT_FILES, env={"HLO_LIT_FILECHECK": "python"})
    assert report.verdicts == verdicts_of(SPLIT_FILES)
    assert_sections_are_kept_apart(report)


def test_failure_for_another_reason_shows_both_reasons(report):
    output = report.outputs["other_reason"]
    assert "Expected to fail with 'but instructions is 4', but failed in another way" in output
    assert "but instructions is 3" in output
    assert "Expected to fail with 'but instructions'" in report.outputs["mistyped_command"]
    assert "Expected to fail" not in report.outputs["other_release_fails"]
