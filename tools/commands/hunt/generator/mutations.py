"""Changes to a whole module. They need not keep its meaning, and the verifier sees each result."""

import math
import operator
import random
import re
from collections.abc import Callable, Sequence

from hlo_lit._hlo import signature
from hlo_lit._hlo.lexing import listed
from hlo_lit._hlo.model import Instruction, Module
from hlo_lit._hlo.shapes import Index, Shape

from ...._invoke import opt
from ...._reducer import dimensions
from ...._reducer.draft import Draft, applied_computations
from . import control, modules
from .builder import Builder, Value, require
from .elementwise import FLOATS, INTEGERS

Mutation = Callable[[Module, random.Random, Sequence[str]], Module]

_NAMES_DEVICES = re.compile(r"all-|collective-|reduce-scatter|(partition|replica)-id")


def count_of(module: Module, attribute: str) -> int:
    return int(module.attributes.get(attribute, "1"))


def resize(module: Module, rng: random.Random, _: Sequence[str]) -> Module:
    rules = (lambda n: n - 1, lambda n: n + 1, lambda n: 2 * n, lambda n: n // 2, lambda n: 1)
    draft = Draft(module)
    places = dimensions.resized(rng.choice(rules), draft)
    require(places)
    dimensions.resize(opt.verifier_error, draft, rng.sample(places, min(len(places), 2)))
    return draft.finish()


def retype(module: Module, rng: random.Random, _: Sequence[str]) -> Module:
    types = {leaf.element_type for each in module.instructions() for _, leaf in each.shape.leaves()}
    present = [each for each in (*FLOATS, *INTEGERS) if each in types]
    require(present)
    old = rng.choice(present)
    new = rng.choice(FLOATS if old in FLOATS else INTEGERS)

    def retyped(_: Index, array: Shape) -> Shape:
        return array._replace(element_type=new) if array.element_type == old else array

    for each in module.instructions():
        each.shape = each.shape.mapped(retyped)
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
    """A result takes the buffer of an argument."""
    pairs = [
        (index, each.parameter_number)
        for index, array in module.entry.root.shape.arrays().items()
        for each in module.entry.parameters()
        if each.shape == array
    ]
    require(pairs and count_of(module, "num_partitions") == 1)
    signature.set_alias(module, *rng.choice(pairs))
    return module


def shard(module: Module, rng: random.Random, _: Sequence[str]) -> Module:
    """Arguments are split evenly, as JAX requires. What lies between may be split in any way."""
    require(not any(_NAMES_DEVICES.match(each.opcode) for each in module.instructions()))
    require(count_of(module, "replica_count") == 1)
    mesh = rng.choice((*((2,), (2,), (4,), (2, 2)) * 4, (3,), (3,), (2, 3), (2, 2, 2)))
    applied = applied_computations(module)
    share = rng.choice((0.1, 0.4, 0.9))
    for computation in (each for each in module.computations if each.name not in applied):
        for each in computation.instructions:
            each.attributes.pop("sharding", None)
            on_edge = computation is module.entry and (each.opcode == "parameter" or each.is_root)
            # A conditional and the roots of its branches would have to agree.
            is_free = each.opcode not in ("parameter", "conditional") and not each.is_root
            inside = is_free and each.shape.dimensions and rng.random() < share
            if on_edge or inside or each.opcode == "custom-call":
                each.attributes["sharding"] = _sharding(each.shape, mesh, rng, even=on_edge)
    module.attributes["num_partitions"] = str(math.prod(mesh))
    return module


def _sharding(shape: Shape, mesh: Sequence[int], rng: random.Random, even: bool) -> str:
    if shape.elements:
        return listed(_sharding(each, mesh, rng, even) for each in shape.elements)
    # The mesh's axes that split each dimension, and then those that split none.
    axes: list[list[int]] = [[] for _ in range(len(shape.sizes) + 1)]
    for axis in rng.sample(range(len(mesh)), len(mesh)):
        fitting = [
            at
            for at, size in enumerate(shape.sizes)
            if size > 1 and not (even and size % math.prod(mesh[a] for a in (*axes[at], axis)))
        ]
        axes[rng.choice(fitting) if fitting and rng.random() < 0.85 else -1].append(axis)
    if not any(axes[:-1]):
        return "{replicated}"
    tiles = ",".join(
        str(math.prod(mesh[a] for a in each)) for each in axes[: None if axes[-1] else -1]
    )
    order = [axis for each in axes for axis in each]
    devices = f"[{','.join(map(str, mesh))}]T({','.join(map(str, order))})"
    devices = f"[{math.prod(mesh)}]" if order == sorted(order) else devices
    rest = " last_tile_dim_replicate" if axes[-1] else ""
    return f"{{devices=[{tiles}]<={devices}{rest}}}"


def is_split_evenly(module: Module) -> bool:
    """Whether JAX could pass its arguments and take its results."""
    for each in (*module.entry.parameters(), module.entry.root):
        for index, sharding in each.sharding.of_arrays(each.shape).items() if each.sharding else ():
            if any(map(operator.mod, each.shape.at(index).sizes, sharding.counts)):
                return False
    return True


def keeps_unchecked_rules(module: Module) -> bool:
    """XLA's verifier lets an annotation change its operand's shape, which no pass expects."""
    shapes = {each.name: each.shape.without_layouts() for each in module.instructions()}
    return all(
        [shapes.get(name) for name in each.operands] == [shapes[each.name]]
        for each in module.instructions()
        if each.target == "Sharding"
    )


def _builder(module: Module, rng: random.Random, kinds: Sequence[str]) -> Builder:
    names = [each.name for each in module.computations] + [e.name for e in module.instructions()]
    used = max(map(int, re.findall(r"\.h(\d+)", " ".join(names))), default=0)
    return Builder(modules.style(rng, kinds, count_of(module, "replica_count"), used + 1))


def _value(of: Instruction, shape: Shape) -> Value:
    require(shape.element_type in (*FLOATS, *INTEGERS, "pred") and not shape.is_dynamic)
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
OF_SIGNATURES: dict[str, Mutation] = {"spmd": shard, "layout": lay_out, "alias": donate}
