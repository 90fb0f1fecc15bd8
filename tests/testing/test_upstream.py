"""Suites under XLA's own hlo-opt. A script with its options and its answers stands in for it."""

import json
import re
import sys

import pytest
from helpers import ADD, write_suite

# As opt_main.cc reads its command line, in a build for the CPU. It prints its input.
STAND_IN = f"""#!{sys.executable} -S
import sys
KNOWN = "o platform format stage list-stages split-input-file passes list-passes emit-proto"
flags = dict(each[2:].partition("=")[::2] for each in sys.argv[1:] if each.startswith("--"))
inputs = [each for each in sys.argv[1:] if not each.startswith("--")]
if flags.get("platform", "transforms") not in ("transforms", "cpu"):
    sys.exit("Provider not found for platform")
if "list-stages" in flags:
    print("hlo\\nhlo-backend")
elif "list-passes" in flags:
    print("algsimp,dce")
elif len(inputs) != 1 or not all(e in KNOWN.split() or e.startswith("xla_") for e in flags):
    sys.exit("Must specify a single input file")
else:
    print("from XLA's", *(line for line in open(inputs[0]) if not line.startswith("//")))
"""

CPU = "hlo-opt %s --platform=cpu"
# A RUN line, and what it needs of ours.
NEEDS = {
    "plain": (f"{CPU} --xla_cpu_use_xnnpack=false", None),
    "passes": ("hlo-opt %s --passes=algsimp,dce", None),
    "option": (f"{CPU} --expect=copies==0", "needs --expect"),
    "target": ("hlo-opt %s --target=haswell", "needs --target"),
    "stage": (f"{CPU} --stage=stats", "needs --stage=stats"),
    "pass": ("hlo-opt %s --passes=dce,layout-assignment", "needs the pass layout-assignment"),
    "pipeline": ("hlo-opt %s --passes='(dce)*'", "needs more than a list of names"),
    "default": ("hlo-opt %s", "names no --platform"),
    "suffix": (f"{CPU} --o=%t && hlo-opt %t --platform=cpu", "with no --format"),
    "tool": ("hlo-lit run %s", "calls hlo-lit run"),
    "hidden": ("sh -c 'true; hlo-opt %s --platform=cpu --json'", "needs --json"),
}


@pytest.fixture
def suite(tmp_path):
    (binary := tmp_path / "bin/hlo-opt").parent.mkdir()
    binary.write_text(STAND_IN)
    binary.chmod(0o755)
    tests = {
        f"{name}.hlo": f"// RUN: {line} | FileCheck %s\n// CHECK: from XLA's\n{ADD}"
        for name, (line, _) in NEEDS.items()
    }
    tests["mended.hlo"] = f"// RUN: {CPU}\n// XFAIL: jaxlib-lt-99\n{ADD}"
    tests["gpu.hlo"] = "// RUN: false\n// REQUIRES: cuda\n"
    return write_suite(tmp_path / "suite", tests)


@pytest.mark.parametrize("runner", ["lit -a -j1 --path=bin", "pytest -v -rs --hlo-path=bin"])
def test_a_suite_runs_what_the_binary_can_and_says_why_not_the_rest(run, suite, runner):
    done = run(*runner.split(), suite, cwd=suite.parent)
    assert done.returncode == 0, done.stdout + done.stderr
    passed = re.findall(r"(?m)^PASS: suite :: (\w+)|::(\w+) PASSED", done.stdout)
    assert sorted(map("".join, passed)) == ["mended", "passes", "plain"]
    assert all(why in done.stdout for _, why in NEEDS.values() if why)
    assert "bin/hlo-opt has no cuda" in done.stdout
    assert f"XLA's hlo-opt at {suite.parent}/bin/hlo-opt" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("lit --path=absent", "absent does not exist"),
        ("lit --path=/bin/true", "does not answer --list-stages"),
        ("lit --path=bin -Drelease=installed", "a release needs ours; drop one"),
        ("pytest --hlo-path=suite", "--hlo-path suite has no hlo-opt of XLA's"),
    ],
)
def test_a_path_that_cannot_be_used_is_refused(run, suite, command, message):
    done = run(*command.split(), suite, cwd=suite.parent)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr


def test_a_link_to_a_binary_that_is_gone_does_not_bring_in_ours(run, suite, tmp_path):
    (tmp_path / "hlo-opt").symlink_to("cleaned/hlo-opt")
    done = run("lit", f"--path={tmp_path}", suite)
    assert done.returncode and "hlo-opt does not run" in done.stderr


def test_audit_says_which_tests_could_go_upstream(hlo_lit, suite):
    gpu = "// RUN: hlo-opt %s --platform=gpu"
    (suite / "any_gpu.hlo").write_text(f"{gpu}\n{ADD}")
    (suite / "ptx.hlo").write_text(f"{gpu} --stage=ptx --xla_gpu_target_config_filename=a\n{ADD}")
    (suite / "rows.hlo").write_text(f"// MATRIX: A --passes=dce\n// RUN: {CPU} %{{options}}\n{ADD}")
    report = json.loads(hlo_lit("audit", "suite", "--upstream", "--json").stdout)["upstream"]
    found = {name[len("suite/") : -len(".hlo")]: "; ".join(why) for name, why in report.items()}
    assert [name for name, why in found.items() if not why] == ["mended", "passes", "plain", "ptx"]
    assert all(why in found[name] for name, (_, why) in NEEDS.items() if why)
    assert (found["gpu"], found["rows"]) == ("names the feature cuda", "has MATRIX rows")
    assert "default GPU" in found["any_gpu"]
    assert hlo_lit("audit", "suite", "--upstream").stdout.endswith(
        "4 of 16 could go upstream as they are\n"
    )
