"""Subjects that are a lit test, or one row of it: bad when it fails, expectedly or not."""

import contextlib
import copy
import dataclasses
import itertools
import os
import re
import shlex
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hlo_lit import Error, UsageError, _flags
from hlo_lit.testing import _matrix

from . import _run_lines, _subjects
from ._module_subjects import budgeted_figures
from ._outcomes import Call, Outcome, bad, mismatch_of, untested
from ._subjects import Recording, Subject
from ._trials import Suite, Trial

_CONFIG = "from hlo_lit.testing import configure\nconfigure(config, lit_config, __file__)\n"
_CONFIG_NAMES = ("lit.cfg.py", "lit.cfg", "lit.site.cfg.py", "lit.site.cfg")
_GPU_FEATURE = re.compile(r"(cuda12|cuda|gpu|rocm)(-plugin-.*)?")

# Found once for each process, as lit's objects do not travel between releases.
_found: dict[str, tuple[Suite, object]] = {}
_finding = threading.Lock()


class LitTest(Subject):
    def __init__(self, path: str, row: str | None) -> None:
        super().__init__(path)
        self.row = row
        self.name = f"{path}@{row}" if row else path

    def _attempt(self, module: str | None, flags: list[str], scratch: Path) -> Outcome:
        try:
            suite = suite_of(self.path)
        except Error as error:
            return untested(str(error))
        source = Path(self.path).absolute()
        test = copy.copy(self._test_in(suite))
        test.config = copy.copy(test.config)
        if module is not None:
            folder = [(re.escape(each), str(source.parent)) for each in ("%S", "%p")]
            test.config.substitutions = [*test.config.substitutions, *folder]
            source = scratch / source.name
            source.write_text(self.as_test(module), encoding="utf-8", errors="surrogateescape")
        test.getSourcePath = lambda: str(source)
        return _run(suite, test, flags, scratch, self.measuring)[1]

    def _test_in(self, suite: Suite) -> Any:
        return next(each for each in suite.tests if not self.row or each.row.name == self.row)

    def gpus(self) -> frozenset[str]:
        return gpus_of(self._test_in(suite_of(self.path)), self.path)

    def command(self, path: str | None = None, flags: Sequence[str] = ()) -> str:
        only = f" --filter='@{self.row}$'" if self.row else ""
        test = path or self.path
        command = _subjects.with_flags(flags, f"lit -v {shlex.quote(test)}{only}")
        folder = shlex.quote(os.path.dirname(test) or ".")
        return command if _is_in_a_suite(test) else f"hlo-lit init {folder} && {command}"

    def as_test(self, module: str) -> str:
        """The test's comments, then the module, unless that is a whole test already."""
        if has_run_lines(module):
            return module
        comments = re.findall(r"(?m)^[^\S\n]*(//.*\n?)", _matrix.read(self.path))
        return "".join(line.rstrip("\n") + "\n" for line in comments) + "\n" + module


def gpus_of(test: Any, path: str) -> frozenset[str]:
    """The GPU platforms that a test or row compiles for, and those that it also requires."""
    found: set[str] = set()
    # A test that lit cannot read says so when it runs.
    with contextlib.suppress(OSError, ValueError):
        for words in _run_lines.commands(test, path):
            if "hlo-opt" in words:
                settings = dict(each.partition("=")[::2] for each in words)
                found |= _subjects.gpus_of(words, test.config.environment | settings)
            else:
                found |= _subjects.gpus_in(" ".join(words))
        # A single pass may be a GPU compiler's, with no platform to show it.
        row = [f"row-{test.row.name}"] if hasattr(test, "row") else []
        required = map(_GPU_FEATURE.fullmatch, _fewest_features(path, [*found, *row]))
        found |= {each[1].replace("gpu", "cuda") for each in required if each}
    return frozenset(found)


def _fewest_features(path: str, given: list[str]) -> Sequence[str]:
    """What a test's REQUIRES lines ask for beyond the given features, which name its row."""
    import lit.TestRunner
    from lit.BooleanExpression import BooleanExpression

    demands = lit.TestRunner._parseKeywords(path)["REQUIRES:"] or []
    named = sorted(set(re.findall(r"[-+=.\w]+", " ".join(demands))))
    named = [each for each in named if not each.startswith("row-")]
    for count in range(len(named) + 1):
        for chosen in itertools.combinations(named, count):
            if all(BooleanExpression.evaluate(each, {*given, *chosen}) for each in demands):
                return chosen
    return ()


def run_measuring(suite: Suite, test: Any) -> tuple[str, Outcome]:
    """lit's verdict on a test, and ours with the figures of its budgets."""
    with tempfile.TemporaryDirectory(prefix="hlo-lit-", ignore_cleanup_errors=True) as scratch:
        return _run(suite, test, [], Path(scratch), measuring=True)


def _run(
    suite: Suite, test: Any, flags: list[str], scratch: Path, measuring: bool
) -> tuple[str, Outcome]:
    recording = Recording(scratch, flags)
    # Other programs in the RUN lines, such as a JAX script, get the flags this way.
    own = test.config.environment.get("XLA_FLAGS", "")
    setting = {"XLA_FLAGS": _subjects.xla_flags([*_flags.split_environment(own), *flags])}
    trial = suite.run_with(test, scratch, recording.stand_ins, recording.variables | setting)
    calls = recording.calls()
    outcome = _outcome_of(trial, calls)
    figures = (budgeted_figures(calls) if measuring else {}) or outcome.figures
    return trial.verdict, dataclasses.replace(outcome, calls=calls, figures=figures)


def has_run_lines(text: str) -> bool:
    return bool(re.search(r"(?m)^\s*//\s*RUN:", text))


def rows_of(path: str, row: str | None) -> list[Subject]:
    try:
        text = _matrix.read(path)
        names = [each.name for each in _matrix.rows(text)]
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    if not has_run_lines(text):
        raise UsageError(
            f"{path} has no RUN line, so it is no test; say what is wrong with the module, "
            "with --expect, --check, --crash or another condition in --help"
        )
    if row and row not in names:
        raise UsageError(f"{path} has no MATRIX row {row}; it has {', '.join(names) or 'none'}")
    return [LitTest(path, name) for name in ([row] if row else names)] or [LitTest(path, None)]


def _outcome_of(trial: Trial, calls: Sequence[Call]) -> Outcome:
    if trial.verdict in ("PASS", "XPASS"):
        return Outcome("good")
    if trial.verdict == "TIMEOUT":
        return Outcome("bad", "time limit", "the test ran out of time")
    if trial.verdict not in ("FAIL", "XFAIL"):
        return untested(trial.output.strip())
    # lit stops at the first RUN line that fails, so the last call is the one that matters.
    last_line = trial.output.rpartition("# RUN: at line ")[2]
    written = "\n".join(re.findall(r"(?m)^# \| (.*)", last_line))
    commands = re.findall(r"(?m)^# executed command: (.*)", last_line)
    count = sum(bool(re.search(r"\bhlo-(opt|lit run)\b", each)) for each in commands)
    failure = next((each.failure for each in calls[len(calls) - count :] if each.failure), None)
    if failure and failure.kind == "refusal":
        return untested(failure.message)
    if "command not found" in written:
        return untested(written)
    expected = any(re.match(r"not\b.*\bhlo-", each) for each in commands)
    if failure and not (expected and failure.kind not in ("crash", "timeout")):
        return bad(failure)
    line = re.match(r"\d*", last_line)
    number = line[0] if line else ""
    return mismatch_of(written) or Outcome(
        "bad", f"RUN line {number} fails", f"the RUN line at {number} fails\n{written}".strip()
    )


def suite_of(path: str) -> Suite:
    with _finding:
        if (key := os.path.abspath(path)) not in _found:
            _found[key] = _find(path)
        return _found[key][0]


def _is_in_a_suite(path: str) -> bool:
    folders = Path(path).absolute().parents
    return any(os.path.exists(folder / name) for folder in folders for name in _CONFIG_NAMES)


def _find(path: str) -> tuple[Suite, Any]:
    if _is_in_a_suite(path):
        return Suite([path], 1), None
    # A test that belongs to no suite gets a plain one, which lasts as long as this process.
    folder = tempfile.TemporaryDirectory(prefix="hlo-lit-")
    Path(folder.name, "lit.cfg.py").write_text(_CONFIG)
    Path(folder.name, "test.hlo").write_bytes(Path(path).read_bytes())
    return Suite([folder.name], 1), folder
