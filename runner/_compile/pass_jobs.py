"""The jobs that look passes up or run single ones. A whole compile loads none of this."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._base.errors import CompileError
from .._base.section import Section
from .._input.partitioned import PARTITIONERS
from .._request.pipeline import Pipeline, read_options
from ..native.xla import printing
from ..native.xla.module import HloModule
from ..native.xla.passes import Stop
from . import pass_options, stages
from .catalog import TRIVIAL, Catalog
from .pass_runner import PassRunner
from .session import Session
from .trace import StageOutput, Trace


class _Prepared(NamedTuple):
    module: HloModule
    valid: bool
    runner: PassRunner


def run_passes(
    session: Session,
    with_diffs: bool = False,
    trace_of: Callable[[Session, HloModule], Trace] | None = None,
) -> list[StageOutput]:
    sections, request = session.compile.sections, session.compile.request
    assert request.passes is not None
    written = read_options("--print-options", request.print_options or "")
    print_options = pass_options.typed(session, "--print-options", written, printing.TYPES)
    prepared = _prepare(session, sections, request.passes)
    results = []
    for section, (module, valid, runner) in zip(sections, prepared, strict=True):
        keep = session.worker.keep
        trace = trace_of(session, module) if trace_of else Trace(request, with_diffs, keep)
        with session.working_on(section, "compiling", "--passes"):
            if session.platform.compiler:
                stages.register_custom_calls(session, module)
            module.dump(session.options, "before_optimization")
            with contextlib.suppress(Stop):
                runner.run(request.passes, trace)
            trace.check_reached(section.locate())
            module.dump(session.options, "after_optimization")
        if valid:
            _verify(session, section, module, after_passes=True)
        if print_options:
            output = printing.to_text(module, session.options, print_options)
        else:
            output = trace.output() if request.shows_passes else module.to_text()
        result = stages.of_hlo_alone(session, module, request, section, output)
        results.append(result._replace(passes=trace.reports))
    return results


def list_passes(session: Session) -> set[str]:
    section = Section("--list-passes", "hlo", TRIVIAL)
    module = session.load(section)
    with session.working_on(section, "reading", "reading the pipeline"):
        return PassRunner(session, module).names()


def own_passes(session: Session) -> list[str]:
    module = session.load(Section("the pipeline", "hlo", TRIVIAL))
    return sorted(set(Catalog(session, session.platform, module).own_names()))


def own_pipelines(session: Session) -> list[Pipeline]:
    pipelines = []
    for section in session.compile.sections:
        module = session.load(section)
        with session.working_on(section, "reading", "reading the pipeline"):
            catalog = Catalog(session, session.platform, module)
            pipelines.append(Pipeline() if module.is_scheduled() else catalog.pipeline())
    return pipelines


def _prepare(session: Session, sections: Sequence[Section], passes: Pipeline) -> list[_Prepared]:
    session.library.require("passes")
    partitions = not passes._names().isdisjoint(PARTITIONERS)
    infer_devices = partitions or bool(session.platform.compiler)
    modules = [session.load_unverified(section, infer_devices) for section in sections]
    prepared = []
    for section, module in zip(sections, modules, strict=True):
        valid = _verify(session, section, module)
        runner = PassRunner(session, module)
        with session.working_on(section, "reading", "looking up passes"):
            runner.check(passes)
        prepared.append(_Prepared(module, valid, runner))
    return prepared


def _verify(
    session: Session, section: Section, module: HloModule, after_passes: bool = False
) -> bool:
    """XLA's hlo-opt never verifies, and some of XLA's single-pass tests are not valid."""
    try:
        session.verify(section, module, after_passes)
    except CompileError as error:
        if session.platform.compiler:
            raise
        going_on = "It is printed" if after_passes else "The passes run"
        session.worker.warn(f"{error}\n  {going_on} all the same; a --platform refuses it.")
        return False
    return True
