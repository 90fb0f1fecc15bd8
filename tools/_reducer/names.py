"""Renaming, and what else it takes to make a module anonymous."""

import itertools
import re
from collections.abc import Callable, Sequence

from hlo_lit._hlo import editing, scan
from hlo_lit._hlo.model import Computation, Module

from .draft import Draft
from .steps import ReductionStep

_NEUTRAL = re.compile(r".(s\d+)?.")


def make_unique(module: Module) -> None:
    """HLO text lets two computations use the same name for an instruction."""
    taken = {each.name for each in module.instructions()}
    seen = set()

    def unique(name: str) -> str:
        if name in seen:
            name = next(n for i in itertools.count(1) if (n := f"{name}.{i}") not in taken)
        seen.add(name)
        taken.add(name)
        return name

    for computation in module.computations:
        _rename(computation, unique, str)


def anonymized(original: Module) -> Module:
    module = editing.copy(original)
    # hlo-opt gives a module that JAX made the same defaults as JAX does.
    module.name = "jit_m" if scan.Header(module.name, {}).is_from_jax else "m"
    editing.drop_provenance(module)
    callees = {each.name: f"c{number}" for number, each in enumerate(module.computations)}
    callees[module.entry.name] = "main"
    numbers = itertools.count()
    for computation in module.computations:
        computation.name = callees[computation.name]
        _rename(computation, lambda _: f"v{next(numbers)}", lambda name: callees.get(name, name))
    return module


def free_text(module: Module) -> list[str]:
    """What may still tell where an anonymous module is from."""
    keys = [key for each in module.instructions() for key in each.frontend_attributes]
    return list(dict.fromkeys([*_strings(module), *module.frontend_attributes, *keys]))


def _strings(module: Module) -> list[str]:
    return [each for each in editing.strings(module) if not _NEUTRAL.fullmatch(each)]


def _replace_strings(draft: Draft, strings: Sequence[str]) -> None:
    taken = {each[1:-1] for each in editing.strings(draft.module)}
    unused = (f"s{n}" for n in itertools.count() if f"s{n}" not in taken)
    new = {each: f"{each[0]}{next(unused)}{each[0]}" for each in strings}
    editing.replace_strings(draft.module, new)


# For the targets of custom calls, the axes of meshes and the like, which a fault may need.
REPLACE_STRINGS = ReductionStep(
    "replace strings", lambda draft: _strings(draft.module), _replace_strings
)


def _rename(
    computation: Computation, choose: Callable[[str], str], callee: Callable[[str], str]
) -> None:
    own = {each.name: choose(each.name) for each in computation.instructions}
    computation.instructions = [
        each.renamed(lambda name: own.get(name, name), callee) for each in computation.instructions
    ]
