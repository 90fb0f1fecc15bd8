"""Global, shared and local memory. Every access is checked."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy

from .arguments import POISON, DeviceBuffer
from .data_types import Array
from .errors import KernelFault, ThreadFault, UnsupportedPtx
from .linking import PlacedVariable
from .races import WIDEST, Clocks, Shadow
from .threads import Threads

# Each buffer has a window of its own in the address space, and stands in the middle of it. So a
# stray pointer is still known by its buffer, and never reaches a neighbour.
_WINDOW = 40
GENERIC = {"shared": 1 << _WINDOW, "local": 2 << _WINDOW, "global": 0}
_FIRST_WINDOW = 3
_ALLOCATION_ALIGNMENT = 256


def base_address(window: int) -> int:
    return (window + _FIRST_WINDOW << _WINDOW) + (1 << _WINDOW - 1)


def address_of(window: int, buffer: DeviceBuffer) -> int:
    return base_address(window) + buffer.offset % _ALLOCATION_ALIGNMENT


class Region:
    """Bytes, which of them are written, and who touched them."""

    def __init__(self, data: Array, written: Array, shadow: Shadow | None) -> None:
        self.data, self.written, self.shadow = data, written, shadow
        self.is_written = bool(written.all())


class Access(NamedTuple):
    """What one instruction reaches in one region."""

    name: str
    space: str
    region: Region
    offsets: Array
    size: int
    threads: Array
    positions: Array | slice  # Among the instruction's addresses.

    def take(self, memory: Array) -> Array:
        """A row of bytes for each thread."""
        taken = self._cells(memory).take(self.offsets >> self.size.bit_length() - 1)
        return taken.view(memory.dtype).reshape(-1, self.size)

    def put(self, memory: Array, rows: Array) -> None:
        cells = self._cells(memory)
        cells[self.offsets >> self.size.bit_length() - 1] = rows.reshape(-1).view(cells.dtype)

    def _cells(self, memory: Array) -> Array:
        whole = memory[: len(memory) - len(memory) % self.size]
        return whole.view(f"u{self.size}" if self.size <= 8 else f"V{self.size}")


class GlobalMemory:
    """The buffers of one launch. A kernel works on copies of those that it may write."""

    def __init__(
        self,
        buffers: Sequence[DeviceBuffer],
        in_use: Sequence[DeviceBuffer],
        clocks: Clocks,
        has_atomics: bool,
    ) -> None:
        self.buffers, self._in_use, self._clocks = buffers, in_use, clocks
        # Narrow atomics work on the whole word around their element.
        self._word = 4 if has_atomics else 1
        self._regions: dict[int, tuple[Region, int]] = {}
        self.copies: list[tuple[DeviceBuffer, Region]] = []
        for group in _overlapping(buffers):
            first = buffers[group[0]]
            start = first.offset - first.offset % WIDEST
            end = max(buffers[each].offset + buffers[each].size for each in group)
            data, written = first.allocation.data[start:end], first.allocation.written[start:end]
            if any(buffers[each].writable for each in group):
                padding = numpy.full(-len(data) % self._word, POISON, "u1")
                data, written = numpy.append(data, padding), numpy.append(written, padding > 0)
                region = Region(data, written, Shadow(clocks, len(data), first.name, False))
                self.copies.append((first._replace(size=end - first.offset), region))
            else:
                region = Region(data, written, None)
            self._regions |= {each: (region, buffers[each].offset - start) for each in group}

    def keep(self) -> None:
        """Write the copies back."""
        for buffer, region in self.copies:
            if (region.data[buffer.offset % WIDEST + buffer.size :] != POISON).any():
                cause = f"the kernel changes bytes after the end of {buffer.name}, in its last word"
                raise KernelFault("out-of-bounds", cause)
        for buffer, region in self.copies:
            start, place = (
                buffer.offset % WIDEST,
                slice(buffer.offset, buffer.offset + buffer.size),
            )
            buffer.allocation.data[place] = region.data[start : start + buffer.size]
            buffer.allocation.written[place] = region.written[start : start + buffer.size]

    def window(self, address: int) -> int | None:
        number = (address >> _WINDOW) - _FIRST_WINDOW
        return number if 0 <= number < len(self.buffers) else None

    def locate(
        self, addresses: Array, size: int, threads: Array, writes: bool
    ) -> tuple[str, Region, Array]:
        if (window := self.window(int(addresses[0]))) is None:
            cause = f"the address {int(addresses[0]) % 2**64:#x} is in no buffer"
            raise ThreadFault("out-of-bounds", int(threads[0]), cause)
        buffer, (region, start) = self.buffers[window], self._regions[window]
        if writes and not buffer.writable:
            cause = f"writes to {buffer.name}, which the kernel may only read"
            raise ThreadFault("out-of-bounds", int(threads[0]), cause)
        offsets = addresses - address_of(window, buffer)
        end = buffer.size + (-buffer.size % self._word if buffer.writable and size == 4 else 0)
        if offsets.min() < 0 or offsets.max() > end - size:
            at = ((offsets < 0) | (offsets > end - size)).argmax()
            cause = f"{_verb(writes)} {size} bytes at offset {offsets[at]} of {buffer.name}"
            raise ThreadFault(
                "out-of-bounds", int(threads[at]), f"{cause}, which has {buffer.size}"
            )
        if self._in_use and not self._clocks.has_waited.all():
            self._require_wait(buffer, offsets + buffer.offset, size, threads, writes)
        return buffer.name, region, offsets + start

    def _require_wait(
        self, buffer: DeviceBuffer, offsets: Array, size: int, threads: Array, writes: bool
    ) -> None:
        is_early = self._clocks.has_waited[self._clocks.threads.warp[threads]] == 0
        for each in self._in_use:
            if each.allocation is buffer.allocation and (writes or each.writable):
                is_within = (offsets > each.offset - size) & (offsets < each.offset + each.size)
                if (found := threads[is_early & is_within]).size:
                    cause = (
                        f"{_verb(writes)} {buffer.name} with no griddepcontrol.wait before it, "
                        f"while an earlier kernel may still {'write' if each.writable else 'read'} "
                        f"{each.name} there"
                    )
                    raise ThreadFault("dependent-launch", int(found[0]), cause)


class PrivateMemory:
    """Shared memory, with a piece for each block, or local memory, with one for each thread."""

    def __init__(
        self,
        space: str,
        variables: list[PlacedVariable],
        dynamic: int,
        owners: Array,
        clocks: Clocks,
    ) -> None:
        self._name = f"{space} memory"
        self._extents = {each.place: each.variable.size or dynamic for each in variables}
        self._names = {each.place: each.variable.name for each in variables}
        stride = private_bytes(variables, dynamic)
        # How many bytes from each address on belong to its variable.
        self._room = numpy.zeros(stride + 1, "i4")
        for place, size in self._extents.items():
            self._room[place : place + size] = numpy.arange(size, 0, -1)
        self._starts, total = owners * stride, (int(owners[-1]) + 1) * stride
        shadow = Shadow(clocks, total, self._name, True) if space == "shared" else None
        self._region = Region(numpy.full(total, POISON, "u1"), numpy.zeros(total, bool), shadow)

    def locate(
        self, addresses: Array, size: int, threads: Array, writes: bool
    ) -> tuple[str, Region, Array]:
        if (room := self._room.take(addresses, mode="clip")).min() < size:
            at = (room < size).argmax()
            cause = f"{_verb(writes)} {size} bytes of {self._name}, of which the kernel has none"
            if self._extents:
                address = int(addresses[at])
                place = max((a for a in self._extents if a <= address), default=min(self._extents))
                cause = (
                    f"{_verb(writes)} {size} bytes at offset {address - place} of "
                    f"{self._names[place]} in {self._name}, which has {self._extents[place]}"
                )
            raise ThreadFault("out-of-bounds", int(threads[at]), cause)
        return self._name, self._region, addresses + self._starts[threads]


class AddressSpaces:
    """What a thread can address."""

    def __init__(
        self,
        buffers: GlobalMemory,
        placed: dict[str, list[PlacedVariable]],
        threads: Threads,
        clocks: Clocks,
    ) -> None:
        dynamic = threads.dimensions.shared_bytes
        self._spaces: dict[str, GlobalMemory | PrivateMemory] = {
            "global": buffers,
            "shared": PrivateMemory("shared", placed["shared"], dynamic, threads.block, clocks),
            "local": PrivateMemory("local", placed["local"], 0, threads.all, clocks),
        }

    def reach(
        self, space: str | None, addresses: Array, size: int, threads: Array, writes: bool
    ) -> Iterator[Access]:
        """A space of None is for generic addresses."""
        if size > WIDEST:
            raise UnsupportedPtx(f"an access of {size} bytes is not implemented")
        if not len(addresses):
            return
        if numpy.bitwise_or.reduce(addresses) & size - 1:
            at = (addresses & size - 1 != 0).argmax()
            cause = f"{_verb(writes)} {size} bytes at an address that is {addresses[at] % size}"
            raise ThreadFault("misaligned", int(threads[at]), f"{cause} past a multiple of {size}")
        parts: list[Array | slice] = [slice(None)]
        if space in (None, "global") and (addresses.min() ^ addresses.max()) >> _WINDOW:
            windows = addresses >> _WINDOW
            parts = [numpy.flatnonzero(windows == each) for each in numpy.unique(windows)]
        for part in parts:
            own, where = addresses[part], space
            if where is None:
                window = own[0] >> _WINDOW << _WINDOW
                where = next((name for name, base in GENERIC.items() if base == window), "global")
                own = own - GENERIC[where]
            name, region, offsets = self._spaces[where].locate(own, size, threads[part], writes)
            yield Access(name, where, region, offsets, size, threads[part], part)


def private_bytes(variables: list[PlacedVariable], dynamic: int) -> int:
    end = max((each.place + (each.variable.size or dynamic) for each in variables), default=0)
    return end + -end % WIDEST


def _verb(writes: bool) -> str:
    return "writes" if writes else "reads"


def _overlapping(buffers: Sequence[DeviceBuffer]) -> list[list[int]]:
    """The buffers' numbers, in groups that share bytes."""
    groups: list[list[int]] = []
    allocation, end = None, 0
    for number, each in sorted(
        enumerate(buffers), key=lambda a: (id(a[1].allocation), a[1].offset)
    ):
        if each.allocation is not allocation or each.offset >= end:
            groups.append([])
            allocation, end = each.allocation, 0
        groups[-1].append(number)
        end = max(end, each.offset + each.size)
    return groups
