"""Operations that combine or order many elements."""

from typing import NamedTuple

from .builder import Builder, Result, Value, require
from .elementwise import epilogue, rounded


class Combiner(NamedTuple):
    function: str
    identity: object
    rounds: bool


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


def _limits(x: Value) -> tuple[object, object]:
    if x.is_float:
        return "-inf", "inf"
    bits = int(x.type[1:]) - (x.type[0] == "s")
    return -(2**bits) if x.type[0] == "s" else 0, 2**bits - 1


def combiner(b: Builder, x: Value) -> Combiner:
    identities: dict[str, object] = {"and": "true", "or": "false"}
    if x.type != "pred":
        identities = {"add": 0, **dict(zip(("maximum", "minimum"), _limits(x), strict=True))}
    opcode = b.rng.choice([*identities, next(iter(identities))])
    function = b.scalar_function([x.type] * 2, lambda inner, both: inner.same(opcode, *both))
    return Combiner(function, identities[opcode], x.is_float and opcode == "add")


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


def _comparison(b: Builder, left: Value, right: Value, direction: str) -> Value:
    return b.emit("compare", "pred", (), left, right, direction=direction)


def argmax(b: Builder, x: Value) -> Value:
    def better(inner: Builder, values: list[Value]) -> Result:
        old, at, new, to = values
        tie = inner.same(
            "and", _comparison(inner, old, new, "EQ"), _comparison(inner, at, to, "LT")
        )
        keep = inner.same("or", _comparison(inner, old, new, "GT"), tie)
        pairs = ((old, new), (at, to))
        return inner.pack([inner.emit("select", a.type, (), keep, a, c) for a, c in pairs])

    require(not x.rounded and x.type != "pred")
    gone = b.rng.choice(b.some(x.rank, 1))
    sizes = tuple(each for at, each in enumerate(x.sizes) if at != gone)
    results = [x._replace(sizes=sizes), Value("", "s32", sizes)]
    places = b.emit("iota", "s32", x.sizes, iota_dimension=gone)
    operands = x, places, b.scalar(x.type, _limits(x)[0]), b.scalar("s32", 2**31 - 1)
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
    require(not x.rounded and x.type != "pred")
    windows = [Window()] * x.rank
    for at in b.some(x.rank, 1)[:2]:
        window = Window.draw(b, dilated=False)
        windows[at] = window._replace(size=max(window.size, window.low + 1, window.high + 1))
    source = b.operand(x.type, map(Window.count, windows, x.sizes))
    types = [x.type] * 2
    select = b.scalar_function(types, lambda to, both: _comparison(to, both[0], both[1], "GE"))
    add = b.scalar_function(types, lambda inner, both: inner.same("add", *both))
    attributes = {"window": _written(windows), "select": select, "scatter": add}
    return rounded(b.same("select-and-scatter", x, source, b.scalar(x.type, 0), **attributes))


def sort(b: Builder, x: Value) -> Value:
    require(not x.rounded)
    at, direction = b.rng.choice(b.some(x.rank, 1)), b.rng.choice(("LT", "GT"))
    places = b.emit("iota", "s32", x.sizes, iota_dimension=at)
    arrays = [x, *b.rng.choice(([], [places], [b.operand(x.type, x.sizes)]))]
    function = b.scalar_function(
        [each.type for each in arrays for _ in range(2)],
        lambda inner, values: _comparison(inner, values[0], values[1], direction),
    )
    attributes = {"dimensions": [at], "is_stable": "true", "to_apply": function}
    if len(arrays) == 1:
        return b.same("sort", x, **attributes)
    both = b.several("sort", arrays, *arrays, **attributes)
    return b.element(both, index := b.rng.randrange(2), arrays[index])


def topk(b: Builder, x: Value) -> Value:
    require(x.rank and min(x.sizes) and not x.rounded and x.type != "pred")
    sizes = (*x.sizes[:-1], b.rng.randint(1, min(x.sizes[-1], 16)))
    results = [x._replace(sizes=sizes), Value("", "s32", sizes)]
    both = b.several("topk", results, x, k=sizes[-1], largest="true")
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
    wider = {"bf16": "f32", "f16": "f32", "s8": "s32"}.get(x.type, x.type)
    attributes = {}
    for role, dimensions in {"batch": batch, "contracting": contracting}.items():
        attributes[f"lhs_{role}_dims"] = dimensions
        attributes[f"rhs_{role}_dims"] = list(map(right.index, dimensions))
    made = rounded(b.emit("dot", b.rng.choice((x.type, wider)), sizes, x, other, **attributes))
    return epilogue(b, made) if plain else made


def convolution(b: Builder, x: Value) -> Value:
    require(x.rank in (3, 4) and x.is_float and min(x.sizes))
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
    return rounded(made) if shuffles else epilogue(b, made)
