"""Runs the pytest tests that use the `hlo` fixture, for what became of their snapshots."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from hlo_lit._base.errors import SetupError
from hlo_lit.testing._snapshots import folders, report

# Not hlo_lit, hlo-opt or a file's suffix.
_FIXTURE = re.compile(rb"(?<![.\w])hlo(?![-\w])")
_OK, _TESTS_FAILED, _NO_TESTS = 0, 1, 5  # pytest's statuses.


class SnapshotResults(NamedTuple):
    tests_ran: bool
    states: list[str]  # Of each snapshot, in the words of hlo-lit update.
    troubles: list[str]


def may_be_in(given: str) -> bool:
    """Whether pytest is worth starting. A test may reach the fixture through a conftest.py."""
    path = Path(os.path.abspath(given))
    if not path.is_dir():
        return path.suffix == ".py" and path.is_file()
    found = list(folders.walk(path))
    if any(map(folders.is_snapshot, found)):
        return True
    code = [each for each in found if each.suffix == ".py" and "test" in each.name]
    above = [each / "conftest.py" for each in path.parents] if code else []
    return any(each.is_file() and _FIXTURE.search(each.read_bytes()) for each in (*code, *above))


def run(paths: list[str], update: bool, jobs: int) -> SnapshotResults:
    if not importlib.util.find_spec("pytest"):
        raise SetupError(f"{paths[0]} has tests that need pytest; install hlo-lit's pytest extra")
    paths = list(map(os.path.abspath, paths))
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
        results = Path(folder, "results.json")
        command = [sys.executable, "-m", "pytest", "-q", "-m", "hlo_fixture", *paths]
        command += [f"--hlo-results={results}", "--hlo-update" if update else "--hlo-no-update"]
        # Each worker must import JAX, which a few tests do not repay.
        if (workers := min(jobs, len(_stored(paths)) // 4)) > 1 and importlib.util.find_spec(
            "xdist"
        ):
            command.append(f"--numprocesses={workers}")
        sys.stdout.flush()
        status = subprocess.run(command).returncode
        states, failures = json.loads(results.read_bytes()) if results.exists() else ({}, {})
        has_ended = results.exists() and status in (_OK, _TESTS_FAILED, _NO_TESTS)
    troubles = [f"{test} did not pass: {why}" for test, why in failures.items()]
    words = [_in_words(Path(file), state, update) for file, state in states.items()]
    if not has_ended or (status == _TESTS_FAILED and not troubles and "out of date" not in words):
        troubles.append(f"pytest ended with status {status}; see its output above")
    # Nothing says that one which no test reached is fresh.
    for each in (each for each in _stored(paths) if str(each) not in states):
        words.append("not compared")
        troubles.append(f"no test reached {os.path.relpath(each)}; have its test run, or delete it")
    if update and "out of date" in words:
        troubles.append("unused snapshots stay until every test passes; mend those above")
    return SnapshotResults(status != _NO_TESTS or bool(troubles), words, troubles)


def _stored(paths: list[str]) -> list[Path]:
    return sorted({each for path in paths for each in folders.below(Path(path))})


def _in_words(file: Path, state: str, update: bool) -> str:
    if state == report.SAME:
        return "up to date"
    if state == report.UNUSED:
        return "out of date" if file.exists() else "removed"
    return "updated" if update else "out of date"
