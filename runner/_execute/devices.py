"""A module's devices, and the piece of an array that each holds."""

from typing import NamedTuple

import numpy

from .._base.section import Section
from .._compile.session import Session
from .._hlo.meshes import Tiling
from .._hlo.model import Instruction, Module
from . import numpy_arrays
from .numpy_arrays import Array, Value

IDS = ("replica-id", "partition-id")


class DeviceGrid(NamedTuple):
    """They are numbered by replica, then by partition."""

    replicas: int = 1
    partitions: int = 1

    @property
    def size(self) -> int:
        return self.replicas * self.partitions

    def id_of(self, device: int, asking: Instruction) -> Value:
        id_ = divmod(device, self.partitions)[IDS.index(asking.opcode)]
        return numpy_arrays.filled(asking.shape, numpy.array(id_))


class ModuleOnDevices(NamedTuple):
    """A module to run or to evaluate, with the session that does so and the input to name."""

    session: Session
    section: Section
    module: Module
    devices: DeviceGrid


def piece(array: Array, tiling: Tiling, partition: int) -> Array:
    """A view of it. Where the pieces do not divide the array, the last ones are short."""
    place = tiling.places.get(partition, (0,) * array.ndim)
    pairs = zip(place, tiling.piece_sizes(array.shape), strict=True)
    return numpy_arrays.window(array, (slice(at * size, (at + 1) * size) for at, size in pairs))


def local(array: Array, tiling: Tiling, partition: int) -> Array:
    """The partition's piece, padded to the size of the others."""
    return numpy_arrays.padded(piece(array, tiling, partition), tiling.piece_sizes(array.shape))


def put(array: Array, tiling: Tiling, partition: int, own: Array) -> None:
    """The inverse of `local`."""
    place = piece(array, tiling, partition)
    place[...] = numpy_arrays.cropped(own, place.shape)
