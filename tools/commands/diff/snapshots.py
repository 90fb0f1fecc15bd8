"""Finds the program of which a test's snapshot was taken, as the file itself holds none."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from hlo_lit._base.errors import UsageError
from hlo_lit.testing import _saved_calls as saved_calls
from hlo_lit.testing._saved_calls import SavedCall
from hlo_lit.testing._snapshots import stored
from hlo_lit.testing._snapshots.stored import ProgramSnapshot

from ..._harness import fixture_tests, inputs


def sides_of(options: argparse.Namespace) -> tuple[list[inputs.Resolver], ProgramSnapshot]:
    """The program then and now: of the snapshot that is named, or else of a stale one."""
    test, name = options.input, options.snapshot
    if options.other or options.run:
        raise UsageError("--snapshot chooses both sides; drop it, or --run and the second input")
    if not fixture_tests.is_one(test):
        raise UsageError(f"--snapshot needs a test of pytest; write {test} as FILE.py::NAME")
    calls = [e for e in fixture_tests.calls(test) if e.snapshot and os.path.isfile(e.snapshot)]
    if not (named := [e for e in calls if Path(name).name in ("", Path(e.snapshot).name)]):
        own = ", ".join(Path(each.snapshot).name for each in calls)
        step = f"name one of {own}" if own else "take one with pytest --hlo-update"
        raise UsageError(f"{test} has no snapshot{name and f' {name}'}; {step}")
    now = max(named, key=lambda each: each.is_stale)
    file = Path(now.snapshot)
    kept = saved_calls.kept_for(file)
    then = fixture_tests.with_files(test, kept) if kept else _committed(test, file)
    resolvers = [inputs.of_fixture(each.compile.replace(stage="hlo")) for each in (then, now)]
    return resolvers, stored.parse(file.read_bytes(), os.path.relpath(file))


def _committed(test: str, file: Path) -> SavedCall:
    """Runs the test in a clone, at the commit that last wrote the file."""
    top = Path(_git(file, file.parent, "rev-parse", "--show-toplevel"))
    commit = _git(file, file.parent, "log", "-1", "--format=%H", "--", f":(literal){file.name}")
    if not commit or _git(file, file.parent, "status", "--porcelain", f":(literal){file.name}"):
        raise _lost(file, "it is not committed")
    path, _, name = test.partition("::")
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
        clone = Path(folder, commit[:12])
        _git(file, top, "clone", "--quiet", "--shared", "--no-checkout", ".", str(clone))
        _git(file, clone, "checkout", "--quiet", "--detach", commit)
        here = Path.cwd().resolve()
        start = clone / here.relative_to(top) if here.is_relative_to(top) else clone
        there = clone / Path(path).resolve().relative_to(top)
        calls = fixture_tests.calls(f"{there}::{name}", start if start.is_dir() else clone)
    if not (same := [each for each in calls if Path(each.snapshot).name == file.name]):
        raise _lost(file, f"the test does not take it at commit {commit[:12]}")
    return same[0]


def _git(file: Path, folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True)
    except OSError as error:
        raise _lost(file, f"git cannot run: {error.strerror}") from None
    if done.returncode:
        raise _lost(file, f"git says: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _lost(file: Path, cause: str) -> UsageError:
    return UsageError(
        f"the program behind {os.path.relpath(file)} is not in this machine's cache, and {cause}; "
        "give the test of an older checkout as a first input, in place of --snapshot"
    )
