"""Keeps the text in a module from being taken for a directive."""

import re
import textwrap
from collections.abc import Iterator

from hlo_lit._base.failure import Failure
from hlo_lit._hlo import editing, hlo_text
from hlo_lit._hlo.model import Module

# lit and FileCheck look for directives anywhere in a line.
DIRECTIVE = r"[A-Z][-A-Z0-9_]++(?:\{LITERAL\})?:"

# What lit, FileCheck or hlo-opt would act on, even inside a string.
_ACTIVE = re.compile(rf"{DIRECTIVE}|// -----")


def defuse(module: Module) -> None:
    """The module stays the same to XLA."""
    editing.escape(module, _ACTIVE)


def defused(text: str) -> str:
    """The same for a module as XLA prints it."""
    if not _ACTIVE.search(text):
        return text
    defuse(module := hlo_text.parse(text))
    return str(module)


def reason(failure: Failure) -> str:
    """Words of its message for XFAIL-REASON, with none of the names and numbers that may change."""
    if failure.kind == "timeout":
        return "XLA was stopped after"
    line = (failure.check or failure.message).partition("\n")[0]
    line = re.split(r"%?[\w.-]+ = ", line)[0]
    pieces = re.split(rf"\S*[\d%/{{}}]\S*|{DIRECTIVE}|END\.", line)
    return max((each.strip(" ,") for each in pieces), key=len)[:80].strip() or "error"


def quoted(message: str, lines: int) -> Iterator[str]:
    """Its first lines for a comment, with no path, and no word that lit would take for its own."""
    for line in list(filter(str.strip, message.splitlines()))[:lines]:
        words = re.sub(r"(?<![\w.+])/\S+|(?<=[A-Z]{3})[:.]", "", line)
        yield "  " + textwrap.shorten(words, 200, placeholder=" ...")
