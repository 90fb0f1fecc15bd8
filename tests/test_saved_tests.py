"""Test files as editors save them, in folders as people name them."""

import pytest
from helpers import DOUBLE_NEGATION, write_suite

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
