"""A copy of a module under edit. It supplies what a cut leaves missing, and tidies up."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from hlo_lit._hlo import editing, signature
from hlo_lit._hlo.model import CONTROL, Computation, Instruction, Module, post_order
from hlo_lit._hlo.shapes import Shape

T = TypeVar("T", bound=Hashable)

CALL_OPCODES = ("call", "fusion")  # Their computations may gain and lose parameters.
CONTROL_FLOW = (*CALL_OPCODES, "while", "conditional")

_PASSES_ON = ("opt-barrier", "copy", "add-dependency")
_ANY_TUPLE = {"tuple", "parameter", *CONTROL_FLOW, *_PASSES_ON}
_ZEROS = {"pred": "false", "c64": "(0, 0)", "c128": "(0, 0)", "f8e8m0fnu": "1"}


class Groups(Generic[T]):
    """Disjoint sets."""

    def __init__(self) -> None:
        self._parent: dict[T, T] = {}

    def find(self, item: T) -> T:
        while (parent := self._parent.get(item, item)) != item:
            self._parent[item] = self._parent.get(parent, parent)
            item = self._parent[item]
        return item

    def join(self, first: T, *others: T) -> None:
        for other in others:
            self._parent[self.find(other)] = self.find(first)


def is_operation(instruction: Instruction, named: dict[str, Instruction]) -> bool:
    """As opposed to a plain value, or the packing of values: all that a cut can add."""
    if instruction.opcode == "broadcast":
        return named[instruction.operands[0]].opcode != "constant"
    if instruction.opcode == "after-all":
        return bool(instruction.operands)
    return instruction.opcode not in ("parameter", "constant", "tuple", "get-tuple-element")


def applied_computations(module: Module) -> set[str]:
    """Reducers, comparators and their like."""
    callers = (each for each in module.instructions() if each.opcode not in CONTROL_FLOW)
    return {name for each in callers for name in each.callees()}


class Draft:
    """Instructions are known by name, so names must differ across the module."""

    def __init__(self, original: Module) -> None:
        self._original = original
        self.module = editing.copy(original)
        self.entry = self.module.entry
        self.computations = {each.name: each for each in self.module.computations}
        self.named = {each.name: each for each in self.module.instructions()}
        self.home = {i.name: c for c in self.module.computations for i in c.instructions}
        self.roots = {each.name: each.root for each in self.module.computations}
        self.parameters = {each.name: each.parameters() for each in self.module.computations}
        self.callers: dict[str, list[Instruction]] = collections.defaultdict(list)
        self.users: dict[str, list[Instruction]] = collections.defaultdict(list)
        for each in self.named.values():
            for callee in each.callees():
                self.callers[callee].append(each)
            for operand in each.operands:
                self.users[operand].append(each)
        self.applied = applied_computations(original)
        # What was dead from the start may be the fault, so it goes only when a step says so.
        self.dead = self.named.keys() - self.users.keys() - {r.name for r in self.roots.values()}
        self.replaced: dict[str, str] = {}
        self._numbers = itertools.count()

    def root(self, computation: Computation) -> Instruction:
        return self.roots[computation.name]

    def is_open(self, computation: Computation) -> bool:
        """Whether it may gain and lose parameters."""
        return all(each.opcode in CALL_OPCODES for each in self.callers[computation.name])

    def same_values(self, at: Instruction) -> Iterator[list[Instruction]]:
        """The groups of instructions that must have one shape, because of this instruction."""
        operands = [self.named[each] for each in at.operands]
        if at.opcode in _PASSES_ON:
            yield [at, operands[0]]
        elif at.opcode == "while":
            body, condition = at.callees()
            states = (*self.parameters[body], *self.parameters[condition])
            yield [at, *operands, self.roots[body], *states]
        elif at.opcode in CONTROL_FLOW:
            yield [at, *(self.roots[each] for each in at.callees())]
            parameters = [each for callee in at.callees() for each in self.parameters[callee]]
            passed = operands[1:] if at.opcode == "conditional" else operands
            yield from map(list, zip(passed, parameters, strict=False))

    @functools.cached_property
    def webs(self) -> dict[str, list[Instruction]]:
        """By member, the groups of tuples that can gain or lose an element together."""
        groups = Groups[str]()
        for each in self.named.values():
            for group in self.same_values(each):
                groups.join(*(member.name for member in group))
        webs = collections.defaultdict(list)
        for each in self.named.values():
            if each.shape.is_tuple:
                webs[groups.find(each.name)].append(each)
        return {
            member.name: web
            for web in webs.values()
            if all(map(self._takes_any_tuple, web))
            for member in web
        }

    def _takes_any_tuple(self, member: Instruction) -> bool:
        if self.home[member.name].name in self.applied:
            return False  # A reducer's signature is its caller's business.
        return member.opcode in _ANY_TUPLE and all(
            user is self.root(self.entry)
            if user.opcode == "tuple"
            else user.opcode in (*_ANY_TUPLE, "get-tuple-element")
            for user in self.users[member.name]
        )

    def add(
        self, computation: Computation, shape: Shape, opcode: str, *operands: str
    ) -> Instruction:
        names = (f"value.{number}" for number in self._numbers)
        name = next(each for each in names if each not in self.named)
        self.named[name] = Instruction(name, shape, opcode, list(operands))
        self.home[name] = computation
        computation.instructions.append(self.named[name])
        return self.named[name]

    def element(self, of: Instruction, index: int) -> Instruction:
        read = self.add(self.home[of.name], of.shape.elements[index], "get-tuple-element", of.name)
        read.attributes["index"] = str(index)
        return read

    def make_input(self, value: Instruction) -> Instruction:
        """Turn an instruction into a value that comes from outside, or else into zeros."""
        computation = self.home[value.name]
        parameters = self.parameters[computation.name]
        if self.is_open(computation):
            sharding = {key: text for key, text in value.attributes.items() if key == "sharding"}
            _become(value, "parameter", literal=str(len(parameters)), **sharding)
            parameters.append(value)
            for caller in self.callers[computation.name]:
                if caller.opcode in CALL_OPCODES:
                    caller.operands.append(self._input_beside(caller, value.shape))
        elif parameters and parameters[0].name in self.webs:
            index = self._widen(self.webs[parameters[0].name], value.shape, {})
            _become(value, "get-tuple-element", parameters[0].name, index=str(index))
        else:
            self.make_zeros(value)
        return value

    def make_zeros(self, value: Instruction) -> Instruction:
        computation, shape = self.home[value.name], value.shape

        def zeros(part: Shape) -> str:
            return self.make_zeros(self.add(computation, part, "constant")).name

        if shape.is_tuple:
            _become(value, "tuple", *map(zeros, shape.elements))
        elif shape.element_type == "token":
            _become(value, "after-all")
        elif shape.dimensions:
            _become(value, "broadcast", zeros(Shape(shape.element_type)), dimensions="{}")
        else:
            _become(value, "constant", literal=_ZEROS.get(shape.element_type, "0"))
        return value

    def make_output(self, value: Instruction) -> None:
        """Keep a value alive by returning it from the module, where its callers allow that."""
        computation = self.home[value.name]
        root, callers = self.root(computation), self.callers[computation.name]
        if computation is self.entry:
            if root.opcode != "tuple" or self.users[root.name]:
                root = self.add(computation, Shape("tuple"), "tuple", root.name)
                self.roots[computation.name] = root
            root.operands.append(value.name)
        elif root.opcode == "tuple" and root.name in self.webs and callers:
            web = self.webs[root.name]
            if callers[0].opcode in CONTROL_FLOW and any(each is callers[0] for each in web):
                index = self._widen(web, value.shape, {root.name: value.name})
                self.make_output(self.element(callers[0], index))

    def _input_beside(self, neighbour: Instruction, shape: Shape) -> str:
        return self.make_input(self.add(self.home[neighbour.name], shape, "parameter")).name

    def _widen(self, web: list[Instruction], shape: Shape, values: dict[str, str]) -> int:
        """Add an element to each tuple, and give its index. `values` has it for some of them."""
        index = len(web[0].shape.elements)
        for member in web:
            set_elements(member, [*member.shape.elements, shape])
        inputs = {self.home[each.name].name: each for each in web if each.opcode == "parameter"}
        for member in (each for each in web if each.opcode == "tuple"):
            if member.name in values:
                value = values[member.name]
            elif source := inputs.get(self.home[member.name].name):
                value = self.element(source, index).name
            else:
                value = self._input_beside(member, shape)
            member.operands.insert(index, value)
        return index

    def finish(self) -> Module:
        """The module without what has become dead, and with a header that fits it."""
        for computation in self.module.computations:
            self._tidy(computation)
        root = self.root(self.entry)
        if root.opcode == "tuple":
            set_elements(root, [self.named[each].shape for each in root.operands])
        editing.set_entry(self.module, self.entry)
        if not any(each.metadata.stack_frame_id for each in self.module.instructions()):
            self.module.source_tables = ""
        return self.fitted()

    def fitted(self) -> Module:
        """The module as it stands, with a header that fits it."""
        module = dataclasses.replace(self.module, attributes=dict(self.module.attributes))
        signature.refit(self._original, module)
        return module

    def _resolve(self, name: str) -> str:
        while name in self.replaced:
            name = self.replaced[name]
        return name

    def _tidy(self, computation: Computation) -> None:
        for each in computation.instructions:
            each.operands = list(map(self._resolve, each.operands))
        root = self.roots[computation.name] = self.named[self._resolve(self.root(computation).name)]
        parameters = self.parameters[computation.name]
        fixed = [] if self.is_open(computation) else [each.name for each in parameters]
        dead = (each.name for each in computation.instructions if each.name in self.dead)
        live = set(self._in_order([root.name, *fixed, *map(self._resolve, dead)]))
        # The order is a scheduled module's schedule, so it changes no more than it must.
        order = self._in_order(each.name for each in computation.instructions if each.name in live)
        computation.instructions = [self.named[each] for each in order]
        for each in computation.instructions:
            each.is_root = each is root
            if earlier := [f"%{name}" for name in each.names_in(CONTROL) if name in live]:
                each.attributes[CONTROL] = f"{{{', '.join(earlier)}}}"
            else:
                each.attributes.pop(CONTROL, None)
        kept = [number for number, each in enumerate(parameters) if each.name in live]
        for number, old in enumerate(kept):
            parameters[old].literal = str(number)
        for caller in self.callers[computation.name]:
            if caller.opcode in CALL_OPCODES and computation.name in caller.callees():
                caller.operands = [each for at, each in enumerate(caller.operands) if at in kept]

    def _in_order(self, names: Iterable[str]) -> list[str]:
        """These and all that they use, each after its operands."""
        return post_order(names, lambda name: self.named[name].operands)


def set_elements(member: Instruction, elements: list[Shape]) -> None:
    if len(elements) != len(member.shape.elements):
        member.attributes.pop("sharding", None)  # It has an entry for each element.
    member.shape = member.shape._replace(elements=tuple(elements))


def _become(
    value: Instruction, opcode: str, *operands: str, literal: str = "", **attributes: str
) -> None:
    value.opcode, value.operands, value.literal = opcode, list(operands), literal
    value.attributes = attributes
