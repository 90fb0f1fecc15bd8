"""Renaming, and what else it takes to make a module anonymous."""

import itertools
import re
from collections.abc import Callable, Sequence

from hlo_lit._hlo.model import CALLS, CONTROL, PROVENANCE, Computation, Instruction, Module

from .draft import Draft
from .steps import ReductionStep

_STRING = re.compile(r'"(?:\\.|[^"\\])*+"' + r"|'[^'\n]*'")
_NEUTRAL = re.compile(r".(s\d+)?.")


def make_unique(module: Module) -> None:
    """HLO text lets two computations use the same name for an instruction."""
    taken = {each.name for each in module.instructions()}
    seen = set()

    def unique(instruction: Instruction) -> str:
        name = instruction.name
        if name in seen:
            name = next(n for i in itertools.count(1) if (n := f"{name}.{i}") not in taken)
        seen.add(name)
        taken.add(name)
        return name

    for computation in module.computations:
        _rename(computation, unique, {})


def anonymized(original: Module) -> Module:
    module = Draft(original).module
    # hlo-opt gives a module that JAX made the same defaults as JAX does.
    module.name = "jit_m" if re.match("(jit|pmap)_", module.name) else "m"
    module.source_tables = ""
    callees = {each.name: f"c{number}" for number, each in enumerate(module.computations)}
    callees[module.entry.name] = "main"
    numbers = itertools.count()
    for computation in module.computations:
        computation.name = callees[computation.name]
        _rename(computation, lambda _: f"v{next(numbers)}", callees)
    for attributes in _attribute_sets(module):
        for key in (*PROVENANCE, "original_value"):
            attributes.pop(key, None)
    return module


def free_text(module: Module) -> list[str]:
    """What may still tell where an anonymous module is from."""
    found = _strings(module)
    for attributes in _attribute_sets(module):
        frontend = _STRING.sub("", attributes.get("frontend_attributes", ""))
        found += re.findall(r"[{,]([\w.-]+)=", frontend)
    return list(dict.fromkeys(found))


def _strings(module: Module) -> list[str]:
    texts = [each for attributes in _attribute_sets(module) for each in attributes.values()]
    texts += (each.trailer for each in module.computations)
    found = (string for text in texts for string in _STRING.findall(text))
    return [each for each in dict.fromkeys(found) if not _NEUTRAL.fullmatch(each)]


def _replace_strings(draft: Draft, strings: Sequence[str]) -> None:
    text = str(draft.module)
    unused = (f"s{n}" for n in itertools.count() if not re.search(rf"[\"']s{n}[\"']", text))
    new = {each: f"{each[0]}{next(unused)}{each[0]}" for each in strings}

    def replaced(value: str) -> str:
        return _STRING.sub(lambda found: new.get(found[0], found[0]), value)

    for attributes in _attribute_sets(draft.module):
        attributes.update({key: replaced(value) for key, value in attributes.items()})
    for computation in draft.module.computations:
        computation.trailer = replaced(computation.trailer)


# For the targets of custom calls, the axes of meshes and the like, which a fault may need.
REPLACE_STRINGS = ReductionStep(
    "replace strings", lambda draft: _strings(draft.module), _replace_strings
)


def _attribute_sets(module: Module) -> list[dict[str, str]]:
    return [module.attributes, *(each.attributes for each in module.instructions())]


def _rename(
    computation: Computation, choose: Callable[[Instruction], str], callees: dict[str, str]
) -> None:
    own = {each.name: choose(each) for each in computation.instructions}
    for each in computation.instructions:
        each.name, each.operands = own[each.name], [own[name] for name in each.operands]
        for key in each.attributes.keys() & {*CALLS, CONTROL}:
            names = own if key == CONTROL else callees
            listed = ", ".join(f"%{names.get(name, name)}" for name in each.names_in(key))
            each.attributes[key] = f"{{{listed}}}" if "{" in each.attributes[key] else listed
