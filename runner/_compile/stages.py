"""Takes one module to a stage."""

import contextlib
import re

from .._base.errors import UsageError
from .._input import saved_executable
from .._input.source import Section
from .._platforms import variants
from .._request import budget
from .._request.setup import Request
from ..native.status import StatusError
from ..native.xla import custom_calls, graph, passes
from ..native.xla.activity import ASSIGN_BUFFERS
from ..native.xla.module import Module
from .session import Session
from .trace import Trace

_CUSTOM_CALL = re.compile(rb'custom_call_target="([^"\\]+)"(.*)')
# Markers that a pass should have consumed. One that reaches the backend must stay an error.
_MARKER = re.compile(rb"Sharding|SPMD|xla\.sdy\.|__")

# The other stages are features of the same name.
_FEATURE_OF = {
    "llvm-after-optimizations": "llvm",
    "llvm-before-optimizations": "llvm",
    "sass": "ptx",
}

# Custom calls whose code is made by something that needs a GPU, by the start of their target.
_NEEDS_A_DEVICE = {
    b"mosaic_gpu": (
        "Mosaic GPU kernels are built against the CUDA driver, so with no device this module "
        "compiles as far as --stage=buffer-assignment"
    ),
    b"__cudnn$fmha": (
        "cuDNN builds its attention kernels on a GPU, so with no device this module compiles "
        "as far as --stage=hlo"
    ),
}


def compile_module(
    session: Session, module: Module, request: Request, where: str, trace: Trace | None = None
) -> bytes:
    targets = tuple(target for target, _ in _CUSTOM_CALL.findall(module.as_read))
    trace, output = trace or Trace(request, keep=session.worker.keep), b""
    try:
        if not (request.shows_passes or request.start_from):
            return to_stage(session, module, request.stage)
        # The pass to stop at may be the backend's; if it is not, the backend never starts.
        stage = "hlo-backend" if request.stop_after else request.stage
        with trace.following(where), passes.observed(session.library, trace):
            output = to_stage(session, module, stage)
    except StatusError as error:
        named = (start for start in _NEEDS_A_DEVICE for each in targets if each.startswith(start))
        limits = dict.fromkeys(_NEEDS_A_DEVICE[each] for each in named)
        raise StatusError("\n  ".join([str(error).strip(), *limits])) from None
    return trace.output() if request.shows_passes else output


def measure(session: Session, module: Module, request: Request, where: str) -> budget.Figures:
    """The figures that the request needs. This uses up the module."""
    from . import figures

    session.library.require("stats")
    if not session.platform.compiler:
        return figures.of_module(session, module)
    limited = [each.key for each in request.expect]
    wanted = session.platform.figures if request.stage == "stats" else limited
    for key in limited:
        session.library.require(figures.feature_of(key, session.platform))
    trace = Trace(Request(start_from=request.start_from))
    with (
        passes.observed(session.library, trace) if request.start_from else contextlib.nullcontext()
    ):
        stats = figures.of_compile(session, optimized(session, module), wanted)
    trace.check_reached(where)
    return {key: stats.get(key) for key in wanted}


def optimized(session: Session, module: Module) -> Module:
    register_custom_calls(session, module)
    module.dump(session.options, "before_optimizations")
    if module.came_scheduled():
        return module
    return session.compiler.run_hlo_passes(module)


def to_stage(session: Session, module: Module, stage: str) -> bytes:
    if not session.platform.compiler:
        return module.to_text()
    session.library.require(_FEATURE_OF.get(stage, stage))
    compiler, dumps = session.compiler, session.options.dumps(module.name)
    module = optimized(session, module)

    match stage:
        case "hlo" | "html":
            # The backend, which does not run, would have dumped the result.
            module.dump(session.options, "after_hlo_passes")
            return module.to_text() if stage == "hlo" else graph.explorer(module)
        case "hlo-backend":
            return compiler.backend_hlo(module, finish=dumps)
        case "buffer-assignment":
            return compiler.buffer_assignment(module, finish=dumps)
        case "executable":
            serialized = session.platform.in_steady_order(session, compiler.executable(module))
            return saved_executable.stamp(serialized, session.platform.name, session.build)
        case "llvm" | "llvm-after-optimizations" | "llvm-before-optimizations":
            after = stage != "llvm-before-optimizations"
            return compiler.llvm_ir(module, finish=dumps, optimized=after)
    return session.platform.own_stage(stage, session, compiler, module)


def register_custom_calls(session: Session, module: Module) -> None:
    """Nothing is executed, so any target that the module names can have a handler."""
    platform = session.compiler.ffi_platform
    for target, rest in _CUSTOM_CALL.findall(module.as_read):
        typed, batched = b"api_version=API_VERSION_TYPED_FFI" in rest, b"num_batch_dims=" in rest
        if typed or batched or not _MARKER.match(target):
            session.library.require("custom-calls")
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
    module = Module.from_proto(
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
