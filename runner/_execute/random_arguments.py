"""Seeded values for a module's parameters."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy
from numpy.random import RandomState

from .._base.errors import UsageError
from .._hlo.model import Module
from .._hlo.shapes import Index, Shape
from . import dataflow, indices, numpy_arrays
from .indices import Indices
from .numpy_arrays import Array, Arrays
from .run_request import EDGES, RANGES, RunRequest

_LARGEST_INTEGER = 16  # Integers may count a loop's trips, or be exponents.

# Seeds from here on are not indices of arguments.
_SALTED = 1 << 16

_ENOUGH = 128  # Values of an argument, over the draws at one edge.

_TIES = (0, 0, 1, 1, 2, -1, -2)


class ArgumentSource:
    def __init__(self, module: Module, request: RunRequest) -> None:
        seed, given, self._denormals = request.seed, request.given, not request.flushes
        parameters, found = module.entry.parameters(), indices.find(module)
        for number in given.keys() - range(len(parameters)):
            raise UsageError(
                f"--argument {number}: the module has {len(parameters)} parameters, from 0"
            )
        self._seed, self._shapes = seed, dataflow.arguments(module).arrays()
        self._given = {
            at: _given(at, given[at[0]], shape.resized(shape.sizes))
            for at, shape in self._shapes.items()
            if at[0] in given
        }
        self._indices = [found.get(each.name) for each in parameters]

    def draw(
        self, owners: list[dict[Index, int]], range_: str, edge: str | None = None, draw: int = 0
    ) -> list[Arrays]:
        """By device. Those that have the same owner for an argument share its array."""
        array = functools.cache(lambda at, owner: self._array(at, owner, range_, edge, draw))
        return [{at: array(at, owner) for at, owner in each.items()} for each in owners]

    def draws(self, edge: str) -> int:
        """A large array holds every kind of value at once, and a scalar needs many draws for it."""
        shapes = self._shapes
        if edge == "outside":  # A whole scalar may pick a branch, wherever it comes from.
            picks = {at for at, a in shapes.items() if a.element_type[0] in "sup" and not a.sizes}
            shapes = {at: a for at, a in shapes.items() if at in picks or self._indices[at[0]]}
        sizes = (each.element_count for each in shapes.values())
        least = min(filter(None, sizes), default=0)
        return least and min(EDGES[edge], math.ceil(_ENOUGH / least))

    def _array(self, index: Index, owner: int, range_: str, edge: str | None, draw: int) -> Array:
        if index in self._given:
            return self._given[index]
        shape = self._shapes[index]
        wanted = self._indices[index[0]] if shape.element_type[0] in "su" else None
        if not (wanted or shape.sizes or numpy_arrays.is_float(shape.element_type)):
            owner = 0  # It may count a loop's trips, or pick a branch, around a collective.
        salt = [owner, 1 + list(EDGES).index(edge), draw] if edge else [owner] if owner else []
        # Of NumPy's generators, only this one promises the same values in every release.
        random = RandomState([self._seed, *index, *(_SALTED + each for each in salt)])
        if wanted:
            is_usual = edge == "outside" and draw % 2  # Out of range, all starts are much alike.
            values = _draw_indices(random, shape, wanted, None if is_usual else edge)
        elif edge in ("ties", "extremes") and shape.element_type != "pred":
            values = _draw_edges(random, shape, edge, range_ == "signed", self._denormals)
        else:
            values = _draw(random, shape, *RANGES[range_])
        return numpy_arrays.cropped(numpy_arrays.filled(shape, values), self._sizes(shape, draw))

    def _sizes(self, shape: Shape, draw: int) -> Iterator[int]:
        """Dynamic dimensions with the same bound get the same size, as they may have to match."""
        for bound, is_dynamic in zip(shape.sizes, shape.dynamic_dimensions, strict=True):
            may_vary = is_dynamic and bound > 1
            yield RandomState([self._seed, bound, draw]).randint(1, bound) if may_vary else bound


def _draw(random: RandomState, shape: Shape, low: float, high: float) -> Array:
    if (kind := shape.element_type) == "pred":
        return random.randint(0, 2, shape.sizes)
    if not numpy_arrays.is_float(kind):
        limits = numpy_arrays.limits(kind)
        # A scalar is often a count of steps, and none would leave a loop untested.
        least = 1 if low > 0 or not shape.sizes else max(-_LARGEST_INTEGER, limits.min)
        most = min(max(2, int(high * _LARGEST_INTEGER)), limits.max)
        return random.randint(min(least, most), most + 1, shape.sizes)
    if kind == "f8e8m0fnu":  # It has no sign and no zero.
        low, high = 0.25, 4.0
    elif kind.startswith(("f4", "f6")):  # They have next to no values below 1.
        low, high = 4 * low, 4 * high
    values = random.uniform(low, high, (2 if kind[0] == "c" else 1, *shape.sizes))
    return numpy.asarray(values[0] + 1j * values[1] if kind[0] == "c" else values[0])


def _draw_edges(
    random: RandomState, shape: Shape, edge: str, signed: bool, denormals: bool
) -> Array:
    """Small values that repeat and, for extremes, the ends of the type among them."""
    limits, type_ = numpy_arrays.limits(shape.element_type), numpy_arrays.dtype(shape.element_type)
    least, most = numpy.array([limits.min, limits.max], type_).real.astype(object)
    choices: list[Any] = [a for a in _TIES if least <= a <= most and (signed or a > 0)] or [0]
    if edge == "extremes" and numpy_arrays.is_float(shape.element_type):
        infinite = numpy.isinf(numpy_arrays.widened(numpy.array(numpy.inf).astype(type_)))
        # The least f8e8m0fnu is subnormal as an f32, and the runtime flushes it.
        choices += [float(most), float(least)] if least < 0 else [float(most)]
        choices += [numpy.inf, -numpy.inf] if infinite else []
        choices += (
            [float(limits.tiny) / 2, -float(limits.tiny) / 2] if denormals and least < 0 else []
        )
    elif edge == "extremes":
        choices += [least, least + 1, most - 1, most]
    return _choose(random, choices, shape).reshape(shape.sizes)


def _choose(random: RandomState, choices: Sequence[Any], shape: Shape) -> Array:
    typed = numpy.array(choices, numpy_arrays.dtype(shape.element_type))
    return numpy.asarray(typed[random.randint(0, len(typed), shape.element_count)])


def _draw_indices(random: RandomState, shape: Shape, wanted: Indices, edge: str | None) -> Array:
    limits, count = numpy_arrays.limits(shape.element_type), shape.element_count
    bound = max(1, min(wanted.bound, limits.max + 1))
    # How far out of range they go, on each side.
    beyond = max(1, bound // 2) if edge == "outside" and not wanted.in_range else 0
    low, high = max(-beyond, limits.min), min(bound + 2 * beyond, limits.max + 1)
    if wanted.groups and count:
        ends = numpy.sort(
            random.randint(0, bound + 1, shape.sizes)
            if edge != "ties"
            else bound * random.randint(0, 2, shape.sizes)
        )
        ends[..., -1] = bound
        return numpy.diff(ends, prepend=0)
    if wanted.unique or (wanted.better_unique and edge != "ties"):
        values = low + random.permutation(max(high - low, count))[:count]
    elif edge == "extremes" and not wanted.in_range:
        values = _choose(random, [0, bound - 1, limits.min, limits.max - 1, limits.max], shape)
    elif edge == "ties" and count > 1:
        values = _choose(random, [0, bound - 1], shape)
    else:
        values = random.randint(low, high, count)
    return numpy.reshape(numpy.sort(values) if wanted.sorted else values, shape.sizes)


def _given(index: Index, text: str, shape: Shape) -> Array:
    """The user's values: numbers that repeat until they fill the array, or a NumPy file."""
    option, kind = f"--argument {index[0]}={text}", shape.element_type
    if len(index) > 1:
        raise UsageError(f"{option}: this parameter is a tuple; only an array can be given")
    try:
        values = numpy.load(text) if text.endswith(".npy") else _numbers(text, shape)
        if values.dtype.kind == "V":  # How NumPy saves bf16 and the like.
            values = values.view(numpy_arrays.dtype(kind))
        stored = values.astype(numpy_arrays.dtype(kind))
    except (OSError, ValueError, EOFError, OverflowError, TypeError) as error:
        raise UsageError(f"{option}: {error}; give {kind} numbers or a .npy file") from None
    if values.shape not in ((), shape.sizes):
        raise UsageError(f"{option}: its shape is {list(values.shape)}; give a {shape}")
    if not numpy_arrays.is_float(kind) and (stored.astype(values.dtype) != values).any():
        raise UsageError(f"{option}: a value does not fit; give values of type {kind}")
    return numpy.broadcast_to(stored, shape.sizes)


def _numbers(text: str, shape: Shape) -> Array:
    kind = shape.element_type
    read = complex if kind[0] == "c" else float if numpy_arrays.is_float(kind) else int
    words = [{"true": "1", "false": "0"}.get(each.strip(), each) for each in text.split(",")]
    if shape.element_count % len(words):
        raise ValueError(f"{len(words)} values cannot fill a {shape} by repeating")
    type_ = {"u64": numpy.uint64, "pred": int}.get(kind, read)
    return numpy.resize(numpy.array([read(each) for each in words], type_), shape.sizes)
