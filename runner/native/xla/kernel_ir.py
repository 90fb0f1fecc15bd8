"""The IR between HLO and LLVM: what XLA's emitters write in MLIR, and Triton's two forms."""

import re
import threading

from ..abi.detour import before
from ..abi.library import Library
from .compiler import StageHook
from .mlir import printed
from .passes import class_of

# A kernel's entry, as XLA's own emitters and its tiled one mark it.
_ENTRY = re.compile(
    rb"(?m)^ *(?:xtile\.entry_func|func\.func(?=.*\bxla\.entry\b)|tt\.func(?! private))"
    rb'(?: public)? @"?([^"(]+)'
)
_TO_TRITON_GPU = "ConvertTritonToTritonGPU"
# As in Triton's own compiler, TritonGPU IR ends where the lowering to LLVM starts.
_TO_LLVM = re.compile("AllocateWarpGroups|SCFToControlFlow")


class _KernelListing:
    """Threads emit in any order, so the listing goes by name."""

    def __init__(self, library: Library, if_none: bytes) -> None:
        self._library, self._if_none = library, if_none
        self._flags = library.construct("OpPrintingFlags()")
        self._texts: dict[bytes, bytes] = {}

    def add(self, operation: int) -> None:
        """Only the first sight of a kernel counts. What is no kernel is left out."""
        text = printed(self._library, operation, self._flags)
        if entry := _ENTRY.search(text):
            self._texts.setdefault(entry[1], text.rstrip() + b"\n")

    def listing(self, _executable: bytes) -> bytes:
        parts = (b"// Kernel %s\n%s" % each for each in sorted(self._texts.items()))
        return b"\n".join(parts) or self._if_none


def emitted(library: Library) -> StageHook:
    """Each fusion's module, before any of MLIR's passes."""
    kernels = _KernelListing(library, b"// This module has no kernel from an MLIR emitter.\n")
    run = before(lambda _manager, operation, *_: kernels.add(operation))
    return StageHook({"mlir::PassManager::run": run}, kernels.listing)


def triton(library: Library, with_layouts: bool) -> StageHook:
    """Triton IR as it is about to get its layouts, or TritonGPU IR as it is about to be lowered."""
    kernels = _KernelListing(library, b"// This module has no Triton kernel.\n")
    converted: set[int] = set()  # The threads whose kernel is in TritonGPU IR.

    def run(mlir_pass: int, operation: int, *_: int) -> None:
        name, thread = class_of(mlir_pass), threading.get_ident()
        if _TO_TRITON_GPU in name:
            converted.add(thread) if with_layouts else kernels.add(operation)
        elif thread in converted and _TO_LLVM.search(name):
            converted.remove(thread)
            kernels.add(operation)

    def output(executable: bytes) -> bytes:
        if converted:
            raise library.unknown("Triton's pipeline")
        return kernels.listing(executable)

    return StageHook({"mlir::OpToOpPassAdaptor::run": before(run)}, output)
