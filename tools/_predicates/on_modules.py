"""Predicates on a module: its flags for hlo-opt, and one condition."""

import abc
import contextlib
import itertools
import json
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from hlo_lit._base import files
from hlo_lit._base.errors import BudgetExceeded, CheckFailed, Error, failure_of
from hlo_lit._base.failure import Failure, gist
from hlo_lit._base.section import Section
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._request import budget, command_line
from hlo_lit._request.options import Role, having, role_of, without
from hlo_lit.testing._filecheck import check, finder
from hlo_lit.testing._lit import launchers
from hlo_lit.testing._model import LitFile

from .._harness.shim import Alteration, Call, Shim
from .._invoke import flag_words, opt, run_options, running
from .predicate import Judgement, Predicate, bad, mismatch_of, untested

_CHOOSES_OUTPUT = Role.STAGE | Role.PASSES | Role.STOP | Role.SHOWS_PASSES | Role.INSTEAD
_UNMET = Judgement("bad", "unmet checks", kind="missing match")


class ModulePredicate(Predicate):
    def _attempt(self, module: str | None, flags: list[str], scratch: Path) -> Judgement:
        if module is None:
            return self._judge(self.path, self.flags, flags, scratch)
        path = scratch / "module.hlo"
        path.write_text(module, encoding="utf-8", errors="surrogateescape")
        return self._judge(str(path), _for_text(self.flags), flags, scratch)

    @abc.abstractmethod
    def _judge(self, path: str, own: list[str], extra: list[str], scratch: Path) -> Judgement: ...

    @abc.abstractmethod
    def _command(self, path: str, flags: list[str]) -> str: ...

    def command(self, path: str | None = None, flags: Sequence[str] = ()) -> str:
        own = _for_text(self.flags) if path else self.flags
        return self._command(shlex.quote(path or self.path), [*own, *flags])

    def as_test(self, module: str) -> str:
        # A test runs in a folder of its own, and without today's variables.
        flags = [*map(_absolute, (*flag_words.inherited_flags(), *_for_text(self.flags)))]
        run = self._run_line("\0", flags).replace("%", "%%").replace("\n", " ")
        if platform := os.environ.get("HLO_OPT_PLATFORM"):
            run = f"env HLO_OPT_PLATFORM={shlex.quote(platform)} {run}"
        requires = [f"REQUIRES: {each}" for each in sorted(self.gpus())]
        lines = ["RUN: " + run.replace("\0", '"%s"'), *requires, *self._checks()]
        return "".join(f"// {line}\n" for line in lines) + "\n" + module

    def _run_line(self, path: str, flags: list[str]) -> str:
        return self._command(path, flags)

    def gpus(self) -> frozenset[str]:
        return flag_words.gpus_of(self.flags)

    def _checks(self) -> list[str]:
        return []


class _OneCompile(ModulePredicate):
    """A condition on one run of hlo-opt."""

    def _arguments(self, flags: list[str]) -> list[str]:
        return flags

    def _judge(self, path: str, own: list[str], extra: list[str], scratch: Path) -> Judgement:
        arguments = [path, *self._arguments(own)]
        done = opt.hlo_opt([f"--timeout={self.time_limit:g}", *self._as_run(arguments), *extra])
        outcome = self._on_failure(done.failure) if done.failure else self._on_output(done.output)
        return outcome._replace(calls=(Call(arguments, done.failure),))

    def _as_run(self, arguments: list[str]) -> list[str]:
        return arguments

    def _on_failure(self, failure: Failure) -> Judgement:
        return untested(failure.detail)

    def _on_output(self, output: str) -> Judgement:
        return Judgement("good")

    def _command(self, path: str, flags: list[str]) -> str:
        return f"hlo-opt {path} {shlex.join(self._arguments(flags))}".rstrip()


class Expect(_OneCompile):
    def __init__(self, path: str, flags: Sequence[str], limits: Sequence[str]) -> None:
        super().__init__(path, flags)
        self.limits = [budget.parse(each) for each in limits]

    def _arguments(self, flags: list[str]) -> list[str]:
        others = without(Role.STAGE, flags)
        return [*others, "--stage=stats", *(f"--expect={each}" for each in self.limits)]

    def is_plainly_bad(self, flags: Sequence[str]) -> bool:
        """With no stage, hlo-opt goes only as far as the limits need: most need no code."""
        if self.stand_in:
            return False
        arguments = [self.path, *without(Role.STAGE, self._arguments(self.flags)), *flags]
        failure = opt.hlo_opt([f"--timeout={self.time_limit:g}", *arguments]).failure
        return failure is not None and failure.kind == "budget"

    def _as_run(self, arguments: list[str]) -> list[str]:
        # On a miss hlo-opt would print no figures.
        return [*arguments[: -len(self.limits)], "--json"]

    def _on_output(self, output: str) -> Judgement:
        sections = [json.loads(line) for line in output.strip().splitlines()]
        for stats, limit in itertools.product(sections, self.limits):
            if stats.get(key := limit.key) is None:
                return untested(f"this compile has no figure {key}; --explain={key} says why")
        figures = {
            each.key + f" in section {number}" * (len(sections) > 1): stats[each.key]
            for number, stats in enumerate(sections, start=1)
            for each in self.limits
        }
        for stats, limit in itertools.product(sections, self.limits):
            try:
                budget.enforce([limit], stats, "")
            except BudgetExceeded as miss:
                return bad(failure_of(miss))._replace(figures=figures)
        return Judgement("good", figures=figures)


def budgeted_figures(calls: Sequence[Call]) -> dict[str, int]:
    """The figures that these calls put limits on, which hlo-opt does not print while they hold."""
    figures = {}
    finished = (each for each, failure in calls if not failure or failure.kind == "budget")
    budgeted = (each for each in finished if any(word.startswith("--expect=") for word in each))
    for number, arguments in enumerate(budgeted, start=1):
        line = command_line.parse(arguments)
        flags = without(Role.INPUT | Role.DESTINATION | Role.FIGURES | Role.DUMP, arguments)
        for path in filter(os.path.isfile, line.inputs):
            for key, value in Expect(path, flags, line.expectations).attempt().figures.items():
                figures[key + f" in compile {number}" * (number > 1)] = value
    return figures


class FailsChecks(_OneCompile):
    """Bad when the output does not satisfy the checks or, if `inverted`, when it does."""

    def __init__(
        self, path: str, flags: Sequence[str], file: str, prefixes: Sequence[str], inverted: bool
    ) -> None:
        super().__init__(path, flags)
        self._file, self._prefixes, self._inverted = file, list(prefixes), inverted
        self._text = files.read_text(file, "--matches" if inverted else "--check")
        # Checks that FileCheck cannot use are refused now, not at each attempt.
        with contextlib.suppress(CheckFailed):
            check.check("", self._text, prefixes)

    def _on_output(self, output: str) -> Judgement:
        try:
            check.check(output, self._text, self._prefixes)
        except CheckFailed as error:
            unmet = mismatch_of(str(error)) or _UNMET._replace(detail=str(error))
            return Judgement("good") if self._inverted else unmet
        matched = Judgement("bad", "matches", f"the output matches {self._file}")
        return matched if self._inverted else Judgement("good")

    def _run_line(self, path: str, flags: list[str]) -> str:
        return self._command(path, flags, checks=path)

    def _command(self, path: str, flags: list[str], checks: str = "") -> str:
        chosen = shlex.quote(f"--check-prefixes={','.join(self._prefixes)}")
        words = [super()._command(path, flags), "| FileCheck", checks or shlex.quote(self._file)]
        return " ".join(words + [chosen] * (self._prefixes != ["CHECK"]))

    def _checks(self) -> list[str]:
        lines = self._text.split("\n")
        return [
            lines[number - 1][lines[number - 1].index(prefix) :]
            for number, prefix, _ in LitFile(self._text).directives(self._prefixes)
        ]


class Fails(_OneCompile):
    """Bad when the compile ends in a failure of one kind, with `text` in its message."""

    def __init__(self, path: str, flags: Sequence[str], kind: str, text: str = "") -> None:
        super().__init__(path, flags)
        self._kind, self._text = kind, text

    def _arguments(self, flags: list[str]) -> list[str]:
        # hlo-opt's default stage would leave out the backend, where the fault may lie.
        return flags if having(_CHOOSES_OUTPUT, flags) else [*flags, "--stage=stats"]

    def _on_failure(self, failure: Failure) -> Judgement:
        if self._text and failure.kind in ("error", "refusal") and self._text in failure.detail:
            return Judgement("bad", f"error: {gist(self._text)}", failure.detail, kind="error")
        if failure.kind == self._kind and not self._text:
            return bad(failure)
        return untested(failure.detail)


class WrongResult(ModulePredicate):
    def __init__(self, path: str, flags: Sequence[str], request: RunRequest | None = None) -> None:
        super().__init__(path, flags)
        self._request = request or RunRequest()

    def attempt_midway(self, module: str, arguments: Sequence[str]) -> Judgement:
        """The module's values are held against those of the input."""
        changed = Section("the module", "hlo", module.encode(errors="surrogateescape"))
        return self._run(self.path, self.flags, [], self._request._replace(midway=changed))

    def _judge(self, path: str, own: list[str], extra: list[str], scratch: Path) -> Judgement:
        return self._run(path, own, extra, self._request)

    def _run(self, path: str, own: list[str], extra: list[str], request: RunRequest) -> Judgement:
        try:
            run = running.ModuleRun(path, [f"--timeout={self.time_limit:g}", *own, *extra], request)
            failure = run.failure()
        except Error as error:
            failure = failure_of(error)
        outcome = Judgement("good")
        if failure:
            outcome = bad(failure) if failure.kind == "wrong result" else untested(failure.detail)
        call = Call([path, "--platform=cpu", "--stage=executable", *own], failure)
        return outcome._replace(calls=(call,))

    def _command(self, path: str, flags: list[str]) -> str:
        return self._spelled(path, flags, self._request)

    def _run_line(self, path: str, flags: list[str]) -> str:
        given = self._request.given.items()
        found = {at: os.path.abspath(a) if a.endswith(".npy") else a for at, a in given}
        return self._spelled(path, flags, self._request._replace(given=found))

    def _spelled(self, path: str, flags: list[str], request: RunRequest) -> str:
        words = [*run_options.words(request), *(["--", *flags] if flags else [])]
        return f"hlo-lit run {path} {shlex.join(words)}".rstrip()

    def gpus(self) -> frozenset[str]:
        # The result is computed on the CPU, but the passes before that may be a GPU's.
        return flag_words.gpus_of_run(self.flags)


class Script(ModulePredicate):
    """A shell command that answers as for `git bisect run`."""

    def __init__(self, path: str, flags: Sequence[str], script: str) -> None:
        super().__init__(path, flags)
        self._script = script if re.search(r"\$\{?[1@*]", script) else f'{script} "$1"'

    def _judge(self, path: str, own: list[str], extra: list[str], scratch: Path) -> Judgement:
        shim = Shim(scratch, Alteration(extra))
        others = launchers.install(scratch, launchers.commands(finder.find_filecheck()))
        variables = {
            **os.environ,
            **shim.variables,
            "PATH": os.pathsep.join([shim.folder, str(others), *os.get_exec_path()]),
            "XLA_FLAGS": flag_words.xla_flags([*flag_words.inherited_flags(), *own, *extra]),
        }
        status = self._run(os.path.abspath(path), variables, scratch / "output")
        calls = shim.calls()
        said = os.fsdecode((scratch / "output").read_bytes()[-2000:]).strip()
        ending = f"the script ended with status {status}\n{said}".strip()
        failures = [each.failure for each in calls if each.failure]
        if refusal := next((each for each in failures if each.kind == "refusal"), None):
            outcome = untested(refusal.detail)
        elif status is None:
            outcome = untested(f"the script was stopped after {self.time_limit:g} s")
        elif status in (125, 126, 127):  # The last two are the shell's, for no such command.
            outcome = untested(ending)
        elif status:
            how = ", ".join([f"status {status}", *(each.signature for each in failures[:1])])
            outcome = Judgement("bad", how, ending)
        else:
            outcome = Judgement("good")
        return outcome._replace(calls=calls or (Call([path, *own], None),))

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

    def _command(self, path: str, flags: list[str]) -> str:
        return flag_words.with_flags(flags, f"sh -c {shlex.quote(self._script)} sh {path}")

    def _run_line(self, path: str, flags: list[str]) -> str:
        script = shlex.quote(f"cd {shlex.quote(os.getcwd())} || exit; {self._script}")
        setting = shlex.quote(f"XLA_FLAGS={flag_words.xla_flags(flags)}")
        return f"env {setting} sh -c {script} sh {path}"

    def gpus(self) -> frozenset[str]:
        return flag_words.gpus_in(f"{self._script}\nhlo-opt {' '.join(self.flags)}")


def _absolute(flag: str) -> str:
    name, _, value = flag.partition("=")
    is_file = os.path.exists(value) and Role.FILE in role_of(flag)
    return f"{name}={os.path.abspath(value)}" if is_file else flag


def _for_text(flags: Sequence[str]) -> list[str]:
    """The flags for a module that stands in for the user's, which may have been a proto."""
    return without(Role.FORMAT, flags)
