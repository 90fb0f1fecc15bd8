"""Hands instructions to XLA's evaluator, as a module of their own."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from ..._hlo import hlo_proto
from ..._hlo.model import Computation, Instruction, Module
from ..._hlo.shapes import Shape, enum_name, set_plain, shape_of, tuple_of
from ...native.xla.execution import Evaluator
from ...native.xla.module import HloModule
from .. import dataflow, numpy_arrays
from ..devices import ModuleOnDevices
from ..numpy_arrays import Value

# Custom calls that tell the compiler something about their operand, and give it back.
ANNOTATIONS = {
    *("Sharding", "xla.sdy.FuncResultSharding", "xla.sdy.PropagationBarrier", "LayoutConstraint"),
    *("annotate_device_placement", "MoveToHost", "MoveToDevice", "PinToDevice"),
}
_NOT_ABOUT_VALUES = (
    *("backend_config", "control_predecessor_ids", "frontend_attributes", "metadata", "sharding"),
    *("original_value", "output_operand_aliasing", "is_composite", "parameter_replication"),
)
_WRITTEN_ANEW = ("id", "opcode", "fusion_kind", "shape", "operand_ids", "called_computation_ids")
# The operands from this one on are indices that are clamped into range.
_FIRST_CLAMPED = {"gather": 1, "dynamic-slice": 1, "dynamic-update-slice": 2}

_Protos = list[Any]  # Of instructions that have been written.


class Segment:
    """Instructions in post order, which read the values `inputs` and give those of `outputs`."""

    def __init__(
        self,
        task: ModuleOnDevices,
        instructions: Sequence[Instruction],
        inputs: Mapping[str, Shape],
        outputs: Sequence[str],
    ) -> None:
        self.inputs, self.outputs, self._shape = list(inputs), outputs, tuple_of(inputs.values())
        self._literal = type(instructions[0].proto.literal)
        writer = _SegmentWriter(task.module)
        parameter = writer.add("parameter", self._shape)
        for at, (name, shape) in enumerate(inputs.items()):
            writer.made[name] = writer.add("get-tuple-element", shape, parameter, tuple_index=at)
        writer.copy(instructions)
        results = [writer.made[each] for each in outputs]
        writer.add("tuple", tuple_of(shape_of(each.shape) for each in results), *results)
        self._evaluator = Evaluator(module_of(task, writer.body, [*writer.callees.values()]))

    def evaluate(self, values: Sequence[Value], max_trips: int | None) -> Value:
        """The tuple of the outputs."""
        argument = self._literal()
        numpy_arrays.fill_literal(argument, self._shape, tuple(values))
        result = self._evaluator.evaluate(argument.SerializeToString(), max_trips)
        return numpy_arrays.from_literal(self._literal.FromString(result))


def module_of(task: ModuleOnDevices, entry: _Protos, callees: Sequence[Any] = ()) -> HloModule:
    """The entry's parameters are in order, and its root is last."""
    name, id_ = task.module.entry.name, len(callees) + 1
    proto = type(task.module.proto)(name="reference", computations=callees)
    proto.computations.add(name=name, id=id_, instructions=entry, root_id=entry[-1].id)
    proto.entry_computation_name, proto.entry_computation_id = name, id_
    parameters, signature = [e for e in entry if e.opcode == "parameter"], proto.host_program_shape
    signature.parameters.extend(each.shape for each in parameters)
    signature.parameter_names.extend(each.name for each in parameters)
    signature.result.CopyFrom(entry[-1].shape)
    session = task.session
    return HloModule.from_proto(session.library, session.options, proto.SerializeToString())


class _SegmentWriter:
    """Copies instructions into new protos, with static shapes and row-major layouts.

    A layout means nothing to a value but in a bitcast, and the evaluator refuses some mixtures.
    """

    def __init__(self, module: Module) -> None:
        self._module, self._message = module, type(module.entry.root.proto)
        self._ids = (each for each in itertools.count(1) if f"reference_{each}" not in module.named)
        self.body: _Protos = []  # Of the computation at hand.
        self.made: dict[str, Any] = {}  # What stands for each original instruction, by its name.
        self.callees: dict[str, Any] = {}

    def add(self, opcode: str, shape: Shape, *operands: Any, **fields: Any) -> Any:
        id_ = next(self._ids)
        new = self._message(name=f"reference_{id_}", id=id_, opcode=opcode, **fields)
        new.operand_ids[:] = [each.id for each in operands]
        set_plain(new.shape, shape)
        self.body.append(new)
        return new

    def copy(self, instructions: Sequence[Instruction]) -> None:
        for each in instructions:
            self.made[each.name] = self._copy(each, [self.made[name] for name in each.operands])

    def _callee(self, original: Computation) -> int:
        if (name := original.name) not in self.callees:
            outer, self.body = self.body, []
            self.copy(dataflow.live(original))
            ids = {"id": len(self.callees) + 1, "root_id": self.made[original.root.name].id}
            self.callees[name] = type(original.proto)(name=name, instructions=self.body, **ids)
            self.body = outer
        return int(self.callees[name].id)

    def _copy(self, original: Instruction, operands: _Protos) -> Any:
        opcode, proto = "call" if original.opcode == "fusion" else original.opcode, original.proto
        if opcode == "domain" or original.target in ANNOTATIONS:
            return operands[0]
        if opcode == "bitcast":
            return self._bitcast(original, operands[0])
        if opcode in ("dynamic-slice", "dynamic-update-slice"):
            operands = self._scalar_starts(operands, _FIRST_CLAMPED[opcode])
        for at in range(_FIRST_CLAMPED.get(opcode, len(operands)), len(operands)):
            operands[at] = self._below_the_sign_bit(operands[at])
        if getattr(proto, "conv_kind", 0) and "DGRAD" in enum_name(proto, "conv_kind"):
            # The pass that marks a gradient for cuDNN takes the reverse off its kernel.
            spatial = proto.convolution_dimension_numbers.kernel_spatial_dimensions
            shape = shape_of(operands[1].shape)
            operands[1] = self.add("reverse", shape, operands[1], dimensions=spatial)
        callees = list(map(self._callee, self._module.callees(original)))
        new = self.add(opcode, original.shape, *operands, called_computation_ids=callees)
        new.MergeFrom(hlo_proto.edited(proto, **dict.fromkeys(_NOT_ABOUT_VALUES + _WRITTEN_ANEW)))
        if opcode == "constant" and new.HasField("literal") and new.literal.shape != new.shape:
            new.ClearField("literal")
            value = numpy_arrays.from_literal(proto.literal)
            numpy_arrays.fill_literal(new.literal, original.shape, value)
        return new

    def _scalar_starts(self, operands: _Protos, first: int) -> _Protos:
        """The evaluator misreads the older form, in which the starts are one vector."""
        *arrays, vector = operands
        if len(arrays) != first or not (shape := shape_of(vector.shape)).sizes:
            return operands
        for at in range(shape.sizes[0]):
            cut = [{"start": at, "limit": at + 1, "stride": 1}]
            start = self.add("slice", shape.resized([1]), vector, slice_dimensions=cut)
            arrays.append(self.add("reshape", shape.resized([]), start))
        return arrays

    def _below_the_sign_bit(self, indices: Any) -> Any:
        """The evaluator takes a huge u64 index for a negative one, and clamps it to the start."""
        if (shape := shape_of(indices.shape)).element_type != "u64":
            return indices
        most = self.add("constant", Shape("u64"))
        numpy_arrays.fill_literal(most.literal, Shape("u64"), numpy.uint64(2**62))
        return self.add("minimum", shape, indices, self.add("broadcast", shape, most))

    def _bitcast(self, bitcast: Instruction, operand: Any) -> Any:
        """Into the operand's order in memory, then out of the result's."""
        source, target = self._module.operands(bitcast)[0].shape, bitcast.shape
        before, after = source.minor_to_major[::-1], target.minor_to_major[::-1]
        sizes = [source.sizes[each] for each in before]
        if before != sorted(before):
            operand = self.add("transpose", source.resized(sizes), operand, dimensions=before)
        if source.element_type != target.element_type:  # As in a sort's comparator.
            operand = self.add("bitcast-convert", target.resized(sizes), operand)
        laid_out = target.resized([target.sizes[each] for each in after])
        operand = self.add("reshape", laid_out, operand)
        if after == sorted(after):
            return operand
        return self.add("transpose", target, operand, dimensions=numpy.argsort(after))
