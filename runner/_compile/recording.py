"""The job that writes a journal: every state of a module in one compile, and what it becomes."""

import contextlib
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from .._base import ranges
from .._base.errors import CompileError
from .._hlo import scan
from .._request import budget
from .._request.request import Request
from ..native.xla import passes, watching
from ..native.xla.compiler import XlaCompiler
from ..native.xla.flags import NO_DUMPS
from ..native.xla.module import HloModule
from . import explanations, kernels, origins, pass_jobs, stages
from .backend import BackendRun, feature_of
from .journal import JournalWriter
from .lineage import Lineage
from .measurement import Measurement
from .memory import BufferAssignment, kind_of
from .session import Session
from .totals import module_figures
from .trace import Trace

# "kernels" adds each kernel's code to the states and figures. "all" adds its other forms too, the
# figures of each state, and the lifetimes of buffers.
Detail = Literal["passes", "kernels", "all"]

# Shorthand would leave instructions without a line of their own, and differs between releases.
_PRINTING = (NO_DUMPS, "--xla_dump_compact_gte=false", "--xla_syntax_sugar_async_ops=false")
# The figures whose parts a comparison lists, and the others that a page explains.
COMPARED = (
    *("peak_bytes", "total_copy_bytes"),
    *(f"total_{budget.keys_of(each)[1]}" for each in (*budget.COLLECTIVES, *budget.TRANSFERS)),
)
_EXPLAINED = 20
_LONG_LINE = 500  # Bytes, on average.
_TRIAL = "compiling a trial module"


class _Recorder(Trace):
    """It compares texts, because a pass's own word on whether it changed anything can be wrong."""

    def __init__(
        self,
        journal: JournalWriter,
        request: Request,
        detail: Detail,
        session: Session,
        module: HloModule,
    ) -> None:
        super().__init__(request)
        session.library.require("stats")
        self.journal, self.detail, self.session = journal, detail, session
        self.detailed = detail == "all"
        self.module, self.request = module, request
        self.in_backend = self._in_pass = self._may_have_changed = False
        self._text = self._serialized = b""
        self._has_long_lines = False
        self.lineage = Lineage()
        module.set_flags(session.options, *_PRINTING)
        journal.add("compiler", _describe(session))
        self._look()

    def observe(self, name: str, number: int, module: HloModule, run: Callable[[], bool]) -> bool:
        label = f"{name}@{number}" if number else name

        def recorded() -> bool:
            self.journal.add("running", label, time.monotonic())
            self._in_pass, start = True, time.perf_counter()
            changed = run()
            self._in_pass, seconds = False, time.perf_counter() - start
            self._look()
            self.journal.add("step", label, seconds, self.in_backend, self.rounds[label])
            return changed

        # XLA compiles some computations apart, as modules of their own.
        ours = module.is_same(self.module)
        if ours and self._may_have_changed:
            self._look_between_passes()
        try:
            return super().observe(name, number, module, recorded if ours else run)
        except passes.Stop:
            self.module = module
            self.reach("hlo")
            raise

    def pipeline_starts(self, module: HloModule) -> None:
        """Scheduling, for one, is no pass. What it did is seen as the next pass is given it."""
        self._may_have_changed |= module.is_same(self.module)

    def _look_between_passes(self) -> None:
        self._may_have_changed = False
        if not self._in_pass and self._look():
            self.journal.add("step", "", 0, self.in_backend)

    def reach(self, stage: str, **figures: int) -> None:
        self._look_between_passes()
        self.journal.add("reached", stage)
        self.journal.add(
            "stats",
            stage,
            figures | module_figures(self.session.schemas.model(self.module.serialize())),
        )

    def _look(self) -> bool:
        if self._has_long_lines:
            # A large constant takes far longer to print than to copy, and most passes do nothing.
            earlier, self._serialized = self._serialized, self.module.serialize()
            if self._serialized == earlier:
                return False
        before, self._text = self._text, self.module.to_text()
        if self._text != before:
            self._has_long_lines |= len(self._text) > _LONG_LINE * self._text.count(b"\n")
            self._add_state()
        return self._text != before

    def _add_state(self) -> None:
        if not self.detailed:
            self.journal.add_state(self._text, {}, {})
            return
        program = self.session.schemas.model(self.module.serialize())
        counts = ranges.ExactFigures(module_figures(program))
        fresh = self.journal.add_state(self._text, dict(counts), self.lineage.follow(program))
        declared = (dict(scan.definitions(line)).keys() & program.named.keys() for line in fresh)
        self.journal.add("places", self.lineage.places([min(e, default="") for e in declared]))


def record(session: Session, detail: Detail, path: Path) -> None:
    [section], request = session.compile.sections, session.compile.request
    recorders: list[_Recorder] = []

    def start(session: Session, module: HloModule) -> _Recorder:
        recorders.append(_Recorder(JournalWriter(path), request, detail, session, module))
        return recorders[-1]

    if request.passes is not None:
        pass_jobs.run_passes(session, False, start)
        recorders[-1].reach("hlo")
        return
    recorder = start(session, session.load(section))
    if session.platform.compiler and not session.library.inventory.refusal("executable"):
        # Its passes are not the module's. If it fails, the backend tries it again.
        with contextlib.suppress(CompileError), session.working_on(section, "compiling", _TRIAL):
            session.compiler.prepare_to_save()
    with session.working_on(section, "compiling"), recorder.following(section.locate()):
        if session.platform.compiler:
            _compile(recorder, session.compiler)
        else:
            recorder.reach("hlo")


def _compile(recorder: _Recorder, compiler: XlaCompiler) -> None:
    session, journal = recorder.session, recorder.journal
    with (
        passes.observed(session.library, recorder),
        watching.pipeline_starts(session.library, recorder.pipeline_starts),
    ):
        recorder.module = module = stages.optimized(session, recorder.module)
        recorder.reach("hlo")
        recorder.in_backend = True
        keys = session.platform.figures
        measurement = Measurement(session, module, recorder.request, keys)
        backend = BackendRun(session, module, measurement)
        code = {
            "passes": [],
            # The assembly of one kernel cannot be told from that of others in its module.
            "kernels": ["ptx" if "ptx" in session.platform.stages else "llvm"],
            "all": ["mlir", "ttir", "ttgir", "llvm", session.platform.code_stage],
        }[recorder.detail]
        code_stages = [e for e in code if e in session.platform.stages and backend.is_whole(e)]
        backend.want((each for each in code_stages if session.can(feature_of(each))), keys)

        def assigned(serialized: bytes) -> None:
            assignment = session.schemas.parse("xla.BufferAssignmentProto", serialized)
            recorder.reach("hlo-backend", **BufferAssignment(assignment).sizes())
            if lives:
                journal.add("buffers", _buffers(session, module, assignment, lives[0]))

        unwatched = contextlib.nullcontext(list[bytes]())
        watched = recorder.detailed and session.can("lifetimes")
        live = watching.live_ranges(module) if watched else unwatched
        with live as lives, compiler.watching_buffers(module, assigned):
            backend.run(finish=True)
    for stage, output in backend.outputs.items():
        journal.add("output", stage, output.decode(errors="replace"))
    _add_figures(recorder, measurement)


def _add_figures(recorder: _Recorder, measurement: Measurement) -> None:
    journal, program = recorder.journal, measurement.program
    origins.bequeath(program, recorder.lineage.origins)
    figures = measurement.figures(recorder.session.platform.figures)
    journal.add("stats", "stats", figures)
    # A total is unknown for some contributor's sake, which its explanation shows.
    totals = (*budget.TOTAL_KEYS, "estimated_ns")
    told = [k for k, e in figures.items() if e != 0 and (k in totals or not ranges.is_unknown(e))]
    keys = told if recorder.detailed else COMPARED
    found = {key: explanations.explanation(measurement, key) for key in keys}
    most = _EXPLAINED if recorder.detailed else None
    journal.add("explanations", {key: [*each[:2], each[2][:most]] for key, each in found.items()})
    if recorder.detail != "passes":
        if measurement.executable:
            journal.add("kernels", {e.instruction: kernels.name_of(e) for e in measurement.thunks})
        places = {e.name: origins.nearest(program, e) for e in program.instructions()}
        journal.add("origins", {name: each for name, each in places.items() if any(each)})


def _describe(session: Session) -> dict[str, str]:
    facts = {"platform": session.platform.name, "release": str(session.build)}
    return facts | ({"target": session.compile.target} if session.compile.target else {})


def _buffers(session: Session, module: HloModule, assignment: Any, lives: bytes) -> dict[str, Any]:
    """The flattened schedule, and each value's place in memory and its first and last step."""
    sequence, _, rest = lives.decode(errors="replace").partition("  BufferLiveRange:\n")
    spans = re.findall(r"(?m)^    (\S+\}):(\d+)-(\d+)$", rest)
    live = {value: (int(first), int(last)) for value, first, last in spans}
    names = {e.proto.id: e.name for e in session.schemas.model(module.serialize()).instructions()}
    schedule = re.findall(r"(?m)^    \d+:(.*)", sequence)
    places = {
        id_: (names[at.instruction_id], "{" + ",".join(map(str, at.shape_index)) + "}")
        for id_, at in ((each.id, each.defined_at) for each in assignment.logical_buffers)
    }
    spans_of = {id_: live[value] for id_, e in places.items() if (value := "".join(e)) in live}

    allocations = []
    for allocation in assignment.buffer_allocations:
        values = [
            [*places[id_], each.offset, each.size, *spans_of[id_]]
            for each in allocation.assigned
            if (id_ := each.logical_buffer_id) in spans_of
        ]
        if values and not allocation.is_thread_local:
            facts = {
                "index": allocation.index,
                "size": allocation.size,
                "kind": kind_of(allocation),
            }
            allocations.append({**facts, "values": values})
    memory = BufferAssignment(assignment)
    used = {"in_use": memory.in_use(spans_of, len(schedule)), "lasting": memory.lasting()}
    return {"schedule": schedule, "allocations": allocations, **used}
