"""Turns the input into a module that can be edited, and a module back into a test."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hlo_lit._base.errors import Error, UsageError
from hlo_lit._base.section import Section
from hlo_lit._hlo import hlo_text, syntax
from hlo_lit._hlo.model import Module
from hlo_lit._input import source
from hlo_lit.testing._model import LitFile

from .._invoke import opt
from .._predicates.on_modules import ModulePredicate
from .._predicates.on_tests import LitTest
from .._predicates.predicate import Judgement, Predicate
from .._text import directives
from . import names

NOTE = "// COM: hlo-lit reduce: "


class Start(NamedTuple):
    module: Module
    valid: bool  # If not, its being invalid is the fault, and candidates need not be valid either.
    comments: str  # Those that make a module the lit test that it came from, or nothing.


def starts(predicate: Predicate, outcome: Judgement, anonymous: bool) -> Iterator[Start]:
    """One for each section of the input."""
    last = outcome.calls[-1].compile if outcome.calls else None
    if last and last.devices.entry_layout:
        raise UsageError(
            "--entry_computation_layout would not fit a module with other parameters; "
            "put it in the module's first line"
        )
    if isinstance(predicate, ModulePredicate):
        sections = list(predicate.compile.sections)
    else:
        split = bool(last and last.split_input_file)
        sections = source.sections(Path(predicate.path).read_bytes(), predicate.path, None, split)
    for section in sections:
        module, valid = _read(section)
        names.make_unique(module)
        directives.defuse(module)
        comments = _comments(sections, section, anonymous) if isinstance(predicate, LitTest) else ""
        yield Start(names.anonymized(module) if anonymous else module, valid, comments)


def _read(section: Section) -> tuple[Module, bool]:
    done = opt.printed(section)
    if not done.failure:
        return hlo_text.parse(done.text), True
    # The parser itself may be what crashes, so XLA cannot print the module for us.
    try:
        text = syntax.COMMENT_OR_STRING.sub(
            lambda found: found[0] if found[0].startswith('"') else "",
            section.data.decode(errors="replace"),
        )
        module = hlo_text.parse(re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text) + "\n")
        _require_definitions(module)
    except Error as error:
        raise UsageError(
            f"{section.locate()} cannot be taken apart: XLA does not read it ({done.failure}), "
            f"and as text, {str(error).partition('; ')[0]}; write it as XLA prints modules"
        ) from None
    return module, False


def _require_definitions(module: Module) -> None:
    computations: set[str] = set()
    for computation in module.computations:
        defined: set[str] = set()
        for each in computation.instructions:
            for name in sorted({*each.operands} - defined | {*each.callees()} - computations):
                raise UsageError(f"{each.name} uses {name} before that is defined")
            if each.opcode == "parameter" and not each.literal.isdecimal():
                raise UsageError(f"{each.name} has no number")
            defined.add(each.name)
        if not defined:
            raise UsageError(f"{computation.name} is empty")
        computations.add(computation.name)


def _comments(sections: list[Section], own: Section, anonymous: bool) -> str:
    """The file's lines for lit, with this section's checks and, unless anonymous, its prose."""
    texts = [each.data.decode(errors="replace") for each in sections]
    prefixes = LitFile("\n".join(texts)).prefixes
    kept = []
    for section, text in zip(sections, texts, strict=True):
        for comment in syntax.COMMENT_OR_STRING.findall(text):
            is_check = any(LitFile(comment).directives(prefixes))
            is_own = section is own and comment.startswith("//") and not comment.startswith(NOTE)
            if any(each.opens_comment for each in LitFile(comment).keywords()) or (
                is_own and (is_check or not anonymous)
            ):
                kept.append(comment + "\n")
    return "".join(kept) + "\n"
