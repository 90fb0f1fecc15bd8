"""Checks that pin every line of any output, but not the numbers that the compiler hands out."""

import collections
import re
from collections.abc import Iterator

from .pattern import ANYTHING, Check, Variables, check, regex

_SUFFIX = regex("[._0-9]*")
_START = regex("^ *")
_NUMBER = regex("[0-9]+")
_NAME_CHARACTERS = "[-$.0-9A-Z_a-z]+"

# How lines start that say nothing of the program: comments, and where the code came from.
_REMARK = re.compile(r"\s*(;|//|source_filename|\.(file|loc|ident|version)\b|XLA Label|Operator:)")
_NEW_SCOPE = re.compile(r"define |(\.\w+ +)*\.entry |\s*\.type\s")

_LLVM_NOISE = re.compile(r"(,? ![\w.]+ !\d+)+| +;.*")
_LLVM_TOKEN = re.compile(
    r"(?:%|^(?=\S+:))(?P<value>[-\w.$]+)|(?P<symbol>@(?!llvm\.|__)[-\w.$]+)|[#!](?P<number>\d+)"
)
_OTHER_NOISE = re.compile(r"\s+(//|;;|#\s).*|(?<=[\w)\]])\s+; .+")
_OTHER_TOKEN = re.compile(
    # PTX's registers and the labels of all assembly; then counts, addresses and value ids.
    r"(?P<kind>%(?:[rfp][sdq]?|hh?)|\$L__\w*?|\.L\w*?)(?P<value>\d+(?:_\d+)?)\b"
    r"|(?:(?<=[a-z]<)|(?<=value: <)|(?<=^ <))(?P<number>\d+)|/\*(?P<address>[0-9a-f]+)\*/"
    r"|(?P<symbol>\b[A-Za-z_][-\w.]*)"
)
# A name that XLA may have numbered, as opposed to an opcode or a directive.
_MAY_BE_NUMBERED = re.compile(r"(?:_param_\d+|[._]\d+(?:\.clone[.\d]*)?)$")


def without_numbers(name: str) -> str:
    """A pattern for a name, whatever number XLA gives it to tell it from its like."""
    return re.sub(r"([._]\d+)+(?![a-z])|(?<![._\d])$", "\n", name).replace("\n", _SUFFIX)


def checks(output: str) -> list[Check]:
    is_llvm = bool(re.search(r"(?m)^(define|target triple) ", output))
    # Metadata ends each LLVM module, and the CPU has a module for each kernel.
    parts = re.split(r"(?:\n++!.*)+", output) if is_llvm else [output]
    nothing_more = check("-NOT", f"define {ANYTHING}@" if is_llvm else regex("[!-~]"))
    found: list[Check] = []
    for part in filter(str.strip, parts):
        first, *rest = _part(part.strip("\n").split("\n"), is_llvm)
        # A label fences the checks of a section, but cannot hold a variable.
        kind = "" if found or "[[" in first.pattern else "-LABEL"
        found += [first._replace(kind=kind), *rest, nothing_more]
    return found


def _part(lines: list[str], is_llvm: bool) -> Iterator[Check]:
    noise, token = (_LLVM_NOISE, _LLVM_TOKEN) if is_llvm else (_OTHER_NOISE, _OTHER_TOKEN)
    scopes: list[list[str]] = [[]]
    for line in lines:
        if _NEW_SCOPE.match(line):
            scopes.append([])
        # "This module needs no generated code" is a comment, and all there is to check.
        remark = _REMARK.match(line) if len(lines) > 1 else None
        scopes[-1].append(remark[0] + "\n" if remark else noise.sub("\n", line))
    for scope in scopes:
        yield from _scope(scope, token)


def _scope(lines: list[str], token: re.Pattern[str]) -> Iterator[Check]:
    """Checks for lines whose values may refer to each other. A line end in one stands for noise."""

    def key_of(found: re.Match[str]) -> str:
        return (found.groupdict().get("kind") or "") + found["value"]

    parts = [line.split("\n") for line in lines]
    tokens = (found for each in parts for part in each for found in token.finditer(part))
    counts = collections.Counter(key_of(found) for found in tokens if found["value"])
    variables = Variables()
    defined_here: set[str] = set()

    def replace(found: re.Match[str]) -> str:
        group = found.lastgroup or ""
        if group == "symbol":
            numbered = token is _LLVM_TOKEN or _MAY_BE_NUMBERED.search(found[0])
            return without_numbers(found[0]) if numbered else found[0]
        before = found[0][: found.start(group) - found.start()]
        after = found[0][found.end(group) - found.start() :]
        if group != "value":
            return before + (_NUMBER if group == "number" else regex("[0-9a-f]+")) + after
        key, form = key_of(found), _NAME_CHARACTERS if token is _LLVM_TOKEN else "[0-9_]+"
        # FileCheck can compare only nine variables with their definitions in the same line.
        if counts[key] == 1 or key in defined_here:
            return before + regex(form)
        if key in variables:
            return before + variables.use(key)
        defined_here.add(key)
        return before + variables.define(key, "V", form)

    for each in parts:
        defined_here.clear()
        pattern = ANYTHING.join(token.sub(replace, part) for part in each).lstrip()
        if each == [""]:
            yield Check("-EMPTY", "")
        elif pattern.endswith(ANYTHING) and not _REMARK.match(pattern):
            # What follows the last word must not be more of it.
            yield check("-NEXT", _START + pattern.removesuffix(ANYTHING) + regex("[, ].*|$"))
        else:
            yield check("-NEXT", _START + pattern.rstrip() + regex(" *$"))
