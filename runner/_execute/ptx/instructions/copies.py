"""Asynchronous copies: cp.async, and the tensor memory accelerator's."""

import numpy

from ..arguments import TensorMap
from ..data_types import TYPES, Array
from ..decoding import Decoder, Effect, Handler, Reader, address, constant, expect, parts, reader
from ..errors import ThreadFault, UnsupportedPtx
from ..linking import Address, Register
from ..state import GpuState
from .control import mbarriers
from .transfers import PREFETCH_SIZES

CHUNK = 16  # The bytes that a swizzle moves as one.
_TILE_ALIGNMENT = 128


def swizzled(addresses: Array, span: Array | int) -> Array:
    """Permutes the chunks in each `span` bytes of shared memory. A span of 16 leaves them."""
    return numpy.asarray(addresses ^ (addresses >> 7 & span // CHUNK - 1) << 4)


def grouping(decoder: Decoder, action: str, group: str) -> Effect:
    if action == "commit_group":
        return lambda state: state.groups[group].commit()
    but = -1 if action == "wait_all" else constant(decoder.operands(1)[0])

    def wait(state: GpuState) -> None:
        if action == "wait_all":
            state.groups[group].commit()
        state.groups[group].wait(max(but, 0))

    return wait


def _copy(decoder: Decoder) -> Effect:
    decoder.need("async")
    group = decoder.take("bulk") or "cp"
    if action := decoder.take("commit_group", "wait_group", "wait_all"):
        if group == "bulk":
            decoder.take("read")
        return grouping(decoder, action, group)
    return _tensor_copy(decoder) if group == "bulk" else _small_copy(decoder)


def _small_copy(decoder: Decoder) -> Effect:
    for choices in (("ca", "cg"), ("shared", "shared::cta"), ("global",)):
        decoder.need(*choices)
    decoder.take(*PREFETCH_SIZES)
    destination, source, amount, *limit = decoder.operands(3, 4)
    to, at, size = address(destination, "shared"), address(source, "global"), constant(amount)
    if size not in (4, 8, 16):
        raise UnsupportedPtx("cp.async copies 4, 8 or 16 bytes")
    ignores = bool(limit) and isinstance(limit[0], Register) and limit[0].bits == 1
    read = reader(limit[0] if limit else amount, TYPES["pred" if ignores else "u32"])

    def run(state: GpuState) -> None:
        threads, active = state.threads, state.threads.active
        sources, wanted = threads.spread(at(threads)), threads.spread(read(threads))
        wanted = numpy.where(wanted, 0, size) if ignores else wanted
        threads.require(wanted <= size, "out-of-bounds", "reads more bytes than it copies")
        rows, whole = numpy.zeros((len(active), size), "u1"), wanted == size
        rows[whole] = state.load("global", sources[whole], size, active[whole])
        if wanted[~whole].any():
            row, byte = numpy.nonzero((numpy.arange(size) < wanted[:, None]) & ~whole[:, None])
            rows[row, byte] = state.load("global", sources[row] + byte, 1, active[row])[:, 0]
        state.store("shared", threads.spread(to(threads)), rows, active, group="cp")

    return run


class _Tiles:
    """Where the active threads' boxes are: by element in the tensor, and by chunk in the block."""

    def __init__(
        self, state: GpuState, map_at: Reader, starts: list[Reader], tile_at: Reader
    ) -> None:
        threads = state.threads
        tensor, base = _tensor_map(state, map_at(threads), len(starts))
        self.element_bytes = tensor.element_bytes
        addresses, inside = numpy.full((len(threads.active), 1), base), numpy.ones((1, 1), bool)
        strides = tensor.element_bytes, *tensor.strides
        for axis in reversed(range(len(starts))):
            steps = numpy.arange(0, tensor.box[axis], tensor.element_strides[axis])
            index = threads.spread(starts[axis](threads)).astype("i8")[:, None, None] + steps
            addresses = (addresses[:, :, None] + index * strides[axis]).reshape(len(index), -1)
            inside = inside[:, :, None] & (index >= 0) & (index < tensor.dimensions[axis])
            inside = inside.reshape(len(index), -1)
        self.size, self.inside = addresses.shape[1] * tensor.element_bytes, inside.reshape(-1)
        self.elements = addresses.reshape(-1)[self.inside]
        self.element_threads = threads.active.repeat(addresses.shape[1])[self.inside]
        first = threads.spread(tile_at(threads))
        cause = f"has a tile whose address is no multiple of {_TILE_ALIGNMENT}"
        threads.require(first % _TILE_ALIGNMENT == 0, "misaligned", cause)
        chunks = first[:, None] + numpy.arange(0, self.size, CHUNK)
        self.chunks = swizzled(chunks, tensor.swizzle_bytes or CHUNK).reshape(-1)
        self.chunk_threads = threads.active.repeat(self.size // CHUNK)


def _tensor_map(state: GpuState, addresses: Array, rank: int) -> tuple[TensorMap, int]:
    if (addresses != addresses[0]).any():
        raise UnsupportedPtx("a choice among tensor maps is not implemented")
    tensor, base = state.tensor_maps.get(int(addresses[0]), (None, 0))
    if tensor is None or len(tensor.box) != rank:
        cause = f"has no tensor map of {rank} dimensions at that address"
        raise ThreadFault("out-of-bounds", int(state.threads.active[0]), cause)
    row = tensor.box[0] * tensor.element_bytes
    if tensor.element_strides[0] != 1 or row % CHUNK or tensor.swizzle_bytes not in (0, row):
        raise UnsupportedPtx(f"a box with rows of {row} bytes, in this layout, is not implemented")
    return tensor, base


def _tensor_copy(decoder: Decoder) -> Effect:
    decoder.need("tensor")
    decoder.take("tile")
    rank = int(decoder.need("1d", "2d", "3d", "4d", "5d")[0])
    spaces = [decoder.need("global", "shared::cta", "shared::cluster") for _ in range(2)]
    is_load = spaces[1] == "global"
    decoder.need("mbarrier::complete_tx::bytes" if is_load else "bulk_group")
    given = decoder.operands(3 if is_load else 2)
    tile, tensor = given[:2] if is_load else given[::-1]
    starts = [reader(a, TYPES["s32"]) for a in parts(expect(tensor, Address).coordinates, rank)]
    places = address(tensor, None), starts, address(tile, "shared")

    def store(state: GpuState) -> None:
        tiles = _Tiles(state, *places)
        rows = state.load("shared", tiles.chunks, CHUNK, tiles.chunk_threads, group="bulk")
        rows = rows.reshape(-1, tiles.element_bytes)[tiles.inside]
        state.store("global", tiles.elements, rows, tiles.element_threads)

    if not is_load:
        return store
    barrier_at = address(given[2], "shared")

    def load(state: GpuState) -> None:
        tiles, (blocks, slots) = _Tiles(state, *places), mbarriers(state, barrier_at)
        rows = numpy.zeros((len(tiles.inside), size := tiles.element_bytes), "u1")
        rows[tiles.inside] = state.load("global", tiles.elements, size, tiles.element_threads)
        actors = state.barriers.actors(blocks, slots).repeat(tiles.size // CHUNK)
        for access in state.memory.reach("shared", tiles.chunks, CHUNK, tiles.chunk_threads, True):
            stamps = state.clocks.stamps_of_actor(access.threads, actors)
            state.write(access, rows.reshape(-1, CHUNK), stamps)
        state.barriers.deliver(blocks, slots, tiles.size)

    return load


HANDLERS: dict[str, Handler] = {"cp": _copy}
