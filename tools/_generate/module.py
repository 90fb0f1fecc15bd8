"""The module of a new test: the user's, as XLA reads it, without source paths or other noise."""

import re
from collections.abc import Sequence

from hlo_lit._internal import CompileError
from hlo_lit._internal.compiler import Role, having, source

from .._cli.messages import warn
from .._invoke import opt
from .._text import hlo_text
from .commands import Plan
from .pattern import DIRECTIVE

_ELIDED = re.compile(rb"([\w.-]+) = [^=\n]*constant\(\s*\{\s*\.\.\.\s*\}\s*\)")
# What lit, FileCheck or hlo-opt would act on, even inside a string.
_ACTIVE = re.compile(rf"{DIRECTIVE}|// -----")


def sections(path: str, data: bytes, arguments: Sequence[str], plan: Plan) -> list[str]:
    # StableHLO is converted for a platform, and the CPU's conversion suits the others too.
    chip = min(plan.chips, key=lambda each: each.platform.name != "cpu")
    reading = having(Role.FORMAT | Role.SPLIT | Role.DEVICES, arguments)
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
    elided = {name.decode() for name in _ELIDED.findall(data)}
    outputs = re.split(rf"(?m)^{source.SEPARATOR}\n", done.output)
    return [_tidied(hlo_text.parse(each), elided) for each in outputs]


def _tidied(module: hlo_text.Module, elided: set[str]) -> str:
    module.source_tables = ""
    for holder in (module, *module.instructions()):
        assert isinstance(holder, hlo_text.Module | hlo_text.Instruction)
        kept = (each for each in holder.attributes.items() if each[0] not in hlo_text.PROVENANCE)
        holder.attributes = {key: _escaped(key, value) for key, value in kept}
    for each in module.instructions():
        if each.opcode == "constant" and each.name in elided:
            each.literal = "{...}"
    return str(module)


def _escaped(key: str, value: str) -> str:
    """The same value to XLA, with the last character of each active word written as an escape."""
    if not _ACTIVE.search(value):
        return value
    if key == "backend_config" and value.startswith("{"):
        value = '"' + re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", r"\n") + '"'
    return _ACTIVE.sub(lambda found: f"{found[0][:-1]}\\{ord(found[0][-1]):03o}", value)
