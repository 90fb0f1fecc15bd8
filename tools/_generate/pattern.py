"""Builds FileCheck patterns in which the compiler's own text stays text.

While a pattern is being built, control characters fence its regular expressions and variables.
"""

import collections
import re
from typing import NamedTuple

from .._text.directives import DIRECTIVE

_FENCED = "\0[^\1]*\1|\2[^\3]*\3"
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f\ufffd]+")
_LOST = "\4"

# The last character of each would start FileCheck's syntax, end it, or complete a directive or a
# separator.
_SPECIAL = re.compile(
    rf"({_FENCED})|{DIRECTIVE}|" r"\[(?=[\[\x02])|\{(?=[{\x00])|(?<=\x01)\}|\}\}\}|END\.|// -----"
)


class Check(NamedTuple):
    kind: str  # What follows the prefix, such as "-NEXT"; empty for a plain check.
    pattern: str


def regex(expression: str) -> str:
    return f"\0{expression}\1"


ANYTHING = regex(".*")
LINE_START, LINE_END = regex("^"), regex("$")


class Variables:
    """Names that are captured where they first stand, and compared where they stand again."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def __contains__(self, key: str) -> bool:
        return key in self._names

    def define(self, key: str, stem: str, expression: str) -> str:
        # The underscore keeps a name apart from a prefix such as V100.
        self._names[key] = f"{stem}_{self._counts[stem]}"
        self._counts[stem] += 1
        return f"\2{self._names[key]}:{expression}\3"

    def use(self, key: str) -> str:
        # In a schedule that is out of date, a name can stand before its definition.
        return f"\2{self._names[key]}\3" if key in self else regex("[^ ]+")


def printable(output: str) -> str:
    """The output, with what a pattern cannot hold marked as a place for anything."""
    return _UNPRINTABLE.sub(_LOST, output.replace("\r\n", "\n"))


def check(kind: str, pattern: str) -> Check:
    pattern = re.sub(r"[ \t]+", " ", pattern.replace(_LOST, ANYTHING)).strip(" ")
    # An escape is itself a regular expression, which can make its neighbours special.
    while (escaped := _SPECIAL.sub(_escape, pattern)) != pattern:
        pattern = escaped
    return Check(kind, pattern.translate({0: "{{", 1: "}}", 2: "[[", 3: "]]"}))


def _escape(found: re.Match[str]) -> str:
    last = found[0][-1]
    return found[1] or found[0][:-1] + regex(r"\[" if last == "[" else f"[{last}]")
