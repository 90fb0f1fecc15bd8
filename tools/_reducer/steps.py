"""The ways to make a module smaller. None needs to be safe: XLA's verifier sees every result."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from hlo_lit._hlo.editing import OPERAND_LAYOUTS
from hlo_lit._hlo.model import CALLS, Computation, Instruction

from . import dimensions
from .draft import CALL_OPCODES, Draft, is_operation, set_elements

# Without one of these an instruction is not valid, so it is not worth a try.
_REQUIRED = {
    *CALLS,
    *("custom_call_target", "dim_labels", "dimensions", "direction", "dynamic_slice_sizes"),
    *("index", "index_vector_dim", "iota_dimension", "kind", "padding", "slice", "slice_sizes"),
    *("collapsed_slice_dims", "offset_dims", "start_index_map", "inserted_window_dims", "window"),
    *("update_window_dims", "scatter_dims_to_operand_dims"),
    *(f"{side}_{role}_dims" for side in ("lhs", "rhs") for role in ("batch", "contracting")),
}
_SEARCH_DEPTH = 30


class ReductionStep(NamedTuple):
    name: str
    places: Callable[[Draft], Sequence[Any]]
    apply: Callable[[Draft, Sequence[Any]], None]
    together: bool = True  # Whether many places can be changed at once.


def all_steps(verify: dimensions.Verifier, executes: bool) -> list[ReductionStep]:
    """Those that can remove the most come first, so that later compiles are small."""

    def inner(find: Callable[[Draft, Computation], Iterator[Any]]) -> Callable[[Draft], list[Any]]:
        return lambda draft: [p for c in _editable(draft, executes) for p in find(draft, c)]

    shrink = functools.partial(dimensions.resize, verify)
    return [
        ReductionStep("promote a computation", _large_computations, _promote, together=False),
        ReductionStep(
            "cut instructions", lambda draft: list(_operations(draft, draft.entry)), _cut
        ),
        ReductionStep(
            "drop dead code", _dead, lambda draft, names: draft.dead.difference_update(names)
        ),
        ReductionStep("drop attributes", _attributes, _drop_attributes),
        ReductionStep("drop tuple elements", _elements, _drop_elements),
        ReductionStep("inline calls", _only_calls, _inline),
        ReductionStep("cut inside computations", inner(_inner_operations), _cut),
        ReductionStep("pick a new root", _possible_roots, _pick_root, together=False),
        ReductionStep(
            "bypass instructions", inner(_bypasses), lambda draft, to: draft.replaced.update(to)
        ),
        ReductionStep("turn values into parameters", inner(_values), _cut),
        ReductionStep("drop operands", _optional_operands, _drop_operands),
        *(
            ReductionStep("shrink dimensions", functools.partial(dimensions.resized, rule), shrink)
            for rule in dimensions.RULES
        ),
        ReductionStep("drop layouts", _laid_out, _drop_layouts),
    ]


def _editable(draft: Draft, executes: bool) -> Iterator[Computation]:
    """Not a reducer of one operation; and none when results count, as it must stay associative."""
    for each in draft.module.computations:
        is_large = len(list(_operations(draft, each))) > 1
        if each.name not in draft.applied or (is_large and not executes):
            yield each


def _large_computations(draft: Draft) -> list[str]:
    """A small one gets its turn when the module has shrunk around it."""
    sizes: dict[str, int] = {}
    for each in draft.module.computations:
        callees = {name for at in each.instructions for name in at.callees()}
        sizes[each.name] = len(each.instructions) + sum(sizes[name] for name in callees)
    large = (name for name, size in sizes.items() if 10 * size >= len(draft.named))
    return sorted((name for name in large if name != draft.entry.name), key=sizes.__getitem__)


def _promote(draft: Draft, names: Sequence[str]) -> None:
    draft.entry = draft.computations[names[0]]
    draft.entry.trailer = ""
    draft.callers[names[0]].clear()


def _operations(draft: Draft, computation: Computation) -> Iterator[str]:
    return (each.name for each in computation.instructions if is_operation(each, draft.named))


def _inner_operations(draft: Draft, computation: Computation) -> Iterator[str]:
    return iter(()) if computation is draft.entry else _operations(draft, computation)


def _values(draft: Draft, computation: Computation) -> Iterator[str]:
    """A scalar constant stays: it is as short as a parameter, and says more."""
    for each in computation.instructions if draft.is_open(computation) else ():
        is_scalar_constant = each.opcode == "constant" and not each.shape.dimensions
        plain = each.opcode == "parameter" or is_scalar_constant
        if not (plain or each.is_root or is_operation(each, draft.named)):
            yield each.name


def _cut(draft: Draft, names: Sequence[str]) -> None:
    """Remove these and no other operation: their values become inputs, their operands outputs.

    So whatever half of a module is cut, the other half is compiled much as it was.
    """
    cut = set(names)
    draft.dead -= cut
    inputs: list[Instruction] = []
    outputs: list[Instruction] = []
    reached = {draft.entry.name}
    for computation in reversed(draft.module.computations):
        if computation.name not in reached:
            continue
        instructions = computation.instructions[::-1]
        reached.update(c for each in instructions if each.name not in cut for c in each.callees())
        _stop_returning(draft, computation, cut)
        used = {draft.root(computation).name}
        for each in instructions:
            if each.name in cut:
                if each.name in used:
                    inputs.append(each)
            elif each.name in used or each.name in draft.dead:
                used.update(each.operands)
            elif is_operation(each, draft.named):
                used.update(each.operands)
                outputs.append(each)
    root_is_cut = draft.root(draft.entry).name in cut
    if root_is_cut and outputs and draft.home[outputs[0].name] is draft.entry:
        draft.roots[draft.entry.name] = outputs.pop(0)
    for each in reversed(inputs):
        draft.make_input(each)
    for each in reversed(outputs):
        draft.make_output(each)


def _stop_returning(draft: Draft, computation: Computation, cut: set[str]) -> None:
    root, parameters = draft.root(computation), draft.parameters[computation.name]
    if root.opcode != "tuple" or draft.users[root.name]:
        return
    if computation is draft.entry:
        root.operands = [each for each in root.operands if each not in cut]
    elif len(parameters) == 1 and parameters[0].shape == root.shape:
        # A loop carries the old value on.
        for index, name in enumerate(root.operands):
            if name in cut:
                root.operands[index] = draft.element(parameters[0], index).name


def _dead(draft: Draft) -> list[str]:
    return [name for name in draft.named if name in draft.dead]


def _attributes(draft: Draft) -> list[tuple[str, str]]:
    """By attribute, as all of a kind can usually go together. The module's own have no name."""
    own = [(key, name) for name, each in draft.named.items() for key in each.attributes]
    optional = sorted((each for each in own if each[0] not in _REQUIRED), key=lambda each: each[0])
    return [*optional, *((key, "") for key in draft.module.attributes)]


def _drop_attributes(draft: Draft, places: Sequence[tuple[str, str]]) -> None:
    for key, name in places:
        del (draft.named[name] if name else draft.module).attributes[key]


def _elements(draft: Draft) -> list[tuple[str, int]]:
    """Those that nothing reads come first."""
    places: list[tuple[bool, str, int]] = []
    for name, web in draft.webs.items():
        if name == web[0].name:
            reads = {
                read.tuple_index
                for read in _reads(draft, web)
                if any(user.opcode != "tuple" for user in draft.users[read.name])
            }
            places += ((i in reads, name, i) for i in range(len(web[0].shape.elements)))
    return [(name, index) for _, name, index in sorted(places, key=lambda each: each[0])]


def _reads(draft: Draft, web: list[Instruction]) -> list[Instruction]:
    users = (user for member in web for user in draft.users[member.name])
    return [each for each in users if each.opcode == "get-tuple-element"]


def _drop_elements(draft: Draft, places: Sequence[tuple[str, int]]) -> None:
    dropped = collections.defaultdict(set)
    for name, index in places:
        dropped[name].add(index)
    for name, indices in dropped.items():
        web = draft.webs[name]
        kept = [index for index in range(len(web[0].shape.elements)) if index not in indices]
        for member in web:
            set_elements(member, [member.shape.elements[index] for index in kept])
            if member.opcode == "tuple":
                member.operands = [member.operands[index] for index in kept]
        for read in _reads(draft, web):
            if read.tuple_index in kept:
                read.attributes["index"] = str(kept.index(read.tuple_index))
            elif draft.home[read.name] is draft.entry:
                draft.make_input(read)
            else:
                draft.make_zeros(read)


def _only_calls(draft: Draft) -> list[str]:
    callers = (draft.callers[each] for each in draft.computations)
    return [each[0].name for each in callers if len(each) == 1 and each[0].opcode == "call"]


def _inline(draft: Draft, names: Sequence[str]) -> None:
    for call in map(draft.named.__getitem__, names):
        callee, caller = draft.computations[call.callees()[0]], draft.home[call.name]
        parameters = (each.name for each in draft.parameters[callee.name])
        draft.replaced.update(zip(parameters, call.operands, strict=True))
        draft.replaced[call.name] = draft.root(callee).name
        at = caller.instructions.index(call)
        caller.instructions[at:at] = callee.instructions
        draft.module.computations.remove(callee)


def _root_chain(draft: Draft) -> Iterator[Computation]:
    """The computations whose result is the module's, and so may have any shape."""
    computation = draft.entry
    yield computation
    while (root := draft.root(computation)).opcode in CALL_OPCODES:
        computation = draft.computations[root.callees()[0]]
        yield computation


def _possible_roots(draft: Draft) -> list[str]:
    instructions = (each for within in _root_chain(draft) for each in within.instructions)
    return [each.name for each in instructions if not each.is_root and each.opcode != "parameter"]


def _pick_root(draft: Draft, names: Sequence[str]) -> None:
    root, home = draft.named[names[0]], draft.home[names[0]]
    for outer in list(itertools.takewhile(lambda each: each is not home, _root_chain(draft))):
        draft.root(outer).shape = root.shape
    draft.roots[home.name] = root


def _bypasses(draft: Draft, computation: Computation) -> Iterator[tuple[str, str]]:
    """Each instruction, with the nearest value behind it, or parameter before it, of its shape."""
    for each in computation.instructions:
        sources = [draft.named[name] for name in each.operands]
        if each.opcode == "parameter" and draft.is_open(computation):
            sources = draft.parameters[computation.name][: each.parameter_number]
        if each.opcode == "get-tuple-element" and sources[0].opcode == "tuple":
            yield each.name, sources[0].operands[each.tuple_index]
            continue
        shape = each.shape.without_layouts()
        for source in itertools.islice(sources, _SEARCH_DEPTH):
            if source.shape.without_layouts() == shape:
                yield each.name, source.name
                break
            sources += map(draft.named.__getitem__, source.operands)


def _optional_operands(draft: Draft) -> list[tuple[str, int]]:
    takers = (each for each in draft.named.values() if each.opcode in ("custom-call", "after-all"))
    return [(each.name, index) for each in takers for index in range(len(each.operands))]


def _drop_operands(draft: Draft, places: Sequence[tuple[str, int]]) -> None:
    for name, index in reversed(places):
        del draft.named[name].operands[index]
        draft.named[name].attributes.pop(OPERAND_LAYOUTS, None)


def _laid_out(draft: Draft) -> list[str]:
    return [e.name for e in draft.named.values() if e.shape != e.shape.without_layouts()]


def _drop_layouts(draft: Draft, names: Sequence[str]) -> None:
    for each in map(draft.named.__getitem__, names):
        each.shape = each.shape.without_layouts()
