"""What each device of a group gets from a collective."""

import functools
import itertools
from collections.abc import Sequence

import numpy

from ..._hlo.meshes import Tiling
from ..._hlo.model import Instruction, Module
from ..._hlo.partitioning import device_groups, region_shardings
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
# Their result is their operands, then what they make.
KEEP_OPERANDS = ("all-gather-start", "collective-permute-start")
# The ends of a region in which the program is written for one partition, as with JAX's shard_map.
ENTERS_MANUAL = ("SPMDFullToShardShape", "xla.sdy.GlobalToLocalShape")
LEAVES_MANUAL = ("SPMDShardToFullShape", "xla.sdy.LocalToGlobalShape")

# By device, and then by operand or result.
Members = Sequence[Sequence[Array]]


def is_collective(instruction: Instruction) -> bool:
    opcode = instruction.opcode.removesuffix("-start")
    return opcode in _OPCODES or instruction.target in LEAVES_MANUAL


def groups(collective: Instruction, devices: DeviceGrid) -> list[list[int]]:
    if collective.target:
        return list(numpy.arange(devices.size).reshape(devices).tolist())
    found = device_groups(collective, *devices)
    if left_out := set(range(devices.size)).difference(*found):
        raise Lacking(
            f"{collective.name} leaves device {min(left_out)} out of its groups; "
            "give the module as many replicas and partitions as they have"
        )
    return found


def perform(module: Module, collective: Instruction, members: Members) -> list[Value]:
    results, shape = _results(module, collective, members), collective.shape
    if collective.opcode in KEEP_OPERANDS:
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
        sizes = zip(whole.sizes, piece.sizes, strict=True)
        counts = tuple(-(-size // own) if own else 1 for size, own in sizes)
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
            return _out_of_region(module, collective, members)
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


def _out_of_region(module: Module, call: Instruction, members: Members) -> Members:
    """Inside another region, those that differ only along this one's axes share a whole."""
    inside = [each.sharding for each in module.operands(call)[:1] if each.sharding]
    stated = region_shardings(module, call, "out")[:1] + inside
    parts = next(filter(None, map(Sharding.manual_groups, stated)), [list(range(len(members)))])
    tilings, found = manual_tilings(module, call, len(members)), dict[int, list[Array]]()
    for part in parts:
        wholes = [a.copy() for a in numpy_arrays.flat(numpy_arrays.filled(call.shape)).values()]
        seen: dict[object, bytes] = {}
        for partition, (at, tiling) in itertools.product(part, enumerate(tilings)):
            piece = members[partition][at]
            if seen.setdefault((at, tiling.places[partition]), piece.tobytes()) != piece.tobytes():
                raise Undefined(f"{call.name} takes copies of one value, but the copies differ")
            put(wholes[at], tiling, partition, piece)
        found |= dict.fromkeys(part, wholes)
    return [found[each] for each in range(len(members))]
