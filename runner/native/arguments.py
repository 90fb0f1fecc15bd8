"""What the machines have in common: the kinds of argument, and plain C calls."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

_alive: list[Any] = []


class Machine(Protocol):
    """The modules x86_64 and aarch64."""

    def call(self, address: int, arguments: Sequence[int], returns_object: bool) -> int: ...

    def callback(self, function: Callable[..., int], returns_object: bool) -> int:
        """The address of a C++ function that calls `function`, with more words than it needs."""

    def zeroed_struct(self) -> Sequence[int]:
        """A last argument that is a struct of zeros, of unknown size, passed by value."""

    def members_loaded(self, code: bytes) -> list[int]:
        """The offsets, from 128 on, of the words that a method loads from its object."""

    def jump_to(self, address: int) -> bytes: ...

    def resumption(self, code: bytes, address: int) -> bytes | None:
        """Code that does as the function at `address` did before a jump overwrote its start."""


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
