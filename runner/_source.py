"""Turns the bytes that a user brings into the modules to compile."""

import os
import re
from pathlib import PurePath
from typing import Literal, NamedTuple

from ._errors import CompileError, UsageError
from ._executable import is_stamped

Format = Literal["hlo", "pb", "pbtxt", "executable"]

SEPARATOR = "// -----"

# protobuf counts the bytes of a message in 32 bits.
MAX_BYTES = 2**31 - 1

_FORMATS: dict[str, Format] = {
    "hlo": "hlo",
    "txt": "hlo",
    "pb": "pb",
    "pbtxt": "pbtxt",
    "textproto": "pbtxt",
    "txtpb": "pbtxt",
    "executable": "executable",
}

SECTION_END = re.compile(r"(?m)// -----[ \t]*$")
_NEAR_SEPARATOR = re.compile(r"(?m)^[ \t]*//[ \t]*-{3,10}[ \t]*$")
_LOG_PREFIX = re.compile(
    r"""(?mx) ^(?:
        [IWEF]\d{4}\ \d\d:\d\d:\d\d?(?:\d{8,})?\.\d+ [ ]+ \d+        # glog and absl
      | \d{4}-\d\d-\d\d\ \d\d:\d\d:\d\d\.\d+:\ [IWEF] (?:[ ]+ \d+)?  # TensorFlow
    ) [ ]+ [^\s:]+:\d+\] [ ]?"""
)
_FENCE = re.compile(r"(?m)^[ \t]*```\w*[ \t]*$")
_COMMENT_OR_STRING = re.compile(r'//.*|/\*[\s\S]*?(?:\*/|\Z)|"(?:\\.|[^"\\])*+"?')


class Section(NamedTuple):
    """One module of the input."""

    file: str
    format: Format
    data: bytes
    first_line: int = 1
    number: int | None = None  # Counts from 1 in a split file.

    def locate(self, line: int | None = None, column: int | None = None) -> str:
        """How a message names this section, or a place in it, counted in the whole file."""
        if line is not None:
            return f"{self.file}:{self.first_line + line - 1}" + (f":{column}" if column else "")
        if self.number is None:
            return self.file
        return f"{self.file}:{self.first_line}: section {self.number}"


def choose_format(requested: str | None, file: str) -> Format:
    if not requested:
        return _FORMATS.get(PurePath(file).suffix.lstrip(".").lower(), "hlo")
    if requested not in _FORMATS:
        raise UsageError(f"--format={requested} is not known; use hlo, pb or pbtxt")
    return _FORMATS[requested]


def read_file(path: str) -> bytes:
    """The bytes of a file, or of stdin for "-"."""
    name = "<stdin>" if path == "-" else path
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = bytearray()
            size = os.fstat(file.fileno()).st_size
            while max(size, len(data)) <= MAX_BYTES and (chunk := file.read(1 << 20)):
                data += chunk
    except OSError as error:
        raise UsageError(
            f"cannot read {name}: {error.strerror}; give the path of a module"
        ) from None
    if max(size, len(data)) > MAX_BYTES:
        raise UsageError(f"{name} is over the limit of 2 GiB; dump it without large constants")
    return bytes(data)


def sections(data: bytes, file: str, format: Format, split: bool) -> list[Section]:
    if is_stamped(data):
        format = "executable"
    if format in ("pb", "executable"):
        if split:
            raise UsageError(f"{file}: a binary file cannot be split; drop --split-input-file")
        return [Section(file, format, data)]
    text = _clean(data, file)
    if not split:
        if found := SECTION_END.search(text):
            raise CompileError(
                f"{file}:{_line_at(text, found.start())}: '{SEPARATOR}' separates modules; "
                "pass --split-input-file to compile each of them"
            )
        return [Section(file, format, text.encode())]

    for found in _NEAR_SEPARATOR.finditer(text):
        if found[0].strip() != SEPARATOR:
            raise CompileError(
                f"{file}:{_line_at(text, found.start())}: '{found[0].strip()}' is almost a "
                f"separator; write exactly '{SEPARATOR}'"
            )
    parts, line = [], 1
    for number, part in enumerate(SECTION_END.split(text), start=1):
        skipped = int(number > 1)  # The end of the separator's own line.
        parts.append(Section(file, format, part[skipped:].encode(), line + skipped, number))
        line += part.count("\n")
    return parts


def review(section: Section) -> list[str]:
    """Refuse HLO text that XLA would misread or misreport. Returns warnings."""
    code = _COMMENT_OR_STRING.sub(lambda found: "\n" * found[0].count("\n"), section.data.decode())
    if not code.strip():
        raise CompileError(f"{section.locate()}: there is no HLO here; add a module")
    headers = list(re.finditer(r"(?m)^[ \t]*HloModule\s", code))
    if len(headers) > 1:
        raise CompileError(
            f"{section.locate(_line_at(code, headers[1].start()))}: a second module starts here; "
            f"separate modules with '{SEPARATOR}' and pass --split-input-file"
        )
    if (space := code.find("\N{NO-BREAK SPACE}")) >= 0:
        raise CompileError(
            f"{section.locate(_line_at(code, space))}: this line has a no-break space (U+00A0), "
            "as text copied from a web page may; replace it with a plain space"
        )
    if "\\n" in code:
        raise CompileError(
            f"{section.locate()}: line ends are written as \\n, as in a quoted string; "
            "print the string and save that"
        )
    if re.match(r"\s*(#loc|module\s+(@|attributes)|(module\s*\{\s*)?func\.func)", code):
        raise CompileError(
            f"{section.locate()}: this is StableHLO, not HLO; from JAX, save lowered.as_text('hlo')"
        )
    # XLA reads such text as one instruction and marks it scheduled, so no pass would run.
    if not re.match(r"\s*(HloModule\s|ENTRY\s|%?[\w.-]+\s*\{)", code):
        raise CompileError(
            f"{section.locate(_line_at(code, len(code) - len(code.lstrip())))}: an HLO module "
            "starts with 'HloModule' or a computation; put bare instructions in 'ENTRY main { }'"
        )
    if elided := re.search(r"constant\(\s*\{\s*\.\.\.\s*\}\s*\)", code):
        return [
            f"{section.locate(_line_at(code, elided.start()))}: this constant's values were left "
            "out, so XLA invents some; dump with --xla_dump_large_constants to keep them"
        ]
    return []


def explain_parse_error(section: Section, message: str) -> str:
    """XLA's syntax errors, with their places counted in the whole file."""
    place = re.compile(r"(?m)^was parsing (\d+):(\d+): error: ")
    if not (first := place.search(message)):
        return f"{section.locate()}: {message}"
    return place.sub(
        lambda found: f"{section.locate(int(found[1]), int(found[2]))}: ", message[first.start() :]
    )


def _clean(data: bytes, file: str) -> str:
    """The text without what editors, logs and bug reports add. Every line keeps its number."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CompileError(
            f"{file}:{line}: this is not UTF-8 text; save it as UTF-8, "
            "or pass --format=pb for a binary proto; if it is an executable, it is not whole"
        ) from None
    if "\0" in text:
        raise CompileError(
            f"{file}: this holds NUL bytes; save it as UTF-8, or pass --format=pb for a proto"
        )
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _FENCE.sub("", _LOG_PREFIX.sub("", text))


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
