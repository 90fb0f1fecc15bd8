"""What a test file says: its lines for lit, its rows, its sections and its checks."""

import collections
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._input.source import MAX_BYTES, SECTION_END

KEYWORDS = (
    "RUN",
    "REQUIRES",
    "UNSUPPORTED",
    "XFAIL",
    "XFAIL-REASON",
    "MATRIX",
    "DEFINE",
    "REDEFINE",
)
_READ_BY_LIT = set(KEYWORDS) - {"XFAIL-REASON", "MATRIX"}
KINDS = ("NEXT", "SAME", "NOT", "DAG", "LABEL", "EMPTY")

# As in lit, the first keyword on a line counts, wherever it stands.
_KEYWORD = re.compile(rf"({'|'.join(KEYWORDS)}):(.*)")
_COMMENT_START = re.compile(r"\ufeff?\s*///?\s*")
_CHOICE_OF_VALUES = re.compile(r"(?<=[=,])%if [^%\n]*%\{([-\w,]*)%\}(?: *%else *%\{([-\w,]*)%\})?")
_ROW_NAME = re.compile(r"[A-Z][A-Z0-9_-]*")


class Keyword(NamedTuple):
    """A line for lit, or for our additions to it."""

    line: int
    name: str
    value: str
    lead: str  # What stands before it.

    @property
    def opens_comment(self) -> bool:
        return bool(_COMMENT_START.fullmatch(self.lead))


class Directive(NamedTuple):
    """A line for FileCheck."""

    line: int
    prefix: str
    kind: str  # Such as "NOT", or "".


class MatrixRow(NamedTuple):
    """A MATRIX line: the file runs as one test for each."""

    name: str
    options: str


class LitFile:
    """A test, or a section of one. Lines are numbered as in the whole file."""

    def __init__(self, text: str, first_line: int = 1) -> None:
        self.text, self.first_line = text, first_line

    @classmethod
    def read(cls, path: str) -> "LitFile":
        """Raises OSError, or ValueError for a file that can be no test of ours."""
        if os.path.getsize(path) > MAX_BYTES:
            raise ValueError("it is over the limit of 2 GiB; dump it without large constants")
        text = Path(path).read_text(encoding="utf-8-sig", errors="surrogateescape")
        if wide := re.search("R(\0+)U\\1N\\1:", text):
            raise ValueError(f"this is UTF-{8 * len(wide[1]) + 8} text; save it as UTF-8")
        return cls(text)

    def lines(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.text.split("\n"), self.first_line)

    @functools.cached_property
    def _keywords(self) -> list[Keyword]:
        found = ((number, _KEYWORD.search(line)) for number, line in self.lines())
        return [Keyword(n, m[1], m[2].strip(), m.string[: m.start()]) for n, m in found if m]

    def keywords(self, *names: str) -> list[Keyword]:
        return [each for each in self._keywords if each.name in (names or KEYWORDS)]

    def is_test(self) -> bool:
        """A module's own text may happen to hold a keyword, but not at the start of a comment."""
        return any(each.opens_comment for each in self.keywords("RUN"))

    @functools.cached_property
    def commands(self) -> str:
        """The RUN lines and what they can substitute, with continued lines joined."""
        values = (each.value for each in self.keywords("RUN", "DEFINE", "REDEFINE"))
        return "\n".join(values).replace("\\\n", " ")

    def features(self) -> dict[str, int]:
        """Each feature that a condition names, with the first line that does."""
        found: dict[str, int] = {}
        for each in self.keywords("REQUIRES", "UNSUPPORTED", "XFAIL"):
            found = dict.fromkeys(_features_in(each.value), each.line) | found
        for condition in re.findall(r"%if ([^%\n]*)%\{", self.commands):
            for name in _features_in(condition):
                lines = (e.line for e in self.keywords() if name in e.value)
                found.setdefault(name, next(lines, self.first_line))
        return found

    def cut_off(self) -> tuple[Keyword, list[Keyword]] | None:
        """The END. at which lit stops reading, and the lines for lit that follow it, if any do."""
        for number, line in self.lines():
            if line.rstrip().endswith("END.") and not _KEYWORD.search(line):
                later = [e for e in self.keywords() if e.line > number and e.name in _READ_BY_LIT]
                lead = line.rstrip().removesuffix("END.")
                return (Keyword(number, "END", "", lead), later) if later else None
        return None

    def checks_itself(self) -> bool:
        """Whether some FileCheck command takes its checks from this file."""
        commands = re.sub(r"%if [^%\n]*|(-input-file[= ]|< *)\S+", " ", self.commands)
        return bool(re.search(r"""\bFileCheck\b[^|&;\n]*\s["']?%/?s["']?(\s|$)""", commands))

    def expects_a_failure(self) -> bool:
        """Whether it checks an error of hlo-opt's, which is one text for the file as a whole."""
        return bool(re.search(r"\bnot\s+(--crash\s+)?hlo-opt", self.commands))

    def rows(self) -> list[MatrixRow]:
        """Raises ValueError for a matrix whose rows would not differ as they seem to."""
        values = (each.value for each in self.keywords("MATRIX") if each.opens_comment)
        rows = [MatrixRow(*re.split(r"\s+|$", each, maxsplit=1)) for each in values]
        for name, count in collections.Counter(row.name for row in rows).items():
            if not _ROW_NAME.fullmatch(name) or name in ("CHECK", "COM", "RUN"):
                raise ValueError(
                    f"'{name}' cannot name a MATRIX row; start with a prefix such as H100"
                )
            if count > 1:
                raise ValueError(f"two MATRIX rows are named {name}; rename one")
        if any(row.options for row in rows) and "%{options}" not in self.commands:
            raise ValueError("no RUN line uses the MATRIX rows' options; add %{options} to one")
        return rows

    def sections(self) -> list["LitFile"]:
        sections, line = [], self.first_line
        for part in SECTION_END.split(self.text):
            sections.append(LitFile(part, line))
            line += part.count("\n")
        return sections

    def directives(self, prefixes: Sequence[str]) -> list[Directive]:
        names = "|".join(map(re.escape, sorted([*prefixes, "COM", "RUN"], key=len, reverse=True)))
        kinds = "|".join([*KINDS, r"COUNT-\d+"])
        pattern = re.compile(rf"(?<![-\w])({names})(?:-({kinds}))?(?:\{{LITERAL\}})?:")
        found = ((number, pattern.search(line)) for number, line in self.lines())
        return [Directive(n, m[1], m[2] or "") for n, m in found if m and m[1] in prefixes]

    @functools.cached_property
    def prefixes(self) -> list[str]:
        """Those of every FileCheck command, in every row and whatever its %if."""
        rows, prefixes = [row.name for row in self.rows()], set()
        commands = _CHOICE_OF_VALUES.sub(r"\1,\2", self.commands)
        # The || and && of a condition end no command.
        commands = re.sub(r"%if [^%\n]*", " ", commands)
        for command in re.findall(r"\bFileCheck\b([^|&;\n]*)", commands):
            command = command.replace("%{prefixes}", " --check-prefixes=CHECK,%{prefix} ")
            words = re.findall(r"(?:%\{prefix\}|[-\w,=])+", re.sub("['\"]", "", command))
            for prefix in prefixes_in(words):
                prefixes |= {prefix.replace("%{prefix}", row) for row in rows or [""]}
        return sorted(prefixes - {""})


def _features_in(condition: str) -> list[str]:
    """But for those that are patterns."""
    words = re.findall(r"(?:[-+=.\w]|\{\{.{1,99}?\}\})+", condition)
    return [each for each in words if "{{" not in each]


def prefixes_in(arguments: Sequence[str]) -> list[str]:
    """The prefixes that a FileCheck command line selects."""
    found = re.findall(r"(?:^|\0)--?check-prefix(?:es)?[=\0]([^\0]*)", "\0".join(arguments))
    return [prefix for each in found for prefix in each.split(",")] or ["CHECK"]
