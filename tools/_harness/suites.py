"""Finds a suite's tests, and runs them with hlo-opt or FileCheck altered."""

import argparse
import copy
import itertools
import os
import re
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hlo_lit import _builds
from hlo_lit._base.errors import UsageError
from hlo_lit._base.failure import Failure
from hlo_lit._request import debug_flags
from hlo_lit.testing import configure
from hlo_lit.testing._model import LitFile

from .._cli.messages import trying_to
from .._cli.options import add_jobs, add_json
from .shim import Alteration, Call, Shim

CONFIG = """\
from hlo_lit.testing import configure

# lit defines these two names before it runs this file.
configure(config, lit_config, __file__)  # noqa: F821
"""

# The suffix of a test that is being written, and which no run of a suite should find.
DRAFT = ".draft"
_CONFIG_NAMES = ("lit.cfg.py", "lit.cfg", "lit.site.cfg.py", "lit.site.cfg")

_found: dict[tuple[str, str | None], "Suite"] = {}
_finding = threading.Lock()


class LitRun(NamedTuple):
    verdict: str  # lit's: PASS, FAIL, XFAIL, UNSUPPORTED and so on.
    output: str
    seconds: float
    calls: tuple[Call, ...]
    events: list[dict[str, Any]]  # What the shim logged.
    failed_otherwise: bool  # Than its XFAIL-REASON says.

    def events_with(self, key: str) -> list[dict[str, Any]]:
        return [each for each in self.events if key in each]

    def last_run_line(self) -> tuple[str, list[str], str]:
        """Its number, its commands and what they wrote. lit stops at the first that fails."""
        log = self.output.rpartition("# RUN: at line ")[2]
        commands = re.findall(r"(?m)^# executed command: (.*)", log)
        return re.split(r"\D", log)[0], commands, "\n".join(re.findall(r"(?m)^# \| (.*)", log))

    def failure(self) -> Failure | None:
        """That of a compile in the last RUN line that ran."""
        count = sum(bool(re.search(r"\bhlo-(opt|lit run)\b", e)) for e in self.last_run_line()[1])
        return next((e.failure for e in self.calls[len(self.calls) - count :] if e.failure), None)


class NoTests(UsageError):
    pass


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", default=["."], metavar="PATH", help="tests or folders")
    add_json(parser)
    add_jobs(parser)


class Suite:
    def __init__(self, paths: Sequence[str], release: str | None = None) -> None:
        import lit.discovery

        from hlo_lit.testing._lit import embedding
        from hlo_lit.testing._lit.format import HloTest

        self._settings = embedding.settings(release=release)
        self._plain: Any = None
        suites: dict[Any, Any] = {}
        local: dict[Any, Any] = {}
        tests = {}
        for path in paths:
            try:
                is_draft = path.endswith(DRAFT)
                if not is_draft and lit.discovery.getTestSuite(path, self._settings, suites)[0]:
                    found = lit.discovery.getTests(path, self._settings, suites, local)[1]
                else:
                    found = self._outside_any_suite(Path(path).absolute())
                ours = [each for each in found if isinstance(each.config.test_format, HloTest)]
            except SystemExit as error:
                raise UsageError(f"{path}: {error}") from None
            if not ours:
                raise NoTests(
                    f"{path} holds no tests; give .hlo files or a folder below a lit.cfg.py "
                    "that calls hlo_lit.testing.configure"
                )
            tests.update({each.getExecPath(): each for each in ours})
        self.tests: list[Any] = [tests[key] for key in sorted(tests)]

    def _outside_any_suite(self, path: Path) -> list[Any]:
        """A file's tests under a plain configuration, whose launchers last as long as we do."""
        import lit.Test
        import lit.TestingConfig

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

    def run(self, test: Any, **plan: Any) -> LitRun:
        """Run a test with its commands altered by these fields of a shim's Alteration."""
        with tempfile.TemporaryDirectory(prefix="hlo-lit-", ignore_cleanup_errors=True) as folder:
            return self.run_in(Path(folder), test, Alteration(**plan))

    def run_in(self, scratch: Path, test: Any, plan: Alteration) -> LitRun:
        from hlo_lit.testing._lit import embedding

        shim = Shim(scratch, plan)
        # Running a test fills these in, and trials of one test may run side by side.
        test = copy.copy(test)
        test.xfails, test.requires, test.unsupported = [], [], []
        exec_path = os.path.join(scratch, test.path_in_suite[-1])
        test.getExecPath = lambda: exec_path
        test.config = copy.copy(test.config)
        environment = test.config.environment = {
            **test.config.environment,
            "PATH": os.pathsep.join([shim.folder, test.config.environment["PATH"]]),
            # A signal can come between the making of a test's folder and the promise to remove it.
            "TMPDIR": str(scratch),
            **shim.variables,
        }
        if plan.settings.flags:
            # Other programs in the RUN lines, such as a JAX script, get the flags this way.
            flags = [*debug_flags.inherited(environment), *plan.settings.flags]
            environment["XLA_FLAGS"] = debug_flags.join_environment(flags)
        embedding.execute(test, self._settings)
        verdict, output, seconds = test.result.code.name, test.result.output, test.result.elapsed
        return LitRun(verdict, output, seconds, shim.calls(), shim.events(), test.xfail_not)

    def by_file(self) -> list[list[Any]]:
        """Each file's rows."""
        return [[*rows] for _, rows in itertools.groupby(self.tests, lambda t: t.getSourcePath())]


def row_name(test: Any) -> str | None:
    return test.row.name if hasattr(test, "row") else None


def name_of(test: Any) -> str:
    path, row = os.path.relpath(test.getSourcePath()), row_name(test)
    return f"{path}@{row}" if row else path


def is_in_a_suite(path: str | Path) -> bool:
    folders = Path(path).absolute().parents
    return any(os.path.exists(folder / name) for folder in folders for name in _CONFIG_NAMES)


def flags_of(test: Any, file: LitFile) -> list[str]:
    """The debug flags that a test sets, which leaves out those in a branch of %if not taken."""
    import lit.TestRunner

    test, text = copy.copy(test), f"{file.commands}\n{test.row.options if row_name(test) else ''}"
    if "%if" in text:
        test.config.test_format.prepare(test)
        features = dict.fromkeys(test.config.available_features, True)
        text = "\n".join(lit.TestRunner.applySubstitutions(text.split("\n"), [], features))
    return sorted(set(re.findall(r"(?<![\w=])--(xla_\w+)", text)))


def split_row(input_: str) -> tuple[str, str | None]:
    """The file and row in FILE or FILE@ROW. Refuses what could not be read more than once."""
    path, row = input_, None
    if not os.path.exists(path) and os.path.isfile(path.rpartition("@")[0]):
        path, _, row = path.rpartition("@")
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise UsageError(f"cannot read {path}: it is not a plain file; give a module or a test")
    if os.path.isfile(path):
        with trying_to(f"read {path}", "give a module or a test"):
            try:
                LitFile.read(path)
            except ValueError as error:
                raise UsageError(f"{path}: {error}") from None
    return path, row


def rows_of(path: str, row: str | None) -> list[str | None]:
    """The named row, or else all of them. A test with no MATRIX has the one row None."""
    try:
        names = [each.name for each in LitFile.read(path).rows()]
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    if row and row not in names:
        raise UsageError(f"{path} has no MATRIX row {row}; it has {', '.join(names) or 'none'}")
    return [row] if row or not names else [*names]


def find(path: str, row: str | None, release: str | None = None) -> tuple[Suite, Any]:
    """lit's test for a file or its row. It is sought once in each process."""
    key = os.path.abspath(path), release or _builds.in_environment()
    with _finding:
        suite = _found[key] = _found.get(key) or Suite([path], release)
    return suite, next(each for each in suite.tests if not row or each.row.name == row)
