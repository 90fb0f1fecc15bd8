"""Printing, linking and compiling LLVM modules with the LLVM inside the library."""

from collections.abc import Callable, Sequence

from ..abi.arguments import Large
from ..abi.library import WORD, Library, allocate, copy_of, free, read, set_words, word
from ..status import StatusError

_OVERRIDE_FROM_SOURCE = 1  # llvm::Linker::Flags
_ASSEMBLY_FILE = 0  # llvm::CodeGenFileType


def written(library: Library, print_to: Callable[[int], object]) -> bytes:
    """What LLVM or MLIR prints to the address of a new llvm::raw_svector_ostream."""
    # A SmallVector<char, 0>: where the characters are, their count, and the room for them.
    vector, stream = allocate(4 * WORD), allocate(32 * WORD)
    set_words(vector, vector + 3 * WORD)
    library.call("raw_svector_ostream()", stream, vector)
    print_to(stream)
    data = read(word(vector), word(vector + WORD))
    if word(vector) != vector + 3 * WORD:
        free(word(vector))
    return data


def to_text(library: Library, module: int, use_order: bool = False) -> bytes:
    return written(library, lambda to: library.call("Module::print", module, to, 0, use_order, 0))


def assembly(library: Library, module: int, target_machine: int) -> bytes:
    """The assembly that a TargetMachine makes of an optimized module."""
    # Generating code changes a module, and XLA has yet to. The order of uses shapes the code.
    text = to_text(library, module, use_order=True)
    copy = word(_parse(library, _new_context(library), text, b"kernel"))

    def emit(stream: int) -> None:
        passes = library.construct("PassManager()")
        arguments = (passes, stream, 0, _ASSEMBLY_FILE, True, 0)
        if library.call_bool("addPassesToEmitFile", target_machine, *arguments):
            raise StatusError("LLVM cannot print assembly for this target")
        library.call("PassManager::run", passes, copy)
        library.call("~PassManager", passes)

    return written(library, emit)


def link(library: Library, modules: Sequence[bytes], name: bytes) -> bytes:
    """Link modules of LLVM IR, in this order, into one module with this name."""
    context = _new_context(library)
    first, *others = (_parse(library, context, text, name) for text in modules)
    linker = library.construct("Linker()", word(first))
    no_callback = allocate()
    for other in others:
        if library.call_bool(
            "Linker::linkInModule", linker, other, _OVERRIDE_FROM_SOURCE, no_callback
        ):
            raise StatusError("LLVM could not link the kernels into one module")
    return to_text(library, word(first))


def _new_context(library: Library) -> int:
    # From 0.12.2 it takes options. XLA passes none, and so gets those of the process.
    return library.construct("LLVMContext()", 0)


def _parse(library: Library, context: int, text: bytes, name: bytes) -> int:
    """The address of a std::unique_ptr<llvm::Module>."""
    result, diagnostic, no_callbacks = allocate(8), allocate(1024), allocate(1024)
    buffer = Large.of(copy_of(text), len(text), copy_of(name), len(name))
    library.call("parseIR", result, buffer, diagnostic, context, no_callbacks, 0)
    if not word(result):
        raise StatusError("LLVM could not read back a kernel that XLA emitted")
    return result
