"""What a kernel is launched with."""

from typing import NamedTuple

import numpy
from numpy.typing import NDArray

# As a float of any width this byte makes a huge value, so what was never written stands out.
POISON = 0x7B

Dimensions = tuple[int, int, int]


class DeviceAllocation:
    """Memory as cudaMalloc gives it, which also knows which of its bytes somebody wrote."""

    def __init__(self, size: int) -> None:
        self.data: NDArray[numpy.uint8] = numpy.full(size, POISON, numpy.uint8)
        self.written: NDArray[numpy.bool_] = numpy.zeros(size, bool)


class DeviceBuffer(NamedTuple):
    """A pointer, and all that may be reached through it."""

    name: str  # For messages.
    allocation: DeviceAllocation
    offset: int
    size: int
    writable: bool = True


class TensorMap(NamedTuple):
    """The arguments of cuTensorMapEncodeTiled. The innermost dimension is first."""

    buffer: DeviceBuffer
    element_bytes: int
    dimensions: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes, of each dimension but the first.
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    swizzle_bytes: int  # 0, 32, 64 or 128.


class LaunchDimensions(NamedTuple):
    grid: Dimensions
    block: Dimensions
    shared_bytes: int = 0  # Dynamic shared memory.
    cluster: Dimensions = (1, 1, 1)


# Bytes are passed by value.
KernelArgument = DeviceBuffer | TensorMap | bytes
