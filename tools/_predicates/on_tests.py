"""The predicate of a lit test, or of one row of it: bad when it fails, expectedly or not."""

import copy
import os
import re
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hlo_lit import _builds
from hlo_lit._base.errors import Error
from hlo_lit._request import debug_flags
from hlo_lit._request.settings import Settings
from hlo_lit.testing._model import LitFile

from .._harness import run_lines, suites
from .._harness.placing import Surroundings
from .._harness.shim import Alteration, Call
from .on_modules import WrongResult, budgeted_figures
from .predicate import Judgement, Predicate, bad, mismatch_of, untested


class LitTest(Predicate):
    def __init__(self, path: str, row: str | None) -> None:
        super().__init__(path)
        self.row = row
        self.name = f"{path}@{row}" if row else path

    def _attempt(self, module: str | None, given: Settings, scratch: Path) -> Judgement:
        try:
            suite, test = suites.find(self.path, self.row, given.options.get("release"))
        except Error as error:
            return untested(str(error))
        source = Path(self.path).absolute()
        test = copy.copy(test)
        test.config = copy.copy(test.config)
        if module is not None:
            folder = [(re.escape(each), str(source.parent)) for each in ("%S", "%p")]
            test.config.substitutions = [*test.config.substitutions, *folder]
            source = scratch / source.name
            source.write_text(self._whole(module), encoding="utf-8", errors="surrogateescape")
        test.getSourcePath = lambda: str(source)
        return _run(suite, test, given, scratch, self.measuring)[1]

    def attempt_midway(self, module: str, call: Call) -> Judgement:
        if call.compile and call.run and call.failure and call.failure.kind == "wrong result":
            passes = call.compile.replace(stage="hlo")
            return WrongResult(passes, call.run).attempt_midway(module, call)
        return super().attempt_midway(module, call)

    def gpus(self) -> frozenset[str]:
        return run_lines.gpus_of(suites.find(self.path, self.row)[1], self.path)

    def command(self, path: str | None = None, flags: Sequence[str] = ()) -> str:
        only = f" --filter='@{self.row}$'" if self.row else ""
        if release := _builds.in_environment():
            only += f" {shlex.quote(f'-Drelease={release}')}"
        test = path or self.path
        command = debug_flags.under(
            [*debug_flags.inherited(), *flags], f"lit -v {shlex.quote(test)}{only}"
        )
        folder = shlex.quote(os.path.dirname(test) or ".")
        return command if suites.is_in_a_suite(test) else f"hlo-lit init {folder} && {command}"

    def as_test(self, module: str, place: Surroundings) -> str:
        back = place.relative(Path(self.path).parent)
        folder = "%S" if back == "." else f"%S/{shlex.quote(back).replace('%', '%%')}"

        def moved(command: re.Match[str]) -> str:
            return re.sub(r"%[%Sp]", lambda each: "%%" if each[0] == "%%" else folder, command[0])

        return re.sub(r"(?m)^\s*//.*\b(?:RUN|(?:RE)?DEFINE|MATRIX):.*", moved, self._whole(module))

    def _whole(self, module: str) -> str:
        """The test's comments, then the module, unless that is a whole test already."""
        if LitFile(module).is_test():
            return module
        comments = re.findall(r"(?m)^[^\S\n]*(//.*\n?)", LitFile.read(self.path).text)
        return "".join(line.rstrip("\n") + "\n" for line in comments) + "\n" + module


def run_plainly(suite: suites.Suite, test: Any) -> tuple[str, Judgement]:
    """lit's verdict on a test, and ours."""
    with tempfile.TemporaryDirectory(prefix="hlo-lit-", ignore_cleanup_errors=True) as scratch:
        return _run(suite, test, Settings(), Path(scratch), measuring=False)


def _run(
    suite: suites.Suite, test: Any, given: Settings, scratch: Path, measuring: bool
) -> tuple[str, Judgement]:
    trial = suite.run_in(scratch, test, Alteration(given))
    outcome = _outcome_of(trial)
    figures = (budgeted_figures(trial.calls) if measuring else {}) or outcome.figures
    return trial.verdict, outcome._replace(calls=trial.calls, figures=figures)


def _outcome_of(trial: suites.LitRun) -> Judgement:
    if trial.verdict in ("PASS", "XPASS"):
        return Judgement("good")
    if trial.verdict == "TIMEOUT":
        return Judgement("bad", "time limit", "the test ran out of time")
    if trial.verdict not in ("FAIL", "XFAIL"):
        return untested(trial.output.strip())
    (number, commands, written), failure = trial.last_run_line(), trial.failure()
    if failure and failure.kind == "refusal":
        return untested(failure)
    if "command not found" in written:
        return untested(written)
    expected = any(re.match(r"not\b.*\bhlo-", each) for each in commands)
    if failure and not (expected and failure.kind not in ("crash", "timeout")):
        return bad(failure)
    detail = f"the RUN line at {number} fails\n{written}".strip()
    return mismatch_of(written) or Judgement("bad", f"RUN line {number} fails", detail)
