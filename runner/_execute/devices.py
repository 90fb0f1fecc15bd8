"""A module's devices: the groups in which they meet, and the piece of an array that each holds."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy

from .._base.errors import UsageError
from ..native.xla.messages import element_type, enum_name
from . import numpy_arrays
from .numpy_arrays import Array, Index

# These have no use_global_device_ids, and with a channel their groups are of partitions.
_ACROSS_PARTITIONS = ("all-to-all", "ragged-all-to-all", "collective-")

_SDY_SHARDING = re.compile(r"<(?:@([\w.$-]+)|mesh<([^<>]*)>), \[([^][]*)\]")
_SDY_AXIS = re.compile(r'"([^"]*)"(?::\((\d+)\)(\d+))?')


class DeviceGrid(NamedTuple):
    """They are numbered by replica, then by partition."""

    replicas: int = 1
    partitions: int = 1

    @property
    def size(self) -> int:
        return self.replicas * self.partitions

    def grid(self) -> Array:
        return numpy.arange(self.size).reshape(self)

    def groups(self, collective: Any) -> list[list[int]]:
        """As collective_ops_utils.cc forms them. A collective-permute's hold every possible id."""
        # Row `id` of each table has the devices that the id stands for.
        if not collective.channel_id:
            ids, tables = "replicas", self.grid().T[..., None]
        elif collective.opcode.startswith(_ACROSS_PARTITIONS):
            ids, tables = "partitions", self.grid()[..., None]
        elif collective.use_global_device_ids:
            ids, tables = "partitions", self.grid().reshape(1, -1, 1)
        else:
            ids, tables = "replicas", self.grid()[None]
        count, listed = tables.shape[1], _listed_groups(collective)
        pairs = ([each.source, each.target] for each in collective.source_target_pairs)
        if (highest := max(map(max, [[0], *listed, *pairs]))) >= count:
            raise UsageError(
                f"{collective.name} names device {highest} of {count}; pass -- --num_{ids}=N"
            )
        chosen = listed or [list(range(count))]
        return [table[group].ravel().tolist() for table in tables for group in chosen]


class Tiling(NamedTuple):
    counts: tuple[int, ...]  # Of the pieces along each dimension.
    places: dict[int, tuple[int, ...]]  # The piece of each partition that holds one.

    def piece(self, array: Array, partition: int) -> Array:
        """A view of it. Where the pieces do not divide the array, the last ones are short."""
        place = self.places.get(partition, (0,) * array.ndim)
        sizes = self.piece_sizes(array.shape)
        cuts = (slice(at * size, (at + 1) * size) for at, size in zip(place, sizes, strict=True))
        return numpy_arrays.window(array, cuts)

    def piece_sizes(self, whole: Sequence[int]) -> tuple[int, ...]:
        return tuple(-(-size // count) for size, count in zip(whole, self.counts, strict=True))

    def coarsened(self, whole: Sequence[int], piece: Sequence[int]) -> "Tiling":
        """Into pieces of these sizes. A manual region splits by a dimension's major axes alone."""
        counts = tuple(-(-a // b) if b else 1 for a, b in zip(whole, piece, strict=True))
        places = {
            partition: tuple(
                at * new // old for at, new, old in zip(place, counts, self.counts, strict=False)
            )
            for partition, place in self.places.items()
        }
        return Tiling(counts, places)


class _Mesh(NamedTuple):
    sizes: list[int]
    ids: list[int]  # In row-major order.

    def along(self, axes: Sequence[tuple[int, int, int]]) -> tuple[int, Array]:
        """The count of places along these axes, and the place of each device in `ids`.

        An axis is its number, and for a part of one, the size before the part and its own.
        """
        count, places = 1, numpy.zeros(len(self.ids), int)
        for number, before, size in axes:
            size = size or self.sizes[number]
            stride = math.prod(self.sizes[number:]) // (max(before, 1) * size)
            count, places = count * size, places * size + numpy.arange(len(places)) // stride % size
        return count, places

    def groups(self, axes: Sequence[tuple[int, int, int]]) -> list[list[int]]:
        """Of the devices at one place along the axes, the nth of each place form a group."""
        count, places = self.along(axes)
        ordered = numpy.array(self.ids)[numpy.argsort(places, kind="stable")]
        return list(ordered.reshape(count, -1).T.tolist())

    def tiling(self, dimensions: Sequence[Sequence[tuple[int, int, int]]]) -> Tiling:
        splits = [self.along(each) for each in dimensions]
        places = {id_: tuple(int(at[n]) for _, at in splits) for n, id_ in enumerate(self.ids)}
        return Tiling(tuple(count for count, _ in splits), places)


def tiling(sharding: Any, rank: int, partitions: int) -> Tiling:
    """Of an OpSharding. Where it is manual or replicated, each partition has the whole."""
    named, kind = _named(sharding), enum_name(sharding, "type")
    last = sharding.DESCRIPTOR.enum_values_by_name.get("UNREDUCED")
    if (named and named.unreduced_axes) or (
        last and last.number in (sharding.type, *sharding.last_tile_dims)
    ):
        raise UsageError("an unreduced array cannot be put together; reduce it in the module")
    if named and (named.mesh.axes or named.mesh.device_ids):
        dimensions = [_axes(each.axes) for each in named.dim_shardings]
        return _mesh(named.mesh).tiling(dimensions or [[]] * rank)
    if named or kind not in ("OTHER", "MAXIMAL"):
        return Tiling((1,) * rank, dict.fromkeys(range(partitions), (0,) * rank))
    counts = tuple(sharding.tile_assignment_dimensions) if kind == "OTHER" else (1,) * rank
    ids = sharding.tile_assignment_devices or _iota(
        sharding.iota_reshape_dims, sharding.iota_transpose_perm
    )
    places = (at[:rank] for at in numpy.ndindex(*counts))
    return Tiling(counts[:rank], dict(zip(ids, places, strict=True)))


def is_tiled(sharding: Any) -> bool:
    if named := _named(sharding):
        return any(each.axes for each in named.dim_shardings)
    return math.prod(sharding.tile_assignment_dimensions) > 1


def is_manual(sharding: Any) -> bool:
    if named := _named(sharding):
        return 0 < len(named.manual_axes) == len(named.mesh.axes)
    return enum_name(sharding, "type") == "MANUAL"


def manual_groups(sharding: Any) -> list[list[int]]:
    """The devices that differ only along its manual axes, if it names them."""
    named = _named((sharding.tuple_shardings or [sharding])[0])
    return _mesh(named.mesh).groups(_axes(named.manual_axes)) if named and named.manual_axes else []


def leaf_shardings(sharding: Any, shape: Any, index: Index = ()) -> dict[Index, Any]:
    """A tuple's sharding lists one for each array, token and empty tuple, or one for all."""

    def ends(shape: Any, index: Index) -> Iterator[tuple[Index, Any]]:
        for at, each in enumerate(shape.tuple_shapes):
            yield from ends(each, (*index, at))
        if not shape.tuple_shapes:
            yield index, shape

    listed = sharding.tuple_shardings
    return {
        at: listed[number] if listed else sharding
        for number, (at, each) in enumerate(ends(shape, index))
        if element_type(each) not in ("tuple", "token")
    }


def shardy_tilings(text: str, meshes: str) -> list[Tiling]:
    """Of the shardings in a frontend attribute, where releases before 0.12 keep them."""
    return [
        mesh.tiling([_shardy_axes(names, each) for each in re.findall(r"\{([^}]*)\}", dimensions)])
        for mesh, names, dimensions in _shardy_shardings(text, meshes)
    ]


def shardy_manual_groups(axes: str, shardings: str, meshes: str) -> list[list[int]]:
    """As `manual_groups`, from the same releases' attributes."""
    for mesh, names, _ in _shardy_shardings(shardings, meshes):
        return mesh.groups(_shardy_axes(names, axes.replace("\\", "")))
    return []


def _shardy_shardings(text: str, meshes: str) -> Iterator[tuple[_Mesh, list[str], str]]:
    """The mesh of each, the names of that mesh's axes, and the text of its dimensions."""
    text, meshes = (each.replace("\\", "") for each in (text, meshes))
    declared = dict(re.findall(r"([\w.$-]+) = #sdy\.mesh<([^<>]*)>", meshes))
    for name, inline, dimensions in _SDY_SHARDING.findall(text):
        mesh = inline or declared[name]
        sizes = {axis: int(size) for axis, size in re.findall(r'"([^"]*)"=(\d+)', mesh)}
        listed = re.search(r"device_ids=(\[[\d, ]*\])", mesh)
        ids = json.loads(listed[1]) if listed else list(range(math.prod(sizes.values())))
        yield _Mesh(list(sizes.values()), ids), list(sizes), dimensions


def _shardy_axes(names: list[str], text: str) -> list[tuple[int, int, int]]:
    return [(names.index(a), int(b or 0), int(c or 0)) for a, b, c in _SDY_AXIS.findall(text)]


def local(array: Array, split: Tiling, partition: int) -> Array:
    """The partition's piece, padded to the size of the others."""
    return numpy_arrays.padded(split.piece(array, partition), split.piece_sizes(array.shape))


def _field(message: Any, name: str) -> Any:
    """None if it is not set, or is newer than this release."""
    is_set = name in message.DESCRIPTOR.fields_by_name and message.HasField(name)
    return getattr(message, name) if is_set else None


def _named(sharding: Any) -> Any:
    return _field(sharding, "named_sharding")


def _iota(sizes: Sequence[int], order: Sequence[int]) -> list[int]:
    ids = numpy.arange(math.prod(sizes)).reshape(list(sizes))
    return list(ids.transpose(list(order) or range(ids.ndim)).ravel().tolist())


def _mesh(proto: Any) -> _Mesh:
    sizes, order = [each.size for each in proto.axes], _field(proto, "iota_transform")
    ids = _iota(order.reshape_dims, order.transpose_perm) if order else range(math.prod(sizes))
    return _Mesh(sizes, list(proto.device_ids or ids))


def _axes(references: Sequence[Any]) -> list[tuple[int, int, int]]:
    return [(a.mesh_axis_index, a.sub_axis_info.pre_size, a.sub_axis_info.size) for a in references]


def _listed_groups(collective: Any) -> list[list[int]]:
    listed = collective.collective_device_list
    if iota := _field(collective, "iota_collective_device_list") or _field(
        listed, "iota_replica_group_list"
    ):
        ids = _iota(iota.iota_reshape_dims, iota.iota_transpose_perm)
        return list(numpy.reshape(ids, (iota.num_replica_groups, -1)).tolist())
    if by_axes := _field(collective, "mesh_axes_replica_group_list"):
        return _mesh(by_axes.mesh).groups(_axes(by_axes.axes))
    groups = listed.replica_groups or collective.replica_groups
    return [list(each.replica_ids) for each in groups if each.replica_ids]
