"""hlo-lit coverage tells a catch by a check from a broken compile, a miss and an idle pass."""

import json
import re

import pytest
from helpers import DOUBLE_NEGATION, write_suite

from hlo_lit import tools
from hlo_lit.tools._harness import flag_table

RUN = "// RUN: hlo-opt %s --platform=cpu"

FILES = {
    "negations.hlo": f"{RUN} --xla_gpu_ftz | FileCheck %s\n"
    "// CHECK-NOT: negate(\n// CHECK: sine(\n" + DOUBLE_NEGATION,
    "budget.hlo": f"{RUN} --expect='fusions==1' --xla_disable_hlo_passes=algsimp "
    "--expect='flops>=8'\n" + DOUBLE_NEGATION,
    # The backend has no code for a Cholesky decomposition that was not expanded.
    "cholesky.hlo": f"{RUN} --stage=llvm-before-optimizations\n"
    "ENTRY main { a = f32[2,2] parameter(0)\n ROOT c = f32[2,2] cholesky(a), lower=true }\n",
    # Not the whole pipeline, so it must not count.
    "single_pass.hlo": f"{RUN} --passes=logistic-expander | FileCheck %s\n// CHECK: exponential(\n"
    "ENTRY main { a = f32[2] parameter(0)\n ROOT c = f32[2] logistic(a) }\n",
    "failing.hlo": f"{RUN} | FileCheck %s\n// CHECK: absent\n" + DOUBLE_NEGATION,
}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return write_suite(tmp_path_factory.mktemp("suite"), FILES)


def test_outcome_of_each_pass_and_flag(run, suite):
    result = run("hlo-lit", "coverage", "--json", cwd=suite)
    assert result.stderr == "hlo-lit: warning: failing.hlo fails as it is, so it is left out\n"
    report = json.loads(result.stdout)
    assert list(report) == ["cpu", "flags", "flag_table"]
    assert [e["name"] for e in report.pop("flag_table")] == [e["name"] for e in report["flags"]]
    outcomes = {e["name"]: (e["outcome"], e["test"]) for each in report.values() for e in each}
    assert outcomes["algsimp"] == ("check", "negations.hlo")
    assert outcomes["cholesky_expander"] == ("break", "cholesky.hlo")
    assert outcomes["while-loop-trip-count-annotator"] == ("missed", None)
    assert outcomes["logistic-expander"] == ("idle", None)
    assert outcomes["shape-canonicalizer"] == ("unseen", None)
    assert outcomes["xla_disable_hlo_passes"] == ("check", "budget.hlo")
    assert outcomes["xla_gpu_ftz"] == ("missed", None)
    assert outcomes["xla_cpu_enable_fast_math"] == ("idle", None)


def test_report_for_people(run, suite):
    lines = run("hlo-lit", "coverage", "--only=cpu", "negations.hlo", cwd=suite).stdout.splitlines()
    assert lines[0].startswith("cpu passes: 1 of ")
    assert lines[1] == "  1 caught by a CHECK or a budget"
    assert lines[2].split() == ["algsimp", "negations.hlo"]


def test_max_tests_limits_the_tries(run, tmp_path):
    write_suite(tmp_path, dict.fromkeys(["a.hlo", "b.hlo"], FILES["negations.hlo"]))

    def tries(*limit):
        result = run("hlo-lit", "coverage", "--json", "--only=flags", *limit, cwd=tmp_path)
        return {e["name"]: e["tried"] for e in json.loads(result.stdout)["flags"] if e["tried"]}

    assert tries() == {"xla_gpu_ftz": 2}
    assert tries("--max-tests=1") == {"xla_gpu_ftz": 1}


def test_test_that_names_a_pass_is_tried_first_and_even_if_the_pass_was_idle(run, tmp_path):
    blind = f"{RUN}\n{DOUBLE_NEGATION}"
    # The second RUN line makes it the slowest.
    named = f"{RUN}\n// It is about algsimp, and not qr_expander.\n{FILES['negations.hlo']}"
    write_suite(tmp_path, {"a.hlo": blind, "b.hlo": blind, "c.hlo": named})
    result = run("hlo-lit", "coverage", "--json", "--only=cpu", "--max-tests=1", cwd=tmp_path)
    outcomes = {e["name"]: (e["outcome"], e["test"]) for e in json.loads(result.stdout)["cpu"]}
    assert outcomes["algsimp"] == ("check", "c.hlo")
    assert outcomes["qr_expander"] == ("missed", None)


def test_flag_table_needs_no_suite_and_counts_its_rows(run, tmp_path):
    result = run("hlo-lit", "coverage", "--flag-table", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    title, *kinds = re.split(r"(?m)^  (?=\d)", result.stdout)
    counts = [int(each.split()[0]) for each in kinds]
    assert counts == [len(each.splitlines()) - 1 for each in kinds]
    assert title == f"what the {sum(counts)} flags do\n"
    examples = (
        "xla_gpu_ftz",
        "xla_gpu_nccl_p2p_max_nchannels",
        "xla_dump_to",
        "xla_tpu_detect_nan",
    )
    assert all(name in kind.split() for name, kind in zip(examples, kinds, strict=True))
    assert re.search(r"xla_gpu_shard_autotuning +Untested\. .* on a device", kinds[0])


@pytest.mark.parametrize("arguments", [["--flag-table"], ["--only=flags", "cholesky.hlo"]])
def test_a_flag_that_is_not_sorted_is_a_finding(arguments, suite, tmp_path, monkeypatch, capsys):
    older = tmp_path / "flags.toml"
    older.write_text(flag_table.TABLE.read_text().replace("xla_gpu_ftz = ", "# "))
    monkeypatch.setattr(flag_table, "TABLE", older)
    monkeypatch.chdir(suite)
    assert tools.main(["coverage", *arguments]) == 3
    output = capsys.readouterr()
    assert output.out.endswith("  1 are not sorted\n    xla_gpu_ftz\n")
    assert "flags that are not sorted: xla_gpu_ftz; upgrade hlo-lit" in output.err
