"""Figures of drawn programs, held to a count that is made from the jaxpr and knows nothing of XLA.

HLO_LIT_DRAWS=N draws more programs.
"""

import collections
import math
import os
import random

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from hlo_lit import Range

DRAWS = int(os.environ.get("HLO_LIT_DRAWS", "6"))
TRIPS = 4  # The most that a drawn while loop makes.
WIDTHS = (1, 16, 48, 64)
TARGETS = {"cuda": "h100_sxm", "rocm": "mi300"}


class Drawn:
    """Steps from one matrix to the next. Each has arguments of its own, so XLA can drop none."""

    def __init__(self, seed):
        self.draw, self.shapes = random.Random(seed), []
        self.rows, width = self.draw.choice((1, 1, 32)), self.draw.choice(WIDTHS[1:])
        self.first = self.argument(self.rows, width)
        self.has_control_flow = False
        self.body = self.steps(width, self.draw.choice(WIDTHS[1:]), depth=seed % 3)
        self.moved = [(self.argument(24, 40), self.draw.random() < 0.7) for _ in range(seed % 4)]

    def __call__(self, *given):
        moved = [given[at].T if turns else jnp.copy(given[at]) for at, turns in self.moved]
        return self.body(given, given[self.first]), moved

    def argument(self, *shape):
        self.shapes.append(jax.ShapeDtypeStruct(shape, "float32"))
        return len(self.shapes) - 1

    def steps(self, first, last, depth):
        middle = self.draw.choice(WIDTHS if self.rows > 1 else WIDTHS[1:])
        parts = [self.step(first, depth), self.product(first, middle), self.product(middle, last)]

        def run(given, x):
            for part in parts:
                x = lax.optimization_barrier(part(given, x))
            return x

        return run

    def product(self, k, n):
        at = self.argument(k, n)
        return lambda given, x: x @ given[at]

    def step(self, width, depth):
        """One that keeps the width."""
        if depth:
            self.has_control_flow = True
            one, other = (self.steps(width, width, depth - 1) for _ in range(2))
            length = self.draw.randint(2, 5)
            return self.draw.choice([
                lambda g, x: lax.scan(lambda x, _: (one(g, x), None), x, length=length)[0],
                lambda g, x: lax.cond(x[0, 0] > 0, lambda: one(g, x), lambda: other(g, x)),
                lambda g, x: lax.while_loop(lambda x: x[0, 0] > 0, lambda x: one(g, x), x),
            ])  # fmt: skip
        scale, batch = self.argument(width), self.argument(self.rows, width, width)
        return self.draw.choice([
            lambda g, x: x * (x * x).sum(-1, keepdims=True),
            lambda g, x: x + (x * g[scale]).sum(-1, keepdims=True),
            lambda g, x: x + (g[batch] * x[:, None]).sum(-1),
            lambda g, x: jnp.einsum("bij,bj->bi", g[batch], x),
        ])  # fmt: skip


def count(jaxpr, pick):
    """The work of a run that takes the dearest or the cheapest way, as `pick` is max or min."""
    found = collections.Counter()
    for each in jaxpr.eqns:
        name, given = each.primitive.name, each.params
        if name == "dot_general":
            contracting = given["dimension_numbers"][0][0]
            depth = math.prod(each.invars[0].aval.shape[at] for at in contracting)
            size = each.outvars[0].aval.size
            found.update(matmul=2 * size * depth, flops=size * (2 * depth - 1))
        elif name in ("add", "mul"):
            found.update(flops=each.outvars[0].aval.size)
        elif name == "reduce_sum":
            found.update(flops=each.invars[0].aval.size - each.outvars[0].aval.size)
        elif name == "cond":
            ways = [count(branch.jaxpr, pick) for branch in given["branches"]]
            found.update({key: pick(way[key] for way in ways) for key in ("matmul", "flops")})
        elif inner := given.get("jaxpr") or given.get("body_jaxpr"):
            times = pick(0, TRIPS) if name == "while" else given.get("length", 1)
            found.update({key: times * n for key, n in count(inner.jaxpr, pick).items()})
    return found


def copied_bytes(jaxpr):
    """A result that is an argument, or its transpose, must be written to a buffer of its own."""
    moves = (e for e in jaxpr.eqns if e.primitive.name in ("transpose", "copy"))
    return sum(4 * e.outvars[0].aval.size for e in moves if e.outvars[0] in jaxpr.outvars)


@pytest.mark.parametrize(
    "platform", ["cpu", *(pytest.param(e, marks=getattr(pytest.mark, e)) for e in TARGETS)]
)
@pytest.mark.parametrize("seed", range(DRAWS))
def test_the_true_work_is_within_the_range(hlo, platform, seed):
    program = Drawn(seed)
    jaxpr = jax.make_jaxpr(program)(*program.shapes).jaxpr
    low, high = count(jaxpr, min), count(jaxpr, max)
    found = hlo.expect(
        program.__call__,
        *program.shapes,
        platform=platform,
        target=TARGETS.get(platform),
        limits="output_bytes>0",
        max_trip_count=TRIPS,
    )

    def ends(key):
        figure = found[key] if key in found else found.ranges[key]
        return (figure.least, figure.most) if isinstance(figure, Range) else (figure, figure)

    least, most = ends("f32_matmul_flops")
    assert least <= low["matmul"] <= high["matmul"] <= most <= 2 * high["flops"]
    # XLA's model of a GPU takes three flops for an elementwise operation, and a fusion may repeat
    # a small one.
    least, most = ends("total_flops")
    assert least <= 3.5 * low["flops"] + 100 and high["flops"] <= most <= 3.5 * high["flops"]
    # XLA also copies what a loop or a branch overwrites, which the jaxpr does not show.
    least, most = ends("total_copy_bytes")
    assert copied_bytes(jaxpr) <= least and (
        program.has_control_flow or copied_bytes(jaxpr) == most
    )
