"""Splits PTX into modules, variables, functions and statements. What it cannot read is an error."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from .data_types import TYPES, PtxType
from .errors import UnsupportedPtx

NAME = r"[A-Za-z_$%][\w$]*"

_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_TOP = re.compile(
    r"\s*(?:(?P<line>\.(?:version|target|address_size|file)\b[^\n]*)"
    r"|(?P<head>[^;{}=]*)(?:(?P<body>\{)|(?:=(?P<value>[^;]*))?;))"
)
_BRACE = re.compile(r"[{}]")
_LINKAGE = r"(?P<linkage>(?:\.(?:visible|weak|extern|common)\s+)*)"
_HEADER = re.compile(
    rf"{_LINKAGE}\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>{NAME})"
    r"\s*(?:\((?P<parameters>[^)]*)\))?(?P<directives>[\s\w.,]*)"
)
_VARIABLE = re.compile(
    rf"\s*{_LINKAGE}\.(?P<space>global|const|shared|local|param)\s+(?:\.align\s+(?P<align>\d+)\s+)?"
    r"\.(?P<type>\w+)\s+(?:\.ptr\s*(?:\.(?:global|const)\s*)?(?:\.align\s+\d+\s+)?)?"
    rf"(?P<name>{NAME})\s*(?P<extents>(?:\[\d*\])*)\s*"
)
_STATEMENT = re.compile(rf"\s*([{{}}]|{NAME}\s*:|\.loc\b[^\n]*|[^;]+;)")


class Variable(NamedTuple):
    name: str
    space: str
    type: PtxType
    size: int  # In bytes. It is 0 for dynamic shared memory.
    alignment: int
    is_extern: bool
    initializer: str | None = None


class Function(NamedTuple):
    name: str
    is_entry: bool
    results: list[Variable]
    parameters: list[Variable]
    directives: dict[str, list[int]]
    body: str
    line: int  # Where the body starts.


class TranslationUnit(NamedTuple):
    """From one .version to the next. Each has its own names."""

    functions: dict[str, Function]
    variables: dict[str, Variable]


def read(text: str) -> list[TranslationUnit]:
    text = _COMMENT.sub(_uncommented, text).rstrip()
    units: list[TranslationUnit] = []
    at, counted, line = 0, 0, 1
    while at < len(text):
        found = _TOP.match(text, at)
        start = found.start("line" if found["line"] else "head") if found else at
        line, counted = line + text.count("\n", counted, start), start
        try:
            if found is None:
                raise UnsupportedPtx("cannot read what follows")
            at = _after_block(text, found.end()) if found["body"] else found.end()
            if (found["line"] or "").startswith(".version"):
                units.append(TranslationUnit({}, {}))
            elif not units:
                raise UnsupportedPtx("PTX starts with .version")
            else:
                _declare(units[-1], found, text[found.end() : at - 1], line)
        except UnsupportedPtx as error:
            raise UnsupportedPtx(f"line {line} of the PTX: {error}") from None
    return units


def statements(function: Function) -> Iterator[tuple[int, str]]:
    """Each with its line: a brace, a label with its colon, or what ends in a semicolon."""
    body, at, counted, line = function.body.rstrip(), 0, 0, function.line
    while at < len(body):
        if not (found := _STATEMENT.match(body, at)):
            raise UnsupportedPtx(f"the last statement of {function.name} has no semicolon")
        line, counted = line + body.count("\n", counted, found.start(1)), found.start(1)
        at = found.end()
        yield line, " ".join(found[1].split())


def variable(text: str, initializer: str | None = None) -> Variable:
    found = _VARIABLE.fullmatch(text)
    if not found or found["type"] not in TYPES or found["type"] == "pred":
        raise UnsupportedPtx(f"cannot read the declaration `{' '.join(text.split())[:80]}`")
    kind = TYPES[found["type"]]
    count = math.prod(int(each or 0) for each in re.findall(r"\[(\d*)\]", found["extents"]))
    alignment = int(found["align"] or 0) or kind.bits // 8
    size, is_extern = count * kind.bits // 8, "extern" in found["linkage"]
    return Variable(found["name"], found["space"], kind, size, alignment, is_extern, initializer)


def _uncommented(found: re.Match[str]) -> str:
    """Of strings, only a pragma's plain words are kept. A file's name may hold a semicolon."""
    return found[0] if re.fullmatch(r'"[\w ]*"', found[0]) else "\n" * found[0].count("\n") or " "


def _declare(unit: TranslationUnit, found: re.Match[str], body: str, line: int) -> None:
    if found["line"]:
        if found["line"].split()[:2] == [".address_size", "32"]:
            raise UnsupportedPtx("32-bit addresses are not implemented")
    elif header := _HEADER.fullmatch(found["head"]):
        if found["body"]:
            line += found["head"].count("\n")
            unit.functions[header["name"]] = _function(header, body, line)
    elif not found["head"].startswith((".section", ".pragma")):
        declared = variable(found["head"], found["value"])
        unit.variables[declared.name] = declared


def _function(header: re.Match[str], body: str, line: int) -> Function:
    results, parameters = (
        [variable(each) for each in (header[part] or "").split(",") if each.strip()]
        for part in ("results", "parameters")
    )
    directives = {
        name: [int(each) for each in re.findall(r"\d+", values)]
        for name, values in re.findall(r"\.(\w+)([^.]*)", header["directives"])
    }
    is_entry = header["kind"] == "entry"
    return Function(header["name"], is_entry, results, parameters, directives, body, line)


def _after_block(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    raise UnsupportedPtx("a brace is never closed")
