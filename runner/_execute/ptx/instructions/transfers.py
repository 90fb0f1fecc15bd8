"""Loads, stores and atomics."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from .. import floats
from ..arguments import POISON
from ..data_types import Array, PtxType
from ..decoding import Decoder, Effect, Handler, Reader, address, expect, parts, reader, writer
from ..errors import UnsupportedPtx
from ..linking import Address, PlacedVariable
from ..memory import Access
from ..state import GpuState
from ..threads import Threads
from .floating import HALVES, extreme
from .integers import LOGIC
from .moves import WORDS

_TYPES = ("b8", "u8", "s8", *WORDS)
_SPACES = {
    **dict.fromkeys(("global", "const", "param", "param::entry", "param::func"), "global"),
    **dict.fromkeys(("shared", "shared::cta"), "shared"),
    "local": "local",
}
_SCOPES = ("cta", "cluster", "gpu", "sys")
_PRIORITIES = ("evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate")
PREFETCH_SIZES = ("L2::64B", "L2::128B", "L2::256B")


def space_of(decoder: Decoder, operand: object) -> str | None:
    if (name := decoder.take(*_SPACES)) is None:
        return None
    base = expect(operand, Address).base
    is_parameter = name.startswith("param") and isinstance(base, PlacedVariable)
    return base.space if is_parameter and isinstance(base, PlacedVariable) else _SPACES[name]


def gathered(threads: Threads, reads: Sequence[Reader]) -> Array:
    """A row of bytes for each active thread."""
    values = [threads.spread(read(threads)) for read in reads]
    return numpy.stack(values, 1).reshape(len(threads.active), -1).view("u1")


def _layout(decoder: Decoder, types: Sequence[str]) -> tuple[PtxType, int]:
    return decoder.type(*types), int((decoder.take("v2", "v4", "v8") or "v1")[1:])


def _is_strong(decoder: Decoder) -> bool:
    """Also takes the hints for caches, which change no result."""
    decoder.take("ca", "cg", "cs", "lu", "cv", "wb", "wt")
    decoder.take(*(f"L1::{each}" for each in _PRIORITIES))
    decoder.take(*PREFETCH_SIZES)
    order = decoder.take("weak", "relaxed", "volatile")
    if order == "relaxed":
        decoder.need(*_SCOPES)
    return order in ("relaxed", "volatile")


def _load(decoder: Decoder) -> Effect:
    destination, where = decoder.operands(2)
    is_constant = any(each.startswith(("param", "const")) for each in decoder.modifiers)
    space, strong = space_of(decoder, where), _is_strong(decoder)
    kind, count = _layout(decoder, _TYPES)
    decoder.take("nc")
    at, size = address(where, space), count * kind.bits // 8
    writes = [writer(each, kind, True) for each in parts(destination, count)]
    # The other bytes may lie beyond the buffer.
    mask = -1 if decoder.used_bytes is None else decoder.used_bytes
    used = [byte for byte in range(size) if mask >> byte & 1]

    def run(state: GpuState) -> None:
        threads, addresses = state.threads, at(state.threads)
        # One load serves all threads, where it can race with nothing.
        if not (is_constant and space == "global"):
            addresses = threads.spread(addresses)
        owners = threads.active[: len(addresses)]
        if len(used) == size:
            rows = state.load(space, addresses, size, owners, strong)
        else:
            threads.require(addresses % size == 0, "misaligned", f"needs a multiple of {size}")
            rows = numpy.full((len(addresses), size), POISON, "u1")
            for byte in used:
                rows[:, byte] = state.load(space, addresses + byte, 1, owners, strong)[:, 0]
        for write, values in zip(writes, rows.view(kind.dtype).T, strict=True):
            write(threads, numpy.ascontiguousarray(values))

    return run


def _store(decoder: Decoder) -> Effect:
    where, source = decoder.operands(2)
    space, strong = space_of(decoder, where), _is_strong(decoder)
    kind, count = _layout(decoder, _TYPES)
    at, reads = address(where, space), [reader(each, kind, True) for each in parts(source, count)]

    def run(state: GpuState) -> None:
        threads = state.threads
        state.store(
            space, threads.spread(at(threads)), gathered(threads, reads), threads.active, strong
        )

    return run


_UPDATES: dict[str, Callable[..., Array]] = {
    **LOGIC,
    "add": numpy.add,
    "min": numpy.minimum,
    "max": numpy.maximum,
    "exch": lambda _, new: new,
    "inc": lambda old, top: numpy.where(old >= top, 0, old + 1),
    "dec": lambda old, top: numpy.where((old == 0) | (old > top), top, old - 1),
    "cas": lambda old, expected, new: numpy.where(old == expected, new, old),
}


def _update(decoder: Decoder, name: str, kind: PtxType, space: str | None) -> Callable[..., Array]:
    if not kind.is_float:
        return _UPDATES[name]
    if kind.name in HALVES:
        decoder.need("noftz")
    if name in ("min", "max"):
        return lambda a, b: floats.canonical(extreme(a, b, name == "max", False))
    if name != "add":
        raise UnsupportedPtx(f"an atomic {name} of floats is not implemented")
    # Only in global memory does an atomic sum of f32 flush denormals.
    if kind.name == "f32" and space != "shared" and not decoder.take("noftz"):
        return lambda a, b: floats.canonical(floats.flushed(floats.flushed(a) + floats.flushed(b)))
    return lambda a, b: floats.canonical(a + b)


def _atomic(decoder: Decoder) -> Effect:
    name, (kind, count) = decoder.need(*_UPDATES), _layout(decoder, (*WORDS, *HALVES))
    # What the stronger orders would make safe is taken for a race.
    decoder.take("relaxed", "acquire", "release", "acq_rel")
    decoder.take(*_SCOPES)
    returns, arity = decoder.opcode == "atom", 2 if name == "cas" else 1
    operands = decoder.operands(returns + 1 + arity)
    where, *given = operands[returns:]
    writes = [writer(each, kind) for each in parts(operands[0], count)] if returns else []
    space = space_of(decoder, where)
    update, at = _update(decoder, name, kind, space), address(where, space)
    reads = [[reader(each, kind) for each in parts(operand, count)] for operand in given]

    def run(state: GpuState) -> None:
        threads, size = state.threads, count * kind.bits // 8
        values = [gathered(threads, each).view(kind.dtype) for each in reads]
        old = numpy.empty_like(values[0])
        for access in state.memory.reach(
            space, threads.spread(at(threads)), size, threads.active, True
        ):
            # Masks are how an element narrower than a byte is stored.
            if name not in ("and", "or", "exch", "cas"):
                state.check_written(access, access.take(access.region.data))
            own = [each[access.positions] for each in values]
            old[access.positions] = _in_turn(state, access, update, own, name == "cas")
        for place, write in enumerate(writes):
            found: Any = old.reshape(len(old), count, -1)[:, place]
            write(threads, found if kind.lanes > 1 else found[:, 0])

    return run


def _in_turn(
    state: GpuState, access: Access, update: Callable[..., Array], given: list[Array], swaps: bool
) -> Array:
    """Updates memory, one thread at a time for each address, and returns what each thread found."""
    _, firsts, cell = numpy.unique(access.offsets, return_index=True, return_inverse=True)
    distinct = access._replace(offsets=access.offsets[firsts], threads=access.threads[firsts])
    current = distinct.take(access.region.data).view(given[0].dtype)
    found = numpy.empty_like(given[0])
    if swaps:
        left = numpy.arange(len(cell))
        while len(left):
            # Whoever would change nothing goes first. Then one thread for each address swaps.
            found[left] = old = current[cell[left]]
            left = left[(update(old, *(each[left] for each in given)) != old)[:, 0]]
            winners = numpy.unique(cell[left], return_index=True)[1]
            current[cell[left[winners]]] = given[1][left[winners]]
            left = numpy.delete(left, winners)
    else:
        order, counts = numpy.argsort(cell, kind="stable"), numpy.bincount(cell)
        starts, busy = counts.cumsum() - counts, numpy.arange(len(counts))
        for turn in range(counts.max()):
            busy = busy[counts[busy] > turn]
            whose = order[starts[busy] + turn]
            found[whose] = old = current[busy]
            current[busy] = update(old, given[0][whose])
    state.write(distinct, current.view("u1"), state.clocks.stamps(distinct.threads, strong=True))
    return found


HANDLERS: dict[str, Handler] = {"ld": _load, "st": _store, "atom": _atomic, "red": _atomic}
