"""Turns the bytes that a user brings into the modules to compile."""

import codecs
import re
from pathlib import PurePath

from .._base.errors import CompileError, UsageError
from .._base.section import SEPARATOR, Format, Section, line_at
from .jax_export import is_export
from .saved_executable import is_stamped

MLIR_MAGIC = b"ML\xefR"

# protobuf counts the bytes of a message in 32 bits.
MAX_BYTES = 2**31 - 1

_FORMATS: dict[str, Format] = {
    "hlo": "hlo",
    "txt": "hlo",
    "pb": "pb",
    "pbtxt": "pbtxt",
    "textproto": "pbtxt",
    "txtpb": "pbtxt",
    "stablehlo": "stablehlo",
    "mhlo": "stablehlo",
    "mlir": "stablehlo",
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
_MAY_START_A_LOG_LINE = re.compile(r"\n[IWEF\d]\d{3}")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_FENCE = re.compile(r"(?m)^[ \t]*+(?:`{3,}+|~{3,}+)[ \t]*+[-+\w]*+[ \t]*+$")
_BLANK = r"(?:\s|//[^\n]*+)*+"
_HLO = re.compile(rf"{_BLANK}(HloModule|ENTRY)\s")
_NOTHING = re.compile(_BLANK)
_MLIR = re.compile(
    rf"""(?x) {_BLANK} (?: module \s* \{{ {_BLANK} )? (?:
        [#!][\w.]+ \s* = | module \s+ (?: @ | attributes \s* \{{ )
      | (?: func\.func | sdy\.mesh ) \s | "(?: builtin\.module | func\.func )"
    )"""
)


def unpacked(data: bytes, name: str) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    import gzip
    import io
    import zlib

    try:
        with gzip.open(io.BytesIO(data)) as file:
            # Measured first, so that a file past the limit costs no memory.
            if file.seek(MAX_BYTES + 1) > MAX_BYTES:
                raise too_large(name)
            file.seek(0)
            return file.read()
    except (EOFError, OSError, zlib.error) as error:
        raise CompileError(f"{name} is not a whole gzip file ({error}); copy it again") from None


def too_large(name: str) -> UsageError:
    return UsageError(f"{name} is over the limit of 2 GiB; dump it without large constants")


def sections(
    data: bytes, file: str, chosen: str | None = None, split: bool = False
) -> list[Section]:
    """The content tells the format. Failing that, `chosen` does, or the file's name."""
    if chosen and chosen not in _FORMATS:
        raise UsageError(f"--format={chosen} is not known; use hlo, stablehlo, mhlo, pb or pbtxt")
    suffix = PurePath(file.lower().removesuffix(".gz")).suffix
    format = _FORMATS.get(chosen or suffix.lstrip("."), "hlo")
    data = unpacked(data, file)
    if binary := _binary_format(data, format):
        if split:
            raise UsageError(f"{file}: a binary file cannot be split; drop --split-input-file")
        return [Section(file, binary, data)]
    decoded = _decoded(data, file)
    text = _clean(decoded)
    if not split:
        if found := SECTION_END.search(text):
            raise CompileError(
                f"{file}:{line_at(text, found.start())}: '{SEPARATOR}' separates modules; "
                "pass --split-input-file to compile each of them"
            )
        is_same = text is decoded and not data.startswith(codecs.BOM_UTF8)
        return [Section(file, _text_format(text, format), data if is_same else text.encode())]

    for found in _NEAR_SEPARATOR.finditer(text):
        if found[0].strip() != SEPARATOR:
            raise CompileError(
                f"{file}:{line_at(text, found.start())}: '{found[0].strip()}' is almost a "
                f"separator; write exactly '{SEPARATOR}'"
            )
    parts, line = [], 1
    for number, part in enumerate(SECTION_END.split(text), start=1):
        skipped = int(number > 1)  # The end of the separator's own line.
        own = _text_format(part, format)
        parts.append(Section(file, own, part[skipped:].encode(), line + skipped, number))
        line += part.count("\n")
    return parts


def _binary_format(data: bytes, format: Format) -> Format | None:
    if is_stamped(data):
        return "executable"
    if data.startswith(MLIR_MAGIC):
        return "stablehlo"
    if data.startswith(b"PK\x03\x04") or (data[257:262] == b"ustar" and b"\0" in data[:257]):
        raise UsageError("an archive is read from its file; give its path")
    if is_export(data):
        return "export"
    if format == "pb" and _MLIR.match(data[: 1 << 16].decode("utf-8-sig", errors="replace")):
        return None
    return format if format in ("pb", "executable") else None


def _text_format(text: str, format: Format) -> Format:
    if _MLIR.match(text):
        return "stablehlo"
    is_hlo = format == "stablehlo" and (_HLO.match(text) or _NOTHING.fullmatch(text))
    return "hlo" if is_hlo else format


def _decoded(data: bytes, file: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CompileError(
            f"{file}:{line}: this is not UTF-8 text; save it as UTF-8, "
            "or pass --format=pb for a binary proto; if it is an executable, it is not whole"
        ) from None
    if (nul := text.find("\0")) >= 0:
        raise CompileError(
            f"{file}:{line_at(text, nul)}: this holds NUL bytes; remove them and save it as UTF-8, "
            "or pass --format=pb for a proto"
        )
    return text


def _clean(text: str) -> str:
    """The text without what editors, terminals, logs and reports add. Lines keep their numbers.

    A search for one character is many times faster than any other, so one guards most steps.
    """
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if _LOG_PREFIX.match(text) or _MAY_START_A_LOG_LINE.search(text):
        text = _LOG_PREFIX.sub("", text)
    if "`" in text or "~" in text:
        text = _unfenced(text)
    return _graphs_alone(text) if "#" in text else text


def _graphs_alone(text: str) -> str:
    """Of what PyTorch/XLA writes to XLA_SAVE_TENSORS_FILE, only the graphs, each a section."""
    if "## BEGIN_GRAPH" not in text:
        return text
    lines, inside, graphs = [], False, 0
    for line in text.split("\n"):
        if line.strip() in ("## BEGIN_GRAPH", "## END_GRAPH"):
            inside = "BEGIN" in line
            graphs += inside
            lines.append(SEPARATOR if inside and graphs > 1 else "")
        else:
            # Newer releases put the graph's hash between it and the end marker.
            lines.append(line if inside and not line.startswith("Graph Hash:") else "")
    return "\n".join(lines) if graphs else text


def _unfenced(text: str) -> str:
    """Of Markdown with a module in a fenced block, only such blocks."""
    if "```" not in text and "~~~" not in text:
        return text
    parts = _FENCE.split(text)
    is_module = [bool(_HLO.match(each) or _MLIR.match(each)) for each in parts]
    if any(is_module[::2]) or not any(is_module[1::2]):
        return "".join(parts)
    return "".join(
        part if keep else re.sub(rf"(?m)^(?!{SEPARATOR}$).+", "", part)
        for part, keep in zip(parts, is_module, strict=True)
    )
