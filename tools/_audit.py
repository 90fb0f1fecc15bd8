"""hlo-lit audit: finds tests that cannot fail, or that check less than they seem to."""

import argparse
import json

from ._cli import parallel
from ._cli.messages import complain
from ._harness import suites
from ._harness.findings import findings_in

add_arguments = suites.add_arguments


def run(options: argparse.Namespace) -> int:
    suite = suites.Suite(options.paths)
    files = suite.by_file()
    results = parallel.each("Auditing", files, lambda rows: findings_in(suite, rows), options.jobs)
    findings = [finding for each in results for finding in each]
    if options.json:
        print(json.dumps({"files": len(files), "findings": findings}, indent=2))
    else:
        for each in findings:
            print("{file}:{line}: {kind}: {message}".format_map(each))
        print(f"{len(files)} files audited, {len(findings)} findings")
    if findings:
        complain("mend these tests, or waive a finding with '// AUDIT-OK: KIND reason'")
    return 1 if findings else 0
