"""Carries arguments and results between a module and the form that the compiler gave it."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from .._base.errors import CompileError
from .._hlo import partitioning
from .._hlo.meshes import Tiling
from .._hlo.model import Module
from .._hlo.shapes import Index, Shape
from .._hlo.shardings import Sharding
from . import dataflow
from .devices import DeviceGrid, local, put
from .numpy_arrays import Array, Arrays


class Pair(NamedTuple):
    """A whole result as some devices hold it, beside the reference."""

    device: int  # The first of them.
    got: Array
    expected: Array


class Placement:
    """`signature` is how the partitioner split the parameters and the result, if it ran."""

    def __init__(
        self, before: Module, after: Module, signature: list[Sharding], devices: DeviceGrid
    ) -> None:
        self._before, self._partitions = before, devices.partitions
        self._arguments: dict[Index, Tiling] = {}
        self._results: dict[Index, Tiling] = {}
        given, result = dataflow.arguments(before), before.entry.root.shape
        if partitioned := signature and not partitioning.split_signature(before):
            for number, (own, shape) in enumerate(zip(signature[:-1], given.elements, strict=True)):
                self._arguments |= self._tilings(own, shape, (number,))
            self._results = self._tilings(signature[-1], result, ())
        _require_fit("an argument", given, self._arguments, dataflow.arguments(after))
        _require_fit("the result", result, self._results, after.entry.root.shape)
        # A module with no shardings, which no partitioner sees, is already each partition's own.
        self._is_local = not (partitioned or any(each.sharding for each in before.instructions()))

    def owners(self, device: int) -> dict[Index, int]:
        """For each argument, the first device that must have the same values as this one."""
        first_of_replica, owners = device - device % self._partitions, {}
        for number, parameter in enumerate(self._before.entry.parameters()):
            shared = parameter.proto.parameter_replication.replicated_at_leaf_buffers
            shardings = (parameter.sharding or Sharding()).of_arrays(parameter.shape, (number,))
            for index, own in shardings.items():
                owner = device if self._is_local or own.is_manual else first_of_replica
                owners[index] = 0 if any(shared) else owner
        return owners

    def split(self, arguments: Sequence[Arrays]) -> list[Arrays]:
        """By device, from the whole arguments that each device's reference takes."""
        cut = {at: each for at, each in self._arguments.items() if max(each.counts, default=1) > 1}
        return [
            whole | {at: local(whole[at], cut[at], device % self._partitions) for at in cut}
            for device, whole in enumerate(arguments)
        ]

    def pairs(self, index: Index, got: list[Arrays], expected: list[Arrays]) -> list[Pair]:
        """Every device's piece is in one of them, so copies that disagree cannot hide."""
        tiling, copies = self._results.get(index), collections.Counter[object]()
        found: dict[object, Pair] = {}
        for device, (own, reference) in enumerate(zip(got, expected, strict=True)):
            partition, whole = device % self._partitions, reference[index]
            if tiling and partition not in tiling.places:
                continue
            if not tiling or max(tiling.counts, default=1) == 1:
                found[device] = Pair(device, own[index], whole)
                continue
            place = (content := whole.tobytes()), tiling.places[partition]
            copies[place] += 1
            if (key := (content, copies[place])) not in found:
                found[key] = Pair(device, whole.copy(), whole)
            put(found[key].got, tiling, partition, own[index])
        return list(found.values())

    def _tilings(self, sharding: Sharding, shape: Shape, index: Index) -> dict[Index, Tiling]:
        shardings, arrays = sharding.of_arrays(shape, index), shape.arrays(index)
        return {at: shardings[at].tiling(len(arrays[at].sizes), self._partitions) for at in arrays}


def _require_fit(what: str, before: Shape, tilings: dict[Index, Tiling], after: Shape) -> None:
    wanted = {
        at: each.resized(tilings[at].piece_sizes(each.sizes) if at in tilings else each.sizes)
        for at, each in before.arrays().items()
    }
    if wanted != {at: each.resized(each.sizes) for at, each in after.arrays().items()}:
        raise CompileError(f"the passes changed the shape of {what}, so nothing can be compared")
