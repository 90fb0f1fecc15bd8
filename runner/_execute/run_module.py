"""Holds a module's results to its reference, on several sets of arguments. Runs in a worker."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy

from .._base.errors import CompileError, UsageError, failure_of
from .._base.section import Section
from .._compile.session import Session
from . import comparison, findings, random_arguments
from .devices import DeviceGrid
from .findings import Draw, Finding, Findings
from .graph import Graph
from .interpreter.errors import Undefined
from .numpy_arrays import Arrays
from .placement import Placement
from .reference import Reference
from .run_request import EDGES, RANGES, RunRequest, Snapshot
from .subjects import Evaluated, Executed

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
    graph, devices = _graph(session, original), DeviceGrid(original.replicas, original.partitions)
    if devices.size > MAX_DEVICES:
        raise UsageError(
            f"{section.locate()} is for {devices.size} devices, and at most {MAX_DEVICES} can run; "
            "give it a smaller mesh"
        )
    # The compiler goes first, so that its errors and crashes show whatever the evaluator can do.
    subject: Evaluated | Executed
    if after := _after_passes(session, request):
        subject = Evaluated(session, section, after, devices)
    else:
        subject = Executed(session, section, graph, devices)
    report: Report = {
        "results": [],
        "seconds": None,
        "stopped_after": None,
        "devices": devices.size,
    }
    report |= {"edges": [], "arguments": {}}
    with numpy.errstate(all="ignore"):
        judge = _Judge(session, section, request, graph, devices, subject)
        return report | (judge.compare() if request.compare else judge.only_run())


def _after_passes(session: Session, request: RunRequest) -> Graph | None:
    last = _graph(session, request.transformed[1]) if request.transformed else None
    if not request.midway:
        return last
    graph = _graph(session, Snapshot.of(session, session.load_unverified(request.midway, False)))
    if last and last.module.HasField("spmd_output_sharding"):
        graph.module.spmd_output_sharding.CopyFrom(last.module.spmd_output_sharding)
        graph.module.spmd_parameters_shardings.extend(last.module.spmd_parameters_shardings)
    return graph


def _graph(session: Session, snapshot: Snapshot) -> Graph:
    return Graph(session.schemas.parse("xla.HloModuleProto", snapshot.module))


class _Judge:
    def __init__(
        self,
        session: Session,
        section: Section,
        request: RunRequest,
        graph: Graph,
        devices: DeviceGrid,
        subject: Executed | Evaluated,
    ) -> None:
        self._session, self._section, self._request = session, section, request
        self._graph, self._devices, self._subject = graph, devices, subject
        self._source = random_arguments.Source(graph, request.seed, request.given)
        try:
            self._placement = Placement(graph, subject.graph, devices)
        except (CompileError, UsageError) as error:
            raise CompileError(f"{section.locate()}: {error}") from None
        self._owners = [self._placement.owners(each) for each in range(devices.size)]

    def only_run(self) -> Report:
        values = self._request.values or "signed"
        edge = values if values in EDGES else None
        arguments = self._source.draw(self._owners, "signed" if edge else values, edge)
        return {"values": values, **self._time(arguments)}

    def compare(self) -> Report:
        reference = Reference(self._session, self._section, self._graph, self._devices)
        wanted, where = self._request.values, self._section.locate()
        doubt: str | None = None
        is_suspect = False
        for trial in self._telling_trials(reference):
            if wanted in EDGES:
                return self._only_at_edge(reference, trial, wanted)
            report = {"values": trial.values, **self._time(trial.arguments)}
            if report.get("stopped_after"):
                return report
            report |= self._report(trial, results := self._findings(reference, trial))
            if not (now := findings.doubt(results)):
                if not wanted and not any(each["wrong"] for each in results):
                    report |= self._at_edges(reference, trial)
                # A fault may barely show on calmer arguments, so those cannot clear a suspect.
                if not is_suspect or any(each["wrong"] for each in report["results"]):
                    return report
                continue
            doubt, is_suspect = now, is_suspect or findings.is_suspect(results)
            self._session.worker.warn(
                f"{where}: with --values={trial.values} the results differ, but {doubt}"
            )
        cause = "hang on rounding" if "unstable" in str(doubt) else "are left open"
        raise CompileError(
            f"{where}: the results {cause}, so there is no answer; choose other arguments"
            + ", or a tolerance with --rtol and --atol" * (cause == "hang on rounding")
        )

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
            arrays = [each for own in trial.expected for each in own.values()]
            if (lost := sum(each.size - comparison.finite(each) for each in arrays)) < least:
                best, least = trial, lost
            if not lost:
                yield trial
        if not best:
            raise CompileError(
                f"{self._section.locate()}: the result is undefined: {undefined}; "
                "choose arguments with --argument"
            )
        if least:
            yield best

    def _at_edges(self, reference: Reference, usual: Draw) -> Report:
        """The first difference at an edge or else, having found none, the edges that were tried."""
        work, tried = reference.work(), list[str]()
        edges = [each for each in EDGES if work <= _ONE_DRAW and self._can_trust(each)]
        seen = {_fingerprint(usual.arguments)}
        for edge in edges:
            draws = EDGES[edge] if work <= _ALL_DRAWS else 1
            for report in itertools.islice(self._at_edge(reference, usual, edge, seen), draws):
                if report and any(each["wrong"] for each in report["results"]):
                    return report
                tried += [edge] if report and edge not in tried else []
        return {"edges": tried}

    def _only_at_edge(self, reference: Reference, usual: Draw, edge: str) -> Report:
        last = None
        for last in filter(None, self._at_edge(reference, usual, edge, set())):
            if any(each["wrong"] for each in last["results"]):
                break
        if not last:
            raise CompileError(
                f"{self._section.locate()}: with --values={edge} the results are unstable or left "
                "open, so there is no answer; choose other arguments"
            )
        return last | self._time(usual.arguments)

    def _at_edge(
        self, reference: Reference, usual: Draw, edge: str, seen: set[int]
    ) -> Iterator[Report | None]:
        """For each draw, None if it is a repeat or proves nothing."""
        for draw in range(EDGES[edge]):
            arguments, report = self._source.draw(self._owners, usual.values, edge, draw), None
            if (fingerprint := _fingerprint(arguments)) not in seen:
                seen.add(fingerprint)
                with _unless_unanswered():
                    expected = reference.evaluate(arguments, _MAX_TRIPS)
                    results = self._findings(
                        reference, trial := Draw(edge, arguments, expected, _MAX_TRIPS)
                    )
                    report = None if findings.doubt(results) else self._report(trial, results)
            yield report

    def _can_trust(self, edge: str) -> bool:
        """Fast math assumes that there are no infinities, and LAPACK may never return from one."""
        calls = (each.custom_call_target for each in self._graph.behind())
        if edge == "extremes" and any(each.startswith("lapack_") for each in calls):
            return False
        return edge == "outside" or self._session.options.get("xla_cpu_enable_fast_math") != "true"

    def _findings(self, reference: Reference, trial: Draw) -> list[Finding]:
        try:
            got = self._subject.results(self._placement.split(trial.arguments))
            return Findings(reference, self._request, trial).of(self._placement, got)
        except Undefined as reason:
            message = f"{self._section.locate()}: the result is undefined: {reason}"
            raise CompileError(f"{message}; choose arguments with --argument") from None

    def _report(self, trial: Draw, results: list[Finding]) -> Report:
        wrong = [each["device"] for each in results if each["wrong"]]
        shown = findings.small_arguments(trial.arguments[wrong[0]]) if wrong else {}
        return {"values": trial.values, "results": results, "arguments": shown}

    def _time(self, arguments: list[Arrays]) -> Report:
        if isinstance(self._subject, Evaluated):
            return {}
        return self._subject.time(self._placement.split(arguments), self._request)


@contextlib.contextmanager
def _unless_unanswered() -> Iterator[None]:
    """Arguments that we made hard may have no reference. The compiled code may still not fail."""
    try:
        yield
    except Undefined:
        pass
    except CompileError as error:
        if failure_of(error).phase == "running":
            raise


def _fingerprint(arguments: list[Arrays]) -> int:
    return hash(tuple(each.tobytes() for own in arguments for each in own.values()))
