"""What a module shows of the devices that it is for, and of whether it has been partitioned."""

import math
import re
from typing import NamedTuple

from .._base.errors import UsageError
from .meshes import optional, replica_groups
from .model import Instruction, Module
from .shardings import Sharding, sharding_of, shardy_meshes, shardy_shardings

_SHARDY = "xla.sdy."
# The partitioner removes these.
_ANNOTATIONS = ("Sharding", "SPMDFullToShardShape")
# These have no use_global_device_ids, and with a channel their groups are of partitions.
_ACROSS_PARTITIONS = ("all-to-all", "ragged-all-to-all", "collective-")


class Partitioning(NamedTuple):
    counts: frozenset[int] = frozenset()  # Of devices, above one, that shardings and meshes span.
    uses_shardy: bool = False
    seems_done: bool = False


def of(module: Module) -> Partitioning:
    """The module is one that was made from a proto."""
    shardings: set[Sharding] = set()
    marks, targets = set(module.frontend_attributes.items()), set()
    is_per_device = False
    for each in module.instructions():
        shardings.update(part for sharding in _shardings(each) for part in sharding.parts)
        marks.update(each.frontend_attributes.items())
        targets.add(each.target)
        is_per_device |= each.opcode == "partition-id" or each.proto.use_global_device_ids
    shardys = [value for key, value in marks if key.startswith(_SHARDY)]
    meshes = [*(each.mesh for each in shardings), *(m for e in shardys for m in shardy_meshes(e))]
    counts = frozenset(math.prod(each.sizes) for each in meshes) - {1}
    calls_shardy = any(each.startswith(_SHARDY) for each in targets)
    # From 0.12, JAX's compile writes Shardy's shardings as HLO's own, with named axes.
    uses_shardy = bool(shardys) or calls_shardy or any(each.is_named for each in shardings)
    # The partitioner renames the entry, and leaves shardings beside the shapes of one device.
    has_traces = re.search(r"_spmd(\.\d+)?$", module.entry.name) or (counts and is_per_device)
    # Before it, only a shard_map holds code for one device.
    is_manual = any(each.is_manual or each.manual_axes for each in shardings)
    is_annotated = is_manual or calls_shardy or not targets.isdisjoint(_ANNOTATIONS)
    return Partitioning(counts, uses_shardy, bool(has_traces) and not is_annotated)


def split_signature(module: Module) -> list[Sharding]:
    """How the partitioner split each parameter and then the result. Only a proto records it."""
    result = optional(module.proto, "spmd_output_sharding")
    return [*map(sharding_of, [*module.proto.spmd_parameters_shardings, result])] if result else []


def region_shardings(module: Module, call: Instruction, side: str) -> list[Sharding]:
    """Those that releases before 0.12 give the call that is a manual region's "in" or "out"."""
    marks = module.frontend_attributes | call.frontend_attributes
    keys = (f"{side}_shardings", "meshes", "manual_axes")
    return shardy_shardings(*(marks.get(_SHARDY + each, "") for each in keys))


def devices_in_groups(module: Module) -> int:
    """The number of devices that the collectives name."""
    return 1 + max(map(highest_device, module.instructions()))


def highest_device(instruction: Instruction) -> int:
    """Of those that its groups or its pairs name, or else 0."""
    pairs = ((pair.source, pair.target) for pair in instruction.proto.source_target_pairs)
    return max([0, *map(max, pairs), *map(max, replica_groups(instruction.proto))])


def device_groups(collective: Instruction, replicas: int, partitions: int) -> list[list[int]]:
    """As collective_ops_utils.cc forms them, with devices numbered by replica and then by
    partition. A collective-permute's hold every possible id."""
    proto = collective.proto
    grid = [range(each * partitions, (each + 1) * partitions) for each in range(replicas)]
    # Row `id` of each table has the devices that the id stands for.
    if not proto.channel_id:
        ids, tables = "replicas", [[[row[at]] for row in grid] for at in range(partitions)]
    elif collective.opcode.startswith(_ACROSS_PARTITIONS):
        ids, tables = "partitions", [[[each] for each in row] for row in grid]
    elif proto.use_global_device_ids:
        ids, tables = "partitions", [[[each] for row in grid for each in row]]
    else:
        ids, tables = "replicas", [[list(row) for row in grid]]
    if (highest := highest_device(collective)) >= (count := len(tables[0])):
        raise UsageError(
            f"{collective.name} names device {highest} of {count}; pass -- --num_{ids}=N"
        )
    chosen = replica_groups(proto) or [list(range(count))]
    return [[each for at in group for each in table[at]] for table in tables for group in chosen]


def _shardings(instruction: Instruction) -> list[Sharding]:
    found = [instruction.sharding]
    if instruction.opcode == "domain":
        sides = (optional(instruction.proto, f"domain_{e}_sharding") for e in ("entry", "exit"))
        found += (sharding_of(each) for each in sides if each)
    return [each for each in found if each]
