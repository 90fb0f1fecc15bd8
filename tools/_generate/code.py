"""Checks for generated code at the default level: each function's signature, and what it does.

What a function does is the set of kinds of instruction that touch its data. Their order, their
number and the arithmetic of addresses change with every release, and say little.
"""

import re
from collections.abc import Iterable, Iterator

from .._text import code_blocks
from .lines import without_numbers
from .pattern import ANYTHING, LINE_END, LINE_START, Check, check, regex

_SPACE, _WORD_END = regex(" "), regex("[ ,;]|$")

_LLVM_HEAD = re.compile(r'define (.*?)@("?)([^"(]+)"?(\(.*)\{')
_LLVM_TYPE = r"<(?:vscale x )?\d+ x [\w ()]+>|(?:i\d+|half|bfloat|float|double|ptr)\b"
_LLVM_VALUE = re.compile(r'%(?:[-\w.$]+|"[^"]*")')
_LLVM_INSTRUCTION = re.compile(r"(?m)^ +(?:(%\S+) = )?(?:(?:tail|musttail) )?(\w+) (.*)")
_FAST_MATH = "(?:(?:fast|nnan|ninf|nsz|arcp|contract|afn|reassoc) )*"
_FLOAT_ARITHMETIC = ("fadd", "fsub", "fmul", "fdiv", "frem", "fneg", "fcmp")
_INTEGER_ARITHMETIC = re.compile(r"add|sub|mul|[su](div|rem)|shl|[la]shr|and|x?or|icmp")
_CONVERSIONS = re.compile(r"fp(ext|trunc|to[su]i)|[su]itofp|[sz]ext|trunc")
_BOOKKEEPING = re.compile(r"llvm\.(assume|lifetime|dbg|experimental\.noalias|nvvm\.read)|\.id\.")

_PTX_HEAD = re.compile(r"(?m)(?:\.\w+ +)*\.(entry|func) +(?:\([^)]*\) *)?([\w$]+)([^{;]*)^\{")
_PTX_REGISTER = re.compile(r"%\w+")
_PTX_INSTRUCTION = re.compile(r"(?m)^\s*(?:@!?%?\w+ +)?([a-z][\w.:]*)\s+([^;\n]*)")
_PTX_EFFECTS = re.compile(r"(ld|st)\.(?!param)|atom|red|bar|shfl|cp\.|w?g?mma|[ls][dt]mat|tcgen")

_MNEMONIC = re.compile(r"(?m)^[ \t]+(?:/\*\w+\*/ +)?(?:@!?\w+ +)?([A-Za-z][\w.]*)(?=[ \t;]|$)")
# Scalar moves, jumps and address arithmetic on x86, AArch64, AMD's GPUs and NVIDIA's.
_HOUSEKEEPING = re.compile(
    r"(push|pop|lea|mov|movabs|mov[sz][bwl]|add|sub|inc|dec|cmp|test|and|x?or|sh[lr]|sar)[bwlq]?"
    r"|j\w+|retq?|nop\w*|vzeroupper|b|b\.\w+|[ct]bn?z|adrp?|ls[lr]|s_(?!barrier)\w+|v_mov_\w+"
    r"|(U?MOV|S2U?R|U?LDC|U?IMAD|U?IADD3|U?LEA|U?SHF|U?LOP3|BRA|NOP|EXIT|BSSY|BSYNC)(\.\S+)?"
)

_MLIR_OPERATION = re.compile(r'(?m)^ +(?:%[^=\n]* = )?"?([a-z_]\w*\.[\w.]+)"?(.*)')
_MLIR_HOUSEKEEPING = re.compile(
    r"\w+\.(constant|func|entry_func|return|yield|apply_indexing|index_cast\w*|\w+_id|splat)"
    r"|tt\.(addptr|make_range|expand_dims|broadcast|reduce\.return)|xla\.pure_call"
)
_MLIR_FLOAT = re.compile(r"(?<![a-z])(?:bf16|f16|f32|f64|f[468]E\w+)\b|(?<=x)b?f\d\w*")


def checks(output: str) -> list[Check]:
    """Nothing, if the output is no code that we know."""
    for kind in (_mlir, _llvm, _ptx, _assembly):
        if found := list(kind(output)):
            return found
    return []


def _functions(
    definitions: Iterable[code_blocks.Definition], head: re.Pattern[str]
) -> list[tuple[re.Match[str], str]]:
    """Those that start with such a head, each with its body."""
    heads = (head.match("\n".join(each.lines)) for each in definitions)
    return [(each, each.string[each.end() :]) for each in heads if each]


def _mlir(output: str) -> Iterator[Check]:
    for name, body in code_blocks.mlir_kernels(output).items():
        yield check("-LABEL", f"// Kernel {without_numbers(name)}{LINE_END}")
        layouts = re.findall(r"= (#ttg\.\w*(?:mma|mfma)\w*<)", body)
        operations = (_mlir_kind(*each) for each in _MLIR_OPERATION.findall(body))
        yield from _in_any_order([*layouts, *operations])
        yield check("-NOT", "// Kernel")


def _mlir_kind(operation: str, rest: str) -> str | None:
    """With its last type of floats. Arithmetic on nothing but indices is left out."""
    floats = _MLIR_FLOAT.findall(rest.rpartition(" : ")[2] if " : " in rest else "")
    on_indices = re.search(r"\b(index|i32|i64)$|xi(32|64)(, #.*)?>$", rest) and not floats
    if _MLIR_HOUSEKEEPING.fullmatch(operation) or (on_indices and operation.startswith("arith.")):
        return None
    return operation + regex('[ "(]|$') + (ANYTHING + floats[-1] if floats else "")


def _llvm(output: str) -> Iterator[Check]:
    for head, body in _functions(code_blocks.llvm_definitions(output), _LLVM_HEAD):
        before, quote, name, parameters = head.groups()
        kernel = "".join(re.findall(r"\w+_kernel ", before))
        result = "".join(re.findall(r"\b(?:void|ptr|float|i\d+) $", before))
        gap = ANYTHING if kernel and result not in ("", "void ") else ""
        signature = f"{ANYTHING}{kernel}{gap}{result}@{quote}{without_numbers(name)}{quote}"
        yield check("-LABEL", f"{LINE_START}define {signature}(")
        if types := re.findall(rf"(?:^\(|, )({_LLVM_TYPE})[^,]*? %", _flat(parameters)):
            typed = ", ".join(each + regex("[^%]*%[^,]*") for each in types)
            yield check("-SAME", f"{LINE_START}{typed})")
        instructions = _LLVM_INSTRUCTION.findall(body)
        data = _reached(
            (_LLVM_VALUE.findall(name), _LLVM_VALUE.findall(rest), _is_llvm_data(opcode, rest))
            for name, opcode, rest in instructions
        )
        yield from _in_any_order(
            _llvm_kind(opcode, rest, name in data) for name, opcode, rest in instructions
        )
        yield check("", regex("^[}]"))
        # A function that no label names would stand here.
        yield check("-NOT", f"define {ANYTHING}@")


def _flat(parameters: str) -> str:
    """Without the commas in attributes such as range(i32 0, 8)."""
    return "(" + re.sub(r"\([^()]*\)", "", parameters[1:])


def _is_llvm_data(opcode: str, rest: str) -> bool:
    loads = opcode == "load" and not rest.startswith("ptr")
    return loads or (opcode == "call" and "load" in rest.partition("(")[0] + _callee(rest))


def _callee(rest: str) -> str:
    found = re.search(r'@("[^"]*"|[-\w.$]+)\(', rest)
    return found[1] if found else ""


def _llvm_kind(opcode: str, rest: str, on_data: bool) -> str | None:
    type_ = re.search(_LLVM_TYPE, rest)
    if opcode == "call":
        callee = _callee(rest)
        # An intrinsic's numbers are its types.
        name = callee if callee.startswith(("llvm.", "__")) else without_numbers(callee)
        return f"call {ANYTHING}@{name}(" if callee and not _BOOKKEEPING.search(callee) else None
    if opcode in ("atomicrmw", "cmpxchg", "fence"):
        return f"{opcode} {rest.split()[0] if opcode == 'atomicrmw' else ''}"
    if not type_ or "ptr" in type_[0]:
        return None
    head = f"{opcode} {rest[: type_.end()]}"
    if opcode in ("load", "store") and type_.start() == 0:
        space = re.search(r", ptr addrspace\(\d+\)", rest)
        gap = f" {ANYTHING}" if opcode == "store" else ""
        return head + (gap + space[0] if space else _WORD_END)
    if opcode in _FLOAT_ARITHMETIC and re.fullmatch(rf"{_FAST_MATH}(\w+ )?", rest[: type_.start()]):
        return f"= {head}"
    if on_data and _INTEGER_ARITHMETIC.fullmatch(opcode):
        # nuw, nsw and their like are only what LLVM could prove.
        predicate = rest[: type_.start()].split()[-1] + " " if opcode == "icmp" else ""
        return f"= {opcode} {regex('[a-z ]*')}{predicate}{type_[0]}{_SPACE}"
    target = re.search(rf" to ({_LLVM_TYPE})", rest)
    if target and _CONVERSIONS.fullmatch(opcode) and (on_data or "fp" in opcode):
        return f"= {opcode} {regex('[a-z ]*')}{type_[0]} {ANYTHING} to {target[1]}{_WORD_END}"
    return None


def _ptx(output: str) -> Iterator[Check]:
    functions = _functions(code_blocks.ptx_definitions(output), _PTX_HEAD)
    if functions and (target := re.search(r"(?m)^\.target .*", output)):
        yield check("", target[0] + LINE_END)
    for head, body in functions:
        kind, name, signature = head.groups()
        gap = " " if kind == "entry" else f" {ANYTHING}"
        yield check("-LABEL", f".{kind}{gap}{without_numbers(name)}{regex('[(]|$')}")
        if kind == "entry":
            for type_ in re.findall(r"\.param \.\w+", signature):
                yield check("-NEXT", type_)
            if ".param" in signature:
                yield check("-NEXT", ")")
        for threads in re.findall(r"\.(?:req|max)ntid .*", signature):
            yield check("", threads + LINE_END)
        instructions = [
            (opcode, *_results_and_operands(rest))
            for opcode, rest in _PTX_INSTRUCTION.findall(body)
        ]
        data = _reached(
            (results, operands, bool(re.match(r"ld(\.(?!param)|matrix)", opcode)))
            for opcode, results, operands in instructions
        )
        yield from _in_any_order(
            f"{_SPACE}{opcode}{_WORD_END}"
            for opcode, results, _ in instructions
            if _PTX_EFFECTS.match(opcode)
            or (data & {*results} and not re.match(r"mov|cvta|ld\.param", opcode))
            or re.match(r"(?!mov|\w+\.param).*\.b?f(16|32|64)", opcode)
        )
        yield check("-NOT", ".entry")


def _results_and_operands(rest: str) -> tuple[list[str], list[str]]:
    if rest.startswith("["):
        return [], []
    result, _, operands = rest.partition("}" if rest.startswith("{") else ",")
    return _PTX_REGISTER.findall(result), _PTX_REGISTER.findall(operands)


def _assembly(output: str) -> Iterator[Check]:
    for name, body in code_blocks.assembly_functions(output):
        yield check("-LABEL", f".type {without_numbers(name)},{regex(' *[@%]')}function")
        yield from _in_any_order(
            f"{_SPACE}{each}{_WORD_END}"
            for each in _MNEMONIC.findall(body)
            if not _HOUSEKEEPING.fullmatch(each)
        )


def _reached(instructions: Iterable[tuple[list[str], list[str], bool]]) -> set[str]:
    """The values that depend on data, from each instruction's results, operands and if it loads."""
    users: dict[str, list[str]] = {}
    pending = []
    for results, operands, loads in instructions:
        pending += results if loads else []
        for operand in operands:
            users.setdefault(operand, []).extend(results)
    reached = set()
    while pending:
        reached.add(value := pending.pop())
        pending += users.pop(value, [])
    return reached


def _in_any_order(kinds: Iterable[str | None]) -> list[Check]:
    # A pattern that matches more comes later, so that it cannot take another's only match.
    ordered = sorted(set(filter(None, kinds)), key=lambda k: k.replace(_WORD_END, "") + "\uffff")
    return [check("-DAG", kind) for kind in ordered]
