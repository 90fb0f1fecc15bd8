"""Stands in for hlo-opt, hlo-lit and FileCheck in a test or script: alters calls, and logs them."""

import json
import os
import pickle
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hlo_lit import _platforms as platforms
from hlo_lit._base.entry import HLO_LIT, HLO_OPT, Entry
from hlo_lit._base.failure import Failure
from hlo_lit._client import Interceptor, Outcome, attempt
from hlo_lit._request import budget
from hlo_lit._request.compile import Compile
from hlo_lit._request.request import Request
from hlo_lit._request.settings import Settings
from hlo_lit._resolve import resolve
from hlo_lit.testing._filecheck import split_files
from hlo_lit.testing._lit import launchers

if TYPE_CHECKING:
    from hlo_lit._execute.run_request import RunRequest

_VARIABLE = "HLO_LIT_TRIAL"  # The folder with these two files.
_ALTERATION, _LOG = "alteration", "log"


class Alteration(NamedTuple):
    """How the commands are altered."""

    settings: Settings = Settings()  # Add these.
    drop_flag: str = ""  # Leave out this debug flag.
    disable: Sequence[str] = ()  # A platform, and a pass to disable where its whole pipeline runs.
    log_passes: bool = False  # Those that change a module in a whole pipeline.
    unoptimized: bool = False  # Print the input uncompiled, and log FileCheck's verdicts.
    limits: Sequence[str] = ()  # Log the figures of a command in place of these, its --expect.
    log_inputs: bool = False  # Log what FileCheck is given, and check nothing.


class Call(NamedTuple):
    """One run of hlo-opt or of `hlo-lit run`, as it was before any alteration."""

    compile: Compile | None  # None if it was refused before there was one.
    failure: Failure | None
    run: "RunRequest | None" = None  # Of `hlo-lit run`.


class Shim:
    """The altered commands, in a folder that lasts as long as they may run."""

    def __init__(self, scratch: Path, alteration: Alteration) -> None:
        self._log = scratch / _LOG
        self._log.touch()
        (scratch / _ALTERATION).write_bytes(pickle.dumps(alteration))
        entries = {"hlo-opt": hlo_opt, "hlo-lit": hlo_lit}
        if alteration.unoptimized or alteration.log_inputs:
            entries["FileCheck"] = filecheck
        commands = {name: Entry.of(each).command() for name, each in entries.items()}
        self.folder = str(launchers.install(scratch, commands))
        self.variables = {_VARIABLE: str(scratch)}

    def events(self) -> list[dict[str, Any]]:
        """In the order that they ended."""
        events = []
        with self._log.open("rb") as log:
            while log.peek(1):
                events.append(pickle.load(log))
        return events

    def calls(self) -> tuple[Call, ...]:
        return tuple(each["call"] for each in self.events() if "call" in each)


class _LoggedCommand(Interceptor):
    """For `hlo-lit run`, which takes a compile to its end."""

    def __init__(self) -> None:
        self.alteration, self.has_reported = _alteration(), False
        self.compile: Compile | None = None
        self._request: RunRequest | None = None

    def alter(self, compile_: Compile) -> Compile:
        self.compile = compile_.replace(stage="executable")
        return resolve(compile_, self.alteration.settings)

    def note_run(self, request: "RunRequest") -> None:
        self._request = request

    def report(self, outcome: Outcome) -> None:
        if not self.has_reported:
            self.has_reported = True
            _log(call=Call(self.compile, outcome.failure, self._request))

    def run(self, command: Entry) -> None:
        try:
            command.load()(self)
        finally:
            reason = f"{shlex.join(sys.argv[1:])}: the command gave no result"
            self.report(Outcome(failure=Failure("refusal", reason)))


class _AlteredCompile(_LoggedCommand):
    _is_measuring = False

    def alter(self, compile_: Compile) -> Compile:
        self.compile, plan = compile_, self.alteration
        compile_ = compile_.without_flags(plan.drop_flag.__eq__)
        if plan.unoptimized:
            sections, stable = compile_.sections, compile_.stable_syntax
            compile_ = Compile(
                "transforms", sections=sections, stable_syntax=stable, release=compile_.release
            )
        if platforms.of(compile_).compiler and _is_whole(compile_.request):
            if compile_.platform in plan.disable[:1]:
                # XLA adds this to the passes that the test itself disables.
                compile_ = compile_.with_flags(f"--xla_disable_hlo_passes={plan.disable[1]}")
            if plan.log_passes:
                _log(platform=compile_.platform, changed=_changed_by(compile_))
        request, ours = compile_.request, [*map(budget.parse, plan.limits)]
        others = tuple(each for each in request.expect if each not in ours)
        if request.stage == "stats" and others != request.expect:
            compile_, self._is_measuring = compile_.replace(expect=others), True
        return resolve(compile_, plan.settings)

    def report(self, outcome: Outcome) -> None:
        if self._is_measuring and not outcome.failure:
            _log(figures=[each.figures for each in outcome.outputs])
        super().report(outcome)


def hlo_opt() -> None:
    _AlteredCompile().run(HLO_OPT)


def hlo_lit() -> None:
    _LoggedCommand().run(HLO_LIT) if sys.argv[1:2] == ["run"] else HLO_LIT.load()()


def filecheck() -> None:
    command, test_file = json.loads(os.environ["HLO_LIT_SECTIONS"])
    if _alteration().unoptimized:
        # It fails only for the whole file: other sections' verdicts may lie in later RUN lines.
        for verdict in split_files.check(command, sys.argv[1:], test_file):
            _log(section=verdict.section, passed=not verdict.status)
            if verdict.status and not verdict.section:
                sys.exit(1)
    elif test_file in sys.argv[1:]:
        arguments, data = split_files.input_of(sys.argv[1:])
        _log(arguments=arguments, input=data.decode(errors="surrogateescape"))
    else:
        # Checks in another file are not ours to write.
        os.execv(command[0], [*command, *sys.argv[1:]])


def _is_whole(request: Request) -> bool:
    """Whether it runs the platform's pipeline, from its start."""
    partial = request.start_from or request.shows_passes or request.passes is not None
    return not (partial or request.emit_proto or request.print_pipeline)


def _changed_by(compile_: Compile) -> list[str]:
    in_backend = compile_.request.keys or compile_.request.stage not in ("hlo", "html")
    request = Request("hlo-backend" if in_backend else "hlo", print_changed=True)
    outputs = attempt(compile_.quiet().replace(request=request), fork=True).outputs
    return sorted(set().union(*(each.changed_by for each in outputs)))


def _alteration() -> Alteration:
    alteration: Alteration = pickle.loads(Path(os.environ[_VARIABLE], _ALTERATION).read_bytes())
    return alteration


def _log(**event: object) -> None:
    # In one write, as the commands of a pipe run at once.
    with Path(os.environ[_VARIABLE], _LOG).open("ab", buffering=0) as log:
        log.write(pickle.dumps(event))
