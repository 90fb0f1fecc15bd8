"""Edits to a module that was read from text."""

import dataclasses
import math
import re
from collections.abc import Sequence

from .lexing import items, listed, numbers
from .model import PROVENANCE, Computation, Instruction, Module
from .shapes import Shape, parse_shape

OPERAND_LAYOUTS = "operand_layout_constraints"

_STRING = re.compile(r'"(?:\\.|[^"\\])*+"' + r"|'[^'\n]*'")


def copy(module: Module) -> Module:
    def copied(each: Instruction) -> Instruction:
        operands, attributes = list(each.operands), dict(each.attributes)
        return dataclasses.replace(each, operands=operands, attributes=attributes)

    computations = [
        dataclasses.replace(each, instructions=list(map(copied, each.instructions)))
        for each in module.computations
    ]
    return Module(module.name, dict(module.attributes), computations, module.source_tables)


def set_entry(module: Module, entry: Computation) -> None:
    """The computations that it does not need go."""
    called = {entry.name}
    for computation in reversed(module.computations):
        computation.is_entry = computation is entry
        if computation.name in called:
            called.update(name for each in computation.instructions for name in each.callees())
    module.computations = [each for each in module.computations if each.name in called]


def drop_provenance(module: Module) -> None:
    module.source_tables = ""
    for attributes in module.attribute_sets():
        for key in (*PROVENANCE, "original_value"):
            attributes.pop(key, None)


def strings(module: Module) -> list[str]:
    """Each one that it has, once, with its quotes."""
    texts = [each for attributes in module.attribute_sets() for each in attributes.values()]
    texts += (each.trailer for each in module.computations)
    return list(dict.fromkeys(string for text in texts for string in _STRING.findall(text)))


def replace_strings(module: Module, new: dict[str, str]) -> None:
    def replaced(text: str) -> str:
        return _STRING.sub(lambda found: new.get(found[0], found[0]), text)

    for attributes in module.attribute_sets():
        attributes.update({key: replaced(value) for key, value in attributes.items()})
    for computation in module.computations:
        computation.trailer = replaced(computation.trailer)


def escape(module: Module, words: re.Pattern[str]) -> None:
    """Write the last character of each such word as an escape. To XLA nothing changes."""

    def escaped(key: str, value: str) -> str:
        if key == "backend_config" and value.startswith("{") and words.search(value):
            value = '"' + re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", r"\n") + '"'
        return words.sub(lambda found: f"{found[0][:-1]}\\{ord(found[0][-1]):03o}", value)

    for attributes in module.attribute_sets():
        attributes.update({key: escaped(key, value) for key, value in attributes.items()})
    module.source_tables = escaped("", module.source_tables)


def restate_sizes(each: Instruction, old: Instruction, operands: Sequence[Shape]) -> None:
    """Mend what spells out a size, now that it and its operands have other sizes than `old` had."""
    attributes = each.attributes
    if each.opcode == "constant" and each.shape != old.shape:
        each.literal = _truncated(old.literal, each.shape.sizes)
    elif each.opcode == "slice":
        attributes["slice"] = _slice(old.attributes["slice"], operands[0], each.shape)
    elif each.opcode == "dynamic-slice":
        attributes["dynamic_slice_sizes"] = listed(each.shape.sizes)
    elif each.opcode == "convolution" and "window" in attributes:
        labels = re.split("[_-]", attributes["dim_labels"])[1]
        spatial = (operands[1].sizes[labels.index(str(at))] for at in range(len(labels) - 2))
        size = f"size={'x'.join(map(str, spatial))}"
        attributes["window"] = re.sub(r"size=[\dx]+", size, attributes["window"])
    elif OPERAND_LAYOUTS in attributes:
        stated = parse_shape(f"({attributes[OPERAND_LAYOUTS][1:-1]})").elements
        shapes = map(Shape.laid_out_as, operands, stated)
        attributes[OPERAND_LAYOUTS] = f"{{{', '.join(map(str, shapes))}}}"
    elif each.opcode == "gather":
        taken = numbers(old.attributes["slice_sizes"])
        attributes["slice_sizes"] = listed(map(min, taken, operands[0].sizes))


def _slice(text: str, source: Shape, result: Shape) -> str:
    """The ranges that give this result, each starting as near as it can to where it did."""
    ranges = []
    olds = map(numbers, items(text))
    sizes = source.sizes, result.sizes
    for (start, _, *stride), available, wanted in zip(olds, *sizes, strict=False):
        span = max(0, (wanted - 1) * math.prod(stride) + 1)
        start = max(0, min(start, available - span))
        ranges.append(":".join(map(str, (start, min(available, start + span), *stride))))
    return f"{{{', '.join(f'[{each}]' for each in ranges)}}}"


def _truncated(literal: str, sizes: Sequence[int]) -> str:
    """The leading corner of an array constant."""
    stack: list[list[str]] = [[]]
    for token in re.findall(r"[{}]|\([^()]*\)|[^\s{},]+", re.sub(r"/\*.*?\*/", "", literal)):
        if token == "{":
            stack.append([])
        elif token == "}" and 1 < len(stack) <= len(sizes) + 1:
            items = stack.pop()
            stack[-1].append(f"{{{', '.join(items[: sizes[len(stack) - 1]])}}}")
        else:
            stack[-1].append(token)
    return "".join(stack[0])
