"""The tensor cores: mma and wgmma, and the moves of their fragments.

The ISA leaves open the order and the rounding of a product's sum. Ours is rounded once.
"""

import re
from collections.abc import Callable

import numpy

from .. import floats
from ..data_types import TYPES, Array, PtxType
from ..decoding import Decoder, Effect, Handler, Operation, address, constant, parts, reader, writer
from ..errors import UnsupportedPtx
from ..linking import Vector
from ..state import GpuState
from ..threads import WARP, Threads
from .copies import CHUNK, grouping, swizzled
from .transfers import gathered
from .warps import with_whole_warps

_FACTORS = ("f16", "bf16", "tf32", "e4m3", "e5m2", "s8", "u8", "f64")
_SUMS = ("f32", "f16", "s32", "f64")
_WARP_GROUP = 4


class _Fragment:
    """A matrix in a warp's registers. Each four lanes hold a row, `run` elements at a time, and
    the registers go down the rows, eight at a time, before they go along them."""

    def __init__(self, operand: object, kind: PtxType, rows: int, columns: int, run: int) -> None:
        self._register = TYPES["b64" if kind.bits == 64 else "b32"]
        count = rows * columns * kind.bits // (WARP * self._register.bits)
        if columns % (4 * run) or not count:
            raise UnsupportedPtx(f"this shape is not implemented for .{kind.name}")
        self._parts, self._dtype = parts(operand, count), kind.dtype
        self._held = -1, 8, 4, columns // (4 * run), rows // 8, run
        self._matrix = -1, rows, columns

    def reader(self) -> Callable[[Threads], Array]:
        reads = [reader(each, self._register) for each in self._parts]

        def read(threads: Threads) -> Array:
            held = gathered(threads, reads).view(self._dtype).reshape(self._held)
            return held.transpose(0, 4, 1, 3, 2, 5).reshape(self._matrix)

        return read

    def writer(self) -> Callable[[Threads, Array], None]:
        writes = [writer(each, self._register) for each in self._parts]
        _, _, _, across, down, run = self._held

        def write(threads: Threads, matrices: Array) -> None:
            held = matrices.reshape(-1, down, 8, across, 4, run).transpose(0, 2, 4, 3, 1, 5)
            words = numpy.ascontiguousarray(held).reshape(len(threads.active), -1)
            for each, values in zip(writes, words.view(self._register.dtype).T, strict=True):
                each(threads, values)

        return write


def _factor(operand: object, kind: PtxType, rows: int, depth: int) -> Callable[[Threads], Array]:
    return _Fragment(operand, kind, rows, depth, max(1, 32 // kind.bits)).reader()


def _shape(decoder: Decoder) -> tuple[int, int, int]:
    for each in decoder.modifiers:
        if found := re.fullmatch(r"m(8|16|64)n([1-9]\d{0,2})k([1-9]\d?)", each):
            decoder.take(each)
            return int(found[1]), int(found[2]), int(found[3])
    raise UnsupportedPtx(f"this shape of {decoder.opcode} is not implemented")


def _exact(values: Array, kind: PtxType) -> Array:
    return floats.wide(floats.cut_to_tf32(values) if kind.name == "tf32" else values)


def _summed(total: Array, kind: PtxType, saturates: bool) -> Array:
    if kind.is_float:
        return floats.canonical(total.astype(kind.dtype))
    whole = total.astype("i8")
    return (whole.clip(-(2**31), 2**31 - 1) if saturates else whole).astype("i4")


def _aligned(decoder: Decoder) -> None:
    decoder.need("sync")
    decoder.need("aligned")


def _multiply(decoder: Decoder) -> Operation:
    _aligned(decoder)
    (m, n, k), result = _shape(decoder), decoder.type(*_SUMS)
    left, right, addend = decoder.type(*_FACTORS), decoder.type(*_FACTORS), decoder.type(*_SUMS)
    layouts = decoder.need("row", "col"), decoder.need("row", "col")
    if layouts != ("row", "col") or n != 8 or m > 16:
        raise UnsupportedPtx("this shape of mma is not implemented")
    saturates = result.name == "s32" and bool(decoder.take("satfinite"))
    d, a, b, c = decoder.operands(4)
    read_a, read_b = _factor(a, left, m, k), _factor(b, right, n, k)
    read_c, write = _Fragment(c, addend, m, n, 2).reader(), _Fragment(d, result, m, n, 2).writer()

    def run(state: GpuState) -> None:
        threads = state.threads
        product = _exact(read_a(threads), left) @ _exact(read_b(threads), right).swapaxes(1, 2)
        write(threads, _summed(product + floats.wide(read_c(threads)), result, saturates))

    return with_whole_warps(run)


def _described(
    state: GpuState, descriptors: Array, kind: PtxType, rows: Array, k: int, transposed: bool
) -> Array:
    """For each warp, these rows of the matrix that a descriptor names in shared memory."""
    threads, by_warp = state.threads, state.threads.spread(descriptors).reshape(-1, WARP)
    is_same = (by_warp == by_warp[:, :1]).reshape(-1)
    threads.require(is_same, "barrier", "has another descriptor than the rest of its warp")
    fields = by_warp[:, :1, None].view("i8")
    if (fields >> 49 & 7).any():
        raise UnsupportedPtx("a descriptor with a base offset is not implemented")
    start, leading, stride = ((fields >> at & 0x3FFF) << 4 for at in (0, 16, 32))
    span = numpy.array([CHUNK, 128, 64, 32])[fields >> 62 & 3]
    size, is_plain = kind.bits // 8, span == CHUNK
    if transposed:
        along, depth = rows[:, None, :: CHUNK // size] * size, numpy.arange(k)[:, None]
        offsets = along % span + along // span * numpy.where(is_plain, stride, leading)
        offsets = offsets + depth % 8 * span + depth // 8 * numpy.where(is_plain, leading, stride)
    else:
        row, half = rows[:, :, None], numpy.arange(k * size // CHUNK)
        offsets = row % 8 * span + row // 8 * stride + half * numpy.where(is_plain, leading, CHUNK)
    addresses = swizzled(start + offsets, span)
    readers = threads.active[::WARP].repeat(addresses[0].size)
    data = state.load("shared", addresses.reshape(-1), CHUNK, readers, group="wgmma")
    matrix = data.view(kind.dtype).reshape(*addresses.shape[:2], -1)
    return matrix.swapaxes(1, 2) if transposed else matrix


def _multiply_in_groups(decoder: Decoder) -> Effect | Operation:
    _aligned(decoder)
    action = decoder.need("mma_async", "fence", "commit_group", "wait_group")
    if action != "mma_async":
        return Operation() if action == "fence" else grouping(decoder, action, "wgmma")
    (m, n, k), result = _shape(decoder), decoder.type("f32", "f16", "s32")
    left, right = decoder.type(*_FACTORS), decoder.type(*_FACTORS)
    if m != 64 or not k * left.bits == k * right.bits == 256:
        raise UnsupportedPtx("this shape of wgmma is not implemented")
    saturates = result.name == "s32" and bool(decoder.take("satfinite"))
    in_registers = isinstance(decoder.operands(4, 8)[1], Vector)
    # Floats have two signs. Those of 16 bits also say which matrices in memory are transposed.
    extras = (2 if result.is_float else 0) + (0 if left.bits != 16 else 1 if in_registers else 2)
    d, a, b, keeps, *rest = decoder.operands(4 + extras)
    signs, flags = [constant(each) for each in rest[:2]], [0, 0, *map(constant, rest[2:])][-2:]
    if not set(signs) <= {1, -1}:
        raise UnsupportedPtx("the scale of a factor is 1 or -1")
    m //= _WARP_GROUP
    read_a = _factor(a, left, m, k) if in_registers else reader(a, TYPES["b64"])
    read_b, read_keeps = reader(b, TYPES["b64"]), reader(keeps, TYPES["pred"])
    sums = _Fragment(d, result, m, n, 2)
    read_d, write = sums.reader(), sums.writer()

    def run(state: GpuState) -> None:
        threads, first = state.threads, read_a(state.threads)
        if not in_registers:
            warps = threads.own(threads.tid)[::WARP, None] // WARP % _WARP_GROUP
            first = _described(state, first, left, warps * m + numpy.arange(m), k, bool(flags[0]))
        second = _described(state, read_b(threads), right, numpy.arange(n)[None], k, bool(flags[1]))
        product = numpy.prod(signs) * _exact(first, left) @ _exact(second, right).swapaxes(1, 2)
        kept = threads.spread(read_keeps(threads))[::WARP, None, None]
        total = numpy.where(kept, product + floats.wide(read_d(threads)), product)
        write(threads, _summed(total, result, saturates))

    return with_whole_warps(run)


def _transfer(decoder: Decoder) -> Operation:
    """Each eight lanes give the addresses of one matrix's rows."""
    _aligned(decoder)
    decoder.need("m8n8")
    decoder.need("b16")
    count, transposed = int(decoder.need("x1", "x2", "x4")[1]), decoder.take("trans")
    space = decoder.take("shared", "shared::cta") and "shared"
    is_load = decoder.opcode == "ldmatrix"
    registers, where = decoder.operands(2)[:: 1 if is_load else -1]
    at, fragment = address(where, space), _Fragment(registers, TYPES["b16"], 8 * count, 8, 2)
    read, write = fragment.reader(), fragment.writer() if is_load else None

    def turned(matrices: Array) -> Array:
        return matrices.reshape(-1, 8, 8).swapaxes(1, 2) if transposed else matrices

    def run(state: GpuState) -> None:
        threads = state.threads
        addresses, owners = (
            each.reshape(-1, WARP)[:, : 8 * count].reshape(-1)
            for each in (threads.spread(at(threads)), threads.active)
        )
        if write:
            write(threads, turned(state.load(space, addresses, CHUNK, owners).view("u2")))
        else:
            rows = numpy.ascontiguousarray(turned(read(threads))).view("u1").reshape(-1, CHUNK)
            state.store(space, addresses, rows, owners)

    return with_whole_warps(run)


def _transpose(decoder: Decoder) -> Operation:
    _aligned(decoder)
    for each in ("m8n8", "trans", "b16"):
        decoder.need(each)
    destination, source = (_Fragment(each, TYPES["b16"], 8, 8, 2) for each in decoder.operands(2))
    read, write = source.reader(), destination.writer()
    return with_whole_warps(lambda state: write(state.threads, read(state.threads).swapaxes(1, 2)))


HANDLERS: dict[str, Handler] = {
    "mma": _multiply,
    "wgmma": _multiply_in_groups,
    "ldmatrix": _transfer,
    "stmatrix": _transfer,
    "movmatrix": _transpose,
}
