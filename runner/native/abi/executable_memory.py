"""Writes to memory that the loader has protected, in this process alone."""

import ctypes
import itertools
import mmap
import os
import sys

from ..._base import host
from ..._base.errors import SetupError

_READ, _WRITE, _EXECUTE = mmap.PROT_READ, mmap.PROT_WRITE, mmap.PROT_EXEC
_VM_PROT_COPY = 0x10

_POOL_SIZE = 256 * mmap.PAGESIZE
# Half of what a 32-bit distance spans. The other half is for the library's own length.
_NEAR = 1 << 30

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_free_pages: list[int] = []


def place(code: bytes) -> int:
    """The address of a new function."""
    write_code(address := new_page(), code)
    return address


def new_page(near: int | None = None) -> int:
    """A page for `write_code`, from which a 32-bit distance reaches the library around `near`."""

    def fits(page: int) -> bool:
        return near is None or abs(page - near) < _NEAR

    if not any(map(fits, _free_pages)):
        # The kernel's own choice is beside the last mapping, which most often is the library.
        hints = range(near + _NEAR, max(near - _NEAR, 0), -_POOL_SIZE) if near else ()
        for hint in itertools.chain([None], hints):
            pool = _libc.mmap(hint, _POOL_SIZE, _READ, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
            if pool == -1:
                raise MemoryError
            if fits(pool):
                _free_pages.extend(range(pool, pool + _POOL_SIZE, mmap.PAGESIZE))
                break
            _libc.munmap(pool, _POOL_SIZE)
        else:
            raise MemoryError
    _free_pages.remove(page := next(filter(fits, _free_pages)))
    return page


def write_code(address: int, code: bytes) -> None:
    # With the next byte, where a detour resumes: AArch64 must not ask for a landing pad there.
    size = len(code) + 1
    # Other threads may be running the page's other functions, but macOS allows only one of the two.
    _protect(address, size, _READ | _WRITE | (0 if sys.platform == "darwin" else _EXECUTE))
    ctypes.memmove(address, code, len(code))
    _protect(address, size, _READ | _EXECUTE)
    start, end = ctypes.c_void_p(address), ctypes.c_void_p(address + len(code))
    if sys.platform == "darwin":
        _libc.sys_icache_invalidate(start, ctypes.c_size_t(len(code)))
    elif host.MACHINE == "aarch64":
        ctypes.CDLL("libgcc_s.so.1")["__clear_cache"](start, end)


def write_constant(address: int, value: int) -> None:
    """Change a word of read-only data. Its page stays writable, as variables may share it."""
    _protect(address, 8, _READ | _WRITE)
    ctypes.c_uint64.from_address(address).value = value


def _protect(address: int, size: int, access: int) -> None:
    first = address & -mmap.PAGESIZE
    span = ctypes.c_void_p(first), ctypes.c_size_t(address + size - first)
    if sys.platform == "darwin":
        # A library's code may never be written, but a private copy of its page may.
        task = ctypes.c_uint.in_dll(_libc, "mach_task_self_")
        copy = _VM_PROT_COPY if access & _WRITE else 0
        status = _libc.mach_vm_protect(task, *span, False, access | copy)
        reason = status and f"Mach error {status}"
    else:
        reason = _libc.mprotect(*span, access) and os.strerror(ctypes.get_errno())
    if reason:
        raise SetupError(
            f"this system forbids changing loaded code ({reason}), "
            "which hlo-lit needs; run it outside the sandbox or security policy"
        )
