"""Stands in for hlo-opt, hlo-lit and FileCheck in a test or script: alters calls, and logs them."""

import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hlo_lit._base.entry import HLO_LIT, HLO_OPT, Entry
from hlo_lit._base.failure import Failure, listeners, report_outcome
from hlo_lit._request.options import Role, having, without
from hlo_lit.testing._filecheck import split_files
from hlo_lit.testing._lit import launchers

from .._invoke import flag_words, opt

_VARIABLE = "HLO_LIT_TRIAL"
_NOT_THE_WHOLE_PIPELINE = (
    Role.PASSES | Role.START | Role.STOP | Role.SHOWS_PASSES | Role.INSTEAD | Role.INFO
)


class Alteration(NamedTuple):
    """How the commands are altered. It reaches them as JSON."""

    flags: Sequence[str] = ()  # Add these.
    drop_flag: str = ""  # Leave out this debug flag.
    disable: Sequence[str] = ()  # A platform, and a pass to disable where its whole pipeline runs.
    log_passes: bool = False  # Those that change a module in a whole pipeline.
    unoptimized: bool = False  # Print the input uncompiled, and log FileCheck's verdicts.
    limits: Sequence[str] = ()  # Log the figures of a command in place of these, its --expect.
    log_inputs: bool = False  # Log what FileCheck is given, and check nothing.
    log: str = ""


class Call(NamedTuple):
    """One run of hlo-opt, or the like of it in `hlo-lit run`, without the attempt's flags."""

    arguments: list[str]
    failure: Failure | None


class Shim:
    """The altered commands, in a folder that lasts as long as they may run."""

    def __init__(self, scratch: Path, plan: Alteration) -> None:
        self._log = scratch / "log"
        self._log.touch()
        entries = {"hlo-opt": hlo_opt, "hlo-lit": hlo_lit}
        entries |= {"FileCheck": filecheck} if plan.unoptimized or plan.log_inputs else {}
        commands = {name: Entry.of(each).command() for name, each in entries.items()}
        self.folder = str(launchers.install(scratch, commands))
        self.variables = {_VARIABLE: json.dumps(plan._replace(log=str(self._log)))}

    def events(self) -> list[dict[str, Any]]:
        return _json_lines(self._log)

    def calls(self) -> tuple[Call, ...]:
        """In the order that they ended."""
        events = (each for each in self.events() if "call" in each)
        return tuple(Call(e["call"], e["failure"] and Failure(*e["failure"])) for e in events)


def hlo_opt() -> None:
    plan, arguments = _plan(), sys.argv[1:]
    platform = _whole_pipeline_of(arguments) if plan.disable or plan.log_passes else None
    altered = [each for each in arguments if each.partition("=")[0] != f"--{plan.drop_flag or '='}"]
    if plan.unoptimized:
        kept = Role.INPUT | Role.DESTINATION | Role.FORMAT | Role.SPLIT | Role.SYNTAX
        altered = ["--platform=transforms", *having(kept, altered)]
    if platform and platform in plan.disable[:1]:
        # XLA adds this to the passes that the test itself disables.
        altered.append(f"--xla_disable_hlo_passes={plan.disable[1]}")
    if platform and plan.log_passes:
        _log(platform=platform, changed=_changed_by(altered))
    unlimited = [each for each in altered if each not in [f"--expect={e}" for e in plan.limits]]
    if "--stage=stats" in altered and unlimited != altered:
        figures = Path(f"{plan.log}.figures")
        altered = [*unlimited, "--json", f"--o={figures}"]
        listeners.append(lambda failure: None if failure else _log(figures=_json_lines(figures)))
    _run(HLO_OPT, [*altered, *plan.flags], arguments)


def hlo_lit() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] != ["run"]:
        HLO_LIT.load()()
    arguments += ["--"] * ("--" not in arguments)
    cut = arguments.index("--")
    modules = list(filter(os.path.isfile, arguments[1:cut]))
    like = [*modules[:1], "--platform=cpu", "--stage=executable", *arguments[cut + 1 :]]
    _run(HLO_LIT, [*arguments, *_plan().flags], like)


def filecheck() -> None:
    command, test_file = json.loads(os.environ["HLO_LIT_SECTIONS"])
    if _plan().unoptimized:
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


def _run(command: Entry, arguments: list[str], logged_as: list[str]) -> None:
    listeners.append(lambda failure: _log(call=logged_as, failure=failure))
    sys.argv[1:] = arguments
    try:
        command.load()()
    finally:
        # This is heard only if the command has not reported.
        report_outcome(Failure("refusal", f"{shlex.join(arguments)}: the command gave no result"))


def _whole_pipeline_of(arguments: list[str]) -> str | None:
    platform, inputs = flag_words.platform_of(arguments), having(Role.INPUT, arguments)
    whole = platform.compiler and not having(_NOT_THE_WHOLE_PIPELINE, arguments)
    # Input from a pipe could be read only once.
    return platform.name if whole and inputs not in ([], ["-"]) else None


def _changed_by(arguments: list[str]) -> list[str]:
    stages = {each.partition("=")[2] for each in having(Role.STAGE, arguments)}
    backend = having(Role.FIGURES, arguments) or stages - {"hlo", "html"}
    kept = without(Role.DESTINATION | Role.STAGE | Role.FIGURES | Role.DUMP, arguments)
    stage = "--stage=hlo-backend" if backend else "--stage=hlo"
    output = opt.hlo_opt(["--print-changed", stage, *kept], fork=True).output
    return sorted(set(re.findall(r"(?m)^(\S+)@\d+ ", output)))


def _plan() -> Alteration:
    return Alteration(*json.loads(os.environ[_VARIABLE]))


def _log(**event: object) -> None:
    with open(_plan().log, "a", encoding="utf-8") as file:
        file.write(json.dumps(event) + "\n")


def _json_lines(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_bytes().splitlines()))
