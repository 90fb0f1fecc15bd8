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
from . import custom_calls, matmuls, precision
from .costs import Costs
from .opcodes import CALLERS as CALLERS
from .opcodes import KNOWN, ONLY_COSTED
from .vector_products import VectorProducts

Amounts = Mapping[str, Figure]
TripBound = Callable[[Instruction], int | None]  # The most rounds of a loop, if XLA lacks that.

_PRODUCTS = ("dot", "ragged-dot", "scaled-dot", "convolution")
_MATMUL_KEYS = (*budget.MATMUL_KEYS, *budget.PRECISION_KEYS)
_ASYNC_ENDS = ("async-update", "async-done")

_UNBOUNDED = (
    "XLA does not know a loop's trip count; give a bound with --max_trip_count=N, or with "
    "--max_trip_counts=SCOPE=N."
)
_PER_ELEMENT = "A computation that runs for each element holds more than arithmetic."
_NOVEL = "hlo-lit does not know the opcode {}; upgrade it."
_BOUNDED = "A loop may end before --max_trip_count."


class Share(NamedTuple):
    instruction: Instruction
    amount: Figure  # Of one run.
    times: Figure = 1
    in_loop: bool = False


class Total(NamedTuple):
    figure: Figure = 0
    shares: Sequence[Share] = ()  # Of a conditional, those of its dearest branch.


def module_figures(
    program: Module, part_of: Callable[[Instruction], Figure] = lambda _: 1
) -> dict[str, Figure]:
    """`part_of` says how far an instruction counts."""
    program = program.live()
    unfused = list(program.unfused())
    stats: dict[str, Figure] = dict.fromkeys(budget.MODULE_KEYS, 0)
    stats["instructions"] = len(unfused)
    stats["fusions"] = sum(part_of(each) for each in unfused if each.opcode == "fusion")
    for each in program.instructions():
        if each.opcode in ONLY_COSTED:
            continue
        # One that async-start wraps is an ordinary instruction in a computation of its own.
        if is_copy(program, each):
            stats["copies"] += part_of(each)
        elif (opcode := each.opcode.removesuffix("-start")) in budget.COLLECTIVES:
            count, size = budget.keys_of(opcode)
            stats[count] += part_of(each)
            stats[size] += part_of(each) * moved_by(each).packed_bytes
    return stats


def callbacks(instruction: Instruction) -> Figure:
    """Whether it calls, or exchanges data with, the program that launched it."""
    if instruction.opcode == "custom-call":
        return custom_calls.callbacks(instruction)
    if instruction.opcode in budget.TRANSFERS:
        return int(instruction.proto.is_host_transfer)
    if instruction.opcode not in KNOWN:
        return ranges.between(0, 1, _NOVEL.format(instruction.opcode))
    return int(instruction.opcode in ("infeed", "outfeed"))


def is_copy(program: Module, instruction: Instruction) -> bool:
    """A GPU changes a layout with a transpose, whose result a kernel writes out as it is."""
    if instruction.opcode != "transpose" or not program.proto.HasField("schedule"):
        return instruction.opcode in ("copy", "copy-start")
    source = program.operands(instruction)[0].shape
    order = [instruction.dimensions[each] for each in instruction.shape.minor_to_major]
    before, after = ([e for e in o if source.sizes[e] > 1] for o in (source.minor_to_major, order))
    if before == after or not program.fusion_around(instruction):
        return before != after
    written = [instruction]
    for each in written:
        written += (e for e in program.users(each) if e.opcode in ("bitcast", "tuple"))
    # A matmul's kernel writes its result in any order at no cost.
    is_matmul = any(e.opcode in _PRODUCTS for e in program.parent(instruction).instructions)
    return any(each.is_root for each in written) and not is_matmul


def moved_by(instruction: Instruction) -> Shape:
    """What a copy or a collective delivers. Some also return operands or contexts."""
    if instruction.opcode in ("all-gather-start", "collective-permute-start"):
        return instruction.shape.elements[1]
    if instruction.opcode in ("copy-start", *budget.TRANSFERS):
        return instruction.shape.elements[0]
    return instruction.shape


def add_up(
    program: Module, amounts_of: Callable[[Instruction], Amounts], bound: TripBound
) -> dict[str, Total]:
    """By key, those that are not 0."""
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
            elif each.callees() and not _is_arithmetic(program, each):
                for key, part in (item for e in each.callees() for item in own[e].items()):
                    parts.setdefault(key, []).append(_repeated(part, ranges.unknown(_PER_ELEMENT)))
        own[computation.name] = {
            key: Total(sum(e.figure for e in found), [s for e in found for s in e.shares])
            for key, found in parts.items()
        }
    return own[program.entry.name]


def _is_arithmetic(program: Module, instruction: Instruction) -> bool:
    """Whether its computations, such as a reduction's, work on scalars alone."""
    inside = (e for each in program.callees(instruction) for e in each.instructions)
    return all(
        _is_scalar(each) and each.opcode != "custom-call" and _is_arithmetic(program, each)
        for each in inside
    )


def _is_scalar(instruction: Instruction) -> bool:
    return not any(each.dimensions for each in instruction.shape.arrays().values())


def _through(
    caller: Instruction, called: list[dict[str, Total]], bound: TripBound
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
        most = bound(caller)
        trips = ranges.unknown(_UNBOUNDED) if most is None else ranges.between(0, most, _BOUNDED)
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
    program: Module, costs: Costs, products: VectorProducts, rules: Callable[[], precision.Rules]
) -> Callable[[Instruction], Amounts]:
    """An instruction's part in every total but that of kernels."""
    counters = _loop_counters(program)

    def amounts_of(instruction: Instruction) -> Amounts:
        amounts: dict[str, Figure] = {}
        if instruction.opcode in ONLY_COSTED and not costs.has(instruction):
            return amounts  # Most of a large module is these, inside fusions.
        opcode = instruction.opcode.removesuffix("-start")
        if is_copy(program, instruction):
            amounts["total_copy_bytes"] = moved_by(instruction).packed_bytes
        elif opcode in budget.COLLECTIVES or opcode in budget.TRANSFERS:
            count, size = budget.keys_of(opcode)
            amounts = {f"total_{count}": 1, f"total_{size}": moved_by(instruction).packed_bytes}
        elif opcode == "custom-call" and not custom_calls.is_taught(instruction):
            amounts = dict.fromkeys(_MATMUL_KEYS, custom_calls.opaque(instruction))
        elif opcode in matmuls.OPCODES:
            amounts = matmuls.work(program, instruction, products)
            if (f32 := amounts.get("f32_matmul_flops")) is not None:
                if opcode == "multiply" and products.may_have_algorithm:
                    amounts |= precision.either(instruction, f32)
                else:
                    amounts |= precision.divide(program, instruction, f32, rules())
        elif instruction.opcode not in KNOWN:
            unknown = ranges.unknown(_NOVEL.format(opcode))
            amounts = dict.fromkeys((*_MATMUL_KEYS, *budget.TOTAL_KEYS), unknown)
        amounts["total_host_callbacks"] = callbacks(instruction)
        if instruction.opcode not in (*CALLERS, *_ASYNC_ENDS) and instruction.name not in counters:
            amounts |= {f"total_{key}": cost for key, cost in costs.of(instruction).items()}
        return amounts

    return amounts_of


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
            if each.name not in counters and _only_counts(program, each):
                counters.add(each.name)
                pending += program.operands(each)
    return counters


def _only_counts(program: Module, instruction: Instruction) -> bool:
    """A copy, or one step by a constant. Anything else that feeds a counter is work."""
    parts = [instruction]
    if instruction.opcode == "fusion":
        parts = program.callees(instruction)[0].instructions
    steps = [e.opcode for e in parts if e.opcode not in ("parameter", "constant", "copy")]
    variables = [each for each in program.operands(instruction) if each.opcode != "constant"]
    return steps in ([], ["add"], ["subtract"]) and len(variables) <= 1
