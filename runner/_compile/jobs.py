"""What a worker can be asked to do. The first argument of each job is its session."""

from collections.abc import Sequence
from typing import NamedTuple

from .._base.errors import did_you_mean
from .._base.files import read_text
from .._base.section import Section
from .._request import debug_flags
from .._request.options import SPECIFICATION_FLAG
from .._request.setup import Request
from ..native.xla import watching
from . import stages
from .session import Session


class FlagSettings(NamedTuple):
    flags: list[debug_flags.Flag]
    values: dict[str, str]
    compute_capability: tuple[int, int] | None


def compile_sections(
    session: Session, sections: Sequence[Section], request: Request
) -> list[bytes]:
    named = debug_flags.named_passes(session.options.values())
    if not named or request.stop_after or session.library.inventory.refusal("trace"):
        return _compile_sections(session, sections, request)
    with watching.pass_names(session.library) as met:
        outputs = _compile_sections(session, sections, request)
    for flag, name in named:
        if name not in met:
            session.worker.warn(
                f"--{flag}: this compile meets no pass named '{name}'"
                f"{did_you_mean(name, met)}; see --print-pipeline"
            )
    return outputs


def _compile_sections(
    session: Session, sections: Sequence[Section], request: Request
) -> list[bytes]:
    if request.passes is not None:
        from .pass_jobs import run_passes

        return [output for output, _ in run_passes(session, sections, request, False)]
    if sections[0].format == "executable":
        with session.working_on(sections[0], "reading"):
            return [stages.read_executable(session, sections[0], request.stage)]
    # A mistake in the last section should not wait for the compiles before it.
    modules = [session.load(section) for section in sections]
    outputs = []
    for section, module in zip(sections, modules, strict=True):
        with session.working_on(section, "compiling", f"stage {request.stage}"):
            outputs.append(stages.compile_module(session, module, request, section))
    return outputs


def emit_protos(session: Session, sections: Sequence[Section]) -> list[bytes]:
    """Each module as an HloProto in text form, with no pass run."""
    import textwrap

    protos = (session.load(section).to_text_proto() for section in sections)
    return [f"hlo_module {{\n{textwrap.indent(proto, '  ')}}}\n".encode() for proto in protos]


def settings(session: Session) -> FlagSettings:
    flags, values = debug_flags.parse_usage(session.options.usage()), session.options.values()
    return FlagSettings(flags, values, session.platform.compute_capability(session))


def specification(session: Session) -> str:
    """The GPU's, as XLA is given it."""
    session.compiler_of(session.platform)
    return read_text(session.options.get(SPECIFICATION_FLAG), "the GPU's specification")
