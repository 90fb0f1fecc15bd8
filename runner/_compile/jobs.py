"""What a worker can be asked to do. The first argument of each job is its session."""

import contextlib
import json
import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._base.errors import CompileError
from .._input.source import Section
from .._request import budget, debug_flags
from .._request.budget import Figures
from .._request.pipeline import Pipeline
from .._request.setup import Request
from ..native.xla.flags import NO_DUMPS
from ..native.xla.module import Module
from ..native.xla.passes import Stop
from . import stages
from .catalog import TRIVIAL, Catalog
from .pass_runner import PassRunner
from .session import Session
from .trace import PassReport, Trace

_PARTITIONERS = {"sharding-propagation", "shardy-xla", "spmd-partitioning"}


class _Prepared(NamedTuple):
    module: Module
    valid: bool
    runner: PassRunner


class Settings(NamedTuple):
    flags: list[debug_flags.Flag]
    values: dict[str, str]
    compute_capability: tuple[int, int] | None


def compile_sections(
    session: Session, sections: Sequence[Section], request: Request
) -> list[bytes]:
    if request.passes is not None:
        return [output for output, _ in run_passes(session, sections, request, False)]
    if sections[0].format == "executable":
        with session.working_on(sections[0], "reading"):
            return [stages.read_executable(session, sections[0], request.stage)]
    # A mistake in the last section should not wait for the compiles before it.
    modules = [session.load(section) for section in sections]
    outputs = []
    for section, module in zip(sections, modules, strict=True):
        where = section.locate()
        if request.stage != "stats":
            with session.working_on(section, "compiling", f"stage {request.stage}"):
                outputs.append(stages.compile_module(session, module, request, where))
            if not request.expect:
                continue
            # That compile has used up the module, and has written the user's dumps.
            with session.options.changed([NO_DUMPS]):
                module = session.load(section)
        with session.working_on(section, "compiling", "stage stats"):
            stats = stages.measure(session, module, request, where)
        budget.enforce(request.expect, stats, where)
        if request.stage == "stats":
            outputs.append(_render(stats, request))
    return outputs


def run_passes(
    session: Session,
    sections: Sequence[Section],
    request: Request,
    with_diffs: bool,
    trace_of: Callable[[Session, Module], Trace] | None = None,
) -> list[tuple[bytes, list[PassReport]]]:
    assert request.passes is not None
    prepared = _prepare(session, sections, request.passes)
    results = []
    for section, (module, valid, runner) in zip(sections, prepared, strict=True):
        trace = trace_of(session, module) if trace_of else Trace(request, with_diffs)
        with session.working_on(section, "compiling", "--passes"):
            if session.platform.compiler:
                stages.register_custom_calls(session, module)
            module.dump(session.options, "before_optimization")
            with contextlib.suppress(Stop):
                runner.run(request.passes, trace)
            trace.check_reached(section.locate())
            module.dump(session.options, "after_optimization")
        if valid:
            session.verify(section, module, after_passes=True)
        output = trace.output() if request.shows_passes else module.to_text()
        if request.expect or request.stage == "stats":
            from . import figures

            session.library.require("stats")
            stats = figures.of_module(session, module)
            budget.enforce(request.expect, stats, section.locate())
            output = _render(stats, request) if request.stage == "stats" else output
        results.append((output, trace.reports))
    return results


def list_passes(session: Session) -> set[str]:
    section = Section("--list-passes", "hlo", TRIVIAL)
    module = session.load(section)
    with session.working_on(section, "reading", "reading the pipeline"):
        return PassRunner(session, module).names()


def own_passes(session: Session) -> list[str]:
    module = session.load(Section("the pipeline", "hlo", TRIVIAL))
    return sorted(set(Catalog(session, session.platform, module).own_names()))


def own_pipelines(session: Session, sections: Sequence[Section]) -> list[Pipeline]:
    pipelines = []
    for section in sections:
        module = session.load(section)
        with session.working_on(section, "reading", "reading the pipeline"):
            catalog = Catalog(session, session.platform, module)
            pipelines.append(Pipeline() if module.is_scheduled() else catalog.pipeline())
    return pipelines


def emit_protos(session: Session, sections: Sequence[Section]) -> list[bytes]:
    """Each module as an HloProto in text form, with no pass run."""
    protos = (session.load(section).to_text_proto() for section in sections)
    return [f"hlo_module {{\n{textwrap.indent(proto, '  ')}}}\n".encode() for proto in protos]


def settings(session: Session) -> Settings:
    flags, values = debug_flags.parse_usage(session.options.usage()), session.options.values()
    return Settings(flags, values, session.platform.compute_capability(session))


def _render(stats: Figures, request: Request) -> bytes:
    if request.json:
        return json.dumps(stats).encode()
    shown = {key: "unknown" if value is None else value for key, value in stats.items()}
    return "".join(f"{key}: {value}\n" for key, value in shown.items()).encode()


def _prepare(session: Session, sections: Sequence[Section], passes: Pipeline) -> list[_Prepared]:
    session.library.require("passes")
    partitions = any(each.partition("@")[0] in _PARTITIONERS for each in passes._references())
    infer_devices = partitions or bool(session.platform.compiler)
    modules = [session.load_unverified(section, infer_devices) for section in sections]
    prepared = []
    for section, module in zip(sections, modules, strict=True):
        valid = True
        try:
            session.verify(section, module)
        except CompileError as error:
            # XLA's hlo-opt never verifies, and some of XLA's single-pass tests are not valid.
            if session.platform.compiler:
                raise
            session.worker.warn(f"{error}\n  The passes run all the same; a --platform refuses it.")
            valid = False
        runner = PassRunner(session, module)
        with session.working_on(section, "reading", "looking up passes"):
            runner.check(passes)
        prepared.append(_Prepared(module, valid, runner))
    return prepared
