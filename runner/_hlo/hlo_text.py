"""Makes the model from the text that XLA prints.

This is no parser of users' files: hlo-opt reads those, and prints them in this form.
"""

import re
from collections.abc import Iterator

from . import scan
from .lexing import attributes, expect, items, past_group, pieces
from .model import Computation, Instruction, Module
from .shapes import Shape, read_shape

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_HEADER = re.compile(r"(?m)^HloModule ")
_COMPUTATION = re.compile(r"(?m)^(ENTRY )?%?([\w.-]+) (?:\((?>.*?-> ).* )?\{$")
_INSTRUCTION = re.compile(r"\s*(ROOT )?%?([\w.-]+) = ")
_OPCODE = re.compile(r" ([\w-]+)(?=\()")
_OUTLINE = re.compile(r" *(?:ROOT )?%?[\w.-]+ = (.*?) (?!b\()([\w-]+)\(")
_END = re.compile(r"\s*\}(.*)")


def parse(text: str) -> Module:
    """The first module in the text."""
    header = expect(_HEADER.search, text, 0, "'HloModule'")
    (name, *rest), position = pieces(text, header.end())
    first = expect(_COMPUTATION.search, text, position, "a computation")
    module = Module(name, attributes(rest), [], text[position : first.start()].strip())
    following = _HEADER.search(text, position)
    end = following.start() if following else len(text)
    while opening := _COMPUTATION.search(text, position, end):
        computation = Computation(opening[2], [], is_entry=bool(opening[1]))
        position = opening.end()
        while not (computation.instructions and (closing := _END.match(text, position))):
            instruction, position = read_instruction(text, position)
            computation.instructions.append(instruction)
        computation.trailer, position = closing[1], closing.end()
        module.computations.append(computation)
    return module


def find(text: str, opcodes: str) -> Iterator[tuple[Instruction, list[Shape]]]:
    """The instructions whose opcodes match a pattern, with their operands' shapes. It reads no
    other, and so is much quicker than `parse`."""
    found = [read_instruction(text, start)[0] for start, _ in scan.places_of(text, opcodes)]
    starts = dict(scan.definitions(text))

    def shape(operand: str) -> Shape:
        # From 0.12.1, an element of a tuple may be printed as %tuple#1.
        name, *index = operand.split("#")
        return read_shape(text, starts[name])[0].at(tuple(map(int, index)))

    return ((each, list(map(shape, each.operands))) for each in found)


def read_instruction(text: str, position: int = 0) -> tuple[Instruction, int]:
    """The instruction that starts there, and where it ends."""
    head = expect(_INSTRUCTION.match, text, position, "an instruction")
    shape, position = read_shape(text, head.end())
    opcode = expect(_OPCODE.match, text, position, "an opcode")
    (parenthesized, *rest), end = pieces(text, opcode.end())
    start = head.end() - len(head[0].lstrip())
    instruction = Instruction(head[2], shape, opcode[1], [], "", attributes(rest), bool(head[1]))
    instruction.text = text[start:end]
    if opcode[1] in ("parameter", "constant"):
        instruction.literal = parenthesized[1:-1]
    elif inside := _COMMENT.sub("", parenthesized[1:-1]).strip():
        # Under some flags a shape comes before each name.
        operands = pieces(inside)[0]
        instruction.operands = [each.rpartition(" ")[2].removeprefix("%") for each in operands]
    return instruction, end


def name_of(text: str) -> str:
    """Of the module that the text is. Empty if it is anything else, or several."""
    is_one = _HEADER.match(text) and not _HEADER.search(text, 1)
    return re.split(r"[\s,]", text, maxsplit=2)[1] if is_one else ""


def outline(line: str) -> tuple[str, str]:
    """The shape and the opcode, if the line is an instruction. Far quicker than reading it."""
    found = _OUTLINE.match(line)
    return (found[1], found[2]) if found else ("", "")


def printed_head(instruction: Instruction, renamed: Instruction) -> str:
    """All before its attributes as it was read, with XLA's comments, but with the other's names."""
    name, _, text = instruction.text.partition(" = ")
    start = text.index("(", read_shape(text, 0)[1])
    written = items(text[start : past_group(text, start)])
    names = zip(written, instruction.operands, renamed.operands, strict=False)
    inside = instruction.literal or ", ".join(e.removesuffix(old) + new for e, old, new in names)
    return f"{name.removesuffix(instruction.name)}{renamed.name} = {text[:start]}({inside})"
