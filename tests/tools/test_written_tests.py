"""What the tests that new and reduce write hold, and that they outlive their inputs."""

import shutil

import pytest
from helpers import ADD, CRASH_FLAGS, REPORTS, write_suite

from hlo_lit.tools import main
from hlo_lit.tools._predicates import conditions

CPU = "--platform=cpu"


@pytest.fixture
def suite(tmp_path, monkeypatch):
    """A suite in a project, which is the working folder."""
    monkeypatch.setattr(conditions, "REPEATS", 1)
    suite = write_suite(tmp_path / "project/suite", {})
    monkeypatch.chdir(suite.parent)
    (suite.parent / "m.hlo").write_text(ADD)
    return suite


def after_a_move(run, suite):
    """What lit says of the suite, once the whole project lies elsewhere."""
    assert str(suite.parents[1]) not in (suite / "t.hlo").read_text()
    moved = suite.parent.rename(suite.parent.with_name("moved here"))
    return run("lit", "-a", moved / "suite").stdout


@pytest.mark.cuda
def test_a_reduced_test_outlives_the_archive_of_its_dump(run, hlo_opt, suite, capsys):
    hlo_opt("m.hlo", "--target=l4", "--stage=stats", "--xla_dump_to=dump", cwd=suite.parent)
    [gpu] = (suite.parent / "dump").glob("*gpu_target_config.pbtxt")
    gpu.write_text(gpu.read_text().replace("core_count: ", "core_count: 1"))
    archive = shutil.make_archive("dump", "tar", "dump")
    shutil.rmtree("dump")
    assert main(["reduce", archive, "-o", "suite/t.hlo", "--crash", "--", *CRASH_FLAGS]) == 0
    assert "The fault: XLA crashed (Aborted); hlo_pass_pipeline.cc:" in capsys.readouterr().out
    (suite.parent / "dump.tar").unlink()
    assert "=%S/t.gpu_target_config.pbtxt" in (suite / "t.hlo").read_text()
    assert "# | hlo-opt: error: " in (said := after_a_move(run, suite))
    assert "stage stats: XLA crashed (Aborted)" in said


def test_a_script_and_the_users_files_are_found_from_the_test(run, suite, monkeypatch):
    (suite.parent / "check.sh").write_text('echo found it; ! grep -q add "$1"')
    monkeypatch.setenv("XLA_FLAGS", f"--xla_dump_to={suite}/d --xla_gpu_cuda_data_dir={suite}")
    assert main(["reduce", "m.hlo", "-o", "suite/t.hlo", "--script=sh check.sh"]) == 0
    assert "# | found it" in after_a_move(run, suite)


def test_a_test_that_is_reduced_into_another_folder_still_finds_its_files(run, suite):
    (suite.parent / "checks").write_text("CHECK-NOT: add(")
    (suite.parent / "m.hlo").write_text(f"// RUN: hlo-opt %s {CPU} | FileCheck %S/checks\n{ADD}")
    assert main(["reduce", "m.hlo", "-o", "suite/t.hlo"]) == 0
    assert "CHECK-NOT: excluded string found" in after_a_move(run, suite)


@pytest.mark.parametrize(
    ("command", "verdict"), [(["new", "--failing"], "XFAIL"), (["reduce", "--error"], "FAIL")]
)
def test_a_failure_in_the_conversion_is_pinned_as_stablehlo(run, suite, command, verdict):
    module = (REPORTS / "swapped-tuple-donation.mlir").read_text()
    (suite.parent / "m.mlir").write_text(module.rstrip() + f' loc("{suite}/model.py":1:1)')
    assert main([command[0], "m.mlir", command[1], "-o", "suite/t.hlo", "--", CPU]) == 0
    assert "func.func @main" in (suite / "t.hlo").read_text()
    said = after_a_move(run, suite)
    assert f"\n{verdict}: suite :: t.hlo" in said
    assert "invalid HLO: RET_CHECK failure" in said


@pytest.mark.cuda
def test_a_failed_new_leaves_the_very_files_that_were_there(hlo_opt, suite):
    hlo_opt("m.hlo", "--target=l4", "--stage=stats", "--xla_dump_to=dump", cwd=suite.parent)
    [gpu] = (suite.parent / "dump").glob("*gpu_target_config.pbtxt")
    gpu.write_text(gpu.read_text().replace("core_count: ", "core_count: 1"))
    for name in ("t.hlo", "t.gpu_target_config.pbtxt"):
        (suite / name).write_text("earlier")

    def files():
        return {e: (e.stat().st_ino, e.read_text()) for e in suite.glob("*") if e.name != "Output"}

    before = files()
    assert main(["new", "dump", "-o", "suite/t.hlo", "--force", "--", *CRASH_FLAGS]) == 1
    assert files() == before
