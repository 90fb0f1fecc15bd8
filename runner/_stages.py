"""The jobs that a worker does: taking modules to a stage, and listing flags."""

import re
import textwrap
from collections.abc import Sequence
from typing import cast

from . import _flags
from ._session import Session
from ._setup import Setup
from ._source import Section
from ._worker import Worker
from .native import graph
from .native.cuda import CudaCompiler
from .native.module import Module


def compile_sections(
    setup: Setup, sections: Sequence[Section], stage: str, worker: Worker
) -> list[bytes]:
    session = Session(setup, worker)
    if session.platform.start:
        _ = session.compiler
    # A mistake in the last section should not wait for the compiles before it.
    modules = [session.load(section) for section in sections]
    outputs = []
    for section, module in zip(sections, modules, strict=True):
        with session.working_on(section, f"stage {stage}"):
            outputs.append(to_stage(session, module, stage))
    return outputs


def emit_protos(setup: Setup, sections: Sequence[Section], worker: Worker) -> list[bytes]:
    """Each module as an HloProto in text form, with no pass run."""
    session = Session(setup, worker)
    protos = (session.load(section).to_text_proto() for section in sections)
    return [f"hlo_module {{\n{textwrap.indent(proto, '  ')}}}\n".encode() for proto in protos]


def list_flags(setup: Setup, worker: Worker) -> list[_flags.Flag]:
    return _flags.parse_usage(Session(setup, worker).options.usage())


def to_stage(session: Session, module: Module, stage: str) -> bytes:
    if not session.platform.start:
        return module.to_text()
    compiler = session.compiler
    header = module.to_text().partition(b"\n")[0].decode(errors="replace")
    dumps = session.options.dumps(re.split(r"[ ,]", header)[1])
    module.dump("before_optimizations")
    if not re.match(r"HloModule [^,]*, is_scheduled=true", header):
        module = compiler.run_hlo_passes(module)

    match stage:
        case "hlo" | "html":
            # The backend, which does not run, would have dumped the result.
            module.dump("after_hlo_passes")
            return module.to_text() if stage == "hlo" else graph.explorer(module)
        case "hlo-backend":
            return compiler.backend_hlo(module, finish=dumps)
        case "buffer-assignment":
            return compiler.buffer_assignment(module, finish=dumps)
        case "ptx":
            return cast(CudaCompiler, compiler).ptx(module)
        case _:
            optimized = stage != "llvm-before-optimizations"
            return compiler.llvm_ir(module, finish=dumps, optimized=optimized)
