"""Sends calls of a function inside the loaded library to Python.

XLA's own hooks are inlined or unlinked in the wheels, and its dump files depend on the user's
dump flags and on thread timing. So we overwrite the first instructions of a few functions, in
this process's memory alone, with a jump.
"""

import contextlib
import ctypes
import mmap
import os
import re
import struct
import traceback
from collections.abc import Callable, Iterator

from .._errors import SetupError
from .library import Library, function_at

# Called with the original function, then the argument words.
Handler = Callable[..., int]

# Six argument registers and eight words of stack: more than any function here takes.
_ARITY = 14
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_uint64, *[ctypes.c_uint64] * _ARITY)

# The instructions that start an x86-64 function and mean the same at any address.
_MOVABLE = re.compile(
    rb"""
      \xf3\x0f\x1e\xfa        # endbr64
    | \x41?[\x50-\x57]        # push
    | [\x48\x49\x4c\x4d]\x89[\xc0-\xff]  # mov between registers
    | \xc5\xf8\x57\xc0        # vxorps xmm0, xmm0, xmm0
    | \xc5\xf8\x11\x07        # vmovups [rdi], xmm0
    | \x48\xc7\x47.....       # mov qword [rdi + disp8], imm32
    | \x48\x83\xec.           # sub rsp, imm8
    | \x48\x81\xec....        # sub rsp, imm32
    """,
    re.VERBOSE | re.DOTALL,
)

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.mprotect.restype = ctypes.c_int


class _Detour:
    """One patched function. The patch stays, since XLA's threads may be inside it at any time."""

    def __init__(self, library: Library, name: str) -> None:
        self._library, self._name = library, name
        self._code = library.contents(name)
        self._resume: Callable[..., int] | None = None
        self._stub = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        self.handlers: list[Handler] = []
        self._callback = _CALLBACK(self._enter)
        jump = _jump_to(ctypes.cast(self._callback, ctypes.c_void_p).value or 0)
        if len(self._code) < len(jump):
            raise SetupError(f"{name} in {library.path} is too short to intercept")
        _write_code(library.address(name), jump)

    def prepare_original(self) -> None:
        """Copy the overwritten instructions to a stub that then continues in the function."""
        if self._resume:
            return
        moved = 0
        while moved < len(_jump_to(0)):
            instruction = _MOVABLE.match(self._code, moved)
            if not instruction:
                raise SetupError(f"{self._name} in {self._library.path} starts in an unknown way")
            moved = instruction.end()
        stub = ctypes.addressof(ctypes.c_char.from_buffer(self._stub))
        _write_code(stub, self._code[:moved] + _jump_to(self._library.address(self._name) + moved))
        self._resume = function_at(stub, _ARITY)

    def _enter(self, *arguments: int) -> int:
        try:
            return self._chain(tuple(self.handlers))(*arguments)
        except BaseException:
            # ctypes would swallow the exception, and XLA would go on with a result never written.
            try:
                traceback.print_exc()
            finally:
                os.abort()

    def _chain(self, handlers: tuple[Handler, ...]) -> Callable[..., int]:
        if handlers:
            return lambda *arguments: handlers[-1](self._chain(handlers[:-1]), *arguments)
        return self._resume or _no_original


_detours: dict[int, _Detour] = {}


@contextlib.contextmanager
def intercept(library: Library, name: str, handler: Handler) -> Iterator[None]:
    """While in the block, calls of `name`, from any thread, go to `handler`."""
    detour = _detour(library, name)
    detour.prepare_original()
    detour.handlers.append(handler)
    try:
        yield
    finally:
        detour.handlers.remove(handler)


def replace(library: Library, name: str, function: Callable[..., int]) -> None:
    """From now on, `function` is called with the argument words instead of `name`."""
    _detour(library, name).handlers[:] = [lambda _original, *arguments: function(*arguments)]


def _detour(library: Library, name: str) -> _Detour:
    address = library.address(name)
    if address not in _detours:
        _detours[address] = _Detour(library, name)
    return _detours[address]


def _no_original(*_arguments: int) -> int:
    raise RuntimeError("a replaced function has no original to call")


def _jump_to(address: int) -> bytes:
    """movabs r11, address; jmp r11. No argument travels in r11."""
    return b"\x49\xbb" + struct.pack("<Q", address) + b"\x41\xff\xe3"


def _write_code(address: int, code: bytes) -> None:
    start = address & -mmap.PAGESIZE
    size = address + len(code) - start

    def protect(access: int) -> None:
        if _libc.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC | access):
            raise SetupError(
                f"this system forbids changing loaded code ({os.strerror(ctypes.get_errno())}), "
                "which hlo-lit needs; run it outside the sandbox or security policy"
            )

    # The page stays executable, because other threads may be running its other functions.
    protect(mmap.PROT_WRITE)
    ctypes.memmove(address, code, len(code))
    protect(0)
