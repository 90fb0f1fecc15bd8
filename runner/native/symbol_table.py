"""Finds our symbols in a library's symbol table, whether it is ELF or Mach-O."""

import bisect
import itertools
import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from .._base import cache
from .._base.errors import SetupError
from .symbols import FAMILY, SYMBOLS

_ELF64_SYMBOL = struct.Struct("<I2xHQQ")  # Name offset, section, address, size.
_MACH_O_SYMBOL = struct.Struct("<IB3xQ")  # Name offset, type, address.
_N_STAB, _N_TYPE, _N_SECT = 0xE0, 0x0E, 0x0E

QUESTION = f"symbols {[(each.name, each.patterns) for each in SYMBOLS.values()]}"

Table = dict[str, tuple[int, int, int]]  # An address, a size, and which of its patterns matched.
_Symbol = tuple[bytes, int, int]  # Name, address, size.


def table(library: Path) -> Table:
    """The symbols that `library` has, by our names. A family's member is "FAMILY MEMBER"."""
    return cache.remember(library, QUESTION, lambda: _scan(library))


def _scan(library: Path) -> Table:
    # ELF gives a constructor or destructor both of its names. Mach-O may have only the other one.
    patterns = [
        ((index, rank), symbol, spelling)
        for symbol in SYMBOLS.values()
        for index, pattern in enumerate(symbol.patterns)
        for rank, spelling in enumerate(
            dict.fromkeys([pattern, re.sub(r"([CD])2E", r"\g<1>1E", pattern, count=1)])
        )
    ]
    prefixes = tuple(re.split(r"\W", pattern)[0].encode() for *_, pattern in patterns)
    read = _mach_o_symbols if library.suffix == ".dylib" else _elf_symbols

    found: dict[str, dict[tuple[int, int], dict[int, int]]] = {}
    candidates = sorted(read(library, prefixes))
    for (rank, symbol, pattern), prefix in zip(patterns, prefixes, strict=True):
        first, past = (bisect.bisect(candidates, (each,)) for each in (prefix, prefix + b"\xff"))
        # Compiling a pattern takes longer than all its matches, and many are plain names.
        fits = (
            prefix.__eq__ if prefix == pattern.encode() else re.compile(pattern.encode()).fullmatch
        )
        for name, address, size in candidates[first:past]:
            if match := fits(name):
                key = symbol.name
                if symbol.form is FAMILY and isinstance(match, re.Match):
                    found[key] = {rank: {0: 0}}
                    key += f" {match[1].decode()}"
                found.setdefault(key, {}).setdefault(rank, {})[address] = size
    best = {key: min(ranks.items()) for key, ranks in found.items()}
    # Between two overloads we cannot know which to call.
    return {
        key: (*places.popitem(), index)
        for key, ((index, _), places) in best.items()
        if len(places) == 1
    }


def _elf_symbols(library: Path, prefixes: tuple[bytes, ...]) -> Iterator[_Symbol]:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with library.open("rb") as file:
            elf = ELFFile(file)
            sections = [elf.get_section_by_name(name) for name in (".symtab", ".strtab")]
        spans = [(each["sh_offset"], each["sh_size"]) for each in sections if each is not None]
        entries, names = _parts(library, spans)
    except (OSError, ValueError, ELFError) as error:
        raise _damaged(library, error) from None
    # pyelftools needs half a minute for 700,000 symbols, so the two sections are read directly.
    whole = len(entries) - len(entries) % _ELF64_SYMBOL.size
    starts = memoryview(entries)[:whole].cast("I")[:: _ELF64_SYMBOL.size // 4]
    matches = map(_starting_with(prefixes).match, itertools.repeat(names), starts)
    for index in itertools.compress(itertools.count(), matches):
        start, section, address, size = _ELF64_SYMBOL.unpack_from(
            entries, index * _ELF64_SYMBOL.size
        )
        if section:
            yield names[start : names.find(b"\0", start)], address, size


def _mach_o_symbols(library: Path, prefixes: tuple[bytes, ...]) -> Iterator[_Symbol]:
    from macholib.MachO import MachO

    try:
        (header,) = MachO(str(library)).headers
        where = header.getSymbolTableCommand()
        spans = [(where.symoff, where.nsyms * _MACH_O_SYMBOL.size), (where.stroff, where.strsize)]
        entries, names = _parts(library, spans)
        defined = [
            (start + 1, address)  # Past the underscore that starts every name.
            for start, kind, address in _MACH_O_SYMBOL.iter_unpack(entries)
            if kind & (_N_STAB | _N_TYPE) == _N_SECT
        ]
    except (OSError, ValueError, AttributeError, struct.error) as error:
        raise _damaged(library, error) from None
    wanted = _starting_with(prefixes)
    # Mach-O records no sizes, so a symbol reaches to the next.
    addresses = sorted(address for _, address in defined)
    for start, address in defined:
        if wanted.match(names, start):
            end = addresses[min(bisect.bisect(addresses, address), len(addresses) - 1)]
            yield names[start : names.index(b"\0", start)], address, end - address


def _starting_with(prefixes: tuple[bytes, ...]) -> re.Pattern[bytes]:
    """Written as a tree, so that a name is not compared with each prefix in turn."""

    def tree(words: list[bytes]) -> bytes:
        if not words[0]:
            return b""
        groups = itertools.groupby(words, lambda word: word[:1])
        branches = [head + tree([word[1:] for word in each]) for head, each in groups]
        return branches[0] if len(branches) == 1 else b"(?:%s)" % b"|".join(branches)

    return re.compile(tree(sorted(set(prefixes))))


def _parts(library: Path, spans: list[tuple[int, int]]) -> list[bytes]:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        return [image[start : start + size] for start, size in spans]


def _damaged(library: Path, error: Exception) -> SetupError:
    return SetupError(f"{library} is damaged or has no symbol table ({error}); reinstall its wheel")
