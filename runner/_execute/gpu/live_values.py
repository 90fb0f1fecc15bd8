"""Checks that no two live values share memory, with none of XLA's own analyses.

It follows the schedule, and keeps account of which value each part of memory holds. It takes each
loop twice and every branch, so it needs no arguments.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..._base.errors import CompileError
from ..._hlo.model import Computation, Instruction, Module
from ..._hlo.shapes import Index, tuple_of
from ..thunks import BufferSlice, ProgramFault, part_name, places
from ..wording import PASSES_ALONE

_FORWARDING = ("add-dependency", "bitcast", "domain", "opt-barrier", "async-update")
# The element of the result that is the operands, and the one that the matching "-done" gives.
_OPERANDS_AT = {"all-gather-start": 0, "collective-permute-start": 0, "copy-start": 1}
_RESULT_AT = {"all-reduce-done": (), "copy-done": (0,)}
_NOWHERE = BufferSlice(0, 0, 0)  # For an array with no elements.


class _LiveArray(NamedTuple):
    """One time that an instruction makes one array."""

    serial: int
    instruction: Instruction
    part: Index
    place: BufferSlice

    def __str__(self) -> str:
        return part_name(self.instruction.name, self.part)


_Parts = dict[Index, _LiveArray]  # The arrays of a value, less the empty ones.


class LiveValues:
    def __init__(self, module: Module, assignment: Any) -> None:
        self._module, self._places = module, places(assignment)
        self._allocations = assignment.buffer_allocations
        self._serials = itertools.count()
        # By allocation, and then by serial.
        self._held = collections.defaultdict[int, dict[int, _LiveArray]](dict)
        self._overwriters: dict[int, _LiveArray] = {}  # By serial.
        self._lasting: dict[str, _Parts] = {}  # The parameters and the constants.
        self._in_flight: dict[str, list[_LiveArray]] = {}  # By the start of an asynchronous pair.
        self.constants: dict[str, int] = {}
        self.assigned: dict[str, list[BufferSlice]] = {}
        self.unspecified = collections.defaultdict[str, list[BufferSlice]](list)

    def check(self) -> None:
        """Raises ProgramFault."""
        entry = self._module.entry
        result = self._call(entry, [self._once(each) for each in entry.parameters()])
        lasting = (each for parts in self._lasting.values() for each in parts.values())
        # A donated parameter is the program's to overwrite.
        kept = (e for e in lasting if not self._allocations[e.place.allocation].maybe_live_out)
        self._read([*result.values(), *kept], None)

    def _call(self, computation: Computation, arguments: Sequence[_Parts]) -> _Parts:
        by_id = {each.proto.id: each for each in computation.instructions}
        values: dict[str, _Parts] = {}
        for id_ in self._module.proto.schedule.sequences[computation.proto.id].instruction_ids:
            if (step := by_id[id_]).opcode == "parameter":
                values[step.name] = arguments[step.parameter_number]
            else:
                values[step.name] = self._step(step, [values[each] for each in step.operands])
        return values[computation.root.name]

    def _step(self, step: Instruction, operands: list[_Parts]) -> _Parts:
        callees = self._module.callees(step)
        match step.opcode:
            case "tuple":
                return _tuple(operands)
            case "get-tuple-element":
                return _element(operands[0], (step.tuple_index,))
            case "constant":
                made = self._once(step)
                if () in made:
                    self.constants[step.name] = made[()].place.allocation
                return made
            case "call":
                return self._call(callees[0], operands)
            case "while":
                return self._loop(step, operands[0])
            case "conditional":
                return self._branches(step, operands)
        if step.opcode in _FORWARDING:
            return operands[0]
        if step.opcode.endswith("-done"):
            self._read(self._in_flight.get(step.operands[0], ()), step)
            return _element(operands[0], _RESULT_AT.get(step.opcode, (1,)))
        read = list(_tuple(operands).values())
        self._read(read, step)
        if step.opcode == "async-start":
            made = _tuple([_tuple(operands), self._call(callees[0], operands)])
        else:
            made = self._define(step, read)
            shapes = [*(each.shape for each in self._module.operands(step)), step.shape]
            arrays = _tuple([*operands, made])
            self.assigned[step.name] = [
                arrays[at].place if at in arrays else _NOWHERE for at in tuple_of(shapes).arrays()
            ]
        if step.opcode.endswith("-start"):
            # What it overwrites itself, as an all-reduce in place does, is no longer needed.
            used = (*read, *made.values())
            self._in_flight[step.name] = [e for e in used if e.serial not in self._overwriters]
        return made

    def _loop(self, loop: Instruction, state: _Parts) -> _Parts:
        body, condition = self._module.callees(loop)
        self._read(state.values(), loop)
        for _ in range(2):
            self._read(self._call(condition, [state]).values(), loop)
            state = self._call(body, [state])
        self._read(self._call(condition, [state]).values(), loop)
        return state

    def _branches(self, step: Instruction, operands: list[_Parts]) -> _Parts:
        """A value is lost if any branch overwrites it."""
        self._read(_tuple(operands).values(), step)
        held, earlier, results = self._held, self._overwriters, []
        lost: dict[int, _LiveArray] = {}
        for branch, operand in zip(self._module.callees(step), operands[1:], strict=True):
            self._held = collections.defaultdict(dict, {at: dict(e) for at, e in held.items()})
            self._overwriters = dict(earlier)
            results.append(self._call(branch, [operand]))
            self._read(results[-1].values(), step)
            lost |= self._overwriters
        self._held, self._overwriters = held, lost
        merged = {}
        for index, first in results[0].items():
            merged[index] = first
            if any(each[index].serial != first.serial for each in results):
                merged[index] = self._hold(step, index, first.place)
        return merged

    def _once(self, step: Instruction) -> _Parts:
        if step.name not in self._lasting:
            self._lasting[step.name] = self._define(step, [])
        return self._lasting[step.name]

    def _define(self, step: Instruction, read: Sequence[_LiveArray]) -> _Parts:
        made: _Parts = {}
        for index, shape in step.shape.arrays().items():
            if not shape.element_count or index[:1] == (_OPERANDS_AT.get(step.opcode),):
                continue
            if not (place := self._places.get((step.proto.id, index))):
                raise CompileError(
                    f"we cannot follow the buffers through {step.name} ({step.opcode}), so there "
                    f"is no answer; {PASSES_ALONE}"
                )
            new = _LiveArray(-1, step, index, place)
            # Working in place takes the very same bytes.
            rivals = (*made.values(), *(each for each in read if each.place != place))
            for other in (each for each in rivals if each.place.overlaps(place)):
                raise _overlap(other, new, f"{step.name} uses both at once")
            made[index] = self._hold(step, index, place)
        return made

    def _hold(self, step: Instruction, index: Index, place: BufferSlice) -> _LiveArray:
        new, held = (
            _LiveArray(next(self._serials), step, index, place),
            self._held[place.allocation],
        )
        for old in [each for each in held.values() if each.place.overlaps(place)]:
            self._overwriters.setdefault(held.pop(old.serial).serial, new)
        held[new.serial] = new
        return new

    def _read(self, values: Iterable[_LiveArray], reader: Instruction | None) -> None:
        for each in values:
            if later := self._overwriters.get(each.serial):
                who = reader.name if reader else "the caller"
                raise _overlap(each, later, f"{who} needs the first after the second is written")
            if each.instruction.target == "AllocateBuffer":
                self.unspecified[reader.name if reader else ""].append(each.place)


def _overlap(first: _LiveArray, second: _LiveArray, why: str) -> ProgramFault:
    start = max(first.place.offset, second.place.offset)
    end = min(each.place.offset + each.place.size for each in (first, second))
    shared = BufferSlice(first.place.allocation, start, end - start)
    message = f"the live values {first} and {second} overlap in {shared}: {why}"
    return ProgramFault("overlap", message, second.instruction.name)


def _tuple(elements: Iterable[_Parts]) -> _Parts:
    return {(n, *at): each for n, parts in enumerate(elements) for at, each in parts.items()}


def _element(parts: _Parts, index: Index) -> _Parts:
    return {at[len(index) :]: each for at, each in parts.items() if at[: len(index)] == index}
