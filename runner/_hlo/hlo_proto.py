"""Makes the model from an HloModuleProto. Most fields stay in the proto until they are read."""

import copy
import functools
import sys
from typing import Any

from .model import Computation, Instruction, Metadata, Module
from .shapes import Shape, shape_of
from .shardings import Sharding, sharding_of

# Nine in ten instructions are these, and a repeated field is slow to reach.
_CALL_NOTHING = frozenset(
    """add bitcast broadcast constant convert copy divide get-tuple-element multiply negate
    parameter select subtract transpose tuple""".split()  # noqa: SIM905
)


def read(proto: Any) -> Module:
    # The tables hold names, and not objects, so that no cycle keeps a large proto alive.
    names: dict[int, str] = {}
    callees = {each.id: each.name for each in proto.computations}
    computations = []
    for each in proto.computations:
        root_id, is_entry = each.root_id, each.id == proto.entry_computation_id
        own: list[Instruction] = [
            _ProtoInstruction(i, root_id, names, callees) for i in each.instructions
        ]
        computations.append(Computation(each.name, own, is_entry, proto=each))
    return _ProtoModule(proto.name, {}, computations, proto=proto)


def without_fused(module: Module) -> bytes:
    """Its serialized proto, with each fused computation left empty."""
    outer = type(module.proto)(entry_computation_id=module.proto.entry_computation_id)
    for each in module.computations:
        if module.fusion_around(each.root):
            outer.computations.add(name=each.name, id=each.proto.id)
        else:
            outer.computations.append(each.proto)
    return bytes(outer.SerializeToString())


def variant(instruction: Instruction, shape: Shape | None = None, **fields: Any) -> Instruction:
    """A copy that may be changed, with other values in these fields of its proto."""
    new = copy.copy(instruction)
    new.shape, new.opcode = shape or new.shape, fields.get("opcode", new.opcode)
    new.proto = edited(new.proto, **fields) if fields else new.proto
    return new


def edited(message: Any, **fields: Any) -> Any:
    """A copy with other values in these fields. None clears one."""
    new = type(message)()
    new.CopyFrom(message)
    for each in fields:
        new.ClearField(each)
    new.MergeFrom(type(message)(**fields))
    return new


class _ProtoModule(Module):
    @property
    def frontend_attributes(self) -> dict[str, str]:
        return dict(self.proto.frontend_attributes.map)


class _ProtoInstruction(Instruction):
    def __init__(
        self, proto: Any, root_id: int, names: dict[int, str], callees: dict[int, str]
    ) -> None:
        self.proto, self._names, self._callees = proto, names, callees
        self.name = names[id_ := proto.id] = proto.name
        self.opcode, self.is_root = sys.intern(proto.opcode), id_ == root_id

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"%{self.name} = {self.shape} {self.opcode}"

    __str__ = __repr__

    @functools.cached_property
    def shape(self) -> Shape:  # type: ignore[override]
        return shape_of(self.proto.shape)

    @functools.cached_property
    def operands(self) -> list[str]:  # type: ignore[override]
        return [self._names[each] for each in self.proto.operand_ids]

    def callees(self) -> list[str]:
        if self.opcode in _CALL_NOTHING:
            return []
        return [self._callees[each] for each in self.proto.called_computation_ids]

    @property
    def parameter_number(self) -> int:
        return int(self.proto.parameter_number)

    @property
    def tuple_index(self) -> int:
        return int(self.proto.tuple_index)

    @property
    def dimensions(self) -> list[int]:
        return list(self.proto.dimensions)

    @property
    def target(self) -> str:
        return str(self.proto.custom_call_target)

    @property
    def sharding(self) -> Sharding | None:
        return sharding_of(self.proto.sharding) if self.proto.HasField("sharding") else None

    @property
    def frontend_attributes(self) -> dict[str, str]:
        return dict(self.proto.frontend_attributes.map)

    @property
    def metadata(self) -> Metadata:
        return Metadata(*(getattr(self.proto.metadata, each) for each in Metadata._fields))

    @property
    def backend_config(self) -> str:
        payload = getattr(self.proto, "backend_config_payload", None)
        raw: bytes = self.proto.backend_config or (payload.value if payload else b"")
        return raw.decode(errors="replace")
