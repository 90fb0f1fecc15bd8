"""Operations that move elements, and compute nothing."""

import math
from collections.abc import Sequence

from .builder import Builder, Value, require
from .combiners import combiner
from .elementwise import rounded


def replaced(sizes: Sequence[int], dimension: int, size: int) -> list[int]:
    return [size if at == dimension else each for at, each in enumerate(sizes)]


def broadcast(b: Builder, x: Value) -> Value:
    rank = x.rank + b.rng.randint(1, 2)
    kept = sorted(b.rng.sample(range(rank), x.rank))
    sizes = [x.sizes[kept.index(at)] if at in kept else b.extent() for at in range(rank)]
    return b.broadcast(x, tuple(sizes), kept)


def reshape(b: Builder, x: Value) -> Value:
    """Merges, splits or adds dimensions."""
    sizes = list(x.sizes)
    for _ in range(b.rng.randint(1, 2)):
        at = b.rng.randint(0, len(sizes))
        merged = math.prod(sizes[at : at + (width := b.rng.randint(0, 2))])
        factor = b.rng.choice([each for each in range(1, 17) if merged % each == 0])
        sizes[at : at + width] = b.rng.choice(([merged], [factor, merged // factor]))
    return b.emit("reshape", x.type, sizes, x)


def transpose(b: Builder, x: Value) -> Value:
    require(x.rank > 1)
    order = b.rng.sample(range(x.rank), x.rank)
    return b.emit("transpose", x.type, (x.sizes[at] for at in order), x, dimensions=order)


def reverse(b: Builder, x: Value) -> Value:
    return b.same("reverse", x, dimensions=b.some(x.rank, 1))


def shuffle(b: Builder, x: Value) -> Value:
    dimensions = b.some(x.rank, 1)
    shifts = [b.rng.randint(-x.sizes[at], 2 * x.sizes[at]) for at in dimensions]
    return b.same("shuffle", x, dimensions=dimensions, mode="rotate", shifts=shifts)


def slice_(b: Builder, x: Value) -> Value:
    ranges = [range(each) for each in x.sizes]
    for at in b.some(x.rank, 1):
        start = b.rng.choice((0, b.rng.randint(0, max(x.sizes[at] - 1, 0))))
        stop = b.rng.choice((x.sizes[at], b.rng.randint(min(start + 1, x.sizes[at]), x.sizes[at])))
        ranges[at] = range(start, stop, b.rng.choice((1, 1, 1, 2, 3)))
    return b.slice(x, ranges)


def pad(b: Builder, x: Value) -> Value:
    sizes, padding = list(x.sizes), ["0_0_0"] * x.rank
    for at in b.some(x.rank, 1):
        low, high = (b.rng.choice((0, 0, 1, 2, 3, b.extent(), -1, -2)) for _ in range(2))
        interior = b.rng.choice((0, 0, 0, 1, 2))
        sizes[at] += low + high + interior * max(sizes[at] - 1, 0)
        padding[at] = f"{low}_{high}_{interior}"
    return b.emit("pad", x.type, sizes, x, b.operand(x.type, ()), padding="x".join(padding))


def concatenate(b: Builder, x: Value) -> Value:
    """Of other arrays, or of pieces of this one, as a shift or a rotation has."""
    at = b.rng.choice(b.some(x.rank, 1))
    pieces, size = [x], x.sizes[at]
    if size > 1 and b.rng.random() < 0.4:
        cut = b.rng.randrange(1, size)
        ranges = [range(each) for each in x.sizes]
        halves = (range(cut, size), range(cut))
        pieces = [b.slice(x, [*ranges[:at], each, *ranges[at + 1 :]]) for each in halves]
    for _ in range(b.rng.randint(2 - len(pieces), 3 - len(pieces))):
        other = b.operand(x.type, replaced(x.sizes, at, b.rng.choice((size, 1, b.extent()))))
        pieces.insert(b.rng.randint(0, len(pieces)), other)
    sizes = replaced(x.sizes, at, sum(each.sizes[at] for each in pieces))
    return b.emit("concatenate", x.type, sizes, *pieces, dimensions=[at])


def _window(b: Builder, x: Value) -> list[int]:
    require(x.rank and min(x.sizes))
    return [b.rng.choice((each, 1, b.rng.randint(1, each))) for each in x.sizes]


def _starts(b: Builder, whole: Sequence[int], window: Sequence[int]) -> list[Value]:
    return [b.start(size - taken) for size, taken in zip(whole, window, strict=True)]


def dynamic_slice(b: Builder, x: Value) -> Value:
    window = _window(b, x)
    starts = _starts(b, x.sizes, window)
    return b.emit("dynamic-slice", x.type, window, x, *starts, dynamic_slice_sizes=window)


def dynamic_update_slice(b: Builder, x: Value) -> Value:
    update = b.operand(x.type, _window(b, x))
    if b.rng.random() < 0.3:
        larger = [each + b.rng.choice((0, b.extent())) for each in x.sizes]
        x, update = b.operand(x.type, larger), x
    return b.same("dynamic-update-slice", x, update, *_starts(b, x.sizes, update.sizes))


def update_from_itself(b: Builder, x: Value) -> Value:
    """The update is a piece of the same array, which a kernel may be overwriting as it reads."""
    piece = b.rng.choice((dynamic_slice, slice_))(b, x)
    require(x.rank and min(piece.sizes))
    if b.rng.random() < 0.6:
        piece = b.fit(b.rng.choice((reverse, *b.style.operations))(b, piece), piece)
    return b.same("dynamic-update-slice", x, piece, *_starts(b, x.sizes, piece.sizes))


def dynamic_size(b: Builder, x: Value) -> Value:
    """A dimension is cut short as the program runs, and the array is reduced or measured."""
    require(x.rank and min(x.sizes))
    at = b.rng.randrange(x.rank)
    bounds = b.scalar("s32", 1), b.parameter("s32", ()), b.scalar("s32", x.sizes[at])
    size = b.same("clamp", *bounds)
    cut, kept = b.same("set-dimension-size", x, size, dimensions=[at]), x.shape.dimensions
    dimensions = tuple(f"<={each}" if n == at else each for n, each in enumerate(kept))
    b.instructions[-1].shape = x.shape._replace(dimensions=dimensions)
    if b.rng.random() < 0.4:
        count = b.same("multiply", size, b.scalar("s32", math.prod(x.sizes) // x.sizes[at]))
        cut, at = b.emit("dynamic-reshape", x.type, [math.prod(x.sizes)], cut, count), 0
        b.instructions[-1].shape = x.shape._replace(dimensions=(f"<={cut.sizes[0]}",))
    if b.rng.random() < 0.2:
        return b.emit("get-dimension-size", "s32", (), cut, dimensions=[at])
    function, identity, rounds = combiner(b, x)
    operands, sizes = (cut, b.scalar(x.type, identity)), cut.sizes[:at] + cut.sizes[at + 1 :]
    result = b.emit("reduce", x.type, sizes, *operands, dimensions=[at], to_apply=function)
    return rounded(result, rounds)


class _Indexing:
    """What a gather and a scatter share: windows of an operand, at a batch of indices."""

    def __init__(self, b: Builder, x: Value) -> None:
        self.window = _window(b, x)
        self.indexed = b.rng.sample(range(x.rank), b.rng.randint(1, min(x.rank, 2)))
        for at in self.indexed:
            self.window[at] = b.rng.choice((1, 1, self.window[at]))
        batch = [b.extent() for _ in range(b.rng.randint(0, 2))]
        others = [at for at in range(x.rank) if at not in self.indexed]
        self.batching = others[:1] if batch and b.rng.random() < 0.25 else []
        for at in self.batching:
            batch[0], self.window[at] = x.sizes[at], 1
        single = (at for at in range(x.rank) if self.window[at] == 1 and at not in self.batching)
        self.collapsed = [at for at in single if b.rng.random() < 0.7]
        gone = (*self.collapsed, *self.batching)
        offsets = [each for at, each in enumerate(self.window) if at not in gone]
        rank = len(batch) + len(offsets)
        last = list(range(len(batch), rank))
        self.offset_dims = b.rng.choice((last, sorted(b.rng.sample(range(rank), len(offsets)))))
        inner, outer = iter(offsets), iter(batch)
        self.sizes = [next(inner if at in self.offset_dims else outer) for at in range(rank)]
        self.vector_dim = len(batch)
        sizes = (*batch, len(self.indexed))
        choose = b.operand if b.rng.random() < 0.25 else b.parameter
        self.indices = choose(b.style.index_type, sizes)

    def batching_dims(self, operands: str, indices: str) -> dict[str, list[int]]:
        return {operands: self.batching, indices: [0]} if self.batching else {}


def gather(b: Builder, x: Value) -> Value:
    at = _Indexing(b, x)
    return b.emit(
        *("gather", x.type, at.sizes, x, at.indices),
        offset_dims=at.offset_dims,
        collapsed_slice_dims=at.collapsed,
        start_index_map=at.indexed,
        index_vector_dim=at.vector_dim,
        slice_sizes=at.window,
        **at.batching_dims("operand_batching_dims", "start_indices_batching_dims"),
    )


def _subtracted(b: Builder, both: list[Value]) -> Value:
    return b.same("subtract", *both)


def scatter(b: Builder, x: Value) -> Value:
    at = _Indexing(b, x)
    function, _, rounds = combiner(b, x)
    if (chance := b.rng.random()) < 0.25:
        function = b.scalar_function([x.type] * 2, lambda _, values: values[1])
    elif chance < 0.35 and x.type != "pred":
        function, rounds = b.scalar_function([x.type] * 2, _subtracted), True
    updates = b.operand(x.type, at.sizes)
    if b.rng.random() < 0.3:  # The array gives its own updates, to itself or to zeros.
        updates = b.fit(x, updates)
        x = b.rng.choice((x, b.splat(x, 0)))
    result = b.same(
        *("scatter", x, at.indices, updates),
        update_window_dims=at.offset_dims,
        inserted_window_dims=at.collapsed,
        scatter_dims_to_operand_dims=at.indexed,
        index_vector_dim=at.vector_dim,
        to_apply=function,
        **at.batching_dims("input_batching_dims", "scatter_indices_batching_dims"),
    )
    return rounded(result, rounds)
