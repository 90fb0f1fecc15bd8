"""Paths that start from the home folder or the working folder, which may change or be deleted."""

import os
import subprocess
import sys

import pytest
from helpers import ADD, BIN, error_of, output_of

from hlo_lit import Compiler, UsageError
from hlo_lit._base import cache
from hlo_lit._process import variables

CPU = "--platform=cpu"
DELETED = "the working folder has been deleted; change to one that exists"


@pytest.mark.parametrize(
    ("given", "meant"), [("~/x", "home/x"), ("x", "start/x"), ("../a:b", "a:b"), ("{}/a:b", "a:b")]
)
def test_the_cache_stays_where_it_was_meant_to_be(tmp_path, monkeypatch, given, meant):
    (tmp_path / "start").mkdir()
    monkeypatch.chdir(tmp_path / "start")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HLO_LIT_CACHE_DIR", given.format(tmp_path))
    assert variables.of_workers()["HLO_LIT_CACHE_DIR"] == str(tmp_path / meant)
    monkeypatch.chdir(tmp_path)
    assert cache.directory() == tmp_path / meant
    assert subprocess.getoutput("echo $HLO_LIT_CACHE_DIR") == str(tmp_path / meant)


def test_a_test_that_changes_folder_keeps_the_runs_cache(run, tmp_path):
    (tmp_path / "test_moving.py").write_text(
        "from hlo_lit._base import cache\n"
        "def test(monkeypatch, pytestconfig):\n"
        "    monkeypatch.chdir('/')\n"
        "    assert cache.directory() == pytestconfig.rootpath / 'x'\n"
    )
    done = run(sys.executable, "-m", "pytest", cwd=tmp_path, env={"HLO_LIT_CACHE_DIR": "x"})
    assert "1 passed" in output_of(done)


@pytest.fixture
def from_nowhere(run, tmp_path):
    """Runs a command in a folder that has been deleted."""

    def from_nowhere(command, *arguments, **options):
        (gone := tmp_path / "gone").mkdir()
        return run(BIN / command, *arguments, cwd=gone, preexec_fn=gone.rmdir, **options)

    return from_nowhere


def test_a_compile_needs_no_working_folder(from_nowhere, platform):
    # Python keeps the entry as it is, and so does an editable install.
    program = "import sys; sys.path.append('lib'); from hlo_lit.hlo_opt import run; run()"
    done = from_nowhere("python", "-P", "-c", program, f"--platform={platform}", stdin=ADD)
    assert " add(" in output_of(done)


@pytest.mark.parametrize("option", ["--release=.", "--xla_dump_to=d", "--xla_gpu_cuda_data_dir=d"])
def test_a_path_from_a_deleted_folder_is_refused(from_nowhere, option):
    message = error_of(from_nowhere("hlo-opt", CPU, option, stdin=ADD))
    assert f"{option.partition('=')[2]} is a relative path, and {DELETED}" in message


def test_a_link_that_cannot_be_followed_from_there_is_refused(from_nowhere, add_file):
    add_file.with_name("link").symlink_to(add_file.name)
    assert DELETED in error_of(from_nowhere("hlo-opt", "../link", CPU))


def test_a_command_says_that_its_folder_is_deleted(from_nowhere, add_file):
    done = from_nowhere("hlo-lit", "releases", add_file, "--wheels=.", "--crash")
    assert (done.returncode, done.stderr) == (1, f"hlo-lit: error: {DELETED}\n")


def test_a_deleted_folder_holds_no_cache_and_no_release(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with pytest.raises(UsageError, match=DELETED):
        Compiler("cpu", release=".")
    monkeypatch.setenv("HLO_LIT_CACHE_DIR", "x")
    assert cache.directory().is_relative_to(os.devnull)
