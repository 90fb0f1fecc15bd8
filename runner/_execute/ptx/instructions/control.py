"""Branches, barriers and fences."""

from typing import Any

import numpy

from ..barriers import CLUSTER_BARRIER, NAMED_BARRIERS
from ..data_types import TYPES, Array
from ..decoding import (
    END,
    Decoder,
    Effect,
    Handler,
    Operation,
    Reader,
    address,
    constant,
    expect,
    reader,
    writer,
)
from ..errors import ThreadFault, UnsupportedPtx
from ..linking import Immediate, Label
from ..state import GpuState
from ..threads import ALL_LANES, WARP, Threads
from .warps import with_members

_U32 = TYPES["u32"]
_EVERY_LANE = Immediate("-1")


def _position(operand: object) -> int:
    position = expect(operand, Label).position
    assert position is not None
    return position


def _branch(decoder: Decoder) -> Operation:
    decoder.take("uni")
    if decoder.opcode != "bra":
        return Operation(_leave, jump=lambda _: END)
    place = _position(decoder.operands(1)[0])
    return Operation(jump=lambda _: place)


def _leave(state: GpuState) -> None:
    """A block's shared memory goes to the next block."""
    for group, name in (("bulk", "bulk copy"), ("wgmma", "wgmma")):
        if group in state.groups:
            cause = f"exits while its {name} may still be reading shared memory"
            state.threads.require(state.groups[group].is_idle(), "race", cause)


def _branch_by_index(decoder: Decoder) -> Operation:
    decoder.need("idx")
    decoder.take("uni")
    index, table = decoder.operands(2)
    read, places = (
        reader(index, _U32),
        numpy.array([_position(a) for a in expect(table, Label).targets]),
    )

    def jump(threads: Threads) -> Array:
        threads.require(read(threads) < len(places), "trap", "has an index beyond its targets")
        return numpy.asarray(places[read(threads)])

    return Operation(jump=jump)


def _trap(_decoder: Decoder) -> Effect:
    def run(state: GpuState) -> None:
        raise ThreadFault("trap", int(state.threads.active[0]), "aborts the kernel")

    return run


def _leaders(threads: Threads) -> Array:
    """Among the active threads, the position of each warp's first."""
    return numpy.flatnonzero(numpy.diff(threads.own(threads.warp), prepend=-1))


def _warps(threads: Threads) -> Array:
    """Those with an active thread."""
    return numpy.asarray(threads.own(threads.warp)[_leaders(threads)])


def _warp_barrier(decoder: Decoder) -> Operation:
    decoder.need("sync")
    if constant(decoder.operands(1)[0]) & ALL_LANES != ALL_LANES:
        raise UnsupportedPtx("a barrier for part of a warp is not implemented")

    def run(state: GpuState) -> None:
        warps = _warps(state.threads)
        state.clocks.known[warps, state.clocks.actor_of(warps)] = state.clocks.now
        state.clocks.learned()

    return with_members(_EVERY_LANE, run)


def _barrier(decoder: Decoder) -> list[Operation]:
    if decoder.take("warp"):
        return [_warp_barrier(decoder)]
    decoder.take("aligned")
    given: list[Any] = [Immediate(str(CLUSTER_BARRIER))]
    if is_cluster := decoder.take("cluster"):
        action = decoder.need("arrive", "wait")
        decoder.take("release", "acquire")
    else:
        decoder.take("cta")
        action, given = decoder.need("sync", "arrive"), decoder.operands(1, 2)
    number, *count = (reader(each, _U32) for each in given)

    def arrive(state: GpuState) -> None:
        threads, barriers, leaders = state.threads, state.barriers, _leaders(state.threads)
        slots = threads.spread(number(threads))
        if not is_cluster:
            threads.require(
                slots < NAMED_BARRIERS, "barrier", "names a barrier that does not exist"
            )
        warps, slots = threads.own(threads.warp), slots[leaders].astype("i8")
        if not threads.is_whole:
            is_whole = threads.living[warps] == threads.lanes_of(threads.all)[warps]
            threads.require(is_whole, "barrier", "reaches a barrier that others of its warp do not")
        cells = barriers.cells(warps := warps[leaders], slots)
        if count:
            barriers.expected[cells] = threads.spread(count[0](threads))[leaders] // WARP
        else:
            blocks = threads.blocks_in_cluster if is_cluster else 1
            barriers.expected[cells] = blocks * threads.warps_in_block
        barriers.joined[warps, slots] = barriers.phase[cells]
        barriers.arrive(warps, slots, 1)

    def has_ended(state: GpuState) -> Array:
        barriers, waiters = (
            state.barriers,
            (state.threads.own(state.threads.warp), number(state.threads)),
        )
        return numpy.asarray(barriers.phase[barriers.cells(*waiters)] > barriers.joined[waiters])

    def leave(state: GpuState) -> None:
        _observe(state, number(state.threads))

    arrival, wait = with_members(_EVERY_LANE, arrive), Operation(leave, has_ended)
    return {"arrive": [arrival], "wait": [wait], "sync": [arrival, wait]}[action]


def _observe(state: GpuState, slots: Array) -> None:
    threads, leaders = state.threads, _leaders(state.threads)
    state.barriers.observe(threads.own(threads.warp)[leaders], threads.spread(slots)[leaders])


def mbarriers(state: GpuState, at: Reader, counts: Array | None = None) -> tuple[Array, Array]:
    """The block and slot of each active thread's mbarrier. With `counts` it is made anew, which is
    a store that its users can race with."""
    threads, addresses = state.threads, state.threads.spread(at(state.threads))
    cells = threads.own(threads.block), threads.spread(state.barriers.slots(at(threads)))
    if counts is None:
        is_valid = state.barriers.expected[cells] > 0
        threads.require(is_valid, "barrier", "uses an mbarrier that is not initialized")
        state.load("shared", addresses, 8, threads.active)
    else:
        rows = threads.spread(counts).astype("u8").view("u1").reshape(-1, 8)
        state.store("shared", addresses, rows, threads.active)
    return cells


def _mbarrier(decoder: Decoder) -> Effect | Operation:
    decoder.need("shared", "shared::cta")
    decoder.need("b64")
    action = decoder.need("init", "inval", "arrive", "try_wait", "expect_tx")
    if action in ("arrive", "try_wait"):
        decoder.take("release" if action == "arrive" else "acquire")
        decoder.take("cta", "cluster")
        return _arrive(decoder) if action == "arrive" else _try_wait(decoder)
    where, *given = decoder.operands(1 if action == "inval" else 2)
    at, amount = address(where, "shared"), reader(given[0] if given else Immediate("0"), _U32)

    def run(state: GpuState) -> None:
        barriers, number = state.barriers, amount(state.threads)
        if action == "expect_tx":
            numpy.add.at(barriers.bytes_due, mbarriers(state, at), number)
        else:
            cells = mbarriers(state, at, number)
            barriers.expected[cells] = number
            barriers.arrived[cells] = barriers.bytes_due[cells] = barriers.phase[cells] = 0

    return run


def _arrive(decoder: Decoder) -> Effect:
    expects = decoder.take("expect_tx")
    destination, where, *given = decoder.operands(3 if expects else 2, 3)
    if destination is not None:
        raise UnsupportedPtx("an mbarrier's state is not implemented")
    at, amount = address(where, "shared"), reader(given[0] if given else Immediate("1"), _U32)

    def run(state: GpuState) -> None:
        threads, cells = state.threads, mbarriers(state, at)
        if expects:
            numpy.add.at(state.barriers.bytes_due, cells, amount(threads))
        state.barriers.arrive(
            threads.own(threads.warp), cells[1], 1 if expects else amount(threads)
        )

    return run


def _try_wait(decoder: Decoder) -> Operation:
    """It may wait until the phase ends, so here it does, and always succeeds."""
    decoder.need("parity")
    destination, where, given, *_ = decoder.operands(3, 4)
    write, at, parity = (
        writer(destination, TYPES["pred"]),
        address(where, "shared"),
        reader(given, _U32),
    )

    def has_ended(state: GpuState) -> Array:
        phase = state.barriers.phase[mbarriers(state, at)]
        return numpy.asarray((phase ^ parity(state.threads)) & 1 == 1)

    def run(state: GpuState) -> None:
        _observe(state, state.barriers.slots(at(state.threads)))
        write(state.threads, numpy.ones(1, bool))

    return Operation(run, has_ended)


def _fence(decoder: Decoder) -> Operation:
    """A fence alone orders no two threads."""
    if decoder.take("proxy"):
        decoder.need("async")
        if decoder.take("global", "shared::cta", "shared::cluster") != "global":
            return Operation(lambda state: state.clocks.fence_async_proxy(_warps(state.threads)))
    else:
        decoder.take("mbarrier_init")
        decoder.take("sc", "acq_rel", "acquire", "release")
        decoder.need("cta", "cluster", "gpu", "gl", "sys")
    return Operation()


def _grid_dependency(decoder: Decoder) -> Operation:
    def wait(state: GpuState) -> None:
        state.clocks.has_waited[_warps(state.threads)] = 1

    return Operation(wait if decoder.need("wait", "launch_dependents") == "wait" else None)


def _register_count(decoder: Decoder) -> Operation:
    for choices in (("inc", "dec"), ("sync",), ("aligned",), ("u32",)):
        decoder.need(*choices)
    decoder.operands(1)
    return Operation()


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("bra", "ret", "exit"), _branch),
    "brx": _branch_by_index,
    "trap": _trap,
    **dict.fromkeys(("bar", "barrier"), _barrier),
    "mbarrier": _mbarrier,
    **dict.fromkeys(("fence", "membar"), _fence),
    "griddepcontrol": _grid_dependency,
    "setmaxnreg": _register_count,
}
