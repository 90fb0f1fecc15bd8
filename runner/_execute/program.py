"""Compiles a module for the CPU, lays out its memory and runs it."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import numpy

from .._compile.session import Session
from ..native.xla.execution import Program
from ..native.xla.module import Module
from . import numpy_arrays
from .graph import Graph
from .numpy_arrays import Array, Index

# The arrays of the arguments. An index starts with the parameter's number.
Arguments = Mapping[Index, Array]

# As a float of any width this byte makes a huge value, so what was never written stands out.
_UNWRITTEN = 0x7B
_RUNTIME_STACK = 64 << 20


class LoadedProgram:
    def __init__(self, session: Session, module: Module, threads: int) -> None:
        def allocations(assignment: bytes) -> Any:
            return session.schemas.parse("xla.BufferAssignmentProto", assignment).buffer_allocations

        compiler = session.compiler
        module.dump(session.options, "before_optimizations")
        if not module.is_scheduled():
            module = compiler.run_hlo_passes(module)
        program = Program(compiler, module, lambda at: sum(a.is_constant for a in allocations(at)))
        self.graph = Graph(session.schemas.parse("xla.HloModuleProto", program.module))
        self._assignment = session.schemas.parse("xla.BufferAssignmentProto", program.assignment)
        self._program, self._threads = program, threads
        self._memory: dict[int, Array] = {}
        self._execute: Callable[[], object] | None = None

    def size(self) -> int:
        """The bytes that a run needs."""
        return sum(each.size for each in self._assignment.buffer_allocations)

    def run(self, arguments: Arguments, time_limit: float | None) -> float | None:
        """The seconds that one run takes, or None if it is still going after `time_limit`."""
        execute = self._execute = self._execute or self._bind()
        self._load(arguments)
        seconds: Future[float] = Future()

        def timed() -> None:
            try:
                start = time.perf_counter()
                execute()
                seconds.set_result(time.perf_counter() - start)
            except Exception as error:
                seconds.set_exception(error)

        threading.stack_size(_RUNTIME_STACK)
        threading.Thread(target=timed, daemon=True).start()
        try:
            return seconds.result(time_limit)
        except TimeoutError:
            return None

    def results(self) -> dict[Index, Array]:
        """Of the last run."""
        places = {
            assigned.logical_buffer_id: (allocation.index, assigned.offset)
            for allocation in self._assignment.buffer_allocations
            for assigned in allocation.assigned
        }
        defined = {
            (each.defined_at.instruction_id, tuple(each.defined_at.shape_index)): places[each.id]
            for each in self._assignment.logical_buffers
        }
        results = {}
        for index, shape in numpy_arrays.leaves(self.graph.root.shape):
            allocation, offset = defined[self.graph.definition(index, defined)]
            results[index] = numpy_arrays.from_memory(self._memory[allocation][offset:], shape)
        return results

    def _bind(self) -> Callable[[], object]:
        memory, execute = self._program.bind(self._assignment.buffer_allocations, self._threads)
        self._memory = {at: numpy.frombuffer(each, numpy.uint8) for at, each in memory.items()}
        return execute

    def _load(self, arguments: Arguments) -> None:
        """Every run starts afresh, since a program overwrites the arguments that are donated."""
        shapes = {
            leaf.index_: leaf.shape
            for number, parameter in enumerate(self.graph.parameters)
            for leaf in numpy_arrays.leaves(parameter.shape, (number,))
        }
        for number, memory in self._memory.items():
            memory.fill(_UNWRITTEN)
            allocation = self._assignment.buffer_allocations[number]
            index = (allocation.parameter_number, *allocation.parameter_shape_index)
            if allocation.is_entry_computation_parameter and index in shapes:
                data = numpy_arrays.to_memory(arguments[index], shapes[index])
                memory[: len(data)] = data
