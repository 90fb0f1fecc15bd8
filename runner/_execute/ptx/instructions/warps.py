"""What the lanes of a warp do together."""

import numpy

from ..data_types import TYPES, Array
from ..decoding import Decoder, Effect, Handler, Operation, parts, reader, writer
from ..linking import Vector
from ..state import GpuState
from ..threads import ALL_LANES, WARP, Threads
from .integers import LOGIC

_U32, _PREDICATE = TYPES["u32"], TYPES["pred"]


def with_members(mask: object, run: Effect) -> Operation:
    """It waits for the living lanes in the mask."""
    members = reader(mask, _U32)

    def gate(state: GpuState) -> Array | None:
        threads, named = state.threads, members(state.threads)
        if len(named) > 1 or named[0] != ALL_LANES:
            is_named = named >> threads.own(threads.lane) & 1 == 1
            threads.require(is_named, "barrier", "is not in its own mask of members")
        return threads.converged(named)

    def meet(state: GpuState) -> None:
        state.clocks.meetings += 1
        run(state)

    return Operation(meet, gate)


def with_whole_warps(run: Effect) -> Operation:
    """It needs all 32 lanes, so the active threads can be cut into rows of 32."""

    def checked(state: GpuState) -> None:
        threads = state.threads
        if not threads.is_whole or len(threads.all) != WARP * len(threads.living):
            is_whole = threads.living[threads.own(threads.warp)] == ALL_LANES
            threads.require(
                is_whole, "barrier", "needs every lane of its warp, and some never come"
            )
        state.clocks.meetings += 1
        run(state)

    return Operation(checked, lambda state: state.threads.converged(numpy.array([ALL_LANES])))


def _shuffle(decoder: Decoder) -> Operation:
    decoder.need("sync")
    mode, kind = decoder.need("up", "down", "bfly", "idx"), decoder.type("b32")
    destination, *given, mask = decoder.operands(5)
    first, second = (
        parts(destination, 2) if isinstance(destination, Vector) else (destination, None)
    )
    write, write_valid = writer(first, kind), writer(second, _PREDICATE)
    value, *controls, members = (reader(each, kind) for each in (*given, mask))

    def run(state: GpuState) -> None:
        threads, lane = state.threads, state.threads.own(state.threads.lane)
        b, c = (read(threads).astype("i8") for read in controls)
        b, segment = b & 31, c >> 8 & 31
        bound = lane & segment | c & 31 & ~segment
        if mode == "up":
            valid = (source := lane - b) >= bound
        else:
            source = (
                lane ^ b
                if mode == "bfly"
                else lane + b
                if mode == "down"
                else lane & segment | b & ~segment
            )
            valid = source <= bound
        source = numpy.where(valid, source, lane)
        values = numpy.empty(len(threads.all) + WARP, "u4")
        values[threads.active] = value(threads)
        result = values[threads.active - lane + source]
        present = threads.living[threads.own(threads.warp)] & members(threads)
        if (absent := present >> source & 1 == 0).any():
            thread = int(threads.active[absent.argmax()])
            result[absent] = 0x01010101 * state.undefined(thread, "reads a lane that takes no part")
        write(threads, result)
        write_valid(threads, valid)

    return with_members(mask, run)


def _over_members(threads: Threads, members: Array, values: Array, function: numpy.ufunc) -> Array:
    """For each thread, the reduction over those of its warp that have its mask."""
    groups = threads.own(threads.warp) << WARP | members
    _, firsts, group = numpy.unique(groups, return_index=True, return_inverse=True)
    values = threads.spread(values)
    result, rest = values[firsts], numpy.delete(numpy.arange(len(values)), firsts)
    function.at(result, group[rest], values[rest])
    return numpy.asarray(result[group])


def _vote(decoder: Decoder) -> Operation:
    decoder.need("sync")
    mode = decoder.need("all", "any", "uni", "ballot")
    destination, source, mask = decoder.operands(3)
    write = writer(destination, decoder.type("b32" if mode == "ballot" else "pred"))
    read, members = reader(source, _PREDICATE), reader(mask, _U32)

    def run(state: GpuState) -> None:
        threads, named = state.threads, members(state.threads)
        bits = read(threads).astype("u4") << threads.own(threads.lane).astype("u4")
        ballot = _over_members(threads, named, bits, numpy.bitwise_or)
        everyone = ballot == threads.living[threads.own(threads.warp)] & named
        results = {"all": everyone, "any": ballot != 0, "uni": everyone | (ballot == 0)}
        write(threads, results.get(mode, ballot))

    return with_members(mask, run)


def _reduce(decoder: Decoder) -> Operation:
    decoder.need("sync")
    functions = {"add": numpy.add, "min": numpy.minimum, "max": numpy.maximum, **LOGIC}
    function, kind = functions[decoder.need(*functions)], decoder.type("b32", "u32", "s32")
    destination, source, mask = decoder.operands(3)
    write, read, members = writer(destination, kind), reader(source, kind), reader(mask, _U32)

    def run(state: GpuState) -> None:
        threads = state.threads
        write(threads, _over_members(threads, members(threads), read(threads), function))

    return with_members(mask, run)


def _elect(decoder: Decoder) -> Operation:
    decoder.need("sync")
    destination, mask = decoder.operands(2)
    number, chosen = parts(destination, 2)
    write, write_chosen, members = (
        writer(number, _U32),
        writer(chosen, _PREDICATE),
        reader(mask, _U32),
    )

    def run(state: GpuState) -> None:
        threads = state.threads
        present: Array = threads.living[threads.own(threads.warp)] & members(threads)
        leader = numpy.bitwise_count((present & -present) - 1).astype("u4")
        write(threads, leader)
        write_chosen(threads, leader == threads.own(threads.lane))

    return with_members(mask, run)


HANDLERS: dict[str, Handler] = {"shfl": _shuffle, "vote": _vote, "redux": _reduce, "elect": _elect}
