"""Shardings, from each of their forms: tiles or named axes, as a proto or as text, and Shardy's."""

import functools
import math
import re
from typing import Any, NamedTuple

from .._base.errors import UsageError
from .lexing import items, numbers
from .meshes import Axis, Mesh, Tiling, axes_of, mesh_of, optional
from .shapes import Index, Shape, enum_name

Axes = tuple[Axis, ...]

_TILES = re.compile(r"devices=\[([\d,]*)\](?:<=\[([\d,]*)\](?:T\(([\d,]*)\))?|([\d,]*))")
_AXIS_SIZE = re.compile(r"""["']([^"']*)["']=(\d{1,18})\b""")
_AXIS = re.compile(r"""["']([^"']*)["'](?::\((\d+)\)(\d+))?""")
_DEVICE_IDS = re.compile(r"device_ids?=(?:\(\[([\d,]*)\](?:T\(([\d,]*)\))?|[(\[]?([\d, ]*))")
_SHARDY_MESH = re.compile(r"([\w.$-]+) = #sdy\.mesh<([^<>]*)>")
_SHARDY_SHARDING = re.compile(r"<(?:@([\w.$-]+)|mesh<([^<>]*)>), (\[[^][]*\])")


class Sharding(NamedTuple):
    """Tiles are a mesh with an axis for each dimension. With no mesh, every device has it all."""

    mesh: Mesh = Mesh()
    dimensions: tuple[Axes, ...] = ()  # The axes that split each. Empty if nothing is split.
    manual_axes: Axes = ()
    is_manual: bool = False  # Along every axis.
    is_unreduced: bool = False
    is_named: bool = False  # It has named axes, as Shardy's have, and not tiles.
    elements: tuple["Sharding", ...] = ()  # A tuple has one for each leaf of its shape.

    @property
    def device_count(self) -> int:
        """That its mesh spans."""
        return math.prod(self.mesh.sizes)

    @property
    def counts(self) -> tuple[int, ...]:
        """Of the pieces along each of `dimensions`."""
        return tuple(map(self.mesh.count_along, self.dimensions))

    @property
    def is_tiled(self) -> bool:
        return any(self.dimensions) if self.is_named else self.device_count > 1

    @property
    def parts(self) -> tuple["Sharding", ...]:
        return self.elements or (self,)

    def of_arrays(self, shape: Shape, index: Index = ()) -> dict[Index, "Sharding"]:
        """That of each array in the shape. One sharding may stand for all of a tuple."""
        return {
            at: self.elements[number] if self.elements else self
            for number, (at, leaf) in enumerate(shape.leaves(index))
            if leaf.is_array
        }

    def tiling(self, rank: int, partitions: int) -> Tiling:
        """Where it is manual or replicated, each partition has the whole."""
        if self.is_unreduced:
            raise UsageError("an unreduced array cannot be put together; reduce it in the module")
        mesh = self.mesh if self.mesh != Mesh() else Mesh((partitions,))
        return mesh.tiling(self.dimensions or [()] * rank)

    def manual_groups(self) -> list[list[int]]:
        """The devices that differ only along its manual axes, if it names them."""
        first = self.parts[0]
        return first.mesh.groups(first.manual_axes) if first.is_named and first.manual_axes else []


def sharding_of(proto: Any) -> Sharding:
    """Of an OpSharding."""
    return _sharding_of(proto.__class__, proto.SerializeToString())


@functools.lru_cache(maxsize=4096)
def _sharding_of(message_class: Any, serialized: bytes) -> Sharding:
    proto = message_class.FromString(serialized)
    if proto.tuple_shardings:
        return Sharding(elements=tuple(map(sharding_of, proto.tuple_shardings)))
    if named := optional(proto, "named_sharding"):
        dimensions = tuple(axes_of(each.axes) for each in named.dim_shardings)
        manual = axes_of(named.manual_axes)
        return _named(mesh_of(named.mesh), dimensions, manual, bool(named.unreduced_axes))
    mesh = Mesh(
        tuple(proto.tile_assignment_dimensions),
        tuple(proto.tile_assignment_devices),
        tuple(proto.iota_reshape_dims),
        tuple(proto.iota_transpose_perm),
    )
    kinds = proto.DESCRIPTOR.enum_types_by_name["Type"].values_by_number
    last = [kinds[each].name.lower() for each in proto.last_tile_dims]
    last = ["replicated"] if proto.replicate_on_last_tile_dim else last
    return _tiled(enum_name(proto, "type").lower(), mesh, last)


def parse_sharding(text: str) -> Sharding:
    """Of the value of an instruction's attribute."""
    parts = items(re.sub(r"/\*index=\d+\*/", "", text)) or [""]
    if parts[0].startswith("{"):
        return Sharding(elements=tuple(map(parse_sharding, parts)))
    if parts[0].startswith(("mesh[", "maximal_mesh[", "single_device[")):
        return _parse_named(parts)
    own = ",".join(parts).partition(" metadata=")[0]
    kind, *last = re.findall(r"\b(?:[a-z]+\b|last_tile_dim_replicate)", own) or [""]
    if tiles := _TILES.match(own):
        sizes, reshape, transpose, listed = (tuple(numbers(each)) for each in tiles.groups(""))
        last = [each for each in last if each not in ("shard", "as", "like")]
        return _tiled("other", Mesh(sizes, listed, reshape, transpose), last)
    return _tiled(kind, Mesh(listed=tuple(numbers(own)[:1])), [])


def shardy_meshes(text: str) -> list[Mesh]:
    """Those that a frontend attribute declares, or has inside its shardings."""
    return [_parse_mesh(each)[0] for each in re.findall(r"mesh<([^<>]*)>", text.replace("\\", ""))]


def shardy_shardings(text: str, meshes: str, manual_axes: str = "") -> list[Sharding]:
    """Those in a frontend attribute, where releases before 0.12 keep them."""
    text, meshes, manual_axes = (each.replace("\\", "") for each in (text, meshes, manual_axes))
    declared, found = dict(_SHARDY_MESH.findall(meshes)), []
    for name, inline, dimensions in _SHARDY_SHARDING.findall(text):
        mesh, names = _parse_mesh(inline or declared[name])
        split = tuple(_parse_axes(each, names) for each in items(dimensions))
        found.append(_named(mesh, split, _parse_axes(manual_axes, names), False))
    return found


def _tiled(kind: str, mesh: Mesh, last: list[str]) -> Sharding:
    """`last` says what the axes are for that follow those of the array's dimensions."""
    if kind == "maximal":
        return Sharding(Mesh(listed=mesh.listed))
    if kind != "other":
        return Sharding(is_manual=kind == "manual", is_unreduced=kind == "unreduced")
    rank = len(mesh.sizes) - len(last)
    dimensions = tuple((Axis(at),) for at in range(rank))
    manual = tuple(Axis(at) for at, each in enumerate(last, rank) if each == "manual")
    return Sharding(mesh, dimensions, manual, is_unreduced="unreduced" in last)


def _named(mesh: Mesh, dimensions: tuple[Axes, ...], manual: Axes, is_unreduced: bool) -> Sharding:
    is_manual = 0 < len(manual) == len(mesh.sizes)
    return Sharding(
        mesh, dimensions if any(dimensions) else (), manual, is_manual, is_unreduced, True
    )


def _parse_named(parts: list[str]) -> Sharding:
    stated = {each.partition("=")[0]: each for each in parts[1:]}
    mesh, names = _parse_mesh(f"{parts[0]}, {stated.get('device_ids', '')}")
    dimensions = next((items(each) for each in parts if each.startswith("[")), [])
    manual = _parse_axes(stated.get("manual", ""), names)
    if "manual" in parts:
        manual = tuple(map(Axis, range(len(names))))
    split = tuple(_parse_axes(each, names) for each in dimensions)
    return _named(mesh, split, manual, any(each.startswith("unreduced") for each in parts))


def _parse_mesh(text: str) -> tuple[Mesh, list[str]]:
    """With the names of its axes."""
    sizes = {name: int(size) for name, size in _AXIS_SIZE.findall(text)}
    ids = _DEVICE_IDS.search(_AXIS_SIZE.sub("", text))
    reshape, transpose, listed = (tuple(numbers(e)) for e in (ids.groups("") if ids else [""] * 3))
    return Mesh(tuple(sizes.values()), listed, reshape, transpose), list(sizes)


def _parse_axes(text: str, names: list[str]) -> Axes:
    return tuple(Axis(names.index(a), int(b or 0), int(c or 0)) for a, b, c in _AXIS.findall(text))
