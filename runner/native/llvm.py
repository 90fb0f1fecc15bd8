"""Printing and linking LLVM modules with the LLVM inside the library."""

import ctypes
from collections.abc import Sequence

from .library import Library, StatusError, allocate, copy_of, word

_OVERRIDE_FROM_SOURCE = 1  # llvm::Linker::Flags


class _MemoryBufferRef(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_uint64) for name in ("data", "size", "name", "name_size"))


def to_text(library: Library, module: int) -> bytes:
    text = library.new_string()
    library.call("Module::print", module, library.construct("raw_string_ostream()", text), 0, 0, 0)
    return library.take_string(text)


def link(library: Library, modules: Sequence[bytes], name: bytes) -> bytes:
    """Link modules of LLVM IR, in this order, into one module with this name."""
    context = library.construct("LLVMContext()")
    first, *others = (_parse(library, context, text, name) for text in modules)
    linker = library.construct("Linker()", word(first))
    no_callback = allocate()
    for other in others:
        if library.call_bool(
            "Linker::linkInModule", linker, other, _OVERRIDE_FROM_SOURCE, no_callback
        ):
            raise StatusError("LLVM could not link the kernels into one module")
    return to_text(library, word(first))


def _parse(library: Library, context: int, text: bytes, name: bytes) -> int:
    """The address of a std::unique_ptr<llvm::Module>."""
    pointer = ctypes.c_uint64
    parse = ctypes.CFUNCTYPE(None, pointer, _MemoryBufferRef, *[pointer] * 4)
    result, diagnostic, no_callbacks = allocate(8), allocate(1024), allocate(1024)
    buffer = _MemoryBufferRef(copy_of(text), len(text), copy_of(name), len(name))
    parse(library.address("parseIR"))(result, buffer, diagnostic, context, no_callbacks, 0)
    if not word(result):
        raise StatusError("LLVM could not read back a kernel that XLA emitted")
    return result
