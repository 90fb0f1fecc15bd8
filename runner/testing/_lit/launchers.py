"""The commands that RUN lines find first on PATH: hlo-opt, hlo-lit, FileCheck and not."""

import functools
import hashlib
import os
import re
import shlex
from pathlib import Path

from ..._base.entry import HLO_LIT, HLO_OPT, Entry
from ..._base.errors import SetupError
from ..._base.files import write_whole
from .._filecheck.finder import FileCheck


def commands(filecheck: FileCheck) -> dict[str, list[str]]:
    return {
        "hlo-opt": HLO_OPT.command(),
        "hlo-lit": HLO_LIT.command(),
        "FileCheck": filecheck.command,
        # lit has `not` built in, but leaves `not --crash` to a program.
        "not": Entry(f"{__package__}.not_command", "main").command(),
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
            path = folder / name
            script = os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            # An emptied one would succeed at anything.
            if not (os.access(path, os.X_OK) and path.read_bytes() == script):
                write_whole(path, script, mode=0o777)
                path.chmod(path.stat().st_mode | 0o100)
    except OSError as error:
        raise SetupError(
            f"cannot write to {output}: {error.strerror}; run the suite from a writable copy"
        ) from None
    return folder


def launched_by(program: str | None) -> Entry | list[str] | None:
    """What a launcher from `install` runs. None for any other program."""
    if not (program and re.fullmatch(r"bin-[0-9a-f]{12}", Path(program).parent.name)):
        return None
    return _command_in(Path(program).read_bytes())


@functools.cache
def _command_in(script: bytes) -> Entry | list[str]:
    command = shlex.split(os.fsdecode(script), comments=True)[1:-1]
    found = re.fullmatch(r"from (hlo_lit\.\S+) import (\w+); .*", command[-1])
    entry = found and Entry(found[1], found[2])
    return entry if entry and command == entry.command() else command
