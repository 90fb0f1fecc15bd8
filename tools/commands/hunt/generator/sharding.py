"""Spreads a module over a mesh of devices: by tiles, or by named axes as Shardy has them."""

import itertools
import math
import operator
import random
import re
from collections.abc import Sequence

from hlo_lit._hlo.lexing import listed, numbers
from hlo_lit._hlo.model import Computation, Instruction, Module
from hlo_lit._hlo.shapes import Shape, tuple_of

from ...._reducer.draft import applied_computations
from .builder import require

_NAMES_DEVICES = re.compile(r"all-|collective-|reduce-scatter|ragged-all|(partition|replica)-id")
_MESHES = (*((2,), (2,), (4,), (2, 2)) * 4, (3,), (3,), (2, 3), (2, 2, 2))
_NAMES = ("'a'", "'b'", "'c'")

# The mesh's axes that split each dimension.
_Splits = list[list[int]]


def count_of(module: Module, attribute: str) -> int:
    return int(module.attributes.get(attribute, "1"))


def _new_mesh(module: Module, rng: random.Random) -> tuple[Sequence[int], list[Computation]]:
    """With the computations whose arrays may be split. Those lose their old shardings."""
    require(not any(_NAMES_DEVICES.match(each.opcode) for each in module.instructions()))
    require(count_of(module, "replica_count") == 1)
    mesh, applied = rng.choice(_MESHES), applied_computations(module)
    module.attributes["num_partitions"] = str(math.prod(mesh))
    for each in module.instructions():
        each.attributes.pop("sharding", None)
    return mesh, [each for each in module.computations if each.name not in applied]


def _splits(shape: Shape, mesh: Sequence[int], rng: random.Random, even: bool) -> _Splits:
    splits: _Splits = [[] for _ in shape.sizes]
    for axis in rng.sample(range(len(mesh)), len(mesh)):
        fitting = [
            own
            for own, size in zip(splits, shape.sizes, strict=True)
            if size > 1 and not (even and size % math.prod(mesh[a] for a in (*own, axis)))
        ]
        if fitting and rng.random() < 0.85:
            rng.choice(fitting).append(axis)
    return splits


def by_tiles(module: Module, rng: random.Random, _: Sequence[str]) -> Module:
    """Arguments are split evenly, as JAX requires. What lies between may be split in any way."""
    (mesh, computations), share = _new_mesh(module, rng), rng.choice((0.1, 0.4, 0.9))
    for computation in computations:
        for each in computation.instructions:
            on_edge = computation is module.entry and (each.opcode == "parameter" or each.is_root)
            # A conditional and the roots of its branches would have to agree.
            is_free = each.opcode not in ("parameter", "conditional") and not each.is_root
            inside = is_free and each.shape.dimensions and rng.random() < share
            if on_edge or inside or each.opcode == "custom-call":
                each.attributes["sharding"] = _tiles(each.shape, mesh, rng, even=on_edge)
    return module


def _tiles(shape: Shape, mesh: Sequence[int], rng: random.Random, even: bool) -> str:
    if shape.elements:
        return listed(_tiles(each, mesh, rng, even) for _, each in shape.leaves())
    if not any(splits := _splits(shape, mesh, rng, even)):
        return "{replicated}"
    unused = [each for each in range(len(mesh)) if not any(each in own for own in splits)]
    splits += [unused] if unused else []
    tiles = ",".join(str(math.prod(mesh[a] for a in each)) for each in splits)
    order = [axis for each in splits for axis in each]
    devices = f"[{','.join(map(str, mesh))}]T({','.join(map(str, order))})"
    devices = f"[{math.prod(mesh)}]" if order == sorted(order) else devices
    return f"{{devices=[{tiles}]<={devices}{' last_tile_dim_replicate' if unused else ''}}}"


def by_axes(module: Module, rng: random.Random, _: Sequence[str]) -> Module:
    """As JAX does: on arguments and results, and in constraints. Sums may be left unreduced."""
    entry = module.entry
    require(not any(each.shape.is_dynamic or each.target for each in module.instructions()))
    require(all(each.shape.is_array for each in entry.parameters()))
    require(all(each.is_array for each in entry.root.shape.elements))
    (mesh, computations), share = _new_mesh(module, rng), rng.choice((0.05, 0.2, 0.6))
    if (root := entry.root).opcode != "tuple":
        require(root.shape.is_array)
        root.is_root = False
        entry.instructions.append(Instruction("results", tuple_of([root.shape]), "tuple"))
        entry.root.is_root, entry.root.operands = True, [root.name]

    def anyhow(shape: Shape, even: bool) -> str:
        return _named(mesh, _splits(shape, mesh, rng, even))

    for computation in computations:
        constraints = _Constraints(module, computation)
        for each in computation.instructions[:]:
            if each.is_root or not each.shape.is_array:
                continue
            if rng.random() < 0.8 and constraints.leave_unreduced(each, mesh, rng):
                continue
            if each.shape.element_count > 1 and rng.random() < share:
                constraints.after(each, anyhow(each.shape, even=rng.random() < 0.8))
    for each in entry.parameters():
        each.attributes["sharding"] = anyhow(each.shape, even=True)
    entry.root.attributes["sharding"] = listed(anyhow(e, True) for e in entry.root.shape.elements)
    return module


def _named(mesh: Sequence[int], splits: _Splits, unreduced: str = "") -> str:
    axes = ",".join(f"{name}={size}" for name, size in zip(_NAMES, mesh, strict=False))
    dimensions = ", ".join(listed(_NAMES[axis] for axis in own) for own in splits)
    rest = f", unreduced={{{unreduced}}}" if unreduced else ""
    return f"{{mesh[{axes}], {f'[{dimensions}]' if splits else 'replicated'}{rest}}}"


class _Constraints:
    """Adds them to a computation."""

    def __init__(self, module: Module, computation: Computation) -> None:
        self._module, self._instructions = module, computation.instructions
        self._names = (f"{computation.name}.constraint{each}" for each in itertools.count())

    def _new(self, of: Instruction, sharding: str, place: int) -> Instruction:
        attributes = {"custom_call_target": '"Sharding"', "sharding": sharding}
        made = Instruction(next(self._names), of.shape, "custom-call", [of.name], "", attributes)
        self._instructions.insert(place, made)
        return made

    def after(self, of: Instruction, sharding: str) -> Instruction:
        """All that read the instruction now read the constraint."""
        made = self._new(of, sharding, place := self._instructions.index(of) + 1)
        for user in self._instructions[place + 1 :]:
            user.operands = [made.name if each == of.name else each for each in user.operands]
        return made

    def leave_unreduced(self, sum_: Instruction, mesh: Sequence[int], rng: random.Random) -> bool:
        """One axis splits its terms. Each device keeps its own part, until a later constraint."""
        named, axis = {each.name: each for each in self._instructions}, rng.randrange(len(mesh))
        summed = _summed(self._module, sum_, named)
        operands = {at: named[sum_.operands[at]] for at in summed}
        sizes = [each.shape.sizes[summed[at]] for at, each in operands.items()]
        if not (sizes and sum_.shape.sizes) or any(not n or n % mesh[axis] for n in sizes):
            return False
        for at, each in operands.items():
            splits = [[axis] if n == summed[at] else [] for n in range(len(each.shape.sizes))]
            place = self._instructions.index(sum_)
            sum_.operands[at] = self._new(each, _named(mesh, splits), place).name
        splits = _splits(sum_.shape, mesh, rng, even=True)
        others = [[each for each in own if each != axis] for own in splits]
        self.after(self.after(sum_, _named(mesh, others, _NAMES[axis])), _named(mesh, splits))
        return True


def _summed(module: Module, each: Instruction, named: dict[str, Instruction]) -> dict[int, int]:
    """If it is a sum from zero: by operand, a dimension over which it runs."""

    def stated(key: str) -> list[int]:
        return numbers(each.attributes.get(key, ""))

    def is_zero(name: str) -> bool:
        value = named[named[name].operands[0]] if named[name].opcode == "broadcast" else named[name]
        return value.opcode == "constant" and value.literal == "0"

    if each.opcode == "dot" and stated("lhs_contracting_dims"):
        return {0: stated("lhs_contracting_dims")[0], 1: stated("rhs_contracting_dims")[0]}
    if each.opcode not in ("reduce", "scatter") or not each.shape.is_array:
        return {}
    [callee] = (own for own in module.computations if own.name in each.callees())
    if callee.root.opcode != "add" or len(callee.instructions) != 3:
        return {}
    if each.opcode == "reduce":
        return {0: each.dimensions[0]} if each.dimensions and is_zero(each.operands[1]) else {}
    rank, windows = len(named[each.operands[2]].shape.sizes), stated("update_window_dims")
    batch = [at for at in range(rank) if at not in windows]
    is_plain = batch and not stated("input_batching_dims") and stated("index_vector_dim") != [0]
    return {1: 0, 2: batch[0]} if is_plain and is_zero(each.operands[0]) else {}


def has_named_axes(module: Module) -> bool:
    shardings = (each.sharding for each in module.instructions())
    return any(part.is_named for each in shardings if each for part in each.parts)


def _is_even(each: Instruction) -> bool:
    shardings = each.sharding.of_arrays(each.shape).items() if each.sharding else ()
    return not any(
        any(map(operator.mod, each.shape.at(at).sizes, own.counts)) for at, own in shardings
    )


def is_split_evenly(module: Module) -> bool:
    """Whether JAX could pass its arguments and take its results."""
    return all(map(_is_even, (*module.entry.parameters(), module.entry.root)))


def keeps_unchecked_rules(module: Module) -> bool:
    """XLA's verifier lets an annotation change its operand's shape, which no pass expects. It also
    lets any value be called unreduced, though only a sum whose terms are split can be, a mesh
    have more devices than the module, a random generator have any state, and an FFT any
    length."""
    named = {each.name: each for each in module.instructions()}

    def is_partial_sum(constraint: Instruction) -> bool:
        sum_ = named[constraint.operands[0]]
        terms = [(named[sum_.operands[n]], at) for n, at in _summed(module, sum_, named).items()]
        users = [each for each in named.values() if constraint.name in each.operands]
        return (
            bool(terms and users)
            and all(each.target for each in users)
            and all(e.target and _is_even(e) and _is_split_along(e, at) for e, at in terms)
        )

    for each in named.values():
        shapes = [named[name].shape.without_layouts() for name in each.operands if name in named]
        if each.target == "Sharding" and (
            not each.sharding or shapes != [each.shape.without_layouts()]
        ):
            return False
        if each.opcode == "rng-bit-generator":
            states = {str(own.without_layouts()) for own in (*shapes, *each.shape.elements[:1])}
            is_three_fry = each.attributes.get("algorithm") == "rng_three_fry"
            if states != {"u64[2]"} and (is_three_fry or states != {"u64[3]"}):
                return False
        if each.opcode == "fft" and each.attributes.get("fft_type") in ("FFT", "IFFT"):
            lengths = each.fft_length
            if list(each.shape.sizes[-len(lengths) :]) != lengths:
                return False
        meshes = (part for part in each.sharding.parts if part.is_named) if each.sharding else ()
        if any(mesh.device_count != count_of(module, "num_partitions") for mesh in meshes):
            return False
        is_unreduced = each.sharding and each.sharding.is_unreduced
        if is_unreduced and not (each.target and is_partial_sum(each)):
            return False
    return True


def _is_split_along(each: Instruction, dimension: int) -> bool:
    counts = each.sharding.counts if each.sharding else ()
    return math.prod(counts) > 1 and counts[dimension] == math.prod(counts)
