"""The instructions that XLA's evaluator lacks, and that one device can do alone."""

import re
from collections.abc import Callable

import numpy

from ..._hlo import hlo_proto
from ..._hlo.model import Instruction, Module
from ..._hlo.shapes import enum_name
from .. import numpy_arrays
from ..devices import DeviceGrid, ModuleOnDevices, local
from ..numpy_arrays import Array, Operands, Value
from ..program import LoadedProgram
from . import collectives, cublas, cudnn, dynamic_shapes, segments, sorting
from .errors import Lacking

# Each gives the first arrays of the instruction's result.
_StandIn = Callable[[Module, Instruction, Operands], Operands]

_NOT_EVALUATED = ("cholesky", "rng-", "infeed", "outfeed", "send", "recv")  # Starts of opcodes.
ROUTINE = re.compile(r"(lapack|cpu)_\w+_ffi")  # The targets of jaxlib's.


def _bitcast(module: Module, bitcast: Instruction, operands: Operands) -> list[Array]:
    given = module.operands(bitcast)[0].shape
    if given.is_dynamic or bitcast.shape.is_dynamic:
        raise Lacking(f"{bitcast.name} is a bitcast of a dynamic shape, which we cannot evaluate")
    if given.byte_size < bitcast.shape.byte_size:
        raise Lacking(f"{bitcast.name} is larger than its operand")
    return [numpy_arrays.from_memory(numpy_arrays.to_memory(operands[0], given), bitcast.shape)]


def _fft(_: Module, fft: Instruction, operands: Operands) -> list[Array]:
    """The evaluator has only single precision, and gets some inverse transforms wrong."""
    transform = getattr(numpy.fft, f"{enum_name(fft.proto, 'fft_type').lower()}n")
    lengths = list(fft.proto.fft_length)
    return [transform(numpy_arrays.widened(operands[0]), lengths, range(-len(lengths), 0))]


_BY_OPCODE: dict[str, _StandIn] = {
    "bitcast": _bitcast,
    "dynamic-reshape": dynamic_shapes.reshape,
    "fft": _fft,
    "get-dimension-size": dynamic_shapes.get_size,
    "set-dimension-size": dynamic_shapes.set_size,
    "topk": sorting.top_k,
    "triangular-solve": cublas.triangular_solve,
}
_BY_TARGET: dict[str, _StandIn] = {
    **dict.fromkeys(("AllocateBuffer", "NopReturnToken", "xla.sdy.ShardingGroup"), lambda *_: []),
    **dict.fromkeys(("__cublas$gemm", "__cublas$lt$matmul", cublas.FP8), cublas.matmul),
    **dict.fromkeys(cudnn.COMPUTED, cudnn.convolution),
    **sorting.BY_TARGET,
    "__cublas$triangularSolve": cublas.triangular_solve,
    "PadToStatic": dynamic_shapes.pad_to_static,
    "SliceToDynamic": dynamic_shapes.slice_to_dynamic,
}


def covers(module: Module, instruction: Instruction) -> bool:
    opcode, target, own = instruction.opcode, instruction.target, instruction.shape
    if opcode == "bitcast":  # Segments take those that only reorder.
        given = module.operands(instruction)[0].shape
        return given.element_type != own.element_type or given.element_count != own.element_count
    if opcode == "custom-call":
        return target in (*_BY_TARGET, *collectives.ENTERS_MANUAL) or bool(ROUTINE.match(target))
    return opcode in (*_BY_OPCODE, "copy-start", "async-update") or opcode.endswith("-done")


def require_reference(module: Module, instruction: Instruction) -> None:
    name, opcode, target = instruction.name, instruction.opcode, instruction.target
    if opcode == "rng":
        raise Lacking(f"{name} is an rng, whose values are each backend's own choice")
    if opcode.startswith(_NOT_EVALUATED):
        raise Lacking(f"{name} is a {opcode}, which the evaluator lacks")
    is_known = target in segments.ANNOTATIONS or collectives.is_collective(instruction)
    if opcode == "custom-call" and not (is_known or covers(module, instruction)):
        raise Lacking(f"{name} is a custom-call to {target}, which the evaluator lacks")


class StandIns:
    def __init__(self, task: ModuleOnDevices) -> None:
        self._task, self._programs = task, dict[str, LoadedProgram]()

    def evaluate(self, instruction: Instruction, operands: list[Value], device: int) -> Value:
        opcode, target, shape = instruction.opcode, instruction.target, instruction.shape
        module, partitions = self._task.module, self._task.devices.partitions
        # All the work of an asynchronous pair is done at its start.
        if opcode in ("async-update", "all-reduce-done"):
            return operands[0]
        if opcode.endswith("-done"):
            return operands[0][0 if opcode == "copy-done" else 1]
        if opcode == "copy-start":
            return operands[0], operands[0], numpy_arrays.filled(shape.elements[2])
        if target in collectives.ENTERS_MANUAL:
            tilings = collectives.manual_tilings(module, instruction, partitions)
            pieces = map(local, operands, tilings, [device % partitions] * len(operands))
            return numpy_arrays.filled(shape, *pieces)
        if ROUTINE.match(target):
            return self._routine(instruction, operands)
        function = _BY_OPCODE.get(opcode) or _BY_TARGET[target]
        try:
            return numpy_arrays.filled(shape, *function(module, instruction, operands))
        except (ValueError, IndexError, ZeroDivisionError) as error:
            # XLA's verifier does not look into a custom call.
            raise Lacking(f"{instruction.name} is malformed: {str(error).strip()}") from None

    def _routine(self, call: Instruction, operands: list[Value]) -> Value:
        """The library is its own reference, as another would choose other signs and pivots."""
        if len(shapes := call.proto.operand_shapes_with_layout) != len(operands):
            raise Lacking(f"{call.name} does not say which layouts its routine needs")
        if call.name not in self._programs:
            message, ids = type(call.proto), range(len(shapes))
            entry = [
                message(
                    name=f"{call.name}.{n}", id=n, opcode="parameter", parameter_number=n, shape=a
                )
                for n, a in enumerate(shapes)
            ]
            cleared = dict.fromkeys(("control_predecessor_ids", "sharding", "metadata"))
            entry.append(hlo_proto.edited(call.proto, id=len(ids), operand_ids=ids, **cleared))
            alone = segments.module_of(self._task, entry)
            self._programs[call.name] = LoadedProgram(self._task.session, alone, 1, DeviceGrid())
        self._programs[call.name].run([numpy_arrays.flat(tuple(operands))], None)
        return numpy_arrays.nested(call.shape, self._programs[call.name].results()[0])
