"""Finds our symbols in a library's symbol table."""

import mmap
import re
import struct
from pathlib import Path

from .. import _cache
from .._errors import SetupError
from .patterns import FAMILIES, OLDER, PATTERNS

_OLDER = "older "
_HEAD = 8  # Every pattern starts with at least this many literal characters.
_ELF64_SYMBOL = struct.Struct("<I2xHQQ")  # Name offset, section, address, size.

Table = dict[str, tuple[int, int]]


def table(library: Path) -> Table:
    """The address and size of each symbol that `library` has, by our name for it."""
    question = f"symbols {PATTERNS} {OLDER} {FAMILIES}"
    return _cache.remember(library, question, lambda: _scan(library))


def _scan(library: Path) -> Table:
    patterns: list[tuple[str | None, str]] = [
        *PATTERNS.items(),
        *((_OLDER + key, pattern) for key, pattern in OLDER.items()),
        *((None, each) for each in FAMILIES),
    ]
    prefixes = tuple(re.split(r"\W", pattern)[0].encode() for _, pattern in patterns)
    heads = {prefix[:_HEAD] for prefix in prefixes}
    entries, names = _symbol_sections(library)

    found: Table = {}
    ambiguous = set()
    # pyelftools needs half a minute for 700,000 symbols, so the two sections are read directly.
    for start, section, address, size in _ELF64_SYMBOL.iter_unpack(entries):
        if section and names[start : start + _HEAD] in heads and names.startswith(prefixes, start):
            name = names[start : names.index(b"\0", start)]
            for (key, pattern), prefix in zip(patterns, prefixes, strict=True):
                if name.startswith(prefix) and re.fullmatch(pattern, name.decode()):
                    key = key or name.decode()
                    if found.setdefault(key, (address, size))[0] != address:
                        ambiguous.add(key)
    # Between two overloads we cannot know which to call.
    table = {key: place for key, place in found.items() if key not in ambiguous}
    for key in OLDER:
        if (place := table.pop(_OLDER + key, None)) and key not in found:
            table[key] = place
    return table


def _symbol_sections(library: Path) -> tuple[bytes, bytes]:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            elf = ELFFile(file)
            sections = [elf.get_section_by_name(name) for name in (".symtab", ".strtab")]
            spans = [(each["sh_offset"], each["sh_size"]) for each in sections if each is not None]
            entries, names = (image[start : start + size] for start, size in spans)
    except (OSError, ValueError, ELFError) as error:
        raise SetupError(
            f"{library} is damaged or has no symbol table ({error}); reinstall its wheel"
        ) from None
    return entries, names
