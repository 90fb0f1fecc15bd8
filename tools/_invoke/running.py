"""Executes a module, and judges its results and time."""

import shlex
from collections.abc import Iterable
from typing import Any

from hlo_lit._base.errors import (
    CompileError,
    CompilerCrash,
    CompilerTimeout,
    UsageError,
    failure_of,
)
from hlo_lit._base.failure import Failure
from hlo_lit._client import Client, Sinks
from hlo_lit._execute import run_job, wording
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._hlo import scan
from hlo_lit._request import debug_flags
from hlo_lit._request.compile import Compile
from hlo_lit._request.options import Role

from .run_options import PASSES_ONLY

_OF_ARITHMETIC = ("xla_allow_excess_precision", "xla_cpu_ftz")

NOT_FOR_RUNS = (Role.OUTPUT_ONLY | Role.INFO) & ~Role.DUMP_FOLDER


def command(compile_: Compile, options: Iterable[str]) -> str:
    """What repeats a run in a shell."""
    own, options = compile_.words(), list(options)
    if PASSES_ONLY in options:
        own.append(options.pop(options.index(PASSES_ONLY)))
    path = "-" if compile_.file == "<stdin>" else compile_.file
    words = ["hlo-lit", "run", path, *options, "--", *own]
    return debug_flags.under(compile_.inherited_flags(), shlex.join(words))


class ModuleRun:
    """One run, made at once. Raises an Error where there is no answer. See Client for `fork`."""

    def __init__(
        self, compile_: Compile, request: RunRequest, sinks: Sinks | None = None, fork: bool = False
    ) -> None:
        self.compile, self.request = compile_, request
        self._sinks, self._fork = sinks or Sinks(), fork
        if len(compile_.sections) > 1:
            raise UsageError(f"{compile_.file} holds several modules; give one at a time")
        self.name = compile_.sections[0].locate()
        try:
            self.report = self._execute()
        except (CompilerCrash, CompilerTimeout) as error:
            if failure_of(error).phase != "evaluating":
                raise
            advice = "Nothing was compared; --no-compare only runs."
            raise CompileError(f"{error}\n  {advice}") from None
        self.verdict = self._judge()

    def failure(self) -> Failure | None:
        if fault := self.report["fault"]:
            summary, *rest = wording.describe_fault(fault)
            summary += f" ({fault['place']})" if fault["place"] else ""
            failure = Failure("wrong result", summary, "running", self.name)
            if fault["kind"] == "overlap":
                return failure._replace(activity="buffer assignment")
            check = rest[0].strip() if fault["kind"] == "kernel" else ""
            failure = failure._replace(activity="code generation", kernel_fault=fault["kind"])
            return failure._replace(check=check)
        if self.verdict == "differs":
            first = next(each for each in self.report["results"] if each["wrong"])
            summary, example, *_ = (*wording.describe_result(first), "")
            return Failure("wrong result", summary, "running", self.name, check=example.strip())
        if self.verdict == "too slow":
            message = describe_time(self.report, self.request)
            return Failure("slow run", message, "running", self.name)
        return None

    def _execute(self) -> dict[str, Any]:
        compile_, request, passes = self.compile, self.request, self.compile.request
        client = Client(compile_, self._sinks, self._fork)
        named = passes.passes is not None or passes.stop or passes.start_from
        self.executed = bool(client.platform.compiler) and not (
            named or request.midway or request.passes_only
        )
        if request.ptx and not (self.executed and "ptx" in client.platform.stages):
            raise UsageError(
                "--ptx needs a whole compile for an NVIDIA GPU; pass its flags, as in "
                "-- --target=a100_pcie_80, and none that stops it early"
            )
        if self.executed and not client.platform.maker:
            return client.run(run_job.run, request)
        if not self.executed and (request.timed or not request.compare):
            raise UsageError(
                "single passes and --stage=hlo leave nothing to execute, only to compare; "
                "drop --no-compare and the timing options"
            )
        if request.timed:
            raise UsageError(
                "a GPU's code is interpreted, so it has no time; drop the timing options"
            )
        if self.executed:
            client.check(passes)
            transformed, program = client.run(run_job.compile_for_gpu)
            request = request._replace(transformed=transformed, program=program)
        # The text of a partitioned module does not say how it was split, but its compile does.
        elif not request.midway or scan.has_a_partitioned_entry(request.midway.data):
            client.check(passes)
            request = request._replace(transformed=client.run(run_job.transform))
        evaluating = Compile("cpu", None, compile_.sections, timeout=compile_.timeout)
        evaluating = evaluating.replace(
            devices=compile_.devices, topology=None, release=compile_.release
        )
        for name in _OF_ARITHMETIC:
            if (value := compile_.value_of(name)) is not None:
                evaluating = evaluating.with_flags(f"--{name}={value.lower() or 'true'}")
        return Client(evaluating, self._sinks, self._fork).run(run_job.run, request)

    def _judge(self) -> str:
        """Raises where the results agree but that proves nothing."""
        report, results, limit = self.report, self.report["results"], self.request.limit
        if report["fault"] or any(each["wrong"] for each in results):
            return "differs"
        if limit and (report["stopped_after"] or report["seconds"]) > limit:
            return "too slow"
        if not self.request.compare:
            return "ran"
        # An infinity may be the very point of arguments that the user chose.
        told = [e["finite"] + (e["infinite"] if self.request.given else 0) for e in results]
        for each, telling in zip(results, told, strict=True):
            size, where, warn = (
                each["elements"],
                f"{self.name}: {wording.label(each)}",
                self._sinks.warn,
            )
            if 2 * telling < size:
                count = f"{size - telling} of {size} elements"
                warn(f"{where}: {count} are NaN or infinite, and agreeing on that proves little")
        if not any(told) and (not results or any(each["elements"] for each in results)):
            raise CompileError(
                f"{self.name}: no result has a finite element, so nothing was compared; "
                "choose arguments with --argument, or pass --no-compare"
            )
        return "agrees"


def describe_time(report: dict[str, Any], request: RunRequest) -> str:
    limit = f"; the limit is {request.limit:g} s" if request.limit else ""
    if report["stopped_after"]:
        return f"time: still running after {report['stopped_after']:g} s{limit}"
    return f"time: {report['seconds']:.3g} s, best of {request.repeat}{limit}"
