"""A snapshot, and its file. Users commit these, so every version that was written must open.

A new figure needs no new version: a file names each figure that it holds, even those that are 0.
"""

import json
import math
import re
import textwrap
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..._base import ranges
from ..._base.errors import UsageError
from ..._base.ranges import Figure, Figures

VERSION = 1
SECTIONS = ("calls", "collectives", "kernels")

_HEADING = "# A snapshot by hlo-lit. To accept a change, run pytest --hlo-update."

# How many there are, by section, kind and size.
Outline = Mapping[str, Mapping[str, Mapping[str, int]]]


class ProgramSnapshot(NamedTuple):
    target: str
    compiler: str  # It may explain a change, and is none itself.
    figures: Figures
    outline: Outline


class DamagedSnapshot(UsageError):
    """An update may replace it."""


def render(snapshot: ProgramSnapshot) -> bytes:
    figures = sorted(snapshot.figures.items())
    lines = [_HEADING, f"version = {VERSION}"]
    lines += [f"{key} = {_quoted(getattr(snapshot, key))}" for key in ("target", "compiler")]
    lines += ["", "[figures]", *(f"{key} = {_written(each)}" for key, each in figures if each != 0)]
    for section in SECTIONS:
        lines += ["", f"[{section}]"]
        for kind, sizes in sorted(snapshot.outline[section].items()):
            counts = ", ".join(f"{_quoted(size)} = {n}" for size, n in sorted(sizes.items()))
            lines.append(f"{_quoted(kind)} = {{ {counts} }}")
    # These come last, so that a file that is cut short does not open.
    zero = " ".join(f'"{key}",' for key, each in figures if each == 0)
    names = textwrap.wrap(zero, 100, initial_indent="  ", subsequent_indent="  ")
    return "\n".join([*lines, "", "[zero]", "figures = [", *names, "]", ""]).encode()


def parse(data: bytes, name: str) -> ProgramSnapshot:
    # A later version need not be TOML, so long as it keeps this line.
    stated = re.search(rb"(?m)^version = (\d{1,9})\b", data)
    if stated and int(stated[1]) > VERSION:
        raise UsageError(
            f"{name} has snapshot format {int(stated[1])}, and this hlo-lit reads formats up to "
            f"{VERSION}; upgrade hlo-lit"
        )
    try:
        return _from_tables(tomllib.loads(data.decode("utf-8-sig")))
    except KeyError as error:
        cause = f"it lacks {error}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise DamagedSnapshot(
        f"{name} is not a whole snapshot: {cause}; restore it, or run pytest --hlo-update"
    )


def is_ours(file: Path) -> bool:
    """Whether this hlo-lit could have written it, and so may remove it."""
    try:
        parse(file.read_bytes(), "")
    except (UsageError, OSError):
        return False
    return True


def _from_tables(tables: dict[str, Any]) -> ProgramSnapshot:
    if _typed(tables["version"], int) != VERSION:
        raise ValueError(f"there is no version {tables['version']}")
    figures = {key: _figure(each) for key, each in _typed(tables["figures"], dict).items()}
    for key in _typed(_typed(tables["zero"], dict)["figures"], list):
        if figures.setdefault(_typed(key, str), 0) != 0:
            raise ValueError(f"it has two values for {key}")
    if odd := [each for each in figures if not re.fullmatch(r"\w+", each, re.ASCII)]:
        raise ValueError(f"{odd[0]!r} is no figure")
    outline = {
        section: {
            kind: {size: _typed(count, int) for size, count in _typed(sizes, dict).items()}
            for kind, sizes in _typed(tables[section], dict).items()
        }
        for section in SECTIONS
    }
    return ProgramSnapshot(
        _typed(tables["target"], str), _typed(tables["compiler"], str), figures, outline
    )


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{value!r} is no {kind.__name__}")
    return value


def _figure(value: Any) -> Figure:
    if type(value) is int:
        return value
    ends = {"at_least": -math.inf, "at_most": math.inf}
    if not _typed(value, dict).keys() <= ends.keys():
        raise ValueError(f"{value!r} is no range")
    ends |= {name: _typed(end, int) for name, end in value.items()}
    return ranges.between(ends["at_least"], ends["at_most"])


def _written(figure: Figure) -> str:
    if isinstance(figure, int):
        return str(figure)
    ends = (each for each in ranges.to_json(figure).items() if each[0] != "reasons")
    text = ", ".join(f"{name} = {int(end)}" for name, end in ends)
    return f"{{ {text} }}" if text else "{}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")
