"""Executes thunks on every device, as XLA's runtime would."""

import collections
from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple

from ..._hlo.model import Instruction
from ..._hlo.shapes import Index, Shape
from .. import dataflow, numpy_arrays, thunks, wording
from ..devices import IDS, ModuleOnDevices
from ..interpreter import collectives
from ..interpreter.errors import Lacking
from ..interpreter.meetings import Wait, Walk, in_step
from ..numpy_arrays import Arrays, Value
from ..ptx.errors import UnsupportedPtx
from ..run_request import RunRequest
from ..thunks import BufferSlice, GpuProgram, ProgramFault, Thunk, part_name
from .kernel_launches import KernelLauncher, move
from .lone_instructions import LoneInstruction
from .memory import DeviceMemory, Placed, PlacedArray, contents, leave_unspecified

# A wrong kernel may keep a loop from ending, so those of every such trip are checked.
_SUSPICIOUS_TRIPS = 100

_Steps = Generator[Wait, Value, None]


class _Frame(NamedTuple):
    device: int
    memory: DeviceMemory
    values: str  # The kind of the arguments.
    checks: bool  # Whether each kernel is held to its instruction, whose results then go on.
    trips: tuple[int, ...] = ()  # Of the loops around, from the innermost.
    is_sliced: bool = False  # In a dynamic-slice fusion, whose allocations are its own.


class GpuRuntime:
    def __init__(self, task: ModuleOnDevices, program: GpuProgram, request: RunRequest) -> None:
        self._task, self._program, self._request = task, program, request
        self._module, self._lone = task.module, dict[str, LoneInstruction]()
        self.launcher = KernelLauncher(program.ptx, request.ptx)
        # The instructions that have run, by how: "ptx", "edited", "hlo", "library", "collective".
        self.ran = collections.defaultdict[str, set[str]](set)

    def run(self, arguments: Sequence[Arrays], values: str, checks: bool) -> list[Arrays]:
        """By device. Raises ProgramFault, or Lacking."""
        walks = {}
        for device, own in enumerate(arguments):
            memory = DeviceMemory.poisoned(self._program.allocations)
            walks[device] = self._run(_Frame(device, memory, values, checks), own)
        results = in_step(self._task, walks)
        return [results[each] for each in walks]

    def in_doubt(self) -> list[str]:
        """The kernels that were visibly off where their bounds were too loose to tell."""
        return [name for name, each in self._lone.items() if each.in_doubt()]

    def _run(self, frame: _Frame, arguments: Arrays) -> Walk:
        program, memory, result = self._program, frame.memory, self._module.entry.root.shape

        def placed(shape: Shape, allocations: Mapping[Index, int]) -> Placed:
            places = {at: memory.whole(each) for at, each in allocations.items()}
            return {
                at: PlacedArray(part_name("its result", at), each.packed(), places[at])
                for at, each in shape.arrays().items()
            }

        memory.write_all(placed(dataflow.arguments(self._module), program.parameters), arguments)
        for name, allocation in program.constants.items():
            # XLA writes the smallest into the code, and copies the others in as it loads it.
            constant = self._module.named[name]
            variable = self.launcher.variables.get(program.symbols.get(allocation, ""))
            if variable and constant.shape.element_count == 1:
                data, _ = contents(variable)
                memory.fill(memory.whole(allocation), data[: constant.shape.byte_size])
            else:
                value = numpy_arrays.from_literal(constant.proto.literal)
                memory.write_all(placed(constant.shape, {(): allocation}), {(): value})
        yield from self._sequence(program.thunks, frame)
        for each in program.unspecified.get("", ()):
            leave_unspecified(memory.buffer(each))
        try:
            results = memory.read_all(placed(result, program.results), "returns")
        except ProgramFault as fault:
            raise ProgramFault(fault.kind, f"the program is wrong: {fault}") from None
        return numpy_arrays.nested(result, results)

    def _sequence(self, sequence: Sequence[Thunk], frame: _Frame) -> _Steps:
        for thunk in sequence:
            name = thunk.instruction
            for each in () if frame.is_sliced else self._program.unspecified.get(name, ()):
                leave_unspecified(frame.memory.buffer(each))
            try:
                yield from self._thunk(thunk, frame)
            except ProgramFault as fault:
                if fault.instruction:
                    raise
                is_kernel = isinstance(thunk.work, thunks.KernelSequence)
                who = f"the {'kernel' if is_kernel else 'thunk'} of {name}"
                where = f" on device {frame.device}" if self._task.devices.size > 1 else ""
                raise ProgramFault(fault.kind, f"{who} is wrong{where}: {fault}", name) from None
            except UnsupportedPtx as error:
                raise Lacking(f"the kernel of {name} cannot run: {error}") from None

    def _thunk(self, thunk: Thunk, frame: _Frame) -> _Steps:
        memory = frame.memory
        match work := thunk.work:
            case thunks.CopyThunk() | thunks.MemsetThunk():
                move(work, memory)
            case thunks.KernelSequence():
                yield from self._kernels(self._instruction(thunk), work, frame)
            case thunks.ReferenceThunk():
                step = self._instruction(thunk)
                if step.opcode not in IDS:
                    called = (e for each in self._module.callees(step) for e in each.instructions)
                    is_shared = any(map(collectives.is_collective, (step, *called)))
                    self.ran["collective" if is_shared else "library"].add(step.name)
                yield from self._by_reference(step, work.buffers, frame)
            case thunks.WhileThunk():
                yield from self._loop(work, frame)
            case thunks.ConditionalThunk():
                is_bool = work.choice.size == 1
                choice = PlacedArray("its index", Shape("u8" if is_bool else "s32"), work.choice)
                chosen = memory.read_on_host(choice)
                index = int(not chosen if is_bool else chosen)
                branch = work.branches[index if 0 <= index < len(work.branches) else -1]
                yield from self._sequence(branch, frame)
            case thunks.DynamicSliceThunk():
                parts = [memory.buffer(_moved(each, frame.trips)) for each in work.allocations]
                inner = frame._replace(memory=DeviceMemory(parts, memory.in_use), is_sliced=True)
                yield from self._sequence(work.thunks, inner)
            case thunks.UnknownThunk():
                raise Lacking(f"{thunk.instruction} has a thunk that we cannot run: {work.kind}")

    def _instruction(self, thunk: Thunk) -> Instruction:
        if not (step := self._module.named.get(thunk.instruction)):
            raise Lacking(f"the thunk '{thunk.instruction}' is that of no instruction")
        return self._module.callees(step)[0].root if step.opcode == "async-start" else step

    def _loop(self, loop: thunks.WhileThunk, outer: _Frame) -> _Steps:
        trip = 0
        while trip != loop.trip_count:
            is_suspicious = loop.trip_count is None and not (trip + 1) % _SUSPICIOUS_TRIPS
            frame = outer._replace(trips=(trip, *outer.trips), checks=outer.checks or is_suspicious)
            if loop.trip_count is None:
                yield from self._sequence(loop.condition, frame)
                predicate = PlacedArray("its predicate", Shape("u8"), loop.predicate)
                if not frame.memory.read_on_host(predicate):
                    return
            yield from self._sequence(loop.body, frame)
            trip += 1

    def _kernels(self, step: Instruction, sequence: thunks.KernelSequence, frame: _Frame) -> _Steps:
        memory, buffers = frame.memory, () if frame.is_sliced else self._program.assigned[step.name]
        if not self.launcher.has_code_for(sequence):
            self.ran["hlo"].add(step.name)
            yield from self._by_reference(step, buffers, frame)
            return
        self.ran["ptx"].add(step.name)
        if any(each.name in self.launcher.edited for each in sequence.kernels):
            self.ran["edited"].add(step.name)
        inputs, outputs = self._placed(step, buffers)
        operands = memory.read_all(inputs) if frame.checks else {}
        try:
            self.launcher.run(step, sequence, memory, inputs, outputs)
        except ProgramFault as fault:
            if fault.kind != "race" or not self._alone(step).may_race(memory.read_all(inputs)):
                raise
            yield from self._by_reference(step, buffers, frame)
        results = memory.read_all(outputs, "must give")
        if not frame.checks:
            return
        expected, wrong = self._alone(step).check(frame.values, operands, results)
        if wrong:
            lines = "\n".join(wording.describe_result(wrong))
            raise ProgramFault("kernel", f"against its own HLO on the same inputs, {lines}")
        memory.write_all(outputs, expected)
        if ties := self._alone(step).settling(operands):
            aside = DeviceMemory.poisoned(self._program.allocations)
            aside.write_all(inputs, ties)
            yield from self._kernels(step, sequence, frame._replace(memory=aside, values="ties"))

    def _by_reference(
        self, step: Instruction, buffers: Sequence[BufferSlice], frame: _Frame
    ) -> _Steps:
        inputs, outputs = self._placed(step, buffers)
        result = yield from self._alone(step).walk(frame.memory.read_all(inputs), frame.device)
        frame.memory.write_all(outputs, numpy_arrays.flat(result))
        # A library's work ends in a kernel too. An id is set with none.
        frame.memory.in_use[:] = [
            frame.memory.buffer(each.place, each.name)._replace(writable=placed is outputs)
            for placed in (inputs, outputs)
            for each in placed.values()
            if step.opcode not in IDS
        ]

    def _placed(self, step: Instruction, buffers: Sequence[BufferSlice]) -> tuple[Placed, Placed]:
        """Its operands and its results."""
        given = {
            (number, *at): (part_name(operand.name, at), shape.packed())
            for number, operand in enumerate(self._module.operands(step))
            for at, shape in operand.shape.arrays().items()
        }
        made = {
            at: (part_name(step.name, at), shape.packed())
            for at, shape in step.shape.arrays().items()
            if step.opcode not in collectives.KEEP_OPERANDS or at[0] == 1
        }
        if not len(given) < len(buffers) <= len(given) + len(made):
            raise Lacking(f"we cannot tell which buffers {step.name} works on")
        inputs, outputs = (
            {at: PlacedArray(*arrays[at], place) for at, place in zip(arrays, places, strict=False)}
            for arrays, places in ((given, buffers), (made, buffers[len(given) :]))
        )
        return inputs, outputs

    def _alone(self, step: Instruction) -> LoneInstruction:
        if step.name not in self._lone:
            self._lone[step.name] = LoneInstruction(self._task, step, self._request)
        return self._lone[step.name]


def _moved(moving: thunks.MovingSlice, trips: Sequence[int]) -> BufferSlice:
    """As dynamic_slice_fusion_v2_thunk.cc finds it."""
    trip = trips[moving.loop] if moving.loop is not None and moving.loop < len(trips) else 0
    if moving.table and trip >= len(moving.table):
        raise ProgramFault("out-of-bounds", f"its table of offsets has none for trip {trip}")
    offset = moving.table[trip] if moving.table else moving.offset + trip * moving.stride
    offset = max(0, min(offset, moving.whole.size - moving.size))
    return BufferSlice(moving.whole.allocation, moving.whole.offset + offset, moving.size)
