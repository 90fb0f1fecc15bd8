"""Takes one module to a stage, and measures it in the same compile."""

import contextlib
import re
from typing import TYPE_CHECKING, NamedTuple

from .._base.errors import CompileError, UsageError
from .._base.ranges import Figures
from .._base.section import Section
from .._input import saved_executable
from .._platforms import variants
from .._request import budget
from .._request.request import Request
from ..native.xla import custom_calls, graph, partitioner, passes
from ..native.xla.activity import ASSIGN_BUFFERS
from ..native.xla.flags import NO_DUMPS
from ..native.xla.module import HloModule
from . import viewer
from .backend import BackendRun, feature_of
from .session import Session
from .trace import StageOutput, Trace

if TYPE_CHECKING:
    from .lineage import LineageTrace
    from .measurement import Measurement

# Markers that a pass should have consumed. One that reaches the backend must stay an error.
_MARKER = re.compile(rb"Sharding|SPMD|xla\.sdy\.|__")


class Compiled(NamedTuple):
    output: bytes = b""
    measurement: "Measurement | None" = None


def compile_module(
    session: Session,
    module: HloModule,
    request: Request,
    section: Section,
    trace: Trace | None = None,
) -> StageOutput:
    """What hlo-opt prints for it, once its limits hold."""
    where = section.locate()
    printing_all = request.stage == "stats" and not request.explain
    keys = list(request.measurable(session.platform.figures)) if printing_all else request.keys
    if not session.platform.compiler:
        return _untouched(session, module, request, section)
    lineage = None if trace else _lineage(session, module, request)
    trace, compiled = trace or lineage or Trace(request, keep=session.worker.keep), Compiled()
    with contextlib.ExitStack() as stack:
        if request.shows_passes or request.start_from or lineage:
            stack.enter_context(trace.following(where))
            stack.enter_context(passes.observed(session.library, trace))
        # The pass to stop at may be the backend's; if it is not, the backend never starts.
        stage = "hlo-backend" if request.stop else request.stage
        compiled = _compile(session, module, request._replace(stage=stage), keys, trace)
    output = trace.output() if request.shows_passes else compiled.output
    if not compiled.measurement:
        return StageOutput(output, passes=trace.reports)
    from . import explanations

    if lineage:
        lineage.bequeath(compiled.measurement.program)
    stats = judged(session, compiled.measurement, request, keys, where)
    if request.explain:
        output = explanations.report(compiled.measurement, request.explain).encode()
    elif printing_all:
        output = budget.render(stats, request.json, request.keys)
    return StageOutput(output, stats, trace.reports)


def _lineage(session: Session, module: HloModule, request: Request) -> "LineageTrace | None":
    """It reads the module after each pass that changes it, so only --explain pays for it."""
    if not request.explain or any(map(session.library.inventory.refusal, ("stats", "trace"))):
        return None
    from .lineage import LineageTrace

    trace = LineageTrace(request, session, module)
    return trace if trace.has_lines else None


def judged(
    session: Session, measurement: "Measurement", request: Request, keys: list[str], where: str
) -> Figures:
    """These figures, once the request's limits hold."""
    from . import explanations

    stats = measurement.figures(keys)
    limited = [each.key for each in request.expect]
    for warning in explanations.hidden_by_loops(measurement, limited):
        session.worker.warn(f"{where}: {warning}")
    if request.scope:
        where += f": in the scope '{request.scope}'"
    budget.enforce(request.expect, stats, where, lambda key: explanations.lines(measurement, key))
    return stats


def require_features(session: Session, request: Request) -> None:
    """A figure that is only printed may be unknown. One that is named must be measured."""
    session.library.require(feature_of(request.stage))
    if request.keys:
        from . import measurement

        session.library.require("stats")
        for key in request.keys:
            session.library.require(measurement.feature_of(key, session.platform))


def _compile(
    session: Session, module: HloModule, request: Request, keys: list[str], trace: Trace
) -> Compiled:
    require_features(session, request)
    stage, output = request.stage, b""
    module = optimized(session, module)
    if stage in ("hlo", "html") and not request.explain:
        # The backend, which need not run, would have dumped the result.
        module.dump(session.options, "after_hlo_passes")
        output = module.to_text() if stage == "hlo" else viewer.offline(graph.explorer(module))
        if not keys:
            return Compiled(output)
        trace.finish()
    measurement = None
    if keys:
        from .measurement import Measurement

        measurement = Measurement(session, module, request, keys)
    backend = BackendRun(session, module, measurement)
    if output and backend.dumps:
        # A limit adds nothing to the dumps of a stage.
        module.set_flags(session.options, NO_DUMPS)
        backend.dumps = False
    backend.want({stage} - {"hlo", "html", "stats"}, keys)
    backend.run()
    return Compiled(backend.outputs.get(stage, output), measurement)


def _untouched(
    session: Session, module: HloModule, request: Request, section: Section
) -> StageOutput:
    """With no compiler and no --passes."""
    trace = Trace(request)
    trace.check_reached(section.locate())
    output = trace.output() if request.shows_passes else module.to_text()
    return of_hlo_alone(session, module, request, section, output)


def of_hlo_alone(
    session: Session, module: HloModule, request: Request, section: Section, output: bytes
) -> StageOutput:
    """`output` or the figures, for a module that no backend has seen, once its limits hold."""
    if request.explain:
        raise UsageError("--explain describes a whole compile; pass --platform=cpu or gpu")
    if not (request.expect or request.stage == "stats"):
        return StageOutput(output)
    from .totals import module_figures

    session.library.require("stats")
    stats = module_figures(session.schemas.model(module.serialize()))
    budget.enforce(request.expect, stats, section.locate())
    text = budget.render(stats, request.json) if request.stage == "stats" else output
    return StageOutput(text, stats)


def optimized(session: Session, module: HloModule) -> HloModule:
    register_custom_calls(session, module)
    module.dump(session.options, "before_optimizations")
    if module.came_scheduled() or session.compile.as_fusion:
        return module
    if not module.calls(partitioner.TARGET):
        return session.compiler.run_hlo_passes(module)
    if not session.compile.partitions_custom_calls:
        raise CompileError(
            f"{module.name} uses JAX's custom_partitioning, whose rules are Python functions in "
            "the program that lowered it; compile the function with the hlo fixture, or run that "
            "program with XLA_FLAGS=--xla_dump_to=DIR and give the *.after_spmd_partitioner.txt "
            "that it writes (for the CPU, add --xla_dump_hlo_pass_re=spmd-partitioning)"
        )
    partitioner.register(session.library, session.worker.ask)
    # The rules bring in custom calls of their own.
    module = session.compiler.run_hlo_passes(module)
    module.read_again()
    register_custom_calls(session, module)
    return module


def register_custom_calls(session: Session, module: HloModule) -> None:
    """Nothing is executed, so any target that the module names can have a handler."""
    platform = session.compiler.ffi_platform
    for call in module.custom_calls:
        target, typed, batched = call.target, call.is_typed, call.is_batched
        if typed or batched or not _MARKER.match(target):
            session.library.require("custom-calls")
            # XLA cannot forget a handler, nor Mosaic GPU a kernel.
            session.worker.retire()
        if batched:
            custom_calls.register_batch_partitioner(session.library, target)
        if typed:
            custom_calls.register_ffi(session.library, target, platform)
        elif not _MARKER.match(target):
            custom_calls.register_legacy(session.library, target, platform)


def read_executable(session: Session, section: Section, stage: str) -> bytes:
    """A stage of a saved executable, from what the file holds."""
    saved = saved_executable.read(section.data, section.file)
    saved.require(section.file, session.platform.name, session.build)
    if stage not in ("hlo", "hlo-backend", "buffer-assignment"):
        raise UsageError(
            f"{section.file} is an executable, which has no stage {stage}; "
            "ask for hlo or buffer-assignment"
        )
    session.library.require("saved-buffers" if stage == "buffer-assignment" else "saved-hlo")
    unpacked = session.compiler.executable_proto(saved.serialized)
    proto = session.schemas.parse(session.platform.executable_proto, unpacked)
    stored = getattr(proto, "hlo_module_with_config", None) or proto.hlo_module
    module = HloModule.from_proto(
        session.library, session.options, stored.hlo_module.SerializeToString()
    )
    module.set_config(stored.config.SerializeToString())
    module.set_options(session.options)
    if stage != "buffer-assignment":
        return module.to_text()
    # The CUDA summary needs live ranges, which are not saved; newer releases save the summary.
    if summary := getattr(proto, "buffer_allocations_debug_summary", ""):
        return str(summary).encode()
    from ..native.xla import borrowed
    from .catalog import Catalog

    # Rebuilding an assignment takes the platform's buffer sizes and aliasing rules.
    catalog = Catalog(session, session.platform, module)
    with catalog.stub_compile(variants.OWN, "RunBackend", ASSIGN_BUFFERS) as stub:
        assignment = proto.buffer_assignment.SerializeToString()
        return borrowed.describe_saved_buffers(stub, module, assignment)
