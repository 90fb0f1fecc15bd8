"""hlo-lit audit: finds tests that cannot fail, or that check less than they seem to."""

import argparse
import copy
import json
import os
import re
from typing import Any

from hlo_lit._base.errors import UsageError
from hlo_lit.testing._lit import upstream, warnings
from hlo_lit.testing._lit.format import lacks_of

from .._cli import parallel
from .._cli.messages import FINDING, complain
from .._harness import suites
from .._harness.findings import findings_in


def add_arguments(parser: argparse.ArgumentParser) -> None:
    suites.add_arguments(parser)
    help_ = "do not run each test as it is to list its warnings, which lit and pytest also show"
    parser.add_argument("--no-warnings", action="store_true", help=help_)
    help_ = "run nothing, and say of each test what keeps it from going into XLA's own suite"
    parser.add_argument("--upstream", action="store_true", help=help_)


def run(options: argparse.Namespace) -> int:
    suite = suites.Suite(options.paths)
    files = suite.by_file()
    obstacles = {os.path.relpath(rows[0].getSourcePath()): _obstacles(rows) for rows in files}
    ready = f"{[*obstacles.values()].count([])} of {len(files)} could go upstream as they are"
    if options.upstream:
        lines = (f"{file}: {'; '.join(why) or 'ready'}" for file, why in obstacles.items())
        whole = json.dumps({"upstream": obstacles}, indent=2)
        print(whole if options.json else "\n".join([*lines, ready]))
        return 0
    _require_a_compile(suite)
    results = parallel.each("Auditing", files, lambda rows: findings_in(suite, rows), options.jobs)
    findings = [finding for each in results for finding in each]
    tests = [] if options.no_warnings else suite.tests
    trials = parallel.each("Running", tests, suite.run, options.jobs)
    warned = [
        {"test": suites.name_of(test), "message": each}
        for test, trial in zip(tests, trials, strict=True)
        for each in warnings.in_output(trial.output)
    ]
    if options.json:
        report = {"files": len(files), "findings": findings, "warnings": warned}
        print(json.dumps({**report, "upstream": obstacles}, indent=2))
    else:
        for each in findings:
            print("{file}:{line}: {kind}: {message}".format_map(each))
        for each in warned:
            print("{test}: warning: {message}".format_map(each))
        print(f"{ready}; --upstream says which")
        more = f", {len(warned)} warnings" if warned else ""
        print(f"{len(files)} files audited, {len(findings)} findings{more}")
    if findings:
        complain("mend these tests, or waive a finding with '// AUDIT-OK: KIND reason'")
    return FINDING if findings else 0


def _obstacles(rows: list[Any]) -> list[str]:
    """To running a file with XLA's own hlo-opt and lit configuration."""
    found = ["has MATRIX rows"] if suites.row_name(rows[0]) else []
    for test in map(copy.copy, rows):
        try:
            file = test.config.test_format.prepare(test)
        except (OSError, ValueError) as error:
            return [str(error)]
        found += lacks_of(upstream.in_source(), test, file)
        # To XLA's configuration all of ours are false, which is right only of those for the past.
        named = (e for e in file.features() if not re.match(r"row-|IS_ROCM$|.*-(lt|le|eq)-\d", e))
        found += (f"names the feature {each}" for each in named)
    return [*dict.fromkeys(found)]


def _require_a_compile(suite: suites.Suite) -> None:
    """Most findings are tests that pass too easily, so where nothing runs there would be none."""
    reasons = []
    for trial in map(suite.run, suite.tests):
        refusals = [e.failure for e in trial.calls if e.failure and e.failure.kind == "refusal"]
        if trial.verdict == "UNSUPPORTED":
            reasons.append(trial.output.strip())
        elif refusals and trial.verdict == "FAIL":
            reasons.insert(0, str(refusals[0]))
        elif trial.verdict != "PASS" or not refusals:
            return
    if reasons:
        raise UsageError(f"nothing compiles, so the audit would prove nothing: {reasons[0]}")
