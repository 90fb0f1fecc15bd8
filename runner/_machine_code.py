"""Reads the binaries of GPU kernels: NVIDIA's cubins and AMD's code objects."""

import io
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from ._errors import SetupError

_RESERVED_SHARED = 1024
_REGISTER_COUNT = b"\x04\x2f\x08\x00"  # In a cubin's .nv.info: EIATTR_REGCOUNT, of 8 bytes.
# MessagePack's unsigned integers: one byte below 128, or a tag and 1, 2 or 4 bytes.
_UNSIGNED = rb"(?:([\x00-\x7f])|\xcc(.)|\xcd(..)|\xce(....))"


class Resources(NamedTuple):
    """The most that any kernel in a binary uses. A cubin does not record spills."""

    registers: int
    shared_bytes: int
    spill_bytes: int = 0


def resources(binary: bytes, kernel: str | None) -> Resources:
    """With `kernel`, a cubin's shared memory is that kernel's alone."""
    from elftools.elf.elffile import ELFFile

    if not binary.startswith(b"\x7fELF"):
        raise SetupError("this release cannot do that: its executable hides the kernels' binaries")
    elf = ELFFile(io.BytesIO(binary))
    if elf["e_machine"] == "EM_AMDGPU":
        metadata = b"".join(each.data() for each in elf.iter_sections("SHT_NOTE"))
        # As in XLA's own report, spills are the scratch memory of one thread.
        keys = (b".vgpr_count", b".group_segment_fixed_size", b".private_segment_fixed_size")
        return Resources(*(_largest(metadata, key) for key in keys))
    registers, shared = [0], [0]
    # From Hopper on, a kernel's section starts with memory that the system reserves.
    reserved = _RESERVED_SHARED * elf.has_section(".nv.shared.reserved.0")
    for section in elf.iter_sections():
        if re.match(r"\.nv\.shared\.(?!reserved)", section.name):
            if kernel in (None, section.name.removeprefix(".nv.shared.")):
                shared.append(section["sh_size"] - reserved)
        elif section.name == ".nv.info":
            found = re.findall(rb"(?s)%s....(....)" % _REGISTER_COUNT, section.data())
            registers += (int.from_bytes(each, "little") for each in found)
    return Resources(max(registers), max(shared))


def sass(nvdisasm: Path, cubin: bytes) -> bytes:
    """A cubin's instructions, without the padding that lines up nvdisasm's columns."""
    try:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(cubin)
            result = subprocess.run([nvdisasm, "--print-code", file.name], capture_output=True)
    except OSError as error:
        raise SetupError(f"{nvdisasm} does not run ({error}); reinstall its wheel") from None
    if result.returncode:
        complaint = result.stderr.decode(errors="replace").strip()
        fix = "run: pip install --upgrade nvidia-cuda-nvdisasm"
        if "deprecated" in complaint:
            fix = "for this GPU, the last stage is --stage=ptx"
        raise SetupError(f"nvdisasm cannot read what ptxas wrote ({complaint}); {fix}")
    return re.sub(rb"(?m)^ +(/\*\w+\*/) +", rb"  \1 ", result.stdout)


def _largest(metadata: bytes, key: bytes) -> int:
    """The largest value of a key in AMD's kernel metadata, which is MessagePack."""
    encoded = re.escape(bytes([0xA0 + len(key)]) + key)
    values = re.findall(b"(?s)" + encoded + _UNSIGNED, metadata)
    return max((int.from_bytes(b"".join(each), "big") for each in values), default=0)
