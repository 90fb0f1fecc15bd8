"""What the machines have in common: the kinds of argument, and plain C calls."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

# The instructions that a jump will overwrite, in pieces that only their machine reads. It is JSON.
Prologue = list[tuple[str, int, int]]

_alive: list[Any] = []


class Architecture(Protocol):
    """The modules x86_64 and aarch64."""

    JUMP_SIZE: int

    def call(self, address: int, arguments: Sequence[int], returns_object: bool) -> int: ...

    def function(self, address: int, returns_object: bool, words: int) -> Callable[..., int]:
        """As `call`, but quicker, for so many plain words that all fit in registers."""

    def callback(self, function: Callable[..., int], returns_object: bool, words: int = 0) -> int:
        """The address of a C++ function that calls `function`. Unless it is told how many words
        there are, it passes more than any function takes."""

    def zeroed_struct(self) -> Sequence[int]:
        """A last argument that is a struct of zeros, of unknown size, passed by value."""

    def members_loaded(self, code: bytes) -> list[int]:
        """The offsets, from 128 on, of the words that a method loads from its object."""

    def jump(self, address: int, target: int) -> bytes:
        """JUMP_SIZE bytes to write at `address`. They change no argument."""

    def decode_prologue(self, code: bytes) -> Prologue | None:
        """None if the start of this function cannot be moved."""

    def resumption(self, prologue: Prologue, address: int, stub: int) -> bytes:
        """Code for `stub` that does as the function at `address` did before it held a jump."""


class FirstOfTwo(int):
    """The first word of a two-word struct, such as a string_view. The two are never parted."""


class Large(int):
    """The address of a trivially copyable struct of over two words, which is passed by value."""

    words: Sequence[int]

    @classmethod
    def of(cls, *words: int) -> "Large":
        _alive.append((ctypes.c_uint64 * len(words))(*words))
        large = cls(ctypes.addressof(_alive[-1]))
        large.words = words
        return large


@functools.cache
def c_function(address: int, arity: int) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_uint64, *[ctypes.c_uint64] * arity)(address)


def c_callback(function: Callable[..., int], arity: int) -> int:
    """The address of a C function that calls `function`. It lives as long as the process."""
    _alive.append(ctypes.CFUNCTYPE(ctypes.c_uint64, *[ctypes.c_uint64] * arity)(function))
    return ctypes.cast(_alive[-1], ctypes.c_void_p).value or 0
