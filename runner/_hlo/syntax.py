"""HLO text before and after XLA's parser: what it would misread, and what its errors mean."""

import array
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from .._base.errors import CompileError
from .._base.section import SEPARATOR, Section, line_at
from .lexing import MAX_NESTING

COMMENT_OR_STRING = re.compile(r'//.*|/\*[\s\S]*?(?:\*/|\Z)|"(?:[^"\\]++|\\.)*+"?')
# A dump may have hundreds of megabytes. So it stays bytes, each pattern that searches it starts
# with plain text, and no step of Python is taken for each of its lines.
_CUT = re.compile(f"({COMMENT_OR_STRING.pattern})".encode())
_PIECE = 1 << 20
_SPACES = b" " * ord("\n") + b"\n" + b" " * (255 - ord("\n"))
_LAYOUT_DETAILS = re.compile(rb"\]\{[\d,]*(:[^{}\n]*)\}")
_ELIDED = rb"constant\(\s*(?:\((?:(?!constant\()[^=])*?)?\{\s*\.\.\.\s*\}"  # Or a part of a tuple.
_FRAME_ID = rb"stack_frame_id=(?<!\wstack_frame_id=)(\d{1,18})\b"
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
    ends = _reviewed(section, warn)
    return _blank(section.data, zip(ends[::2], ends[1::2], strict=True)) if ends else section.data


def _reviewed(section: Section, warn: Callable[[str], None]) -> "array.array[int]":
    """The start and the end of each part to leave out. Its copy of the text ends with it."""
    code = _code(section.data)

    def at(position: int) -> str:
        return section.locate(line_at(code, position))

    if not (start := re.search(rb"\S", code)):
        raise CompileError(f"{section.locate()}: there is no HLO here; add a module")
    named = [each.start() for each in re.finditer(rb"HloModule\s", code)]
    headers = [e for e in named if not code[code.rfind(b"\n", 0, e) + 1 : e].strip(b" \t")]
    if len(headers) > 1:
        raise CompileError(
            f"{at(headers[1])}: a second module starts here; "
            f"separate modules with '{SEPARATOR}' and pass --split-input-file"
        )
    refuse_pasting_faults(section, code)
    refuse_deep_nesting(section, code)
    # XLA reads such text as one instruction and marks it scheduled, so no pass would run.
    if not re.match(rb"\s*(HloModule\s|ENTRY\s|%?[\w.-]+\s*\{)", code):
        fix = "put bare instructions in 'ENTRY main { }'"
        if named:
            line = section.first_line + line_at(code, named[0]) - 1
            fix = f"remove what stands before 'HloModule' on line {line}"
        elif re.match(rb"\s*%?[\w.-]+\s*\(", code):
            fix = "add a first line such as 'HloModule m'"
        raise CompileError(
            f"{at(start.start())}: an HLO module starts with 'HloModule' or a computation; {fix}"
        )
    if elided := re.search(_ELIDED, code):
        warn(
            f"{at(elided.start())}: this constant's values were left out, so XLA invents some; "
            "dump with --xla_dump_large_constants to keep them"
        )
    return _dangling_frames(code)


def _dangling_frames(code: bytes) -> "array.array[int]":
    """Instructions are often copied without the table of frames, and compile the same."""
    frames = 0
    if b"file_location_id=" in code:
        frames = len(re.findall(rb"\{\s*file_location_id=", code))
    cited = (each for each in re.finditer(_FRAME_ID, code) if int(each[1]) > frames)
    return array.array("Q", itertools.chain.from_iterable(map(re.Match.span, cited)))


def states_entry_layout(section: Section) -> bool:
    pattern = rb"entry_computation_layout\s*=\s*\{"
    return any(re.search(pattern, each) for each in _pieces_of_code(section.data))


def refuse_pasting_faults(section: Section, code: bytes | None = None) -> None:
    """What copying from a page or from a quoted string does to text of either language."""
    code = _code(section.data) if code is None else code
    if not code.isascii() and (found := re.search(rb"[^\0-\x7f]+", code)):
        import unicodedata

        odd = found[0].decode(errors="replace")[0]
        name = unicodedata.name(odd, "character").lower()
        raise CompileError(
            f"{section.locate(line_at(code, found.start()))}: this line has a {name} "
            f"(U+{ord(odd):04X}), as text copied from a web page may; retype it in ASCII"
        )
    if b"\\" in code and b"\\n" in code:
        raise CompileError(
            f"{section.locate()}: line ends are written as \\n, as in a quoted string; "
            "print the string and save that"
        )


def refuse_deep_nesting(section: Section, code: bytes | None = None) -> None:
    """MLIR's parser, and XLA's in older releases, would overflow the stack."""
    code = _code(section.data) if code is None else code
    opening, closing = b"([{", b")]}"
    if section.format == "stablehlo":
        code, opening, closing = code.replace(b"->", b"  "), b"([{<", b")]}>"
    # Each bracket becomes a step of 1 or -1, in bulk: a dump has millions.
    table = bytes.maketrans(opening + closing, b"\x01" * len(opening) + b"\xff" * len(closing))
    others = bytes(set(range(256)) - set(opening + closing))
    pieces = (code[at : at + _PIECE] for at in range(0, len(code), _PIECE))
    outer = steps = b"".join(each.translate(table, others) for each in pieces)
    # Dropping the innermost pairs lowers the depth by at most one, and a few rounds leave little.
    for _ in range(rounds := 4):
        outer = outer.replace(b"\x01\xff", b"")
    if max(itertools.accumulate(memoryview(outer).cast("b")), default=0) + rounds <= MAX_NESTING:
        return
    depths = itertools.accumulate(memoryview(steps).cast("b"))
    for index in itertools.compress(itertools.count(), map(MAX_NESTING.__lt__, depths)):
        brackets = re.finditer(b"[%s]" % re.escape(opening + closing), code)
        position = next(itertools.islice(brackets, index, None)).start()
        raise CompileError(
            f"{section.locate(line_at(code, position))}: brackets nest deeper than the limit of "
            f"{MAX_NESTING}; close them, or flatten the module"
        )


def without_tpu_layouts(section: Section, warn: Callable[[str], None]) -> Section:
    """Only TPUs have tiles. Other compilers would carry them along, and size buffers by them."""
    if section.format != "hlo" or b"T(" not in section.data:
        return section
    code = _code(section.data)
    tiled = next((each for each in _LAYOUT_DETAILS.finditer(code) if b"T(" in each[1]), None)
    if not tiled:
        return section
    warn(
        f"{section.locate(line_at(code, tiled.start()))}: '{tiled[1].decode()}' is part of a TPU "
        "layout, so the module's tiles and memory spaces are dropped; for a true result, lower the "
        "program for this platform"
    )
    details = (each.span(1) for each in _LAYOUT_DETAILS.finditer(code))
    return section._replace(data=_blank(section.data, details))


def elided_constants(text: str) -> set[str]:
    """The names of those whose values are left out."""
    if not re.search(_ELIDED, code := _code(text.encode(errors="replace"))):
        return set()
    return set(map(bytes.decode, re.findall(rb"(?<![\w.-])([\w.-]+) = [^=\n]*" + _ELIDED, code)))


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
    elif not _code(b"\n".join([after, *lines[line:]])).strip():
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


def _code(text: bytes) -> bytes:
    """`text` with spaces for its comments and strings. All else keeps its line and its place."""
    code = io.BytesIO()  # Unlike a join, it never holds the whole twice.
    code.writelines(_pieces_of_code(text))
    return code.getvalue()


def _pieces_of_code(text: bytes) -> Iterator[bytes]:
    start, size = 0, _PIECE
    while start < len(text):
        end = text.find(b"\n", start + size) + 1 or len(text)
        parts = _CUT.split(text[start:end])
        if end < len(text) and not parts[-1]:
            size = 2 * (end - start)  # The piece ends inside a comment or a string.
            continue
        parts[1::2] = map(bytes.translate, parts[1::2], itertools.repeat(_SPACES))
        yield b"".join(parts)
        start, size = end, _PIECE


def _blank(text: bytes, spans: Iterable[tuple[int, int]]) -> bytes:
    """Spaces in place of these spans, each of which is within a line."""
    blanked = io.BytesIO(text)
    with blanked.getbuffer() as view:
        for start, end in spans:
            view[start:end] = b" " * (end - start)
    return blanked.getvalue()
