"""Operations that combine or order many elements."""

from typing import NamedTuple

from hlo_lit._hlo.shapes import bits_of

from . import elements
from .builder import Builder, Result, Value, require
from .combiners import combiner, comparator, comparison, identities
from .elementwise import epilogue, rounded


class Window(NamedTuple):
    """Along one dimension."""

    size: int = 1
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    dilation: int = 1

    @classmethod
    def draw(cls, b: Builder, dilated: bool = True) -> "Window":
        choice = b.rng.choice
        dilations = (choice((1, 1, 1, 1, 2, 3)) if dilated else 1 for _ in range(2))
        pads = (choice((0, 0, 1, 2, -1) if dilated else (0, 0, 1, 2)) for _ in range(2))
        return cls(choice((1, 2, 3, 3, 4, 5)), choice((1, 1, 2, 3)), *pads, *dilations)

    def count(self, extent: int) -> int:
        """Of its places in a dimension of this size."""
        base = (extent - 1) * self.base_dilation + 1 + self.low + self.high
        require(extent and base >= (span := (self.size - 1) * self.dilation + 1))
        return (base - span) // self.stride + 1


def _written(windows: list[Window]) -> str:
    fields: dict[str, list[object]] = {
        "size": [each.size for each in windows],
        "stride": [each.stride for each in windows],
        "pad": [f"{each.low}_{each.high}" for each in windows],
        "lhs_dilate": [each.base_dilation for each in windows],
        "rhs_dilate": [each.dilation for each in windows],
    }
    parts = (f"{key}={'x'.join(map(str, each))}" for key, each in fields.items())
    return f"{{{' '.join(parts)}}}"


def reduce(b: Builder, x: Value) -> Value:
    gone = b.some(x.rank, 1)
    function, identity, rounds = combiner(b, x)
    sizes = [each for at, each in enumerate(x.sizes) if at not in gone]
    operands = x, b.scalar(x.type, identity)
    result = b.emit("reduce", x.type, sizes, *operands, dimensions=gone, to_apply=function)
    result = rounded(result, rounds)
    if b.rng.random() < 0.7 or x.type == "pred":
        return result
    # As in a softmax or a norm.
    again = b.broadcast(result, x.sizes, (at for at in range(x.rank) if at not in gone))
    return rounded(b.same(b.rng.choice(("subtract", "multiply")), x, again))


def reduce_together(b: Builder, x: Value) -> Value:
    """Two arrays in one reduction, each in its own way."""
    gone, arrays = b.some(x.rank, 1), [x, b.operand(b.rng.choice((x.type, "s32")), x.sizes)]
    ways = [b.rng.choice([*identities(each.type).items()]) for each in arrays]

    def both(inner: Builder, values: list[Value]) -> Result:
        return inner.pack([inner.same(ways[n][0], values[n], values[n + 2]) for n in range(2)])

    sizes = tuple(each for at, each in enumerate(x.sizes) if at not in gone)
    results = [rounded(each._replace(sizes=sizes)) for each in arrays]
    starts = [b.scalar(each.type, start) for each, (_, start) in zip(arrays, ways, strict=True)]
    function = b.scalar_function([each.type for each in arrays] * 2, both)
    made = b.several("reduce", results, *arrays, *starts, dimensions=gone, to_apply=function)
    b.values.append(b.element(made, 1, results[1]))
    return b.element(made, 0, results[0])


def argmax(b: Builder, x: Value) -> Value:
    def better(inner: Builder, values: list[Value]) -> Result:
        old, at, new, to = values
        tie = inner.same("and", comparison(inner, old, new, "EQ"), comparison(inner, at, to, "LT"))
        keep = inner.same("or", comparison(inner, old, new, "GT"), tie)
        pairs = ((old, new), (at, to))
        return inner.pack([inner.emit("select", a.type, (), keep, a, c) for a, c in pairs])

    require(not x.rounded and x.is_ordered)
    gone = b.rng.choice(b.some(x.rank, 1))
    sizes = tuple(each for at, each in enumerate(x.sizes) if at != gone)
    results = [x._replace(sizes=sizes), Value("", "s32", sizes)]
    places = b.emit("iota", "s32", x.sizes, iota_dimension=gone)
    operands = x, places, b.scalar(x.type, elements.limits(x.type)[0]), b.scalar("s32", 2**31 - 1)
    function = b.scalar_function([x.type, "s32"] * 2, better)
    both = b.several("reduce", results, *operands, dimensions=[gone], to_apply=function)
    return b.element(both, 1, results[1])


def reduce_window(b: Builder, x: Value) -> Value:
    """A pooling, or a cumulative sum."""
    windows = [Window()] * x.rank
    cumulative = b.rng.random() < 0.3
    for at in b.some(x.rank, 1)[: 1 if cumulative else 2]:
        low, high = b.rng.sample((0, x.sizes[at] - 1), 2)
        windows[at] = Window(x.sizes[at], 1, low, high) if cumulative else Window.draw(b)
        require(0 < windows[at].size <= 300)
    function, identity, rounds = combiner(b, x)
    sizes = list(map(Window.count, windows, x.sizes))
    operands = x, b.scalar(x.type, identity)
    result = b.emit(
        "reduce-window", x.type, sizes, *operands, window=_written(windows), to_apply=function
    )
    return rounded(result, rounds)


def select_and_scatter(b: Builder, x: Value) -> Value:
    require(not x.rounded and x.is_ordered)
    windows = [Window()] * x.rank
    for at in b.some(x.rank, 1)[:2]:
        window = Window.draw(b, dilated=False)
        windows[at] = window._replace(size=max(window.size, window.low + 1, window.high + 1))
    source = b.operand(x.type, map(Window.count, windows, x.sizes))
    direction = b.rng.choice(("GE", "GE", "LE", "GT"))
    select = b.scalar_function(
        [x.type] * 2, lambda to, two: comparison(to, two[0], two[1], direction)
    )
    add = b.scalar_function([x.type] * 2, lambda inner, both: inner.same("add", *both))
    attributes = {"window": _written(windows), "select": select, "scatter": add}
    return rounded(b.same("select-and-scatter", x, source, b.scalar(x.type, 0), **attributes))


def sort(b: Builder, x: Value) -> Value:
    """Its result may be cut short, as for the few largest."""
    at = b.rng.choice(b.some(x.rank, 1))
    places = b.emit("iota", "s32", x.sizes, iota_dimension=at)
    other = b.operand(b.rng.choice((x.type, "s32", "f32")), x.sizes)
    arrays = [x, *b.rng.choice(([], [places], [other]))]
    require(x.is_ordered and not any(each.rounded for each in arrays))
    is_stable = b.rng.choice(("true", "true", "true", "false"))
    attributes = {"dimensions": [at], "is_stable": is_stable, "to_apply": comparator(b, arrays)}
    if len(arrays) == 1:
        results = [b.same("sort", x, **attributes)]
    else:
        both = b.several("sort", arrays, *arrays, **attributes)
        results = [b.element(both, index, arrays[index]) for index in b.some(2, 1)]
    if b.rng.random() < 0.3:
        kept = [range(b.rng.randint(min(n, 1), n) if i == at else n) for i, n in enumerate(x.sizes)]
        results = [b.slice(each, kept) for each in results]
    b.values += results[1:]
    return results[0]


def scan(b: Builder, x: Value) -> Value:
    """A running sum, or the like."""
    at, (opcode, start) = (
        b.rng.choice(b.some(x.rank, 1)),
        b.rng.choice([*identities(x.type).items()]),
    )
    require(min(x.sizes))
    carry = rounded(x._replace(sizes=x.sizes[:at] + x.sizes[at + 1 :]))
    inner = Builder(b.style)
    both = [inner.parameter(x.type, carry.sizes) for _ in range(2)]
    function = inner.finish(inner.pack([inner.same(opcode, *both)] * 2))
    switches = {each: b.rng.choice(("true", "false")) for each in ("is_reverse", "is_associative")}
    options = {"dimensions": [at], "num_carries": 1, "to_apply": function, **switches}
    made = b.several("scan", [x, carry], x, b.splat(carry, start), **options)
    return b.element(made, 0, rounded(x))


def topk(b: Builder, x: Value) -> Value:
    require(x.rank and min(x.sizes) and not x.rounded and x.is_ordered)
    sizes = (*x.sizes[:-1], b.rng.randint(1, min(x.sizes[-1], 16)))
    results = [x._replace(sizes=sizes), Value("", "s32", sizes)]
    both = b.several(
        "topk", results, x, k=sizes[-1], largest=b.rng.choice(("true", "true", "false"))
    )
    return b.element(both, index := b.rng.randrange(2), results[index])


def dot(b: Builder, x: Value) -> Value:
    """Half are as a layer has them, and half have their dimensions in any order."""
    require(x.rank and x.type != "pred")
    plain = b.rng.random() < 0.5
    order = list(range(x.rank)) if plain else b.rng.sample(range(x.rank), x.rank)
    count = 1 if plain else b.rng.randint(0, min(2, x.rank))
    rest, contracting = order[: x.rank - count], order[x.rank - count :]
    batch = rest[: b.rng.randint(0, max(len(rest) - plain, 0))]
    free = [-1 - each for each in range(1 if plain else b.rng.randint(0, 2))]
    right = [*batch, *contracting, *free]
    right = right if plain else b.rng.sample(right, len(right))
    other = b.rng.choice((b.parameter, b.parameter, b.operand))(
        x.type, [x.sizes[at] if at >= 0 else b.extent() for at in right]
    )
    sizes = [x.sizes[at] for at in (*batch, *sorted(rest[len(batch) :]))]
    sizes += (size for at, size in zip(right, other.sizes, strict=True) if at < 0)
    wider = x.type if x.is_complex or bits_of(x.type) > 16 else "f32" if x.is_float else "s32"
    attributes = {}
    for role, dimensions in {"batch": batch, "contracting": contracting}.items():
        attributes[f"lhs_{role}_dims"] = dimensions
        attributes[f"rhs_{role}_dims"] = list(map(right.index, dimensions))
    made = rounded(b.emit("dot", b.rng.choice((x.type, wider)), sizes, x, other, **attributes))
    return epilogue(b, made) if plain and x.is_ordered else made


def convolution(b: Builder, x: Value) -> Value:
    require(x.rank in (3, 4) and x.type != "pred" and min(x.sizes))
    spatial = "01"[: x.rank - 2]
    usual = (f"b{spatial}f", f"{spatial}io", f"b{spatial}f")
    shuffles = b.rng.random() < 0.4
    labels = ["".join(b.rng.sample(each, x.rank)) if shuffles else each for each in usual]
    extent = dict(zip(labels[0], x.sizes, strict=True))
    windows = {each: Window.draw(b) for each in spatial}
    grouped = b.rng.choice("--fb")
    divisors = [n for n in (2, 3, 4, extent.get(grouped, 1)) if extent.get(grouped, 1) % n == 0]
    groups = {"f": 1, "b": 1, grouped: b.rng.choice(divisors)}
    outputs = groups["f"] * groups["b"] * b.rng.choice((1, 2, b.extent()))
    kernel = {"i": extent["f"] // groups["f"], "o": outputs}
    kernel |= {each: window.size for each, window in windows.items()}
    result = {"b": extent["b"] // groups["b"], "f": outputs}
    result |= {each: window.count(extent[each]) for each, window in windows.items()}
    operands = x, b.parameter(x.type, (kernel[each] for each in labels[1]))
    made = b.emit(
        *("convolution", x.type, (result[each] for each in labels[2]), *operands),
        window=_written(list(windows.values())),
        dim_labels="{}_{}->{}".format(*labels),
        feature_group_count=groups["f"],
        batch_group_count=groups["b"],
    )
    return rounded(made) if shuffles or x.is_complex else epilogue(b, made)
