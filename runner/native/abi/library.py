"""A loaded compiler library: calls into it, and the C++ types that cross the boundary.

Callers and handlers see one form of call on every machine: a list of words. A result that is not
trivially copyable comes back through an address that stands first, such a parameter is passed by
address, and the caller owns both. `architecture` puts the words where this machine expects them.
"""

import ctypes
import functools
import struct
import sys
import threading
from collections.abc import Callable

from ..._base import host
from ..._base.errors import MachineLimit, SetupError, Unavailable
from ..._base.installation import Build
from .. import features, symbol_table
from ..status import StatusError
from ..symbols import OBJECT, SYMBOLS
from . import aarch64, x86_64
from .arguments import Architecture, FirstOfTwo

architecture: Architecture = aarch64 if host.MACHINE == "aarch64" else x86_64

WORD = 8

# A mangled name says nothing of an object's size, so each gets far more room than any needs.
_OBJECT_SIZE = 16384
_ALIGNMENT = 64  # That of xla::Literal.

# absl::Status is one word: (code << 2) | 1 when it has no message, else a pointer.
OK = 1
CANCELLED = 1 << 2 | 1
UNAVAILABLE = 14 << 2 | 1

_RTLD_DI_TLS_DATA = 10

_libc = ctypes.CDLL(None)
_libc.aligned_alloc.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
_libc.aligned_alloc.restype = ctypes.c_void_p
free: Callable[[int], None] = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", _libc))


_word_at = ctypes.c_uint64.from_address


class _TwoWords(ctypes.Structure):
    _fields_ = (("first", ctypes.c_uint64), ("second", ctypes.c_uint64))


@functools.cache
def _pair_function(address: int, arity: int) -> Callable[..., _TwoWords]:
    return ctypes.CFUNCTYPE(_TwoWords, *[ctypes.c_uint64] * arity)(address)


def allocate(size: int = _OBJECT_SIZE) -> int:
    """Zeroed memory that C++ may also free."""
    address: int | None = _libc.aligned_alloc(_ALIGNMENT, size - size % -_ALIGNMENT or _ALIGNMENT)
    if not address:
        raise MemoryError
    ctypes.memset(address, 0, size)
    return address


def copy_of(data: bytes) -> int:
    """`data` in C memory, followed by a NUL."""
    address = allocate(len(data) + 1)
    write(address, data)
    return address


def read(address: int, size: int = -1) -> bytes:
    """`size` bytes, or a C string."""
    return ctypes.string_at(address, size)


def write(address: int, data: bytes) -> None:
    ctypes.memmove(address, data, len(data))


def word(address: int) -> int:
    return _word_at(address).value


def set_words(address: int, *values: int) -> int:
    ctypes.memmove(address, struct.pack(f"{len(values)}Q", *values), WORD * len(values))
    return address


def words(*values: int) -> int:
    """A new array of words, such as a std::unique_ptr to pass by value."""
    return set_words(allocate(WORD * len(values)), *values)


def pointers(vector: int) -> list[int]:
    """The items of a std::vector of pointers."""
    start, end = word(vector), word(vector + WORD)
    return memoryview(read(start, end - start)).cast("Q").tolist() if end > start else []


def open_library(build: Build) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(build.library))
    except OSError:
        if build.compiler != "rocm":
            raise
    from . import rocm_stubs

    rocm_stubs.load_for(build.library)
    return ctypes.CDLL(str(build.library))


class Library:
    def __init__(self, build: Build) -> None:
        self.build = build
        self.polyfills: dict[str, Callable[..., int]] = {}
        self._per_thread = threading.local()
        self._symbols = symbol_table.table(build.library)
        self.inventory = features.Inventory(build, self._symbols)
        self.require(features.EVERY_COMPILE)
        try:
            handle = open_library(build)
        except OSError as error:
            no_memory = "failed to map" in str(error) or "allocate memory" in str(error)
            message = f"cannot load {build.library}: {error}"
            if no_memory:
                raise MachineLimit(f"{message}; raise the limit on memory") from None
            raise SetupError(f"{message}; reinstall its wheel") from None
        self._handle = handle._handle
        exported = handle[SYMBOLS["anchor"].patterns[self.form_of("anchor")]]
        anchor = ctypes.cast(exported, ctypes.c_void_p).value or 0
        self._base = anchor - self._symbols["anchor"][0]
        self._libstdcxx = self.form_of("HloModule::ToString") == 1

    def require(self, feature: str) -> None:
        if refusal := self.inventory.refusal(feature):
            raise refusal

    def unknown(self, what: str) -> Unavailable:
        """The error for something that is there, but not as we know it."""
        cause = f"{what} is not as hlo-lit knows it"
        return Unavailable.because(cause, f"with {self.build}, {cause}; see hlo-lit doctor")

    def find_word(self, value: int, start: int, count: int, what: str) -> int:
        """The address of the first of so many words that holds the value."""
        for at in range(start, start + count * WORD, WORD):
            if word(at) == value:
                return at
        raise self.unknown(what)

    def form_of(self, name: str) -> int:
        """Which of the symbol's patterns it matches."""
        return self._entry(name)[2]

    @property
    def string_size(self) -> int:
        return (4 if self._libstdcxx else 3) * WORD

    def past_function(self, after: int) -> int:
        """The end of a std::function that is the next member. Some of its bytes are never
        written, so no search for a value may pass over them."""
        is_apple_silicon = sys.platform == "darwin" and architecture is aarch64
        size, alignment = (32, 8) if self._libstdcxx or is_apple_silicon else (48, 16)
        return after + -after % alignment + size

    def members(self, family: str) -> list[str]:
        self._entry(family)
        return [name.rpartition(" ")[2] for name in self._symbols if name.startswith(f"{family} ")]

    def address(self, name: str) -> int:
        return self._base + self._entry(name)[0]

    def _entry(self, name: str) -> tuple[int, int, int]:
        if name not in self._symbols:
            raise self.inventory.refusal_for(name)
        return self._symbols[name]

    def reset_hash_seed(self) -> None:
        """Make this thread's next absl hash tables iterate in the same order on every run.

        absl starts their seeds from an address, and XLA orders a few things by iterating over one,
        such as a collective-permute's pairs and, in 0.10.2, some kernels' arguments.
        """
        if seed := getattr(self._per_thread, "seed", None):
            seed[:] = bytes(len(seed))
        elif address := self._thread_local("hash seed"):
            # A uint16_t. Mach-O does not record its size.
            size = 2 if sys.platform == "darwin" else self._entry("hash seed")[1]
            self._per_thread.seed = (ctypes.c_char * size).from_address(address)
            write(address, bytes(size))
            write(self._thread_local("hash seed guard"), b"\1")

    def _thread_local(self, name: str) -> int:
        """The address of this thread's variable, or 0 if the thread has none yet."""
        if sys.platform == "darwin":
            # The symbol is a descriptor, which starts with a function that takes it.
            return architecture.call(word(self.address(name)), [self.address(name)], False)
        block = ctypes.c_uint64()
        _libc.dlinfo(ctypes.c_void_p(self._handle), _RTLD_DI_TLS_DATA, ctypes.byref(block))
        return block.value and block.value + self._entry(name)[0]

    def contents(self, name: str) -> bytes:
        """The bytes of a function or of a piece of data."""
        return ctypes.string_at(self.address(name), self._entry(name)[1])

    def vtable(self, class_name: str) -> int:
        """What an object of this class holds in its first word."""
        return self.address(f"{class_name}::vtable") + 2 * WORD

    def call(self, name: str, *arguments: int) -> int:
        if name in self.polyfills:
            return self.polyfills[name](*arguments)
        return architecture.call(self.address(name), arguments, OBJECT in SYMBOLS[name].form)

    def call_bool(self, name: str, *arguments: int) -> bool:
        return bool(self.call(name, *arguments) & 0xFF)

    def construct(self, name: str, *arguments: int) -> int:
        """Call a constructor, or a function that returns an object by value."""
        result = allocate()
        self.call(name, result, *arguments)
        return result

    def destroy(self, class_name: str, address: int) -> None:
        """Give back an object's memory, if the library has the destructor."""
        if self.inventory.found(f"~{class_name}"):
            self.call(f"~{class_name}", address)

    def call_string(self, name: str, *arguments: int) -> bytes:
        result = allocate(4 * WORD)
        self.call(name, result, *arguments)
        return self.take_string(result)

    def call_status_or(self, name: str, *arguments: int) -> int:
        """Call a function that returns absl::StatusOr<T>, and give the address of the T."""
        return self.value_of(self.construct(name, *arguments))

    def call_view(self, function: int, *arguments: int) -> bytes:
        """Call the function at an address, which returns a std::string_view."""
        return self.view_method(function, len(arguments))(*arguments)

    def view_method(self, function: int, arity: int = 1) -> Callable[..., bytes]:
        """The same, to be called many times."""
        call, is_reversed = _pair_function(function, arity), self._libstdcxx

        def contents(*arguments: int) -> bytes:
            view = call(*arguments)
            start, size = (view.second, view.first) if is_reversed else (view.first, view.second)
            return ctypes.string_at(start, size)

        return contents

    def call_pair(self, function: int, *arguments: int) -> tuple[int, int]:
        """Call the function at an address, which returns a plain struct of up to two words."""
        pair = _pair_function(function, len(arguments))(*arguments)
        return pair.first, pair.second

    def value_of(self, status_or: int) -> int:
        status = word(status_or)
        if status == OK:
            return status_or + WORD
        if status & 1:
            raise StatusError(f"XLA returned status code {status >> 2}")
        # absl's StatusRep: a reference count and the code in one word, then the message.
        raise StatusError(self.string(status + WORD).decode(errors="replace"))

    def view(self, data: bytes) -> tuple[int, int]:
        """The two words of a std::string_view, whose order differs between the C++ libraries."""
        if self._libstdcxx:
            return FirstOfTwo(len(data)), copy_of(data)
        return FirstOfTwo(copy_of(data)), len(data)

    def string(self, address: int) -> bytes:
        """The contents of a std::string."""
        return ctypes.string_at(*self._string_span(address))

    def offset_of_string(self, address: int, short: bytes, words: int = 32) -> int:
        """Where, near its start, an object holds this string, which is too short for the heap."""
        found = read(address, words * WORD).find(short + b"\0")
        offset = found - 2 * WORD if self._libstdcxx else found - found % WORD
        if offset < 0 or self.string(address + offset) != short:
            raise self.unknown("the layout of a string")
        return offset

    def take_string(self, address: int) -> bytes:
        """The contents of a std::string, which is freed and left empty."""
        data, size = self._string_span(address)
        contents = ctypes.string_at(data, size)
        if not address <= data < address + 4 * WORD:
            free(data)
        self.put_string(address, b"")
        return contents

    def put_string(self, address: int, data: bytes) -> int:
        """Build a std::string at `address`."""
        if self._libstdcxx:
            if not data:
                return set_words(address, address + 2 * WORD, 0, 0)
            return set_words(address, copy_of(data), len(data), len(data))
        if not data:
            return set_words(address, 0, 0, 0)
        # libc++ keeps an even capacity that counts the NUL, with the low bit set for "on the heap".
        capacity = (len(data) + 2) & ~1
        if sys.platform == "darwin":
            # Apple's has the words in reverse, and marks the top bit.
            return set_words(address, copy_of(data + b"\0"), len(data), capacity | 1 << 63)
        return set_words(address, capacity | 1, len(data), copy_of(data + b"\0"))

    def new_string(self, data: bytes = b"") -> int:
        return self.put_string(allocate(4 * WORD), data)

    def _string_span(self, address: int) -> tuple[int, int]:
        first, second = word(address), word(address + WORD)
        if self._libstdcxx:
            return first, second
        if sys.platform == "darwin":
            last = word(address + 2 * WORD)
            return (first, second) if last >> 63 else (address, last >> 56)
        if first & 1:
            return word(address + 2 * WORD), second
        return address + 1, (first & 0xFF) >> 1
