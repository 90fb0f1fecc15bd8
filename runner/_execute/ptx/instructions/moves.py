"""Moves, comparisons and selections."""

from collections.abc import Callable

import numpy

from .. import floats, memory
from ..data_types import TYPES, Array, PtxType
from ..decoding import Decoder, Effect, Handler, Reader, parts, reader, writer
from ..errors import UnsupportedPtx
from ..linking import Vector
from ..state import GpuState
from ..threads import Threads
from .floating import HALVES
from .integers import BITS, INTEGERS, LOGIC

WORDS = (*BITS, *INTEGERS, "f32", "f64")
_PREDICATE = TYPES["pred"]

Comparison = Callable[[Array, Array], Array]
_ORDERED: dict[str, Comparison] = {
    "eq": numpy.equal,
    "ne": numpy.not_equal,
    "lt": numpy.less,
    "le": numpy.less_equal,
    "gt": numpy.greater,
    "ge": numpy.greater_equal,
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_OF_FLOATS: dict[str, Comparison] = _ORDERED | {
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": numpy.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(numpy.isnan(a) | numpy.isnan(b)),
    "nan": lambda a, b: numpy.isnan(a) | numpy.isnan(b),
}


def _move(decoder: Decoder) -> Effect:
    kind = decoder.type("pred", *WORDS)
    destination, source = decoder.operands(2)
    vector = next((each for each in (source, destination) if isinstance(each, Vector)), None)
    if vector is None:
        return decoder.compute(lambda a: a, kind, kind)
    if kind.name not in BITS or not (
        part := TYPES.get(f"b{kind.bits / len(vector.parts or [0]):g}")
    ):
        raise UnsupportedPtx(f"a .{kind.name} cannot be cut into {len(vector.parts)} parts")
    if vector is source:
        write, reads = writer(destination, kind), [reader(each, part) for each in vector.parts]

        def pack(state: GpuState) -> None:
            joined = numpy.zeros(1, kind.dtype)
            for place, read in enumerate(reads):
                joined = joined | read(state.threads).astype(kind.dtype) << place * part.bits
            write(state.threads, joined)

        return pack
    read, writes = reader(source, kind), [writer(each, part) for each in vector.parts]

    def unpack(state: GpuState) -> None:
        joined = read(state.threads)
        for place, write in enumerate(writes):
            write(state.threads, (joined >> place * part.bits).astype(part.dtype))

    return unpack


def _convert_address(decoder: Decoder) -> Effect:
    sign = -1 if decoder.take("to") else 1
    space = decoder.need(
        "global", "const", "param", "param::entry", "shared", "shared::cta", "local"
    )
    base, kind = sign * memory.GENERIC.get(space.removesuffix("::cta"), 0), TYPES["s64"]
    decoder.need("u64")
    return decoder.compute(lambda address: address + base if base else address, kind, kind)


def _chosen(a: Array, b: Array, takes_a: Array) -> Array:
    return numpy.where(takes_a, a, b)


def _select(decoder: Decoder) -> Effect:
    kind = decoder.type(*WORDS)
    return decoder.compute(_chosen, kind, kind, kind, _PREDICATE)


def _comparison(
    decoder: Decoder, kind: PtxType
) -> tuple[Reader, Callable[[Threads, Array], Array]]:
    """The comparison, and what joins a result to the last operand."""
    if kind.is_float:
        compare, flushes = _OF_FLOATS[decoder.need(*_OF_FLOATS)], decoder.take("ftz")
    else:
        allowed = {"b": ["eq", "ne"], "s": [*_ORDERED], "u": [*_ORDERED, *_UNSIGNED]}[kind.name[0]]
        name = decoder.need(*allowed)
        compare, flushes = _ORDERED[_UNSIGNED.get(name, name)], None
    logic = decoder.take(*LOGIC)
    _, first, second, *last = decoder.operands(4 if logic else 3)
    a, b = reader(first, kind), reader(second, kind)

    def compared(threads: Threads) -> Array:
        if flushes:
            return compare(floats.flushed(a(threads)), floats.flushed(b(threads)))
        return compare(a(threads), b(threads))

    if logic is None:
        return compared, lambda _, holds: holds
    c, join = reader(last[0], _PREDICATE), LOGIC[logic]
    return compared, lambda threads, holds: join(holds.T, c(threads)).T


def _set_predicate(decoder: Decoder) -> Effect:
    kind = decoder.type(*WORDS, *HALVES)
    compared, joined = _comparison(decoder, kind)
    destination = decoder.operands(3, 4)[0]
    count = 2 if isinstance(destination, Vector) else kind.lanes
    first, *second = (writer(each, _PREDICATE) for each in parts(destination, count))

    def run(state: GpuState) -> None:
        threads, holds = state.threads, compared(state.threads)
        if second:
            # The second is the other half's result, or else the opposite.
            results = [joined(threads, a) for a in (holds.T if kind.lanes > 1 else (holds, ~holds))]
            second[0](threads, results[1])
        first(threads, results[0] if second else joined(threads, holds))

    return run


def _set(decoder: Decoder) -> Effect:
    result = decoder.type("u16", "s16", "u32", "s32", "f32", *HALVES)
    kind = decoder.type(*(a for a in (*WORDS, *HALVES) if TYPES[a].lanes >= result.lanes))
    if kind.lanes > result.lanes:
        result = TYPES["u16x2"]
    compared, joined = _comparison(decoder, kind)
    write = writer(decoder.operands(3, 4)[0], result)
    no, yes = numpy.array([0, 1 if result.is_float else -1]).astype(result.dtype)

    def run(state: GpuState) -> None:
        holds = joined(state.threads, compared(state.threads))
        write(state.threads, numpy.where(holds, yes, no))

    return run


HANDLERS: dict[str, Handler] = {
    "mov": _move,
    "cvta": _convert_address,
    "selp": _select,
    "setp": _set_predicate,
    "set": _set,
}
