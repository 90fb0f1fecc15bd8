"""hlo-lit audit finds each kind of weak test, at its line, and leaves a sound one alone."""

import json

import pytest
from helpers import DOUBLE_NEGATION, write_suite
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_lit.testing._model import LitFile
from hlo_lit.tools._harness import lint

RUN = "// RUN: hlo-opt %s --platform=cpu | FileCheck %s\n"
SPLIT = "// RUN: hlo-opt %s --platform=cpu --split-input-file | FileCheck %s\n"
FUSED = "// CHECK: fusion(\n"
LABEL = "// CHECK-LABEL: HloModule double_negation\n"
NEXT = DOUBLE_NEGATION + "// -----\n"
KEEPS_NEGATIONS = (
    "// RUN: hlo-opt %s --platform=cpu --xla_disable_hlo_passes=algsimp | FileCheck %s\n"
    "// CHECK: negate(\n"
)

# Each file's text before its last module, and the lines and kinds of its findings.
CASES = {
    "sound": (RUN + FUSED + "// NOTE: a remark.\n// CPU prose: fine.\n", []),
    "sound_split": (SPLIT + LABEL + FUSED + NEXT + LABEL + FUSED, []),
    "sound_flag": (KEEPS_NEGATIONS + FUSED, []),
    "sound_budget": ("// RUN: hlo-opt %s --platform=cpu --expect='fusions==1'\n", []),
    "sound_matrix": (
        "// MATRIX: OFF --xla_disable_hlo_passes=algsimp\n// MATRIX: ON\n"
        "// RUN: hlo-opt %s --platform=cpu %{options} | FileCheck %s %{prefixes}\n"
        "// OFF: negate(\n" + FUSED,
        [],
    ),
    "sound_condition": (
        RUN.replace("%s\n", "%s %if cpu || cuda %{ --check-prefix=ANY %}\n") + "// ANY: fusion(\n",
        [],
    ),
    "sound_condition_in_a_value": (
        RUN.replace("%s\n", "%s --check-prefix=%if cpu %{ONE%} %else %{TWO%}\n")
        + "// ONE: fusion(\n// TWO: fusion(\n",
        [],
    ),
    "typo": (RUN + FUSED + "// CHEK: absent\n", [(3, "misspelled")]),
    "typo_in_kind": (RUN + FUSED + "// CHECK-NXT: absent\n", [(3, "misspelled")]),
    "no_colon": (RUN + FUSED + "// CHECK-NOT fusion\n", [(3, "misspelled")]),
    "space_before_colon": (RUN + FUSED + "// CHECK : absent\n", [(3, "misspelled")]),
    "lower_case": (RUN + FUSED + "// check: absent\n", [(3, "misspelled")]),
    "typo_in_run": (RUN + FUSED + "// REQUIRE: cuda\n", [(3, "misspelled")]),
    "run_with_no_colon": (RUN + FUSED + "// RUN false\n", [(3, "misspelled")]),
    "typo_and_no_colon": (RUN + FUSED + "// CHECK-NXT absent\n", [(3, "misspelled")]),
    "typo_in_a_block_comment": (RUN + FUSED + "/* CHEK: absent */\n", [(3, "misspelled")]),
    "dash_before": (RUN + FUSED + "//-CHECK: absent\n", [(3, "misspelled")]),
    "stray_key_in_not": (RUN + FUSED + "// CHECK-NOT:; fusion\n", [(3, "misspelled")]),
    "prose_about_runs": (RUN + FUSED + "// RUN lines come first.\n", []),
    "after_end": (RUN + FUSED + "// END.\n// RUN: false\n", [(4, "ignored")]),
    "unknown_feature": (RUN + FUSED + "// RUN: %if asserts %{ false %}\n", [(3, "feature")]),
    "unused_prefix": (RUN + FUSED + "// HOPPER-NOT: absent\n", [(3, "unused-prefix")]),
    "unoptimized": (RUN + "// CHECK: sine(\n", [(2, "unoptimized")]),
    "unoptimized_section": (
        SPLIT + LABEL + FUSED + NEXT + LABEL + "// CHECK: sine(\n",
        [(13, "unoptimized")],
    ),
    "only_not": (RUN + LABEL + "// CHECK-NOT: negate(\n", [(2, "only-not")]),
    "no_check": ("// RUN: hlo-opt %s --platform=cpu\n", [(1, "no-check")]),
    "section_without_check": (SPLIT + LABEL + FUSED + NEXT, [(12, "no-check")]),
    "section_without_label": (SPLIT + LABEL + FUSED + NEXT + FUSED, [(13, "no-label")]),
    "idle_flag": (RUN.replace("=cpu", "=cpu --xla_gpu_ftz") + FUSED, [(1, "flag")]),
    "idle_flag_in_a_branch": (
        RUN.replace("=cpu", "=cpu %if jaxlib-ge-0.7 %{ --xla_gpu_ftz %}") + FUSED,
        [(1, "flag")],
    ),
    "flag_in_a_branch_not_taken": (
        RUN.replace("=cpu", "=cpu %if jaxlib-lt-0.7 %{ --xla_gpu_ftz %}") + FUSED,
        [],
    ),
    "bare_xfail": ("// XFAIL: *\n" + RUN + "// CHECK: absent\n", [(1, "xfail")]),
    "waived": (RUN + "// AUDIT-OK: unoptimized, the sine must survive.\n// CHECK: sine(\n", []),
    "waived_without_reason": (
        RUN + "// CHECK: sine(\n// AUDIT-OK: unoptimized\n",
        [(2, "unoptimized")],
    ),
    "bad_matrix": ("// MATRIX: lower\n" + RUN + FUSED, [(1, "malformed")]),
}


def test_each_kind_of_weakness_is_found(run, tmp_path):
    files = {f"{name}.hlo": text + DOUBLE_NEGATION for name, (text, _) in CASES.items()}
    result = run("hlo-lit", "audit", "--json", cwd=write_suite(tmp_path, files))
    assert result.returncode == 3
    found = {name: [] for name in CASES}
    for each in json.loads(result.stdout)["findings"]:
        found[each["file"].removesuffix(".hlo")].append((each["line"], each["kind"]))
    assert found == {name: expected for name, (_, expected) in CASES.items()}


def test_report_for_people(run, tmp_path):
    files = {f"{name}.hlo": CASES[name][0] + DOUBLE_NEGATION for name in ("sound", "typo")}
    suite = write_suite(tmp_path, files)
    clean = run("hlo-lit", "audit", "sound.hlo", cwd=suite)
    assert (clean.returncode, clean.stdout, clean.stderr) == (
        0,
        "1 of 1 could go upstream as they are; --upstream says which\n"
        "1 files audited, 0 findings\n",
        "",
    )
    weak = run("hlo-lit", "audit", "typo.hlo", cwd=suite)
    assert weak.stdout.startswith(
        "typo.hlo:3: misspelled: 'CHEK:' is ignored; did you mean 'CHECK:'?"
    )


@pytest.mark.parametrize("command", ["audit", "coverage"])
def test_folder_without_tests_is_refused(run, tmp_path, command):
    result = run("hlo-lit", command, tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"hlo-lit: error: {tmp_path} holds no tests")


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.lists(
        st.sampled_from(
            [RUN, SPLIT, FUSED, LABEL, "// -----\n", "// XFAIL: *\n", "// A-B:", "\\\n"]
        )
        | st.text(max_size=12)
    ).map("".join)
)
def test_findings_lie_within_the_file(text):
    assert all(1 <= each.line <= text.count("\n") + 1 for each in lint.findings(LitFile(text)))
