"""Finds the FileCheck that gives the verdicts."""

import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..._base.entry import Entry
from ..._base.errors import SetupError
from . import fallback

WEAKER_VERDICTS = (
    "LLVM's FileCheck was not found, so the filecheck package stands in. Its verdicts are weaker: "
    "it passes some checks that LLVM's fails. Put LLVM's FileCheck on PATH to mend this."
)


class FileCheck(NamedTuple):
    command: list[str]
    description: str
    is_llvm: bool


def find_filecheck(first: Sequence[str] = ()) -> FileCheck:
    """LLVM's FileCheck from these folders, its wheel or PATH, else the Python stand-in."""
    choice = os.environ.get("HLO_LIT_FILECHECK", "")
    if choice not in ("", "llvm", "python"):
        raise SetupError(f"HLO_LIT_FILECHECK={choice} is not known; use llvm or python")
    if choice != "python":
        for candidate in _llvm_candidates(first):
            if version := _llvm_version(candidate):
                return FileCheck([candidate], f"LLVM FileCheck {version}", is_llvm=True)
    if choice == "llvm":
        raise SetupError(
            "HLO_LIT_FILECHECK=llvm, but LLVM's FileCheck does not run here; put one on PATH"
        )
    import importlib.metadata  # It is slow to import, and LLVM's FileCheck is the usual one.

    version = importlib.metadata.version("filecheck")
    return FileCheck(Entry.of(fallback.main).command(), f"filecheck {version}", is_llvm=False)


def _llvm_candidates(first: Sequence[str]) -> Iterator[str]:
    yield from (os.path.abspath(os.path.join(each, "FileCheck")) for each in first)
    wheel = importlib.util.find_spec("llvm_testing_tools")
    if wheel and wheel.origin:
        # The wheel's console script takes fifty times as long to start as its binary.
        yield str(Path(wheel.origin).parent / "binaries/FileCheck")
    # The wheel's own script may come first on PATH, and fail as its binary does.
    for folder in os.get_exec_path():
        if found := shutil.which("FileCheck", path=folder):
            yield os.path.abspath(found)


def _llvm_version(program: str) -> str | None:
    try:
        run = subprocess.run([program, "--version"], capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(rb"LLVM version ([\w.]+)", run.stdout)
    return found[1].decode() if found else None
