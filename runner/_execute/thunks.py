"""A GPU's executable as plain values, which are the same for every release."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._hlo.shapes import Index


class BufferSlice(NamedTuple):
    allocation: int
    offset: int
    size: int

    def overlaps(self, other: "BufferSlice") -> bool:
        end = min(self.offset + self.size, other.offset + other.size)
        return self.allocation == other.allocation and max(self.offset, other.offset) < end

    def __str__(self) -> str:
        return f"bytes {self.offset} to {self.offset + self.size} of allocation {self.allocation}"


def places(assignment: Any) -> dict[tuple[int, Index], BufferSlice]:
    """Of each value in a BufferAssignmentProto, by its instruction's id and its index."""
    found = {
        each.logical_buffer_id: BufferSlice(allocation.index, each.offset, each.size)
        for allocation in assignment.buffer_allocations
        for each in allocation.assigned
    }
    return {
        (each.defined_at.instruction_id, tuple(each.defined_at.shape_index)): found[each.id]
        for each in assignment.logical_buffers
    }


def part_name(instruction: str, index: Index) -> str:
    """As XLA names an array in a tuple."""
    return f"{instruction}{{{','.join(map(str, index))}}}" if index else instruction


class CopyThunk(NamedTuple):
    source: BufferSlice
    destination: BufferSlice


class MemsetThunk(NamedTuple):
    destination: BufferSlice
    pattern: bytes


class KernelThunk(NamedTuple):
    name: str
    buffers: Sequence[BufferSlice]
    written: Sequence[bool]
    zeroed: Sequence[int]
    arguments: Sequence[int | bytes]  # Each is the number of a buffer, or a value.
    tensor_maps: Mapping[int, tuple[Any, ...]]  # By buffer: the rest of a TensorMap.
    dimensions: tuple[Any, ...]  # Of a LaunchDimensions.
    use_pdl: bool  # With programmatic dependent launch, it may start before the last kernel ends.


class KernelSequence(NamedTuple):
    """What an emitter made of one instruction. A sort, for one, is a copy and several kernels."""

    thunks: Sequence[CopyThunk | MemsetThunk | KernelThunk]

    @property
    def kernels(self) -> list[KernelThunk]:
        return [each for each in self.thunks if isinstance(each, KernelThunk)]


class ReferenceThunk(NamedTuple):
    """A library call, a collective or a device's id, for which the instruction's reference runs."""

    # Of the arrays of its operands, then of its result. Scratch space may be left out.
    buffers: Sequence[BufferSlice]


class WhileThunk(NamedTuple):
    predicate: BufferSlice
    condition: Sequence["Thunk"]
    body: Sequence["Thunk"]
    trip_count: int | None  # If there is one, the condition never runs.


class ConditionalThunk(NamedTuple):
    choice: BufferSlice
    branches: Sequence[Sequence["Thunk"]]


class MovingSlice(NamedTuple):
    """A part of a buffer that starts at offset + stride * trip, or where a table says."""

    whole: BufferSlice
    size: int
    loop: int | None = None  # 0 is the innermost.
    offset: int = 0
    stride: int = 0
    table: Sequence[int] = ()


class DynamicSliceThunk(NamedTuple):
    allocations: Sequence[MovingSlice]  # What its thunks take for allocations.
    thunks: Sequence["Thunk"]


class UnknownThunk(NamedTuple):
    kind: str


class Thunk(NamedTuple):
    instruction: str  # Its name.
    work: (
        CopyThunk
        | MemsetThunk
        | KernelSequence
        | ReferenceThunk
        | WhileThunk
        | ConditionalThunk
        | DynamicSliceThunk
        | UnknownThunk
    )


class GpuProgram(NamedTuple):
    thunks: Sequence[Thunk]
    allocations: Sequence[int]  # Their sizes.
    # These three give numbers of allocations.
    parameters: Mapping[Index, int]
    results: Mapping[Index, int]
    constants: Mapping[str, int]  # By the name of the instruction.
    symbols: Mapping[int, str]  # The names that those constants have in the code.
    # By instruction: the arrays of its operands, then of its result, as they were assigned.
    assigned: Mapping[str, Sequence[BufferSlice]]
    # By the instruction that takes them, or "" for the caller: buffers that may hold anything.
    unspecified: Mapping[str, Sequence[BufferSlice]]
    overlap: (
        tuple[str, str] | None
    )  # Of two live values: the message, and the second's instruction.
    ptx: str  # As --stage=ptx prints it, or nothing.
    dot_type: str  # To which the compile may round the f32 operands of a dot of default precision.


class ProgramFault(Exception):
    """The compiled program is wrong, whatever its results. The message says where."""

    def __init__(self, kind: str, message: str, instruction: str = "") -> None:
        super().__init__(message)
        self.kind, self.instruction = kind, instruction
