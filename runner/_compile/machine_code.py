"""Reads the binaries of GPU kernels: NVIDIA's cubins and AMD's code objects."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple, cast

from .._base.errors import SetupError

_RESERVED_SHARED = 1024
_REGISTER_COUNT = b"\x04\x2f\x08\x00"  # In a cubin's .nv.info: EIATTR_REGCOUNT, of 8 bytes.
_FRAME_SIZE = b"\x04\x11\x08\x00"  # EIATTR_FRAME_SIZE.


class Resources(NamedTuple):
    """The most that any kernel in a binary uses. A cubin does not record spills."""

    registers: int
    shared_bytes: int
    spill_bytes: int = 0
    has_stack: bool = False  # Of a cubin. With none, nothing can spill.


def resources(binary: bytes, kernel: str | None) -> Resources:
    """With `kernel`, a cubin's shared memory is that kernel's alone."""
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import NoteSection

    if not binary.startswith(b"\x7fELF"):
        raise SetupError("this release cannot do that: its executable hides the kernels' binaries")
    elf = ELFFile(io.BytesIO(binary))
    if elf["e_machine"] == "EM_AMDGPU":
        import msgpack

        sections = cast(Iterator[NoteSection], elf.iter_sections("SHT_NOTE"))
        notes = (note for each in sections for note in each.iter_notes())
        metadata = (
            msgpack.unpackb(each["n_descdata"]) for each in notes if each["n_name"] == "AMDGPU"
        )
        kernels = [kernel for each in metadata for kernel in each["amdhsa.kernels"]]
        # As in XLA's own report, spills are the scratch memory of one thread.
        keys = (".vgpr_count", ".group_segment_fixed_size", ".private_segment_fixed_size")
        vector, shared_bytes, scratch = (max((e[key] for e in kernels), default=0) for key in keys)
        return Resources(vector, shared_bytes, scratch)
    registers, shared, has_stack = [0], [0], False
    # From Hopper on, a kernel's section starts with memory that the system reserves.
    reserved = _RESERVED_SHARED if elf.has_section(".nv.shared.reserved.0") else 0
    for section in elf.iter_sections():
        if re.match(r"\.nv\.shared\.(?!reserved)", section.name):
            if kernel in (None, section.name.removeprefix(".nv.shared.")):
                shared.append(section["sh_size"] - reserved)
        elif section.name == ".nv.info":
            found = re.findall(rb"(?s)%s....(....)" % _REGISTER_COUNT, section.data())
            registers += (int.from_bytes(each, "little") for each in found)
            frames = re.findall(rb"(?s)%s....(....)" % _FRAME_SIZE, section.data())
            has_stack = any(map(any, frames))
    return Resources(max(registers), max(shared), 0, has_stack)
