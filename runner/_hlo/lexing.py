"""The small parts of the text that XLA prints: strings, brackets, lists and attributes."""

import codecs
import re
from collections.abc import Callable, Iterable

from .._base.errors import CompileError

MAX_NESTING = 1000  # Of brackets, in what XLA is given to parse.

_QUOTED = r'"(?:[^"\\]++|\\.)*+"?|' + r"'[^'\n]*'"
_OUTSIDE = re.compile(rf"{_QUOTED}|[(\[{{,\n]")
_INSIDE = re.compile(rf"{_QUOTED}|[()\[\]{{}}]")
_FIELD = re.compile(rf"(\w+)=({_QUOTED}|[^\s}}]*)")


def numbers(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))


def pieces(text: str, position: int = 0) -> tuple[list[str], int]:
    """The text up to the end of the line, cut at commas; neither counts inside brackets."""
    found, start = [], position
    while (mark := _OUTSIDE.search(text, position)) and mark[0] != "\n":
        position = past_group(text, mark.start()) if mark[0] in "([{" else mark.end()
        if mark[0] == ",":
            found.append(text[start : mark.start()].strip())
            start = position
    end = mark.start() if mark else len(text)
    return [*found, text[start:end].strip()], end


def items(bracketed: str) -> list[str]:
    """Of a list such as `{a, {b, c}}`."""
    return [each for each in pieces(bracketed[1:-1])[0] if each]


def listed(values: Iterable[object]) -> str:
    return f"{{{','.join(map(str, values))}}}"


def attributes(assignments: list[str]) -> dict[str, str]:
    parts = (each.partition("=") for each in assignments)
    return {key.rstrip(): value.lstrip() for key, _, value in parts}


def strings(bracketed: str) -> dict[str, str]:
    """Of a map such as that of frontend attributes."""
    return {key: unquoted(value) for key, value in attributes(items(bracketed)).items()}


def fields(bracketed: str) -> dict[str, str]:
    """Of a record such as metadata, which has spaces between them."""
    return {key: unquoted(value) for key, value in _FIELD.findall(bracketed)}


def unquoted(value: str) -> str:
    """A string without its quotes and escapes. Any other value stays as it is."""
    if not value.startswith('"'):
        return value
    return codecs.escape_decode(value[1:-1].encode())[0].decode(errors="replace")


def past_group(text: str, position: int) -> int:
    depth = 0
    for found in _INSIDE.finditer(text, position):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if not depth:
            return found.end()
    raise _unreadable(text, position, "a closing bracket")


def expect(
    look: Callable[[str, int], re.Match[str] | None], text: str, position: int, what: str
) -> re.Match[str]:
    if found := look(text, position):
        return found
    raise _unreadable(text, position, what)


def _unreadable(text: str, position: int, what: str) -> CompileError:
    line = text.count("\n", 0, position) + 1
    return CompileError(
        f"line {line} of XLA's HLO text should have {what} at {text[position : position + 60]!r}; "
        "use a stage that prints a module"
    )
