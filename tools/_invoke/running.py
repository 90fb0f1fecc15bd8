"""Executes a module on the CPU, and judges its results and time."""

import functools
import os
import re
from collections.abc import Iterator
from typing import Any

from hlo_lit import _platforms as platforms
from hlo_lit._base.errors import (
    CompileError,
    CompilerCrash,
    CompilerTimeout,
    UsageError,
    failure_of,
)
from hlo_lit._base.failure import Failure
from hlo_lit._base.section import Section
from hlo_lit._client import Client, Sinks
from hlo_lit._execute import run_job
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._input import source
from hlo_lit._request import command_line
from hlo_lit._request.options import Role
from hlo_lit._request.setup import Setup

from . import flag_words

_NOT_FOR_RUNS = (Role.OUTPUT_ONLY | Role.STAGE | Role.INFO) & ~Role.DUMP_FOLDER
_PARTITIONED = re.compile(rb"(?m)^ENTRY \S*_spmd")


def sections_of(path: str, flags: list[str]) -> list[Section]:
    line = _checked(flags)
    return source.read(path, line.get("format"), "split-input-file" in line.values)


def _checked(flags: list[str]) -> command_line.CommandLine:
    why = "chooses what hlo-opt prints, and a run has no use for it"
    return flag_words.check_flags(flags, _NOT_FOR_RUNS, why)


class ModuleRun:
    """One run, made at once. Raises an Error where there is no answer. See Client for `fork`."""

    def __init__(
        self,
        module: str | Section,
        flags: list[str],
        request: RunRequest,
        sinks: Sinks | None = None,
        fork: bool = False,
    ) -> None:
        self.request, self._sinks, self._fork = request, sinks or Sinks(), fork
        line = _checked(flags)
        section, *others = sections_of(module, flags) if isinstance(module, str) else [module]
        if others:
            raise UsageError(f"{section.file} holds several modules; give one at a time")
        self.name = section.locate()
        try:
            self.report = self._execute(line, section)
        except (CompilerCrash, CompilerTimeout) as error:
            if failure_of(error).phase != "evaluating":
                raise
            advice = "Nothing was compared; --no-compare only runs."
            raise CompileError(f"{error}\n  {advice}") from None
        self.verdict = self._judge()

    def failure(self) -> Failure | None:
        if self.verdict == "differs":
            first = next(each for each in self.report["results"] if each["wrong"])
            return Failure("wrong result", next(describe_result(first)), "running", self.name)
        if self.verdict == "too slow":
            message = describe_time(self.report, self.request)
            return Failure("slow run", message, "running", self.name)
        return None

    def _execute(self, line: command_line.CommandLine, section: Section) -> dict[str, Any]:
        request, passes = self.request, line.request()
        default = "cpu" if passes.passes is None else "transforms"
        setup = platforms.setup_of(line, os.environ, default)
        named = passes.passes is not None or passes.stop_after or passes.start_from
        self.executed = not (named or request.midway) and platforms.of(setup).compiler == "cpu"
        client_of = functools.partial(
            Client, timeout=line.timeout(), sinks=self._sinks, fork=self._fork
        )
        if self.executed:
            return client_of(setup).run(run_job.run, section, request)
        if request.timed or not request.compare:
            raise UsageError(
                "single passes, and those of a GPU, leave nothing to execute, only to compare; "
                "drop --no-compare and the timing options"
            )
        # The text of a partitioned module does not say how it was split, but its compile does.
        if not request.midway or _PARTITIONED.search(request.midway.data):
            client = client_of(setup)
            client.check(passes)
            request = request._replace(transformed=client.run(run_job.transform, section, passes))
        devices = setup.devices._replace(topology=None)
        excess = tuple(setup.naming("xla_allow_excess_precision"))
        evaluating = Setup("cpu", flags=excess, devices=devices)
        return client_of(evaluating).run(run_job.run, section, request)

    def _judge(self) -> str:
        """Raises where the results agree but that proves nothing."""
        report, results, limit = self.report, self.report["results"], self.request.limit
        if any(each["wrong"] for each in results):
            return "differs"
        if limit and (report["stopped_after"] or report["seconds"]) > limit:
            return "too slow"
        if not self.request.compare:
            return "ran"
        # An infinity may be the very point of arguments that the user chose.
        told = [each["finite"] + each["infinite"] * bool(self.request.given) for each in results]
        for each, telling in zip(results, told, strict=True):
            size, where, warn = each["elements"], f"{self.name}: {_label(each)}", self._sinks.warn
            if unstable := each["unstable"]:
                warn(f"{where}: {unstable} elements are off where the reference is unstable")
            if 2 * telling < size:
                count = f"{size - telling} of {size} elements"
                warn(f"{where}: {count} are NaN or infinite, and agreeing on that proves little")
        if not any(told):
            raise CompileError(
                f"{self.name}: no result has a finite element, so nothing was compared; "
                "choose arguments with --argument, or pass --no-compare"
            )
        return "agrees"


def describe_result(result: dict[str, Any]) -> Iterator[str]:
    count = f"{result['wrong']} of {result['elements']} elements differ"
    count += f" on device {result['device']}" * bool(result["device"])
    yield (
        f"{_label(result)}: {count if result['wrong'] else 'agrees'}; largest error "
        f"{result['largest_error']:.3g}, allowed {result['absolute_tolerance']:.3g} + "
        f"{result['relative_tolerance']:.3g} * |reference|"
    )
    for example in result["examples"]:
        yield "  at {at}: {got}, but the reference has {expected}".format_map(example)


def describe_time(report: dict[str, Any], request: RunRequest) -> str:
    limit = f"; the limit is {request.limit:g} s" if request.limit else ""
    if report["stopped_after"]:
        return f"time: still running after {report['stopped_after']:g} s{limit}"
    return f"time: {report['seconds']:.3g} s, best of {request.repeat}{limit}"


def _label(result: dict[str, Any]) -> str:
    index = f" {{{','.join(map(str, result['index']))}}}" if result["index"] else ""
    return f"result{index} {result['shape']}"
