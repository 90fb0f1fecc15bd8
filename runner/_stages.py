"""Takes one module to a stage."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, cast

from . import _budget, _executable, _installation, _platforms, _variants
from ._catalog import Catalog
from ._errors import UsageError
from ._session import Session
from ._setup import Request
from ._source import Section
from ._trace import Trace
from .native import custom_calls, graph, passes
from .native.compiler import ASSIGN_BUFFERS
from .native.cpu import CpuCompiler
from .native.cuda import CudaCompiler
from .native.gpu import GpuCompiler
from .native.library import StatusError
from .native.module import Module
from .native.rocm import RocmCompiler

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


def compile_module(session: Session, module: Module, request: Request, where: str) -> bytes:
    targets = tuple(target for target, _ in _CUSTOM_CALL.findall(module.as_read))
    try:
        return _compile_traced(session, module, request, where)
    except StatusError as error:
        limits = (
            limit
            for start, limit in _NEEDS_A_DEVICE.items()
            if any(target.startswith(start) for target in targets)
        )
        raise StatusError("\n  ".join([str(error).strip(), *limits])) from None


def _compile_traced(session: Session, module: Module, request: Request, where: str) -> bytes:
    trace = Trace(request)
    if not (trace.replaces_output or request.start_from):
        return to_stage(session, module, request.stage)
    output = b""
    try:
        with passes.observed(session.library, trace):
            # The pass to stop at may be the backend's; if it is not, the backend never starts.
            output = to_stage(
                session, module, "hlo-backend" if request.stop_after else request.stage
            )
    except StatusError:
        # With every pass left out, XLA's complaint would hide that --start-from names none.
        if trace.stopped_at is None and not trace.skipping():
            raise
    trace.check_reached(where)
    return trace.output() if trace.replaces_output else output


def measure(session: Session, module: Module, request: Request, where: str) -> _budget.Figures:
    """The figures that the request needs. This uses up the module."""
    from . import _stats

    session.library.require("stats")
    if not session.platform.start:
        return _stats.of_module(session, module)
    wanted = (
        _budget.keys(session.platform.name)
        if request.stage == "stats"
        else [each.key for each in request.expect]
    )
    for each in request.expect:
        session.library.require(_stats.feature_of(each.key, session.platform.name))
    trace = Trace(Request(start_from=request.start_from))
    with (
        passes.observed(session.library, trace) if request.start_from else contextlib.nullcontext()
    ):
        stats = _stats.of_compile(session, optimized(session, module), wanted)
    trace.check_reached(where)
    return {key: stats.get(key) for key in wanted}


def optimized(session: Session, module: Module) -> Module:
    register_custom_calls(session, module)
    module.dump(session.options, "before_optimizations")
    if module.came_scheduled():
        return module
    return session.compiler_of(session.platform).run_hlo_passes(module)


def to_stage(session: Session, module: Module, stage: str) -> bytes:
    if not session.platform.start:
        return module.to_text()
    session.library.require(_FEATURE_OF.get(stage, stage))
    compiler = session.compiler_of(session.platform)
    dumps = session.options.dumps(module.name)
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
        case "ptx":
            return cast(CudaCompiler, compiler).ptx(module)
        case "sass":
            return _sass(session, cast(CudaCompiler, compiler), module)
        case "asm":
            return cast(CpuCompiler | RocmCompiler, compiler).assembly(module)
        case "thunks" if isinstance(compiler, GpuCompiler):
            return compiler.thunks(module) or b"// Nothing to launch.\n"
        case "thunks":
            proto = session.schemas.parse(_executable.PROTOS["cpu"], compiler.executable(module))
            return "".join(_cpu_thunks(proto.thunk_sequence)).encode() or b"// Nothing to launch.\n"
        case "executable":
            serialized = compiler.executable(module)
            if session.platform is _platforms.CPU:
                serialized = _in_steady_order(session, serialized)
            return _executable.stamp(serialized, session.platform.name, session.build)
        case _:
            after = stage != "llvm-before-optimizations"
            return compiler.llvm_ir(module, finish=dumps, optimized=after)


def register_custom_calls(session: Session, module: Module) -> None:
    """Nothing is executed, so any target that the module names can have a handler."""
    platform = session.compiler_of(session.platform).ffi_platform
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
    saved = _executable.read(section.data, section.file)
    saved.require(section.file, session.platform.name, session.build)
    if stage not in ("hlo", "hlo-backend", "buffer-assignment"):
        raise UsageError(
            f"{section.file} is an executable, which has no stage {stage}; "
            "ask for hlo or buffer-assignment"
        )
    session.library.require("saved-buffers" if stage == "buffer-assignment" else "saved-hlo")
    compiler = session.compiler_of(session.platform)
    unpacked = compiler.executable_proto(saved.serialized)
    proto = session.schemas.parse(_executable.PROTOS[saved.platform], unpacked)
    stored = proto.hlo_module if saved.platform == "cpu" else proto.hlo_module_with_config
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
    # Rebuilding an assignment takes the platform's buffer sizes and aliasing rules.
    catalog = Catalog(session, session.platform, module)
    with catalog.rehearse(_variants.OWN, "RunBackend", ASSIGN_BUFFERS) as rehearsal:
        assignment = proto.buffer_assignment.SerializeToString()
        return compiler.describe_saved_buffers(module, assignment, rehearsal.arguments)


def _sass(session: Session, compiler: CudaCompiler, module: Module) -> bytes:
    from . import _machine_code

    nvdisasm = _installation.nvdisasm()
    listings = b"".join(_machine_code.sass(nvdisasm, each) for each in compiler.cubins(module))
    return listings or b"// This module needs no generated code.\n"


def _in_steady_order(session: Session, serialized: bytes) -> bytes:
    """XLA lists object files as their threads finish."""
    proto = session.schemas.parse(_executable.PROTOS["cpu"], serialized)
    proto.object_files.sort(key=lambda each: (each.name, each.contents))
    proto.compiled_symbols.sort(key=lambda each: each.name)
    return bytes(proto.SerializeToString(deterministic=True))


def _cpu_thunks(sequence: Any, indent: str = "") -> Iterator[str]:
    """XLA has no printer for CPU thunks, so this one follows the layout of the GPU's."""
    for index, thunk in enumerate(sequence.thunks):
        yield f"{indent}{index:03}: {thunk.kind} [{thunk.info.op_name}]\n"
        details = getattr(thunk, thunk.WhichOneof("impl") or "info")
        for field, value in details.ListFields():
            if field.message_type and field.message_type.name == "ThunkSequenceProto":
                for nested in [value] if hasattr(value, "thunks") else value:
                    yield f"{indent}  {field.name}:\n"
                    yield from _cpu_thunks(nested, indent + "    ")
