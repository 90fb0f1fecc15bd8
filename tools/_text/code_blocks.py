"""Cuts generated code into functions and other definitions, and finds the names in them.

A name counts as one only where the listing defines it, so @llvm.sin never passes for @llvm.cos.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .compare import Block, Name
from .listings import line_of


class Definition(NamedTuple):
    unit: int  # Which of the listing's modules has it.
    name: str  # Empty for what defines no name. In LLVM IR it has its sigil.
    lines: list[str]


_LLVM_NAME = r'"[^"]*"|[-\w.$]+'
_LLVM_TOKEN = re.compile(rf'^({_LLVM_NAME}):|[%@]({_LLVM_NAME})|!(\d+)|"[^"]*"')
_LLVM_DEFINES = re.compile(
    rf"define [^@]*(@(?:{_LLVM_NAME}))|([%@](?:{_LLVM_NAME})|!\d+) = (?!extern)"
)
# The description of an alias scope holds a function's name. The index numbers the modules.
_LLVM_NOISE = re.compile(
    r'^(!\d+ = distinct !\{!\d+(?:, !\d+|, i1 \w+)?), !"[^"]*"(?=\}$)|(!"xla_dylib_index"), i64 \d+'
)

_PTX_DEFINES = re.compile(
    r"(?:\.(?:visible|weak) )?\.(?:(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)"
    r"|(?:global|shared|const|local)\b.*?([\w$]+)\s*[\[=;])"
)
_PTX_TOKEN = re.compile(r'"[^"]*"|(?<![\w$.])(%?[a-zA-Z_$][\w$]*?)(?:_param_\d+)?(?![\w$.])')

_MLIR_STAGES = ("mlir", "ttir", "ttgir")
_MLIR_TOKEN = re.compile(r'"[^"]*"|[%@#]([-\w.$]+)')

_ASM_MODULE = re.compile(
    r"(?m)^(?=\t\.(?:att_syntax|amdgcn_target|target)\b)|(?<!att_syntax\n)^(?=\t\.file\b)"
)
_ASM_FUNCTION = re.compile(
    r'(?ms)^\s*\.type\s+("[^"\n]+"|[^\s,]+),\s*[@%]function(.*?)(?=^\s*\.type|\Z)'
)
_ASM_LABEL = r"\.L(?:[A-Z]+|func_end|func_begin|tmp|_x_)[\d_]+"


def blocks(stage: str, text: str) -> list[Block]:
    if stage in _MLIR_STAGES:
        return [_mlir(*each) for each in mlir_kernels(text).items()]
    if stage.startswith("llvm"):
        found = list(_llvm(list(llvm_definitions(text))))
    else:
        found = list(_ptx(list(ptx_definitions(text))) if stage == "ptx" else _assembly(text))
    # Each module repeats its target and its declarations.
    plain = {tuple(block.lines): block for block in found if not _has_names(block)}
    return [*filter(_has_names, found), *plain.values()]


def by_function(stage: str, text: str) -> dict[str, str]:
    """The code of each function, and then of those that it calls. In assembly, its whole module."""
    if stage in _MLIR_STAGES:
        return mlir_kernels(text)
    if not stage.startswith(("llvm", "ptx")):
        modules = _ASM_MODULE.split(text)
        return {name: each.rstrip() for each in modules for name in _functions_in(each)}
    found = ptx_definitions(text) if stage == "ptx" else llvm_definitions(text)
    functions = {
        (each.unit, each.name.lstrip("@").strip('"')): "\n".join(each.lines)
        for each in found
        if each.name and len(each.lines) > 1
    }
    calls = r"\bcall\b[^;]*?([a-zA-Z_$][\w$]*),\s*\(" if stage == "ptx" else r'@"?([-\w.$]+)"?\('

    def with_callees(unit: int, name: str) -> str:
        names = [name]
        for caller in names:
            called = dict.fromkeys(re.findall(calls, functions[unit, caller]))
            names += [each for each in called if (unit, each) in functions and each not in names]
        return "\n\n".join(functions[unit, each] for each in names)

    return {name: with_callees(unit, name) for unit, name in functions}


def mlir_kernels(text: str) -> dict[str, str]:
    parts = re.split(r"(?m)^// Kernel (.*)\n", text)[1:]
    return {name: body.rstrip() for name, body in zip(parts[::2], parts[1::2], strict=True)}


def _mlir(kernel: str, text: str) -> Block:
    """Values are named in their function, and aliases and functions in their module."""
    defined = {*re.findall(r"(?m)^(#[\w.]+) = ", text), *re.findall(r"(@[-\w.$]+)\(", text)}
    lines, function = [], 0

    def resolve(token: re.Match[str]) -> Name | None:
        if token[0].startswith("%"):
            return f"in {kernel} {function}", token[1]
        if token[0] == f"@{kernel}":
            return "", kernel
        return (f"{kernel}{token[0][0]}", token[1]) if token[0] in defined else None

    # The module is named after its kernel.
    for line in re.sub(r"(?m)^module @\S+", "module", text).split("\n"):
        function += bool(re.match(r" *\w+\.(entry_)?func ", line))
        lines.append(line_of(line, _MLIR_TOKEN, resolve))
    return Block(("", kernel), kernel, lines)


def _has_names(block: Block) -> bool:
    return any(line.names for line in block.lines)


def _uncommented(lines: Iterable[str], comment: str) -> Iterator[str]:
    pattern = re.compile(rf'("[^"]*")|{comment}')
    return filter(None, (pattern.sub(r"\1", each).rstrip() for each in lines))


def llvm_definitions(text: str) -> Iterator[Definition]:
    for unit, module in enumerate(re.split(r"(?m)^; ModuleID.*", text)):
        for found in re.finditer(r"(?m)^define .*\n(?:(?!\}$).*\n)*+\}|^[^;\n].*", module):
            name = _LLVM_DEFINES.match(found[0])
            yield Definition(unit, name[1] or name[2] if name else "", found[0].split("\n"))


def _llvm(found: list[Definition]) -> Iterator[Block]:
    """Attribute groups and plain metadata are only shorthand, so they are written out."""
    shorthand = {}
    for each in found:
        match = re.fullmatch(r"(?:attributes (#\d+)|(!\d+)) = (.*)", each.lines[0])
        if match and not re.search(r"^distinct |![0-9]|@", match[3]):
            shorthand[each.unit, match[1] or match[2]] = _LLVM_NOISE.sub(r"\1\2", match[3])
    defined = {(each.unit, each.name) for each in found}

    def block(number: int, definition: Definition) -> Block:
        unit, name, lines = definition

        def write_out(token: re.Match[str]) -> str:
            return shorthand.get((unit, token[0]), token[0])

        def resolve(token: re.Match[str]) -> Name | None:
            word = token[token.lastindex or 0]
            sigil = "%" if token.lastindex == 1 else token[0][0]
            if (unit, sigil + word) in defined:
                return f"{unit}{sigil}", word
            return (f"in {number}", word) if sigil == "%" and name.startswith("@") else None

        texts = (_LLVM_NOISE.sub(r"\1\2", each) for each in _uncommented(lines, ";.*"))
        texts = (re.sub(r'"[^"]*"|[#!]\d+', write_out, each) for each in texts)
        own = (f"{unit}{name[0]}", name[1:]) if name else None
        return Block(own, name or "module", [line_of(each, _LLVM_TOKEN, resolve) for each in texts])

    for number, each in enumerate(found):
        skipped = each.lines[0].startswith(("source_filename", "attributes #"))
        if not skipped and (each.unit, each.name) not in shorthand:
            yield block(number, each)


def ptx_definitions(text: str) -> Iterator[Definition]:
    unit, depth = 0, 0
    lines: list[str] = []
    for line in text.split("\n"):
        code = "".join(_uncommented([line], "//.*"))
        if not (code or lines):
            continue
        lines.append(line)
        unit += code.startswith(".version")
        bare = re.sub(r'"[^"]*"', "", code)
        depth += bare.count("{") - bare.count("}")
        alone = re.match(r"\s*\.(version|target|address_size|file)\b", code)
        if not depth and (alone or code.endswith((";", "}"))):
            name = _PTX_DEFINES.match(" ".join(lines[:8]).strip())
            # A function that ends in ";" is declared here, and defined further on.
            declared = name and name[1] and code.endswith(";")
            yield Definition(unit, name[1] or name[2] if name and not declared else "", lines)
            lines = []
    if lines:
        yield Definition(unit, "", lines)


def _ptx(found: list[Definition]) -> Iterator[Block]:
    defined = {(each.unit, each.name) for each in found}

    def block(number: int, definition: Definition) -> Block:
        unit, name, lines = definition
        # Such a line says only how high the registers are numbered.
        banks = re.compile(r"\s*\.reg \S+\s+(%[a-z]+)<\d+>;")
        registers = {match[1] for match in map(banks.match, lines) if match}

        inner = (_PTX_DEFINES.match(each.strip()) for each in lines[1:])
        variables = {match[2] for match in inner if match}

        def resolve(token: re.Match[str]) -> Name | None:
            word = token[1]
            if (unit, word) in defined:
                return str(unit), word
            is_register = word[-1].isdigit() and word.rstrip("0123456789") in registers
            local = is_register or word in variables or word.startswith("$L__")
            return (f"in {number}", word) if local else None

        texts = (each for each in _uncommented(lines, "//.*") if not banks.match(each))
        holed = [line_of(each, _PTX_TOKEN, resolve) for each in texts]
        return Block((str(unit), name) if name else None, name or "module", holed)

    return (block(number, each) for number, each in enumerate(found))


def assembly_functions(text: str) -> list[tuple[str, str]]:
    """The name of each as it is written, and its body."""
    return _ASM_FUNCTION.findall(text)


def _functions_in(assembly: str) -> list[str]:
    return [name.strip('"') for name, _ in assembly_functions(assembly)]


def _assembly(text: str) -> Iterator[Block]:
    """A block for each module. Registers are the machine's own here, and so are no names."""

    def block(unit: int, module: str) -> Block:
        functions = _functions_in(module)
        names = "|".join(map(re.escape, sorted(functions, key=len, reverse=True))) or "(?!)"
        # A function may be named as an instruction is, so the first word of a line is passed over.
        tokens = re.compile(
            rf"^\s+[a-z][\w.]*|(?:(?<![\w$%])|(?<=\.L))({_ASM_LABEL}|{names})(?![\w$])"
        )
        unquoted = re.sub(rf'"({names})"', r"\1", module)
        noise = r"^\s*\.(?:file|ident)\b.*|//.*|/\*[0-9a-f]+\*/"
        lines = _uncommented(unquoted.split("\n"), noise)
        holed = [line_of(each, tokens, lambda token: (str(unit), token[1])) for each in lines]
        return Block(None, ", ".join(functions) or "module", holed)

    found = (block(unit, module) for unit, module in enumerate(_ASM_MODULE.split(text)))
    return (each for each in found if each.lines)
