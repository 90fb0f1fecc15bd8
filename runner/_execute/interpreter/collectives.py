"""What each device of a group gets from a collective."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy

from .. import devices as sharding
from .. import numpy_arrays
from ..devices import DeviceGrid, Tiling
from ..graph import COMMUTATIVE, Graph
from ..numpy_arrays import Array, Value
from .errors import Lacking, Undefined

_OPCODES = {
    *("all-gather", "all-reduce", "all-to-all", "collective-broadcast", "collective-permute"),
    *("ragged-all-to-all", "reduce-scatter"),
}
# The ends of a region in which the program is written for one partition, as with JAX's shard_map.
ENTERS_MANUAL = ("SPMDFullToShardShape", "xla.sdy.GlobalToLocalShape")
_LEAVES_MANUAL = ("SPMDShardToFullShape", "xla.sdy.LocalToGlobalShape")

# By device, and then by operand or result.
Members = Sequence[Sequence[Array]]


def is_collective(instruction: Any) -> bool:
    opcode = instruction.opcode.removesuffix("-start")
    return opcode in _OPCODES or instruction.custom_call_target in _LEAVES_MANUAL


def groups(collective: Any, devices: DeviceGrid) -> list[list[int]]:
    if collective.custom_call_target:
        return list(devices.grid().tolist())
    found = devices.groups(collective)
    if left_out := set(range(devices.size)).difference(*found):
        raise Lacking(
            f"{collective.name} leaves device {min(left_out)} out of its groups; "
            "give the module as many replicas and partitions as they have"
        )
    return found


def perform(graph: Graph, collective: Any, members: Members) -> list[Value]:
    results, shape = _results(graph, collective, members), collective.shape
    if collective.opcode in ("all-gather-start", "collective-permute-start"):
        results = [[*operands, *own] for operands, own in zip(members, results, strict=True)]
    return [numpy_arrays.filled(shape, *own) for own in results]


def manual_tilings(graph: Graph, call: Any, partitions: int) -> list[Tiling]:
    """How each value is split, at either end of a manual region."""
    enters, operands = call.custom_call_target in ENTERS_MANUAL, graph.operands(call)
    results, given = list(numpy_arrays.leaves(call.shape)), [each.shape for each in operands]
    sizes = [[each.dimensions for each in side] for side in (given, results)]
    wholes, pieces = sizes if enters else sizes[::-1]
    if text := call.frontend_attributes.map.get(f"xla.sdy.{'in' if enters else 'out'}_shardings"):
        meshes = graph.module.frontend_attributes.map.get("xla.sdy.meshes", "")
        found = sharding.shardy_tilings(text, meshes)
    else:
        own = sharding.leaf_shardings(call.sharding, call.shape).values()
        stated = [each.sharding for each in operands] if enters else own
        found = [
            sharding.tiling(a, len(b), partitions) for a, b in zip(stated, wholes, strict=False)
        ]
    tilings = [each.coarsened(*rest) for each, *rest in zip(found, wholes, pieces, strict=False)]
    for tiling, own_tiling in zip(tilings, found, strict=False):
        splits = all(a % b == 0 for a, b in zip(own_tiling.counts, tiling.counts, strict=True))
        if not splits or sorted(tiling.places) != list(range(partitions)):
            tilings = []
    if len(tilings) != len(wholes):
        raise Lacking(f"{call.name} does not say how its values are split in {partitions}")
    return tilings


def _results(graph: Graph, collective: Any, members: Members) -> Members:
    count, by_operand = len(members), list(zip(*members, strict=True))
    axis = collective.dimensions[0] if collective.dimensions else 0
    match collective.opcode.removesuffix("-start"):
        case "all-gather":
            return [[numpy.concatenate(each, axis) for each in by_operand]] * count
        case "all-reduce":
            return [_reduced(graph, collective, by_operand)] * count
        case "reduce-scatter":
            totals = _reduced(graph, collective, by_operand)
            return list(zip(*(numpy.split(each, count, axis) for each in totals), strict=True))
        case "all-to-all" if collective.dimensions:
            sent = (numpy.split(each, count, axis) for each in by_operand[0])
            return [[numpy.concatenate(each, axis)] for each in zip(*sent, strict=True)]
        case "all-to-all":
            return by_operand
        case "collective-broadcast" if not getattr(collective, "has_dynamic_root", False):
            return [members[0]] * count
        case "collective-permute" if not collective.dynamic_slice_sizes:
            sources = {each.target: members[each.source] for each in collective.source_target_pairs}
            zeros = [numpy.zeros_like(each) for each in members[0]]
            return [sources.get(each, zeros) for each in range(count)]
        case "ragged-all-to-all":
            return _ragged_all_to_all(collective, members)
        case "custom-call":
            # Inside another manual region, each of its parts has a whole of its own.
            parts = _manual_parts(graph, collective, count)
            wholes = {part: _joined(graph, collective, by_operand, part) for part in {*parts}}
            return [wholes[each] for each in parts]
    raise Lacking(f"{collective.name} is a form of {collective.opcode} that we cannot evaluate")


def _reduced(graph: Graph, collective: Any, by_operand: Members) -> list[Array]:
    if (combiner := graph.combiner(collective)) not in COMMUTATIVE:
        raise Lacking(
            f"{collective.name} may combine in any order, and its result may depend on it"
        )
    return [functools.reduce(getattr(numpy, COMMUTATIVE[combiner]), each) for each in by_operand]


def _ragged_all_to_all(collective: Any, members: Members) -> Members:
    outputs = [each[1].copy() for each in members]
    written = [numpy.zeros(len(each), bool) for each in outputs]
    for rows, _, starts, sizes, places, _ in members:
        slices = zip(*(each.ravel().tolist() for each in (starts, sizes, places)), strict=True)
        for number, (start, size, place) in enumerate(slices):
            target = number * len(members) // starts.size
            room, sent = written[target][place : place + size], rows[start : start + size]
            if min(start, place) < 0 or not size == len(room) == len(sent) or room.any():
                raise Undefined(f"{collective.name} has slices that overlap or are out of range")
            room[...], outputs[target][place : place + size] = True, sent
    return [[each] for each in outputs]


def _manual_parts(graph: Graph, call: Any, partitions: int) -> list[tuple[int, ...]]:
    """For each partition, those that differ from it only along the axes of the region that ends."""
    if text := call.frontend_attributes.map.get("xla.sdy.manual_axes"):
        meshes = graph.module.frontend_attributes.map.get("xla.sdy.meshes", "")
        shardings = call.frontend_attributes.map.get("xla.sdy.out_shardings", "")
        found = sharding.shardy_manual_groups(text, shardings, meshes)
    else:
        found = sharding.manual_groups(graph.operands(call)[0].sharding) if call.operand_ids else []
    group_of = {each: tuple(group) for group in found for each in group}
    return [group_of.get(each, tuple(range(partitions))) for each in range(partitions)]


def _joined(graph: Graph, call: Any, by_operand: Members, part: Sequence[int]) -> list[Array]:
    tilings, wholes = manual_tilings(graph, call, len(by_operand[0])), []
    for leaf, tiling, pieces in zip(
        numpy_arrays.leaves(call.shape), tilings, by_operand, strict=False
    ):
        wholes.append(whole := numpy.zeros(leaf.dimensions, pieces[0].dtype))
        seen: dict[tuple[int, ...], bytes] = {}
        for partition, piece in ((each, pieces[each]) for each in part):
            if seen.setdefault(tiling.places[partition], piece.tobytes()) != piece.tobytes():
                raise Undefined(f"{call.name} takes copies of one value, but the copies differ")
            place = tiling.piece(whole, partition)
            place[...] = numpy_arrays.cropped(piece, place.shape)
    return wholes
