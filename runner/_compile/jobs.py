"""What a worker can be asked to do. The first argument of each job is its session."""

from typing import NamedTuple, cast

from .._base.errors import did_you_mean
from .._base.files import read_text
from .._base.section import Section
from .._platforms.gpu import Gpu, Software
from .._request import debug_flags
from .._request.options import SPECIFICATION_FLAG
from ..native.xla import watching
from . import stages
from .session import Session
from .trace import StageOutput


class FlagSettings(NamedTuple):
    flags: list[debug_flags.Flag]
    values: dict[str, str]
    compute_capability: tuple[int, int] | None


def compile_sections(session: Session) -> list[StageOutput]:
    named = debug_flags.named_passes(session.options.values())
    if not named or session.compile.request.stop or session.library.inventory.refusal("trace"):
        return _compile_sections(session)
    with watching.pass_names(session.library) as met:
        outputs = _compile_sections(session)
    for flag, name in named:
        if name not in met:
            session.worker.warn(
                f"--{flag}: this compile meets no pass named '{name}'"
                f"{did_you_mean(name, met)}; see --print-pipeline"
            )
    return outputs


def _compile_sections(session: Session) -> list[StageOutput]:
    sections, request = session.compile.sections, session.compile.request
    if request.emit_proto:
        return [_as_proto(session, each) for each in sections]
    if request.passes is not None or request.print_pipeline:
        from . import pass_jobs

        if request.print_pipeline:
            return [StageOutput(str(each).encode()) for each in pass_jobs.own_pipelines(session)]
        return pass_jobs.run_passes(session)
    if sections[0].format == "executable":
        with session.working_on(sections[0], "reading"):
            return [StageOutput(stages.read_executable(session, sections[0], request.stage))]
    # A mistake in the last section should not wait for the compiles before it.
    modules = [session.load(section) for section in sections]
    outputs = []
    for section, module in zip(sections, modules, strict=True):
        with session.working_on(section, "compiling", f"stage {request.stage}"):
            outputs.append(stages.compile_module(session, module, request, section))
    return outputs


def _as_proto(session: Session, section: Section) -> StageOutput:
    """An HloProto in text form."""
    import textwrap

    proto = textwrap.indent(session.load(section).to_text_proto(), "  ")
    return StageOutput(f"hlo_module {{\n{proto}}}\n".encode())


def settings(session: Session) -> FlagSettings:
    flags, values = debug_flags.parse_usage(session.options.usage()), session.options.values()
    values = {name: session.files.as_given(value) for name, value in values.items()}
    return FlagSettings(flags, values, session.platform.compute_capability(session))


def software(session: Session) -> Software:
    """That of the GPU which the compile names."""
    return cast(Gpu, session.platform).software(session, str(session.compile.target))


def specification(session: Session) -> str:
    """The GPU's, as XLA is given it."""
    session.compiler_of(session.platform)
    return read_text(session.options.get(SPECIFICATION_FLAG), "the GPU's specification")
