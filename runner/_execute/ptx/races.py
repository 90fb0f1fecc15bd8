"""Finds accesses of two threads that no barrier orders.

Threads that run in step never show a race in their results, so each byte keeps a stamp of its last
writer and of its last two readers. Each warp has a vector clock, which barriers advance.
"""

import array

import numpy

from .data_types import Array
from .errors import ThreadFault
from .threads import WARP, Threads

# A stamp has, from its low end, the thread, these two flags, and the time between them.
_THREAD = (1 << 32) - 1
STRONG = 1 << 32  # An atomic, relaxed or volatile access.
_TIME = 33
_IN_FLIGHT = 1 << 62  # An asynchronous access that nobody has waited for.

MAX_STAMPED_THREADS = _THREAD
WIDEST = 32  # The bytes of the widest access.


class Clocks:
    """`known[warp, actor]` is the time before which that actor's accesses precede the warp's.

    A block's actors are its warps, and then the copies that report to each of its mbarriers. A
    warp can learn of those in its own cluster of blocks.

    Barriers pass on the whole of a warp's `knowledge`. Beside `known`, that has the same times as
    of a fence.proxy.async, and whether a griddepcontrol.wait has ended.
    """

    def __init__(self, mbarriers: int, excuses_loads: bool, has_async_proxy: bool) -> None:
        self.mbarriers, self._copies = mbarriers, 2 if has_async_proxy else 1
        # A loop around atom.cas starts from a plain load, and copes with any value.
        self.excuses_loads = excuses_loads
        self.line = 0
        self.meetings = 0  # How many instructions have brought the lanes of warps together.
        self._lines, self._meetings = array.array("i", [0]), array.array("i", [0])  # By time.

    def start(self, threads: Threads) -> None:
        self.threads, self._in_block = threads, threads.warps_in_block + self.mbarriers
        self.actors = threads.blocks_in_cluster * self._in_block
        self.knowledge = numpy.zeros((len(threads.living), self._copies * self.actors + 1), "i8")
        self.known, self._fenced = numpy.hsplit(self.knowledge[:, :-1], [self.actors])
        self.has_waited = self.knowledge[:, -1]
        blocks = threads.block + threads.blocks.start
        self._first = blocks // threads.blocks_in_cluster * self.actors * WARP
        self._ids = blocks * self._in_block * WARP + threads.tid
        self._settled = 1

    def actor(self, blocks: Array, within: Array) -> Array:
        return numpy.asarray(blocks % self.threads.blocks_in_cluster * self._in_block + within)

    def actor_of(self, warps: Array) -> Array:
        return self.actor(*numpy.divmod(warps, self.threads.warps_in_block))

    @property
    def now(self) -> int:
        return len(self._lines)

    def learned(self) -> None:
        """Call after changing `known`."""
        self._settled = max(1, int(self.known.min()) << _TIME)

    def fence_async_proxy(self, warps: Array) -> None:
        if self._fenced.size:
            self._fenced[warps] = self.known[warps]
            self._fenced[warps, self.actor_of(warps)] = self.now

    def stamps(self, threads: Array, strong: bool = False) -> Array:
        return self._ids[threads] + (self._tick() | (STRONG if strong else 0))

    def in_flight(self, threads: Array) -> Array:
        return self._ids[threads] + (self._tick() | _IN_FLIGHT)

    def stamps_of_actor(self, threads: Array, actor: Array) -> Array:
        return numpy.asarray(self._first[threads] + actor * WARP + self._tick())

    def unordered(self, earlier: Array, threads: Array, within_block: bool) -> Array | None:
        """Which earlier accesses may still be under way for these threads, if any."""
        if earlier.max() < (self._settled if within_block else 1):
            return None
        threads = threads[:, None]
        is_mine = earlier & (_THREAD | _IN_FLIGHT) == self._ids[threads]
        if (harmless := is_mine | (earlier == 0)).all():
            return None
        actor = ((earlier & _THREAD) - self._first[threads]) // WARP
        known = self.known[self.threads.warp[threads], actor.clip(0, self.actors - 1)]
        harmless |= (actor >= 0) & (actor < self.actors) & (earlier >> _TIME < known)
        return None if harmless.all() else ~harmless

    def unfenced(self, earlier: Array, threads: Array) -> Array:
        """Which writes to shared memory the async proxy of these threads may not see. All but
        those of bulk copies go through the generic proxy."""
        actor = ((earlier & _THREAD) - self._first[threads, None]) // WARP
        is_generic = (earlier != 0) & (actor % self._in_block < self.threads.warps_in_block)
        fenced = self._fenced[self.threads.warp[threads, None], actor.clip(0, self.actors - 1)]
        return numpy.asarray(is_generic & (earlier >> _TIME >= fenced))

    def meetings_before(self, stamps: Array) -> Array:
        times = (stamps & ~_IN_FLIGHT) >> _TIME
        return numpy.asarray(numpy.frombuffer(self._meetings, "i")[times])

    def race(self, thread: int, does: str, earlier: int, did: str, lack: str = "") -> ThreadFault:
        block, tid = divmod(earlier & _THREAD, self._in_block * WARP)
        is_copy = tid >= self.threads.warps_in_block * WARP
        other = "a bulk copy" if is_copy else self.threads.describe(block, tid)
        line = self.line_of(earlier)
        lack = lack or ("wait" if is_copy or earlier & _IN_FLIGHT else "barrier")
        cause = f"{does} what {other} {did} at line {line}, with no {lack} between them"
        return ThreadFault("race", thread, cause)

    def line_of(self, stamp: int) -> int:
        return self._lines[(stamp & ~_IN_FLIGHT) >> _TIME]

    def _tick(self) -> int:
        self._lines.append(self.line)
        self._meetings.append(self.meetings)
        return self.now - 1 << _TIME


class Shadow:
    """The stamps of one piece of memory, for granules as small as its smallest access."""

    def __init__(self, clocks: Clocks, size: int, name: str, within_block: bool) -> None:
        self._clocks, self._size, self._name = clocks, size, name
        self._within_block = within_block
        self._granule = 0
        self._stamps: dict[str, Array] = {}

    def read(self, offsets: Array, size: int, threads: Array, stamps: Array) -> None:
        rows, writer, last, other = self._rows(offsets, size)
        earlier = writer.take(rows, axis=0)
        if (open_ := self._clocks.unordered(earlier, threads, self._within_block)) is not None:
            if stamps[0] & STRONG or self._clocks.excuses_loads:
                open_ &= earlier & STRONG == 0
            self._report(open_, threads, "reads", earlier, "wrote")
        # With two different readers kept, a writer cannot be all of them.
        before, stamps = last.take(rows, axis=0), stamps[:, None]
        last[rows] = stamps
        after = last.take(rows, axis=0)
        rival = numpy.where(after != stamps, stamps, before)
        row, column = numpy.nonzero(((rival ^ after) & _THREAD != 0) & (rival != 0))
        other[rows[row[::-1]], column[::-1]] = rival[row[::-1], column[::-1]]

    def require_proxy_fence(self, offsets: Array, size: int, threads: Array) -> None:
        """For a read through the async proxy, which wgmma and a bulk copy make."""
        rows, writer, *_ = self._rows(offsets, size)
        earlier = writer.take(rows, axis=0)
        if (open_ := self._clocks.unfenced(earlier, threads)).any():
            raise self._race(open_, threads, "reads", earlier, "wrote", "fence.proxy.async")

    def write(
        self, offsets: Array, size: int, threads: Array, stamps: Array, changes: Array
    ) -> dict[int, ThreadFault]:
        """A write that `changes` no byte harms nobody. Triton has many threads store one value.

        It also has many threads load a value of global memory that only its owner uses. So races
        with such loads are not raised, but returned by the load's line.
        """
        rows, writer, *readers = self._rows(offsets, size)
        overtaken = {}
        for kept in (writer, *readers):
            earlier = kept.take(rows, axis=0)
            if (open_ := self._clocks.unordered(earlier, threads, self._within_block)) is None:
                continue
            open_ &= changes.reshape(*open_.shape, -1).any(axis=-1)
            if stamps[0] & STRONG:
                excused = kept is not writer and self._clocks.excuses_loads
                open_ &= (earlier & STRONG == 0) & (not excused)
            if kept is writer or self._within_block:
                self._report(
                    open_, threads, "overwrites", earlier, "wrote" if kept is writer else "read"
                )
                continue
            for time in numpy.unique(earlier[open_] >> _TIME).tolist():
                found = self._race(
                    open_ & (earlier >> _TIME == time), threads, "overwrites", earlier, "read"
                )
                overtaken[self._clocks.line_of(time << _TIME)] = found
        writer[rows] = stamps[:, None]
        return overtaken

    def written_by_a_rival(self, offsets: Array, size: int, stamps: Array, meetings: int) -> Array:
        """For each byte of these loads, which came after so many `meetings`.

        A rival is another warp, or another lane that has not met this one since. Lanes share a byte
        of narrow elements, so a lane's atomic update leaves the loaded element as it was.
        """
        rows, writer, *_ = self._rows(offsets, size)
        last = writer.take(rows, axis=0)
        apart = (last ^ stamps[:, None]) & _THREAD
        is_unmet = (self._clocks.meetings_before(last) == meetings) & (last & STRONG == 0)
        is_rival = (last != 0) & (apart >= numpy.where(is_unmet, 1, WARP))
        return numpy.repeat(is_rival, self._granule, axis=1)

    def lost(self, offsets: Array, size: int, threads: Array, losers: Array) -> None:
        """Report threads whose value another replaced in the same instruction."""
        rows, writer, *_ = self._rows(offsets, size)
        self._report(losers[:, None], threads, "overwrites", writer[rows], "wrote")

    def complete(self, offsets: Array, size: int, old: Array, new: Array) -> None:
        """Asynchronous accesses take place at the latest when they are waited for."""
        rows, *kept = self._rows(offsets, size)
        for each in kept:
            row, column = numpy.nonzero(each.take(rows, axis=0) == old[:, None])
            each[rows[row], column] = new[row]

    def _rows(self, offsets: Array, size: int) -> list[Array]:
        """The row of each access, and the three arrays of stamps with a row for each."""
        if not self._granule:
            count = -(-self._size // WIDEST) * WIDEST // size
            self._stamps = {each: numpy.zeros(count, "i8") for each in ("writer", "last", "other")}
            self._granule = size
        elif size < self._granule:
            self._stamps = {a: b.repeat(self._granule // size) for a, b in self._stamps.items()}
            self._granule = size
        shaped = (each.reshape(-1, size // self._granule) for each in self._stamps.values())
        return [offsets >> size.bit_length() - 1, *shaped]

    def _report(self, open_: Array, threads: Array, does: str, earlier: Array, did: str) -> None:
        if open_.any():
            raise self._race(open_, threads, does, earlier, did)

    def _race(
        self, open_: Array, threads: Array, does: str, earlier: Array, did: str, lack: str = ""
    ) -> ThreadFault:
        row, column = numpy.argwhere(open_)[0]
        does = f"{does}, in {self._name},"
        return self._clocks.race(int(threads[row]), does, int(earlier[row, column]), did, lack)
