"""Loops, branches, calls, and what replicas do together."""

from hlo_lit._hlo.lexing import listed

from .builder import Builder, Operation, Result, Value, require
from .elementwise import rounded
from .movement import replaced
from .reductions import combiner

_DEEPEST = 2


def _few_steps(b: Builder, x: Value) -> Value:
    return b.grow(x, b.rng.randint(1, 3))


def loop(b: Builder, x: Value, step: Operation = _few_steps) -> Value:
    """With a constant count of trips. What the body takes from outside is carried unchanged."""
    require(b.depth < _DEEPEST)
    body, first = Builder(b.style, b), b.rng.choice((0, 0, 0, 1, 2))
    body.counter = counter = body.take(b.scalar("s32", first))
    carried = body.take(rounded(x))
    result = body.fit(step(body, carried), carried)
    following = body.same("add", counter, body.scalar("s32", b.rng.choice((1, 1, 1, 2))))
    rest = [body.element(body.state, at, each) for at, each in enumerate(body.passed)][2:]
    body_name = body.finish(body.pack([following, result, *rest]))

    condition = Builder(b.style, b)
    count, *_ = [condition.take(each) for each in body.passed]
    limit = condition.scalar("s32", first + b.rng.choice((0, 1, 2, 3, 3, 4, 5)))
    goes_on = condition.emit("compare", "pred", (), count, limit, direction="LT")
    test = condition.finish(goes_on)
    made = b.several("while", body.passed, b.pack(body.passed), condition=test, body=body_name)
    return b.element(made, 1, rounded(x))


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
    return b.same(b.rng.choice(("opt-barrier", "copy")), x)


def _groups(b: Builder) -> tuple[int, str]:
    """The size of each group of replicas, and the groups."""
    count = b.style.replicas
    require(count > 1 and b.in_step)
    size = b.rng.choice([each for each in range(2, count + 1) if count % each == 0] * 3 + [1])
    ids = b.rng.choice(([*range(count)], b.rng.sample(range(count), count)))
    return size, listed(listed(ids[at : at + size]) for at in range(0, count, size))


def all_reduce(b: Builder, x: Value) -> Value:
    """Or a reduce-scatter."""
    (size, groups), (function, _, rounds) = _groups(b), combiner(b, x)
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


def own_slice(b: Builder, x: Value) -> Value:
    """The piece that belongs to this replica."""
    count, at = b.style.replicas, b.rng.choice(b.some(x.rank, 1))
    require(count > 1 and x.sizes[at] and x.sizes[at] % count == 0)
    sizes = replaced(x.sizes, at, x.sizes[at] // count)
    starts = [b.scalar("u32", 0)] * x.rank
    starts[at] = b.same("multiply", b.emit("replica-id", "u32", ()), b.scalar("u32", sizes[at]))
    return b.emit("dynamic-slice", x.type, sizes, x, *starts, dynamic_slice_sizes=sizes)
