"""Finds the instructions to which a pass gave another name, and did nothing else.

XLA renumbers ids between passes, so an instruction is known by what it computes, and where.
"""

import collections
import copy
from collections.abc import Collection, Hashable, Iterator, Mapping

from .._hlo.model import Instruction, Module

_NOT_COMPARED = ("name", "id", "operand_ids", "control_predecessor_ids", "metadata")


def between(before: Module, after: Module) -> dict[str, str]:
    """The old name of each, by its new name."""
    old, new = before.named.keys(), after.named.keys()
    if old <= new or new <= old:
        return {}
    gone = collections.defaultdict(list)
    for parent, each in _others(before, new):
        gone[parent, _identity(each, {})].append(each.name)
    found: dict[str, str] = {}
    for parent, each in _others(after, old):
        if names := gone.get((parent, _identity(each, found))):
            found[each.name] = names.pop(0)
    return found


def _others(program: Module, names: Collection[str]) -> Iterator[tuple[int, Instruction]]:
    """The instructions that have none of these names, operands first, by their computation's id."""
    for computation in program.computations:
        id_ = computation.proto.id
        yield from ((id_, each) for each in computation.instructions if each.name not in names)


def _identity(instruction: Instruction, old_names: Mapping[str, str]) -> Hashable:
    rest = copy.deepcopy(instruction.proto)
    for field in _NOT_COMPARED:
        rest.ClearField(field)
    operands = (old_names.get(each, each) for each in instruction.operands)
    return rest.SerializeToString(deterministic=True), *operands
