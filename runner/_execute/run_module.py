"""Holds a module's results to its reference, on several sets of arguments. Runs in a worker."""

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
from .interpreter.errors import Undefined
from .numpy_arrays import Arrays, widened
from .placement import Placement
from .random_arguments import ArgumentSource
from .reference import Reference
from .run_request import EDGES, RANGES, RunRequest, Snapshot
from .subjects import CompiledSubject, EvaluatedSubject

MAX_DEVICES = 64

# By the reference's work: up to the first, all draws at the edges; up to the second, one of each.
_ALL_DRAWS, _ONE_DRAW = 10**5, 10**6
# At the edges a loop may never end.
_MAX_TRIPS = 1000

Report = dict[str, Any]


def run(session: Session, section: Section, request: RunRequest) -> Report:
    """The findings, as hlo-lit run prints them with --json."""
    session.library.require("run")
    changed = request.transformed
    original = changed[0] if changed else Snapshot.of(session, session.load(section))
    request = request._replace(excess_precision=original.excess_precision)
    devices = DeviceGrid(original.replicas, original.partitions)
    if devices.size > MAX_DEVICES:
        raise UsageError(
            f"{section.locate()} is for {devices.size} devices, and at most {MAX_DEVICES} can run; "
            "give it a smaller mesh"
        )
    report: Report = {"results": [], "seconds": None, "stopped_after": None}
    report |= {"devices": devices.size, "edges": [], "arguments": {}}
    task = ModuleOnDevices(session, section, _read(session, original.module), devices)
    with numpy.errstate(all="ignore"):
        judge = _Judge(task, request)
        return report | (judge.compare() if request.compare else judge.only_run())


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
        self._subject = EvaluatedSubject(task, after) if after else CompiledSubject(task)
        self._source = ArgumentSource(module, request.seed, request.given)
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
        return {"values": values, **self._time(arguments)}

    def compare(self) -> Report:
        reference, wanted = Reference(self._task), self._request.values
        doubt, is_suspect = "", False
        for trial in self._telling_trials(reference):
            if wanted in EDGES:
                if report := self._at_edge(reference, trial, wanted, EDGES[wanted], set()):
                    return report | self._time(trial.arguments)
                raise CompileError(
                    f"{self._where}: with --values={wanted} the results are unstable or left open, "
                    "so there is no answer; choose other arguments"
                )
            report = {"values": trial.values, **self._time(trial.arguments)}
            if report.get("stopped_after"):
                return report
            report |= self._judged(reference, trial)
            if not (now := findings.doubt(report["results"])):
                if not wanted and not _differs(report):
                    report |= self._at_edges(reference, trial)
                # A fault may barely show on calmer arguments, so those cannot clear a suspect.
                if not is_suspect or _differs(report):
                    return report
                continue
            doubt, is_suspect = now, is_suspect or findings.is_suspect(report["results"])
            self._task.session.worker.warn(
                f"{self._where}: with --values={trial.values} the results differ, but {doubt}"
            )
        cause, advice = "are left open", "choose other arguments"
        if doubt == findings.UNSTABLE:
            cause, advice = "hang on rounding", f"{advice}, or a tolerance with --rtol and --atol"
        raise CompileError(f"{self._where}: the results {cause}, so there is no answer; {advice}")

    def _telling_trials(self, reference: Reference) -> Iterator[Draw]:
        """Each range of values whose results are finite or, if there is none, the nearest to it."""
        best, least, undefined = None, float("inf"), None
        for name in [self._request.values] if self._request.values in RANGES else RANGES:
            arguments = self._source.draw(self._owners, name)
            try:
                trial = Draw(name, arguments, reference.evaluate(arguments))
            except Undefined as reason:
                undefined = reason
                continue
            arrays = (widened(each) for own in trial.expected for each in own.values())
            if (lost := sum(int((~numpy.isfinite(each)).sum()) for each in arrays)) < least:
                best, least = trial, lost
            if not lost:
                yield trial
        if not best:
            raise self._undefined(undefined)
        if least:
            yield best

    def _at_edges(self, reference: Reference, usual: Draw) -> Report:
        """The first difference at an edge or else, having found none, the edges that were tried."""
        work, tried = reference.work(), list[str]()
        edges = [each for each in EDGES if work <= _ONE_DRAW and self._can_trust(each)]
        seen = {_fingerprint(usual.arguments)}
        for edge in edges:
            draws = EDGES[edge] if work <= _ALL_DRAWS else 1
            if report := self._at_edge(reference, usual, edge, draws, seen):
                if _differs(report):
                    return report
                tried.append(edge)
        return {"edges": tried}

    def _at_edge(
        self, reference: Reference, usual: Draw, edge: str, draws: int, seen: set[int]
    ) -> Report | None:
        """Of the first draw that differs, or else of the last that is new and proves something."""
        last = None
        for draw in range(draws):
            arguments = self._source.draw(self._owners, usual.values, edge, draw)
            if (fingerprint := _fingerprint(arguments)) in seen:
                continue
            seen.add(fingerprint)
            try:
                expected = reference.evaluate(arguments, _MAX_TRIPS)
                report = self._judged(reference, Draw(edge, arguments, expected, _MAX_TRIPS))
            except (Undefined, CompileError) as error:
                # Arguments that we made hard may have no reference. The code may still not fail.
                if isinstance(error, CompileError) and failure_of(error).phase == "running":
                    raise
                continue
            if not findings.doubt(report["results"]) and _differs(last := report):
                break
        return last

    def _can_trust(self, edge: str) -> bool:
        """Fast math assumes that there are no infinities, and LAPACK may never return from one."""
        calls = (each.target for each in dataflow.behind(self._task.module))
        if edge == "extremes" and any(each.startswith("lapack_") for each in calls):
            return False
        is_fast = self._task.session.options.get("xla_cpu_enable_fast_math") == "true"
        return edge == "outside" or not is_fast

    def _judged(self, reference: Reference, trial: Draw) -> Report:
        try:
            got = self._subject.results(self._placement.split(trial.arguments))
            results = Findings(reference, self._request, trial).of(self._placement, got)
        except Undefined as reason:
            raise self._undefined(reason) from None
        wrong = [each["device"] for each in results if each["wrong"]]
        shown = findings.small_arguments(trial.arguments[wrong[0]]) if wrong else {}
        return {"values": trial.values, "results": results, "arguments": shown}

    def _undefined(self, reason: Undefined | None) -> CompileError:
        advice = "choose arguments with --argument"
        return CompileError(f"{self._where}: the result is undefined: {reason}; {advice}")

    def _time(self, arguments: list[Arrays]) -> Report:
        if isinstance(self._subject, EvaluatedSubject):
            return {}
        return self._subject.time(self._placement.split(arguments), self._request)


def _differs(report: Report) -> bool:
    return any(each["wrong"] for each in report["results"])


def _fingerprint(arguments: list[Arrays]) -> int:
    return hash(tuple(each.tobytes() for own in arguments for each in own.values()))
