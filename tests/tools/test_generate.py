"""hlo-lit init, new and update, as users run them."""

import os
import re
import signal
import subprocess
import time

import pytest
from helpers import (
    ADD,
    BIN,
    CRASH_FLAGS,
    DOUBLE_NEGATION,
    REPORTS,
    TIME_LIMIT,
    output_of,
    write_suite,
)

CPU = "--platform=cpu"

NOISY = r"""HloModule noisy

FileNames
1 "/home/someone/train.py"

FunctionNames
1 "f"

FileLocations
1 {file_name_id=1 function_name_id=1 line=3 end_line=3 column=0 end_column=9}

StackFrames
1 {file_location_id=1 parent_frame_id=1}

ENTRY main {
  x = f32[12] parameter(0), metadata={op_name="jit(f)/x" stack_frame_id=1}
  k = f32[12] constant({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12})
  sum = f32[12] add(x, k)
  ROOT c = f32[12] custom-call(sum), custom_call_target="{{.*}} [[X]] RUN: false",
    backend_config={"note": "CHECK: absent"}
}
"""


@pytest.fixture
def new(hlo_lit, tmp_path):
    def new(module, *options, level="structure", name="t.hlo"):
        write_suite(tmp_path, {"in.txt": module})
        done = hlo_lit("new", "in.txt", "-o", name, f"--level={level}", "--", *options)
        assert done.returncode == 0, done.stderr
        return tmp_path / name

    return new


@pytest.mark.parametrize(
    ("module", "flags", "reason"),
    [
        (ADD, CRASH_FLAGS, "Check failed: "),
        ((REPORTS / "spmd-two-rotations.mlir").read_text(), (), "Expected instruction to have sh"),
    ],
    ids=["crash", "error"],
)
def test_a_compile_that_fails_is_pinned_to_its_message(
    hlo_lit, run, tmp_path, module, flags, reason
):
    write_suite(tmp_path, {"in.txt": module, "good.txt": ADD})
    assert "--failing" in hlo_lit("new", "in.txt", "-o", "t.hlo", "--", CPU, *flags).stderr
    assert hlo_lit("new", "in.txt", "-o", "t.hlo", "--failing", "--", CPU, *flags).returncode == 0
    assert f"// XFAIL: *\n// XFAIL-REASON: {reason}" in (tmp_path / "t.hlo").read_text()
    assert "Expectedly Failed: 1" in run("lit", "t.hlo", cwd=tmp_path).stdout
    refused = hlo_lit("new", "good.txt", "-o", "u.hlo", "--failing", "--", CPU)
    assert "good.txt compiles; drop --failing" in refused.stderr


def edit(path, old, new):
    text = path.read_bytes().decode()
    assert old in text
    path.write_bytes(text.replace(old, new).encode())


def test_init_makes_a_suite_that_both_runners_pass(hlo_lit, run, tmp_path):
    output_of(hlo_lit("init", "my suite"))
    assert len(os.listdir(tmp_path / "my suite")) == 2
    assert "Passed: 1" in run("lit", "my suite", cwd=tmp_path).stdout
    assert "1 passed" in run("pytest", "my suite", cwd=tmp_path).stdout
    again = hlo_lit("init", "my suite")
    assert (again.returncode, "lit.cfg.py exists already" in again.stderr) == (1, True)


def test_pytest_without_a_suite_loads_neither_lit_nor_the_compiler(run, tmp_path):
    heavy = "{'lit', 'jax', 'hlo_lit._api', 'hlo_lit.native', 'hlo_lit.testing._lit'}"
    test = f"import sys\ndef test(): assert not {heavy} & set(sys.modules)\n"
    (tmp_path / "test_plain.py").write_text(test)
    (tmp_path / "stray.hlo").write_text("// RUN: false\n")
    assert "1 passed" in output_of(run("pytest", cwd=tmp_path))


@pytest.mark.parametrize("level", ["structure", "full"])
def test_generated_test_passes_and_notices_a_lost_pass(new, hlo_lit, run, level):
    test = new(DOUBLE_NEGATION, CPU, "--stage=hlo,llvm", level=level)
    assert output_of(hlo_lit("update", "--check", test)) == "1 up to date\n"
    assert "0 findings" in output_of(hlo_lit("audit", test))
    assert run("lit", test).returncode == 0
    without = {"XLA_FLAGS": "--xla_disable_hlo_passes=algsimp"}
    assert "Failed: 1" in run("lit", test, env=without).stdout


def test_module_loses_its_noise_and_its_text_stays_text(new, hlo_opt, run):
    test = new(NOISY, CPU)
    assert not re.search(r"someone|metadata|FileNames|RUN: false|CHECK: absent", test.read_text())
    printed = output_of(hlo_opt(test, CPU, "--xla_dump_large_constants"))
    assert '"{{.*}} [[X]] RUN: false"' in printed
    assert '"CHECK: absent"' in printed
    assert "11, 12})" in printed
    assert run("lit", test).returncode == 0
    edit(test, '"{{.*}} [[X]]', '"anything [[X]]')
    assert "Failed: 1" in run("lit", test).stdout


@pytest.mark.cuda
def test_targets_share_their_common_checks(new, run):
    test = new(ADD, "--target=a100_pcie_80", "--target=h100_sxm", "--stage=hlo", "--stage=ptx")
    text = test.read_text()
    assert "// REQUIRES: cuda\n" in text
    assert re.search(r"PTX-A100_PCIE_80: +\.target sm_80", text)
    assert re.search(r"PTX-H100_SXM: +\.target sm_90", text)
    assert re.findall(r"/// (\S+): .*add\.rn\.f32", text) == ["PTX-DAG"]
    assert re.findall(r"/// (\S+): .* add\(", text) == ["HLO-NEXT"]
    assert run("lit", test).returncode == 0


def test_budget_has_headroom_and_notices_a_lost_donation(new, hlo_lit, run):
    donated = ADD.replace("HloModule m", "HloModule m, input_output_alias={ {}: (0, {}) }")
    test = new(donated.replace("[4]", "[1000]"), CPU, level="budget")
    assert "'flops<=1100'" in test.read_text()
    edit(test, "flops<=1100", "flops<=1050")
    assert output_of(hlo_lit("update", test)) == "1 up to date\n"
    edit(test, ", input_output_alias={ {}: (0, {}, may-alias) }", "")
    assert "expected alias_bytes>=4000, but alias_bytes is 0" in run("lit", "-v", test).stdout
    output_of(hlo_lit("update", test))
    assert "alias_bytes" not in test.read_text()
    assert run("lit", test).returncode == 0


def test_devices_decide_whether_collectives_get_limits_and_words_do_not(new, hlo_lit):
    test = new(ADD.replace("HloModule m", "HloModule replica_sharding"), CPU, level="budget")
    edit(test, "ENTRY", "// It has no num_partitions.\nENTRY")
    assert output_of(hlo_lit("update", test)) == "1 up to date\n"
    assert "all_gather" not in test.read_text()
    before = test.read_text()
    for old, several in (
        ("--stage", "--num_replicas=2 --stage"),
        ("(0)", "(0), sharding={replicated}"),
    ):
        test.write_text(before.replace(old, several))
        output_of(hlo_lit("update", test))
        assert "'all_gather_count<=0'" in test.read_text()


def test_a_comment_does_not_cost_a_constant_its_values(new):
    module = "// k = s32[2] constant({...})\nENTRY e {\n  ROOT k = s32[2] constant({7, 8})\n}\n"
    assert "%k = s32[2]{0} constant({7, 8})" in new(module, "--passes=dce").read_text()


def test_options_are_quoted_and_files_found_from_the_test(new, run, tmp_path):
    (tmp_path / "my 100%.txt").write_text("algsimp")
    flag = "--xla_disable_hlo_passes=it's; %s > x"
    test = new(DOUBLE_NEGATION, "--passes-file=my 100%.txt", flag, name="a b/é.hlo")
    assert "--passes-file=%S/'../my 100%%.txt'" in test.read_text()
    shown = run("lit", "-a", test)
    assert shown.returncode == 0
    assert """'--xla_disable_hlo_passes=it'"'"'s; %s > x'""" in shown.stdout


def test_module_that_nothing_changes_says_so(hlo_lit, tmp_path):
    (tmp_path / "in.txt").write_text(ADD)
    done = hlo_lit("new", "in.txt", "-o", "t.hlo", "--", "--passes=dce")
    assert "changes nothing that these checks pin" in done.stderr
    assert "0 findings" in output_of(hlo_lit("audit", "t.hlo"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bad.txt", "-o", "t.hlo", "--", CPU], "bad.txt:6:"),
        (["in.txt", "-o", "old.hlo", "--", CPU], "old.hlo exists; pass --force"),
        (["in.txt", "-o", "t.txt", "--", CPU], "ends in .hlo"),
        (["in.txt", "-o", "t.hlo", "--", CPU, "--stage=ptx"], "has no stage 'ptx'"),
        (["in.txt", "-o", "t.hlo", "--", CPU, "--target=h100"], "has no target 'h100'"),
        (["in.txt", "-o", "t.hlo", "--", CPU, "--o=x"], "--o cannot be among"),
        (["in.txt", "-o", "old.hlo", "--force", "--", CPU, *CRASH_FLAGS], "in.txt: stage hlo: XLA"),
    ],
)
def test_new_refuses_and_writes_nothing(hlo_lit, tmp_path, arguments, cause):
    files = {"in.txt": ADD, "bad.txt": ADD.replace("add(", "ad("), "old.hlo": "mine"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = hlo_lit("new", *arguments)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == files


def test_update_rewrites_only_generated_lines(new, hlo_lit):
    second = DOUBLE_NEGATION.replace("double_negation", "second").replace("sine", "tanh")
    test = new(f"{DOUBLE_NEGATION}// -----\n{second}", "--passes=algsimp", "--split-input-file")
    root = re.search(r"///.* sine\(.*\n", test.read_text())[0]
    entry = re.search(r"///.*ENTRY\n", test.read_text())[0]
    edit(test, root, f"// The point.\n/// TODO: more.\n{root}")
    edit(test, entry, f"// CHECK-NOT: negate(\n{entry}")
    test.write_bytes(b"\xef\xbb\xbf" + test.read_bytes().replace(b"\n", b"\r\n"))
    edit(test, "sine(%twice)", "cosine(%twice)")
    before = test.read_bytes()

    checked = hlo_lit("update", "--check", test)
    assert (checked.returncode, test.read_bytes()) == (3, before)
    assert re.search(r"(?m)^-///.* sine\(.*\n\+///.* cosine\(", checked.stdout)
    assert output_of(hlo_lit("update", test)) == checked.stdout.replace("out of date", "updated")
    assert test.read_bytes() == before.replace(b" sine(%[[", b" cosine(%[[")
    assert output_of(hlo_lit("update", test)) == "1 up to date\n"


def test_update_fills_an_unchecked_matrix_and_leaves_other_tests(hlo_lit, run, tmp_path):
    matrix = (
        "// MATRIX: ON --passes=algsimp\n// MATRIX: OFF --passes=dce\n"
        "// RUN: hlo-opt %s %{options} | FileCheck %s %{prefixes}\n"
    )
    by_hand = f"// RUN: hlo-opt %s {CPU} | FileCheck %s\n// CHECK: add(\n{ADD}"
    write_suite(tmp_path, {"matrix.hlo": matrix + DOUBLE_NEGATION, "hand.hlo": by_hand})
    assert output_of(hlo_lit("update", ".")).endswith("1 updated, 1 written by hand\n")
    assert (tmp_path / "hand.hlo").read_text() == by_hand
    text = (tmp_path / "matrix.hlo").read_text()
    assert re.findall(r"/// (\S+): .*negate\(", text) == ["OFF-NEXT"] * 2
    assert re.findall(r"/// (\S+): .*parameter\(", text) == ["CHECK-NEXT"]
    assert "Passed: 3" in run("lit", tmp_path).stdout


@pytest.mark.parametrize(
    ("old", "new_", "cause"),
    [
        ("sine(%twice)", "sine(%nothing)", "left as it was: "),
        ("FileCheck %s\n", f"FileCheck %s\n// RUN: hlo-opt %s {CPU} | FileCheck %s\n", "its own"),
        ("ENTRY %main", "// CHECK: never\nENTRY %main", "fails even with new generated checks"),
        ("// RUN:", "// REQUIRES: moon\n// RUN:", "no generated test can run here"),
    ],
)
def test_update_that_cannot_succeed_says_why(new, hlo_lit, old, new_, cause):
    test = new(DOUBLE_NEGATION, "--passes=algsimp")
    edit(test, old, new_)
    before = test.read_bytes()
    done = hlo_lit("update", test)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert test.read_bytes() == before


@pytest.mark.parametrize("reason", ["", "\n// XFAIL-REASON: another"])
def test_update_does_not_bless_an_expected_failure(new, hlo_lit, reason):
    test = new(DOUBLE_NEGATION, "--passes=algsimp")
    edit(test, "sine(%twice)\n}", "tanh(%twice)\n}\n// XFAIL: *" + reason)
    before = test.read_bytes()
    assert "known to be wrong" in hlo_lit("update", test).stderr
    assert test.read_bytes() == before


def test_interrupted_update_leaves_the_file(new, environment, tmp_path):
    test = new(DOUBLE_NEGATION, "--passes=algsimp")
    edit(test, "sine(%twice)\n}", "tanh(%twice)\n}\n// RUN: touch %S/started && sleep 300")
    before = test.read_bytes()
    with subprocess.Popen(
        [BIN / "hlo-lit", "update", test],
        env=environment,
        process_group=0,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "started").exists() and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.5)
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=TIME_LIMIT)[1] == b"hlo-lit: interrupted\n"
    assert test.read_bytes() == before


@pytest.mark.parametrize("command", [["lit", "--update-tests"], ["pytest", "--hlo-update"]])
def test_runners_update_failing_tests_when_asked(new, run, tmp_path, command):
    test = new(DOUBLE_NEGATION, "--passes=algsimp")
    edit(test, "sine(%twice)", "tanh(%twice)")
    expected = test.read_text().replace(" sine(", " tanh(")
    done = run(*command, test, cwd=tmp_path)
    assert done.returncode == 0
    assert re.search(r"(?m)^\+///.* tanh\(", done.stdout)
    assert test.read_text() == expected


def test_force_replaces_a_test(new, hlo_lit, tmp_path):
    test = new(ADD, CPU)
    (tmp_path / "in.txt").write_text(DOUBLE_NEGATION)
    assert hlo_lit("new", "in.txt", "-o", test, "--force", "--", CPU).returncode == 0
    assert "sine(" in test.read_text() and "add(" not in test.read_text()


def test_update_changes_the_level(new, hlo_lit):
    test, full = new(ADD, CPU), new(ADD, CPU, level="full", name="full.hlo")
    assert test.read_text() != full.read_text()
    assert hlo_lit("update", test, "--level=full").returncode == 0
    assert test.read_text() == full.read_text()
