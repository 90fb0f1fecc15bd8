"""Executes a module and holds its results against XLA's evaluator. Runs in a worker process."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy

from .._base.errors import CompileError, UsageError
from .._compile.session import Session
from .._input.source import MAX_BYTES, Section
from .._platforms import cpu
from ..native.xla.execution import Evaluator
from ..native.xla.messages import element_type
from ..native.xla.module import Module
from . import comparison, numpy_arrays, random_arguments
from .graph import Graph
from .numpy_arrays import Array, Index, Leaf
from .program import Arguments, LoadedProgram
from .run_request import RANGES, RunRequest

Results = dict[Index, Array]

# Instructions that wait for a host or another device, or ask which device this is.
_NEEDS_OTHERS = re.compile(
    r"(ragged-)?all-|collective-|reduce-scatter|(partition|replica)-id|infeed|outfeed|send|recv"
)
# The evaluator's own message does not name some of these.
_NOT_EVALUATED = ("custom-call", "cholesky", "rng-bit-generator", "topk", "triangular-solve")
_PROBES = 4
_UNSTABLE_PER_WRONG = 4


def run(session: Session, section: Section, request: RunRequest) -> dict[str, Any]:
    """The findings, as hlo-lit run prints them with --json."""
    session.library.require("run")
    module = session.load(section)
    graph = _graph(session, module)
    _require_runnable(session, section, module, graph)
    # The compiler goes first, so that its errors and crashes show whatever the evaluator can do.
    loaded = None if request.transformed else _compile(session, section)
    report: dict[str, Any] = {"results": [], "seconds": None, "stopped_after": None}
    numpy.seterr(all="ignore")
    if loaded and not request.compare:
        values = request.values or "signed"
        drawn = random_arguments.draw(graph, request.seed, values, request.given)
        with session.working_on(section, "running"):
            return {**report, "values": values, **_time(loaded, drawn, request)}

    reference = _Reference(session, section, module)
    changed = request.transformed
    other = changed and _Reference(session, changed, session.load(changed))
    for report["values"], arguments, expected in _telling_arguments(reference, request):
        if loaded:
            with session.working_on(section, "running"):
                report |= _time(loaded, arguments, request)
            if report["stopped_after"]:
                return {**report, "results": []}
            got = loaded.results()
        elif other:
            got = other.evaluate(arguments)
        report["results"] = _compare(reference, arguments, got, expected, request)
        if not _hangs_on_rounding(report["results"]):
            return report
        session.worker.warn(
            f"{section.locate()}: with --values={report['values']} the results differ, but the "
            "reference is too unstable to judge them"
        )
    raise CompileError(
        f"{section.locate()}: the results hang on rounding, so there is no answer; "
        "choose other arguments, or a tolerance with --rtol and --atol"
    )


class _Reference:
    def __init__(self, session: Session, section: Section, module: Module) -> None:
        self._session, self._section = session, section
        self.graph, self._evaluator = _graph(session, module), Evaluator(module)
        self.leaves = list(numpy_arrays.leaves(self.graph.root.shape))
        needed = 0
        for each in self.graph.behind():
            shapes = list(numpy_arrays.leaves(each.shape))
            if each.opcode == "rng":
                self._refuse(f"{each.name} is an rng, whose values are each backend's own choice")
            if each.opcode in _NOT_EVALUATED:
                target = each.custom_call_target and f" to {each.custom_call_target}"
                self._refuse(f"{each.name} is a {each.opcode}{target}, which the evaluator lacks")
            if any(True in leaf.shape.is_dynamic_dimension for leaf in shapes):
                self._refuse(f"{each.name} has a dynamic shape, which the evaluator gets wrong")
            needed += sum(map(_bytes, shapes))
        # The evaluator frees nothing until a computation ends.
        _require_memory(section, needed)
        for each in (*self.graph.parameters, self.graph.root):
            if sum(map(_bytes, numpy_arrays.leaves(each.shape))) > MAX_BYTES // 2:
                self._refuse(f"{each.name} is over the limit of 1 GiB")

    def evaluate(self, arguments: Arguments) -> Results:
        literal_proto, literals = type(self.graph.root.literal), []
        for number, parameter in enumerate(self.graph.parameters):
            literal = literal_proto()
            arrays = {index[1:]: each for index, each in arguments.items() if index[0] == number}
            numpy_arrays.fill_literal(literal, parameter.shape, arrays)
            literals.append(literal.SerializeToString())
        try:
            with self._session.working_on(self._section, "evaluating"):
                result = literal_proto.FromString(self._evaluator.evaluate(literals))
        except CompileError as error:
            raise CompileError(
                f"{error}\n  Nothing was compared; --no-compare only runs."
            ) from None
        return {leaf.index_: numpy_arrays.from_literal(result, leaf.index_) for leaf in self.leaves}

    def coarsest(self, leaf: Leaf) -> float:
        """The largest epsilon among the types that this result is computed in."""
        types = {element_type(each.shape) for each in self.graph.behind(leaf.index_)}
        return max(map(numpy_arrays.epsilon, {leaf.type, *types}))

    def _refuse(self, reason: str) -> None:
        raise CompileError(
            f"{self._section.locate()}: there is no reference: {reason}; --no-compare only runs"
        )


def _graph(session: Session, module: Module) -> Graph:
    return Graph(session.schemas.parse("xla.HloModuleProto", module.serialize()))


def _bytes(leaf: Leaf) -> int:
    return leaf.size * numpy_arrays.dtype(leaf.type).itemsize


def _require_runnable(session: Session, section: Section, module: Module, graph: Graph) -> None:
    config = session.schemas.parse("xla.HloModuleConfigProto", module.config())
    if (devices := config.num_partitions * config.replica_count) > 1:
        raise UsageError(
            f"{section.locate()} is for {devices} devices, and only one can run; "
            "try -- --num_partitions=1"
        )
    for each in graph.instructions.values():
        if _NEEDS_OTHERS.match(each.opcode):
            raise UsageError(
                f"{section.locate()}: {each.name} ({each.opcode}) needs a host or other devices, "
                "so it cannot run here; put a parameter in its place"
            )
    for each in (*graph.parameters, graph.root):
        if any(True in leaf.shape.is_dynamic_dimension for leaf in numpy_arrays.leaves(each.shape)):
            raise UsageError(
                f"{section.locate()}: {each.name} has a dynamic shape, which cannot be passed; "
                "give arguments and results static shapes"
            )


def _require_memory(section: Section, needed: int) -> None:
    if needed > (total := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise UsageError(
            f"{section.locate()} needs {needed / 2**30:.1f} GiB, and this machine has "
            f"{total / 2**30:.1f}; lower it with smaller shapes"
        )


def _compile(session: Session, section: Section) -> LoadedProgram:
    target = session.setup.target or cpu.DEFAULT_CPU
    level = cast(cpu.Cpu, session.platform).level(session, target)
    if level and (missing := _missing_features(level)):
        raise UsageError(
            f"this machine cannot run code for --target={target}, since it lacks "
            f"{', '.join(missing)}; pass -- --target=host"
        )
    module = session.load(section)
    with session.working_on(section, "compiling", "stage executable"):
        loaded = LoadedProgram(session, module, cpu.CPU_CORES if level else os.cpu_count() or 1)
    _require_memory(section, loaded.size())
    return loaded


def _missing_features(target: cpu.CpuTarget) -> list[str]:
    """Vector extensions tell the levels apart. Linux spells them as LLVM does, but for marks."""
    if not (needed := re.findall(r"\+((?:sse4|avx|amx|sve)[^,]*)", target.features)):
        return []
    listing = Path("/proc/cpuinfo")
    present = listing.read_text().replace("_", "").split() if listing.exists() else []
    return [each for each in needed if re.sub(r"[.-]", "", each) not in present]


def _telling_arguments(
    reference: _Reference, request: RunRequest
) -> Iterator[tuple[str, Arguments, Results]]:
    """Each range of values whose results are finite or, if there is none, the nearest to it."""
    best, most, size = [], -1, sum(leaf.size for leaf in reference.leaves)
    for name in [request.values] if request.values else RANGES:
        arguments = random_arguments.draw(reference.graph, request.seed, name, request.given)
        results = reference.evaluate(arguments)
        if (finite := sum(map(comparison.finite, results.values()))) > most:
            best, most = [(name, arguments, results)], finite
        if finite == size:
            yield name, arguments, results
    if most < size:
        yield from best


def _hangs_on_rounding(findings: list[dict[str, Any]]) -> bool:
    """A few probes never excuse every element of a chaotic result, so a remnant proves nothing."""
    wrong, unstable = (sum(each[key] for each in findings) for key in ("wrong", "unstable"))
    if wrong:
        return bool(unstable >= _UNSTABLE_PER_WRONG * wrong)
    return any(2 * each["unstable"] > each["elements"] for each in findings)


def _time(loaded: LoadedProgram, arguments: Arguments, request: RunRequest) -> dict[str, float]:
    """The best of several runs. One that is far over the limit is not waited for."""
    time_limit = request.limit and max(3 * request.limit, request.limit + 2)
    times = []
    for _ in range(request.repeat):
        if (seconds := loaded.run(arguments, time_limit)) is None:
            assert time_limit
            return {"stopped_after": time_limit}
        times.append(seconds)
    return {"seconds": min(times)}


def _compare(
    reference: _Reference,
    arguments: Arguments,
    got: Results,
    expected: Results,
    request: RunRequest,
) -> list[dict[str, Any]]:
    if {i: (a.shape, a.dtype) for i, a in got.items()} != {
        i: (a.shape, a.dtype) for i, a in expected.items()
    }:
        raise CompileError("the passes changed the result's shape, so nothing can be compared")
    explicit = request.rtol is not None or request.atol is not None
    probes: dict[tuple[float, int], Results] = {}
    findings = []
    for leaf in reference.leaves:
        index, coarsest = leaf.index_, reference.coarsest(leaf)
        tolerance = comparison.default_tolerance(leaf.type, coarsest)
        if explicit and numpy_arrays.is_float(leaf.type):
            tolerance = comparison.Tolerance(request.rtol or 0.0, request.atol or 0.0)
        compared = comparison.compare(got[index], expected[index], tolerance, [])
        moved = []
        for probe in range(_PROBES if coarsest and not explicit else 0):
            if not compared.wrong:
                break
            if (coarsest, probe) not in probes:
                # Probes come in opposite pairs, so that one of each crosses a nearby step.
                step = comparison.rounding_step(coarsest) * (-1) ** probe
                probes[coarsest, probe] = reference.evaluate(
                    {
                        at: random_arguments.nudged(each, step, [request.seed, probe // 2, 1, *at])
                        for at, each in arguments.items()
                    }
                )
            moved.append(probes[coarsest, probe][index])
            compared = comparison.compare(got[index], expected[index], tolerance, moved)
        about = {"index": list(index), "shape": str(leaf), "elements": leaf.size}
        examples = [each._asdict() for each in compared.examples]
        findings.append({**about, **compared._asdict(), "examples": examples})
    return findings
