"""Makes a kernel one list of statements: names resolved, calls inlined and variables placed."""

import dataclasses
import re
from collections import ChainMap
from collections.abc import Iterable
from typing import Any, NamedTuple

from . import syntax
from .data_types import TYPES
from .errors import UnsupportedPtx
from .syntax import NAME, Function, TranslationUnit, Variable

MAX_STATEMENTS = 1_000_000
MAX_CALL_DEPTH = 64
# Far more than any GPU gives a block or a thread.
MAX_PRIVATE_BYTES = 1 << 20
# Left free around each variable, so that a near miss hits nothing.
_GAP = 64
# Swizzled layouts need it of dynamic shared memory.
_DYNAMIC_ALIGNMENT = 1024

SPECIAL = {f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"}
SPECIAL |= {"%laneid"}

_INSTRUCTION = re.compile(rf"(?:@ ?(!?) ?({NAME}) )?([a-z][\w.:]*) ?(.*?) ?;")
_USED_BYTES = re.compile(r'\.pragma "used_bytes_mask (0x[0-9a-fA-F]+|[0-9]+)" ?;')
_REGISTERS = re.compile(rf"({NAME})(?:<(\d+)>)?")
_OPERAND = re.compile(r" ?(\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,\[{(]+?) ?(?:,(?=.)|$)")
_ADDRESS = re.compile(rf"\[ ?({NAME}|\d\w*) ?(?:\+ ?(-?\w+) ?)?(?:, ?(\{{.*\}}) ?)?\]")


class Register(NamedTuple):
    name: str
    bits: int
    is_negated: bool = False


class Immediate(NamedTuple):
    text: str


@dataclasses.dataclass
class Label:
    """A place in the code, or a list of them for brx."""

    position: int | None = None
    targets: list["Label"] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class PlacedVariable:
    variable: Variable
    space: str  # A function's parameters are "local". A kernel's, and constants, are "global".
    place: int = 0  # An address, or in "global" the variable's number.


class Vector(NamedTuple):
    """In braces, or p|q."""

    parts: list[Any]


class Address(NamedTuple):
    base: Register | Immediate | PlacedVariable
    offset: int
    coordinates: Vector | None


# None is the sink, `_`.
Operand = Register | Immediate | Label | PlacedVariable | Vector | Address | None
Names = ChainMap[str, Register | Label | PlacedVariable]


class Statement(NamedTuple):
    line: int
    text: str
    guard: Register | None
    mnemonic: str
    operands: list[Operand]
    used_bytes: int | None = None  # Of a load that LLVM has widened, a mask of those that count.

    def locate(self) -> str:
        return _locate(self.line, self.text)


class LinkedKernel:
    def __init__(self, unit: TranslationUnit, entry: Function) -> None:
        self.entry, self._unit = entry, unit
        self.statements: list[Statement] = []
        self.placed: dict[str, list[PlacedVariable]] = {"global": [], "shared": [], "local": []}
        self._registers, self._calls = 0, [entry.name]
        self._used_bytes: int | None = None
        self._module_names: dict[str, Any] = {name: Register(name, 32) for name in SPECIAL}
        parameters = {each.name: self._place(each, "global") for each in entry.parameters}
        self._inline(entry, parameters)
        for number, each in enumerate(self.placed["global"]):
            each.place = number
        _lay_out(self.placed["shared"])
        _lay_out(self.placed["local"])

    def _place(self, variable: Variable, space: str) -> PlacedVariable:
        self.placed[space].append(PlacedVariable(variable, space))
        return self.placed[space][-1]

    def _inline(self, function: Function, parameters: dict[str, Any]) -> None:
        body, end = list(syntax.statements(function)), Label()
        labels = _labels_by_block(body)
        names: Names = ChainMap(labels[-1] | parameters, self._module_names)
        last_label = Label()
        for number, (line, text) in enumerate(body):
            try:
                if text == "{":
                    names = names.new_child(labels[number])
                elif text == "}":
                    names = names.parents
                elif text.endswith(":"):
                    last_label = names.maps[0][text[:-1].strip()]  # type: ignore[assignment]
                    if not isinstance(last_label, Label) or last_label.position is not None:
                        raise UnsupportedPtx("the name is declared twice")
                    last_label.position = len(self.statements)
                elif text.startswith(".branchtargets "):
                    last_label.targets = self._operands(text[15:-1], names)
                elif text.startswith("."):
                    self._declare(text, names)
                else:
                    self._instruction(line, text, names, end)
            except UnsupportedPtx as error:
                if str(error).startswith("line "):
                    raise
                raise UnsupportedPtx(f"{_locate(line, text)}: {error}") from None
        end.position = len(self.statements)

    def _declare(self, text: str, names: Names) -> None:
        directive, _, rest = text[:-1].replace(".reg.", ".reg .").partition(" ")
        if directive == ".reg":
            kind, _, declared = rest.partition(" ")
            if kind[1:] not in TYPES:
                raise UnsupportedPtx(f"a register of type {kind} is not implemented")
            for each in declared.split(","):
                self._declare_registers(each.strip(), TYPES[kind[1:]].bits, names.maps[0])
        elif found := _USED_BYTES.fullmatch(text):
            self._used_bytes = int(found[1], 16 if "x" in found[1] else 10)
        elif directive not in (".loc", ".pragma"):
            variable = syntax.variable(text[:-1])
            if variable.space not in ("shared", "local", "param"):
                raise UnsupportedPtx(f"a function's own .{variable.space} is not implemented")
            space = "shared" if variable.space == "shared" else "local"
            names[variable.name] = self._place(variable, space)

    def _declare_registers(self, text: str, bits: int, names: Any) -> None:
        found = _REGISTERS.fullmatch(text)
        if not found or self._registers + int(found[2] or 1) > MAX_STATEMENTS:
            raise UnsupportedPtx(f"cannot declare the registers {text}")
        for suffix in range(int(found[2])) if found[2] else [""]:
            self._registers += 1
            names[f"{found[1]}{suffix}"] = Register(f"{self._registers}", bits)

    def _instruction(self, line: int, text: str, names: Names, end: Label) -> None:
        if not (found := _INSTRUCTION.fullmatch(text)):
            raise UnsupportedPtx("cannot read it")
        if len(self.statements) >= MAX_STATEMENTS:
            raise UnsupportedPtx(f"the kernel has over {MAX_STATEMENTS:,} instructions")
        negation, guard, mnemonic, rest = found.groups()
        condition = self._operand(negation + guard, names) if guard else None
        if condition and not (isinstance(condition, Register) and condition.bits == 1):
            raise UnsupportedPtx(f"{guard} is not a predicate")
        if mnemonic in ("call", "call.uni"):
            after = Label()
            if condition:
                unless = condition._replace(is_negated=not condition.is_negated)
                self.statements.append(Statement(line, text, unless, "bra", [after]))
            self._call(rest, names)
            after.position = len(self.statements)
        elif mnemonic in ("ret", "ret.uni") and len(self._calls) > 1:
            self.statements.append(Statement(line, text, condition, "bra", [end]))
        else:
            operands, used, self._used_bytes = self._operands(rest, names), self._used_bytes, None
            self.statements.append(Statement(line, text, condition, mnemonic, operands, used))

    def _call(self, text: str, names: Names) -> None:
        parts = _split(text)
        name = "".join(each for each in parts if each[0] != "(")
        if not (callee := self._unit.functions.get(name)):
            raise UnsupportedPtx(f"the function {name} has no body")
        if name in self._calls or len(self._calls) > MAX_CALL_DEPTH:
            raise UnsupportedPtx("recursion is not implemented")
        given = [a for each in parts if each != name for a in self._operands(each[1:-1], names)]
        formal = [each.name for each in callee.results + callee.parameters]
        if len(given) != len(formal) or not all(isinstance(a, PlacedVariable) for a in given):
            raise UnsupportedPtx(f"{name} takes {len(formal)} .param variables")
        self._calls.append(name)
        self._inline(callee, dict(zip(formal, given, strict=True)))
        self._calls.pop()

    def _operands(self, text: str, names: Names) -> list[Any]:
        return [self._operand(each, names) for each in _split(text.strip())]

    def _operand(self, text: str, names: Names) -> Any:
        for scope in names.maps:
            if text in scope:
                return scope[text]
        if text == "_":
            return None
        if text[0] in "-0123456789":
            return Immediate(text)
        if text[0] == "{" or "|" in text:
            return Vector(self._operands(text.strip("{}").replace("|", ","), names))
        if text[0] == "!" and text[1:2] not in ("", "!"):
            register = self._operand(text[1:].strip(), names)
            if isinstance(register, Register) and register.bits == 1:
                return register._replace(is_negated=True)
        if (found := _ADDRESS.fullmatch(text)) and re.fullmatch(r"-?\d+|0x\w+", found[2] or "0"):
            base = self._operand(found[1], names)
            coordinates = self._operand(found[3], names) if found[3] else None
            return Address(
                base, int(found[2] or "0", 16 if "x" in (found[2] or "") else 10), coordinates
            )
        if variable := self._unit.variables.get(text):
            space = variable.space if variable.space in ("shared", "local") else "global"
            return self._module_names.setdefault(text, self._place(variable, space))
        raise UnsupportedPtx(f"{text} is neither declared nor implemented")


def _locate(line: int, text: str) -> str:
    return f"line {line} of the PTX, `{text if len(text) < 100 else text[:96] + '...'}`"


def _split(text: str) -> list[str]:
    parts, at = [], 0
    while at < len(text):
        if not (found := _OPERAND.match(text, at)) or not found[1].strip():
            raise UnsupportedPtx("cannot read its operands")
        parts.append(found[1])
        at = found.end()
    return parts


def _labels_by_block(body: Iterable[tuple[int, str]]) -> dict[int, dict[str, Any]]:
    """By the number of the block's brace, since a branch may come before its label."""
    labels: dict[int, dict[str, Any]] = {-1: {}}
    blocks = [-1]
    for number, (line, text) in enumerate(body):
        if text == "{":
            blocks.append(number)
            labels[number] = {}
        elif text == "}" and blocks.pop() < 0:
            raise UnsupportedPtx(f"line {line} of the PTX closes a brace that is not open")
        elif text.endswith(":"):
            labels[blocks[-1]][text[:-1].strip()] = Label()
    return labels


def _lay_out(variables: list[PlacedVariable]) -> None:
    """Dynamic shared memory comes last, and all its names are one address."""
    end = 0
    for each in sorted(variables, key=lambda each: each.variable.size == 0):
        size = each.variable.size
        alignment = each.variable.alignment if size else _DYNAMIC_ALIGNMENT
        each.place = -(-(end + _GAP) // alignment) * alignment
        end = each.place + size if size else end
        if each.place + size > MAX_PRIVATE_BYTES:
            raise UnsupportedPtx(f"{each.variable.name} needs more memory than a GPU has for it")
