"""Totals for one call of a program: each instruction's share, as often as the instruction runs."""

import collections
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .._request import budget
from ..native.xla.cost import Cost
from . import matmuls
from .program import Program, config_of, moved_by, size_of

Amounts = Mapping[str, int | None]

# What these cost is what their computations cost.
CALLERS = ("while", "conditional", "call", "async-start")
_ASYNC_ENDS = ("async-update", "async-done")


class Share(NamedTuple):
    instruction: Any
    amount: int | None  # Of one run.
    times: int | None = 1
    in_loop: bool = False


def total(shares: Iterable[Share]) -> int | None:
    amounts = [None if e.amount is None or e.times is None else e.amount * e.times for e in shares]
    return None if None in amounts else sum(filter(None, amounts))


def shares(
    program: Program, amounts_of: Callable[[Any], Amounts], bound: int | None
) -> dict[str, list[Share]]:
    """By key, those that are not 0. `bound` stands for any trip count that XLA does not know."""
    own: dict[int, dict[str, list[Share]]] = {}
    # A module lists a computation after those that it calls.
    for id_, computation in program.computations.items():
        found = own[id_] = collections.defaultdict[str, list[Share]](list)
        for each in computation.instructions:
            for key, amount in amounts_of(each).items():
                found[key] += [Share(each, amount)] * (amount != 0)
            if each.opcode in (*CALLERS, "fusion"):
                called = [own[callee] for callee in each.called_computation_ids]
                for key, more in _through(each, called, bound):
                    found[key] += more
    return own[program.proto.entry_computation_id]


def _through(
    caller: Any, called: list[dict[str, list[Share]]], bound: int | None
) -> Iterable[tuple[str, list[Share]]]:
    if caller.opcode == "conditional":
        keys = {key for branch in called for key in branch}
        return ((key, max((e.get(key, []) for e in called), key=_dearness)) for key in keys)
    if caller.opcode != "while":
        return (item for each in called for item in each.items())
    body, condition = called
    rounds = [(body, bound), (condition, None if bound is None else bound + 1)]
    if (known := config_of(caller).get("known_trip_count")) is not None:
        # The runtime counts such a loop's rounds itself, and never runs its condition.
        rounds = [(body, int(known.get("n", 0)))]
    return (
        (key, [_repeated(share, times) for share in found])
        for each, times in rounds
        for key, found in each.items()
        if times != 0
    )


def _dearness(branch: list[Share]) -> float:
    return float("inf") if (amount := total(branch)) is None else amount


def _repeated(share: Share, times: int | None) -> Share:
    product = None if times is None or share.times is None else share.times * times
    return share._replace(times=product, in_loop=True)


def work_of(program: Program, costs: Mapping[str, Cost]) -> Callable[[Any], Amounts]:
    """An instruction's part in every total but that of kernels. `costs` has the unfused ones."""
    counters = _loop_counters(program)

    def amounts_of(instruction: Any) -> Amounts:
        amounts: dict[str, int | None] = {}
        opcode = instruction.opcode.removesuffix("-start")
        if opcode == "copy":
            amounts["total_copy_bytes"] = size_of(moved_by(instruction))
        elif opcode in budget.COLLECTIVES or opcode in budget.TRANSFERS:
            count, size = budget.keys_of(opcode)
            amounts = {f"total_{count}": 1, f"total_{size}": size_of(moved_by(instruction))}
        elif opcode in matmuls.OPCODES:
            amounts = matmuls.work(program, instruction)
        is_work = instruction.opcode not in (*CALLERS, *_ASYNC_ENDS)
        if is_work and instruction.id not in counters and (cost := costs.get(instruction.name)):
            amounts |= _costs(program, instruction, cost, amounts)
        return amounts

    return amounts_of


def _costs(program: Program, instruction: Any, cost: Cost, as_matmul: Amounts) -> Amounts:
    """The model has no answer for most custom calls, but each reads its operands and writes."""
    flops: int | None = cost.flops
    target = instruction.custom_call_target
    if cost.flops < 0 and matmuls.NO_ARITHMETIC.match(target):
        flops = 0
    elif cost.flops < 0 or matmuls.MISCOUNTED.match(target):
        flops = next(iter(as_matmul.values()), None)
    accessed = cost.bytes_accessed
    if accessed < 0:
        accessed = sum(size_of(e.shape) for e in (instruction, *program.operands(instruction)))
    return {"total_flops": flops, "total_bytes_accessed": accessed}


def _loop_counters(program: Program) -> set[int]:
    """What only counts a loop's rounds is no work: the same program unrolled has none of it."""
    counters = set()
    for loop in (each for each in program.unfused() if each.opcode == "while"):
        variable = config_of(loop).get("known_induction_variable")
        body = program.computations[loop.called_computation_ids[0]]
        if variable is None or program.root_of(body.id).opcode != "tuple":
            continue
        index = int(variable.get("tuple_index", 0))
        pending = [program.operands(end)[index] for end in _ends(program, loop, body)]
        while pending:
            each = pending.pop()
            if each.id not in counters and not (each.shape.dimensions or each.shape.tuple_shapes):
                counters.add(each.id)
                pending += program.operands(each)
    return counters


def _ends(program: Program, loop: Any, body: Any) -> list[Any]:
    """The tuples that hold a loop's next and first values."""
    ends = [program.root_of(body.id), *program.operands(loop)]
    return [each for each in ends if each.opcode == "tuple"]
