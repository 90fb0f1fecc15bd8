"""The threads of some blocks, and their registers."""

import math

import numpy

from .arguments import POISON, Dimensions, LaunchDimensions
from .data_types import STORAGE, Array
from .errors import FaultKind, ThreadFault

WARP = 32
ALL_LANES = (1 << WARP) - 1

_UNSET = {
    bits: numpy.full(dtype.itemsize, POISON * (bits > 1), "u1").view(dtype)
    for bits, dtype in STORAGE.items()
}


class Threads:
    """A register is an array with a value for each thread, or with one value for them all.

    An instruction sees only the threads that are `active`.
    """

    def __init__(self, dimensions: LaunchDimensions, blocks: range) -> None:
        self.dimensions, self.blocks = dimensions, blocks
        size = math.prod(dimensions.block)
        self.warps_in_block, self.blocks_in_cluster = -(-size // WARP), dimensions.cluster[0]
        self.all = self.active = numpy.arange(len(blocks) * size)
        self.block, self.tid = numpy.divmod(self.all, size)
        self.lane = self.tid % WARP
        self.warp = self.block * self.warps_in_block + self.tid // WARP
        self.is_whole = True
        self.living = self.lanes_of(self.all)
        self._registers = {"%laneid": self.lane.astype("u4")}
        for name, extents, index in (
            ("tid", dimensions.block, self.tid),
            ("ctaid", dimensions.grid, self.block + blocks.start),
        ):
            for axis, extent, values in zip("xyz", extents, _axes(index, extents), strict=True):
                self._registers[f"%{name}.{axis}"] = values[: None if extent > 1 else 1].astype(
                    "u4"
                )
                self._registers[f"%n{name}.{axis}"] = numpy.array([extent], "u4")
        # Registers that share their array with no other, so some threads may change it in place.
        self._unshared: set[str] = set()

    def activate(self, threads: Array) -> None:
        """`threads` is sorted."""
        self.active, self.is_whole = threads, len(threads) == len(self.all)
        if self.is_whole:
            self._unshared.clear()

    def own(self, values: Array) -> Array:
        """Those of the active threads."""
        return values if self.is_whole else values[self.active]

    def spread(self, values: Array) -> Array:
        """One for each active thread."""
        if len(values) == len(self.active):
            return values
        return values.repeat(len(self.active), axis=0)

    def get(self, name: str, bits: int) -> Array:
        values = self._registers.get(name, _UNSET[bits])
        return values if self.is_whole or len(values) == 1 else values[self.active]

    def set(self, name: str, bits: int, values: Array) -> None:
        if self.is_whole:
            self._registers[name] = values
            return
        if name not in self._unshared:
            old = self._registers.get(name, _UNSET[bits])
            self._registers[name] = old.repeat(len(self.all)) if len(old) == 1 else old.copy()
            self._unshared.add(name)
        self._registers[name][self.active] = values

    def lanes_of(self, threads: Array) -> Array:
        """For each warp, a mask of its lanes that are among these."""
        warps = len(self.blocks) * self.warps_in_block
        return numpy.bincount(self.warp[threads], 1 << self.lane[threads], warps).astype("i8")

    def exit(self, threads: Array) -> None:
        self.living = self.living & ~self.lanes_of(threads)

    def converged(self, members: Array) -> Array | None:
        """Which active threads have with them every living lane that `members` names."""
        if self.is_whole:
            return None
        missing = self.living & ~self.lanes_of(self.active)
        return numpy.asarray(missing[self.own(self.warp)] & members == 0)

    def require(self, holds: Array, kind: FaultKind, cause: str) -> None:
        if not holds.all():
            raise ThreadFault(kind, int(self.active[holds.argmin()]), cause)

    def describe(self, block: int, tid: int) -> str:
        """`block` counts in the whole grid."""
        thread, of = (
            ", ".join(str(each[0]) for each in _axes(numpy.array([index]), extents))
            for index, extents in ((tid, self.dimensions.block), (block, self.dimensions.grid))
        )
        return f"thread ({thread}) of block ({of})"


def _axes(index: Array, extents: Dimensions) -> tuple[Array, ...]:
    return numpy.unravel_index(index, extents, order="F")
