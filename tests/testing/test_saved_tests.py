"""Test files as editors and earlier versions save them, in folders as people name them."""

from pathlib import Path

import pytest
from helpers import DOUBLE_NEGATION, output_of, write_suite

TEST = f"""\
// RUN: hlo-opt %s --platform=cpu --passes=algsimp --split-input-file --o=%t.out
// RUN: FileCheck %s --input-file=%t.out
// RUN: test -f "%s" && test -d %S
// CHECK: ENTRY
// CHECK-NEXT: parameter(0){{{{$}}}}
// CHECK-NEXT: sine(
{DOUBLE_NEGATION}"""


@pytest.mark.parametrize("runner", [("lit", "-a"), ("pytest", "-rA")], ids=lambda each: each[0])
def test_byte_order_mark_crlf_spaces_and_accents(run, tmp_path, runner):
    saved = "\N{BYTE ORDER MARK}" + TEST.replace("\n", "\r\n")
    files = {"bon é.hlo": saved, "faux é.hlo": saved.replace("NEXT: sine", "NEXT: cosine")}
    result = run(*runner, write_suite(tmp_path / "l'été 100%test", files))
    verdicts = [line for line in result.stdout.splitlines() if line.startswith(("PASS", "FAIL"))]
    found = {(line[:4], "bon é" in line) for line in verdicts}
    assert found == {("PASS", True), ("FAIL", False)}, result.stdout
    assert "faux é.hlo:6:16: error: CHECK-NEXT: expected string not found" in result.stdout


def test_a_file_that_lit_would_misread_is_refused_with_the_cause(run, tmp_path):
    write_suite(tmp_path, {"mac.hlo": TEST.replace("\n", "\r")})
    (tmp_path / "windows.hlo").write_text(TEST, encoding="utf-16")
    output = run("lit", "-v", tmp_path).stdout
    assert "Unresolved: 2" in output
    assert "mac.hlo: its lines end in a bare CR" in output
    assert "windows.hlo: this is UTF-16 text" in output


def stored(version):
    """What `hlo-lit new` of that commit wrote, where no earlier one wrote the same."""
    folder = Path(__file__).with_name("stored") / version
    return {each.name: each.read_text() for each in folder.iterdir()}


def test_stored_tests_pass_after_an_update_that_keeps_their_own_lines(hlo_lit, run, tmp_path):
    old, newer = stored("950cc33"), stored("4178e4d")
    files = {f"{at}/{name}": each[name] for at, each in enumerate((old, newer)) for name in each}
    write_suite(tmp_path, files)
    # Older checks of every figure allow none of the later ones.
    assert run("lit", tmp_path / "0" / "stats.hlo").returncode == 1
    assert hlo_lit("update", "--check", ".").returncode == 3
    output_of(hlo_lit("update", "."))
    assert output_of(hlo_lit("update", "--check", ".")) == f"{len(files)} up to date\n"
    assert f"Passed: {len(files)}" in run("lit", tmp_path).stdout
    for name, text in files.items():
        assert own_lines((tmp_path / name).read_text()) == own_lines(text)
    for name in newer:
        assert (tmp_path / "0" / name).read_text() == (tmp_path / "1" / name).read_text()


def own_lines(text):
    return [each for each in text.splitlines() if not each.startswith("///")]
