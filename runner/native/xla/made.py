"""Passes that a wheel holds but no pipeline lends, with the options of XLA's hlo-opt."""

from ..abi.library import Library, allocate, set_words
from .module import all_threads, verifier
from .stub_compile import LivePass

_VERIFIER = "hlo-verifier"
SPLITTER = "hlo-module-splitter"

# The constructor, then its byte threshold, count threshold and switches.
_CONSTRUCTED = {
    "all-gather-combiner": ("AllGatherCombiner()", (1024, 1024, True, True, True)),
    "all-reduce-combiner": ("AllReduceCombiner()", (1024, 1024)),
    "reduce-scatter-combiner": ("ReduceScatterCombiner()", (1024, 1024, True, True)),
}

# Classes whose default instance is zeros after the vtable.
_BLANK = {
    "annotate-host-compute-offload": "AnnotateHostComputeOffload",
    "convert-async-collectives-to-sync": "ConvertAsyncCollectivesToSync",
    "cudnn-scaled-dot-rewriter": "CudnnScaledDotRewriter",
    SPLITTER: "HloModuleSplitter",
    "host-offloading-layout-analysis": "HostOffloadingLayoutAnalysis",
    "reorder-convert-reduce-add": "ReorderConvertReduceAdd",
    "reorder-reduce-transpose": "ReorderReduceTranspose",
}


def names(library: Library) -> list[str]:
    """Those that this release should have. A lost one must not be borrowed with other options."""
    symbols = {name: each[0] for name, each in _CONSTRUCTED.items()}
    symbols |= {name: f"{each}::vtable" for name, each in _BLANK.items()}
    return [
        _VERIFIER,
        *(name for name, symbol in symbols.items() if library.inventory.should_have(symbol)),
    ]


def make(library: Library, name: str) -> LivePass:
    if name == _VERIFIER:
        return LivePass(name, "", verifier(library), all_threads())
    library.require("tool-passes")
    if name in _CONSTRUCTED:
        constructor, arguments = _CONSTRUCTED[name]
        return LivePass(name, "", library.construct(constructor, *arguments), all_threads())
    return LivePass(name, "", set_words(allocate(), library.vtable(_BLANK[name])), all_threads())
