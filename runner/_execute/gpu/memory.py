"""One device's allocations, and the arrays in them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy

from ..._hlo.shapes import Index, Shape
from .. import numpy_arrays
from ..numpy_arrays import Array, Arrays
from ..ptx.arguments import POISON, DeviceAllocation, DeviceBuffer
from ..thunks import BufferSlice, ProgramFault


class PlacedArray(NamedTuple):
    name: str  # For messages.
    shape: Shape
    place: BufferSlice


Placed = dict[Index, PlacedArray]


class DeviceMemory:
    def __init__(self, allocations: Sequence[DeviceBuffer], in_use: list[DeviceBuffer]) -> None:
        self._allocations = allocations
        self.in_use = in_use  # By the kernels that a dependent launch would not wait for.

    @classmethod
    def poisoned(cls, sizes: Iterable[int]) -> "DeviceMemory":
        return cls([DeviceBuffer("", DeviceAllocation(e), 0, e) for e in sizes], [])

    def whole(self, allocation: int) -> BufferSlice:
        return BufferSlice(allocation, 0, self._allocations[allocation].size)

    def buffer(self, place: BufferSlice, name: str = "") -> DeviceBuffer:
        whole = self._allocations[place.allocation]
        if place.offset < 0 or place.offset + place.size > whole.size:
            raise ProgramFault("out-of-bounds", f"it takes {place}, which has {whole.size}")
        return DeviceBuffer(name, whole.allocation, whole.offset + place.offset, place.size)

    def read(self, array: PlacedArray, verb: str = "reads") -> Array:
        data, written = contents(self.buffer(array.place))
        if not (written := written[: array.shape.byte_size]).all():
            raise ProgramFault(
                "unwritten",
                f"it {verb} {array.name}, of which nothing has written {(~written).sum()} of "
                f"{written.size} bytes; the first of those is byte {written.argmin()}",
            )
        return numpy_arrays.from_memory(data, array.shape)

    def read_on_host(self, array: PlacedArray) -> Array:
        """This waits for every kernel."""
        self.in_use.clear()
        return self.read(array)

    def read_all(self, placed: Placed, verb: str = "reads") -> Arrays:
        return {at: self.read(each, verb) for at, each in placed.items()}

    def write_all(self, placed: Placed, arrays: Arrays) -> None:
        for at, (_, shape, place) in placed.items():
            self.fill(place, numpy_arrays.to_memory(numpy.asarray(arrays[at]), shape))

    def fill(self, place: BufferSlice, values: Array) -> None:
        """From its start."""
        if len(values) > place.size:
            raise ProgramFault("out-of-bounds", f"it writes {len(values)} bytes to {place}")
        data, written = contents(self.buffer(place))
        data[: len(values)], written[: len(values)] = values, True

    def copy(self, source: BufferSlice, destination: BufferSlice) -> None:
        old, new = contents(self.buffer(source)), contents(self.buffer(destination))
        new[0][:], new[1][:] = old

    def poison(self, place: BufferSlice) -> None:
        data, written = contents(self.buffer(place))
        data[:], written[:] = POISON, False


def contents(buffer: DeviceBuffer) -> tuple[Array, Array]:
    """Views of its bytes, and of whether each was written."""
    part = slice(buffer.offset, buffer.offset + buffer.size)
    return buffer.allocation.data[part], buffer.allocation.written[part]


def leave_unspecified(buffer: DeviceBuffer) -> None:
    """It may be read, whatever it holds."""
    contents(buffer)[1][:] = True
