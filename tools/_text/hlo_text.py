"""Reads and writes the HLO text that XLA prints, as plain objects that tools can edit.

This is no parser of users' files: hlo-opt reads those, and prints them in this form.
"""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hlo_lit._base.errors import CompileError

# Attributes whose values name computations.
CALLS = (
    "to_apply",
    "calls",
    "condition",
    "body",
    "select",
    "scatter",
    "true_computation",
    "false_computation",
    "branch_computations",
    "called_computations",
)
CONTROL = "control-predecessors"
# Attributes that say where an instruction came from, and nothing of what it does.
PROVENANCE = ("metadata", "origin", "origin_recovery_table", "statistics", "debug_attributes")

MAX_TUPLE_NESTING = 200

_QUOTED = r'"(?:[^"\\]++|\\.)*+"?|' + r"'[^'\n]*'"
_OUTSIDE = re.compile(rf"{_QUOTED}|[(\[{{,\n]")
_INSIDE = re.compile(rf"{_QUOTED}|[()\[\]{{}}]")
_NAME = re.compile(r"%?([\w.-]+)")
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_GAP = re.compile(r"(?:[\s,]|/\*.*?\*/)*")
_ARRAY = re.compile(r"(\w+)\[([^\]]*)\]")
_HEADER = re.compile(r"(?m)^HloModule ")
_COMPUTATION = re.compile(r"(?m)^(ENTRY )?%?([\w.-]+) (?:\((?>.*?-> ).* )?\{$")
_INSTRUCTION = re.compile(r"\s*(ROOT )?%?([\w.-]+) = ")
_OPCODE = re.compile(r" ([\w-]+)(?=\()")
_END = re.compile(r"\s*\}(.*)")


class Shape(NamedTuple):
    element_type: str  # Such as "f32"; "tuple", or "b" for a buffer, which have `elements`.
    dimensions: tuple[str, ...] = ()  # As written: "8", "<=8" or "?".
    layout: str = ""  # With its braces.
    elements: tuple["Shape", ...] = ()

    def __str__(self) -> str:
        if self.element_type in ("tuple", "b"):
            return f"{'b' * (self.element_type == 'b')}({', '.join(map(str, self.elements))})"
        return f"{self.element_type}[{','.join(self.dimensions)}]{self.layout}"

    @property
    def sizes(self) -> list[int]:
        """Of each dimension that has a size or a bound."""
        return numbers(",".join(self.dimensions))

    def without_layouts(self) -> "Shape":
        return self._replace(layout="", elements=tuple(e.without_layouts() for e in self.elements))


@dataclasses.dataclass
class Instruction:
    name: str  # Like every name here, without its "%".
    shape: Shape
    opcode: str
    operands: list[str] = dataclasses.field(default_factory=list)
    literal: str = ""  # What a parameter or a constant has in place of operands.
    attributes: dict[str, str] = dataclasses.field(default_factory=dict)  # Values as written.
    is_root: bool = False
    # As it was read, from "ROOT" or the name on.
    text: str = dataclasses.field(default="", compare=False, repr=False)

    def callees(self) -> list[str]:
        return [name for key in self.attributes if key in CALLS for name in self.names_in(key)]

    def names_in(self, attribute: str) -> list[str]:
        """The names in an attribute such as control-predecessors."""
        return _NAME.findall(self.attributes.get(attribute, ""))

    def __str__(self) -> str:
        inside = self.literal or ", ".join(f"%{each}" for each in self.operands)
        head = f"{'ROOT ' * self.is_root}%{self.name} = {self.shape} {self.opcode}({inside})"
        return _with_attributes(head, self.attributes)


@dataclasses.dataclass
class Computation:
    name: str
    instructions: list[Instruction]  # Each after its operands.
    is_entry: bool = False
    trailer: str = ""  # What follows the closing brace, such as its execution thread.

    @property
    def root(self) -> Instruction:
        return next((each for each in self.instructions if each.is_root), self.instructions[-1])

    def parameters(self) -> list[Instruction]:
        found = (each for each in self.instructions if each.opcode == "parameter")
        return sorted(found, key=lambda each: int(each.literal))

    def __str__(self) -> str:
        body = "".join(f"  {each}\n" for each in self.instructions)
        return f"{'ENTRY ' * self.is_entry}%{self.name} {{\n{body}}}{self.trailer}\n"


@dataclasses.dataclass
class Module:
    name: str
    attributes: dict[str, str]
    computations: list[Computation]  # Each after those that it calls.
    source_tables: str = ""  # FileNames, StackFrames and so on, to which metadata points.

    @property
    def entry(self) -> Computation:
        return next((each for each in self.computations if each.is_entry), self.computations[-1])

    def instructions(self) -> Iterator[Instruction]:
        return (each for computation in self.computations for each in computation.instructions)

    def __str__(self) -> str:
        header = _with_attributes(f"HloModule {self.name}", self.attributes) + "\n"
        tables = [self.source_tables + "\n"] if self.source_tables else []
        return "\n".join([header, *tables, *map(str, self.computations)])


def parse(text: str) -> Module:
    """The first module in the text."""
    header = _expect(_HEADER.search, text, 0, "'HloModule'")
    (name, *rest), position = _pieces(text, header.end())
    first = _expect(_COMPUTATION.search, text, position, "a computation")
    module = Module(name, _attributes(rest), [], text[position : first.start()].strip())
    following = _HEADER.search(text, position)
    end = following.start() if following else len(text)
    while opening := _COMPUTATION.search(text, position, end):
        computation = Computation(opening[2], [], is_entry=bool(opening[1]))
        position = opening.end()
        while not (computation.instructions and (closing := _END.match(text, position))):
            instruction, position = _instruction(text, position)
            computation.instructions.append(instruction)
        computation.trailer, position = closing[1], closing.end()
        module.computations.append(computation)
    return module


def parse_shape(text: str) -> Shape:
    return _shape(text, 0, MAX_TUPLE_NESTING)[0]


def numbers(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))


def post_order(names: Iterable[str], needs: Callable[[str], list[str]]) -> list[str]:
    """These names and all that they need, each after what it needs."""
    done: dict[str, None] = {}
    entered = set()
    pending = list(names)[::-1]
    while pending:
        if (name := pending[-1]) in entered:
            done[pending.pop()] = None
        else:
            entered.add(name)
            pending += (each for each in reversed(needs(name)) if each not in entered)
    return list(done)


def _instruction(text: str, position: int) -> tuple[Instruction, int]:
    head = _expect(_INSTRUCTION.match, text, position, "an instruction")
    shape, position = _shape(text, head.end(), MAX_TUPLE_NESTING)
    opcode = _expect(_OPCODE.match, text, position, "an opcode")
    (parenthesized, *rest), end = _pieces(text, opcode.end())
    start = head.end() - len(head[0].lstrip())
    instruction = Instruction(head[2], shape, opcode[1], [], "", _attributes(rest), bool(head[1]))
    instruction.text = text[start:end]
    if opcode[1] in ("parameter", "constant"):
        instruction.literal = parenthesized[1:-1]
    elif inside := _COMMENT.sub("", parenthesized[1:-1]).strip():
        # Under some flags a shape comes before each name.
        operands = _pieces(inside, 0)[0]
        instruction.operands = [each.rpartition(" ")[2].removeprefix("%") for each in operands]
    return instruction, end


def _shape(text: str, position: int, depth: int) -> tuple[Shape, int]:
    if text.startswith(("(", "b("), position):
        if not depth:
            raise CompileError(f"a tuple nests deeper than {MAX_TUPLE_NESTING}; flatten it")
        kind = "b" if text[position] == "b" else "tuple"
        elements, position = [], text.index("(", position) + 1
        while not text.startswith(")", position := _expect(_GAP.match, text, position, "").end()):
            element, position = _shape(text, position, depth - 1)
            elements.append(element)
        return Shape(kind, elements=tuple(elements)), position + 1
    array = _expect(_ARRAY.match, text, position, "a shape")
    end = _past_group(text, array.end()) if text.startswith("{", array.end()) else array.end()
    dimensions = tuple(array[2].split(",")) if array[2] else ()
    return Shape(array[1], dimensions, text[array.end() : end]), end


def _pieces(text: str, position: int) -> tuple[list[str], int]:
    """The text up to the end of the line, cut at commas; neither counts inside brackets."""
    pieces, start = [], position
    while (found := _OUTSIDE.search(text, position)) and found[0] != "\n":
        position = _past_group(text, found.start()) if found[0] in "([{" else found.end()
        if found[0] == ",":
            pieces.append(text[start : found.start()].strip())
            start = position
    end = found.start() if found else len(text)
    return [*pieces, text[start:end].strip()], end


def _past_group(text: str, position: int) -> int:
    depth = 0
    for found in _INSIDE.finditer(text, position):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if not depth:
            return found.end()
    raise _unreadable(text, position, "a closing bracket")


def _attributes(pieces: list[str]) -> dict[str, str]:
    return {key: value for key, _, value in (each.partition("=") for each in pieces)}


def _with_attributes(head: str, attributes: dict[str, str]) -> str:
    return ", ".join([head, *(f"{k}={v}" if v else k for k, v in attributes.items())])


def _expect(
    look: Callable[[str, int], re.Match[str] | None], text: str, position: int, what: str
) -> re.Match[str]:
    if found := look(text, position):
        return found
    raise _unreadable(text, position, what)


def _unreadable(text: str, position: int, what: str) -> CompileError:
    line = text.count("\n", 0, position) + 1
    return CompileError(
        f"line {line} of XLA's HLO text should have {what} at {text[position : position + 60]!r}; "
        "use a stage that prints a module"
    )
