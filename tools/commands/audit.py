"""hlo-lit audit: finds tests that cannot fail, or that check less than they seem to."""

import argparse
import json

from hlo_lit._base.errors import UsageError
from hlo_lit.testing._lit import warnings

from .._cli import parallel
from .._cli.messages import FINDING, complain
from .._harness import suites
from .._harness.findings import findings_in


def add_arguments(parser: argparse.ArgumentParser) -> None:
    suites.add_arguments(parser)
    help_ = "do not run each test as it is to list its warnings, which lit and pytest also show"
    parser.add_argument("--no-warnings", action="store_true", help=help_)


def run(options: argparse.Namespace) -> int:
    suite = suites.Suite(options.paths)
    files = suite.by_file()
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
        print(json.dumps({"files": len(files), "findings": findings, "warnings": warned}, indent=2))
    else:
        for each in findings:
            print("{file}:{line}: {kind}: {message}".format_map(each))
        for each in warned:
            print("{test}: warning: {message}".format_map(each))
        more = f", {len(warned)} warnings" if warned else ""
        print(f"{len(files)} files audited, {len(findings)} findings{more}")
    if findings:
        complain("mend these tests, or waive a finding with '// AUDIT-OK: KIND reason'")
    return FINDING if findings else 0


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
