"""What each device of a group gets from a collective."""

import functools
from collections.abc import Sequence

import numpy

from ..._hlo.meshes import Tiling
from ..._hlo.model import Instruction, Module
from ..._hlo.partitioning import region_shardings
from ..._hlo.shardings import Sharding
from .. import numpy_arrays
from ..dataflow import COMMUTATIVE, combiner
from ..devices import DeviceGrid, put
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


def is_collective(instruction: Instruction) -> bool:
    opcode = instruction.opcode.removesuffix("-start")
    return opcode in _OPCODES or instruction.target in _LEAVES_MANUAL


def groups(collective: Instruction, devices: DeviceGrid) -> list[list[int]]:
    if collective.target:
        return list(devices.grid().tolist())
    found = devices.groups(collective)
    if left_out := set(range(devices.size)).difference(*found):
        raise Lacking(
            f"{collective.name} leaves device {min(left_out)} out of its groups; "
            "give the module as many replicas and partitions as they have"
        )
    return found


def perform(module: Module, collective: Instruction, members: Members) -> list[Value]:
    results, shape = _results(module, collective, members), collective.shape
    if collective.opcode in ("all-gather-start", "collective-permute-start"):
        results = [[*operands, *own] for operands, own in zip(members, results, strict=True)]
    return [numpy_arrays.filled(shape, *own) for own in results]


def manual_tilings(module: Module, call: Instruction, partitions: int) -> list[Tiling]:
    """How each value is split, at either end of a manual region."""
    given, results = module.operands(call), list(call.shape.arrays().values())
    if call.target in ENTERS_MANUAL:
        wholes, pieces = [each.shape for each in given], results
        stated = region_shardings(module, call, "in") or [a.sharding or Sharding() for a in given]
    else:
        wholes, pieces = results, [each.shape for each in given]
        own = (call.sharding or Sharding()).of_arrays(call.shape)
        stated = region_shardings(module, call, "out") or list(own.values())
    tilings = []
    for sharding, whole, piece in zip(stated, wholes, pieces, strict=False):
        # A manual region splits by a dimension's major axes alone.
        fine = sharding.tiling(len(whole.sizes), partitions)
        counts = tuple(
            -(-a // b) if b else 1 for a, b in zip(whole.sizes, piece.sizes, strict=True)
        )
        merged, left = numpy.divmod(fine.counts, counts)
        if not left.any() and sorted(fine.places) == list(range(partitions)):
            places = {id_: tuple((at // merged).tolist()) for id_, at in fine.places.items()}
            tilings.append(Tiling(counts, places))
    if len(tilings) != len(wholes):
        raise Lacking(f"{call.name} does not say how its values are split in {partitions}")
    return tilings


def _results(module: Module, collective: Instruction, members: Members) -> Members:
    count, by_operand, proto = len(members), list(zip(*members, strict=True)), collective.proto
    axis = collective.dimensions[0] if collective.dimensions else 0
    match collective.opcode.removesuffix("-start"):
        case "all-gather":
            return [[numpy.concatenate(each, axis) for each in by_operand]] * count
        case "all-reduce":
            return [_reduced(module, collective, by_operand)] * count
        case "reduce-scatter":
            totals = _reduced(module, collective, by_operand)
            return list(zip(*(numpy.split(each, count, axis) for each in totals), strict=True))
        case "all-to-all" if collective.dimensions:
            sent = (numpy.split(each, count, axis) for each in by_operand[0])
            return [[numpy.concatenate(each, axis)] for each in zip(*sent, strict=True)]
        case "all-to-all":
            return by_operand
        case "collective-broadcast" if not getattr(proto, "has_dynamic_root", False):
            return [members[0]] * count
        case "collective-permute" if not proto.dynamic_slice_sizes:
            sources = {each.target: members[each.source] for each in proto.source_target_pairs}
            zeros = [numpy.zeros_like(each) for each in members[0]]
            return [sources.get(each, zeros) for each in range(count)]
        case "ragged-all-to-all":
            return _ragged_all_to_all(collective, members)
        case "custom-call":
            # Inside another manual region, each of its parts has a whole of its own.
            parts = _manual_parts(module, collective, count)
            wholes = {part: _joined(module, collective, by_operand, part) for part in {*parts}}
            return [wholes[each] for each in parts]
    raise Lacking(f"{collective.name} is a form of {collective.opcode} that we cannot evaluate")


def _reduced(module: Module, collective: Instruction, by_operand: Members) -> list[Array]:
    if (opcode := combiner(module, collective)) not in COMMUTATIVE:
        raise Lacking(
            f"{collective.name} may combine in any order, and its result may depend on it"
        )
    return [functools.reduce(getattr(numpy, COMMUTATIVE[opcode]), each) for each in by_operand]


def _ragged_all_to_all(collective: Instruction, members: Members) -> Members:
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


def _manual_parts(module: Module, call: Instruction, partitions: int) -> list[tuple[int, ...]]:
    """For each partition, those that differ from it only along the axes of the region that ends."""
    inside = [each.sharding for each in module.operands(call)[:1] if each.sharding]
    stated = region_shardings(module, call, "out")[:1] + inside
    found = next(filter(None, map(Sharding.manual_groups, stated)), [])
    group_of = {each: tuple(group) for group in found for each in group}
    return [group_of.get(each, tuple(range(partitions))) for each in range(partitions)]


def _joined(
    module: Module, call: Instruction, by_operand: Members, part: Sequence[int]
) -> list[Array]:
    tilings, wholes = manual_tilings(module, call, len(by_operand[0])), []
    for shape, tiling, pieces in zip(
        call.shape.arrays().values(), tilings, by_operand, strict=False
    ):
        wholes.append(whole := numpy.zeros(shape.sizes, pieces[0].dtype))
        seen: dict[tuple[int, ...], bytes] = {}
        for partition, piece in ((each, pieces[each]) for each in part):
            if seen.setdefault(tiling.places[partition], piece.tobytes()) != piece.tobytes():
                raise Undefined(f"{call.name} takes copies of one value, but the copies differ")
            put(whole, tiling, partition, piece)
    return wholes
