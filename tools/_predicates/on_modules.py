"""Predicates on a module: its compile, and one condition."""

import abc
import contextlib
import itertools
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from hlo_lit import _builds
from hlo_lit import _platforms as platforms
from hlo_lit._base import files, ranges
from hlo_lit._base.errors import BudgetExceeded, CheckFailed, Error, failure_of
from hlo_lit._base.failure import Failure, gist
from hlo_lit._base.ranges import Figure
from hlo_lit._base.section import Section
from hlo_lit._client import Outcome, attempt
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._request import budget, debug_flags
from hlo_lit._request.compile import DEFAULT, Compile
from hlo_lit._request.settings import Settings
from hlo_lit._resolve import resolve
from hlo_lit.testing._filecheck import check, finder
from hlo_lit.testing._lit import launchers
from hlo_lit.testing._model import LitFile

from .._cli.messages import with_release
from .._harness.placing import Surroundings, for_lit
from .._harness.shim import Alteration, Call, Shim
from .._invoke import opt, plugins, run_options, running
from .predicate import Judgement, Predicate, bad, mismatch_of, untested

_UNMET = Judgement("bad", "unmet checks", kind="missing match")
_THE_TEST = "/the-test"  # It stands for %s while the rest of a RUN line is escaped.


class ModulePredicate(Predicate):
    def __init__(self, compile_: Compile) -> None:
        super().__init__(compile_.file)
        self.compile = compile_

    def _attempt(self, module: str | None, given: Settings, scratch: Path) -> Judgement:
        try:
            own = self.compile if module is None else opt.with_text(self.compile, module)
            return self._judge(own, given, scratch)
        except Error as error:
            return untested(str(error))

    @abc.abstractmethod
    def _judge(self, own: Compile, given: Settings, scratch: Path) -> Judgement: ...

    def _as_run(self, own: Compile, given: Settings) -> Compile:
        return resolve(own.replace(timeout=own.timeout or self.time_limit), given)

    def text(self) -> str:
        if len(self.compile.sections) > 1 or self.compile.sections[0].format != "hlo":
            return super().text() if os.path.isfile(self.path) else ""
        return self.compile.sections[0].data.decode()

    def command(self, path: str | None = None, flags: Sequence[str] = ()) -> str:
        return self._command(self._at(path).with_flags(*flags))

    def _at(self, path: str | None) -> Compile:
        """The compile of another file, which is text though the user's may have been a proto."""
        sections = (Section(path or "", "hlo", b""),)
        return self.compile.replace(sections=sections, format=None) if path else self.compile

    def _command(self, compile_: Compile) -> str:
        return compile_.command()

    def as_test(self, module: str, place: Surroundings) -> str:
        run = self._run_line(place.standalone(self._at(_THE_TEST)), place)
        run = for_lit(run).replace("\n", " ").replace(_THE_TEST, '"%s"')
        requires = [f"REQUIRES: {each}" for each in sorted(self.gpus())]
        lines = [f"RUN: {run}", *requires, *self._checks()]
        return "".join(f"// {line}\n" for line in lines) + "\n" + module

    def _run_line(self, compile_: Compile, place: Surroundings) -> str:
        return self._command(compile_)

    def gpus(self) -> frozenset[str]:
        return plugins.of_compile(self.compile)

    def _checks(self) -> list[str]:
        return []


class _OneCompile(ModulePredicate):
    """A condition on one run of hlo-opt."""

    def _judge(self, own: Compile, given: Settings, scratch: Path) -> Judgement:
        done = attempt(self._as_run(own, given))
        judgement = self._on_failure(done.failure) if done.failure else self._on_output(done)
        return judgement._replace(calls=(Call(own, done.failure),))

    def _on_failure(self, failure: Failure) -> Judgement:
        return untested(failure)

    def _on_output(self, outcome: Outcome) -> Judgement:
        return Judgement("good")


class Expect(_OneCompile):
    """Bad when a figure misses one of the compile's limits."""

    def __init__(self, compile_: Compile, limits: Sequence[budget.Expectation]) -> None:
        super().__init__(compile_.replace(stage="stats", expect=tuple(limits)))

    def is_plainly_bad(self, flags: Sequence[str]) -> bool:
        """At the first stage, most limits are found to be missed before any code is made."""
        failure = attempt(super()._as_run(self.compile, Settings({"stage": "hlo"}, flags))).failure
        return failure is not None and bool(failure.figures)

    def _as_run(self, own: Compile, given: Settings) -> Compile:
        # On a miss there would be no figures.
        return super()._as_run(own, given).replace(stage="stats", expect=())

    def _on_output(self, outcome: Outcome) -> Judgement:
        sections, limits = [each.figures for each in outcome.outputs], self.compile.request.expect
        figures, undecided = {}, ""
        for (number, stats), limit in itertools.product(enumerate(sections, start=1), limits):
            key, value = limit.key, stats.get(limit.key, ranges.unknown())
            figures[f"{key} in section {number}" if len(sections) > 1 else key] = value
            if ranges.is_unknown(value):
                return untested(f"this compile has no figure {key}; --explain={key} says why")
            if not (limit.holds(value) or limit.is_broken(value)):
                undecided = f"{key} is {value}, which may meet {limit}; --explain={key} says why"
        for stats, limit in itertools.product(sections, limits):
            try:
                budget.enforce([limit] if limit.is_broken(stats[limit.key]) else [], stats, "")
            except BudgetExceeded as miss:
                return bad(failure_of(miss))._replace(figures=figures)
        if undecided:
            return untested(undecided)._replace(figures=figures)
        return Judgement("good", figures=figures)


def budgeted_figures(calls: Sequence[Call]) -> dict[str, Figure]:
    """The figures that these calls put limits on, which hlo-opt does not print while they hold."""
    figures = {}
    finished = (each for each, failure, _ in calls if not failure or failure.kind == "budget")
    for number, each in enumerate((e for e in finished if e and e.request.expect), start=1):
        for key, value in Expect(each.quiet(), each.request.expect).attempt().figures.items():
            figures[f"{key} in compile {number}" if number > 1 else key] = value
    return figures


class FailsChecks(_OneCompile):
    """Bad when the output does not satisfy the checks or, if `inverted`, when it does."""

    def __init__(
        self, compile_: Compile, file: str, prefixes: Sequence[str], inverted: bool
    ) -> None:
        super().__init__(compile_)
        self._file, self._prefixes, self._inverted = file, list(prefixes), inverted
        self._text = files.read_text(file, "--matches" if inverted else "--mismatches")
        # Checks that FileCheck cannot use are refused now, not at each attempt.
        with contextlib.suppress(CheckFailed):
            check.check("", self._text, prefixes)

    def _on_output(self, outcome: Outcome) -> Judgement:
        try:
            check.check(outcome.text, self._text, self._prefixes)
        except CheckFailed as error:
            unmet = mismatch_of(str(error)) or _UNMET._replace(detail=str(error))
            return Judgement("good") if self._inverted else unmet
        matched = Judgement("bad", "matches", f"the output matches {self._file}")
        return matched if self._inverted else Judgement("good")

    def _run_line(self, compile_: Compile, place: Surroundings) -> str:
        return self._command(compile_, compile_.file)

    def _command(self, compile_: Compile, checks: str = "") -> str:
        words = ["FileCheck", checks or self._file]
        if self._prefixes != ["CHECK"]:
            words.append(f"--check-prefixes={','.join(self._prefixes)}")
        return f"{compile_.command()} | {shlex.join(words)}"

    def _checks(self) -> list[str]:
        lines = self._text.split("\n")
        return [
            lines[number - 1][lines[number - 1].index(prefix) :]
            for number, prefix, _ in LitFile(self._text).directives(self._prefixes)
        ]


class Fails(_OneCompile):
    """Bad when the compile ends in a failure of one kind, with `text` in its message."""

    def __init__(self, compile_: Compile, kind: str, text: str = "") -> None:
        super().__init__(compile_)
        self._kind, self._text = kind, text

    def _on_failure(self, failure: Failure) -> Judgement:
        if self._text and failure.kind in ("error", "refusal") and self._text in failure.detail:
            return bad(failure)._replace(signature=f"error: {gist(self._text)}", kind="error")
        if failure.kind == self._kind and not self._text:
            return bad(failure)
        return untested(failure)


class WrongResult(ModulePredicate):
    def __init__(self, compile_: Compile, request: RunRequest | None = None) -> None:
        super().__init__(compile_)
        self._request = request or RunRequest()

    def attempt_midway(self, module: str, call: Call) -> Judgement:
        """The module's values are held against those of the input."""
        changed = Section("the module", "hlo", module.encode(errors="surrogateescape"))
        request = self._request._replace(ptx=None, compare=True, timed=False, limit=None)
        return self._run(self.compile, Settings(), request._replace(midway=changed))

    def _judge(self, own: Compile, given: Settings, scratch: Path) -> Judgement:
        return self._run(own, given, self._request)

    def _run(self, own: Compile, given: Settings, request: RunRequest) -> Judgement:
        try:
            failure = running.ModuleRun(self._as_run(own, given), request).failure()
        except Error as error:
            failure = failure_of(error)
        judgement = Judgement("good")
        if failure:
            judgement = bad(failure) if failure.kind == "wrong result" else untested(failure)
        return judgement._replace(calls=(Call(own.replace(stage="executable"), failure),))

    def _command(self, compile_: Compile) -> str:
        return running.command(compile_, run_options.words(self._request))

    def _run_line(self, compile_: Compile, place: Surroundings) -> str:
        given = self._request.given.items()
        found = {at: place.locate(a) if a.endswith(".npy") else a for at, a in given}
        return running.command(compile_, run_options.words(self._request._replace(given=found)))


class Script(ModulePredicate):
    """A shell command that answers as for `git bisect run`. It gets the flags as XLA_FLAGS."""

    def __init__(self, compile_: Compile, script: str) -> None:
        super().__init__(compile_)
        self._script = script if re.search(r"\$\{?[1@*]", script) else f'{script} "$1"'

    def _attempt(self, module: str | None, given: Settings, scratch: Path) -> Judgement:
        path = Path(self.path).absolute()
        if module is not None:
            path = scratch / "module.hlo"
            path.write_text(module, encoding="utf-8", errors="surrogateescape")
        return self._judge(self._at(str(path)), given, scratch)

    def _judge(self, own: Compile, given: Settings, scratch: Path) -> Judgement:
        shim = Shim(scratch, Alteration(given))
        others = launchers.install(scratch, launchers.commands(finder.find_filecheck()))
        variables = {
            **os.environ,
            **shim.variables,
            "PATH": os.pathsep.join([shim.folder, str(others), *os.get_exec_path()]),
            "XLA_FLAGS": debug_flags.join_environment([*own.flags, *given.flags]),
        }
        if release := given.options.get("release", own.release):
            variables[_builds.VARIABLE] = release
        status = self._run(own.file, variables, scratch / "output")
        calls = shim.calls()
        said = os.fsdecode((scratch / "output").read_bytes()[-2000:]).strip()
        ending = f"the script ended with status {status}\n{said}".strip()
        failures = [each.failure for each in calls if each.failure]
        if refusal := next((each for each in failures if each.kind == "refusal"), None):
            judgement = untested(refusal)
        elif stray := _default_gpu_in_place_of(own, calls):
            judgement = untested(
                f"the script compiled for the default GPU, {stray}, and the module is for "
                f"{own.target}; add --target={own.target} to the script's commands"
            )
        elif status is None:
            judgement = untested(f"the script was stopped after {self.time_limit:g} s")
        elif status in (125, 126, 127):  # The last two are the shell's, for no such command.
            judgement = untested(ending)
        elif status:
            how = ", ".join([f"status {status}", *(each.signature for each in failures[:1])])
            said = "".join(f", after: {each.headline}" for each in failures[:1])
            judgement = Judgement("bad", how, ending.replace(str(status), f"{status}{said}", 1))
        else:
            judgement = Judgement("good")
        return judgement._replace(calls=calls or (Call(self.compile, None),))

    def _run(self, path: str, variables: dict[str, str], output: Path) -> int | None:
        with output.open("wb") as file:
            script = subprocess.Popen(
                ["/bin/sh", "-c", self._script, "sh", path],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=variables,
            )
        try:
            return script.wait(self.time_limit)
        except subprocess.TimeoutExpired:
            import lit.util

            lit.util.killProcessAndChildren(script.pid)
            script.wait()
            return None

    def _command(self, compile_: Compile) -> str:
        command = shlex.join(["sh", "-c", self._script, "sh", compile_.file])
        return with_release(debug_flags.under(compile_.flags, command))

    def _run_line(self, compile_: Compile, place: Surroundings) -> str:
        script, here = f'cd "$0" || exit; {self._script}', place.locate(".")
        setting = f"XLA_FLAGS={debug_flags.join_environment(compile_.flags)}"
        return shlex.join(["env", setting, "sh", "-c", script, here, compile_.file])

    def gpus(self) -> frozenset[str]:
        return plugins.of_script(self._script) | super().gpus()


def _default_gpu_in_place_of(own: Compile, calls: Sequence[Call]) -> str | None:
    """A script is told the flags, but not the target, and a smaller module names none."""
    if own.origins.get("target") == DEFAULT or not platforms.of(own).maker:
        return None
    compiles = (each.compile for each in calls if each.compile)
    on_gpus = (each for each in compiles if platforms.of(each).maker)
    unnamed = (each.target for each in on_gpus if each.origins.get("target") == DEFAULT)
    return next((each for each in unnamed if each != own.target), None)
