"""Walks a module's computations on each device, and lets the devices meet in collectives."""

import collections
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, Protocol

import numpy

from ..._hlo import hlo_proto
from ..._hlo.model import Computation, Instruction
from .. import dataflow, numpy_arrays
from ..devices import ModuleOnDevices
from ..numpy_arrays import Arrays, Value
from . import collectives, dynamic_shapes, stand_ins
from .errors import Lacking
from .segments import Segment

_CONTROL_FLOW = {"call", "fusion", "while", "conditional"}
_IDS = ("replica-id", "partition-id")


class Watcher(Protocol):
    def wants(self, instruction: Instruction) -> bool: ...

    def see(self, instruction: Instruction, operands: list[Value], result: Value) -> Value:
        """The result to go on with."""


class _Wait(NamedTuple):
    collective: Instruction
    operands: list[Value]


_Steps = list[Instruction]
_Walk = Generator[_Wait, Value, Value]


class Interpreter:
    """A module that needs nothing of ours is one segment, and so one call of XLA's evaluator."""

    def __init__(self, task: ModuleOnDevices, watcher: Watcher | None = None) -> None:
        self._task, self.module, self._watcher = task, task.module, watcher
        live = list(dataflow.behind(self.module))
        for each in live:
            stand_ins.require_reference(self.module, each)
        self._is_dynamic = any(map(dynamic_shapes.is_dynamic, live))
        self._is_alike = not any(a.opcode in _IDS or collectives.is_collective(a) for a in live)
        self._stand_ins = stand_ins.StandIns(task)
        self._walked: dict[str, bool] = {}
        self._plans: dict[str, list[Instruction | Segment]] = {}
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

    def apply(self, instruction: Instruction, operands: Sequence[Value]) -> Value:
        """One instruction's result, on operands that may be smaller than it declares."""
        return self.apply_as_is(*dynamic_shapes.fitted(self.module, instruction, operands))

    def apply_as_is(self, instruction: Instruction, operands: Sequence[Value]) -> Value:
        """The same, where the instruction's own shape already suits the operands."""
        inputs = {
            f"operand {at}": each.shape.resized(value.shape) if each.shape.is_array else each.shape
            for at, (each, value) in enumerate(
                zip(self.module.operands(instruction), operands, strict=True)
            )
        }
        key = instruction.name, instruction.proto.SerializeToString(), *inputs.values()
        if key not in self._singles:
            single = hlo_proto.variant(instruction)
            single.operands = list(inputs)
            self._singles[key] = Segment(self._task, [single], inputs, [single.name])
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
        for collective in {each.name: each for each, _ in waiting.values()}.values():
            for group in collectives.groups(collective, self._task.devices):
                if all(at in waiting and waiting[at].collective is collective for at in group):
                    operands = [waiting.pop(at).operands for at in group]
                    values = collectives.perform(self.module, collective, operands)
                    answers.update(zip(group, values, strict=True))
        return answers

    def _enter(self, arguments: Arrays, device: int) -> _Walk:
        numbered = enumerate(self.module.entry.parameters())
        values = [numpy_arrays.nested(each.shape, arguments, (at,)) for at, each in numbered]
        return self._call(self.module.entry, values, device)

    def _call(self, computation: Computation, arguments: Sequence[Value], device: int) -> _Walk:
        values: dict[str, Value] = {}
        for step in self._plan(computation):
            if isinstance(step, Segment):
                results = step.evaluate([values[each] for each in step.inputs], self._max_trips)
                values.update(zip(step.outputs, results, strict=True))
            elif step.opcode == "parameter":
                values[step.name] = arguments[step.parameter_number]
            else:
                operands = [values[each] for each in step.operands]
                values[step.name] = yield from self._step(step, operands, device)
                if self._watcher and self._watcher.wants(step):
                    values[step.name] = self._watcher.see(step, operands, values[step.name])
        return values[computation.root.name]

    def _step(self, step: Instruction, operands: list[Value], device: int) -> _Walk:
        callees = self.module.callees(step)
        if collectives.is_collective(step):
            return (yield _Wait(step, operands))
        match step.opcode:
            case "get-tuple-element":
                return operands[0][step.tuple_index]
            case "tuple":
                return tuple(operands)
            case "replica-id" | "partition-id":
                id_ = divmod(device, self._task.devices.partitions)[_IDS.index(step.opcode)]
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
        if step.opcode == "bitcast" or stand_ins.covers(self.module, step):
            return self._stand_ins.evaluate(step, operands, device)
        return self.apply(step, operands)

    def _loop(self, loop: Instruction, state: Value, device: int) -> _Walk:
        (body, condition), trips = self.module.callees(loop), 0
        while (yield from self._call(condition, [state], device)):
            if self._max_trips is not None and (trips := trips + 1) > self._max_trips:
                raise Lacking(f"{loop.name} takes more than {self._max_trips} trips")
            state = yield from self._call(body, [state], device)
        return state

    def _is_ours(self, instruction: Instruction) -> bool:
        """Whether it is a step by itself, and not part of a segment."""
        if instruction.opcode in _CONTROL_FLOW:
            return self._is_dynamic or any(map(self._is_walked, self.module.callees(instruction)))
        return (
            self._is_dynamic
            or instruction.opcode in (*_IDS, "async-start")
            or collectives.is_collective(instruction)
            or stand_ins.covers(self.module, instruction)
            or bool(self._watcher and self._watcher.wants(instruction))
        )

    def _is_walked(self, computation: Computation) -> bool:
        if computation.name not in self._walked:
            self._walked[computation.name] = any(map(self._is_ours, dataflow.live(computation)))
        return self._walked[computation.name]

    def _plan(self, computation: Computation) -> list[Instruction | Segment]:
        if computation.name not in self._plans:
            live = dataflow.live(computation)
            stages = _stages(live, self._is_ours)
            stage_of = {each.name: at for at, (_, theirs) in enumerate(stages) for each in theirs}
            wanted = {computation.root.name} | {
                read
                for each in live
                for read in each.operands
                if stage_of.get(read) != stage_of.get(each.name)
            }
            plan = self._plans[computation.name] = []
            for ours, theirs in stages:
                plan += [*ours, self._segment(theirs, wanted)] if theirs else ours
        return self._plans[computation.name]

    def _segment(self, instructions: _Steps, wanted: set[str]) -> Segment:
        own = {each.name for each in instructions}
        read = (each for user in instructions for each in self.module.operands(user))
        inputs = {each.name: each.shape for each in read if each.name not in own}
        return Segment(self._task, instructions, inputs, sorted(own & wanted))


def _stages(live: _Steps, is_ours: Callable[[Instruction], bool]) -> list[tuple[_Steps, _Steps]]:
    """Our instructions and then the evaluator's, in as few turns as their order allows."""
    turns: dict[str, int] = {}  # Ours are even.
    by_turn = collections.defaultdict(list)
    for each in live:
        turn = max((turns[read] for read in each.operands), default=0)
        # Tuples go with their operands, which keeps scratch buffers out of the evaluator.
        if each.opcode not in ("tuple", "get-tuple-element", "parameter") or is_ours(each):
            turn += turn % 2 == is_ours(each)
        by_turn[turn].append(each)
        turns[each.name] = turn
    return [(by_turn[turn], by_turn[turn + 1]) for turn in range(0, max(by_turn) + 1, 2)]
