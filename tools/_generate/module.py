"""The module of a new test: the user's, as XLA reads it, without source paths or other noise."""

import re
from collections.abc import Sequence

from hlo_lit._base.errors import CompileError
from hlo_lit._base.section import SEPARATOR
from hlo_lit._hlo import editing, hlo_text, signature, syntax
from hlo_lit._hlo.model import ELIDED, Module
from hlo_lit._request.options import AUTO_LAYOUT_FLAG, Role, having, name_of

from .._cli.messages import warn
from .._invoke import opt
from .._text import directives
from .commands import RunLinePlan


def sections(path: str, data: bytes, arguments: Sequence[str], plan: RunLinePlan) -> list[Module]:
    # StableHLO is converted for a platform, and the CPU's conversion suits the others too.
    chip = min(plan.chips, key=lambda each: each.platform.name != "cpu")
    reading = having(Role.FORMAT | Role.SPLIT | Role.DEVICES, arguments)
    reading += (each for each in arguments if name_of(each) == AUTO_LAYOUT_FLAG)
    printing = ["--passes=", "--stable-syntax", "--xla_dump_large_constants"]
    done = opt.hlo_opt(
        [*chip.options, *reading, *printing, "--", path],
        stdin=data if path == "-" else b"",
        environment={"HLO_OPT_SEPARATORS": "1", "XLA_FLAGS": ""},
    )
    if done.failure:
        raise CompileError(done.failure)
    for warning in done.warnings:
        warn(warning)
    # XLA invents these constants' values, which may be gigabytes of them.
    elided = syntax.elided_constants(data.decode(errors="replace"))
    outputs = re.split(rf"(?m)^{SEPARATOR}\n", done.output)
    return [_tidied(hlo_text.parse(each), elided) for each in outputs]


def leaves_layouts_open(module: Module) -> bool:
    """XLA prints every layout that it has."""
    stated = (array for each in signature.layouts(module) for array in each.arrays().values())
    return any(each.dimensions and not each.layout for each in stated)


def leaves_constants_open(module: Module) -> bool:
    return any(each.literal == ELIDED for each in module.instructions())


def _tidied(module: Module, elided: set[str]) -> Module:
    editing.drop_provenance(module)
    directives.defuse(module)
    for each in module.instructions():
        if each.opcode == "constant" and each.name in elided:
            each.literal = ELIDED
    return module
