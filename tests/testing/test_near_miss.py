"""What a failed check shows of a long input."""

import pytest
from helpers import write_suite
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_lit import CheckFailed, check
from hlo_lit.testing._filecheck import finder, near_miss

pytestmark = pytest.mark.skipif(not finder.find_filecheck().is_llvm, reason="it is LLVM's dump")

# The line of interest is far past the 4,096 bytes in which FileCheck seeks a near match.
FILLER = "".join(f"\tadd.s64 \t%rd{n}, %rd0, {n};\n" for n in range(500))
PTX = f".entry k(\n{FILLER}\tld.global.nc.v2.b32 \t{{%r1, %r2}}, [%rd7];\n{FILLER}\tret;\n"
LOAD = "502 |   ld.global.nc.v2.b32   {%r1, %r2}, [%rd7];   <-- "


@pytest.mark.parametrize(
    ("checks", "marked"),
    [
        ("CHECK: .entry\nCHECK: ld.global.nc.v4.b32 {{.*}}", f"{LOAD}the nearest line\n"),
        ("CHECK: ret;\nCHECK: ld.global.nc.v2", f"{LOAD}the nearest line, but the search began"),
        ("CHECK-NOT: ld.global\nCHECK: ret;", f"{LOAD}found here"),
        ("CHECK: .entry\nCHECK-NEXT: ld.global", "2 |   add.s64   %rd0, %rd0, 0;   <-- "),
        ("CHECK: .entry\nCHECK: wgmma.mma_async", "1 | .entry k(   <-- no line from here on"),
    ],
)
def test_a_failure_shows_the_lines_near_the_miss(checks, marked):
    with pytest.raises(CheckFailed) as failure:
        check(PTX, checks)
    assert marked in str(failure.value)
    assert str(failure.value).count("\n") < 25


def test_a_suite_shows_them_unless_the_dump_is_wanted(run, tmp_path):
    test = "// RUN: cat %S/in.ptx | FileCheck %s {}\n// CHECK: add.s32 %rd3,\n"
    known = "// XFAIL: *\n// XFAIL-REASON: %rd0, %rd0, 0;\n"
    tests = {"short.hlo": test.format(""), "long.hlo": test.format("--dump-input=fail")}
    write_suite(tmp_path, {**tests, "known.hlo": test.format("") + known, "in.ptx": PTX})
    before, long, short = run("lit", "-vj1", "--order=lexical", tmp_path).stdout.split("TEST '")
    assert "known.hlo (1 of 3)" in before and "XFAIL" in before
    assert "Input was:" in long and "Input was:" not in short
    assert "5 |   add.s64   %rd3, %rd0, 3;   <-- the nearest line" in short


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.text("ab {}[]:\\\t", max_size=20), st.text("ab \n\r", max_size=20), st.integers(1, 30))
def test_any_explanation_keeps_its_error(pattern, text, line):
    error = f"t:1:8: error: CHECK: expected string not found in input\nCHECK: {pattern}\n       ^\n"
    note = f"<stdin>:{line}:1: note: scanning from here\n\n^\n"
    short = near_miss.condensed(f"{error}{note}\nInput file: <stdin>\nInput was:\n", text)
    assert short.startswith(error + note) and "Input was" not in short
