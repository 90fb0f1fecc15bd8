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
from . import folders, that_machine
from .layers import Gap, Input

__all__ = ["CAPTURED", "Input", "Source", "read"]

# The path of a file, a dump or an archive, or "-" for stdin; or else the bytes of a file.
Source = str | bytes

CAPTURED = "// Compile with: "
BESIDE_BYTECODE = ".options"  # The suffix of a file with that line, as bytecode has no comments.

_FIRST_LINE = re.compile(rf"(?:\s|(?!{CAPTURED})//[^\n]*+)*+{CAPTURED}(.*)".encode())
_RUN_LINE = re.compile(rb"(?m)^\s*///?\s*RUN:")


def read(held: Source, given: Sequence[Settings], sinks: Sinks | None, fork: bool) -> Input:
    reading = {name: value for each in given for name, value in each.options.items()}
    format_, split = reading.get("format"), reading.get("split-input-file", "section" in reading)
    if isinstance(held, bytes):
        return _of_file(source.sections(held, "<module>", format_, split))
    paths = (held, os.path.realpath(held)) if os.path.islink(held) else (held,)
    for path in filter(_may_be_dumped, paths):
        from . import dumps

        if dumped := dumps.read(path, format_, split, reading.get("release"), sinks, fork):
            said = dumped.said
            if said.options.get("platform") == "gpu" and reading.keys() & {"passes", "passes-file"}:
                # It has no GPU to give, and single passes need none.
                said = said._replace(options={**said.options, "platform": ""})
            return dumped._replace(said=said)
    sections = source.sections(
        folders.read(held), "<stdin>" if held == "-" else held, format_, split
    )
    is_noted = held.endswith(".mlirbc") and os.path.isfile(held + BESIDE_BYTECODE)
    return _of_file(sections, folders.read(held + BESIDE_BYTECODE) if is_noted else b"")


def _may_be_dumped(path: str) -> bool:
    name = os.path.basename(path)
    return any(each in name for each in ("module_", "_optimizations.", "_partitioner.")) or (
        path != "-" and folders.is_folder(path)
    )


def _of_file(sections: Sequence[Section], note: bytes = b"") -> Input:
    first = sections[0]
    if first.format == "executable":
        platform = saved_executable.read(first.data, first.file).platform
        return Input(tuple(sections), Settings({"platform": platform}, origin=first.file))
    lines = {found and found[1] for found in (_FIRST_LINE.match(note or e.data) for e in sections)}
    # A test has its whole compile in its RUN lines.
    if lines == {None} or _RUN_LINE.search(first.data):
        return Input(tuple(sections))
    if len(lines) > 1:
        raise UsageError(
            f"{first.file}: its sections do not have one and the same line '{CAPTURED.strip()}'; "
            "compile them apart, or remove those lines"
        )
    said = _captured(os.fsdecode(lines.pop() or b""), first.file)
    said, theirs = that_machine.without_its_files(said)
    gaps = [Gap(that_machine.missing_file(first.file, *each), each[:1]) for each in theirs.items()]
    gaps.append(Gap(f"{first.file} does not say which GPU to compile for; pass --target"))
    return Input(tuple(sections), said, said.options.get("platform", ""), gaps)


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
