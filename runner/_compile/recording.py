"""The job that writes a journal: every state of a module in one compile, and what it becomes."""

import contextlib
import functools
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._input.source import Section
from .._request.options import SPECIFICATION_FLAG
from .._request.setup import Request
from ..native.xla import passes, watching
from ..native.xla.compiler import Compiler
from ..native.xla.flags import NO_DUMPS
from ..native.xla.module import Module
from . import pass_jobs, stages
from .figures import fields, of_buffers, of_compile, of_module
from .journal import Writer
from .session import Session
from .trace import Trace

# Shorthand would leave instructions without a line of their own, and differs between releases.
_PRINTING = (NO_DUMPS, "--xla_dump_compact_gte=false", "--xla_syntax_sugar_async_ops=false")


class _Recorder(Trace):
    """It compares texts, because a pass's own word on whether it changed anything can be wrong."""

    def __init__(
        self, journal: Writer, request: Request, detailed: bool, session: Session, module: Module
    ) -> None:
        super().__init__(request)
        session.library.require("stats")
        self.journal, self.detailed, self.session = journal, detailed, session
        self.module = module
        self.in_backend = self._in_pass = False
        self._text = b""
        module.set_flags(session.options, *_PRINTING)
        journal.add("compiler", _describe(session))
        self._look()

    def observe(self, name: str, number: int, module: Module, run: Callable[[], bool]) -> bool:
        label = f"{name}@{number}" if number else name

        def recorded() -> bool:
            self.journal.add("running", label)
            self._in_pass, start = True, time.perf_counter()
            changed = run()
            self._in_pass, seconds = False, time.perf_counter() - start
            self._look()
            self.journal.add("step", label, seconds, self.in_backend)
            return changed

        # XLA compiles some computations apart, as modules of their own.
        ours = module.is_same(self.module)
        try:
            return super().observe(name, number, module, recorded if ours else run)
        except passes.Stop:
            self.module = module
            self.reach("hlo")
            raise

    def between_passes(self, module: Module) -> None:
        """Scheduling, for one, is no pass."""
        if module.is_same(self.module) and not self._in_pass and self._look():
            self.journal.add("step", "", 0, self.in_backend)

    def reach(self, stage: str, **figures: int) -> None:
        self.between_passes(self.module)
        self.journal.add("reached", stage)
        self.journal.add("stats", stage, figures | of_module(self.session, self.module))

    def _look(self) -> bool:
        before, self._text = self._text, self.module.to_text()
        if self._text != before:
            stats = of_module(self.session, self.module) if self.detailed else {}
            self.journal.add_state(self._text, stats)
        return self._text != before


def record(
    session: Session, section: Section, request: Request, detailed: bool, path: Path
) -> None:
    """`detailed` adds the figures of each state, buffer lifetimes and the generated code."""
    recorders: list[_Recorder] = []

    def start(session: Session, module: Module) -> _Recorder:
        recorders.append(_Recorder(Writer(path), request, detailed, session, module))
        return recorders[-1]

    if request.passes is not None:
        pass_jobs.run_passes(session, [section], request, False, start)
        recorders[-1].reach("hlo")
        return
    recorder = start(session, session.load(section))
    with session.working_on(section, "compiling"), recorder.following(section.locate()):
        if session.platform.compiler:
            _compile(recorder, session.compiler)
        else:
            recorder.reach("hlo")


def _compile(recorder: _Recorder, compiler: Compiler) -> None:
    session, journal = recorder.session, recorder.journal
    # This runs a trial compile, whose passes must not be counted among the module's.
    if not session.library.inventory.refusal("executable"):
        compiler.prepare_to_save()
    with (
        passes.observed(session.library, recorder),
        watching.pipeline_starts(session.library, recorder.between_passes),
    ):
        recorder.module = module = stages.optimized(session, recorder.module)
        recorder.reach("hlo")
        recorder.in_backend = True

        def measure() -> None:
            keys = session.platform.figures
            stats = of_compile(
                session, module, keys, lambda proto: journal.add("kernels", _kernels(proto))
            )
            journal.add("stats", "stats", {key: stats[key] for key in keys if key in stats})

        def keep(stage: str, output: Callable[[], bytes]) -> None:
            journal.add("output", stage, output().decode(errors="replace"))

        def assigned(serialized: bytes) -> None:
            assignment = session.schemas.parse("xla.BufferAssignmentProto", serialized)
            recorder.reach("hlo-backend", **of_buffers(assignment))
            if ranges:
                journal.add("buffers", _buffers(session, module, assignment, ranges[0]))

        last = session.platform.code_stage
        code: dict[str, Callable[[], bytes]] = {
            "llvm": lambda: compiler.llvm_ir(module, finish=True, optimized=True),
            last: lambda: session.platform.own_stage(last, session, compiler, module),
        }
        code = {key: code[key] for key in code if recorder.detailed and session.can(key)}
        unwatched = contextlib.nullcontext(list[bytes]())
        watched = recorder.detailed and session.can("lifetimes")
        live = watching.live_ranges(module) if watched else unwatched
        with live as ranges, compiler.watching_buffers(module, assigned):
            compiler.in_one_backend_run(
                [*(functools.partial(keep, *e) for e in code.items()), measure]
            )


def _describe(session: Session) -> dict[str, str]:
    facts = {"platform": session.platform.name, "release": str(session.build)}
    given = session.platform.maker and session.setup.naming(SPECIFICATION_FLAG)
    target = session.setup.target or (None if given else session.platform.default_target)
    return facts | ({"target": target} if target else {})


def _kernels(executable: Any) -> dict[str, str]:
    """The kernel that each instruction launches. Equal fusions share one."""
    kernels = {}
    for _, thunk in fields(executable):
        if hasattr(thunk, "DESCRIPTOR") and thunk.DESCRIPTOR.name == "ThunkProto":
            on_cpu = hasattr(thunk, "info")
            instruction = thunk.info.op_name if on_cpu else thunk.thunk_info.profile_annotation
            for field, launch in thunk.ListFields():
                if field.name == "kernel_thunk":
                    kernels[instruction] = launch.kernel_name
                elif field.name == "custom_kernel_thunk":
                    kernels[instruction] = launch.custom_kernel.name
    return kernels


def _buffers(session: Session, module: Module, assignment: Any, ranges: bytes) -> dict[str, Any]:
    """The flattened schedule, and each value's place in memory and its first and last step."""
    sequence, _, rest = ranges.decode(errors="replace").partition("  BufferLiveRange:\n")
    spans = re.findall(r"(?m)^    (\S+\}):(\d+)-(\d+)$", rest)
    live = {value: (int(first), int(last)) for value, first, last in spans}
    computations = session.schemas.parse("xla.HloModuleProto", module.serialize()).computations
    names = {
        each.id: each.name for computation in computations for each in computation.instructions
    }
    places = {each.id: each.defined_at for each in assignment.logical_buffers}

    allocations = []
    for allocation in assignment.buffer_allocations:
        values = []
        for each in allocation.assigned:
            place = places[each.logical_buffer_id]
            name = names[place.instruction_id]
            index = "{" + ",".join(map(str, place.shape_index)) + "}"
            if name + index in live:
                values.append([name, index, each.offset, each.size, *live[name + index]])
        if values and not allocation.is_thread_local:
            facts = {"index": allocation.index, "size": allocation.size, "kind": _kind(allocation)}
            allocations.append({**facts, "values": values})
    return {"schedule": re.findall(r"(?m)^    \d+:(.*)", sequence), "allocations": allocations}


def _kind(allocation: Any) -> str:
    if allocation.is_entry_computation_parameter:
        return "argument"
    if allocation.maybe_live_out:
        return "output"
    return "constant" if allocation.is_constant else "temporary"
