"""Follows the instructions of a module through its passes: their names, and their lines of Python.

XLA renumbers ids between passes, so an instruction is known by what it computes.
"""

import collections
import copy
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence

from .._hlo.model import Computation, Instruction, Metadata, Module
from .._request.request import Request
from ..native.xla.module import HloModule
from . import origins
from .origins import Origin
from .session import Session
from .totals import moved_by
from .trace import Trace

_NOT_COMPARED = ("name", "id", "operand_ids", "control_predecessor_ids", "metadata")
# A pass that wraps an instruction or makes it asynchronous may change these too.
_OF_THE_FORM = (
    "opcode",
    "shape",
    "called_computation_ids",
    "backend_config",
    "frontend_attributes",
)
_WRAPPERS = ("fusion", "call", "async-start")
_PLUMBING = ("parameter", "tuple", "get-tuple-element", "fusion", "call")


class Lineage:
    def __init__(self) -> None:
        self._program: Module | None = None
        self._before: Module | None = None
        self._earlier: dict[str, str] = {}
        self.origins: dict[str, Origin] = {}

    def follow(self, program: Module) -> dict[str, str]:
        """The old name of each instruction that was renamed, wrapped or unwrapped, by its new."""
        before, self._before, self._program = self._program, self._program, program
        if before and not program.named.keys() <= before.named.keys():
            self._earlier = _moved(before, program) | _renamed(before, program)
        else:
            self._earlier = {}
        return self._earlier

    def places(self, names: Sequence[str]) -> list[str]:
        """FILE:LINE or nothing for each of these, which must be all that have changed.

        Many passes drop metadata, so what has none keeps the line of what it took the place of.
        """
        program, found = self._program, dict[str, Origin]()
        assert program
        changed = set(names)
        own = [each for each in program.instructions() if each.name in changed]
        stated: dict[Metadata, Origin] = {}
        for each in reversed(own):
            if (metadata := each.metadata) not in stated:
                stated[metadata] = origins.stated(program, each)
            origin = stated[metadata]
            found[each.name] = origin if origin.place else self._inherited(each, found)
        self.origins |= found
        places = {}
        for each in own:
            told = (self._origin(e.name).place for e in origins.speakers(program, each))
            places[each.name] = next(filter(None, told), "")
        return [places.get(each, "") for each in names]

    def _origin(self, name: str) -> Origin:
        return self.origins.get(name, Origin())

    def _inherited(self, new: Instruction, found: Mapping[str, Origin]) -> Origin:
        """`found` has the origins of its users."""
        before, program = self._before, self._program
        if not (before and program):
            return Origin()
        if (name := self._earlier.get(new.name, new.name)) in before.named:
            return self._origin(name)
        if new.opcode in ("parameter", "fusion"):
            return Origin()
        replaced = []
        for user in program.users(new):
            if not (was := before.named.get(self._earlier.get(user.name, user.name))):
                replaced.append(found.get(user.name, Origin()))
            elif len(was.operands) == len(user.operands):
                old = was.operands[user.operands.index(new.name)]
                replaced.append(Origin() if old in program.named else self._origin(old))
        return replaced[0] if len({each.place for each in replaced}) == 1 else Origin()


class LineageTrace(Trace):
    """Follows the lines of Python through a compile that is not recorded."""

    def __init__(self, request: Request, session: Session, module: HloModule) -> None:
        super().__init__(request, keep=session.worker.keep)
        self._lineage, self._schemas, self._module = Lineage(), session.schemas, module
        self._look(self._schemas.model(module.serialize()))
        self.has_lines = any(each.place for each in self._lineage.origins.values())

    def observe(self, name: str, number: int, module: HloModule, run: Callable[[], bool]) -> bool:
        changed = super().observe(name, number, module, run)
        # XLA compiles some computations apart, as modules of their own.
        if changed and module.is_same(self._module):
            self._look(self._schemas.model(module.serialize()))
        return changed

    def bequeath(self, compiled: Module) -> None:
        self._look(compiled)
        origins.bequeath(compiled, self._lineage.origins)

    def _look(self, program: Module) -> None:
        self._lineage.follow(program)
        self._lineage.places([*program.named])


def _renamed(before: Module, after: Module) -> dict[str, str]:
    """Those to which a pass gave another name, and did nothing else."""
    gone = collections.defaultdict(list)
    for parent, each in _others(before, after.named):
        gone[parent, _fields(each, _NOT_COMPARED), *each.operands].append(each.name)
    found: dict[str, str] = {}
    for parent, each in _others(after, before.named) if gone else ():
        operands = (found.get(name, name) for name in each.operands)
        if names := gone.get((parent, _fields(each, _NOT_COMPARED), *operands)):
            found[each.name] = names.pop(0)
    return found


def _others(program: Module, names: Collection[str]) -> Iterator[tuple[int, Instruction]]:
    """The instructions that have none of these names, operands first, by their computation's id."""
    for computation in program.computations:
        id_ = computation.proto.id
        yield from ((id_, each) for each in computation.instructions if each.name not in names)


def _moved(before: Module, after: Module) -> dict[str, str]:
    """Those that were copied into a fusion, a call or an asynchronous form, or out of one."""
    wrapped = _wrapped(before), _wrapped(after)
    if wrapped[0] == wrapped[1]:
        return {}
    sources = collections.defaultdict(list)
    for value, each in _Values(before).found:
        if each.opcode not in _PLUMBING and not each.opcode.startswith("async-"):
            sources[value].append(each)
    found = {}
    for value, new in _Values(after).found:
        if new.name in before.named or new.opcode in _PLUMBING:
            continue
        if olds := [e for e in sources[value] if e.name in wrapped[0] or new.name in wrapped[1]]:
            # Several compute one value until XLA merges them.
            old = max(olds, key=lambda e: (e.metadata == new.metadata, e.name not in after.named))
            found[new.name] = old.name
    return found


def _wrapped(program: Module) -> set[str]:
    live = program.live()
    callers = (each for each in live.instructions() if each.opcode in _WRAPPERS)
    inside = (e for each in callers for e in live.callees(each)[0].instructions)
    halves = (each for each in live.instructions() if each.opcode.endswith(("-start", "-done")))
    return {each.name for each in (*inside, *halves)}


class _Values:
    """Gives one value to instructions that compute the same, whatever is wrapped around them."""

    def __init__(self, program: Module) -> None:
        self._program = program
        self.found: list[tuple[Hashable, Instruction]] = []
        self._enter(program.entry, "entry")

    def _enter(self, computation: Computation, context: Hashable) -> None:
        numbers = range(len(computation.parameters()))
        self._walk(computation, [hash((context, each)) for each in numbers])

    def _walk(self, computation: Computation, arguments: Sequence[Hashable]) -> Hashable:
        values: dict[str, Hashable] = {}
        for each in computation.instructions:
            operands = tuple(values[name] for name in each.operands)
            values[each.name] = self._value(each, operands, arguments)
            self.found.append((values[each.name], each))
        return values[computation.root.name]

    def _value(
        self, each: Instruction, operands: tuple[Hashable, ...], arguments: Sequence[Hashable]
    ) -> Hashable:
        callees = self._program.callees(each)
        if each.opcode == "parameter":
            number = each.parameter_number
            # An asynchronous call may be given some of its operands later.
            return arguments[number] if number < len(arguments) else each.name
        if each.opcode.endswith("-done") or each.opcode == "async-update":
            return operands[0]
        if each.opcode in _WRAPPERS:
            return self._walk(callees[0], operands)
        if each.opcode == "tuple":
            return operands
        if each.opcode == "get-tuple-element" and isinstance(operands[0], tuple):
            element: Hashable = operands[0][each.tuple_index]
            return element
        # Only the result tells two broadcasts, reshapes or conversions of one operand apart.
        shape = moved_by(each)
        fields = _fields(each, (*_NOT_COMPARED, *_OF_THE_FORM))
        value = hash((each.opcode.removesuffix("-start"), shape, fields, operands))
        for number, callee in enumerate(callees):
            self._enter(callee, (value, number))
        return value


def _fields(instruction: Instruction, left_out: Sequence[str]) -> bytes:
    rest = copy.deepcopy(instruction.proto)
    for field in left_out:
        rest.ClearField(field)
    return bytes(rest.SerializeToString(deterministic=True))
