"""The time that a collective spends on the links between GPUs."""

import collections
import math
from typing import Any

from .._base import ranges
from .._base.errors import UsageError
from .._base.ranges import Figure
from .._hlo import partitioning
from .._hlo.model import Instruction
from .rates import Links, time_at
from .totals import moved_by

# For each doubling of a group. It fits the small collectives in XLA's table of measurements.
_LATENCY = 10_000


class Network:
    def __init__(self, links: Links, config: Any, in_slice: int | None) -> None:
        """`config` is the HloModuleConfigProto, and a slice holds `in_slice` GPUs."""
        self._links, self._grid = links, (config.replica_count, config.num_partitions)
        columns = config.static_device_assignment.computation_devices
        rows = zip(*(each.replica_device_ids for each in columns), strict=True)
        gpus = [gpu for row in rows for gpu in row] or range(math.prod(self._grid))
        self._slices = [gpu // in_slice for gpu in gpus] if in_slice else []

    def time_of(self, collective: Instruction) -> Figure:
        if not self._slices:
            return ranges.unknown("estimated_ns cannot read a topology's file; pass --topology.")
        try:
            groups = partitioning.device_groups(collective, *self._grid)
        except UsageError as error:
            return ranges.unknown(f"{error}.")
        if collective.opcode.startswith("collective-permute"):
            pairs = [(each.source, each.target) for each in collective.proto.source_target_pairs]
            groups = [[group[a], group[b]] for group in groups for a, b in pairs if a != b]
        kinds = {(len(each), self._fewest_in_a_slice(each)) for each in groups}
        return ranges.largest(0, *(self._in_group(collective, *each) for each in sorted(kinds)))

    def _fewest_in_a_slice(self, group: list[int]) -> int:
        return min(collections.Counter(self._slices[each] for each in group).values())

    def _in_group(self, collective: Instruction, count: int, together: int) -> Figure:
        """Of `count` GPUs, of which `together` are in each slice."""
        opcode, links = collective.opcode.removesuffix("-start"), self._links
        if count == 1:
            return 0
        size = moved_by(collective).packed_bytes
        sent: Figure = {
            "all-gather": size - size // count,
            "all-reduce": 2 * (size - size // count),
            "all-to-all": size - size // count,
            "reduce-scatter": size * (count - 1),
        }.get(opcode, size)
        # A ring leaves a slice through all of its members' network cards.
        cards = 1 if opcode.endswith("all-to-all") else together
        abroad = size - size * together // count if opcode == "all-to-all" else sent
        if opcode == "ragged-all-to-all":
            sent = abroad = ranges.between(0, size, "A ragged all-to-all's sizes are data.")
        time = time_at(links.nvlink or links.host, sent, "its links")
        if together < count:
            time = ranges.largest(time, time_at(links.network * cards, abroad, "its network"))
        return round(_LATENCY * math.log2(count)) + time
