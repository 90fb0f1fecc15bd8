"""A module that never rounds to its narrower floats.

XLA may keep more bits than a type has, and mostly does in a sum. The evaluator rounds at every
step, so that its sum of bf16 ones stops at 256.
"""

import dataclasses
from collections.abc import Iterator

from .._hlo import hlo_proto
from .._hlo.model import Instruction, Module
from .._hlo.shapes import Index, Shape
from . import rounding
from .interpreter.segments import ANNOTATIONS
from .interpreter.stand_ins import ROUTINE
from .numpy_arrays import epsilon


def widened(module: Module) -> Module | None:
    """None if it has nothing to widen."""
    types = set[str]().union(*map(rounding.types_of, module.instructions()))
    # A library's routine, and a complex number's parts, are of one type.
    targets = {each.target for each in module.instructions()} - {"", *ANNOTATIONS}
    widest = "f64" if "f64" in types and "c64" not in types and not targets else "f32"
    if not (narrow := {each for each in types if epsilon(each) > epsilon(widest)}):
        return None

    def wide(_: Index, leaf: Shape) -> Shape:
        return leaf._replace(element_type=widest) if leaf.element_type in narrow else leaf

    def rewritten(instructions: list[Instruction]) -> Iterator[Instruction]:
        for each in instructions:
            *kept, last = _converted(module, each) if _needs_its_types(module, each) else [each]
            yield from (*kept, hlo_proto.variant(last, last.shape.mapped(wide)))

    computations = [
        dataclasses.replace(each, instructions=list(rewritten(each.instructions)))
        for each in module.computations
    ]
    return dataclasses.replace(module, computations=computations)


def _needs_its_types(module: Module, instruction: Instruction) -> bool:
    if ROUTINE.match(instruction.target):
        return not instruction.shape.is_tuple
    if instruction.opcode not in ("bitcast", "bitcast-convert", "stochastic-convert"):
        return False
    return module.operands(instruction)[0].shape.element_type != instruction.shape.element_type


def _converted(module: Module, instruction: Instruction) -> list[Instruction]:
    """The instruction in its own types, between converts. The last takes its place."""

    def convert(name: str, operand: Instruction) -> Instruction:
        return Instruction(name, operand.shape, "convert", [operand.name], proto=blank)

    blank, inner = type(instruction.proto)(), hlo_proto.variant(instruction)
    # No name of the module's own has a space.
    inner.operands = [f"{inner.name} operand {at}" for at in range(len(inner.operands))]
    inner.name, inner.is_root = f"{inner.name} as it was", False
    last = dataclasses.replace(convert(instruction.name, inner), is_root=instruction.is_root)
    return [*map(convert, inner.operands, module.operands(instruction)), inner, last]
