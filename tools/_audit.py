"""hlo-lit audit: finds tests that cannot fail, or that check less than they seem to."""

import argparse
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from . import _trials
from ._trials import Suite


def add_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    summary = "find tests that cannot fail, or that check less than they seem to"
    parser = commands.add_parser("audit", help=summary, description=summary)
    _trials.add_arguments(parser)
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    suite = Suite(options.paths, options.jobs)
    files = [list(rows) for _, rows in itertools.groupby(suite.tests, lambda t: t.getSourcePath())]
    results = suite.each("Auditing", files, lambda rows: list(findings_in(suite, rows)))
    findings = [finding for each in results for finding in each]
    if options.json:
        print(json.dumps({"files": len(files), "findings": findings}, indent=2))
    else:
        for each in findings:
            print("{file}:{line}: {kind}: {message}".format_map(each))
        print(f"{len(files)} files audited, {len(findings)} findings")
    if findings:
        print(
            "hlo-lit: error: mend these tests, or waive a finding with '// AUDIT-OK: KIND reason'",
            file=sys.stderr,
        )
    return 1 if findings else 0


def findings_in(suite: Suite, rows: list[Any]) -> Iterator[dict[str, Any]]:
    from hlo_lit.testing import _matrix

    from . import _lint

    path = rows[0].getSourcePath()
    try:
        text = _matrix.read(path)
        found = [
            *_lint.findings(text),
            *_unoptimized(suite, rows, text),
            *_flags(suite, rows, text),
        ]
    except (OSError, ValueError) as error:
        text, found = "", [(1, "malformed", str(error))]
    parts = _lint.parts_of(text)
    for line, kind, message in sorted(found):
        part = [each for each in parts if each.first_line <= line][-1]
        if not re.search(rf"AUDIT-OK:[ \t]*{kind}[ \t,:]+\S", part.text):
            yield {"file": os.path.relpath(path), "line": line, "kind": kind, "message": message}


def _unoptimized(suite: Suite, rows: list[Any], text: str) -> Iterator[tuple[int, str, str]]:
    """Sections whose every check, in every row, also holds when nothing is compiled."""
    from hlo_lit.testing import _sections

    from . import _lint

    commands = _trials.commands_of(text)
    if (
        "--expect=" in text
        or re.search(r"\bnot\s+(--crash\s+)?hlo-opt", commands)
        or "hlo-opt" not in commands
    ):
        return
    parts = _lint.parts_of(text)
    checked, failed = set(), set()
    for row in rows:
        trial = suite.run(row, unoptimized=True)
        if trial.verdict not in ("PASS", "XPASS", "UNSUPPORTED"):
            return  # Something other than FileCheck has noticed.
        for event in trial.events:
            checked.add(event["section"])
            if not event["passed"]:
                failed.add(event["section"])
        if 0 in failed or len(failed) == len(parts):
            return
    for number in sorted(checked - failed):
        # A verdict on the whole file says nothing of a section that has its own.
        if number or len(checked) == 1:
            part = parts[number - 1] if number else _lint.Part(1, text)
            first = next(_sections.directives(part.text, _lint.selected_prefixes(text)), (1,))[0]
            message = "the input satisfies these checks as it is; check what the compiler changes"
            yield part.first_line + first - 1, "unoptimized", message


def _flags(suite: Suite, rows: list[Any], text: str) -> Iterator[tuple[int, str, str]]:
    """Flags whose removal from every RUN line and row leaves the test passing."""
    for flag in sorted({flag for row in rows for flag in _trials.flags_of(row, text)}):
        using = (row for row in rows if flag in _trials.flags_of(row, text))
        verdicts = set()
        for row in using:
            verdicts.add(suite.run(row, drop_flag=flag).verdict)
            if not verdicts <= {"PASS", "UNSUPPORTED"}:
                break
        if verdicts - {"UNSUPPORTED"} == {"PASS"}:
            line = text.count("\n", 0, text.index(f"--{flag}")) + 1
            yield line, "flag", f"the test passes without --{flag}; check its effect, or drop it"
