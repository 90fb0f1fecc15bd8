"""Changes to a whole module. They need not keep its meaning, and the verifier sees each result."""

import itertools
import random
import re
from collections.abc import Callable, Sequence

from hlo_lit._hlo import signature
from hlo_lit._hlo.lexing import listed
from hlo_lit._hlo.model import Instruction, Module
from hlo_lit._hlo.shapes import Index, Shape, tuple_of

from ...._invoke import opt
from ...._reducer import dimensions
from ...._reducer.draft import Draft
from . import control, elements, modules, sharding
from .builder import Builder, Value, require
from .elements import FLOATS, INTEGERS
from .sharding import count_of

Mutation = Callable[[Module, random.Random, Sequence[str]], Module]


def resize(module: Module, rng: random.Random, _: Sequence[str]) -> Module:
    rules = (lambda n: n - 1, lambda n: n + 1, lambda n: 2 * n, lambda n: n // 2, lambda n: 1)
    # The offsets of this one would no longer fit, which the verifier cannot tell.
    require(not any(each.opcode == "ragged-all-to-all" for each in module.instructions()))
    draft = Draft(module)
    places = dimensions.resized(rng.choice(rules), draft)
    require(places)
    dimensions.resize(opt.verifier_error, draft, rng.sample(places, min(len(places), 2)))
    return draft.finish()


def retype(module: Module, rng: random.Random, _: Sequence[str]) -> Module:
    types = {leaf.element_type for each in module.instructions() for _, leaf in each.shape.leaves()}
    # In another type a loop's counter may never reach its limit.
    counts = any(each.opcode == "while" for each in module.instructions())
    present = [each for each in (*FLOATS, *(() if counts else INTEGERS)) if each in types]
    require(present)
    old = rng.choice(present)
    return retyped(module, {old: rng.choice(FLOATS if old in FLOATS else INTEGERS)})


def retyped(module: Module, types: dict[str, str]) -> Module:
    def changed(_: Index, array: Shape) -> Shape:
        return array._replace(element_type=types.get(array.element_type, array.element_type))

    for each in module.instructions():
        each.shape = each.shape.mapped(changed)
    return module


def pack_arguments(module: Module, rng: random.Random, _: Sequence[str]) -> Module:
    """They come as one tuple, in any order."""
    entry, parameters = module.entry, module.entry.parameters()
    require(parameters and not any(each.name == "arguments" for each in module.instructions()))
    rng.shuffle(parameters)
    whole = Instruction("arguments", tuple_of(each.shape for each in parameters), "parameter")
    whole.literal = "0"
    for index, each in enumerate(parameters):
        each.opcode, each.literal, each.operands = "get-tuple-element", "", [whole.name]
        each.attributes = {"index": str(index)}
    entry.instructions.insert(0, whole)
    return module


def lay_out(module: Module, rng: random.Random, _: Sequence[str]) -> Module:
    """Arguments and results get layouts at random."""

    def shuffled(_: Index, array: Shape) -> Shape:
        rank = len(array.dimensions)
        return array._replace(layout=listed(rng.sample(range(rank), rank)) if rank else "")

    arguments = [each.shape.mapped(shuffled) for each in module.entry.parameters()]
    signature.set_layouts(module, arguments, module.entry.root.shape.mapped(shuffled))
    return module


def donate(module: Module, rng: random.Random, _: Sequence[str]) -> Module:
    """Results take the buffers of arguments, or the compiler may choose which do."""
    results = [*module.entry.root.shape.arrays().items()]
    given = [*tuple_of(each.shape for each in module.entry.parameters()).arrays().items()]
    aliases: dict[Index, Index] = {}
    pairs = itertools.product(rng.sample(results, len(results)), rng.sample(given, len(given)))
    for (output, shape), (argument, other) in pairs:
        if shape == other and output not in aliases and argument not in aliases.values():
            aliases[output] = argument
    require(aliases and count_of(module, "num_partitions") == 1)
    if rng.random() < 0.25:
        signature.set_donors(module, aliases.values())
    else:
        signature.set_aliases(module, aliases)
    return module


def _builder(module: Module, rng: random.Random, kinds: Sequence[str]) -> Builder:
    names = [each.name for each in module.computations] + [e.name for e in module.instructions()]
    used = max(map(int, re.findall(r"\.h(\d+)", " ".join(names))), default=0)
    return Builder(modules.style(rng, kinds, count_of(module, "replica_count"), used + 1))


def _value(of: Instruction, shape: Shape) -> Value:
    require(shape.element_type in elements.computable() and not shape.is_dynamic)
    value = Value(of.name, shape.element_type, shape.sizes)
    return value._replace(rounded=value.is_float and of.opcode != "parameter")


def extend(module: Module, rng: random.Random, kinds: Sequence[str]) -> Module:
    """More operations follow the old result."""
    b, root = _builder(module, rng, kinds), module.entry.root
    require(root.opcode != "parameter")
    others = (each for each in module.entry.instructions if each.opcode != "parameter")
    b.instructions = [*module.entry.parameters(), *others]
    if root.shape.elements:
        at = rng.randrange(len(root.shape.elements))
        b.grow(b.element(root, at, _value(root, root.shape.elements[at])), rng.randint(1, 3))
    else:
        b.grow(_value(root, root.shape), rng.randint(1, 3))
    return modules.finished(b, module.attributes, module.computations)


def repeat(module: Module, rng: random.Random, kinds: Sequence[str]) -> Module:
    """The old entry becomes the body of a loop, which feeds a result back as an argument."""
    b, old = _builder(module, rng, kinds), module.entry
    parameters = [_value(each, each.shape) for each in old.parameters()]
    require(parameters)
    fed, shape = rng.randrange(len(parameters)), old.root.shape.without_layouts()

    def step(body: Builder, carried: Value) -> Value:
        operands = [
            carried if at == fed else body.parameter(each.type, each.sizes)
            for at, each in enumerate(parameters)
        ]
        call = body.add("call", shape, *operands, to_apply=f"%{old.name}")
        if shape.elements:
            return body.element(call, 0, _value(call, shape.elements[0]))
        return _value(call, shape)

    b.values.append(control.loop(b, b.parameter(*parameters[fed][1:3]), step))
    return modules.finished(b, module.attributes, module.computations)


# These change the signature, so they come before those that describe it.
OF_BODIES: dict[str, Mutation] = {
    "extend": extend,
    "resize": resize,
    "retype": retype,
    "loop": repeat,
}
OF_SIGNATURES: dict[str, Mutation] = {
    "tuple": pack_arguments,
    "spmd": sharding.by_tiles,
    "shardy": sharding.by_axes,
    "layout": lay_out,
    "alias": donate,
}
