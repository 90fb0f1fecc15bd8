"""A module's devices: the groups in which they meet, and the piece of an array that each holds."""

from typing import NamedTuple

import numpy

from .._base.errors import UsageError
from .._base.section import Section
from .._compile.session import Session
from .._hlo.meshes import Tiling, replica_groups
from .._hlo.model import Instruction, Module
from . import numpy_arrays
from .numpy_arrays import Array

# These have no use_global_device_ids, and with a channel their groups are of partitions.
_ACROSS_PARTITIONS = ("all-to-all", "ragged-all-to-all", "collective-")


class DeviceGrid(NamedTuple):
    """They are numbered by replica, then by partition."""

    replicas: int = 1
    partitions: int = 1

    @property
    def size(self) -> int:
        return self.replicas * self.partitions

    def grid(self) -> Array:
        return numpy.arange(self.size).reshape(self)

    def groups(self, collective: Instruction) -> list[list[int]]:
        """As collective_ops_utils.cc forms them. A collective-permute's hold every possible id."""
        # Row `id` of each table has the devices that the id stands for.
        if not collective.proto.channel_id:
            ids, tables = "replicas", self.grid().T[..., None]
        elif collective.opcode.startswith(_ACROSS_PARTITIONS):
            ids, tables = "partitions", self.grid()[..., None]
        elif collective.proto.use_global_device_ids:
            ids, tables = "partitions", self.grid().reshape(1, -1, 1)
        else:
            ids, tables = "replicas", self.grid()[None]
        count, listed = tables.shape[1], replica_groups(collective.proto)
        pairs = ([each.source, each.target] for each in collective.proto.source_target_pairs)
        if (highest := max(map(max, [[0], *listed, *pairs]))) >= count:
            raise UsageError(
                f"{collective.name} names device {highest} of {count}; pass -- --num_{ids}=N"
            )
        chosen = listed or [list(range(count))]
        return [table[group].ravel().tolist() for table in tables for group in chosen]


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
