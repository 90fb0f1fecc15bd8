"""Loops, branches, calls, and what replicas do together."""

import operator

from hlo_lit._hlo.lexing import listed
from hlo_lit._hlo.shapes import Shape

from . import elements
from .builder import Builder, Operation, Result, Value, require
from .combiners import combiner
from .elementwise import DIRECTIONS, rounded
from .movement import replaced

_MOST_TRIPS = 5
_COUNTERS = (*["s32"] * 6, "s8", "u8", "s16", "u32", "s64")
_DEEPEST = 2


def _few_steps(b: Builder, x: Value) -> Value:
    return b.grow(x, b.rng.randint(1, 3))


def _count(b: Builder, type_: str) -> tuple[int, int, str, int]:
    """A counter's start and stride, and the test and limit that soon stop it. It may wrap."""
    if b.rng.random() < 0.6:
        first = b.rng.choice((0, 0, 0, 1, 2))
        return first, b.rng.choice((1, 1, 1, 2)), "LT", first + b.rng.choice((0, 1, 2, 3, 3, 4, 5))
    least, most = map(int, elements.limits(type_))

    def wrapped(number: int) -> int:
        return (number - least) % (most + 1 - least) + least

    first, stride = b.rng.choice((0, 3, least + 1, most - 2)), b.rng.choice((1, 2, 3, -1, -2))
    counts = [wrapped(first + trip * stride) for trip in range(_MOST_TRIPS + 1)]
    direction, limit = (
        b.rng.choice(DIRECTIONS),
        wrapped(b.rng.choice(counts) + b.rng.randint(-1, 1)),
    )
    require(not all(getattr(operator, direction.lower())(each, limit) for each in counts))
    return first, stride, direction, limit


def loop(b: Builder, x: Value, step: Operation = _few_steps) -> Value:
    """With a constant count of trips. What the body takes from outside is carried unchanged."""
    require(b.depth < _DEEPEST)
    body, type_ = Builder(b.style, b), b.rng.choice(_COUNTERS)
    first, stride, direction, limit = _count(b, type_)
    body.counter = counter = body.take(b.scalar(type_, first))
    # With two, each trip's result is also carried into the trip after the next.
    starts = [x, b.operand(x.type, x.sizes)] if b.rng.random() < 0.25 else [x]
    carried = [body.take(rounded(each)) for each in starts]
    body.values += carried[:-1]
    results = [body.fit(step(body, carried[-1]), x), *carried[:-1]]
    opcode = "add" if stride > 0 else "subtract"
    following = body.same(opcode, counter, body.scalar(type_, abs(stride)))
    rest = [body.element(body.state, at, each) for at, each in enumerate(body.passed)]
    body_name = body.finish(body.pack([following, *results, *rest[1 + len(results) :]]))

    condition = Builder(b.style, b)
    count, *_ = [condition.take(each) for each in body.passed]
    operands = count, condition.scalar(type_, limit)
    test = condition.finish(condition.emit("compare", "pred", (), *operands, direction=direction))
    made = b.several("while", body.passed, b.pack(body.passed), condition=test, body=body_name)
    if b.rng.random() < 0.2:
        b.values.append(b.element(made, 0, counter))
    return b.element(made, b.rng.randint(1, len(results)), rounded(x))


def conditional(b: Builder, x: Value) -> Value:
    require(b.depth < _DEEPEST)
    count = b.rng.choice((2, 2, 3))
    choice = b.operand(b.rng.choice(("s32", "pred")) if count == 2 else "s32", ())
    operands: list[Result] = [choice]
    branches = []
    for _ in range(count):
        branch = Builder(b.style, b)
        branch.in_step = False
        own = branch.take(x)
        branches.append(branch.finish(branch.fit(branch.grow(own, b.rng.randint(0, 2)), own)))
        operands.append(b.pack(branch.passed))
    attributes = {"branch_computations": listed(branches)}
    if choice.type == "pred":
        attributes = {"true_computation": branches[0], "false_computation": branches[1]}
    made = b.add("conditional", x.shape, *operands, **attributes)
    return rounded(x)._replace(name=made.name)


def call(b: Builder, x: Value) -> Value:
    require(b.depth < _DEEPEST)
    callee = Builder(b.style, b)
    result = _few_steps(callee, callee.take(x))
    function = callee.finish(result)
    made = b.add("call", result.shape, b.pack(callee.passed), to_apply=function)
    return result._replace(name=made.name)


def barrier(b: Builder, x: Value) -> Value:
    opcode = b.rng.choice(("opt-barrier", "copy", "add-dependency"))
    if opcode != "add-dependency":
        return b.same(opcode, x)
    return x._replace(name=b.add(opcode, x.shape, x, b.add("after-all", Shape("token"))).name)


def _groups(b: Builder) -> tuple[int, str]:
    """The size of each group of replicas, and the groups."""
    count = b.style.replicas
    require(count > 1 and b.in_step)
    size = b.rng.choice([each for each in range(2, count + 1) if count % each == 0] * 3 + [1])
    ids = b.rng.choice(([*range(count)], b.rng.sample(range(count), count)))
    return size, listed(listed(ids[at : at + size]) for at in range(0, count, size))


def all_reduce(b: Builder, x: Value) -> Value:
    """Or a reduce-scatter."""
    (size, groups), (function, _, rounds) = _groups(b), combiner(b, x, plain=True)
    even = [at for at, each in enumerate(x.sizes) if each % size == 0]
    attributes = {"replica_groups": groups, "to_apply": function}
    if even and b.rng.random() < 0.4:
        at = b.rng.choice(even)
        sizes = replaced(x.sizes, at, x.sizes[at] // size)
        result = b.emit("reduce-scatter", x.type, sizes, x, dimensions=[at], **attributes)
    else:
        result = b.same("all-reduce", x, **attributes)
    return rounded(result, rounds)


def all_gather(b: Builder, x: Value) -> Value:
    (size, groups), at = _groups(b), b.rng.choice(b.some(x.rank, 1))
    sizes = replaced(x.sizes, at, x.sizes[at] * size)
    return b.emit("all-gather", x.type, sizes, x, replica_groups=groups, dimensions=[at])


def all_to_all(b: Builder, x: Value) -> Value:
    (size, groups), at = _groups(b), b.rng.choice(b.some(x.rank, 1))
    require(x.sizes[at] % size == 0)
    return b.same("all-to-all", x, replica_groups=groups, dimensions=[at])


def collective_permute(b: Builder, x: Value) -> Value:
    _groups(b)
    count = b.style.replicas
    targets = b.rng.sample(range(count), count)
    pairs = [listed([each, targets[each]]) for each in b.some(count, 1)]
    return b.same("collective-permute", x, source_target_pairs=pairs)


def rooted(b: Builder, x: Value) -> Value:
    """The first replica of each group gives its array, or gets the sum."""
    _, groups = _groups(b)
    if b.rng.random() < 0.7:
        return b.same("collective-broadcast", x, replica_groups=groups)
    function, _, rounds = combiner(b, x, plain=True)
    return rounded(b.same("collective-reduce", x, replica_groups=groups, to_apply=function), rounds)


def ragged_all_to_all(b: Builder, x: Value) -> Value:
    """Each replica has a row of every other's result, which it may leave as it was."""
    count = b.style.replicas
    require(count > 1 and b.in_step and x.rank and min(x.sizes) and x.sizes[0] >= count)
    rows, sends = b.emit("iota", "s32", [count], iota_dimension=0), b.rng.choice((0, 1, 1, 1))
    own = b.broadcast(b.convert(b.emit("replica-id", "u32", ()), "s32"), rows.sizes, ())
    places = rows, b.splat(rows, sends), own, b.splat(rows, sends)
    operands = x, b.operand(x.type, x.sizes), *places
    return b.same("ragged-all-to-all", *operands, replica_groups=[listed(range(count))])


def own_slice(b: Builder, x: Value) -> Value:
    """The piece that belongs to this replica."""
    count, at = b.style.replicas, b.rng.choice(b.some(x.rank, 1))
    require(count > 1 and x.sizes[at] and x.sizes[at] % count == 0)
    sizes = replaced(x.sizes, at, x.sizes[at] // count)
    starts = [b.scalar("u32", 0)] * x.rank
    own = b.emit(b.rng.choice((*["replica-id"] * 4, "partition-id")), "u32", ())
    starts[at] = b.same("multiply", own, b.scalar("u32", sizes[at]))
    return b.emit("dynamic-slice", x.type, sizes, x, *starts, dynamic_slice_sizes=sizes)
