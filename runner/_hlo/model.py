"""Modules, computations and instructions. `hlo_text` and `hlo_proto` make them.

Those from text can be edited and printed. Those from a proto are read-only, have no `attributes`,
and hold their `proto`, for what few opcodes have and for copying into new modules.
"""

import dataclasses
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from . import lexing
from .shapes import Shape
from .shardings import Sharding, parse_sharding

# Attributes whose values name computations, in the order in which XLA numbers those.
CALLS = (
    "to_apply",
    "calls",
    "body",
    "condition",
    "select",
    "scatter",
    "true_computation",
    "false_computation",
    "branch_computations",
    "called_computations",
)
CONTROL = "control-predecessors"
# Attributes that say where an instruction came from, and nothing of what it does.
PROVENANCE = ("metadata", "origin", "origin_recovery_table", "statistics", "debug_attributes")

ELIDED = "{...}"  # What XLA prints in place of a large constant's values.

_OF_DEVICES = ("num_partitions", "replica", "sharding", "allow_spmd_", "xla.sdy.")
_NAME = re.compile(r"[\w.-]+")


class Metadata(NamedTuple):
    """For showing to people. Nothing is decided by it but a scope that the user names."""

    op_name: str = ""
    source_file: str = ""
    source_line: int = 0
    stack_frame_id: int = 0


@dataclasses.dataclass
class Instruction:
    name: str  # Like every name here, without its "%". No other in the module has it.
    shape: Shape
    opcode: str
    operands: list[str] = dataclasses.field(default_factory=list)
    literal: str = ""  # What a parameter or a constant has in place of operands.
    attributes: dict[str, str] = dataclasses.field(default_factory=dict)  # Values as written.
    is_root: bool = False
    # As it was read, from "ROOT" or the name on.
    text: str = dataclasses.field(default="", compare=False, repr=False)
    proto: Any = dataclasses.field(default=None, compare=False, repr=False)

    def callees(self) -> list[str]:
        """A loop's body comes before its condition."""
        return [name for key in CALLS if key in self.attributes for name in self.names_in(key)]

    def names_in(self, attribute: str) -> list[str]:
        """The names in an attribute such as control-predecessors."""
        return _NAME.findall(self.attributes.get(attribute, ""))

    def renamed(self, value: Callable[[str], str], callee: Callable[[str], str]) -> "Instruction":
        """A copy with other names, which are asked for in the order in which they are printed."""
        name = value(self.name)
        # Without --stable-syntax, a tuple's element may be written as name#0.
        parts = (each.partition("#") for each in self.operands)
        operands = [value(source) + mark + index for source, mark, index in parts]
        attributes = dict(self.attributes)
        for key, text in attributes.items():
            if key in CALLS:
                attributes[key] = _NAME.sub(lambda found: callee(found[0]), text)
            elif key == CONTROL:
                attributes[key] = _NAME.sub(lambda found: value(found[0]), text)
        return dataclasses.replace(self, name=name, operands=operands, attributes=attributes)

    @property
    def parameter_number(self) -> int:
        return int(self.literal)

    @property
    def tuple_index(self) -> int:
        return int(self.attributes["index"])

    @property
    def fft_length(self) -> list[int]:
        return lexing.numbers(self.attributes["fft_length"])

    @property
    def dimensions(self) -> list[int]:
        return lexing.numbers(self.attributes.get("dimensions", ""))

    @property
    def target(self) -> str:
        """Of a custom call. Empty for any other instruction."""
        return lexing.unquoted(self.attributes.get("custom_call_target", ""))

    @property
    def sharding(self) -> Sharding | None:
        text = self.attributes.get("sharding")
        return parse_sharding(text) if text else None

    @property
    def frontend_attributes(self) -> dict[str, str]:
        return lexing.strings(self.attributes.get("frontend_attributes", ""))

    @property
    def metadata(self) -> Metadata:
        found = lexing.fields(self.attributes.get("metadata", ""))
        line, frame = (int(found.get(key, 0)) for key in ("source_line", "stack_frame_id"))
        return Metadata(found.get("op_name", ""), found.get("source_file", ""), line, frame)

    @property
    def backend_config(self) -> str:
        return lexing.unquoted(self.attributes.get("backend_config", ""))

    @property
    def config(self) -> dict[str, Any]:
        """Its backend_config, if that is JSON. A field that has its default may be left out."""
        try:
            config = json.loads(self.backend_config or "{}")
        except (ValueError, RecursionError):
            return {}
        return config if isinstance(config, dict) else {}

    def setting(self, name: str) -> int:
        """A whole number or a bool in a backend_config that is JSON or an MLIR dictionary. It is 0
        if it is left out."""
        stated = self.config or lexing.attributes(lexing.items(self.backend_config))
        value = str(stated.get(name, 0)).lower().partition(":")[0].strip()
        return int({"true": "1", "false": "0"}.get(value, value))

    def __str__(self) -> str:
        inside = self.literal or ", ".join(f"%{each}" for each in self.operands)
        head = f"%{self.name} = {self.shape} {self.opcode}({inside})"
        return _with_attributes(f"ROOT {head}" if self.is_root else head, self.attributes)


@dataclasses.dataclass
class Computation:
    name: str
    instructions: list[Instruction]  # Each after its operands.
    is_entry: bool = False
    trailer: str = ""  # What follows the closing brace, such as its execution thread.
    proto: Any = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def root(self) -> Instruction:
        roots = (each for each in reversed(self.instructions) if each.is_root)
        return next(roots, self.instructions[-1])

    def parameters(self) -> list[Instruction]:
        found = (each for each in self.instructions if each.opcode == "parameter")
        return sorted(found, key=lambda each: each.parameter_number)

    def __str__(self) -> str:
        body = "".join(f"  {each}\n" for each in self.instructions)
        text = f"%{self.name} {{\n{body}}}{self.trailer}\n"
        return f"ENTRY {text}" if self.is_entry else text


@dataclasses.dataclass
class Module:
    """It indexes itself when it is first asked about its graph, and the index does not follow
    edits. After one, ask `dataclasses.replace(module)`."""

    name: str
    attributes: dict[str, str]
    computations: list[Computation]  # Each after those that it calls.
    source_tables: str = ""  # FileNames, StackFrames and so on, to which metadata points.
    proto: Any = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def entry(self) -> Computation:
        entries = (each for each in reversed(self.computations) if each.is_entry)
        return next(entries, self.computations[-1])

    @property
    def frontend_attributes(self) -> dict[str, str]:
        return lexing.strings(self.attributes.get("frontend_attributes", ""))

    def instructions(self) -> Iterator[Instruction]:
        return (each for computation in self.computations for each in computation.instructions)

    def attribute_sets(self) -> list[dict[str, str]]:
        return [self.attributes, *(each.attributes for each in self.instructions())]

    def speaks_of_devices(self) -> bool:
        """Whether its text counts devices, names them or spreads an array over them."""
        keys = {key for attributes in self.attribute_sets() for key in attributes}
        keys.update(self.frontend_attributes)
        for each in self.instructions():
            keys.update((each.opcode, *each.frontend_attributes))
        return any(each.startswith(_OF_DEVICES) for each in keys)

    def unfused(self) -> Iterator[Instruction]:
        own = (each for each in self.computations if each.name not in self._fusions)
        return (each for computation in own for each in computation.instructions)

    def live(self) -> "Module":
        """Less the computations that the entry does not reach, which a pass may leave behind."""
        reached = {self.entry.name}
        for computation in (each for each in reversed(self.computations) if each.name in reached):
            reached.update(name for each in computation.instructions for name in each.callees())
        if len(reached) == len(self.computations):
            return self
        kept = [each for each in self.computations if each.name in reached]
        return dataclasses.replace(self, computations=kept)

    @functools.cached_property
    def named(self) -> dict[str, Instruction]:
        return {each.name: each for each in self.instructions()}

    @functools.cached_property
    def known(self) -> dict[tuple[str, str], Any]:
        """Room for what is slow to work out: by the question, and the name of an instruction."""
        return {}

    def operands(self, instruction: Instruction) -> list[Instruction]:
        return [self.named[each] for each in instruction.operands]

    def users(self, instruction: Instruction) -> list[Instruction]:
        return list(self._users.get(instruction.name, ()))

    def callees(self, instruction: Instruction) -> list[Computation]:
        return [self._computations[each] for each in instruction.callees()]

    def parent(self, instruction: Instruction) -> Computation:
        return self._parents[instruction.name]

    def fusion_around(self, instruction: Instruction) -> Instruction | None:
        return self._fusions.get(self.parent(instruction).name)

    @functools.cached_property
    def _computations(self) -> dict[str, Computation]:
        return {each.name: each for each in self.computations}

    @functools.cached_property
    def _parents(self) -> dict[str, Computation]:
        return {i.name: each for each in self.computations for i in each.instructions}

    @functools.cached_property
    def _fusions(self) -> dict[str, Instruction]:
        """By the name of the fused computation."""
        fusions = (each for each in self.instructions() if each.opcode == "fusion")
        return {callee: each for each in fusions for callee in each.callees()}

    @functools.cached_property
    def _users(self) -> dict[str, list[Instruction]]:
        users: dict[str, list[Instruction]] = {}
        for each in self.instructions():
            for operand in dict.fromkeys(each.operands):
                users.setdefault(operand, []).append(each)
        return users

    def __str__(self) -> str:
        header = _with_attributes(f"HloModule {self.name}", self.attributes) + "\n"
        tables = [self.source_tables + "\n"] if self.source_tables else []
        return "\n".join([header, *tables, *map(str, self.computations)])


def post_order(names: Iterable[str], needs: Callable[[str], list[str]]) -> list[str]:
    """These names and all that they need, each after what it needs."""
    done: dict[str, None] = {}
    entered = set()
    pending = list(names)[::-1]
    while pending:
        if (name := pending[-1]) in entered:
            done[pending.pop()] = None
        else:
            entered.add(name)
            pending += (each for each in reversed(needs(name)) if each not in entered)
    return list(done)


def _with_attributes(head: str, attributes: dict[str, str]) -> str:
    return ", ".join([head, *(f"{k}={v}" if v else k for k, v in attributes.items())])
