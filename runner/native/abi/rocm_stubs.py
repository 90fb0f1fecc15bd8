"""Libraries that stand in for the ROCm runtime, which the plugin links but a compile never uses.

One library defines every function that the plugin imports, and each of them fails. Each missing
library becomes an empty one that depends on it. The loader searches breadth first, so the system's
C and C++ libraries keep their symbols, and it accepts any symbol version from a library without
versions. The files exist only in this process's memory.
"""

import ctypes
import mmap
import os
import re
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..._base import cache

_ROCM_LIBRARY = re.compile(r"lib(amd|hip|hsa|MIOpen|rccl|roc)")
_GIVES_TEXT = re.compile(r".*(ErrorString|ErrorName|status_string|ncclGetLastError)$")
_FUNCTIONS = "libhlo_lit_no_rocm.so"

# ROCm is published for x86-64 alone.
_FAIL = b"\xb8\x64\0\0\0\xc3"  # mov eax, hipErrorNoDevice; ret
_DESCRIBE = b"\x48\x8d\x05\x01\0\0\0\xc3ROCm is not installed\0"  # lea rax, [the text]; ret

# From the System V ABI, chapters 4 and 5.
_HEADER = struct.Struct("<4s5B7xHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_EXECUTE, _WRITE, _READ = 1, 2, 4
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT = 1, 4, 5, 6, 10, 11
_DT_SONAME = 14
_GLOBAL_FUNCTION = 0x12


def load_for(plugin: Path) -> None:
    """Load stand-ins for the ROCm libraries that `plugin` links. Raises OSError."""
    libraries, functions = cache.remember(plugin, "ROCm imports", lambda: imports(plugin))
    _load(failing_library(_FUNCTIONS, functions))
    for name in libraries:
        _load(shared_object(name, [_FUNCTIONS], {}))


def imports(plugin: Path) -> tuple[list[str], list[str]]:
    """The ROCm libraries that a plugin links, and the symbols that it needs from any library."""
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    with plugin.open("rb") as file:
        dynamic, table = map(ELFFile(file).get_section_by_name, (".dynamic", ".dynsym"))
        assert isinstance(dynamic, DynamicSection) and isinstance(table, SymbolTableSection)
        needed = [vars(tag)["needed"] for tag in dynamic.iter_tags("DT_NEEDED")]
        symbols = {
            each.name
            for each in table.iter_symbols()
            if each["st_shndx"] == "SHN_UNDEF" and each["st_info"]["bind"] == "STB_GLOBAL"
        }
    return list(filter(_ROCM_LIBRARY.match, needed)), sorted(symbols)


def failing_library(name: str, functions: Sequence[str]) -> bytes:
    code = {each: _DESCRIBE if _GIVES_TEXT.match(each) else _FAIL for each in functions}
    return shared_object(name, [], code)


def shared_object(name: str, needed: Sequence[str], functions: Mapping[str, bytes]) -> bytes:
    """An ELF library of position-independent functions: one segment of code, one of data."""
    image = bytearray(_HEADER.size + 4 * _SEGMENT.size)
    strings = bytearray(1)

    def add(data: bytes | bytearray, alignment: int = 8) -> int:
        image.extend(bytes(-len(image) % alignment))
        image.extend(data)
        return len(image) - len(data)

    def intern(text: str) -> int:
        strings.extend(text.encode() + b"\0")
        return len(strings) - len(text.encode()) - 1

    symbols = bytes(_SYMBOL.size) + b"".join(
        _SYMBOL.pack(intern(function), _GLOBAL_FUNCTION, 0, 1, add(code), len(code))
        for function, code in functions.items()
    )
    # One hash bucket, whose chain runs from the last symbol to the first.
    count = len(functions)
    hashes = struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))
    tags = [*((_DT_NEEDED, intern(each)) for each in needed), (_DT_SONAME, intern(name))]
    tags += [
        (_DT_HASH, add(hashes)),
        (_DT_SYMTAB, add(symbols)),
        (_DT_SYMENT, _SYMBOL.size),
        (_DT_STRTAB, add(strings)),
        (_DT_STRSZ, len(strings)),
        (0, 0),
    ]
    # The loader writes to the dynamic section.
    data = add(b"".join(struct.pack("<QQ", *tag) for tag in tags), mmap.PAGESIZE)
    segments = [
        (_PT_LOAD, _READ | _EXECUTE, 0, data),
        (_PT_LOAD, _READ | _WRITE, data, len(image) - data),
        (_PT_DYNAMIC, _READ | _WRITE, data, len(image) - data),
        (_PT_GNU_STACK, _READ | _WRITE, 0, 0),
    ]
    # 64 bits, little-endian, version 1; a shared object for x86-64, with no section headers.
    kind = (b"\x7fELF", 2, 1, 1, 0, 0, 3, 62, 1)
    header = _HEADER.pack(
        *kind, 0, _HEADER.size, 0, 0, _HEADER.size, _SEGMENT.size, len(segments), 0, 0, 0
    ) + b"".join(
        _SEGMENT.pack(role, access, start, start, start, size, size, mmap.PAGESIZE)
        for role, access, start, size in segments
    )
    return header + image[len(header) :]


def _load(image: bytes) -> None:
    # The file stays open: the loader would take a later file with its number for this one.
    descriptor = os.memfd_create("hlo-lit stand-in")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(image)
    ctypes.CDLL(f"/proc/self/fd/{descriptor}")
