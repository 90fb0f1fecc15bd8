"""Finds the instructions to which a pass gave another name, and did nothing else.

XLA renumbers ids between passes, so an instruction is known by what it computes, and where.
"""

import collections
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

from .program import Program

_NOT_COMPARED = ("name", "id", "operand_ids", "control_predecessor_ids", "metadata")


def between(before: Program, after: Program) -> dict[str, str]:
    """The old name of each, by its new name."""
    kept = before.computations.keys() & after.computations.keys()
    old, new = ({e.name for e in each.instructions.values()} for each in (before, after))
    if old <= new or new <= old:
        return {}
    gone = collections.defaultdict(list)
    for parent, each in _others(before, kept, new):
        gone[parent, _identity(before, each, {})].append(each.name)
    found: dict[str, str] = {}
    for parent, each in _others(after, kept, old):
        if names := gone.get((parent, _identity(after, each, found))):
            found[each.name] = names.pop(0)
    return found


def _others(
    program: Program, computations: Collection[int], names: Collection[str]
) -> Iterator[tuple[int, Any]]:
    """The instructions of these computations that have none of these names, operands first."""
    for id_ in sorted(computations):
        instructions = program.computations[id_].instructions
        yield from ((id_, each) for each in instructions if each.name not in names)


def _identity(program: Program, instruction: Any, old_names: Mapping[str, str]) -> Hashable:
    rest = type(instruction)()
    rest.CopyFrom(instruction)
    for field in _NOT_COMPARED:
        rest.ClearField(field)
    operands = (old_names.get(each.name, each.name) for each in program.operands(instruction))
    return rest.SerializeToString(deterministic=True), *operands
