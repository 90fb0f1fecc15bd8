"""The two ways to get a module's results: XLA's evaluator, and its CPU runtime."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from ..abi.library import OK, WORD, Library, allocate, set_words, word, words
from . import messages
from .compiler import Compiler
from .module import Module

_NO_LOOP_LIMIT = 2**64 - 1

# xla::MaybeOwningDeviceAddress (maybe_owning_device_address.h) is a variant of six words. Its
# first alternative starts with an address and a size, and has the index 0.
_BUFFER_WORDS = 6
_PADDING = 64


class Evaluator:
    """xla::HloEvaluator, which interprets one instruction at a time and generates no code."""

    def __init__(self, module: Module) -> None:
        self._library = module.library
        self._entry = module.entry_computation()

    def evaluate(self, arguments: Sequence[bytes]) -> bytes:
        """The result on these arguments. Each is a serialized LiteralProto."""
        library = self._library
        literals = [self._literal(each) for each in arguments]
        # Newer releases also take a cache of compiled loops, which stays off and empty.
        last = False if library.form_of("HloEvaluator()") else words(0, 0)
        evaluator = library.construct("HloEvaluator()", _NO_LOOP_LIMIT, False, last)
        result = library.call_status_or(
            "HloEvaluator::Evaluate", evaluator, self._entry, words(*literals, 0), len(literals)
        )
        result = _literal_in(library, result)
        serialized = messages.serialize(library, library.construct("Literal::ToProto", result))
        for literal in (*literals, result):
            library.call("~Literal", literal)
        return serialized

    def _literal(self, serialized: bytes) -> int:
        library = self._library
        proto = messages.parse_into(library, library.construct("LiteralProto()", 0), serialized)
        return _literal_in(library, library.call_status_or("Literal::FromProto", proto, False))


class Program:
    """A module compiled for the CPU, which runs on memory that its caller fills.

    jaxlib's Python runtime would not do: it takes no tuple, token or unusual layout.
    """

    def __init__(
        self, compiler: Compiler, module: Module, count_constants: Callable[[bytes], int]
    ) -> None:
        """Compiles, and uses up, a module whose HLO passes have run."""
        self._library = library = compiler.library
        self.module = self.assignment = b""  # An HloModuleProto and a BufferAssignmentProto.
        # An address and a size, in the order of their allocations.
        self._constants: list[tuple[int, int]] = []

        def assigned(assignment: bytes) -> None:
            self.module, self.assignment = module.serialize(), assignment

        def create_constants(original: Callable[..., int], result: int, *rest: int) -> int:
            original(result, *rest)
            if word(result) == OK and (count := count_constants(self.assignment)):
                start, end = word(result + WORD), word(result + 2 * WORD)
                for at in range(start, end, (end - start) // count):
                    memory = library.construct("ConstantAllocation::AsDeviceAddress", at)
                    self._constants.append((word(memory), word(memory + WORD)))
            return result

        with compiler.watching_buffers(module, assigned):
            self._address = compiler._run_backend(
                module, {"CreateConstantAllocations": create_constants}
            )

    def bind(
        self, allocations: Sequence[Any], threads: int
    ) -> tuple[dict[int, memoryview], Callable[[], object]]:
        """Memory for the BufferAllocationProtos, and a function that runs on it in a new thread."""
        library, constants, memory = self._library, iter(self._constants), {}
        table = allocate(WORD * _BUFFER_WORDS * (len(allocations) + 1))
        for index, each in enumerate(allocations):
            entry = table + WORD * _BUFFER_WORDS * index
            if each.is_constant:
                set_words(entry, *next(constants))
            elif not each.is_thread_local:
                # Like XLA's own allocator, leave room for a vector load at the very end.
                address = allocate(size := each.size + _PADDING)
                memory[each.index] = memoryview((ctypes.c_char * size).from_address(address))
                set_words(entry, address, each.size)
        options = allocate()  # Zeroed ExecutableRunOptions are those of device 0.
        library.call("set_intra_op_thread_pool", options, _thread_pool(library, threads))

        def execute() -> None:
            # As under JAX, and as the pool's threads do. The setting lasts as long as the thread.
            library.construct("ScopedFlushDenormal()")
            arguments = (self._address, options, table, len(allocations))
            library.call_status_or("CpuExecutable::ExecuteThunks", *arguments)

        return memory, execute


def _literal_in(library: Library, value: int) -> int:
    """The Literal in a StatusOr. Its alignment may set it further back, so we look for it."""
    for at in range(value, value + 16 * WORD, WORD):
        if word(at) == library.vtable("Literal"):
            return at
    raise library.unknown("the layout of Literal")


def _thread_pool(library: Library, threads: int) -> int:
    name = library.new_string(b"hlo-lit")
    pool = library.construct("ThreadPool()", library.call("Env::Default"), name, threads)
    # Eigen::ThreadPoolDevice (TensorDeviceThreadPool.h): the pool, its size, and no allocator.
    return words(library.call("AsEigenThreadPool", pool), threads, 0)
