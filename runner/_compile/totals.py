"""The figures that a module shows: counts, and totals for one call of it.

A total has each instruction's share, as often as the instruction runs.
"""

import collections
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from .._hlo.model import Instruction, Module
from .._hlo.shapes import Shape
from .._request import budget
from ..native.xla.cost import Cost
from . import matmuls
from .vector_products import VectorProducts

Amounts = Mapping[str, int | None]

# What these cost is what their computations cost.
CALLERS = ("while", "conditional", "call", "async-start")
_ASYNC_ENDS = ("async-update", "async-done")


class Share(NamedTuple):
    instruction: Instruction
    amount: int | None  # Of one run.
    times: int | None = 1
    in_loop: bool = False


def module_figures(program: Module) -> dict[str, int]:
    opcodes = [each.opcode for each in program.unfused()]
    stats = dict.fromkeys(budget.MODULE_KEYS, 0)
    stats.update(instructions=len(opcodes), fusions=opcodes.count("fusion"))
    for each in program.instructions():
        # One that async-start wraps is an ordinary instruction in a computation of its own.
        if (opcode := each.opcode.removesuffix("-start")) == "copy":
            stats["copies"] += 1
        elif opcode in budget.COLLECTIVES:
            count, size = budget.keys_of(opcode)
            stats[count] += 1
            stats[size] += moved_by(each).packed_bytes
    return stats


def moved_by(instruction: Instruction) -> Shape:
    """What a copy or a collective delivers. Some also return operands or contexts."""
    if instruction.opcode in ("all-gather-start", "collective-permute-start"):
        return instruction.shape.elements[1]
    if instruction.opcode in ("copy-start", *budget.TRANSFERS):
        return instruction.shape.elements[0]
    return instruction.shape


def total(shares: Iterable[Share]) -> int | None:
    amounts = [None if e.amount is None or e.times is None else e.amount * e.times for e in shares]
    return None if None in amounts else sum(filter(None, amounts))


def shares(
    program: Module, amounts_of: Callable[[Instruction], Amounts], bound: int | None
) -> dict[str, list[Share]]:
    """By key, those that are not 0. `bound` stands for any trip count that XLA does not know."""
    own: dict[str, dict[str, list[Share]]] = {}
    # A module lists a computation after those that it calls.
    for computation in program.computations:
        found = own[computation.name] = collections.defaultdict[str, list[Share]](list)
        for each in computation.instructions:
            for key, amount in amounts_of(each).items():
                if amount != 0:
                    found[key].append(Share(each, amount))
            if each.opcode in (*CALLERS, "fusion"):
                called = [own[callee] for callee in each.callees()]
                for key, more in _through(each, called, bound):
                    found[key] += more
    return own[program.entry.name]


def _through(
    caller: Instruction, called: list[dict[str, list[Share]]], bound: int | None
) -> Iterable[tuple[str, list[Share]]]:
    if caller.opcode == "conditional":
        keys = {key for branch in called for key in branch}
        return ((key, max((e.get(key, []) for e in called), key=_dearness)) for key in keys)
    if caller.opcode != "while":
        return (item for each in called for item in each.items())
    body, condition = called
    rounds = [(body, bound), (condition, None if bound is None else bound + 1)]
    if (known := caller.config.get("known_trip_count")) is not None:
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


def work_of(
    program: Module, costs: Mapping[str, Cost], products: VectorProducts
) -> Callable[[Instruction], Amounts]:
    """An instruction's part in every total but that of kernels. `costs` has the unfused ones."""
    counters = _loop_counters(program)

    def amounts_of(instruction: Instruction) -> Amounts:
        amounts: dict[str, int | None] = {}
        opcode = instruction.opcode.removesuffix("-start")
        if opcode == "copy":
            amounts["total_copy_bytes"] = moved_by(instruction).packed_bytes
        elif opcode in budget.COLLECTIVES or opcode in budget.TRANSFERS:
            count, size = budget.keys_of(opcode)
            amounts = {f"total_{count}": 1, f"total_{size}": moved_by(instruction).packed_bytes}
        elif opcode in matmuls.OPCODES:
            amounts = matmuls.work(program, instruction, products)
        is_work = instruction.opcode not in (*CALLERS, *_ASYNC_ENDS)
        if is_work and instruction.name not in counters and (cost := costs.get(instruction.name)):
            amounts |= _costs(program, instruction, cost, amounts)
        return amounts

    return amounts_of


def _costs(program: Module, instruction: Instruction, cost: Cost, as_matmul: Amounts) -> Amounts:
    """The model has no answer for most custom calls, but each reads its operands and writes."""
    flops: int | None = cost.flops
    target = instruction.target
    if cost.flops < 0 and matmuls.NO_ARITHMETIC.match(target):
        flops = 0
    elif cost.flops < 0 or matmuls.MISCOUNTED.match(target):
        flops = next(iter(as_matmul.values()), None)
    accessed = cost.bytes_accessed
    if accessed < 0:
        accessed = sum(e.shape.packed_bytes for e in (instruction, *program.operands(instruction)))
    return {"total_flops": flops, "total_bytes_accessed": accessed}


def _loop_counters(program: Module) -> set[str]:
    """What only counts a loop's rounds is no work: the same program unrolled has none of it."""
    counters = set()
    for loop in (each for each in program.unfused() if each.opcode == "while"):
        variable = loop.config.get("known_induction_variable")
        last = program.callees(loop)[0].root
        if variable is None or last.opcode != "tuple":
            continue
        # The tuples that hold its next and first values.
        ends = (each for each in (last, *program.operands(loop)) if each.opcode == "tuple")
        pending = [program.operands(each)[int(variable.get("tuple_index", 0))] for each in ends]
        while pending:
            each = pending.pop()
            if each.name not in counters and not (each.shape.dimensions or each.shape.elements):
                counters.add(each.name)
                pending += program.operands(each)
    return counters
