"""What the header of a module's text says of its arguments and results."""

import contextlib
import re
from collections.abc import Iterable, Iterator

from .lexing import listed, numbers
from .model import Computation, Instruction, Module
from .shapes import Index, Shape, parse_shape, tuple_of

_LAYOUT, _ALIASES, _DONORS = "entry_computation_layout", "input_output_alias", "buffer_donor"
_PER_ARRAY = "allow_spmd_sharding_propagation_to_"
_ALIAS = re.compile(r"\{([\d, ]*)\}: \((\d+), \{([\d, ]*)\}([^)]*)\)")
_DONOR = re.compile(r"\((\d+), (\{[\d, ]*\})\)")


def layouts(module: Module) -> tuple[Shape, ...]:
    """The tuple of its arguments, and its result. Nothing, if the header does not state them."""
    text = module.attributes.get(_LAYOUT)
    return tuple(map(parse_shape, text[1:-1].split("->"))) if text else ()


def set_layouts(module: Module, arguments: Iterable[Shape], result: Shape) -> None:
    module.attributes[_LAYOUT] = f"{{{tuple_of(arguments)}->{result}}}"


def set_aliases(module: Module, aliases: dict[Index, Index]) -> None:
    """Parts of the result take the buffers of arguments, whose indices start with their number."""
    entries = (
        f"{listed(to)}: ({at[0]}, {listed(at[1:])}, may-alias)" for to, at in aliases.items()
    )
    _set_list(module, _ALIASES, entries)


def reuses_arguments(module: Module) -> bool:
    return _ALIASES in module.attributes or _DONORS in module.attributes


def set_donors(module: Module, arguments: Iterable[Index]) -> None:
    _set_list(module, _DONORS, (f"({at[0]}, {listed(at[1:])})" for at in arguments))


def forget(module: Module) -> None:
    for key in list(module.attributes):
        if key.startswith((_LAYOUT, _ALIASES, _DONORS, _PER_ARRAY)):
            del module.attributes[key]


def refit(old: Module, new: Module) -> None:
    """A parameter or a result keeps its layout and its donation as long as it keeps its name."""
    header = new.attributes
    before, after = old.entry.parameters(), new.entry.parameters()
    places = {each.name: number for number, each in enumerate(after)}
    moved = {at: places[each.name] for at, each in enumerate(before) if each.name in places}
    if stated := layouts(new):
        set_layouts(new, *_moved_layouts(old.entry, new.entry, *stated))
    _set_list(new, _ALIASES, dict(_moved_aliases(new, old.entry.root, moved)).values())
    donors = ((int(number), at) for number, at in _DONOR.findall(header.get(_DONORS, "")))
    _set_list(new, _DONORS, (f"({moved[n]}, {at})" for n, at in donors if n in moved))
    if not len(moved) == len(before) == len(after) or old.entry.root.shape != new.entry.root.shape:
        for key in (each for each in header if each.startswith(_PER_ARRAY)):
            header[key] = "{true}" if "true" in header[key] else "{false}"  # One stands for all.


def _set_list(module: Module, key: str, entries: Iterable[str]) -> None:
    if text := ", ".join(entries):
        module.attributes[key] = f"{{ {text} }}"
    else:
        module.attributes.pop(key, None)


def _moved_layouts(
    old: Computation, new: Computation, arguments: Shape, result: Shape
) -> tuple[list[Shape], Shape]:
    stated = dict(zip((each.name for each in old.parameters()), arguments.elements, strict=False))
    taken = [each.shape.laid_out_as(stated.get(each.name)) for each in new.parameters()]
    if old.root.opcode == "tuple":
        results = dict(zip(old.root.operands, result.elements, strict=False))
    else:
        results = {old.root.name: result}
    if new.root.opcode != "tuple":
        return taken, new.root.shape.laid_out_as(results.get(new.root.name))
    pairs = zip(new.root.shape.elements, new.root.operands, strict=True)
    return taken, tuple_of(shape.laid_out_as(results.get(name)) for shape, name in pairs)


def _moved_aliases(
    module: Module, old: Instruction, moved: dict[int, int]
) -> Iterator[tuple[Index, str]]:
    new, inputs = module.entry.root, module.entry.parameters()
    for output, number, within, kind in _ALIAS.findall(module.attributes.get(_ALIASES, "")):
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
            parameter = moved[int(number)]
            given = inputs[parameter].shape.at(tuple(numbers(within)))
            if new.shape.at(tuple(index)).without_layouts() == given.without_layouts():
                yield tuple(index), f"{listed(index)}: ({parameter}, {{{within}}}{kind})"
