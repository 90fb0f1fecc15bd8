"""Seeded values for a module's parameters."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy

from .._base.errors import UsageError
from . import numpy_arrays
from .graph import Graph
from .numpy_arrays import Array, Index, Leaf
from .run_request import RANGES

_LARGEST_INTEGER = 16  # Integers may count a loop's trips, or be exponents.

# Instructions through which an index may pass on its way from a parameter.
_KEEP_INDICES = {
    *("add", "bitcast", "broadcast", "clamp", "concatenate", "convert", "copy", "maximum"),
    *("minimum", "reshape", "select", "slice", "transpose"),
}


class _Indices(NamedTuple):
    """What an array of integers must be like, if it holds indices."""

    bound: int
    unique: bool = False
    sorted: bool = False


def draw(graph: Graph, seed: int, range_: str, given: Mapping[int, str]) -> dict[Index, Array]:
    """An array for each leaf of each parameter. An index starts with the parameter's number."""
    for number in given.keys() - range(len(graph.parameters)):
        raise UsageError(
            f"--argument {number}: the module has {len(graph.parameters)} parameters, from 0"
        )
    indices, arguments = _indices(graph), {}
    for number, parameter in enumerate(graph.parameters):
        for leaf in numpy_arrays.leaves(parameter.shape, (number,)):
            # Of NumPy's generators, only this one promises the same values in every release.
            random = numpy.random.RandomState([seed, *leaf.index_])
            if number in given:
                values = _given(given[number], leaf)
            elif leaf.type[0] in "su" and parameter.id in indices:
                values = _draw_indices(random, leaf, indices[parameter.id])
            else:
                values = _draw(random, leaf, *RANGES[range_])
            arguments[leaf.index_] = values.astype(numpy_arrays.dtype(leaf.type))
    return arguments


def nudged(array: Array, step: float, seed: list[int]) -> Array:
    """Floats moved at random by up to `step` of their size."""
    if array.dtype.kind in "biu" or "int" in array.dtype.name:
        return array
    factors = 1 + numpy.random.RandomState(seed).uniform(-1, 1, array.shape) * step
    return numpy.asarray(numpy_arrays.widened(array) * factors).astype(array.dtype)


def _draw(random: numpy.random.RandomState, leaf: Leaf, low: float, high: float) -> Array:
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


def _draw_indices(random: numpy.random.RandomState, leaf: Leaf, wanted: _Indices) -> Array:
    bound = max(1, min(wanted.bound, numpy_arrays.limits(leaf.type).max + 1))
    if wanted.unique:
        values = random.permutation(max(bound, leaf.size))[: leaf.size]
    else:
        values = random.randint(0, bound, leaf.size)
    return (numpy.sort(values) if wanted.sorted else values).reshape(leaf.dimensions)


def _indices(graph: Graph) -> dict[int, _Indices]:
    """By the id of each instruction whose value ends up as an index."""
    passed = collections.defaultdict(list)
    for call in graph.instructions.values():
        if call.opcode in ("call", "fusion"):
            parameters = graph.parameters_of(graph.callees(call)[0])
            for parameter, operand in zip(parameters, graph.operands(call), strict=True):
                passed[parameter.id].append(operand)
    pending = [use for each in graph.instructions.values() for use in _index_uses(graph, each)]
    found: dict[int, _Indices] = {}
    while pending:
        at, new = pending.pop()
        old = found.get(at.id, new)
        new = _Indices(min(old.bound, new.bound), old.unique | new.unique, old.sorted | new.sorted)
        if found.get(at.id) != new:
            found[at.id] = new
            sources = graph.operands(at) if at.opcode in _KEEP_INDICES else passed[at.id]
            pending += ((source, new) for source in sources)
    return found


def _index_uses(graph: Graph, user: Any) -> Iterator[tuple[Any, _Indices]]:
    if user.opcode not in ("gather", "scatter", "dynamic-slice", "dynamic-update-slice"):
        return
    array, *rest = graph.operands(user)
    sizes = array.shape.dimensions
    if user.opcode == "gather":
        indexed = user.gather_dimension_numbers.start_index_map
        room = (sizes[each] - user.gather_slice_sizes[each] + 1 for each in indexed)
        yield rest[0], _Indices(min(room, default=1), False, user.indices_are_sorted)
    elif user.opcode == "scatter":
        indexed = user.scatter_dimension_numbers.scatter_dims_to_operand_dims
        bound = min((sizes[each] for each in indexed), default=1)
        yield (
            rest[len(rest) // 2 - 1],
            _Indices(bound, user.unique_indices, user.indices_are_sorted),
        )
    else:
        window = user.shape if user.opcode == "dynamic-slice" else rest.pop(0).shape
        for start, size, taken in zip(rest, sizes, window.dimensions, strict=False):
            yield start, _Indices(size - taken + 1)


def _given(text: str, leaf: Leaf) -> Array:
    """The user's values: one number for every element, or a NumPy file."""
    option = f"--argument {leaf.index_[0]}={text}"
    if len(leaf.index_) > 1:
        raise UsageError(f"{option}: this parameter is a tuple; only an array can be given")
    try:
        if text.endswith(".npy"):
            values = numpy.load(text)
        else:
            values = numpy.array(float(text) if numpy_arrays.is_float(leaf.type) else int(text))
        if values.dtype.kind == "V":  # How NumPy saves bf16 and the like.
            values = values.view(numpy_arrays.dtype(leaf.type))
        stored = values.astype(numpy_arrays.dtype(leaf.type))
    except (OSError, ValueError, EOFError, OverflowError, TypeError) as error:
        raise UsageError(f"{option}: {error}; give a {leaf.type} number or a .npy file") from None
    if values.shape not in ((), leaf.dimensions):
        raise UsageError(f"{option}: its shape is {list(values.shape)}; give a {leaf}")
    if not numpy_arrays.is_float(leaf.type) and (stored.astype(values.dtype) != values).any():
        raise UsageError(f"{option}: a value does not fit; give values of type {leaf.type}")
    return numpy.broadcast_to(stored, leaf.dimensions)
