"""Holds a module's results to its reference, on several sets of arguments. Runs in a worker."""

import contextlib
import itertools
import zlib
from collections.abc import Iterator
from typing import Any

import numpy

from .._base.errors import CompileError, UsageError, failure_of
from .._base.section import Section
from .._compile.session import Session
from .._hlo import hlo_proto, partitioning
from .._hlo.model import Module
from . import dataflow, findings
from .devices import DeviceGrid, ModuleOnDevices
from .findings import Draw, Findings
from .gpu.subject import GpuSubject, fault_report
from .interpreter.errors import Undefined
from .numpy_arrays import Arrays, widened
from .placement import Placement
from .random_arguments import ArgumentSource
from .reference import Reference
from .run_request import EDGES, RANGES, RunRequest, Snapshot
from .subjects import CompiledSubject, EvaluatedSubject
from .thunks import ProgramFault

MAX_DEVICES = 64

# At the edges a loop may never end.
_MAX_TRIPS = 1000

Report = dict[str, Any]


def run(session: Session, section: Section, request: RunRequest) -> Report:
    """The findings, as hlo-lit run prints them with --json."""
    session.library.require("run")
    changed = request.transformed
    original = changed[0] if changed else Snapshot.of(session, session.load(section))
    request = request._replace(excess_precision=original.excess_precision, flushes=original.flushes)
    devices = DeviceGrid(original.replicas, original.partitions)
    if devices.size > MAX_DEVICES:
        raise UsageError(
            f"{section.locate()} is for {devices.size} devices, and at most {MAX_DEVICES} can run; "
            "give it a smaller mesh"
        )
    report: Report = {"results": [], "seconds": None, "stopped_after": None}
    report |= {"devices": devices.size, "edges": [], "arguments": {}, "fault": None, "ran": None}
    if changed and (program := request.program):
        request = request._replace(dot_type=program.dot_type)
        if program.overlap:
            fault = ProgramFault("overlap", *program.overlap)
            found = fault_report(_read(session, changed[1].module), fault)
            return report | {"values": None, "fault": found}
    task = ModuleOnDevices(session, section, _read(session, original.module), devices)
    with numpy.errstate(all="ignore"):
        judge = _Judge(task, request)
        report |= judge.compare() if request.compare else judge.only_run()
    return report | judge.what_ran()


def _read(session: Session, serialized: bytes) -> Module:
    return hlo_proto.read(session.schemas.parse("xla.HloModuleProto", serialized))


class _Judge:
    def __init__(self, task: ModuleOnDevices, request: RunRequest) -> None:
        session, section, module, devices = self._task = task
        self._request, self._where = request, section.locate()
        after = last = request.transformed and _read(session, request.transformed[1].module)
        if request.midway:
            after = _read(session, session.load_unverified(request.midway, False).serialize())
        # The compiler goes first, so that its failures show whatever the evaluator can do.
        self._subject: CompiledSubject | EvaluatedSubject | GpuSubject
        self._gpu: GpuSubject | None = None
        self._rests_on_kernels = False  # The whole was in doubt, so no kernel may be.
        if after and request.program:
            self._subject = self._gpu = GpuSubject(task, after, request.program, request)
        else:
            self._subject = EvaluatedSubject(task, after) if after else CompiledSubject(task)
        self._source = ArgumentSource(module, request)
        signature = partitioning.split_signature(last or self._subject.module)
        try:
            self._placement = Placement(module, self._subject.module, signature, devices)
        except (CompileError, UsageError) as error:
            raise CompileError(f"{self._where}: {error}") from None
        self._owners = [self._placement.owners(each) for each in range(devices.size)]

    def only_run(self) -> Report:
        values = self._request.values or "signed"
        edge = values if values in EDGES else None
        arguments = self._source.draw(self._owners, "signed" if edge else values, edge)
        report = {"values": values, **self._time(arguments)}
        if report.get("stopped_after"):
            return report
        try:
            results = self._subject.results(self._placement.split(arguments), values)
        except Undefined as reason:
            raise self._undefined(reason) from None
        except ProgramFault as fault:
            return report | {"fault": fault_report(self._subject.module, fault)}
        data = b"".join(each.tobytes() for own in results for each in own.values())
        return report | {"checksum": f"{zlib.crc32(data):08x}"}

    def what_ran(self) -> Report:
        if not self._gpu:
            return {}
        return {
            "ran": self._gpu.ran(),
            "ptx_instructions": self._gpu.runtime.launcher.instructions(),
        }

    def compare(self) -> Report:
        reference, wanted = Reference(self._task), self._request.values
        found, ranges = Findings(reference, self._request, self._placement), self._ranges(reference)
        tried = [next(ranges)]
        while _not_finite(tried[-1]) and (draw := next(ranges, None)):
            tried.append(draw)
        usual = min(tried, key=_not_finite)
        report = {"values": usual.values, **self._time(usual.arguments)}
        if report.get("stopped_after"):
            return report
        seen, rest = set[int](), [each for each in tried if each is not usual and not wanted]
        if wanted not in EDGES:
            seen.add(_fingerprint(usual.arguments))
            report |= self._judged(found, usual)
        if not _differs(report) and (closer := self._kernel_by_kernel(reference, usual, found)):
            found = closer
            if wanted not in EDGES and _differs(again := self._judged(found, usual)):
                report |= again
        edges = [each for each in EDGES if each == wanted or (not wanted and self._can_trust(each))]
        draws = itertools.chain(rest, *(self._at_edge(reference, usual, a, seen) for a in edges))
        # These are only for settling doubts.
        ties = () if wanted else self._at_edge(reference, usual, "ties", seen, EDGES["ties"])
        spare = itertools.chain(ranges, ties)
        while not _differs(report) and (
            draw := next(draws, None) or (next(spare, None) if self._in_doubt(found) else None)
        ):
            try:
                judged = self._judged(found, draw)
            except CompileError as error:
                # Arguments that we made hard may have no reference. The code may still not fail.
                if failure_of(error).phase == "running":
                    raise
                continue
            if _differs(judged) or draw.values == wanted:
                report |= judged
            elif draw.values in EDGES and draw.values not in report.setdefault("edges", []):
                report["edges"].append(draw.values)
        if not _differs(report) and (self._in_doubt(found) or "results" not in report):
            cause = "hang on rounding"
            advice = "choose other arguments, or a tolerance with --rtol and --atol"
            if found.reason or not self._in_doubt(found):
                cause = f"are left open ({found.reason or 'the reference has none'})"
                advice = "choose other arguments"
            if self._gpu and self._in_doubt(found) and not found.in_doubt():
                cause += f" in the kernel of {self._gpu.runtime.in_doubt()[0]}"
            raise CompileError(
                f"{self._where}: the results {cause}, so there is no answer; {advice}"
            )
        return report

    def _kernel_by_kernel(
        self, reference: Reference, usual: Draw, found: Findings
    ) -> Findings | None:
        """Bounds grow from kernel to kernel, and one tf32 dot would excuse all that follow it. So
        from here on each kernel is held to its own HLO, and their HLO together to the reference."""
        request, gpu = self._request, self._gpu
        if not gpu or request.rtol is not None or request.atol is not None:
            return None
        if request.values in EDGES:  # An edge alone is judged as it is among the others.
            found = Findings(reference, request, self._placement)
            self._judged(found, usual)
        if gpu.ran()["ptx"] < 2 or not (found.in_doubt() or request.dot_type != "f32"):
            return None
        gpu.checks_kernels, self._rests_on_kernels = True, found.in_doubt()
        return Findings(reference, request._replace(dot_type="f32"), self._placement)

    def _in_doubt(self, found: Findings) -> bool:
        gpu = self._gpu
        return found.in_doubt() or bool(gpu and self._rests_on_kernels and gpu.runtime.in_doubt())

    def _ranges(self, reference: Reference) -> Iterator[Draw]:
        """Each range of values on which the module has a result."""
        undefined: Undefined | None = None
        has_one = False
        for name in [self._request.values] if self._request.values in RANGES else RANGES:
            arguments = self._source.draw(self._owners, name)
            try:
                yield Draw(name, arguments, reference.evaluate(arguments))
                has_one = True
            except Undefined as reason:
                undefined = reason
        if not has_one:
            raise self._undefined(undefined)

    def _at_edge(
        self, reference: Reference, usual: Draw, edge: str, seen: set[int], count: int = 0
    ) -> Iterator[Draw]:
        """The draws that are new, and have a reference."""
        for number in range(count or max(self._source.draws(edge), edge == self._request.values)):
            arguments = self._source.draw(self._owners, usual.values, edge, number)
            if (fingerprint := _fingerprint(arguments)) not in seen:
                seen.add(fingerprint)
                with contextlib.suppress(Undefined, CompileError):
                    yield Draw(edge, arguments, reference.evaluate(arguments, _MAX_TRIPS))

    def _can_trust(self, edge: str) -> bool:
        """Fast math assumes that there are no infinities, and LAPACK may never return from one."""
        calls = (each.target for each in dataflow.behind(self._task.module))
        if edge == "extremes" and any(each.startswith("lapack_") for each in calls):
            return False
        options = self._task.session.options
        return edge != "extremes" or options.get("xla_cpu_enable_fast_math") != "true"

    def _judged(self, found: Findings, trial: Draw) -> Report:
        results, fault, arguments = [], None, self._placement.split(trial.arguments)
        try:
            results = found.of(trial, self._subject.results(arguments, trial.values))
        except Undefined as reason:
            raise self._undefined(reason) from None
        except ProgramFault as error:
            fault = error
        wrong = [0] if fault else [each["device"] for each in results if each["wrong"]]
        if wrong and self._gpu:
            fault = self._gpu.first_wrong_kernel(arguments, trial.values) or fault
        shown = findings.small_arguments(trial.arguments[wrong[0]]) if wrong else {}
        report: Report = {"values": trial.values, "results": results, "arguments": shown}
        return report | {"fault": fault and fault_report(self._subject.module, fault)}

    def _undefined(self, reason: Undefined | None) -> CompileError:
        advice = "choose arguments with --argument"
        return CompileError(f"{self._where}: the result is undefined: {reason}; {advice}")

    def _time(self, arguments: list[Arrays]) -> Report:
        if not isinstance(self._subject, CompiledSubject):
            return {}
        return self._subject.time(self._placement.split(arguments), self._request)


def _differs(report: Report) -> bool:
    return bool(report.get("fault")) or any(each["wrong"] for each in report.get("results", ()))


def _not_finite(draw: Draw) -> int:
    arrays = (widened(each) for own in draw.expected for each in own.values())
    return sum(int((~numpy.isfinite(each)).sum()) for each in arrays)


def _fingerprint(arguments: list[Arrays]) -> int:
    return hash(tuple(each.tobytes() for own in arguments for each in own.values()))
