"""Seeded values for a module's parameters."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy

from .._base.errors import UsageError
from . import indices, numpy_arrays
from .graph import Graph
from .indices import Indices
from .numpy_arrays import Array, ArrayLeaf, Arrays, Index
from .run_request import EDGES, RANGES

_LARGEST_INTEGER = 16  # Integers may count a loop's trips, or be exponents.

# Seeds from here on are not indices of arguments.
_SALTED = 1 << 16

_TIES = (0, 0, 1, 1, 2, -1, -2)


class Source:
    def __init__(self, graph: Graph, seed: int, given: Mapping[int, str]) -> None:
        for number in given.keys() - range(len(graph.parameters)):
            raise UsageError(
                f"--argument {number}: the module has {len(graph.parameters)} parameters, from 0"
            )
        self._seed, self._leaves, found = seed, graph.argument_leaves(), indices.find(graph)
        self._given = {
            a.index_: _given(given[a.index_[0]], a) for a in self._leaves if a.index_[0] in given
        }
        self._indices = {
            each.index_: found.get(graph.parameters[each.index_[0]].id)
            for each in self._leaves
            if each.type[0] in "su"
        }

    def draw(
        self,
        owners: Sequence[Mapping[Index, int]],
        range_: str,
        edge: str | None = None,
        draw: int = 0,
    ) -> list[Arrays]:
        """By device. Those that have the same owner for an argument share its array."""
        made = {
            (owner, leaf.index_): self._array(leaf, owner, range_, edge, draw)
            for leaf in self._leaves
            for owner in {each[leaf.index_] for each in owners}
        }
        return [{at: made[owner, at] for at, owner in each.items()} for each in owners]

    def _array(
        self, leaf: ArrayLeaf, owner: int, range_: str, edge: str | None, draw: int
    ) -> Array:
        if leaf.index_ in self._given:
            return self._given[leaf.index_]
        wanted = self._indices.get(leaf.index_)
        if not wanted and edge == "outside":
            edge = None
        if not (wanted or leaf.dimensions or numpy_arrays.is_float(leaf.type)):
            owner = 0  # It may count a loop's trips, or pick a branch, around a collective.
        salt = [owner, 1 + list(EDGES).index(edge), draw] if edge else [owner] * bool(owner)
        # Of NumPy's generators, only this one promises the same values in every release.
        random = numpy.random.RandomState([self._seed, *leaf.index_, *(_SALTED + a for a in salt)])
        if wanted:
            values = _draw_indices(random, leaf, wanted, edge)
        elif edge and leaf.type != "pred":
            values = _draw_edges(random, leaf, edge, range_ == "signed")
        else:
            values = _draw(random, leaf, *RANGES[range_])
        values = numpy.asarray(values).astype(numpy_arrays.dtype(leaf.type))
        return numpy_arrays.cropped(values, self._sizes(leaf, draw))

    def _sizes(self, leaf: ArrayLeaf, draw: int) -> Iterator[int]:
        """Dynamic dimensions with the same bound get the same size, as they may have to match."""
        for bound, is_dynamic in zip(
            leaf.dimensions, leaf.shape.is_dynamic_dimension, strict=False
        ):
            random = numpy.random.RandomState([self._seed, bound, draw]) if is_dynamic else None
            yield random.randint(1, bound) if random and bound > 1 else bound


def nudged(array: Array, step: float, seed: list[int]) -> Array:
    """Floats moved at random by up to `step` of their size."""
    if not numpy_arrays.holds_floats(array):
        return array
    factors = 1 + numpy.random.RandomState(seed).uniform(-1, 1, array.shape) * step
    return numpy.asarray(numpy_arrays.widened(array) * factors).astype(array.dtype)


def _draw(random: numpy.random.RandomState, leaf: ArrayLeaf, low: float, high: float) -> Array:
    if leaf.type == "pred":
        return random.randint(0, 2, leaf.dimensions)
    if not numpy_arrays.is_float(leaf.type):
        limits = numpy_arrays.limits(leaf.type)
        # A scalar is often a count of steps, and none would leave a loop untested.
        least = 1 if low > 0 or not leaf.dimensions else max(-_LARGEST_INTEGER, limits.min)
        most = min(max(2, int(high * _LARGEST_INTEGER)), limits.max)
        return random.randint(min(least, most), most + 1, leaf.dimensions)
    if leaf.type == "f8e8m0fnu":  # It has no sign and no zero.
        low, high = 0.25, 4.0
    elif leaf.type.startswith(("f4", "f6")):  # They have next to no values below 1.
        low, high = 4 * low, 4 * high
    values = random.uniform(low, high, (2 if leaf.type[0] == "c" else 1, *leaf.dimensions))
    return numpy.asarray(values[0] + 1j * values[1] if leaf.type[0] == "c" else values[0])


def _draw_edges(
    random: numpy.random.RandomState, leaf: ArrayLeaf, edge: str, signed: bool
) -> Array:
    """Small values that repeat and, for extremes, the ends of the type among them."""
    limits, type_ = numpy_arrays.limits(leaf.type), numpy_arrays.dtype(leaf.type)
    least, most = numpy.array([limits.min, limits.max], type_).real.astype(object)
    choices: list[Any] = [a for a in _TIES if least <= a <= most and (signed or a > 0)] or [0]
    if edge == "extremes" and numpy_arrays.is_float(leaf.type):
        infinite = numpy.isinf(numpy_arrays.widened(numpy.array(numpy.inf).astype(type_)))
        # The least f8e8m0fnu is subnormal as an f32, and the runtime flushes it.
        choices += [float(most), *[float(least)] * (least < 0)]
        choices += [numpy.inf, -numpy.inf] if infinite else []
    elif edge == "extremes":
        choices += [least, least + 1, most - 1, most]
    return _choose(random, choices, leaf).reshape(leaf.dimensions)


def _choose(random: numpy.random.RandomState, choices: Sequence[Any], leaf: ArrayLeaf) -> Array:
    typed = numpy.array(choices, numpy_arrays.dtype(leaf.type))
    return numpy.asarray(typed[random.randint(0, len(typed), leaf.size)])


def _draw_indices(
    random: numpy.random.RandomState, leaf: ArrayLeaf, wanted: Indices, edge: str | None
) -> Array:
    limits = numpy_arrays.limits(leaf.type)
    bound = max(1, min(wanted.bound, limits.max + 1))
    # How far out of range they go, on each side.
    beyond = max(3, bound // 2) if edge == "outside" and wanted.may_stray else 0
    low, high = max(-beyond, limits.min), min(bound + 2 * beyond, limits.max + 1)
    if wanted.unique or (wanted.better_unique and edge != "ties"):
        values = low + random.permutation(max(high - low, leaf.size))[: leaf.size]
    elif edge == "extremes" and wanted.may_stray:
        values = _choose(random, [0, bound - 1, limits.min, limits.max - 1, limits.max], leaf)
    elif edge == "ties":
        values = _choose(random, [0, bound - 1], leaf)
    else:
        values = random.randint(low, high, leaf.size)
    return numpy.reshape(numpy.sort(values) if wanted.sorted else values, leaf.dimensions)


def _given(text: str, leaf: ArrayLeaf) -> Array:
    """The user's values: numbers that repeat until they fill the array, or a NumPy file."""
    option = f"--argument {leaf.index_[0]}={text}"
    if len(leaf.index_) > 1:
        raise UsageError(f"{option}: this parameter is a tuple; only an array can be given")
    try:
        values = numpy.load(text) if text.endswith(".npy") else _numbers(text, leaf)
        if values.dtype.kind == "V":  # How NumPy saves bf16 and the like.
            values = values.view(numpy_arrays.dtype(leaf.type))
        stored = values.astype(numpy_arrays.dtype(leaf.type))
    except (OSError, ValueError, EOFError, OverflowError, TypeError) as error:
        raise UsageError(f"{option}: {error}; give {leaf.type} numbers or a .npy file") from None
    if values.shape not in ((), leaf.dimensions):
        raise UsageError(f"{option}: its shape is {list(values.shape)}; give a {leaf}")
    if not numpy_arrays.is_float(leaf.type) and (stored.astype(values.dtype) != values).any():
        raise UsageError(f"{option}: a value does not fit; give values of type {leaf.type}")
    return numpy.broadcast_to(stored, leaf.dimensions)


def _numbers(text: str, leaf: ArrayLeaf) -> Array:
    read = complex if leaf.type[0] == "c" else float if numpy_arrays.is_float(leaf.type) else int
    words = [{"true": "1", "false": "0"}.get(each.strip(), each) for each in text.split(",")]
    if leaf.size % len(words):
        raise ValueError(f"{len(words)} values cannot fill a {leaf} by repeating")
    type_ = {"u64": numpy.uint64, "pred": int}.get(leaf.type, read)
    return numpy.resize(numpy.array([read(each) for each in words], type_), leaf.dimensions)
