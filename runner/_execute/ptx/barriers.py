"""A block's barriers and mbarriers, and the groups of asynchronous operations."""

from typing import NamedTuple

import numpy

from .data_types import Array
from .errors import UnsupportedPtx
from .memory import Access
from .races import Clocks

NAMED_BARRIERS = 16
CLUSTER_BARRIER = NAMED_BARRIERS
MAX_MBARRIERS = 32
_FIRST_MBARRIER = CLUSTER_BARRIER + 1


class Barriers:
    """Each array has a row for each block, and a column, or slot, for each barrier.

    A phase ends when all arrivals and bytes have come. Whoever then waits for it learns what
    those who arrived knew.
    """

    def __init__(self, clocks: Clocks) -> None:
        self._clocks, self._threads = clocks, clocks.threads
        shape = len(self._threads.blocks), _FIRST_MBARRIER + clocks.mbarriers
        self.expected, self.arrived, self.bytes_due, self.phase = numpy.zeros((4, *shape), "i8")
        width = clocks.knowledge.shape[1]
        self._gathered, self._released = numpy.zeros((2, *shape, width), "i8")
        # For each warp, the phase in which it last came to each barrier.
        self.joined = numpy.zeros((len(clocks.known), _FIRST_MBARRIER), "i8")
        self._slots: dict[int, int] = {}

    def slots(self, addresses: Array) -> Array:
        """Of the mbarriers at these addresses."""
        distinct, inverse = numpy.unique(addresses, return_inverse=True)
        for each in distinct.tolist():
            self._slots.setdefault(each, _FIRST_MBARRIER + len(self._slots))
        if len(self._slots) > MAX_MBARRIERS:
            raise UnsupportedPtx(f"more than {MAX_MBARRIERS} mbarriers are not implemented")
        return numpy.asarray(numpy.take([self._slots[each] for each in distinct.tolist()], inverse))

    def actors(self, blocks: Array, slots: Array) -> Array:
        return self._clocks.actor(blocks, slots - _FIRST_MBARRIER + self._threads.warps_in_block)

    def cells(self, warps: Array, slots: Array) -> tuple[Array, Array]:
        """A cluster's barrier is in the row of its first block."""
        blocks = warps // self._threads.warps_in_block
        return blocks - (slots == CLUSTER_BARRIER) * (
            blocks % self._threads.blocks_in_cluster
        ), slots

    def arrive(self, warps: Array, slots: Array, counts: Array | int) -> None:
        (blocks, _), actors = self.cells(warps, slots), self._clocks.actor_of(warps)
        columns = numpy.arange(self._gathered.shape[-1])
        cells = blocks[:, None], slots[:, None], columns
        numpy.maximum.at(self._gathered, cells, self._clocks.knowledge[warps])
        self._gathered[blocks, slots, actors] = self._clocks.now
        numpy.add.at(self.arrived, (blocks, slots), counts)
        self._advance()

    def deliver(self, blocks: Array, slots: Array, size: int) -> None:
        """Bulk copies of `size` bytes are complete."""
        self._gathered[blocks, slots, self.actors(blocks, slots)] = self._clocks.now
        numpy.subtract.at(self.bytes_due, (blocks, slots), size)
        self._advance()

    def observe(self, warps: Array, slots: Array) -> None:
        released = self._released[self.cells(warps, slots)]
        self._clocks.knowledge[warps] = numpy.maximum(self._clocks.knowledge[warps], released)
        self._clocks.learned()

    def _advance(self) -> None:
        ended = (self.expected > 0) & (self.arrived >= self.expected) & (self.bytes_due == 0)
        phases, self.arrived[ended] = numpy.divmod(self.arrived[ended], self.expected[ended])
        self.phase[ended] += phases
        self._released[ended] = self._gathered[ended]


class _InFlight(NamedTuple):
    access: Access
    stamps: Array
    groups: Array


class AsyncGroups:
    """For one of cp.async, its bulk form and wgmma. We move the data at once, and the access stays
    open, to race with all others, until its thread waits for its group."""

    def __init__(self, clocks: Clocks) -> None:
        self._clocks, self._threads = clocks, clocks.threads
        self._committed = numpy.zeros(len(self._threads.all), "i8")
        self._open: list[_InFlight] = []

    def add(self, access: Access, stamps: Array) -> None:
        self._open.append(_InFlight(access, stamps, self._committed[access.threads]))

    def commit(self) -> None:
        self._committed[self._threads.active] += 1

    def is_idle(self) -> Array:
        """For each active thread."""
        idle = numpy.ones(len(self._threads.all), bool)
        for each in self._open:
            idle[each.access.threads] = False
        return self._threads.own(idle)

    def wait(self, but: int) -> None:
        """For all but the latest groups of each active thread."""
        before = numpy.zeros_like(self._committed)
        before[self._threads.active] = self._threads.own(self._committed) - but
        waiting, self._open = self._open, []
        for access, stamps, groups in waiting:
            done = groups < before[access.threads]
            if done.any() and access.region.shadow:
                now = self._clocks.stamps(access.threads[done])
                access.region.shadow.complete(access.offsets[done], access.size, stamps[done], now)
            if not done.all():
                rest = access._replace(offsets=access.offsets[~done], threads=access.threads[~done])
                self._open.append(_InFlight(rest, stamps[~done], groups[~done]))
