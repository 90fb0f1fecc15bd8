"""The figures that a module shows: counts, and totals for one call of it.

A total has each instruction's share, as often as the instruction runs.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from .._base import ranges
from .._base.ranges import Figure
from .._hlo.model import Instruction, Module
from .._hlo.shapes import Shape
from .._request import budget
from ..native.xla.cost import Cost
from . import matmuls
from .vector_products import VectorProducts

Amounts = Mapping[str, Figure]

# What these cost is what their computations cost.
CALLERS = ("while", "conditional", "call", "async-start")
_ASYNC_ENDS = ("async-update", "async-done")

_UNBOUNDED = "XLA does not know a loop's trip count; give a bound with --max_trip_count=N."
_NO_ANSWER = ranges.unknown("XLA's models have no answer for an instruction.")
_BOUNDED = "A loop may end before --max_trip_count."


class Share(NamedTuple):
    instruction: Instruction
    amount: Figure  # Of one run.
    times: Figure = 1
    in_loop: bool = False


class Total(NamedTuple):
    figure: Figure = 0
    shares: Sequence[Share] = ()  # Of a conditional, those of its dearest branch.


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


def add_up(
    program: Module, amounts_of: Callable[[Instruction], Amounts], bound: int | None
) -> dict[str, Total]:
    """By key, those that are not 0. `bound` is the most for any trip count that XLA lacks."""
    own: dict[str, dict[str, Total]] = {}
    # A module lists a computation after those that it calls.
    for computation in program.computations:
        parts: dict[str, list[Total]] = {}
        for each in computation.instructions:
            for key, amount in amounts_of(each).items():
                if amount != 0:
                    parts.setdefault(key, []).append(Total(amount, [Share(each, amount)]))
            if each.opcode in (*CALLERS, "fusion"):
                for key, part in _through(each, [own[e] for e in each.callees()], bound):
                    parts.setdefault(key, []).append(part)
        own[computation.name] = {
            key: Total(sum(e.figure for e in found), [s for e in found for s in e.shares])
            for key, found in parts.items()
        }
    return own[program.entry.name]


def _through(
    caller: Instruction, called: list[dict[str, Total]], bound: int | None
) -> Iterable[tuple[str, Total]]:
    if caller.opcode == "conditional":
        keys = dict.fromkeys(key for branch in called for key in branch)
        return ((key, _either([each.get(key, Total()) for each in called])) for key in keys)
    if caller.opcode != "while":
        return (item for each in called for item in each.items())
    body, condition = called
    if (known := caller.config.get("known_trip_count")) is not None:
        # The runtime counts such a loop's rounds itself, and never runs its condition.
        rounds: list[tuple[dict[str, Total], Figure]] = [(body, int(known.get("n", 0)))]
    else:
        trips = ranges.unknown(_UNBOUNDED) if bound is None else ranges.between(0, bound, _BOUNDED)
        rounds = [(body, trips), (condition, trips + 1)]
    return (
        (key, _repeated(found, times))
        for each, times in rounds
        for key, found in each.items()
        if times != 0
    )


def _either(branches: list[Total]) -> Total:
    dearest = max(branches, key=lambda each: ranges.most(each.figure))
    figures = [each.figure for each in branches]
    why = ["The branches of a conditional differ."] if len(set(figures)) > 1 else []
    return Total(ranges.one_of(figures, *why), dearest.shares)


def _repeated(total: Total, times: Figure) -> Total:
    shares = [each._replace(times=each.times * times, in_loop=True) for each in total.shares]
    return Total(total.figure * times, shares)


def work_of(
    program: Module, costs: Mapping[str, Cost], products: VectorProducts
) -> Callable[[Instruction], Amounts]:
    """An instruction's part in every total but that of kernels. `costs` has the unfused ones."""
    counters = _loop_counters(program)

    def amounts_of(instruction: Instruction) -> Amounts:
        amounts: dict[str, Figure] = {}
        opcode = instruction.opcode.removesuffix("-start")
        if opcode == "copy":
            amounts["total_copy_bytes"] = moved_by(instruction).packed_bytes
        elif opcode in budget.COLLECTIVES or opcode in budget.TRANSFERS:
            count, size = budget.keys_of(opcode)
            amounts = {f"total_{count}": 1, f"total_{size}": moved_by(instruction).packed_bytes}
        elif opcode in matmuls.OPCODES:
            found = matmuls.work(program, instruction, products)
            amounts = {key: _NO_ANSWER if e is None else e for key, e in found.items()}
        is_work = instruction.opcode not in (*CALLERS, *_ASYNC_ENDS)
        if is_work and instruction.name not in counters and (cost := costs.get(instruction.name)):
            amounts |= _costs(program, instruction, cost, amounts)
        return amounts

    return amounts_of


def _costs(program: Module, instruction: Instruction, cost: Cost, as_matmul: Amounts) -> Amounts:
    """The model has no answer for most custom calls, but each reads its operands and writes."""
    flops: Figure = cost.flops
    target = instruction.target
    if cost.flops < 0 and matmuls.NO_ARITHMETIC.match(target):
        flops = 0
    elif cost.flops < 0 or matmuls.MISCOUNTED.match(target):
        flops = next(iter(as_matmul.values()), _NO_ANSWER)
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
