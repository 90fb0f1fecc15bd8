"""Several requests of one module, answered by one compile."""

from collections.abc import Sequence

from .._base.errors import UsageError
from .._request import budget, debug_flags
from .._request.request import Request
from ..native.xla.module import HloModule
from . import stages
from .backend import AT_BUFFERS, BackendRun
from .measurement import Measurement
from .session import Session
from .trace import StageOutput

# Figures have the executable saved, which takes other options. These stages do not show them.
_BESIDE_FIGURES = ("hlo", *AT_BUFFERS, "stats", "ptx", "sass")


def can_share(first: Request, other: Request) -> bool:
    both = first, other
    if any(each != Request(each.stage, expect=each.expect) for each in both):
        return False
    if {"executable", "html"} & {each.stage for each in both}:
        return False
    has_figures = any(each.expect or each.stage == "stats" for each in both)
    return not has_figures or all(each.stage in _BESIDE_FIGURES for each in both)


def compile_sections(session: Session, requests: Sequence[Request]) -> list[list[StageOutput]]:
    """For each request, what jobs.compile_sections would give, unless there is a warning."""
    if debug_flags.named_passes(session.options.values()):
        raise UsageError("whether a named pass is met depends on the stage")
    for request in requests:
        stages.require_features(session, request)
    sections = session.compile.sections
    modules, outputs = [session.load(section) for section in sections], []
    for section, module in zip(sections, modules, strict=True):
        with session.working_on(section, "compiling"):
            outputs.append(_answers(session, module, requests, section.locate()))
    return [list(each) for each in zip(*outputs, strict=True)]


def _answers(
    session: Session, module: HloModule, requests: Sequence[Request], where: str
) -> list[StageOutput]:
    def keys_of(request: Request) -> list[str]:
        return [*session.platform.figures] if request.stage == "stats" else request.keys

    module = stages.optimized(session, module)
    wanted = {each.stage for each in requests}
    texts = {"hlo": module.to_text()} if "hlo" in wanted else {}
    keys = list(dict.fromkeys(key for each in requests for key in keys_of(each)))
    limits = Request(expect=tuple(limit for each in requests for limit in each.expect))
    measurement = Measurement(session, module, limits, keys) if keys else None
    backend = BackendRun(session, module, measurement)
    backend.want(sorted(wanted - {"hlo", "stats"}), keys)
    backend.run()
    texts |= backend.outputs
    outputs = []
    for request in requests:
        figures = {}
        if measurement and (own := keys_of(request)):
            figures = dict(stages.judged(session, measurement, request, own, where))
        if request.stage == "stats":
            texts["stats"] = budget.render(figures, False, request.keys)
        outputs.append(StageOutput(texts[request.stage], figures, []))
    return outputs
