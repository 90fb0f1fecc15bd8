"""A module that never rounds to its narrower floats.

XLA may keep more bits than a type has, and mostly does in a sum. The evaluator rounds at every
step, so that its sum of bf16 ones stops at 256.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from . import numpy_arrays
from .graph import Graph
from .interpreter.segments import ANNOTATIONS
from .interpreter.stand_ins import ROUTINE


def widened(graph: Graph) -> Graph | None:
    """None if it has nothing to widen."""
    instructions = graph.instructions.values()
    types = {leaf.type for each in instructions for leaf in numpy_arrays.leaves(each.shape)}
    # A library's routine, and a complex number's parts, are of one type.
    is_fixed = "c64" in types or any(
        e.custom_call_target not in ("", *ANNOTATIONS) for e in instructions
    )
    widest = "f64" if "f64" in types and not is_fixed else "f32"
    narrow = {e for e in types if numpy_arrays.epsilon(e) > numpy_arrays.epsilon(widest)}
    if not narrow:
        return None
    module = type(graph.module).FromString(graph.module.SerializeToString())
    ids = itertools.count(1 + max(graph.instructions))
    for computation in module.computations:
        body = []
        for each in computation.instructions:
            *kept, last = _converted(graph, each, ids) if _needs_its_types(graph, each) else [each]
            for leaf in numpy_arrays.leaves(last.shape):
                if leaf.type in narrow:
                    leaf.shape.element_type = widest.upper()
            body += [*kept, last]
        computation.ClearField("instructions")
        computation.instructions.extend(body)
    return Graph(module)


def _needs_its_types(graph: Graph, instruction: Any) -> bool:
    if ROUTINE.match(instruction.custom_call_target):
        return not instruction.shape.tuple_shapes
    if instruction.opcode not in ("bitcast", "bitcast-convert", "stochastic-convert"):
        return False
    return bool(graph.operands(instruction)[0].shape.element_type != instruction.shape.element_type)


def _converted(graph: Graph, instruction: Any, ids: Iterator[int]) -> list[Any]:
    """The instruction in its own types, between converts. The last takes its place."""

    def convert(id_: int, shape: Any, operand: int) -> Any:
        facts = {"id": id_, "shape": shape, "operand_ids": [operand]}
        return type(instruction)(name=f"widened_{id_}", opcode="convert", **facts)

    before = [convert(next(ids), each.shape, each.id) for each in graph.operands(instruction)]
    own, instruction.id = instruction.id, next(ids)
    instruction.operand_ids[:] = [each.id for each in before]
    return [*before, instruction, convert(own, instruction.shape, instruction.id)]
