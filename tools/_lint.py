"""The part of the audit that needs only a test's text."""

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

from hlo_lit._source import SECTION_END
from hlo_lit.testing import _matrix, _sections

from ._trials import commands_of

_KINDS = ("", "-NEXT", "-SAME", "-NOT", "-DAG", "-LABEL", "-EMPTY")
_KEYWORDS = (
    "RUN",
    "REQUIRES",
    "UNSUPPORTED",
    "XFAIL",
    "XFAIL-REASON",
    "MATRIX",
    "DEFINE",
    "REDEFINE",
)
_REMARKS = ("ALLOW_RETRIES", "AUDIT-OK", "COM", "FIXME", "NOTE", "TODO")
_WORD = re.compile(r"//[ \t]*([A-Za-z][-\w]*)(?:\{[^}]*\})?([ \t]*:)?")

_OTHER_JUDGES = re.compile(r"--expect=|\b(not|diff|cmp|grep|test|hlo-lit run)\s")


class Finding(NamedTuple):
    line: int
    kind: str
    message: str


class Part(NamedTuple):
    first_line: int
    text: str


def parts_of(text: str) -> list[Part]:
    parts, line = [], 1
    for part in SECTION_END.split(text):
        parts.append(Part(line, part))
        line += part.count("\n")
    return parts


def findings(text: str) -> Iterator[Finding]:
    commands = commands_of(text)
    prefixes = selected_prefixes(text)
    yield from _ignored_directives(text, prefixes)
    if (xfail := re.search(r"\bXFAIL:", text)) and "XFAIL-REASON:" not in text:
        line = text.count("\n", 0, xfail.start()) + 1
        yield Finding(line, "xfail", "any failure satisfies this XFAIL; add an XFAIL-REASON line")

    judged_otherwise = _OTHER_JUDGES.search(commands) or any(
        "--expect=" in row.options for row in _matrix.rows(text)
    )
    # The checks of an error message are for the file as a whole.
    whole = re.search(r"\bnot\s+(--crash\s+)?hlo-opt", commands)
    parts = [Part(1, text)] if whole else parts_of(text)
    for part in parts:
        checks = list(_sections.directives(part.text, prefixes))
        kinds = {kind for _, _, kind in checks}
        line = part.first_line + (checks[0][0] - 1 if checks else 0)
        if not checks and not judged_otherwise:
            yield Finding(line, "no-check", "nothing is checked here; add a CHECK or an --expect")
        if kinds - {"LABEL"} == {"NOT"}:
            yield Finding(
                line, "only-not", "these checks only forbid; add one for something that must appear"
            )
        if checks and len(parts) > 1 and "LABEL" not in kinds:
            yield Finding(line, "no-label", "this section has no CHECK-LABEL to fence it; add one")


def selected_prefixes(text: str) -> list[str]:
    """The prefixes of every FileCheck command, in every row and whatever its %if."""
    rows = [row.name for row in _matrix.rows(text)]
    prefixes = set()
    # The || and && of a condition end no command.
    commands = re.sub(r"%if [^%\n]*", " ", commands_of(text))
    for command in re.findall(r"\bFileCheck\b([^|&;\n]*)", commands):
        named = re.findall(r"--?check-prefix(?:es)?[= ]+['\"]?((?:[-\w,]|%\{prefix\})+)", command)
        if "%{prefixes}" in command:
            named.append("CHECK,%{prefix}")
        for prefix in ",".join(named or ["CHECK"]).split(","):
            prefixes |= {prefix.replace("%{prefix}", row) for row in rows or [""]}
    return sorted(prefixes - {""})


def _ignored_directives(text: str, prefixes: list[str]) -> Iterator[Finding]:
    checks = [prefix + kind for prefix in prefixes for kind in _KINDS]
    known = [*checks, *_KEYWORDS]
    for number, line in enumerate(text.split("\n"), start=1):
        found = _WORD.search(line)
        if not found:
            continue
        word, colon = re.sub(r"-COUNT-[1-9]\d*$", "", found[1]), found[2]
        if word in _REMARKS or (word in known and colon == ":"):
            continue
        # Prose can start with a prefix such as CPU, but not with CHECK or CPU-NEXT.
        if word in known and (colon or word == "CHECK" or word not in (*prefixes, *_KEYWORDS)):
            yield Finding(
                number, "misspelled", f"'{found[1]}' is ignored; put a colon right after it"
            )
        elif colon and (
            word.isupper()
            or word.upper() in ("CHECK", "RUN")
            or ("-" in word and word.upper() in known)
        ):
            prefix = re.sub(rf"({'|'.join(_KINDS[1:])})$", "", word)
            nearest = difflib.get_close_matches(word.upper(), known, n=1, cutoff=0.8)
            if nearest and not (prefix == "CHECK" or _is_sibling(prefix, prefixes)):
                yield Finding(
                    number, "misspelled", f"'{word}:' is ignored; did you mean '{nearest[0]}:'?"
                )
            else:
                yield Finding(
                    number,
                    "unused-prefix",
                    f"no RUN line selects the prefix {prefix}; add it to --check-prefixes",
                )


def _is_sibling(prefix: str, prefixes: list[str]) -> bool:
    """Whether it differs from a selected prefix only in digits, as SM80 does from SM90."""
    return prefix not in prefixes and re.sub(r"\d", "", prefix) in {
        re.sub(r"\d", "", each) for each in prefixes
    }
