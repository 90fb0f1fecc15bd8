"""Keeps the paths and dump settings of the machine that made an input out of a compile."""

import os
import re
from collections.abc import Container

from .._base.errors import UsageError
from .._request.compile import Compile
from .._request.options import SPECIFICATION_FLAG, is_incidental, names_a_place, reads_a_file
from .._request.settings import Settings

_DUMPED_OPTIONS = re.compile(r"(.*module_)\d+\..*\.debug_options")
_PRINTING = re.compile(r"xla_dump_(large_constants|disable_metadata|compact_gte|hlo_as_long_text)")


def is_topology(value: str) -> bool:
    """One flag takes this in place of a path."""
    return bool(re.fullmatch(r"(\w+:)?\d+x\d+x\d+", value))


def missing_file(input_: str, flag: str, path: str) -> str:
    return (
        f"{input_} was compiled with --{flag} naming {os.path.basename(path)}, a file on the "
        f"machine that made it; pass --{flag}=FILE with a copy, or --{flag}= to do without"
    )


def without_its_files(said: Settings, ours: Container[str] = ()) -> tuple[Settings, dict[str, str]]:
    """Less the flags that name a file to read, and for each of those its path."""
    fields = said.options.get("compiler_options", ())
    whole = Compile(compiler_options=fields, flags=tuple(said.flags))
    theirs = {
        name: path
        for name, path in whole.debug_options()
        if reads_a_file(name) and path and path not in ours and not is_topology(path)
    }
    rest = whole.without_flags(theirs.__contains__)
    options = {**said.options, "compiler_options": rest.compiler_options}
    return said._replace(options=options, flags=rest.flags), theirs


def left_out_of(path: str, options: str, given: Settings) -> str:
    """The text of a --debug_options_file. Only one from a dump changes."""

    def kept(line: re.Match[str]) -> str:
        name, value = line[1], line[2].strip(' "')
        if name != SPECIFICATION_FLAG and reads_a_file(name) and value and not is_topology(value):
            if name not in given.names():
                raise UsageError(missing_file(path, name, value))
            return ""
        # What to dump is for whoever asks for a dump, as with XLA's hlo-opt.
        shapes_a_dump = name.startswith("xla_dump_") and not names_a_place(name)
        is_wanted = _PRINTING.match(name) or (shapes_a_dump and "xla_dump_to" in given.names())
        is_idle = name == SPECIFICATION_FLAG or (is_incidental(name) and not is_wanted)
        return "" if is_idle else line[0]

    is_dumped = _DUMPED_OPTIONS.fullmatch(os.path.basename(path))
    return re.sub(r"(?m)^(\w+):(.*)", kept, options) if is_dumped else options
