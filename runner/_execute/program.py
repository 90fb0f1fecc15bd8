"""Compiles a module for the CPU, lays out its memory and runs it on each of its devices."""

import re
import threading
import time
from collections.abc import Callable, Container, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import numpy

from .._base.errors import CompileError
from .._compile.session import Session
from .._hlo import hlo_proto
from .._hlo.model import Module
from .._hlo.shapes import Index
from ..native.xla import custom_calls
from ..native.xla.execution import CpuProgram
from ..native.xla.module import HloModule
from . import dataflow, executables, numpy_arrays
from .devices import DeviceGrid
from .numpy_arrays import Array, Arrays
from .ptx.arguments import POISON
from .thunks import places

_RUNTIME_STACK = 64 << 20
# Their result is their first operand's buffer, unless buffer assignment says otherwise.
_FORWARDING = {"add-dependency", "bitcast", "domain", "opt-barrier", "while"}
_ASK_FOR_DEVICES = ("replica-id", "partition-id", "all-", "collective-", "reduce-scatter")


class _Device(NamedTuple):
    memory: dict[int, Array]  # By allocation.
    execute: Callable[[], object]


class LoadedProgram:
    def __init__(
        self, session: Session, module: HloModule, threads: int, devices: DeviceGrid
    ) -> None:
        def allocations(assignment: bytes) -> Any:
            return session.schemas.parse("xla.BufferAssignmentProto", assignment).buffer_allocations

        compiler = session.compiler
        _register_libraries(session, module)
        module.dump(session.options, "before_optimizations")
        if not (module.is_scheduled() or session.compile.as_fusion):
            module = compiler.run_hlo_passes(module)
        program = CpuProgram(
            compiler, module, lambda at: sum(a.is_constant for a in allocations(at))
        )
        self.module = hlo_proto.read(session.schemas.parse("xla.HloModuleProto", program.module))
        self._buffers = session.schemas.parse("xla.BufferAssignmentProto", program.assignment)
        self._program, self._threads, self._count = program, threads, devices.size
        asks = any(each.opcode.startswith(_ASK_FOR_DEVICES) for each in self.module.instructions())
        self._assignment = _assignment(session, devices) if devices.size > 1 or asks else None
        self._devices: list[_Device] = []

    def size(self) -> int:
        """The bytes that a run needs."""
        return self._count * sum(each.size for each in self._buffers.buffer_allocations)

    def run(self, arguments: Sequence[Arrays], time_limit: float | None) -> float | None:
        """The seconds that the slowest device takes, or None if it outlasts `time_limit`."""
        self._devices = self._devices or [self._bind(each) for each in range(self._count)]
        for device, own in zip(self._devices, arguments, strict=True):
            self._load(device, own)
        started = [_start(each.execute) for each in self._devices]
        # When one device fails, the others may wait for it for ever.
        done, running = futures.wait(started, time_limit, futures.FIRST_EXCEPTION)
        seconds = [each.result() for each in done]
        return None if running else max(seconds)

    def results(self) -> list[Arrays]:
        """Of the last run, by device."""
        defined = places(self._buffers)
        results: list[Arrays] = [{} for _ in self._devices]
        for index, shape in self.module.entry.root.shape.arrays().items():
            allocation, offset, _ = defined[_definition(self.module, index, defined)]
            for own, device in zip(results, self._devices, strict=True):
                own[index] = numpy_arrays.from_memory(
                    device.memory[allocation][offset:], shape.packed()
                )
        return results

    def _bind(self, device: int) -> _Device:
        allocations = self._buffers.buffer_allocations
        memory, execute = self._program.bind(allocations, self._threads, device, self._assignment)
        return _Device({at: numpy.frombuffer(each, "u1") for at, each in memory.items()}, execute)

    def _load(self, device: _Device, arguments: Arrays) -> None:
        """Every run starts afresh, since a program overwrites the arguments that are donated."""
        shapes = dataflow.arguments(self.module).arrays()
        for number, memory in device.memory.items():
            memory.fill(POISON)
            allocation = self._buffers.buffer_allocations[number]
            index = (allocation.parameter_number, *allocation.parameter_shape_index)
            if allocation.is_entry_computation_parameter and index in shapes:
                data = numpy_arrays.to_memory(arguments[index], shapes[index].packed())
                memory[: len(data)] = data


def _definition(module: Module, index: Index, defined: Container[object]) -> tuple[int, Index]:
    """The value among `defined` that this part of the result is, by its instruction's id."""
    at, callers = module.entry.root, []
    while (at.proto.id, index) not in defined:
        operands = module.operands(at)
        if at.opcode == "tuple":
            at, index = operands[index[0]], index[1:]
        elif at.opcode == "get-tuple-element":
            at, index = operands[0], (at.tuple_index, *index)
        elif at.opcode in _FORWARDING:
            at = operands[0]
        elif at.opcode in ("call", "conditional"):
            # A conditional's first operand chooses the branch.
            callers.append(operands if at.opcode == "call" else operands[1:])
            at = module.callees(at)[0].root
        elif at.opcode == "parameter" and callers:
            at = callers.pop()[at.parameter_number]
        else:
            raise CompileError(f"cannot find the buffer of {at.name}; return a copy of it")
    return at.proto.id, index


def _register_libraries(session: Session, module: HloModule) -> None:
    called = {each.target for each in module.custom_calls}
    if targets := [each for each in called if re.fullmatch(rb"lapack_\w+|cpu_\w+_ffi", each)]:
        session.library.require("custom-calls")
        session.worker.retire()  # XLA cannot forget a handler.
        executables.register_routines()
        for each in targets:
            custom_calls.register_batch_partitioner(session.library, each)


def _assignment(session: Session, devices: DeviceGrid) -> bytes:
    session.library.require("run-devices")
    proto = session.schemas.new("xla.DeviceAssignmentProto")
    proto.replica_count, proto.computation_count = devices
    for column in numpy.arange(devices.size).reshape(devices).T:
        proto.computation_devices.add(replica_device_ids=column)
    return bytes(proto.SerializeToString())


def _start(execute: Callable[[], object]) -> futures.Future[float]:
    """The seconds that it takes, in a thread that the process does not wait for."""
    seconds: futures.Future[float] = futures.Future()

    def timed() -> None:
        try:
            start = time.perf_counter()
            execute()
            seconds.set_result(time.perf_counter() - start)
        except Exception as error:
            seconds.set_exception(error)

    threading.stack_size(_RUNTIME_STACK)
    threading.Thread(target=timed, daemon=True).start()
    return seconds
