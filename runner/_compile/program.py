"""A module as its proto, with the figures that the HLO itself shows."""

import functools
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from .._request import budget
from ..native.xla.messages import element_type
from ..native.xla.module import HloModule
from .session import Session


class Program:
    """An instruction is an HloInstructionProto, and its name is unique in the module."""

    def __init__(self, proto: Any) -> None:
        self.proto = proto
        self.computations = {each.id: each for each in proto.computations}
        self.instructions = {i.id: i for each in proto.computations for i in each.instructions}
        fusions = (each for each in self.instructions.values() if each.opcode == "fusion")
        # The fusion of each fused computation.
        self.fusion_of = {id_: each for each in fusions for id_ in each.called_computation_ids}

    @classmethod
    def of(cls, session: Session, module: HloModule) -> "Program":
        return cls.parse(session, module.serialize())

    @classmethod
    def parse(cls, session: Session, serialized: bytes) -> "Program":
        return cls(session.schemas.parse("xla.HloModuleProto", serialized))

    def unfused(self) -> Iterator[Any]:
        own = (each for id_, each in self.computations.items() if id_ not in self.fusion_of)
        return (each for computation in own for each in computation.instructions)

    def operands(self, instruction: Any) -> list[Any]:
        return [self.instructions[each] for each in instruction.operand_ids]

    def root_of(self, computation_id: int) -> Any:
        return self.instructions[self.computations[computation_id].root_id]

    @functools.cached_property
    def is_from_jax(self) -> bool:
        """Whether it has the names of JAX's operations."""
        return any("/" in each.metadata.op_name for each in self.instructions.values())

    @functools.cached_property
    def users(self) -> dict[int, list[Any]]:
        users: dict[int, list[Any]] = {id_: [] for id_ in self.instructions}
        for each in self.instructions.values():
            for operand in dict.fromkeys(each.operand_ids):
                users[operand].append(each)
        return users

    @functools.cached_property
    def parents(self) -> dict[int, Any]:
        return {i.id: each for each in self.computations.values() for i in each.instructions}


def module_figures(program: Program) -> dict[str, int]:
    opcodes = [each.opcode for each in program.unfused()]
    stats = dict.fromkeys(budget.MODULE_KEYS, 0)
    stats.update(instructions=len(opcodes), fusions=opcodes.count("fusion"))
    for each in program.instructions.values():
        # One that async-start wraps is an ordinary instruction in a computation of its own.
        if (opcode := each.opcode.removesuffix("-start")) == "copy":
            stats["copies"] += 1
        elif opcode in budget.COLLECTIVES:
            count, size = budget.keys_of(opcode)
            stats[count] += 1
            stats[size] += size_of(moved_by(each))
    return stats


def moved_by(instruction: Any) -> Any:
    """The shape of what a copy or a collective delivers. Some also return operands or contexts."""
    if instruction.opcode in ("all-gather-start", "collective-permute-start"):
        return instruction.shape.tuple_shapes[1]
    if instruction.opcode in ("copy-start", *budget.TRANSFERS):
        return instruction.shape.tuple_shapes[0]
    return instruction.shape


def size_of(shape: Any) -> int:
    kind = element_type(shape)
    if kind == "tuple":
        return sum(map(size_of, shape.tuple_shapes))
    return -(-bits_of(kind) * int(math.prod(shape.dimensions)) // 8)


def bits_of(element: str) -> int:
    width = re.search(r"\d+", element)
    return int(width[0]) if width else 8 * (element == "pred")


def config_of(instruction: Any) -> Any:
    """Its backend_config, if that is JSON."""
    payload = getattr(instruction, "backend_config_payload", None)
    try:
        config = json.loads(instruction.backend_config or (payload and payload.value) or "{}")
    except ValueError:
        return {}
    return config if isinstance(config, dict) else {}
