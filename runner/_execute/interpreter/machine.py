"""Walks a module's computations on each device, and lets the devices meet in collectives."""

import collections
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy

from ..._compile.session import Session
from .. import numpy_arrays
from ..devices import DeviceGrid
from ..graph import Graph
from ..numpy_arrays import Arrays, Value
from . import collectives, dynamic_shapes, stand_ins
from .errors import Lacking
from .segments import Segment

_CONTROL_FLOW = {"call", "fusion", "while", "conditional"}
_IDS = ("replica-id", "partition-id")


class Watcher(Protocol):
    def wants(self, instruction: Any) -> bool: ...

    def see(self, instruction: Any, operands: list[Value], result: Value) -> Value:
        """The result to go on with."""


class _Wait(NamedTuple):
    collective: Any
    operands: list[Value]


_Walk = Generator[_Wait, Value, Value]


class Interpreter:
    """A module that needs nothing of ours is one segment, and so one call of XLA's evaluator."""

    def __init__(
        self, session: Session, graph: Graph, devices: DeviceGrid, watcher: Watcher | None = None
    ) -> None:
        self._session, self._graph, self._devices, self._watcher = session, graph, devices, watcher
        live = list(graph.behind())
        for each in live:
            if reason := stand_ins.lack(graph, each):
                raise Lacking(reason)
        self._is_dynamic = any(map(dynamic_shapes.is_dynamic, live))
        self._is_alike = not any(a.opcode in _IDS or collectives.is_collective(a) for a in live)
        self._stand_ins = stand_ins.StandIns(session, graph, devices.partitions)
        self._walked: dict[int, bool] = {}
        self._plans: dict[int, list[Any]] = {}
        self._singles: dict[object, Segment] = {}
        self._max_trips: int | None = None

    def evaluate(self, arguments: Sequence[Arrays], max_trips: int | None = None) -> list[Arrays]:
        """By device. A loop that goes on beyond `max_trips` is an error."""
        self._max_trips = max_trips
        # Devices that cannot tell themselves apart, and have the same arguments, are one.
        firsts: dict[object, int] = {}
        twins = [
            firsts.setdefault(tuple(map(id, own.values())) if self._is_alike else device, device)
            for device, own in enumerate(arguments)
        ]
        results = self._in_step({at: self._enter(arguments[at], at) for at in firsts.values()})
        return [results[each] for each in twins]

    def apply(self, instruction: Any, operands: Sequence[Value]) -> Value:
        """One instruction's result, on operands that may be smaller than it declares."""
        sizes = tuple(each.shape for each in numpy_arrays.flat(tuple(operands)).values())
        declared = [each.shape for each in self._graph.operands(instruction)]
        single, shapes, operands = dynamic_shapes.fitted(instruction, declared, operands)
        if (key := (instruction.id, instruction.is_stable, sizes)) not in self._singles:
            single.operand_ids[:] = range(-len(operands), 0)
            inputs = dict(zip(single.operand_ids, shapes, strict=True))
            self._singles[key] = Segment(self._session, self._graph, [single], inputs, [single.id])
        return self._singles[key].evaluate(operands, self._max_trips)[0]

    def _in_step(self, walks: dict[int, _Walk]) -> dict[int, Arrays]:
        results, waiting = {}, dict[int, _Wait]()
        answers: dict[int, Value] = dict.fromkeys(walks)
        while answers:
            for device, answer in answers.items():
                try:
                    waiting[device] = walks[device].send(answer)
                except StopIteration as end:
                    results[device] = numpy_arrays.flat(end.value)
            answers = self._meet(waiting)
        for device, (collective, _) in waiting.items():
            raise Lacking(f"device {device} waits for ever in {collective.name}")
        return results

    def _meet(self, waiting: dict[int, _Wait]) -> dict[int, Value]:
        """Takes out each group whose devices have all come to the same collective."""
        answers: dict[int, Value] = {}
        for id_ in {each.collective.id for each in waiting.values()}:
            collective = self._graph.instructions[id_]
            for group in collectives.groups(collective, self._devices):
                if all(at in waiting and waiting[at].collective.id == id_ for at in group):
                    operands = [waiting.pop(at).operands for at in group]
                    values = collectives.perform(self._graph, collective, operands)
                    answers.update(zip(group, values, strict=True))
        return answers

    def _enter(self, arguments: Arrays, device: int) -> _Walk:
        numbered = enumerate(self._graph.parameters)
        values = [numpy_arrays.nested(each.shape, arguments, (at,)) for at, each in numbered]
        return self._call(self._graph.entry, values, device)

    def _call(self, computation: Any, arguments: Sequence[Value], device: int) -> _Walk:
        values: dict[int, Value] = {}
        for step in self._plan(computation):
            if isinstance(step, Segment):
                results = step.evaluate([values[each] for each in step.inputs], self._max_trips)
                values.update(zip(step.outputs, results, strict=True))
            elif step.opcode == "parameter":
                values[step.id] = arguments[step.parameter_number]
            else:
                operands = [values[each] for each in step.operand_ids]
                values[step.id] = yield from self._step(step, operands, device)
                if self._watcher and self._watcher.wants(step):
                    values[step.id] = self._watcher.see(step, operands, values[step.id])
        return values[computation.root_id]

    def _step(self, step: Any, operands: list[Value], device: int) -> _Walk:
        callees = self._graph.callees(step)
        if collectives.is_collective(step):
            return (yield _Wait(step, operands))
        match step.opcode:
            case "get-tuple-element":
                return operands[0][step.tuple_index]
            case "tuple":
                return tuple(operands)
            case "replica-id" | "partition-id":
                id_ = divmod(device, self._devices.partitions)[_IDS.index(step.opcode)]
                return numpy_arrays.filled(step.shape, numpy.array(id_))
            case "call" | "fusion":
                return (yield from self._call(callees[0], operands, device))
            case "async-start":
                result = yield from self._call(callees[0], operands, device)
                return (tuple(operands), result, *numpy_arrays.filled(step.shape)[2:])
            case "conditional":
                chosen = int(~operands[0] if operands[0].dtype == bool else operands[0])
                chosen = chosen if 0 <= chosen < len(callees) else len(callees) - 1
                return (yield from self._call(callees[chosen], [operands[1 + chosen]], device))
            case "while":
                return (yield from self._loop(step, operands[0], device))
        if step.opcode == "bitcast" or stand_ins.covers(self._graph, step):
            return self._stand_ins.evaluate(step, operands, device % self._devices.partitions)
        return self.apply(step, operands)

    def _loop(self, loop: Any, state: Value, device: int) -> _Walk:
        (body, condition), trips = self._graph.callees(loop), 0
        while (yield from self._call(condition, [state], device)):
            if self._max_trips is not None and (trips := trips + 1) > self._max_trips:
                raise Lacking(f"{loop.name} takes more than {self._max_trips} trips")
            state = yield from self._call(body, [state], device)
        return state

    def _is_ours(self, instruction: Any) -> bool:
        """Whether it is a step by itself, and not part of a segment."""
        if instruction.opcode in _CONTROL_FLOW:
            return self._is_dynamic or any(map(self._is_walked, self._graph.callees(instruction)))
        return (
            self._is_dynamic
            or instruction.opcode in (*_IDS, "async-start")
            or collectives.is_collective(instruction)
            or stand_ins.covers(self._graph, instruction)
            or bool(self._watcher and self._watcher.wants(instruction))
        )

    def _is_walked(self, computation: Any) -> bool:
        if computation.id not in self._walked:
            self._walked[computation.id] = any(map(self._is_ours, self._graph.live(computation)))
        return self._walked[computation.id]

    def _plan(self, computation: Any) -> list[Any]:
        if computation.id not in self._plans:
            live = self._graph.live(computation)
            stages = _stages(live, self._is_ours)
            stage_of = {each.id: at for at, (_, theirs) in enumerate(stages) for each in theirs}
            wanted = {computation.root_id} | {
                read
                for each in live
                for read in each.operand_ids
                if stage_of.get(read) != stage_of.get(each.id)
            }
            plan = self._plans[computation.id] = []
            for ours, theirs in stages:
                plan += [*ours, self._segment(theirs, wanted)] if theirs else ours
        return self._plans[computation.id]

    def _segment(self, instructions: list[Any], wanted: set[int]) -> Segment:
        own = {each.id for each in instructions}
        read = (each for user in instructions for each in self._graph.operands(user))
        inputs = {each.id: each.shape for each in read if each.id not in own}
        return Segment(self._session, self._graph, instructions, inputs, sorted(own & wanted))


def _stages(live: list[Any], is_ours: Callable[[Any], bool]) -> list[tuple[list[Any], list[Any]]]:
    """Our instructions and then the evaluator's, in as few turns as their order allows."""
    turns: dict[int, int] = {}  # Ours are even.
    by_turn = collections.defaultdict(list)
    for each in live:
        turn = max((turns[read] for read in each.operand_ids), default=0)
        # Tuples go with their operands, which keeps scratch buffers out of the evaluator.
        if each.opcode not in ("tuple", "get-tuple-element", "parameter") or is_ours(each):
            turn += turn % 2 == is_ours(each)
        by_turn[turn].append(each)
        turns[each.id] = turn
    return [(by_turn[turn], by_turn[turn + 1]) for turn in range(0, max(by_turn) + 1, 2)]
