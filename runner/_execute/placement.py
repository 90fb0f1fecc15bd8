"""Carries arguments and results between a module and the form that the compiler gave it."""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._base.errors import CompileError
from . import devices as sharding
from . import numpy_arrays
from .devices import DeviceGrid, Tiling
from .graph import Graph
from .numpy_arrays import Array, ArrayLeaf, Arrays, Index


class Pair(NamedTuple):
    """A whole result as some devices hold it, beside the reference."""

    device: int  # The first of them.
    got: Array
    expected: Array


class Placement:
    def __init__(self, before: Graph, after: Graph, devices: DeviceGrid) -> None:
        self._before, self._devices = before, devices
        self._arguments: dict[Index, Tiling] = {}
        self._results: dict[Index, Tiling] = {}
        given, results = before.argument_leaves(), list(numpy_arrays.leaves(before.root.shape))
        # The partitioner records how it split the signature.
        module, field = after.module, "spmd_output_sharding"
        partitioned = module.HasField(field) and not before.module.HasField(field)
        if partitioned:
            pairs = zip(module.spmd_parameters_shardings, before.parameters, strict=True)
            for number, (own, parameter) in enumerate(pairs):
                self._arguments |= self._tilings(own, parameter.shape, (number,))
            self._results = self._tilings(module.spmd_output_sharding, before.root.shape, ())
        _require_fit("an argument", given, self._arguments, after.argument_leaves())
        _require_fit("the result", results, self._results, numpy_arrays.leaves(after.root.shape))
        # A module with no shardings, which no partitioner sees, is already each partition's own.
        self._is_local = not partitioned and not any(
            each.HasField("sharding") for each in before.instructions.values()
        )

    def owners(self, device: int) -> dict[Index, int]:
        """For each argument, the first device that must have the same values as this one."""
        replica, partition = divmod(device, self._devices.partitions)
        owners = {}
        for number, parameter in enumerate(self._before.parameters):
            shared = parameter.parameter_replication.replicated_at_leaf_buffers
            shardings = sharding.leaf_shardings(parameter.sharding, parameter.shape, (number,))
            for index, own in shardings.items():
                is_own = self._is_local or sharding.is_manual(own)
                owner = replica * self._devices.partitions + partition * is_own
                owners[index] = 0 if any(shared) else owner
        return owners

    def split(self, arguments: Sequence[Arrays]) -> list[Arrays]:
        """By device, from the whole arguments that each device's reference takes."""
        return [
            whole
            | {
                index: sharding.local(whole[index], tiling, device % self._devices.partitions)
                for index, tiling in self._arguments.items()
                if max(tiling.counts, default=1) > 1
            }
            for device, whole in enumerate(arguments)
        ]

    def pairs(self, index: Index, got: Sequence[Arrays], expected: Sequence[Arrays]) -> list[Pair]:
        """Every device's piece is in one of them, so copies that disagree cannot hide."""
        tiling, copies = self._results.get(index), collections.Counter[object]()
        found: dict[object, Pair] = {}
        for device, (own, reference) in enumerate(zip(got, expected, strict=True)):
            partition, whole = device % self._devices.partitions, reference[index]
            if tiling and partition not in tiling.places:
                continue
            if not tiling or max(tiling.counts, default=1) == 1:
                found[device] = Pair(device, own[index], whole)
                continue
            place = (content := whole.tobytes()), tiling.places[partition]
            copies[place] += 1
            if (key := (content, copies[place])) not in found:
                found[key] = Pair(device, whole.copy(), whole)
            piece = tiling.piece(found[key].got, partition)
            piece[...] = numpy_arrays.cropped(own[index], piece.shape)
        return list(found.values())

    def _tilings(self, own: object, shape: object, index: Index) -> dict[Index, Tiling]:
        shardings, partitions = sharding.leaf_shardings(own, shape, index), self._devices.partitions
        return {
            leaf.index_: sharding.tiling(shardings[leaf.index_], len(leaf.dimensions), partitions)
            for leaf in numpy_arrays.leaves(shape, index)
        }


def _require_fit(
    what: str, before: Iterable[ArrayLeaf], tilings: dict[Index, Tiling], after: Iterable[ArrayLeaf]
) -> None:
    def sizes(leaf: ArrayLeaf) -> tuple[int, ...]:
        tiling = tilings.get(leaf.index_)
        return tiling.piece_sizes(leaf.dimensions) if tiling else leaf.dimensions

    wanted = [(each.index_, each.type, sizes(each)) for each in before]
    if wanted != [(each.index_, each.type, each.dimensions) for each in after]:
        raise CompileError(f"the passes changed the shape of {what}, so nothing can be compared")
