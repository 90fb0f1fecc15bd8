"""An MLIR module of StableHLO or MHLO, and the conversion to HLO that starts PJRT's compile."""

from . import messages
from .library import WORD, Library, allocate, copy_of, word

# ChloLegalizeToHighLevelMhloPassOptions is a row of bools: keep acos, sinh and the like as single
# instructions. The GPU's client sets them all, and the CPU's none.
_OPTIONS_SIZE = 64


class MlirModule:
    def __init__(self, library: Library, data: bytes) -> None:
        """Parse and verify text or bytecode."""
        self._library = library
        context, no_threads = allocate(), 0
        library.call("MLIRContext()", context, no_threads)
        parsed = library.call_status_or("ParseMlirModuleString", *library.view(data), context)
        self._operation = word(parsed)

    def to_text(self, whole: bool) -> str:
        """Unless `whole`, without locations and large constants."""
        library, flags, stream = self._library, allocate(), allocate()
        library.call("OpPrintingFlags()", flags)
        if whole:
            library.call("OpPrintingFlags::enableDebugInfo", flags, True, False)
        else:
            library.call("OpPrintingFlags::elideLargeElementsAttrs", flags, 16)
        text = library.new_string()
        library.call("raw_string_ostream()", stream, text)
        library.call("Operation::print", self._operation, stream, flags)
        return library.take_string(text).decode(errors="replace")

    def convert(self, build_options: bytes, for_gpu: bool) -> bytes:
        """The serialized HloModuleProto, given an ExecutableBuildOptionsProto. It uses us up."""
        library, proto, computation = self._library, allocate(), allocate()
        library.call("ExecutableBuildOptionsProto()", proto, 0)
        messages.parse_into(library, proto, build_options)
        options = library.call_status_or("ExecutableBuildOptionsFromProto", proto)
        # xla_computation.h: an id, then the HloModuleProto.
        library.call("HloModuleProto()", computation + WORD, 0)
        no_tuples = (False, False)
        kept = copy_of(bytes([for_gpu]) * _OPTIONS_SIZE)
        library.call_status_or(
            "MlirToXlaComputation", self._operation, computation, *no_tuples, options, kept
        )
        return messages.serialize(library, computation + WORD)
