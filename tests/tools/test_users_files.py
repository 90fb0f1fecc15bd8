"""What the tools leave alone, and what generated checks pin."""

import gzip
import os
import re
import signal
import sys
import time

import pytest
from helpers import ADD, DOUBLE_NEGATION, TIME_LIMIT, write_suite
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_lit.tools._text import align

DOT = """ENTRY e {
  a = bf16[64,64] parameter(0)
  b = s8[64,64] parameter(1)
  c = bf16[64,64] convert(b)
  ROOT d = bf16[64,64] dot(a, c), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}
"""


@pytest.fixture
def outdated(hlo_lit, tmp_path):
    write_suite(tmp_path, {"m.txt": DOUBLE_NEGATION})
    assert hlo_lit("new", "m.txt", "-o", "t.hlo", "--", "--passes=algsimp").returncode == 0
    test = tmp_path / "t.hlo"
    test.write_text(test.read_text().replace("=algsimp", "=dce"))
    return test


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_update_says_that_it_cannot_read_an_encoding(hlo_lit, outdated, encoding):
    outdated.write_bytes(before := outdated.read_text().encode(encoding))
    done = hlo_lit("update", outdated)
    assert done.returncode == 1 and f"{encoding[:6].upper()} text" in done.stderr
    assert outdated.read_bytes() == before


def test_update_leaves_a_read_only_file(hlo_lit, outdated):
    before = outdated.read_text()
    outdated.chmod(0o444)
    done = hlo_lit("update", outdated)
    assert done.returncode == 1 and "read-only" in done.stderr and outdated.read_text() == before


@pytest.mark.parametrize("checks", ["%S/checks", "%s.checks", "%S/checks --input-file %s"])
def test_update_leaves_a_test_whose_checks_are_elsewhere(hlo_lit, tmp_path, checks):
    text = f"// RUN: hlo-opt %s --passes=dce | FileCheck {checks}\n{ADD}"
    write_suite(tmp_path, {"t.hlo": text, "checks": "CHECK: add\n", "t.hlo.checks": "CHECK: add\n"})
    done = hlo_lit("update", "t.hlo")
    assert done.returncode == 0 and "in another file" in done.stderr
    assert (tmp_path / "t.hlo").read_text() == text


def test_reduce_replaces_nothing_unasked_and_makes_no_directive(hlo_lit, run, tmp_path):
    module = 'ENTRY e { ROOT c = f32[] custom-call(), custom_call_target="A_RUN: touch ran" }'
    write_suite(tmp_path, {"m.txt": module, "checks": "CHECK: touch\n", "out.hlo": "mine"})
    command = ("reduce", "m.txt", "--matches=checks")
    assert "--force" in hlo_lit(*command, "-o", "out.hlo", "--", "--passes=dce").stderr
    assert hlo_lit(*command, "-o", "checks", "--force", "--", "--passes=dce").returncode == 1
    assert (tmp_path / "out.hlo").read_text() == "mine"
    assert (tmp_path / "checks").read_text() == "CHECK: touch\n"
    assert hlo_lit(*command, "-o", "out.hlo", "--force", "--", "--passes=dce").returncode == 0
    assert (tmp_path / "out.hlo").read_text().count("RUN:") == 1
    assert run("lit", tmp_path / "out.hlo").returncode == 0


@pytest.mark.parametrize(
    "command",
    ["diff big.hlo big.hlo", "explore big.hlo -o p", "blame big.hlo --crash", "update big.hlo"],
)
def test_every_command_names_the_size_limit(hlo_lit, tmp_path, command):
    write_suite(tmp_path, {"big.hlo": ""})
    os.truncate(tmp_path / "big.hlo", 3 << 30)
    done = hlo_lit(*command.split())
    assert done.returncode and "over the limit of 2 GiB" in done.stderr


def test_gzip_is_read(hlo_opt, tmp_path):
    (tmp_path / "m.gz").write_bytes(gzip.compress(ADD.encode()))
    plain = hlo_opt("--platform=cpu", stdin=ADD).stdout
    assert " add(" in plain and hlo_opt(tmp_path / "m.gz", "--platform=cpu").stdout == plain


def wait_for(process, condition):
    deadline = time.monotonic() + TIME_LIMIT
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_new_leaves_no_draft_when_it_is_stopped(start, tmp_path, scratch, number):
    lines = "".join(f"v{i + 1} = f32[64] sine(v{i})\n" for i in range(3000))
    (tmp_path / "m.txt").write_text(f"ENTRY e {{\nv0 = f32[64] parameter(0)\n{lines}}}")
    arguments = (tmp_path / "m.txt", "-o", tmp_path / "t.hlo", "--", "--platform=cpu")
    process = start("hlo-lit", "new", *arguments, "--stage=llvm", tmpdir=scratch)
    wait_for(process, lambda: any(tmp_path.glob("*.draft")) and any(scratch.glob("*/log")))
    process.send_signal(number)
    assert process.wait(TIME_LIMIT) == -number
    assert {each.name for each in tmp_path.iterdir()} == {"m.txt", "scratch"}


def test_capture_saves_what_it_has_when_its_terminal_closes(start, tmp_path, scratch):
    program = (
        "import jax, sys, time; jax.jit(jax.lax.neg)(1); open(sys.argv[1], 'w'); time.sleep(300)"
    )
    command = (sys.executable, "-c", program, tmp_path / "ready")
    process = start("hlo-lit", "capture", "-o", tmp_path, "--", *command, tmpdir=scratch)
    wait_for(process, (tmp_path / "ready").exists)
    process.send_signal(signal.SIGHUP)
    assert process.wait(TIME_LIMIT) == 128 + signal.SIGHUP
    assert "negate(" in (tmp_path / "jit_neg.hlo").read_text()


def test_full_pins_the_values_of_a_folded_constant(hlo_lit, run, tmp_path):
    values = ", ".join(map(str, range(50)))
    module = f"ENTRY e {{\nk = s32[50] constant({{{values}}})\nROOT r = s32[50] multiply(k, k)\n}}"
    write_suite(tmp_path, {"m.txt": module})
    done = hlo_lit("new", "m.txt", "-o", "t.hlo", "--level=full", "--", "--passes=constant_folding")
    assert (done.returncode, done.stderr) == (0, "")
    test = tmp_path / "t.hlo"
    assert run("lit", test).returncode == 0
    test.write_text(test.read_text().replace("multiply(%k", "add(%k"))
    assert run("lit", test).returncode == 1


@pytest.mark.cuda
def test_full_pins_a_tiling(hlo_lit, run, tmp_path):
    write_suite(tmp_path, {"m.txt": DOT})
    hlo_lit("new", "m.txt", "-o", "t.hlo", "--level=full", "--", "--target=h100_sxm")
    assert re.search(r'CHECK-DAG: +"num_warps":"?\d', (tmp_path / "t.hlo").read_text())
    assert hlo_lit("update", "--check", "t.hlo").returncode == 0
    test = tmp_path / "t.hlo"
    test.write_text(test.read_text().replace('"num_warps":"', '"num_warps":"9'))
    assert run("lit", test).returncode == 1


lines = st.lists(st.sampled_from([f"{each}\n" for each in "abcdef"]), max_size=30)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(lines, lines)
def test_a_diff_turns_the_old_lines_into_the_new(old, new):
    hunks = re.split(r"(?m)^@@ -(\S+) \+(\S+) @@\n", "".join(align.unified_diff(old, new, "f")))
    assert hunks.pop(0) == "--- f\n+++ f\n"
    patched = list(old)
    for before, after, body in reversed(list(zip(*[iter(hunks)] * 3, strict=True))):
        rows = body.splitlines(keepends=True)
        assert new[span(after)] == [each[1:] for each in rows if each[0] in " +"]
        assert old[span(before)] == [each[1:] for each in rows if each[0] in " -"]
        patched[span(before)] = new[span(after)]
    assert patched == new


def span(written):
    """A range of no lines is known by the line before it."""
    first, count = map(int, f"{written},1".split(",")[:2])
    return slice(first - 1, first - 1 + count) if count else slice(first, first)
