"""The two ways to get a module's results: XLA's evaluator, and its CPU runtime."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..abi.detour import intercept, on_success
from ..abi.library import WORD, Library, allocate, free, set_words, word, words
from . import messages
from .compiler import XlaCompiler
from .module import HloModule

_NO_LOOP_LIMIT = 2**64 - 1

# xla::MaybeOwningDeviceAddress (maybe_owning_device_address.h) is a variant of six words. Its
# first alternative starts with an address and a size, and has the index 0.
_BUFFER_WORDS = 6
_PADDING = _ALIGNMENT = 64


class Evaluator:
    """xla::HloEvaluator, which interprets one instruction at a time and generates no code."""

    def __init__(self, module: HloModule) -> None:
        self._library = module.library
        self._entry = module.entry_computation()

    def evaluate(self, argument: bytes, max_trips: int | None) -> bytes:
        """The result of a module with one parameter. Both are serialized LiteralProtos.

        A reference may take this call for each trip of a loop, so it frees all that it makes.
        """
        library = self._library
        with contextlib.ExitStack() as stack:

            def freed(address: int) -> int:
                stack.callback(free, address)
                return address

            def destroyed(class_name: str, address: int) -> int:
                stack.callback(library.call, f"~{class_name}", address)
                return address

            def made(class_name: str, function: str, *arguments: int) -> int:
                return destroyed(class_name, freed(library.construct(function, *arguments)))

            def literal(function: str, *arguments: int) -> int:
                value = library.value_of(freed(library.construct(function, *arguments)))
                # Its alignment may set it further back in the StatusOr, so we look for it.
                at = library.find_word(
                    library.vtable("Literal"), value, 16, "the layout of Literal"
                )
                return destroyed("Literal", at)

            # It would share the work with a pool whose threads flush denormals.
            stack.enter_context(intercept(library, "ShapePartitionAssigner::Run", _in_one_piece))
            proto = messages.parse_into(
                library, made("LiteralProto", "LiteralProto()", 0), argument
            )
            arguments = freed(words(literal("Literal::FromProto", proto, False)))
            # Newer releases also take a cache of compiled loops, which stays off and empty.
            last = False if library.form_of("HloEvaluator()") else freed(words(0, 0))
            limit = _NO_LOOP_LIMIT if max_trips is None else max_trips
            evaluator = made("HloEvaluator", "HloEvaluator()", limit, False, last)
            result = literal("HloEvaluator::Evaluate", evaluator, self._entry, arguments, 1)
            return messages.serialize(library, made("LiteralProto", "Literal::ToProto", result))


def _in_one_piece(original: Callable[..., int], result: int, assigner: int, *_: int) -> int:
    return original(result, assigner, 1)


class CpuProgram:
    """A module compiled for the CPU, which runs on memory that its caller fills.

    jaxlib's Python runtime would not do: it takes no tuple, token or unusual layout.
    """

    def __init__(
        self, compiler: XlaCompiler, module: HloModule, count_constants: Callable[[bytes], int]
    ) -> None:
        """Compiles, and uses up, a module whose HLO passes have run."""
        self._library = library = compiler.library
        self.module = self.assignment = b""  # An HloModuleProto and a BufferAssignmentProto.
        # An address and a size, in the order of their allocations.
        self._constants: list[tuple[int, int]] = []

        def assigned(assignment: bytes) -> None:
            self.module, self.assignment = module.serialize(), assignment

        def created(result: int, *_: int) -> None:
            if count := count_constants(self.assignment):
                start, end = word(result + WORD), word(result + 2 * WORD)
                for at in range(start, end, (end - start) // count):
                    memory = library.construct("ConstantAllocation::AsDeviceAddress", at)
                    self._constants.append((word(memory), word(memory + WORD)))

        with compiler.watching_buffers(module, assigned):
            self._address = compiler._run_backend(
                module, {"CreateConstantAllocations": on_success(created)}
            )

    def bind(
        self, allocations: Sequence[Any], threads: int, device: int, assignment: bytes | None
    ) -> tuple[dict[int, memoryview], Callable[[], object]]:
        """Memory for the BufferAllocationProtos, and a function that runs on it in a new thread.

        `assignment` is a DeviceAssignmentProto, if there are several devices. They must all run at
        once, and meet in XLA's collectives for one process.
        """
        library, constants, memory = self._library, iter(self._constants), {}
        table = allocate(WORD * _BUFFER_WORDS * (len(allocations) + 1))
        for index, each in enumerate(allocations):
            entry = table + WORD * _BUFFER_WORDS * index
            if each.is_constant:
                set_words(entry, *next(constants))
            elif not each.is_thread_local:
                # Like XLA's own allocator, leave room for a vector load at the very end.
                block = ctypes.create_string_buffer(each.size + _PADDING + _ALIGNMENT)
                skipped = -ctypes.addressof(block) % _ALIGNMENT
                memory[each.index] = memoryview(block)[skipped:]
                set_words(entry, ctypes.addressof(block) + skipped, each.size)
        options = allocate()  # Zeroed ExecutableRunOptions are those of device 0.
        library.call("set_intra_op_thread_pool", options, _thread_pool(library, threads, device))
        if assignment:
            _assign_device(library, options, device, assignment)

        def execute() -> None:
            # As under JAX, and as the pool's threads do. The setting lasts as long as the thread.
            library.construct("ScopedFlushDenormal()")
            arguments = (self._address, options, table, len(allocations))
            library.call_status_or("CpuExecutable::ExecuteThunks", *arguments)

        return memory, execute


def _assign_device(library: Library, options: int, device: int, assignment: bytes) -> None:
    proto = messages.build(library, "DeviceAssignmentProto", assignment)
    devices = word(library.call_status_or("DeviceAssignment::Deserialize", proto))
    library.call("set_device_ordinal", options, device)
    # Newer releases also take the device's place, which they look up if it is left empty.
    library.call("set_device_assignment", options, devices, 0, 0)


@functools.cache
def _thread_pool(library: Library, threads: int, _device: int) -> int:
    """One for each device, so that those which wait in a collective cannot starve the others."""
    name = library.new_string(b"hlo-lit")
    pool = library.construct("ThreadPool()", library.call("Env::Default"), name, threads)
    # Eigen::ThreadPoolDevice (TensorDeviceThreadPool.h): the pool, its size, and no allocator.
    return words(library.call("AsEigenThreadPool", pool), threads, 0)
