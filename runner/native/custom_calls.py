"""Handlers that let a custom call compile. They are never asked to run."""

import ctypes
import functools
from typing import Any

from .library import OK, WORD, Library, read, word, words, write

_API_VERSION = slice(2 * WORD, 5 * WORD)  # In XLA_FFI_Api (xla/ffi/api/c_api.h).
_HANDLER = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64)
_alive: list[Any] = []


def register_ffi(library: Library, target: bytes, platform: str) -> None:
    """Give an API_VERSION_TYPED_FFI target a handler, unless XLA has one."""
    names = (*library.view(target), *library.view(platform.encode()))
    if word(library.construct("ffi::FindHandler", *names)) == OK:
        return
    api = library.call("GetXlaFfiApi")
    version = read(api, _API_VERSION.stop)[_API_VERSION]

    # Registering calls the handler once, to ask for the version that it was built against:
    # call frame -> metadata extension -> XLA_FFI_Metadata::api_version.
    def describe(call_frame: int) -> int:
        extension = word(call_frame + WORD)
        write(word(extension + 3 * WORD) + WORD, version)
        return 0

    _alive.append(_HANDLER(describe))
    execute = ctypes.cast(_alive[-1], ctypes.c_void_p).value or 0
    # The bundle goes on the stack: three stages before execute, one after it in newer releases,
    # and then the traits.
    library.call_status_or("ffi::RegisterHandler", api, *names, 0, 0, 0, execute, 0, 0)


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
        abort = ctypes.cast(ctypes.CDLL(None).abort, ctypes.c_void_p).value or 0
        library.call("TargetRegistry::Register", registry, name, abort, where)
