"""The commands that RUN lines find first on PATH: hlo-opt, hlo-lit, FileCheck and not."""

import hashlib
import importlib.metadata
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from .._errors import SetupError
from .._files import write_whole
from .._warm import Entry

WEAKER_VERDICTS = (
    "LLVM's FileCheck was not found, so the filecheck package stands in. Its verdicts are weaker: "
    "it passes some checks that LLVM's fails. Put LLVM's FileCheck on PATH to mend this."
)


class FileCheck(NamedTuple):
    command: list[str]
    description: str
    is_llvm: bool


def find_filecheck() -> FileCheck:
    """LLVM's FileCheck from its wheel or from PATH, else the Python stand-in."""
    choice = os.environ.get("HLO_LIT_FILECHECK", "")
    if choice not in ("", "llvm", "python"):
        raise SetupError(f"HLO_LIT_FILECHECK={choice} is not known; use llvm or python")
    if choice != "python":
        for candidate in _llvm_candidates():
            if version := _llvm_version(candidate):
                return FileCheck([candidate], f"LLVM FileCheck {version}", is_llvm=True)
    if choice == "llvm":
        raise SetupError(
            "HLO_LIT_FILECHECK=llvm, but LLVM's FileCheck does not run here; put one on PATH"
        )
    version = importlib.metadata.version("filecheck")
    return FileCheck(python("testing._fallback", "main"), f"filecheck {version}", is_llvm=False)


def commands(filecheck: FileCheck) -> dict[str, list[str]]:
    return {
        "hlo-opt": python("hlo_opt", "run"),
        "hlo-lit": python("tools", "run"),
        "FileCheck": filecheck.command,
        # lit has `not` built in, but leaves `not --crash` to a program.
        "not": python("testing._not", "main"),
    }


def install(output: Path, commands: dict[str, list[str]]) -> Path:
    """A folder of launchers under `output`. They tie a run to this Python, activated or not."""
    # Runs from different environments can share one suite.
    folder = output / f"bin-{hashlib.sha256(repr(commands).encode()).hexdigest()[:12]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (output / ".gitignore").exists():
            write_whole(output / ".gitignore", b"*\n")
        for name, command in commands.items():
            if not (folder / name).exists():
                script = f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'
                write_whole(folder / name, os.fsencode(script), mode=0o777)
    except OSError as error:
        raise SetupError(
            f"cannot write to {output}: {error.strerror}; run the suite from a writable copy"
        ) from None
    return folder


def python(module: str, function: str) -> list[str]:
    return Entry(module, function).command()


def launched_by(program: str | None) -> Entry | list[str] | None:
    """What a launcher from `install` runs. None for any other program."""
    if not (program and re.fullmatch(r"bin-[0-9a-f]{12}", Path(program).parent.name)):
        return None
    command = shlex.split(os.fsdecode(Path(program).read_bytes()), comments=True)[1:-1]
    found = re.fullmatch(r"from hlo_lit\.(\S+) import (\w+); .*", command[-1])
    return Entry(found[1], found[2]) if found and command == python(*found.groups()) else command


def _llvm_candidates() -> list[str]:
    candidates = []
    wheel = importlib.util.find_spec("llvm_testing_tools")
    if wheel and wheel.origin:
        # The wheel's console script takes fifty times as long to start as its binary.
        candidates.append(str(Path(wheel.origin).parent / "binaries/FileCheck"))
    # The wheel's own script may come first on PATH, and fail as its binary does.
    for folder in os.get_exec_path():
        if found := shutil.which("FileCheck", path=folder):
            candidates.append(os.path.abspath(found))
    return candidates


def _llvm_version(program: str) -> str | None:
    try:
        run = subprocess.run([program, "--version"], capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(rb"LLVM version ([\w.]+)", run.stdout)
    return found[1].decode() if found else None
