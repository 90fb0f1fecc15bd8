"""Commands that compare with a real release, which is downloaded."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ADD, write_suite
from packaging.version import Version

from hlo_lit import _platforms
from hlo_lit._base import installation
from hlo_lit.tools import main
from hlo_lit.tools._predicates import conditions
from hlo_lit.tools.commands import upgrade
from hlo_lit.tools.commands.upgrade import upgrade_report

DONATED = Path(__file__).parents[3] / "testsuite/cpu/buffers/loop_reads_donated_array_in_place.hlo"
OLD = "0.11.0"  # The last release on which that test fails.

newer_than_old = pytest.mark.skipif(
    Version(installation.jaxlib().version) <= Version(OLD), reason=f"compares with {OLD}"
)


@pytest.mark.slow
@pytest.mark.downloads
@pytest.mark.rocm
@newer_than_old
def test_amd_tests_run_on_an_old_releases_plugin(hlo_lit, tmp_path, monkeypatch):
    test = f"// RUN: hlo-opt %s --target=mi300\n// REQUIRES: rocm\n{ADD}"
    write_suite(tmp_path, {"t.hlo": f"{test}// RUN: %if rocm-plugin-eq-{OLD} %{{ false %}}\n"})
    monkeypatch.setattr(conditions, "REPEATS", 1)
    report = json.loads(hlo_lit("upgrade", "--to", OLD, "--json").stdout)
    assert [(each["from"], each["to"]) for each in report["flips"]] == [("PASS", "FAIL")]
    assert report["plugins"].keys() == {"rocm"}
    assert report["plugins"]["rocm"]["from"] == str(_platforms.named("rocm").build())
    assert report["plugins"]["rocm"]["to"].startswith(f"jax-rocm7-pjrt {OLD}")
    assert report["passes"]["rocm"]["vanished"]
    assert f"Bad on {OLD}." in hlo_lit("releases", "t.hlo", "--from", OLD, "--to", OLD).stdout


@pytest.mark.downloads
@newer_than_old
@pytest.mark.parametrize(("side", "other"), [("old", "new"), ("new", "old")])
def test_diff_compiles_one_side_with_another_release(hlo_lit, side, other):
    done = hlo_lit(
        "diff", DONATED, f"--{'against' if side == 'old' else 'release'}={OLD}", "--json"
    )
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert OLD in report[side]["release"] and OLD not in report[other]["release"]
    temporaries = dict(zip(("old", "new"), report["stats"]["temp_bytes"], strict=True))
    assert temporaries[other] < 1024 < 2**22 < temporaries[side]


@pytest.mark.slow
@pytest.mark.downloads
@newer_than_old
def test_reduce_keeps_only_what_is_good_on_another_release(hlo_lit, add_file):
    # On the old release the script is good for as long as the addition is there.
    script = f'--script=hlo-opt --version | grep -q "jaxlib {OLD}" && grep -q "add(" "$1"'
    assert hlo_lit("reduce", add_file, "-o", "any.hlo", script).returncode == 0
    assert hlo_lit("reduce", add_file, "-o", "good.hlo", script, f"--against={OLD}").returncode == 0
    assert " add(" not in Path("any.hlo").read_text()
    assert " add(" in Path("good.hlo").read_text()


@pytest.mark.slow
@pytest.mark.downloads
@newer_than_old
def test_upgrade_and_releases_find_a_real_regression(tmp_path, monkeypatch, capsys):
    fixture_test = (
        "import jax, execnet  # Only the user's environment has the second.\n"
        "def test_lowering(hlo):\n"
        f"    assert jax.__version__ != '{OLD}', 'old | <jax>'\n"
        "def test_unrelated():\n"
        f"    assert jax.__version__ != '{OLD}'\n"
    )
    write_suite(tmp_path / "hlo", {})
    shutil.copy(DONATED, tmp_path / "hlo/known.hlo")
    (tmp_path / "hlo/new.hlo").write_text(DONATED.read_text().replace("XFAIL", "COM"))
    (tmp_path / "test_model.py").write_text(fixture_test)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(conditions, "REPEATS", 1)
    # Without a plugin here, none is downloaded.
    monkeypatch.setattr(upgrade, "_works_here", lambda _: False)
    assert main(["upgrade", "--to", OLD, "--json"]) == 3
    report = json.loads(capsys.readouterr().out)
    assert {each["name"]: each["kind"] for each in report["flips"]} == {
        "hlo/known.hlo": "known",
        "hlo/new.hlo": "breaks",
        "test_model.py::test_lowering": "breaks",
    }
    [moved] = (each for each in report["budgets"] if each["name"] == "hlo/new.hlo")
    assert (moved["key"], moved["to"]) == ("temp_bytes", 4194436) and moved["from"] < 1024
    assert report["flags"]["vanished"]
    assert report["passes"]["cpu"]["vanished"]
    assert f"hlo/new.hlo temp_bytes: {moved['from']} -> 4,194,436" in upgrade_report.text(report)
    row = r"| `test_model.py::test_lowering` | `PASS` | `FAIL` | `AssertionError: old \| <jax>` |"
    assert row in upgrade_report.markdown(report)

    monkeypatch.setenv("HLO_LIT_REQUIRE", "cuda")
    assert main(["releases", "hlo/known.hlo", "--from", OLD, "--to", OLD, "--json"]) == 0
    [report] = json.loads(capsys.readouterr().out)["subjects"]
    assert report["bad"] == [[OLD, OLD]]
    assert report["releases"][0]["figures"]["temp_bytes"] == 4194436
