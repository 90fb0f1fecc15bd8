"""Hands instructions to XLA's evaluator, as a module of their own."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from ..._compile.session import Session
from ...native.xla.execution import Evaluator
from ...native.xla.messages import element_type, enum_name
from ...native.xla.module import HloModule
from .. import numpy_arrays
from ..graph import Graph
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
# The operands from this one on are indices that are clamped into range.
_FIRST_CLAMPED = {"gather": 1, "dynamic-slice": 1, "dynamic-update-slice": 2}


class Segment:
    """Instructions in post order, which read the values `inputs` and give those of `outputs`."""

    def __init__(
        self,
        session: Session,
        graph: Graph,
        instructions: Sequence[Any],
        inputs: Mapping[int, Any],  # Shapes, by id.
        outputs: Sequence[int],
    ) -> None:
        self.inputs, self.outputs = list(inputs), outputs
        writer = SegmentWriter(graph)
        self._shape = writer.entry(instructions, inputs, outputs)
        self._literal = type(graph.root.literal)
        self._evaluator = Evaluator(writer.module(session))

    def evaluate(self, values: Sequence[Value], max_trips: int | None) -> Value:
        """The tuple of the outputs."""
        argument = self._literal()
        numpy_arrays.fill_literal(argument, self._shape, tuple(values))
        result = self._evaluator.evaluate(argument.SerializeToString(), max_trips)
        return numpy_arrays.from_literal(self._literal.FromString(result))


class SegmentWriter:
    """Copies instructions into a new module, with static shapes and row-major layouts.

    A layout means nothing to a value but in a bitcast, and the evaluator refuses some mixtures.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, self._ids = graph, itertools.count(1)
        self._proto = type(graph.module)(name="reference")
        self._written: dict[int, int] = {}

    def entry(
        self, instructions: Sequence[Any], inputs: Mapping[int, Any], outputs: Sequence[int]
    ) -> Any:
        """Gives the shape of its one parameter, a tuple."""
        body: list[Any] = []
        parameter = self._add(body, "parameter", self._tuple(inputs.values()))
        made = {
            id_: self._add(body, "get-tuple-element", shape, parameter, tuple_index=at)
            for at, (id_, shape) in enumerate(inputs.items())
        }
        for each in instructions:
            made[each.id] = self._copy(body, each, [made[id_] for id_ in each.operand_ids])
        results = [made[each] for each in outputs]
        root = self._add(body, "tuple", self._tuple(each.shape for each in results), *results)
        self._finish("reference.entry", body, root)
        return parameter.shape

    def library_call(self, call: Any) -> None:
        """Makes the entry this custom call alone. It keeps its layouts, and so do its operands."""
        body: list[Any] = []
        for number, shape in enumerate(call.operand_shapes_with_layout):
            self._add(body, "parameter", shape, parameter_number=number).shape.CopyFrom(shape)
        kept = self._add(body, "custom-call", call.shape, *body)
        identity = {"id": kept.id, "name": kept.name, "operand_ids": list(kept.operand_ids)}
        kept.CopyFrom(call)
        for field in ("operand_ids", "control_predecessor_ids", "sharding", "metadata"):
            kept.ClearField(field)
        kept.MergeFrom(type(call)(**identity))
        self._finish("reference.entry", body, kept)

    def module(self, session: Session) -> HloModule:
        entry = self._proto.computations[-1]
        self._proto.entry_computation_id, self._proto.entry_computation_name = entry.id, entry.name
        self._proto.host_program_shape.CopyFrom(entry.program_shape)
        return HloModule.from_proto(
            session.library, session.options, self._proto.SerializeToString()
        )

    def _computation(self, id_: int) -> int:
        if id_ not in self._written:
            original, body, made = self._graph.computations[id_], list[Any](), dict[int, Any]()
            for each in self._graph.live(original):
                made[each.id] = self._copy(body, each, [made[at] for at in each.operand_ids])
            self._written[id_] = self._finish(original.name, body, made[original.root_id])
        return self._written[id_]

    def _finish(self, name: str, body: list[Any], root: Any) -> int:
        new = self._proto.computations.add(name=name, id=next(self._ids), root_id=root.id)
        new.instructions.extend(body)
        parameters = self._graph.parameters_of(new)
        new.program_shape.parameters.extend(each.shape for each in parameters)
        new.program_shape.parameter_names.extend(each.name for each in parameters)
        new.program_shape.result.CopyFrom(root.shape)
        return int(new.id)

    def _copy(self, body: list[Any], original: Any, operands: list[Any]) -> Any:
        if original.opcode == "domain" or original.custom_call_target in ANNOTATIONS:
            return operands[0]
        if original.opcode == "bitcast":
            return self._bitcast(body, original, operands[0])
        if original.opcode in ("dynamic-slice", "dynamic-update-slice"):
            operands = self._scalar_starts(body, original, operands)
        for at in range(_FIRST_CLAMPED.get(original.opcode, len(operands)), len(operands)):
            if element_type(operands[at].shape) == "u64":
                operands[at] = self._below_the_sign_bit(body, operands[at])
        if getattr(original, "conv_kind", 0) and "DGRAD" in enum_name(original, "conv_kind"):
            # The pass that marks a gradient for cuDNN takes the reverse off its kernel.
            spatial = list(original.convolution_dimension_numbers.kernel_spatial_dimensions)
            kernel = self._add(body, "reverse", operands[1].shape, operands[1], dimensions=spatial)
            operands = [operands[0], kernel, *operands[2:]]
        new = type(original)()
        new.CopyFrom(original)
        for field in _NOT_ABOUT_VALUES:
            new.ClearField(field)
        new.id, new.operand_ids[:] = next(self._ids), [each.id for each in operands]
        new.called_computation_ids[:] = map(self._computation, original.called_computation_ids)
        _make_plain(new.shape)
        if new.opcode == "fusion":
            new.opcode, new.fusion_kind = "call", ""
        elif (
            new.opcode == "constant" and new.HasField("literal") and new.literal.shape != new.shape
        ):
            new.ClearField("literal")
            value = numpy_arrays.from_literal(original.literal)
            numpy_arrays.fill_literal(new.literal, new.shape, value)
        body.append(new)
        return new

    def _scalar_starts(self, body: list[Any], user: Any, operands: list[Any]) -> list[Any]:
        """The evaluator misreads the older form, in which the starts are one vector."""
        *arrays, vector = operands
        if len(arrays) != 1 + ("update" in user.opcode) or not vector.shape.dimensions:
            return operands
        scalar = type(vector.shape)(element_type=vector.shape.element_type)
        single = type(scalar)(element_type=scalar.element_type, dimensions=[1])
        for at in range(vector.shape.dimensions[0]):
            cut = [{"start": at, "limit": at + 1, "stride": 1}]
            start = self._add(body, "slice", single, vector, slice_dimensions=cut)
            arrays.append(self._add(body, "reshape", scalar, start))
        return arrays

    def _below_the_sign_bit(self, body: list[Any], indices: Any) -> Any:
        """The evaluator takes a huge u64 index for a negative one, and clamps it to the start."""
        most = self._add(body, "constant", type(indices.shape)(element_type="U64"))
        numpy_arrays.fill_literal(most.literal, most.shape, numpy.uint64(2**62))
        bounds = self._add(body, "broadcast", indices.shape, most)
        return self._add(body, "minimum", indices.shape, indices, bounds)

    def _bitcast(self, body: list[Any], bitcast: Any, operand: Any) -> Any:
        """Into the operand's order in memory, then out of the result's."""
        source, target = self._graph.operands(bitcast)[0].shape, bitcast.shape

        def step(opcode: str, shape: Any, order: Sequence[int], at: Any, **fields: Any) -> Any:
            new = type(shape)(element_type=shape.element_type)
            new.dimensions[:] = [shape.dimensions[each] for each in order]
            return self._add(body, opcode, new, at, **fields)

        before, after = map(numpy_arrays.major_to_minor, (source, target))
        if before != sorted(before):
            operand = step("transpose", source, before, operand, dimensions=before)
        if source.element_type != target.element_type:  # As in a sort's comparator.
            retyped = type(source)(element_type=target.element_type, dimensions=source.dimensions)
            operand = step("bitcast-convert", retyped, before, operand)
        operand = step("reshape", target, after, operand)
        if after == sorted(after):
            return operand
        back = numpy.argsort(after).tolist()
        return step("transpose", target, sorted(after), operand, dimensions=back)

    def _add(self, body: list[Any], opcode: str, shape: Any, *operands: Any, **fields: Any) -> Any:
        id_ = next(self._ids)
        new = type(self._graph.root)(
            name=f"reference_{id_}", id=id_, opcode=opcode, shape=shape, **fields
        )
        new.operand_ids[:] = [each.id for each in operands]
        _make_plain(new.shape)
        body.append(new)
        return new

    def _tuple(self, shapes: Any) -> Any:
        return type(self._graph.root.shape)(element_type="TUPLE", tuple_shapes=list(shapes))


def _make_plain(shape: Any) -> None:
    for each in shape.tuple_shapes:
        _make_plain(each)
    if element_type(shape) not in ("tuple", "token"):
        rank = len(shape.dimensions)
        shape.is_dynamic_dimension[:] = [False] * rank
        shape.ClearField("layout")
        shape.layout.minor_to_major[:] = range(rank)[::-1]
        shape.layout.tail_padding_alignment_in_elements = 1
