"""Finds a suite's tests, and runs them with hlo-opt or FileCheck altered. See _stand_ins."""

import argparse
import copy
import json
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hlo_lit import UsageError
from hlo_lit.testing import _tools

from . import _parallel

T = TypeVar("T")
R = TypeVar("R")

# The suffix of a test that is being written, and which no run of a suite should find.
DRAFT = ".draft"


class Trial(NamedTuple):
    verdict: str  # lit's: PASS, FAIL, XFAIL, UNSUPPORTED and so on.
    output: str
    seconds: float
    events: list[dict[str, Any]]  # What the stand-ins logged.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", default=["."], metavar="PATH", help="tests or folders")
    _parallel.add_arguments(parser)


class Suite:
    def __init__(self, paths: Sequence[str], jobs: int) -> None:
        import lit.discovery

        from hlo_lit.testing import _lit
        from hlo_lit.testing._format import HloTest

        self._settings = _lit.settings()
        self._jobs = jobs
        self._plain: Any = None
        suites: dict[Any, Any] = {}
        local: dict[Any, Any] = {}
        tests = {}
        for path in paths:
            try:
                if (
                    not path.endswith(DRAFT)
                    and (lit.discovery.getTestSuite(path, self._settings, suites)[0])
                ):
                    found = lit.discovery.getTests(path, self._settings, suites, local)[1]
                else:
                    found = self._outside_any_suite(Path(path).absolute())
                ours = [each for each in found if isinstance(each.config.test_format, HloTest)]
            except SystemExit as error:
                raise UsageError(f"{path}: {error}") from None
            if not ours:
                raise UsageError(
                    f"{path} holds no tests; give .hlo files or a folder below a lit.cfg.py "
                    "that calls hlo_lit.testing.configure"
                )
            tests.update({each.getExecPath(): each for each in ours})
        self.tests: list[Any] = [tests[key] for key in sorted(tests)]

    def _outside_any_suite(self, path: Path) -> list[Any]:
        """A file's tests under a plain configuration, whose launchers last as long as we do."""
        import lit.Test
        import lit.TestingConfig

        from hlo_lit.testing import configure

        if not path.is_file():
            return []
        if not self._plain:
            self._folder = tempfile.TemporaryDirectory(prefix="hlo-lit-")
            self._plain = lit.TestingConfig.TestingConfig.fromdefaults(self._settings)
            self._plain.maxIndividualTestTime = None
            configure(self._plain, self._settings, os.path.join(self._folder.name, "lit.cfg.py"))
        config = copy.copy(self._plain)
        config.suffixes = {path.suffix}
        output = config.test_exec_root + str(path.parent)
        suite = lit.Test.TestSuite(config.name, str(path.parent), output, config, self._settings)
        return list(config.test_format.getTestsForPath(suite, (path.name,), self._settings, config))

    def run(self, test: Any, **alteration: Any) -> Trial:
        stand_ins = {"hlo-opt": _tools.python("tools._stand_ins", "hlo_opt")}
        if alteration.get("unoptimized"):
            stand_ins["FileCheck"] = _tools.python("tools._stand_ins", "filecheck")
        with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
            log = Path(folder, "log")
            log.touch()
            variables = {"HLO_LIT_TRIAL": json.dumps({**alteration, "log": str(log)})}
            trial = self.run_with(test, Path(folder), stand_ins, variables)
            return trial._replace(events=list(map(json.loads, log.read_text().splitlines())))

    def run_with(
        self, test: Any, scratch: Path, stand_ins: dict[str, list[str]], variables: dict[str, str]
    ) -> Trial:
        """Run a test in `scratch`, with these commands in place of the real ones."""
        from hlo_lit.testing import _lit

        first = str(_tools.install(scratch, stand_ins))
        # Running a test fills these in, and trials of one test may run side by side.
        test = copy.copy(test)
        test.xfails, test.requires, test.unsupported = [], [], []
        exec_path = os.path.join(scratch, test.path_in_suite[-1])
        test.getExecPath = lambda: exec_path
        test.config = copy.copy(test.config)
        test.config.environment = {
            **test.config.environment,
            "PATH": os.pathsep.join([first, test.config.environment["PATH"]]),
            "HLO_LIT_FIRST_ON_PATH": first,
            **variables,
        }
        _lit.execute(test, self._settings)
        return Trial(test.result.code.name, test.result.output, test.result.elapsed, [])

    def each(self, title: str, items: Sequence[T], work: Callable[[T], R]) -> list[R]:
        return _parallel.each(title, items, work, self._jobs)


def name_of(test: Any) -> str:
    row = f"@{test.row.name}" if hasattr(test, "row") else ""
    return f"{os.path.relpath(test.getSourcePath())}{row}"


def commands_of(text: str) -> str:
    """The RUN lines of a test, and what they can substitute, with continued lines joined."""
    lines = re.findall(r"\b(?:RUN|DEFINE|REDEFINE):(.*)", text)
    return re.sub(r"\\\s*\n", " ", "\n".join(lines))


def flags_of(test: Any, text: str) -> list[str]:
    """The debug flags that a test sets."""
    options = test.row.options if hasattr(test, "row") else ""
    return sorted(set(re.findall(r"(?<![\w=])--(xla_\w+)", f"{commands_of(text)}\n{options}")))
