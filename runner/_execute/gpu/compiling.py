"""Compiles a module to its end, and takes from the executable all that a run needs."""

import contextlib
from typing import cast

from ..._base.errors import Unavailable
from ..._compile import stages
from ..._compile.session import Session
from ...native.backends.cuda import CudaCompiler
from .. import wording
from ..run_request import Snapshot
from ..thunks import GpuProgram, ProgramFault
from . import thunk_protos
from .live_values import LiveValues

_IN_BF16 = "xla_gpu_default_to_alg_dot_bf16_bf16_f32"


def compile_program(session: Session) -> tuple[tuple[Snapshot, Snapshot], GpuProgram]:
    """With the module as it was given, and as its buffers were assigned."""
    [section], compiler, schemas = session.compile.sections, session.compiler, session.schemas
    if refusal := session.library.inventory.refusal("kernels"):
        raise Unavailable(f"{refusal}\n  {wording.PASSES_ALONE}")
    hook = cast(CudaCompiler, compiler).ptx() if "ptx" in session.platform.stages else None
    module = session.load(section)
    before, assigned = Snapshot.of(session, module), list[tuple[Snapshot, bytes]]()
    with session.working_on(section, "compiling", "stage executable"):
        module = stages.optimized(session, module)
        compiler.prepare_to_save()
        with contextlib.ExitStack() as stack:

            def take(assignment: bytes) -> None:
                assigned.append((Snapshot.of(session, module), assignment))

            stack.enter_context(compiler.watching_buffers(module, take))
            if hook:
                stack.enter_context(compiler.watching(hook, alone=False))
            code = compiler.run_backend(module, "code")
    [(after, serialized)] = assigned
    executable = schemas.parse(session.platform.executable_proto, code)
    assignment = schemas.parse("xla.BufferAssignmentProto", serialized)
    live, overlap = LiveValues(schemas.model(after.module), assignment), None
    with session.working_on(section, "evaluating"):
        try:
            live.check()
        except ProgramFault as fault:
            overlap = fault.args[0], fault.instruction
    ptx = hook.output(code).decode(errors="replace") if hook else ""
    allocations, dot_type = assignment.buffer_allocations, "tf32" if ".tf32" in ptx else "f32"
    # In the oldest releases there is one, which holds the others.
    thunks = executable.thunks if hasattr(executable, "thunks") else [executable.thunk]
    return (before, after), GpuProgram(
        thunks=thunk_protos.read(thunks),
        allocations=[each.size for each in allocations],
        parameters={
            (each.parameter_number, *each.parameter_shape_index): each.index
            for each in allocations
            if each.is_entry_computation_parameter
        },
        results={
            tuple(each.shape_index.indexes): each.output_info.allocation_index
            for each in executable.output_info_map
        },
        constants=live.constants,
        symbols={each.allocation_index: each.symbol_name for each in executable.constants},
        assigned=live.assigned,
        unspecified=dict(live.unspecified),
        overlap=overlap,
        ptx=ptx,
        dot_type="bf16" if session.options.get(_IN_BF16) == "true" else dot_type,
    )
