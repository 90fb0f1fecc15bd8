"""Steps the threads that are at the lowest position together, so that branches reconverge."""

from typing import NamedTuple

import numpy

from . import instructions
from .data_types import TYPES, Array
from .decoding import END, Decoder, Operation, Reader, reader
from .errors import KernelFault, ThreadFault, UnsupportedPtx
from .linking import LinkedKernel, Statement
from .state import GpuState


class _Step(NamedTuple):
    statement: Statement
    guard: Reader | None
    operation: Operation


class KernelCode:
    """All of it is decoded before any of it runs, so what is not implemented always shows."""

    def __init__(self, kernel: LinkedKernel) -> None:
        self.steps: list[_Step] = []
        starts = []
        for statement in kernel.statements:
            starts.append(len(self.steps))
            try:
                guard = statement.guard and reader(statement.guard, TYPES["pred"])
                operations = instructions.decode(Decoder(statement))
            except UnsupportedPtx as error:
                raise UnsupportedPtx(f"{statement.locate()}: {error}") from None
            self.steps += [_Step(statement, guard, each) for each in operations]
        # The first step of each statement. The last entry serves END too.
        self.starts = numpy.array([*starts, len(self.steps)])
        assert self.starts[END] == len(self.steps)


class Scheduler:
    def __init__(self, code: KernelCode, state: GpuState) -> None:
        self._steps, self._starts, self._state = code.steps, code.starts, state
        self._threads = state.threads
        self._ready: dict[int, Array] = {}
        self._waiting: dict[int, Array] = {}
        self._executed = self._at = 0

    def run(self) -> int:
        """The number of instructions that the threads executed."""
        self._send(0, self._threads.all)
        try:
            while self._ready:
                before = self._executed
                while self._ready:
                    self._at = min(self._ready)
                    self._advance(self._ready.pop(self._at))
                if self._waiting and self._executed == before:
                    self._at = min(self._waiting)
                    cause = "waits for ever, since not all the threads or bytes that it needs come"
                    raise ThreadFault("barrier", int(self._waiting[self._at][0]), cause)
                self._ready, self._waiting = self._waiting, {}
        except ThreadFault as fault:
            where = (
                f"{self._steps[self._at].statement.locate()}: {self._state.describe(fault.thread)}"
            )
            raise KernelFault(fault.kind, f"{where} {fault}") from None
        except UnsupportedPtx as error:
            raise UnsupportedPtx(f"{self._steps[self._at].statement.locate()}: {error}") from None
        return self._executed

    def _advance(self, group: Array) -> None:
        """Runs the group until it jumps, waits or catches up with another."""
        state, threads, clocks = self._state, self._threads, self._state.clocks
        stop = min(self._ready, default=len(self._steps))
        threads.activate(group)
        while self._at < stop:
            statement, guard, (run, gate, jump) = self._steps[self._at]
            clocks.line = statement.line
            if guard or gate or jump:
                if not len(group := self._choose(group)):
                    return
                # A branch may have left threads ahead.
                stop = min((each for each in self._ready if each > self._at), default=stop)
                if self._ready and min(self._ready) <= self._at:
                    stop = self._at + 1
                threads.activate(group)
            else:
                self._executed += len(group)
                if run:
                    run(state)
            self._at += 1
        self._send(self._at, group)

    def _choose(self, group: Array) -> Array:
        """Takes a step that not every thread may take, and returns those who go on to the next."""
        _, guard, (run, gate, jump) = self._steps[self._at]
        threads = self._threads
        if self._at in self._waiting:
            threads.activate(group := _merged(group, self._waiting.pop(self._at)))
        active, idle = _parted(group, guard(threads)) if guard else (group, group[:0])
        self._executed += len(idle)
        if not len(active):
            return idle
        threads.activate(active)
        if gate and (passes := gate(self._state)) is not None:
            active, held = _parted(active, passes)
            if len(held):
                self._waiting[self._at], group = held, _merged(active, idle)
                threads.activate(active)
        self._executed += len(active)
        if run and len(active):
            run(self._state)
        if not jump:
            return group
        places = self._starts[jump(threads)]
        if places.size == 1:
            self._send(places.item(), active)
        else:
            for place in numpy.unique(places).tolist():
                self._send(place, active[places == place])
        return idle

    def _send(self, at: int, group: Array) -> None:
        if at == len(self._steps):
            self._threads.exit(group)
        else:
            self._ready[at] = _merged(self._ready[at], group) if at in self._ready else group


def _parted(group: Array, chosen: Array) -> tuple[Array, Array]:
    count = numpy.count_nonzero(chosen)
    if count == len(chosen):
        return group, group[:0]
    return (group[chosen], group[~chosen]) if count else (group[:0], group)


def _merged(first: Array, second: Array) -> Array:
    # This kind of sort is linear on two sorted runs.
    return numpy.sort(numpy.concatenate([first, second]), kind="stable")
