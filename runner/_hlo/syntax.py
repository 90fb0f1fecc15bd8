"""HLO text before and after XLA's parser: what it would misread, and what its errors mean."""

import io
import itertools
import re
from collections.abc import Callable, Iterable

from .._base.errors import CompileError
from .._base.section import SEPARATOR, Section, line_at
from .lexing import MAX_NESTING

COMMENT_OR_STRING = re.compile(r'//.*|/\*[\s\S]*?(?:\*/|\Z)|"(?:[^"\\]++|\\.)*+"?')
_LAYOUT_DETAILS = re.compile(r"\]\{[\d,]*(:[^{}\n]*)\}")
_ELIDED = r"constant\(\s*(?:\((?:(?!constant\()[^=])*?)?\{\s*\.\.\.\s*\}"  # Or a part of a tuple.
_WIDEST = 120  # Of the part of a line that an error quotes.

_OLD_OPCODES = {
    "equal-to": "compare(...), direction=EQ",
    "not-equal-to": "compare(...), direction=NE",
    "less-than": "compare(...), direction=LT",
    "less-than-or-equal-to": "compare(...), direction=LE",
    "greater-than": "compare(...), direction=GT",
    "greater-than-or-equal-to": "compare(...), direction=GE",
    "cross-replica-sum": "all-reduce",
    "generate-token": "after-all",
    "tuple-select": "a select of each element",
}


def review(section: Section, warn: Callable[[str], None]) -> bytes:
    """The text for XLA's parser, with everything in its place. Refuses what XLA would misread."""
    text = section.data.decode()
    code = _code(text)

    def at(position: int) -> str:
        return section.locate(line_at(code, position))

    if not code.strip():
        raise CompileError(f"{section.locate()}: there is no HLO here; add a module")
    headers = list(re.finditer(r"(?m)^[ \t]*HloModule\s", code))
    if len(headers) > 1:
        raise CompileError(
            f"{at(headers[1].start())}: a second module starts here; "
            f"separate modules with '{SEPARATOR}' and pass --split-input-file"
        )
    refuse_pasting_faults(section, code)
    refuse_deep_nesting(section, code)
    # XLA reads such text as one instruction and marks it scheduled, so no pass would run.
    if not re.match(r"\s*(HloModule\s|ENTRY\s|%?[\w.-]+\s*\{)", code):
        fix = "put bare instructions in 'ENTRY main { }'"
        if module := re.search(r"HloModule\s", code):
            line = section.first_line + line_at(code, module.start()) - 1
            fix = f"remove what stands before 'HloModule' on line {line}"
        elif re.match(r"\s*%?[\w.-]+\s*\(", code):
            fix = "add a first line such as 'HloModule m'"
        raise CompileError(
            f"{at(len(code) - len(code.lstrip()))}: an HLO module starts with 'HloModule' or a "
            f"computation; {fix}"
        )
    if elided := re.search(_ELIDED, code):
        warn(
            f"{at(elided.start())}: this constant's values were left out, so XLA invents some; "
            "dump with --xla_dump_large_constants to keep them"
        )
    # Instructions are often copied without the table of frames, and compile the same without it.
    frames = len(re.findall(r"\{\s*file_location_id=", code))
    cited = re.finditer(r"stack_frame_id=(?<!\wstack_frame_id=)(\d{1,18})\b", code)
    blanked = _blank(text, (each.span() for each in cited if int(each[1]) > frames))
    return section.data if blanked is text else blanked.encode()


def states_entry_layout(section: Section) -> bool:
    pattern = rf"{COMMENT_OR_STRING.pattern}|(entry_computation_layout\s*=\s*\{{)"
    return any(each[1] for each in re.finditer(pattern, section.data.decode()))


def refuse_pasting_faults(section: Section, code: str | None = None) -> None:
    """What copying from a page or from a quoted string does to text of either language."""
    code = _code(section.data.decode()) if code is None else code
    if not code.isascii() and (odd := re.search(r"[^\0-\x7f]", code)):
        import unicodedata

        name = unicodedata.name(odd[0], "character").lower()
        raise CompileError(
            f"{section.locate(line_at(code, odd.start()))}: this line has a {name} "
            f"(U+{ord(odd[0]):04X}), as text copied from a web page may; retype it in ASCII"
        )
    if "\\n" in code:
        raise CompileError(
            f"{section.locate()}: line ends are written as \\n, as in a quoted string; "
            "print the string and save that"
        )


def refuse_deep_nesting(section: Section, code: str | None = None) -> None:
    """MLIR's parser, and XLA's in older releases, would overflow the stack."""
    code = _code(section.data.decode()) if code is None else code
    opening, closing = b"([{", b")]}"
    if section.format == "stablehlo":
        code, opening, closing = code.replace("->", "  "), b"([{<", b")]}>"
    # Each bracket becomes a step of 1 or -1, in bulk: a dump has millions.
    steps = bytes.maketrans(opening + closing, b"\x01" * len(opening) + b"\xff" * len(closing))
    others = bytes(set(range(256)) - set(opening + closing))
    depths = itertools.accumulate(memoryview(code.encode().translate(steps, others)).cast("b"))
    for index in itertools.compress(itertools.count(), map(MAX_NESTING.__lt__, depths)):
        brackets = re.finditer(f"[{re.escape((opening + closing).decode())}]", code)
        position = next(itertools.islice(brackets, index, None)).start()
        raise CompileError(
            f"{section.locate(line_at(code, position))}: brackets nest deeper than the limit of "
            f"{MAX_NESTING}; close them, or flatten the module"
        )


def without_tpu_layouts(section: Section, warn: Callable[[str], None]) -> Section:
    """Only TPUs have tiles. Other compilers would carry them along, and size buffers by them."""
    if section.format != "hlo" or b"T(" not in section.data:
        return section
    text = section.data.decode()
    code = _code(text)
    tiled = next((each for each in _LAYOUT_DETAILS.finditer(code) if "T(" in each[1]), None)
    if not tiled:
        return section
    warn(
        f"{section.locate(line_at(text, tiled.start()))}: '{tiled[1]}' is part of a TPU layout, so "
        "the module's tiles and memory spaces are dropped; for a true result, lower the program "
        "for this platform"
    )
    details = (each.span(1) for each in _LAYOUT_DETAILS.finditer(code))
    return section._replace(data=_blank(text, details).encode())


def elided_constants(text: str) -> set[str]:
    """The names of those whose values are left out."""
    return set(re.findall(rf"(?<![\w.-])([\w.-]+) = [^=\n]*{_ELIDED}", _code(text)))


def explain_parse_error(section: Section, message: str, build: str) -> str:
    """The one that tells of XLA's syntax errors. The rest follow from it."""
    # Each is a reason, then the line and a caret.
    errors = re.findall(r"(?ms)^was parsing (\d+):(\d+): error: (.*?)\n[^\n]*\n *\^?$", message)
    telling = [each for each in errors if not each[2].startswith("cannot parse as an instruction")]
    if not errors:
        return f"{section.locate()}: {message}"
    *place, reason = (telling or errors)[0]
    line, column = map(int, place)
    # XLA counts the columns of the first line from 0.
    column += line == 1
    lines = section.data.split(b"\n")
    text = b"".join(lines[line - 1 : line])
    before, after = text[: column - 1], text[column - 1 :]
    if unknown := re.search(r"Unknown opcode: (\S+)", reason):
        reason = f"{build} has no opcode '{unknown[1]}'; check its spelling and its release"
        if new := _OLD_OPCODES.get(unknown[1]):
            reason = f"'{unknown[1]}' is an opcode of old XLA releases; write {new}"
    elif re.search(rb"constant\(\s*$", before) and re.match(rb"\(*\s*[a-z]\w*\[", after):
        reason = "only old XLA releases repeat a literal's shape inside constant(); remove it"
    elif not _code(b"\n".join([after, *lines[line:]]).decode(errors="replace")).strip():
        reason = f"the text ends before the module does ({reason}); is it cut short?"
        lines = section.data.rstrip().split(b"\n")
        line, column = len(lines), len(lines[-1]) + 1
    return point_at(section, line, column, reason)


def point_at(section: Section, line: int, byte: int, reason: str) -> str:
    """A message with its place, its line and a caret. Parsers count columns in bytes."""
    text = b"".join(section.data.split(b"\n", line)[line - 1 : line])
    before, after = (each.decode(errors="replace") for each in (text[: byte - 1], text[byte - 1 :]))
    place = section.locate(line, len(before) + 1)
    if len(before) > _WIDEST * 2 // 3:
        before = "..." + before[-_WIDEST // 2 :]
    if len(before + after) > _WIDEST:
        after = after[: _WIDEST - len(before)] + "..."
    indent = re.sub(r"[^\t]", " ", before)
    return f"{place}: {reason[:1000]}\n{before}{after}\n{indent}^"


def _code(text: str) -> str:
    """`text` with spaces for its comments and strings."""
    return _blank(text, map(re.Match.span, COMMENT_OR_STRING.finditer(text)))


def _blank(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Spaces in place of these spans, so that all else keeps its line and column."""
    blanked, done = io.StringIO(), 0
    for start, end in spans:
        spaces = " " * (end - start)
        if text.find("\n", start, end) >= 0:
            spaces = "\n".join(" " * len(each) for each in text[start:end].split("\n"))
        blanked.write(text[done:start] + spaces)
        done = end
    if not done:
        return text
    blanked.write(text[done:])
    return blanked.getvalue()
