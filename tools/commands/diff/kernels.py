"""Pairs off the kernels and library calls of two compiles, and compares those that differ."""

import collections
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from hlo_lit._compile import outline
from hlo_lit._compile.journal import Recording
from hlo_lit._hlo import hlo_text
from hlo_lit._hlo.model import Instruction, Module

from ..._text import code_blocks, listings
from ..._text.compare import Block, Line, Name


class ListedKernel(NamedTuple):
    name: str  # That of the instruction which launches it.
    shape: str
    op_name: str
    place: str
    hlo: list[Block]
    code: list[Block]
    forms: tuple[Hashable, Hashable]  # Equal for the same HLO, and the same code, up to names.


class KernelPair(NamedTuple):
    old: ListedKernel | None
    new: ListedKernel | None
    times: int  # A model repeats its layers.


class KernelComparison(NamedTuple):
    code_stage: str  # Empty if only their HLO is compared.
    same: int
    pairs: list[KernelPair]


# What two kernels that differ may have in common, from the most telling to the least.
_LIKENESSES: tuple[Callable[[ListedKernel], Hashable], ...] = (
    lambda each: each.forms[0],
    lambda each: each.op_name and (each.op_name, each.shape),
    lambda each: each.op_name,
    lambda each: (each.name.partition(".")[0], each.shape),
)


def of(old: Recording, new: Recording, across_releases: bool) -> KernelComparison:
    stages = (each for each in ("ptx", "llvm") if each in old.outputs and each in new.outputs)
    stage = next(stages, "") if None not in (old.kernels, new.kernels) else ""
    before, after = (list(_kernels(each, stage, across_releases)) for each in (old, new))
    same = len(_pair_off(before, after, lambda each: each.forms))
    pairs: list[tuple[ListedKernel | None, ListedKernel | None]] = []
    for likeness in _LIKENESSES:
        pairs += _pair_off(before, after, likeness)
    pairs += [*((each, None) for each in before), *((None, each) for each in after)]
    alike = collections.defaultdict(list)
    for pair in pairs:
        alike[tuple(each and each.forms for each in pair)].append(pair)
    return KernelComparison(stage, same, [KernelPair(*e[0], len(e)) for e in alike.values()])


def _pair_off(
    old: list[ListedKernel], new: list[ListedKernel], likeness: Callable[[ListedKernel], Hashable]
) -> list[tuple[ListedKernel, ListedKernel]]:
    """It takes the pairs out of the two lists."""
    waiting = collections.defaultdict(list)
    for each in filter(likeness, reversed(new)):
        waiting[likeness(each)].append(each)
    pairs = [(each, others.pop()) for each in old if (others := waiting[likeness(each)])]
    taken = {id(each) for pair in pairs for each in pair}
    for side in (old, new):
        side[:] = (each for each in side if id(each) not in taken)
    return pairs


def _kernels(recording: Recording, stage: str, across_releases: bool) -> Iterator[ListedKernel]:
    text, names = recording.text(-1), recording.kernels or {}
    module, blocks = hlo_text.parse(text).live(), listings.hlo(text, across_releases)
    by_name = {each.name: each for each in blocks if each.name}
    lines = {e.names[0]: e for block in by_name.values() for e in block.lines if e.names}
    functions = code_blocks.by_function(stage, recording.outputs[stage]) if stage else {}
    launchers = {each.name for each in outline.kernels(module)} | names.keys()
    for each in module.unfused():
        if each.name in launchers or each.opcode == "custom-call":
            hlo = [_call(module, each, lines)]
            for block in hlo:
                called = (by_name.get(name) for line in block.lines[1:] for name in line.names)
                hlo += (e for e in called if e and all(e is not other for other in hlo))
            function = functions.get(names.get(each.name, ""))
            code = code_blocks.blocks(stage, function) if function else []
            origin = recording.origins.get(each.name, ["", ""])
            shape, forms = str(each.shape.without_layouts()), (_form(hlo), _form(code))
            yield ListedKernel(each.name, shape, origin[0], origin[1], hlo, code, forms)


def _call(module: Module, launcher: Instruction, lines: dict[Name, Line]) -> Block:
    """Its line, below the shapes of its operands."""
    scope = f"%{module.parent(launcher).name}"
    operands = {each.name: each.shape for each in module.operands(launcher)}
    given = [Line(("  %", f" = {e}"), ((scope, name),), "operand") for name, e in operands.items()]
    (first, *rest), names, _ = lines[scope, launcher.name]
    own = Line((first.replace("ROOT ", ""), *rest), names, "launch")
    return Block(None, "launch", [Line(("launch {",), (), ""), *given, own, Line(("}",), (), "}")])


def _form(blocks: Sequence[Block]) -> Hashable:
    numbers: dict[Name, int] = {}
    lines = [line for block in blocks for line in block.lines]
    uses = (numbers.setdefault(name, len(numbers)) for line in lines for name in line.names)
    return hash((*(each.parts for each in lines), *uses))
