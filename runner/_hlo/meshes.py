"""Grids of devices, the groups in which they meet, and the piece of an array that each holds."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class Axis(NamedTuple):
    """Of a mesh. A part of one has the size before the part, and its own."""

    number: int
    before: int = 0
    size: int = 0


class Tiling(NamedTuple):
    counts: tuple[int, ...]  # Of the pieces along each dimension.
    places: dict[int, tuple[int, ...]]  # The piece of each partition that holds one.

    def piece_sizes(self, whole: Sequence[int]) -> tuple[int, ...]:
        return tuple(-(-size // count) for size, count in zip(whole, self.counts, strict=True))


class Mesh(NamedTuple):
    """Its devices are listed, or else are a range that is reshaped and transposed."""

    sizes: tuple[int, ...] = ()
    listed: tuple[int, ...] = ()
    reshape: tuple[int, ...] = ()
    transpose: tuple[int, ...] = ()

    @property
    def ids(self) -> list[int]:
        """In row-major order."""
        if self.listed:
            return list(self.listed)
        sizes, ids = self.reshape or self.sizes, [0]
        for at in self.transpose or range(len(sizes)):
            stride = math.prod(sizes[at + 1 :])
            ids = [first + step * stride for first in ids for step in range(sizes[at])]
        return ids

    def count_along(self, axes: Sequence[Axis]) -> int:
        return math.prod(each.size or self.sizes[each.number] for each in axes)

    def groups(self, axes: Sequence[Axis]) -> list[list[int]]:
        """Of the devices at one place along the axes, the nth of each place form a group."""
        at_place: list[list[int]] = [[] for _ in range(self.count_along(axes))]
        for position, id_ in enumerate(self.ids):
            at_place[self._place(position, axes)].append(id_)
        return list(map(list, zip(*at_place, strict=True)))

    def tiling(self, dimensions: Sequence[Sequence[Axis]]) -> Tiling:
        """Of an array, given the axes that split each of its dimensions."""
        places = {
            id_: tuple(self._place(position, axes) for axes in dimensions)
            for position, id_ in enumerate(self.ids)
        }
        return Tiling(tuple(map(self.count_along, dimensions)), places)

    def _place(self, position: int, axes: Sequence[Axis]) -> int:
        place = 0
        for each in axes:
            size = self.count_along([each])
            stride = math.prod(self.sizes[each.number :]) // (max(each.before, 1) * size)
            place = place * size + position // stride % size
        return place


def mesh_of(proto: Any) -> Mesh:
    """Of a MeshProto."""
    mesh = Mesh(tuple(each.size for each in proto.axes), tuple(proto.device_ids))
    if order := optional(proto, "iota_transform"):
        return Mesh(mesh.sizes, mesh.listed, tuple(order.reshape_dims), tuple(order.transpose_perm))
    return mesh


def axes_of(references: Sequence[Any]) -> tuple[Axis, ...]:
    """Of AxisRefProtos."""
    return tuple(
        Axis(each.mesh_axis_index, each.sub_axis_info.pre_size, each.sub_axis_info.size)
        for each in references
    )


def replica_groups(collective: Any) -> list[list[int]]:
    """Of an HloInstructionProto, in whichever form it has them. It may have none."""
    listed = collective.collective_device_list
    iota = optional(collective, "iota_collective_device_list")
    if iota := iota or optional(listed, "iota_replica_group_list"):
        sizes = iota.num_replica_groups, iota.num_devices_per_group
        mesh = Mesh(sizes, (), tuple(iota.iota_reshape_dims), tuple(iota.iota_transpose_perm))
        return mesh.groups([Axis(1)])
    if by_axes := optional(collective, "mesh_axes_replica_group_list"):
        return mesh_of(by_axes.mesh).groups(axes_of(by_axes.axes))
    groups = listed.replica_groups or collective.replica_groups
    return [list(each.replica_ids) for each in groups if each.replica_ids]


def optional(message: Any, field: str) -> Any:
    """None if it is not set, or is newer than this release."""
    is_set = field in message.DESCRIPTOR.fields_by_name and message.HasField(field)
    return getattr(message, field) if is_set else None
