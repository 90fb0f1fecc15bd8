"""The instructions that XLA's evaluator lacks, and that one device can do alone."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ..._compile.session import Session
from ...native.xla.messages import element_type, enum_name
from .. import devices, numpy_arrays
from ..graph import Graph
from ..numpy_arrays import Array, Value
from ..program import LoadedProgram
from . import collectives, cublas, cudnn, dynamic_shapes, sorting, triangular_solve
from .errors import Lacking
from .segments import ANNOTATIONS, SegmentWriter

# Each takes the graph, the instruction and its operands, and gives the result's first arrays.
_StandIn = Callable[[Graph, Any, Sequence[Array]], Sequence[Array]]

_NOT_EVALUATED = re.compile(r"cholesky|rng-\S+|infeed|outfeed|send\S*|recv\S*")
ROUTINE = re.compile(r"(lapack|cpu)_\w+_ffi")  # Of jaxlib.
_ENDS_ASYNC = re.compile(r"\S+-done|async-update")


def _bitcast(graph: Graph, bitcast: Any, operands: Sequence[Array]) -> list[Array]:
    (operand,) = graph.operands(bitcast)
    if dynamic_shapes.is_dynamic(operand) or dynamic_shapes.is_dynamic(bitcast):
        raise Lacking(f"{bitcast.name} is a bitcast of a dynamic shape, which we cannot evaluate")
    data = numpy_arrays.to_memory(operands[0], operand.shape)
    if len(data) < numpy_arrays.byte_size(bitcast.shape):
        raise Lacking(f"{bitcast.name} is larger than its operand")
    return [numpy_arrays.from_memory(data, bitcast.shape)]


def _fft(_graph: Graph, fft: Any, operands: Sequence[Array]) -> list[Array]:
    transform = getattr(numpy.fft, f"{enum_name(fft, 'fft_type').lower()}n")
    return [transform(operands[0], list(fft.fft_length), range(-len(fft.fft_length), 0))]


_BY_OPCODE: dict[str, _StandIn] = {
    "fft": _fft,
    "topk": sorting.top_k,
    **dynamic_shapes.BY_OPCODE,
    **triangular_solve.BY_OPCODE,
}
_BY_TARGET: dict[str, _StandIn] = {
    **dict.fromkeys(("AllocateBuffer", "NopReturnToken", "xla.sdy.ShardingGroup"), lambda *_: []),
    **cublas.BY_TARGET,
    **cudnn.BY_TARGET,
    **sorting.BY_TARGET,
    **triangular_solve.BY_TARGET,
    **dynamic_shapes.BY_TARGET,
}


def covers(graph: Graph, instruction: Any) -> bool:
    opcode, target = instruction.opcode, instruction.custom_call_target
    if opcode == "bitcast":  # Segments take those that only reorder.
        given, own = graph.operands(instruction)[0].shape, instruction.shape
        counts = (numpy.prod(list(each.dimensions)) for each in (given, own))
        return bool(given.element_type != own.element_type or next(counts) != next(counts))
    if opcode == "fft":  # The evaluator has only single precision.
        return element_type(instruction.shape) in ("f64", "c128")
    if opcode == "custom-call":
        return target in (*_BY_TARGET, *collectives.ENTERS_MANUAL) or bool(ROUTINE.match(target))
    return opcode in (*_BY_OPCODE, "copy-start") or bool(_ENDS_ASYNC.fullmatch(opcode))


def lack(graph: Graph, instruction: Any) -> str | None:
    """Why the instruction has no reference, if it has none."""
    name, opcode, target = instruction.name, instruction.opcode, instruction.custom_call_target
    if opcode == "rng":
        return f"{name} is an rng, whose values are each backend's own choice"
    if _NOT_EVALUATED.fullmatch(opcode):
        return f"{name} is a {opcode}, which the evaluator lacks"
    if opcode == "custom-call" and not (
        target in ANNOTATIONS
        or covers(graph, instruction)
        or collectives.is_collective(instruction)
    ):
        return f"{name} is a custom-call to {target}, which the evaluator lacks"
    return None


class StandIns:
    def __init__(self, session: Session, graph: Graph, partitions: int) -> None:
        self._session, self._graph, self._partitions = session, graph, partitions
        self._programs: dict[int, LoadedProgram] = {}

    def evaluate(self, instruction: Any, operands: list[Value], partition: int) -> Value:
        opcode, target, shape = (
            instruction.opcode,
            instruction.custom_call_target,
            instruction.shape,
        )
        # All the work of an asynchronous pair is done at its start.
        if opcode in ("async-update", "all-reduce-done"):
            return operands[0]
        if opcode.endswith("-done"):
            return operands[0][opcode != "copy-done"]
        if opcode == "copy-start":
            return operands[0], operands[0], numpy_arrays.filled(shape.tuple_shapes[2])
        if target in collectives.ENTERS_MANUAL:
            tilings = collectives.manual_tilings(self._graph, instruction, self._partitions)
            pieces = (
                devices.local(*each, partition) for each in zip(operands, tilings, strict=False)
            )
            return numpy_arrays.filled(shape, *pieces)
        if ROUTINE.match(target):
            return self._routine(instruction, operands)
        function = _bitcast if opcode == "bitcast" else _BY_OPCODE.get(opcode) or _BY_TARGET[target]
        try:
            return numpy_arrays.filled(shape, *function(self._graph, instruction, operands))
        except (ValueError, IndexError, ZeroDivisionError) as error:
            # XLA's verifier does not look into a custom call.
            raise Lacking(f"{instruction.name} is malformed: {str(error).strip()}") from None

    def _routine(self, call: Any, operands: list[Value]) -> Value:
        """The library is its own reference, as another would choose other signs and pivots."""
        if len(call.operand_shapes_with_layout) != len(operands):
            raise Lacking(f"{call.name} does not say which layouts its routine needs")
        if call.id not in self._programs:
            writer = SegmentWriter(self._graph)
            writer.library_call(call)
            module = writer.module(self._session)
            self._programs[call.id] = LoadedProgram(self._session, module, 1, devices.DeviceGrid())
        self._programs[call.id].run([numpy_arrays.flat(tuple(operands))], None)
        return numpy_arrays.nested(call.shape, self._programs[call.id].results()[0])
