"""An MLIR module of StableHLO or MHLO, and the conversion to HLO that starts PJRT's compile."""

from ..abi.library import WORD, Library, allocate, copy_of, word, words
from . import llvm, messages
from .module import HloModule

_ORDINAL = 0x5D
_NO_THREADS = 0  # mlir::MLIRContext::Threading


class MlirModule:
    def __init__(self, library: Library, source: bytes | HloModule) -> None:
        """Parse and verify text or bytecode, or convert HLO to StableHLO."""
        self._library = library
        library.require("stablehlo")
        context = library.construct("MLIRContext()", _NO_THREADS)
        if isinstance(source, HloModule):
            made = library.call_status_or("ConvertHloToStablehlo", context, source.address)
        else:
            made = library.call_status_or("ParseMlirModuleString", *library.view(source), context)
        self._operation = word(made)

    def to_text(self, whole: bool) -> str:
        """Unless `whole`, without locations and large constants."""
        flags = self._library.construct("OpPrintingFlags()")
        if whole:
            self._library.call("OpPrintingFlags::enableDebugInfo", flags, True, False)
        else:
            self._library.call("OpPrintingFlags::elideLargeElementsAttrs", flags, 16)
        return printed(self._library, self._operation, flags).decode(errors="replace")

    def convert(self, build_options: bytes, for_gpu: bool) -> bytes:
        """The serialized HloModuleProto, given an ExecutableBuildOptionsProto. It uses us up."""
        library, computation, no_tuples = self._library, allocate(), (False, False)
        # xla_computation.h: an id, then the HloModuleProto.
        library.call("HloModuleProto()", computation + WORD, 0)
        options = (_build_options(library, build_options), _chlo_options(library, for_gpu))
        library.call_status_or(
            "MlirToXlaComputation", self._operation, computation, *no_tuples, *options
        )
        return messages.serialize(library, computation + WORD)


def printed(library: Library, operation: int, flags: int) -> bytes:
    return llvm.written(library, lambda to: library.call("Operation::print", operation, to, flags))


def _build_options(library: Library, serialized: bytes) -> int:
    """An ExecutableBuildOptions, whose place in a StatusOr depends on the C++ library.

    Its first member, which is also the proto's first field, is a device ordinal that we can spot.
    """
    marked = serialized + bytes([1 << 3, _ORDINAL])
    proto = messages.build(library, "ExecutableBuildOptionsProto", marked)
    start = library.call_status_or("ExecutableBuildOptionsFromProto", proto)
    for at in range(start, start + 8 * WORD, WORD):
        if word(at) & 0xFFFFFFFF == _ORDINAL:
            return at
    raise library.unknown("the layout of ExecutableBuildOptions")


def _chlo_options(library: Library, for_gpu: bool) -> int:
    """A row of bools that say which of acos, sinh and the like stay single instructions."""
    names = ["chlo options: GPU"] if for_gpu else ["chlo options: CPU", "chlo options: default"]
    for name in filter(library.inventory.has, names):
        return words(*library.call_pair(library.address(name)))
    # jaxlib lacks the GPU's, which keep them all.
    return copy_of(bytes([for_gpu]) * 2 * WORD)
