"""What the audit finds in one file: by its text, and by running it with altered commands."""

import os
import re
from collections.abc import Iterator
from typing import Any

from hlo_lit.testing._model import LitFile

from . import lint, suites


def findings_in(suite: suites.Suite, rows: list[Any]) -> list[dict[str, Any]]:
    path = rows[0].getSourcePath()
    try:
        file = LitFile.read(path)
        found = in_the_text(rows[0], file)
        found += [*_unoptimized(suite, rows, file), *_idle_flags(suite, rows, file)]
    except (OSError, ValueError) as error:
        file, found = LitFile(""), [lint.Finding(1, "malformed", str(error))]
    parts, reported = file.sections(), []
    for each in sorted(found):
        part = [part for part in parts if part.first_line <= each.line][-1]
        if not re.search(rf"AUDIT-OK:[ \t]*{each.kind}[ \t,:]+\S", part.text):
            reported.append({"file": os.path.relpath(path), **each._asdict()})
    return reported


def in_the_text(test: Any, file: LitFile) -> list[lint.Finding]:
    """The findings that take no run."""
    from hlo_lit.testing._lit import features

    try:
        found, lines = list(lint.findings(file)), file.features()
    except ValueError as error:
        return [lint.Finding(1, "malformed", str(error))]
    for name in features.undeclared(lines, test):
        message = f"'{name}' never holds; mend it, or name it in lit.cfg.py"
        found.append(lint.Finding(lines[name], "feature", message))
    return found


def _unoptimized(suite: suites.Suite, rows: list[Any], file: LitFile) -> Iterator[lint.Finding]:
    """Sections whose every check, in every row, also holds when nothing is compiled."""
    if "--expect=" in file.text or file.expects_a_failure() or "hlo-opt" not in file.commands:
        return
    parts = file.sections()
    checked, failed = set(), set()
    for row in rows:
        trial = suite.run(row, unoptimized=True)
        if trial.verdict not in ("PASS", "XPASS", "UNSUPPORTED"):
            return  # Something other than FileCheck has noticed.
        for event in trial.events_with("section"):
            checked.add(event["section"])
            if not event["passed"]:
                failed.add(event["section"])
        if 0 in failed or len(failed) == len(parts):
            return
    for number in sorted(checked - failed):
        # A verdict on the whole file says nothing of a section that has its own.
        if number or len(checked) == 1:
            part = parts[number - 1] if number else file
            line = next((each.line for each in part.directives(file.prefixes)), part.first_line)
            message = "the input satisfies these checks as it is; check what the compiler changes"
            yield lint.Finding(line, "unoptimized", message)


def _idle_flags(suite: suites.Suite, rows: list[Any], file: LitFile) -> Iterator[lint.Finding]:
    """Flags whose removal from every RUN line and row leaves the test passing."""
    for flag in sorted({flag for row in rows for flag in suites.flags_of(row, file)}):
        verdicts = set()
        for row in (row for row in rows if flag in suites.flags_of(row, file)):
            verdicts.add(suite.run(row, drop_flag=flag).verdict)
            if not verdicts <= {"PASS", "UNSUPPORTED"}:
                break
        if verdicts - {"UNSUPPORTED"} == {"PASS"}:
            line = next(number for number, each in file.lines() if f"--{flag}" in each)
            message = f"the test passes without --{flag}; check its effect, or drop it"
            yield lint.Finding(line, "flag", message)
