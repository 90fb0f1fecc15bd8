"""The module of a new test: the user's, as XLA reads it, without source paths or other noise."""

from hlo_lit._base.errors import CompileError
from hlo_lit._client import attempt
from hlo_lit._hlo import editing, hlo_text, signature, syntax
from hlo_lit._hlo.model import ELIDED, Module
from hlo_lit._request.options import AUTO_LAYOUT_FLAG, SPECIFICATION_FLAG
from hlo_lit._request.pipeline import Pipeline
from hlo_lit._request.request import Request

from .._cli.messages import warn
from .._text import directives
from .commands import RunLinePlan


def sections(plan: RunLinePlan) -> list[Module]:
    # StableHLO is converted for a platform, and the CPU's conversion suits the others too.
    chip = min(plan.chips, key=lambda each: each.platform != "cpu")
    kept = (AUTO_LAYOUT_FLAG, SPECIFICATION_FLAG)
    reading = chip.without_flags(lambda name: name not in kept).replace(
        request=Request(passes=Pipeline()), stable_syntax=True, entry_layout=None, assignment=None
    )
    done = attempt(reading.with_flags("--xla_dump_large_constants"))
    if done.failure:
        raise CompileError(done.failure)
    for warning in done.warnings:
        warn(warning)
    # XLA invents these constants' values, which may be gigabytes of them.
    elided = syntax.elided_constants(
        b"".join(e.data for e in chip.sections).decode(errors="replace")
    )
    texts = (each.text.decode(errors="surrogateescape") for each in done.outputs)
    has_scopes = bool(chip.request.scope or chip.request.max_trip_counts)
    return [_tidied(hlo_text.parse(each), elided, has_scopes) for each in texts]


def leaves_layouts_open(module: Module) -> bool:
    """XLA prints every layout that it has."""
    stated = (array for each in signature.layouts(module) for array in each.arrays().values())
    return any(each.dimensions and not each.layout for each in stated)


def leaves_constants_open(module: Module) -> bool:
    return any(each.literal == ELIDED for each in module.instructions())


def _tidied(module: Module, elided: set[str], keeps_labels: bool) -> Module:
    if not keeps_labels:
        editing.drop_provenance(module)
    directives.defuse(module)
    for each in module.instructions():
        if each.opcode == "constant" and each.name in elided and not each.shape.elements:
            each.literal = ELIDED
    return module
