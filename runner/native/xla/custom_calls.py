"""Handlers that let a custom call compile. They are never asked to run."""

import ctypes
import functools

from ..abi.arguments import c_callback, c_function
from ..abi.library import WORD, Library, allocate, copy_of, read, set_words, word, words, write

# In XLA_FFI_Api (xla/ffi/api/c_api.h), which is a stable C interface.
_API_VERSION = slice(2 * WORD, 5 * WORD)
_HANDLER_REGISTER = 9 * WORD


def register_ffi(library: Library, target: bytes, platform: str) -> None:
    """Give an API_VERSION_TYPED_FFI target a handler, unless XLA has one."""
    api = library.call("GetXlaFfiApi")
    version = read(api, _API_VERSION.stop)[_API_VERSION]

    # Registering calls the handler once, to ask for the version that it was built against:
    # call frame -> metadata extension -> XLA_FFI_Metadata::api_version.
    def describe(call_frame: int) -> int:
        extension = word(call_frame + WORD)
        write(word(extension + 3 * WORD) + WORD, version)
        return 0

    # XLA_FFI_Handler_Register_Args: its size, no extension, the two names, and a bundle with three
    # stages before execute. What follows that differs between releases, and stays zero.
    spans = [each for name in (target, platform.encode()) for each in (copy_of(name), len(name))]
    arguments = set_words(allocate(), 16 * WORD, 0, *spans, 0, 0, 0, c_callback(describe, 1))
    # XLA keeps the handler that it has, and answers with an error. If it took none for another
    # reason, the compile says so.
    c_function(word(api + _HANDLER_REGISTER), 1)(arguments)


@functools.cache
def register_batch_partitioner(library: Library, target: bytes) -> None:
    """Let the partitioner split the target's batch dimensions, as jaxlib does for LAPACK's."""
    partitioner = words(library.vtable("CustomCallBatchPartitioner"))
    library.call("RegisterCustomCallPartitioner", *library.view(target), words(partitioner))


def register_legacy(library: Library, target: bytes, platform: str) -> None:
    """Give a target of the older calling conventions a function, unless XLA has one."""
    registry = library.call("TargetRegistry::Global")
    name, where = library.new_string(target), library.new_string(platform.encode())
    if not library.call("TargetRegistry::Lookup", registry, name, where):
        library.call("TargetRegistry::Register", registry, name, never_called(), where)


def never_called() -> int:
    """An address for a function that a compile must find, and only a run would call."""
    return ctypes.cast(ctypes.CDLL(None).abort, ctypes.c_void_p).value or 0
