"""Keeps what a module's header says of its arguments and results true as they change."""

import contextlib
import re
from collections.abc import Iterator

from hlo_lit._hlo.lexing import numbers
from hlo_lit._hlo.model import Computation, Instruction, Module
from hlo_lit._hlo.shapes import Shape, parse_shape

_LAYOUT, _ALIASES, _DONORS = "entry_computation_layout", "input_output_alias", "buffer_donor"
_PER_ARRAY = "allow_spmd_sharding_propagation_to_"
_ALIAS = re.compile(r"\{([\d, ]*)\}: \((\d+), \{([\d, ]*)\}([^)]*)\)")
_DONOR = re.compile(r"\((\d+), (\{[\d, ]*\})\)")


def refit(old: Module, new: Module) -> None:
    """A parameter or a result keeps its layout and its donation as long as it keeps its name."""
    header = new.attributes
    before, after = old.entry.parameters(), new.entry.parameters()
    places = {each.name: number for number, each in enumerate(after)}
    moved = {str(at): places[each.name] for at, each in enumerate(before) if each.name in places}
    if _LAYOUT in header:
        header[_LAYOUT] = _layouts(header[_LAYOUT], old.entry, new.entry)
    if _ALIASES in header:
        aliases = _aliases(header[_ALIASES], old.entry.root, new.entry.root, moved, after)
        header[_ALIASES] = f"{{ {', '.join(dict(aliases).values())} }}"
    if _DONORS in header:
        donors = (f"({moved[n]}, {at})" for n, at in _DONOR.findall(header[_DONORS]) if n in moved)
        header[_DONORS] = f"{{ {', '.join(donors)} }}"
    same = len(moved) == len(before) == len(after) and old.entry.root.shape == new.entry.root.shape
    for key, value in list(header.items()):
        if value == "{  }":
            del header[key]
        elif key.startswith(_PER_ARRAY) and not same:
            header[key] = "{true}" if "true" in value else "{false}"  # One stands for all.


def _layouts(text: str, old: Computation, new: Computation) -> str:
    arguments, result = map(parse_shape, text[1:-1].split("->"))
    stated = dict(zip((each.name for each in old.parameters()), arguments.elements, strict=False))
    if old.root.opcode == "tuple":
        results = dict(zip(old.root.operands, result.elements, strict=False))
    else:
        results = {old.root.name: result}
    taken = tuple(_laid_out(each.shape, stated.get(each.name)) for each in new.parameters())
    given = _laid_out(new.root.shape, results.get(new.root.name))
    if new.root.opcode == "tuple":
        pairs = zip(new.root.shape.elements, map(results.get, new.root.operands), strict=True)
        given = Shape("tuple", elements=tuple(_laid_out(*pair) for pair in pairs))
    return f"{{{Shape('tuple', elements=taken)}->{given}}}"


def _laid_out(shape: Shape, like: Shape | None) -> Shape:
    if not like or len(like.dimensions) != len(shape.dimensions):
        return shape
    if len(like.elements) != len(shape.elements):
        return shape
    elements = tuple(map(_laid_out, shape.elements, like.elements))
    return shape._replace(layout=like.layout, elements=elements)


def _aliases(
    text: str, old: Instruction, new: Instruction, moved: dict[str, int], inputs: list[Instruction]
) -> Iterator[tuple[str, str]]:
    for output, number, within, kind in _ALIAS.findall(text):
        index = numbers(output)
        if old.opcode == "tuple" and index:
            name = old.operands[index[0]]
            if new.opcode == "tuple" and name in new.operands:
                index[0] = new.operands.index(name)
            elif new.name == name:
                del index[0]
            elif len(new.operands) != len(old.operands):
                continue
        elif new.opcode == "tuple" and old.name in new.operands:
            index.insert(0, new.operands.index(old.name))
        with contextlib.suppress(KeyError, IndexError):
            if _part(new.shape, index) == _part(inputs[moved[number]].shape, numbers(within)):
                place = f"{{{','.join(map(str, index))}}}"
                yield place, f"{place}: ({moved[number]}, {{{within}}}{kind})"


def _part(shape: Shape, index: list[int]) -> Shape:
    for position in index:
        shape = shape.elements[position]
    return shape.without_layouts()
