"""Walks a module's computations on each device, and lets the devices meet in collectives."""

import itertools
from collections.abc import Iterator, Sequence

from ..._hlo import hlo_proto
from ..._hlo.model import Computation, Instruction
from .. import dataflow, numpy_arrays
from ..devices import IDS, ModuleOnDevices
from ..numpy_arrays import Array, Arrays, Value
from . import collectives, dynamic_shapes, stand_ins
from .errors import Lacking
from .meetings import Wait, Walk, in_step
from .segments import Segment

CONTROL_FLOW = {"call", "fusion", "while", "conditional"}


class Interpreter:
    """A module that needs nothing of ours is one segment, and so one call of XLA's evaluator."""

    def __init__(self, task: ModuleOnDevices) -> None:
        self._task, self.module = task, task.module
        live = list(dataflow.behind(self.module))
        for each in live:
            stand_ins.require_reference(self.module, each)
        self._is_dynamic = any(map(dynamic_shapes.is_dynamic, live))
        self._is_alike = not any(a.opcode in IDS or collectives.is_collective(a) for a in live)
        self._stand_ins = stand_ins.StandIns(task)
        self._plans: dict[str, list[Instruction | Segment]] = {}
        self._singles: dict[object, Segment] = {}
        self._max_trips: int | None = None
        self._walked: set[str] = set()  # The computations that hold something of ours.
        for computation in self.module.computations:
            if any(map(self._is_ours, dataflow.live(computation))):
                self._walked.add(computation.name)

    def evaluate(self, arguments: Sequence[Arrays], max_trips: int | None = None) -> list[Arrays]:
        """By device. A loop that goes on beyond `max_trips` is an error."""
        self._max_trips = max_trips
        # Devices that cannot tell themselves apart, and have the same arguments, are one.
        firsts: dict[object, int] = {}
        twins = [
            firsts.setdefault(tuple(map(id, own.values())) if self._is_alike else device, device)
            for device, own in enumerate(arguments)
        ]
        results = in_step(self._task, {at: self.walk(arguments[at], at) for at in firsts.values()})
        return [results[each] for each in twins]

    def walk(self, arguments: Arrays, device: int) -> Walk:
        values = numpy_arrays.nested(dataflow.arguments(self.module), arguments)
        return self._call(self.module.entry, values, device)

    def apply(self, instruction: Instruction, operands: Sequence[Value]) -> Value:
        """One instruction's result, on operands that may be smaller than it declares."""
        return self.apply_as_is(*dynamic_shapes.fitted(self.module, instruction, operands))

    def apply_as_is(self, instruction: Instruction, operands: Sequence[Value]) -> Value:
        """The same, where the instruction's own shape already suits the operands."""
        declared = (each.shape for each in self.module.operands(instruction))
        inputs = {
            f"operand {at}": shape.resized(operands[at].shape) if shape.is_array else shape
            for at, shape in enumerate(declared)
        }
        key = instruction.name, instruction.proto.SerializeToString(), *inputs.values()
        if key not in self._singles:
            single = hlo_proto.variant(instruction)
            single.operands = list(inputs)
            self._singles[key] = Segment(self._task, [single], inputs, [single.name])
        return self._singles[key].evaluate(operands, self._max_trips)[0]

    def _call(self, computation: Computation, arguments: Sequence[Value], device: int) -> Walk:
        values: dict[str, Value] = {}
        if computation.name not in self._plans:
            self._plans[computation.name] = list(self._plan(computation))
        for step in self._plans[computation.name]:
            if isinstance(step, Segment):
                results = step.evaluate([values[each] for each in step.inputs], self._max_trips)
                values.update(zip(step.outputs, results, strict=True))
            elif step.opcode == "parameter":
                values[step.name] = arguments[step.parameter_number]
            else:
                operands = [values[each] for each in step.operands]
                values[step.name] = yield from self._step(step, operands, device)
        return values[computation.root.name]

    def _step(self, step: Instruction, operands: list[Value], device: int) -> Walk:
        callees = self.module.callees(step)
        if collectives.is_collective(step):
            return (yield Wait(step, operands))
        match step.opcode:
            case "get-tuple-element":
                return operands[0][step.tuple_index]
            case "tuple":
                return tuple(operands)
            case "replica-id" | "partition-id":
                return self._task.devices.id_of(device, step)
            case "call" | "fusion":
                return (yield from self._call(callees[0], operands, device))
            case "async-start":
                result = yield from self._call(callees[0], operands, device)
                return (tuple(operands), result, *numpy_arrays.filled(step.shape)[2:])
            case "conditional":
                choice = self._choice(step, operands[0])
                chosen = int(~choice if choice.dtype == bool else choice)
                chosen = chosen if 0 <= chosen < len(callees) else len(callees) - 1
                return (yield from self._call(callees[chosen], [operands[1 + chosen]], device))
            case "while":
                return (yield from self._loop(step, operands[0], device))
        if step.opcode == "bitcast" or stand_ins.covers(self.module, step):
            return self._stand_ins.evaluate(step, operands, device)
        return self.apply(step, operands)

    def _loop(self, loop: Instruction, state: Value, device: int) -> Walk:
        (body, condition), trips = self.module.callees(loop), 0
        while self._choice(loop, (yield from self._call(condition, [state], device))):
            if self._max_trips is not None and (trips := trips + 1) > self._max_trips:
                raise Lacking(f"{loop.name} takes more than {self._max_trips} trips")
            state = yield from self._call(body, [state], device)
        return state

    def _choice(self, step: Instruction, value: Array) -> Array:
        """The value by which a loop or a conditional goes on."""
        return value

    def _is_ours(self, instruction: Instruction) -> bool:
        """Whether it is a step by itself, and not part of a segment."""
        if instruction.opcode in CONTROL_FLOW:
            return self._is_dynamic or not self._walked.isdisjoint(instruction.callees())
        return (
            self._is_dynamic
            or instruction.opcode in (*IDS, "async-start")
            or collectives.is_collective(instruction)
            or stand_ins.covers(self.module, instruction)
        )

    def _plan(self, computation: Computation) -> Iterator[Instruction | Segment]:
        """Our instructions and then the evaluator's, in as few turns as their order allows."""
        turns: dict[str, int] = {}  # Ours are even.
        wanted = {computation.root.name}  # By another turn.
        for each in (live := dataflow.live(computation)):
            turn = max((turns[read] for read in each.operands), default=0)
            is_ours = self._is_ours(each)
            # Tuples go with their operands, which keeps scratch buffers out of the evaluator.
            if is_ours or each.opcode not in ("tuple", "get-tuple-element", "parameter"):
                turn += turn % 2 == is_ours
            turns[each.name] = turn
            wanted.update(read for read in each.operands if turns[read] != turn)
        live.sort(key=lambda each: turns[each.name])
        for turn, group in itertools.groupby(live, lambda each: turns[each.name]):
            steps = list(group)
            yield from [self._segment(steps, wanted)] if turn % 2 else steps

    def _segment(self, instructions: list[Instruction], wanted: set[str]) -> Segment:
        own = {each.name for each in instructions}
        read = (each for user in instructions for each in self.module.operands(user))
        inputs = {each.name: each.shape for each in read if each.name not in own}
        return Segment(self._task, instructions, inputs, sorted(own & wanted))
