"""MATRIX lines: one file, run as several tests."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import lit.Test

from ._sections import directives

_ROW = re.compile(r"(?m)^[^\S\n]*//[^\S\n]*MATRIX:(.*)$")
_USES_OPTIONS = re.compile(r"(?m)^(?>.*?(RUN|DEFINE):).*%\{options\}")
_NAME = re.compile(r"[A-Z][A-Z0-9_-]*")


class Row(NamedTuple):
    name: str
    options: str

    def substitutions(self, text: str) -> list[tuple[str, str]]:
        """For lit, which reads each key as a regular expression."""
        # FileCheck refuses a prefix that has no check, and so a row that would check nothing.
        used = [each for each in ("CHECK", self.name) if any(directives(text, [each]))] or [
            self.name
        ]
        values = {
            "%{options}": self.options,
            "%{prefix}": self.name,
            "%{prefixes}": f"--check-prefixes={','.join(used)}",
        }
        return [(re.escape(key), value) for key, value in values.items()]


class RowTest(lit.Test.Test):  # type: ignore[misc]
    """Named, and given its %t, as "file.hlo@ROW"; its source is the file."""

    def __init__(self, suite: Any, path_in_suite: tuple[str, ...], config: Any, row: Row) -> None:
        super().__init__(suite, (*path_in_suite[:-1], f"{path_in_suite[-1]}@{row.name}"), config)
        self.row = row
        self._source = path_in_suite

    def getSourcePath(self) -> str:
        return str(self.suite.getSourcePath(self._source))


def read(path: str) -> str:
    return Path(path).read_text(encoding="utf-8-sig", errors="replace")


def rows(text: str) -> list[Row]:
    """Raises ValueError for a matrix whose rows would not differ as they seem to."""
    found = [Row(*re.split(r"\s+|$", line.strip(), maxsplit=1)) for line in _ROW.findall(text)]
    names = [row.name for row in found]
    for name in names:
        if not _NAME.fullmatch(name) or name in ("CHECK", "COM", "RUN"):
            raise ValueError(f"'{name}' cannot name a MATRIX row; start with a prefix such as H100")
        if names.count(name) > 1:
            raise ValueError(f"two MATRIX rows are named {name}; rename one")
    if any(row.options for row in found) and not _USES_OPTIONS.search(text):
        raise ValueError("no RUN line uses the MATRIX rows' options; add %{options} to one")
    return found
