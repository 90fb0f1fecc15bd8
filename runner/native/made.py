"""Passes of XLA's hlo-opt that a wheel holds but no pipeline lends, with that tool's options."""

from .library import Library, allocate, set_words
from .module import verifier

_VERIFIER = "hlo-verifier"

# The constructor, then its byte threshold, count threshold and switches.
_CONSTRUCTED = {
    "all-gather-combiner": ("AllGatherCombiner()", (1024, 1024, True, True, True)),
    "all-reduce-combiner": ("AllReduceCombiner()", (1024, 1024)),
}

# Classes whose default instance is zeros after the vtable.
_BLANK = {
    "convert-async-collectives-to-sync": "ConvertAsyncCollectivesToSync",
    "reorder-convert-reduce-add": "ReorderConvertReduceAdd",
    "reorder-reduce-transpose": "ReorderReduceTranspose",
}


def names(library: Library) -> list[str]:
    return [
        _VERIFIER,
        *(name for name, (constructor, _) in _CONSTRUCTED.items() if library.has(constructor)),
        *(name for name, cxx_class in _BLANK.items() if library.has(f"{cxx_class}::vtable")),
    ]


def make(library: Library, name: str) -> int:
    if name == _VERIFIER:
        return verifier(library)
    if name in _CONSTRUCTED:
        constructor, arguments = _CONSTRUCTED[name]
        return library.construct(constructor, *arguments)
    return set_words(allocate(), library.vtable(_BLANK[name]))
