"""Has a GPU plugin tell JAX the kinds of memory of a device that is not there.

It lists none, and JAX then drops a sharding's memory_kind in silence. The structs are those of
pjrt_c_api.h and pjrt_c_api_memory_descriptions_extension.h, a stable C interface.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator

from ..._base.errors import Unavailable
from ..._base.installation import Build
from ..abi.arguments import c_callback
from ..abi.library import WORD, copy_of, open_library, set_words, word, words

_KINDS = (b"device", b"pinned_host")  # Those of a real GPU. The first is the default.
_MEMORY_DESCRIPTIONS = 6  # PJRT_Extension_Type.
_METHODS = _RESULTS = 3 * WORD  # After an extension's base, and after a method's one argument.


@contextlib.contextmanager
def described(plugin: Build) -> Iterator[None]:
    """Around the making of the devices, which ask only once."""
    get_api = open_library(plugin).GetPjrtApi
    get_api.argtypes, get_api.restype = [], ctypes.c_void_p
    extension = word(get_api() + WORD)
    while extension and word(extension + WORD) & 0xFFFFFFFF != _MEMORY_DESCRIPTIONS:
        extension = word(extension + 2 * WORD)
    if not extension:
        raise Unavailable(f"this release cannot do that: {plugin} describes no kinds of memory")
    methods = extension + _METHODS
    originals = word(methods), word(methods + WORD)
    set_words(methods, *_methods())
    try:
        yield
    finally:
        set_words(methods, *originals)


@functools.cache
def _methods() -> tuple[int, int]:
    """A description is its kind's number, counted from 1."""
    descriptions, names = words(*range(1, len(_KINDS) + 1)), [*map(copy_of, _KINDS)]

    def list_them(arguments: int) -> int:
        set_words(arguments + _RESULTS, descriptions, len(_KINDS), 0)
        return 0

    def kind_of(arguments: int) -> int:
        number = word(arguments + 2 * WORD)
        set_words(arguments + _RESULTS, names[number - 1], len(_KINDS[number - 1]), number)
        return 0

    return c_callback(list_them, 1), c_callback(kind_of, 1)
