"""The part that each instruction has in a scope: 1, 0, or a range from one to the other.

Here alone metadata bears on a figure. XLA's passes drop it, and lend one instruction's to another,
so a label is believed only where it describes the instruction that bears it.
"""

import collections
import functools
import re
from collections.abc import Iterable, Iterator

from .._base import ranges
from .._base.errors import UsageError
from .._base.ranges import Figure
from .._hlo.model import Instruction, Metadata, Module
from .._request.request import Request
from . import labels, origins, totals
from .labels import UNNAMED
from .opcodes import CALLERS
from .vector_products import readers, views

_MIXED = "An instruction, such as a fusion, serves both the scope and the rest of the program."

_CONTROL = ("while", "conditional", "call")
_VIEWS = ("bitcast", "reshape", "tuple", "get-tuple-element", "parameter")
_NO_WORK = (*_VIEWS, "constant", "broadcast")
_PASS_ON = (*_VIEWS, "fusion", "copy", "copy-start", "copy-done")
_ON_THE_WAY_TO_A_SLICE = (*_PASS_ON, "transpose", "convert", "reduce")
_COMBINED = re.compile(r"(all-gather|all-reduce|reduce-scatter|collective-permute)(-start)?")
_MATMUL = re.compile(r"(\w+-)?dot|convolution|__cublas\$(gemm|lt).*|__(cudnn|onednn)\$(conv|mat).*")
# The name of a matmul's primitive, or of any that einsum emits.
_OF_A_MATMUL = re.compile(r"(\b|_)(dot|conv_general|matmul)(_\w+)?$|->[^/]*/\w+$")


class Membership:
    def __init__(self, program: Module, scope: str) -> None:
        self._program, self._labels = program, labels.reader(program, scope)
        if not any(self._labels.of(each) == 1 for each in program.instructions()):
            raise UsageError(
                f"nothing in the compiled {program.name} is in the scope '{scope}'"
                f"{self._labels.hint()}; name a jax.named_scope, or a function as in 'mlp()', that "
                "XLA has not optimized away, in a module that has its metadata"
            )
        self._callers: dict[str, list[Instruction]] = {}
        for each in program.instructions():
            for callee in each.callees():
                self._callers.setdefault(callee, []).append(each)
        self._own = functools.cache(self._own_of)
        self._stack = functools.cache(functools.partial(origins.stack, program))

    def of(self, instruction: Instruction) -> Figure:
        """With all the work that it holds, if it is a fusion or a call."""
        return _together(self._own(each.name) for each in self._workers(instruction))

    def _workers(self, instruction: Instruction) -> list[Instruction]:
        if instruction.opcode not in ("fusion", *CALLERS):
            return [instruction]
        inside = (e for each in self._program.callees(instruction) for e in each.instructions)
        found = [e for each in inside if each.opcode not in _NO_WORK for e in self._workers(each)]
        return found or [instruction]

    def _own_of(self, name: str) -> Figure:
        instruction = self._program.named[name]
        # All that runs in the scope's own loops and branches is the scope's.
        callers = self._callers.get(self._home(instruction), [])
        if callers and all(e.opcode in _CONTROL and self._own(e.name) == 1 for e in callers):
            return 1
        if self._is_borrowed(instruction) or self._is_merged(instruction):
            return UNNAMED
        own = [instruction]
        if totals.is_copy(self._program, instruction) and _primitive(instruction) != "transpose":
            # A copy that XLA adds may have its operand's label, and be for its reader's sake.
            own += (e for e in self._reached(instruction, _PASS_ON) if e.opcode not in _PASS_ON)
        return _together(map(self._labels.of, own))

    def _home(self, instruction: Instruction) -> str:
        """The computation that it runs in, past those that only wrap it."""
        while True:
            name = self._program.parent(instruction).name
            callers = self._callers.get(name, [])
            if len(callers) != 1 or callers[0].opcode in _CONTROL:
                return name
            instruction = callers[0]

    def _is_borrowed(self, instruction: Instruction) -> bool:
        label = instruction.metadata
        if _is_matmul(instruction) and not self._is_of_a_matmul(label):
            return True  # XLA folded a transpose into it, which may have been from anywhere.
        if instruction.opcode == "slice" and _OF_A_MATMUL.search(label.op_name):
            return True  # Each part of a merged matmul has the label of the first.
        if not (callers := self._callers.get(home := self._home(instruction))):
            return False
        if not all(label.op_name.startswith(each.metadata.op_name) for each in callers):
            return True
        # XLA keeps one of several equal loop bodies, and then copies it with its labels.
        homes = self._homes[label]
        return len(homes) > 1 and [e for e in homes if self._fits(label, e)] != [home]

    def _fits(self, label: Metadata, home: str) -> bool:
        stack = self._stack(label.stack_frame_id)
        return all(
            label.op_name.startswith(each.op_name) and outer == stack[len(stack) - len(outer) :]
            for each in (caller.metadata for caller in self._callers[home])
            for outer in [self._stack(each.stack_frame_id)]
        )

    @functools.cached_property
    def _homes(self) -> dict[Metadata, set[str]]:
        """Those that have each label, but for the entry."""
        found = collections.defaultdict(set)
        for each in self._program.instructions():
            if (home := self._home(each)) in self._callers:
                found[each.metadata].add(home)
        return found

    def _is_merged(self, instruction: Instruction) -> bool:
        """Whether it does the work of several matmuls or collectives, under one's label."""
        if _is_matmul(instruction):
            reached = self._reached(instruction, _ON_THE_WAY_TO_A_SLICE)
            slices = [_primitive(each) for each in reached if each.opcode == "slice"]
            if len(slices) > 1 and {*slices} - {"slice", "split"}:
                return True
        elif not _COMBINED.fullmatch(instruction.opcode) or labels.lists_several(instruction):
            return False
        elif len(instruction.operands) > 1:
            return True
        sources = ([*views(self._program, e)][-1] for e in self._program.operands(instruction)[:2])
        return any(e.opcode == "concatenate" and _primitive(e) != "concatenate" for e in sources)

    def _is_of_a_matmul(self, label: Metadata) -> bool:
        return (
            bool(_OF_A_MATMUL.search(label.op_name)) or label.stack_frame_id in self._matmul_sites
        )

    @functools.cached_property
    def _matmul_sites(self) -> set[int]:
        """The calls in Python that make matmuls, and so also the transposes of their gradients."""
        found = (each.metadata for each in self._program.instructions())
        return {each.stack_frame_id for each in found if _OF_A_MATMUL.search(each.op_name)} - {0}

    def _reached(self, value: Instruction, through: tuple[str, ...]) -> Iterator[Instruction]:
        pending, seen = [value], set()
        while pending:
            for each in (e for e in readers(self._program, pending.pop()) if e.name not in seen):
                seen.add(each.name)
                yield each
                if each.opcode in through:
                    pending.append(each)

    def outermost(self, loops: list[Instruction]) -> list[Instruction]:
        """Those of these that are surely the scope's, and in no other that may be."""
        candidates = {each.name for each in loops if self._own(each.name) != 0}

        def is_nested(instruction: Instruction) -> bool:
            callers = self._callers.get(self._program.parent(instruction).name, [])
            return any(each.name in candidates or is_nested(each) for each in callers)

        return [each for each in loops if self._own(each.name) == 1 and not is_nested(each)]


def trip_counts(program: Module, request: Request) -> totals.TripBound:
    """The most rounds of each loop whose length XLA does not know, if the user has said."""
    loops = (each for each in program.instructions() if each.opcode == "while")
    unknown = [each for each in loops if "known_trip_count" not in each.config]
    bounds: dict[str, int] = {}
    for scope, count in request.max_trip_counts:
        members = Membership(program, scope)
        if not (named := members.outermost(unknown)):
            doubts = dict.fromkeys(e for each in unknown for e in ranges.reasons(members.of(each)))
            raise UsageError(
                f"max_trip_counts: the scope '{scope}' has no loop of unknown length for certain; "
                f"drop it, or put the scope around the call of the loop. {' '.join(doubts)}".strip()
            )
        bounds |= {each.name: max(count, bounds.get(each.name, 0)) for each in named}
    return lambda loop: bounds.get(loop.name, request.max_trip_count)


def _together(parts: Iterable[Figure]) -> Figure:
    found = list(parts)
    return ranges.one_of(found, *([_MIXED] if 0 in found and 1 in found else []))


def _is_matmul(instruction: Instruction) -> bool:
    return bool(_MATMUL.fullmatch(instruction.target or instruction.opcode))


def _primitive(instruction: Instruction) -> str:
    return instruction.metadata.op_name.rpartition("/")[2]
