"""Runs a suite under lit or pytest, and reads either one's verdicts."""

import json
from pathlib import Path
from subprocess import CompletedProcess
from typing import NamedTuple
from xml.etree import ElementTree

from helpers import DOUBLE_NEGATION


def hlo_test(*lines):
    return "".join(f"// {line}\n" for line in lines) + DOUBLE_NEGATION


class Report(NamedTuple):
    process: CompletedProcess
    verdicts: dict[str, str]
    outputs: dict[str, str]

    @property
    def console(self):
        return self.process.stdout + self.process.stderr


def run_suite(run, runner, suite, *options, **settings):
    """Run a suite, and read the runner's machine-readable report in lit's terms."""
    path = suite.parent / "report"
    path.unlink(missing_ok=True)
    if runner == "lit":
        arguments, read = ("-v", "-j2", f"--output={path}"), _read_json
    else:
        arguments, read = ("-ra", f"--junitxml={path}"), _read_junit
    process = run(runner, *arguments, *options, ".", cwd=suite, **settings)
    results = list(read(path.read_text())) if path.exists() else []
    verdicts = {name: verdict for name, verdict, _ in results}
    assert len(verdicts) == len(results), "a test ran twice"
    return Report(process, verdicts, {name: output for name, _, output in results})


def _read_json(text):
    for test in json.loads(text)["tests"]:
        yield Path(test["name"].partition(" :: ")[2]).stem, test["code"], test["output"]


def _read_junit(text):
    for case in ElementTree.fromstring(text).iter("testcase"):
        if (failure := case.find("failure")) is not None:
            yield case.get("name"), failure.text.split()[0], failure.text
        elif (skip := case.find("skipped")) is not None:
            verdict = "XFAIL" if skip.get("type") == "pytest.xfail" else "UNSUPPORTED"
            yield case.get("name"), verdict, skip.get("message")
        else:
            yield case.get("name"), "PASS" if case.find("error") is None else "ERROR", ""
