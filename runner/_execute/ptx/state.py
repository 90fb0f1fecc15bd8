"""All that an instruction can see and change."""

import collections
import functools
from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy

from .arguments import POISON, TensorMap
from .barriers import AsyncGroups, Barriers
from .data_types import Array
from .errors import FaultKind, ThreadFault
from .linking import PlacedVariable
from .memory import Access, AddressSpaces, GlobalMemory
from .races import STRONG, Clocks
from .threads import Threads

# The other sign and the other low bit than the poison's, and a NaN in f16.
_OTHER_POISON = 0xFE


class Suspicion(NamedTuple):
    kind: FaultKind
    line: int
    cause: str  # With the thread.


class UndefinedValues:
    """Correct kernels read what nobody wrote, or what another thread may have overwritten, and drop
    the value. So such a read is a fault only if the results change with what it gives, which takes
    a second run to see. That one has the `varied` lines, and the `first` run's memory."""

    def __init__(self, varied: Container[int] = (), first: GlobalMemory | None = None) -> None:
        self.varied, self.first = varied, first
        self.reads: dict[int, Suspicion] = {}  # By line.


class GpuState:
    """Of the blocks that run together."""

    def __init__(
        self,
        threads: Threads,
        buffers: GlobalMemory,
        placed: dict[str, list[PlacedVariable]],
        clocks: Clocks,
        tensor_maps: Mapping[int, tuple[TensorMap, int]],
        undefined: UndefinedValues,
    ) -> None:
        clocks.start(threads)
        self.threads, self.clocks, self._undefined = threads, clocks, undefined
        self.tensor_maps = tensor_maps  # By address, each with that of its tensor.
        self._buffers = buffers
        self.memory = AddressSpaces(buffers, placed, threads, clocks)
        self.groups: dict[str, AsyncGroups] = collections.defaultdict(lambda: AsyncGroups(clocks))

    @functools.cached_property
    def barriers(self) -> Barriers:
        return Barriers(self.clocks)

    def describe(self, thread: int) -> str:
        threads = self.threads
        return threads.describe(threads.blocks[threads.block[thread]], int(threads.tid[thread]))

    def undefined(self, thread: int, cause: str) -> int:
        """The byte that stands for a value that nobody gave."""
        self._suspect(self.clocks.line, ThreadFault("unwritten", thread, cause))
        return _OTHER_POISON if self.clocks.line in self._undefined.varied else POISON

    def _suspect(self, line: int, fault: ThreadFault) -> None:
        if line not in self._undefined.reads:
            cause = f"{self.describe(fault.thread)} {fault}"
            self._undefined.reads[line] = Suspicion(fault.kind, self.clocks.line, cause)

    def load(
        self,
        space: str | None,
        addresses: Array,
        size: int,
        threads: Array,
        strong: bool = False,
        group: str | None = None,
    ) -> Array:
        """A row of bytes for each address. `group` makes it a read through the async proxy."""
        result = numpy.empty((len(addresses), size), "u1")
        for access in self.memory.reach(space, addresses, size, threads, False):
            rows = access.take(access.region.data)
            if shadow := access.region.shadow:
                stamps = self._stamps(access, strong, group)
                shadow.read(access.offsets, size, access.threads, stamps)
                if group:
                    shadow.require_proxy_fence(access.offsets, size, access.threads)
                if self.clocks.line in self._undefined.varied and access.space == "global":
                    rows[self._overtaken(access, stamps)] = _OTHER_POISON
            if not access.region.is_written:
                self.check_written(access, rows)
            if isinstance(access.positions, slice):
                return rows
            result[access.positions] = rows
        return result

    def store(
        self,
        space: str | None,
        addresses: Array,
        rows: Array,
        threads: Array,
        strong: bool = False,
        group: str | None = None,
    ) -> None:
        for access in self.memory.reach(space, addresses, rows.shape[1], threads, True):
            self.write(access, rows[access.positions], self._stamps(access, strong, group))

    def write(self, access: Access, rows: Array, stamps: Array) -> None:
        region, where = access.region, (access.offsets, access.size, access.threads)
        if region.shadow:
            changes = access.take(region.data) != rows
            for line, race in region.shadow.write(*where, stamps, changes).items():
                self._suspect(line, race)
        access.put(region.data, rows)
        if not region.is_written:
            access.put(region.written, numpy.ones(rows.shape, bool))
        is_plain = region.shadow and not stamps[0] & STRONG
        if is_plain and region.shadow and (lost := access.take(region.data) != rows).any():
            region.shadow.lost(*where, lost.any(axis=1))

    def check_written(self, access: Access, rows: Array) -> None:
        """Fills in the bytes of `rows` that nobody wrote, or raises a fault."""
        if (written := access.take(access.region.written)).all():
            return
        thread = int(access.threads[written.all(axis=1).argmin()])
        cause = f"reads bytes of {access.name} that nobody wrote"
        # A narrow element is stored by reading and swapping the word that holds it.
        if access.space == "global" and not self.clocks.excuses_loads:
            raise ThreadFault("unwritten", thread, cause)
        rows[~written] = self.undefined(thread, cause)
        if access.space != "global":
            access.put(access.region.data, rows)  # For an atomic to update.

    def _overtaken(self, access: Access, stamps: Array) -> Array:
        assert self._undefined.first
        pairs = zip(self._buffers.copies, self._undefined.first.copies, strict=True)
        [shadow] = (then.shadow for (_, now), (_, then) in pairs if now is access.region)
        assert shadow
        return shadow.written_by_a_rival(access.offsets, access.size, stamps, self.clocks.meetings)

    def _stamps(self, access: Access, strong: bool, group: str | None) -> Array:
        if group is None:
            return self.clocks.stamps(access.threads, strong)
        stamps = self.clocks.in_flight(access.threads)
        self.groups[group].add(access, stamps)
        return stamps
