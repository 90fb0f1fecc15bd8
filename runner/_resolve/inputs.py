"""Reads an input: its modules, and what it says of its own compile."""

import os
import re
import shlex
from collections.abc import Sequence

from .._base.errors import UsageError
from .._base.section import Section
from .._client import Sinks
from .._input import saved_executable, source
from .._request import settings
from .._request.options import Role, names_a_place
from .._request.settings import Settings
from . import dumps, folders
from .layers import Gap, Input

__all__ = ["CAPTURED", "Input", "Source", "read"]

# The path of a file, a dump or an archive, or "-" for stdin; or else the bytes of a file.
Source = str | bytes

CAPTURED = "// Compile with: "
BESIDE_BYTECODE = ".options"  # The suffix of a file with that line, as bytecode has no comments.

_FIRST_LINE = re.compile(rf"\s*{CAPTURED}(.*)".encode())
_RUN_LINE = re.compile(rb"(?m)^\s*///?\s*RUN:")


def read(held: Source, given: Sequence[Settings], sinks: Sinks | None, fork: bool) -> Input:
    reading = {name: value for each in given for name, value in each.options.items()}
    format_, split = reading.get("format"), reading.get("split-input-file", False)
    if isinstance(held, bytes):
        return _of_file(source.sections(held, "<module>", format_, split))
    if held != "-" and (dumped := dumps.read(held, format_, split, sinks, fork)):
        return dumped
    sections = source.sections(
        folders.read(held), "<stdin>" if held == "-" else held, format_, split
    )
    is_noted = held.endswith(".mlirbc") and os.path.isfile(held + BESIDE_BYTECODE)
    return _of_file(sections, folders.read(held + BESIDE_BYTECODE) if is_noted else b"")


def _of_file(sections: Sequence[Section], note: bytes = b"") -> Input:
    first = sections[0]
    if first.format == "executable":
        platform = saved_executable.read(first.data, first.file).platform
        return Input(tuple(sections), Settings({"platform": platform}, origin=first.file))
    # A test has its whole compile in its RUN lines.
    if (found := _FIRST_LINE.match(note or first.data)) and not _RUN_LINE.search(first.data):
        said = _captured(os.fsdecode(found[1]), first.file)
        gap = Gap(f"{first.file} does not say which GPU it was captured on; pass --target")
        return Input(tuple(sections), said, said.options.get("platform", ""), [gap])
    return Input(tuple(sections))


def _captured(line: str, file: str) -> Settings:
    """A file may come from anyone, so it says how to compile and never where to write."""
    try:
        said = settings.parse(shlex.split(line))
        said.refuse(~Role.SETTING, "is no setting of a compile; remove it")
        names = said.names() | dict(said.options.get("compiler_options", ())).keys()
        paths = (e for e in names if names_a_place(e) or e in ("debug_options_file", "passes-file"))
        for word in (*said.inputs, *paths):
            raise UsageError(f"{word} leads to another file; remove it")
    except ValueError as error:
        message = f"it has {str(error).lower()}; mend it"
        raise UsageError(f"{file}: the line '{CAPTURED.strip()}': {message}") from None
    except UsageError as error:
        raise UsageError(f"{file}: the line '{CAPTURED.strip()}': {error}") from None
    return said._replace(origin=file)
