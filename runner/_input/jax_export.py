"""Reads what `jax.export.export(...).serialize()` writes: a FlatBuffer around MLIR bytecode."""

import struct
from typing import NamedTuple

from .._base.errors import CompileError

# Where the vtable of JAX's `Exported` table has these fields. The format never moves one.
_PLATFORMS, _MODULE = 22, 30


class Exported(NamedTuple):
    platforms: tuple[str, ...]
    bytecode: bytes


def is_export(data: bytes) -> bool:
    """The format has no magic number, so this goes by the vtable that it starts with."""
    try:
        table, vtable = _root(data)
        size, table_size = struct.unpack_from("<HH", data, vtable)
    except struct.error:
        return False
    return vtable >= 4 and vtable + size == table < 256 and size > _MODULE and table_size > 0


def read(data: bytes, file: str) -> Exported:
    try:
        start, count = _vector(data, _field(data, _PLATFORMS))
        names = (_bytes(data, start + 4 * index).decode() for index in range(count))
        return Exported(tuple(names), _bytes(data, _field(data, _MODULE)))
    except (struct.error, UnicodeDecodeError):
        raise CompileError(
            f"{file}: this jax.export artifact is cut short or damaged; export it again"
        ) from None


def _root(data: bytes) -> tuple[int, int]:
    (table,) = struct.unpack_from("<I", data)
    return table, table - struct.unpack_from("<i", data, table)[0]


def _field(data: bytes, slot: int) -> int:
    table, vtable = _root(data)
    return table + int(struct.unpack_from("<H", data, vtable + slot)[0])


def _vector(data: bytes, reference: int) -> tuple[int, int]:
    """Where the items start, and their number."""
    at = reference + struct.unpack_from("<I", data, reference)[0]
    return at + 4, struct.unpack_from("<I", data, at)[0]


def _bytes(data: bytes, reference: int) -> bytes:
    start, size = _vector(data, reference)
    return bytes(struct.unpack_from(f"{size}s", data, start)[0])
