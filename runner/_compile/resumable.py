"""A compile that goes only as far as it is asked to, and waits there until more is asked of it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._base.errors import BudgetExceeded, Error, Unavailable
from .._base.ranges import Figure
from .._base.section import Section
from .._process.worker import Dismissed
from .._request.request import Request
from . import explanations, outline, stages
from .backend import AT_BUFFERS, BackendRun, feature_of
from .measurement import Measurement
from .session import Session


class StageQuery(NamedTuple):
    request: Request  # A stage, or "stats" with limits.
    keys: tuple[str, ...] = ()
    outlined: bool = False
    explained: bool = False  # What makes up each of the keys.


class Reply(NamedTuple):
    """To the caller it is a question, whose answer is the next Want."""

    output: bytes = b""
    figures: Mapping[str, Figure] = {}
    error: Error | None = None  # One after which the compile can go on.
    parts: Sequence[outline.OutlinePart] = ()
    causes: Mapping[str, explanations.Explanation] = {}


def serve(session: Session, want: StageQuery) -> None:
    """Returns when it is asked for a stage that it has passed without keeping."""
    stages.require_features(session, want.request)
    [section] = session.compile.sections
    module = session.load(section)
    outputs: dict[str, bytes] = {}
    backend: BackendRun | None = None

    def answer_all(has_code: bool = False) -> None:
        nonlocal want
        while reply := _reply(session, section, want, outputs, backend, has_code):
            want = session.worker.ask(reply)

    def pause() -> bool:
        assert backend
        try:
            if not backend.dumps:
                answer_all()
        except Dismissed:
            return False  # It cannot be raised through XLA's frames.
        backend.want({want.request.stage} - {"stats", *outputs})
        # These cost little beside the code itself, and would cost a whole compile later.
        backend.want(filter(works, {"ptx"} & {*session.platform.stages}), session.platform.figures)
        return True

    def works(stage: str) -> bool:
        return not session.library.inventory.refusal(feature_of(stage))

    with session.working_on(section, "compiling", f"stage {want.request.stage}"):
        module = stages.optimized(session, module)
        if want.request.stage == "hlo":
            module.dump(session.options, "after_hlo_passes")
        outputs["hlo"] = module.to_text()
        answer_all()
        keys = session.platform.figures
        measurement = Measurement(session, module, want.request, keys) if works("stats") else None
        backend = BackendRun(session, module, measurement)
        backend.outputs = outputs
        backend.want(filter(works, AT_BUFFERS))
        backend.run(pause)
        answer_all(has_code=True)


def _reply(
    session: Session,
    section: Section,
    want: StageQuery,
    outputs: dict[str, bytes],
    backend: BackendRun | None,
    has_code: bool,
) -> Reply | None:
    """None if the compile has not come far enough."""
    request, measurement = want.request, backend and backend.measurement
    try:
        stages.require_features(session, request)
        if request.stage != "stats":
            return Reply(outputs[request.stage]) if request.stage in outputs else None
        if not measurement:
            return None
        measurement.request, keys, where = request, list(want.keys), section.locate()
        if not has_code:
            # A limit holds only once the code is made, but most can be missed before that.
            keys = request.keys if (misses := measurement.misses_a_limit()) else keys
            if measurement.needs_executable(keys) or (request.expect and not misses):
                return None
        return Reply(
            figures=stages.judged(session, measurement, request, keys, where),
            parts=outline.of(measurement.program) if want.outlined else (),
            causes={e: explanations.explanation(measurement, e) for e in keys if want.explained},
        )
    except (BudgetExceeded, Unavailable) as error:
        return Reply(error=error)
