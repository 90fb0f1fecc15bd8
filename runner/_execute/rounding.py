"""Which instructions round, and how far that can move the result of an elementwise one."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy

from .._hlo.model import Instruction, Module
from .._hlo.shapes import enum_name
from . import dataflow, numpy_arrays
from .interpreter.segments import ANNOTATIONS
from .numpy_arrays import Array, Operands, widened

MOVES = {
    *("bitcast", "broadcast", "concatenate", "dynamic-reshape", "dynamic-slice", "gather", "pad"),
    *("dynamic-update-slice", "reshape", "reverse", "set-dimension-size", "slice", "transpose"),
    *("all-gather", "all-to-all", "collective-broadcast", "collective-permute"),
    "ragged-all-to-all",
}
PRODUCTS = ("dot", "ragged-dot", "convolution")
_EXACT = {
    *("abs", "ceil", "clamp", "complex", "floor", "imag", "maximum", "minimum", "negate", "real"),
    *("reduce-precision", "round-nearest-afz", "round-nearest-even", "select", "sign"),
}
# Any arithmetic of theirs is in what they call.
_NO_ARITHMETIC = {
    *("add-dependency", "bitcast-convert", "call", "conditional", "constant", "copy", "domain"),
    *("fusion", "get-tuple-element", "iota", "map", "opt-barrier", "parameter", "reduce", "sort"),
    *("all-reduce", "reduce-scatter", "reduce-window", "scatter", "select-and-scatter", "topk"),
    *("tuple", "while", *MOVES, *_EXACT),
}
_SUMS = ("add", "subtract", "fma")
_FUNCTIONS = {
    *("acos", "acosh", "asin", "asinh", "atan2", "atanh", "cbrt", "cosh", "cosine", "erf", "log"),
    *("exponential", "exponential-minus-one", "log-plus-one", "logistic", "power", "remainder"),
    *("exp2", "log2", "rsqrt", "sine", "sinh", "sqrt", "tan", "tanh"),
}
# Of a complex number, each is a logarithm of something near 1, so a small result has few digits.
_BY_LOGARITHM = ("acos", "acosh", "asin", "asinh", "atan2", "atanh", "log", "log2")
ELEMENTWISE = {
    *("and", "compare", "convert", "count-leading-zeros", "divide", "is-finite", "multiply", "not"),
    *("or", "popcnt", "shift-left", "shift-right-arithmetic", "shift-right-logical", "xor"),
    *(*_EXACT, *_SUMS, *_FUNCTIONS),
}
# Quicker than the evaluator.
_IN_NUMPY: dict[str, Callable[..., Array]] = {
    each: getattr(numpy, each)
    for each in ("add", "subtract", "multiply", "divide", "maximum", "minimum", "tanh", "log")
} | {"exponential": numpy.exp}
# XLA's elementary functions are approximations, good to this many steps of the type they work in.
APPROXIMATION = 32
# Arithmetic on extremes may overflow in another order long before it does in ours.
HUGE = 1 / 8
# A dot's algorithm may round its operands to the type that it names first.
_ALGORITHMS = {"ANY": "f8e5m2", "BF16": "bf16", "F16": "f16", "TF32": "tf32"}
# Tensor cores cut both factors off at ten bits, and do not round them.
_TF32_STEP = 2 * 2.0**-10
_HIGHEST = 2  # PrecisionConfig::HIGHEST.


class Arithmetic(NamedTuple):
    """What a correct compile is free to do."""

    excess_precision: bool
    flushes: bool  # Denormal numbers may become zero.
    limit: float | None  # From this share of a type's greatest value, another order may overflow.
    dot_type: str = "f32"  # To which a dot of default precision may round its f32 operands.
    atomics_flush: bool = False  # NVIDIA's atom.add.f32 does, whatever the flags.

    def coarsest(self, module: Module, instructions: Iterable[Instruction]) -> float:
        """The largest step among the types that these round to. Widening a value is exact."""
        types = set[str]()
        for each in filter(rounds, instructions):
            # A product may be taken in its operands' type, whatever that of its sum.
            operands = module.operands(each) if each.opcode in (*PRODUCTS, "custom-call") else []
            types.update(*map(types_of, (each, *operands)))
            if (stated := each.proto.precision_config).algorithm:
                types.add(_ALGORITHMS.get(enum_name(stated, "algorithm").split("_")[2], "f64"))
            elif each.opcode in PRODUCTS and _HIGHEST not in stated.operand_precision:
                types.update(self.dot_type for a in operands if a.shape.element_type == "f32")
        return max((_TF32_STEP if each == "tf32" else step(each) for each in types), default=0.0)

    def floor(self, hlo_type: str) -> float:
        """The error of a result that underflows."""
        least = float(numpy_arrays.limits(hlo_type).smallest_subnormal)
        return max(least, least_normal(hlo_type)) if self.flushes else least

    def sum_floor(self, instruction: Instruction, hlo_type: str) -> float:
        """The same for each term of a sum."""
        is_atomic = instruction.opcode == "scatter" and hlo_type in ("f32", "c64")
        return (
            2 * least_normal(hlo_type) if is_atomic and self.atomics_flush else self.floor(hlo_type)
        )

    def is_huge(self, instruction: Instruction, array: Array) -> Array:
        most = min(float(numpy_arrays.limits(each).max) for each in types_of(instruction))
        return numpy.asarray(~(abs(array) <= (self.limit or 1) * most))

    def overflows(self, instruction: Instruction, operands: Operands, result: Array) -> Array:
        """Where arithmetic may have left the type's range in one order, and not in another."""
        if self.limit is None:
            return numpy.zeros(result.shape, bool)
        given = sum(self.is_huge(instruction, each) for each in operands) > 0
        made = self.is_huge(instruction, result)
        # Short of the extremes, an infinite operand is a mask.
        return numpy.asarray(made | given if self.limit == HUGE else made > given)


def least_normal(hlo_type: str) -> float:
    """Of the type in which the hardware computes it."""
    return float(numpy.finfo("f8" if hlo_type in ("f64", "c128") else "f4").tiny)


def step(hlo_type: str) -> float:
    """The gap above 1. The bounds are computed in f64 themselves, so its own gap is too fine."""
    return max(numpy_arrays.epsilon(hlo_type), 2.0**-48) if numpy_arrays.is_float(hlo_type) else 0


def working_step(hlo_type: str) -> float:
    """Of the type in which the hardware computes it."""
    return min(step(hlo_type), step("f32"))


def rounds(instruction: Instruction) -> bool:
    opcode, target = instruction.opcode.removesuffix("-start"), instruction.target
    if opcode in _NO_ARITHMETIC or opcode.endswith("-done"):
        return False
    is_exact_call = target in ANNOTATIONS or target.startswith(("SPMD", "xla.sdy.", "TopK"))
    return not is_exact_call and gives_floats(instruction)


def types_of(instruction: Instruction) -> set[str]:
    return {each.element_type for each in instruction.shape.arrays().values()}


def gives_floats(instruction: Instruction) -> bool:
    return any(map(numpy_arrays.is_float, types_of(instruction)))


def computes(module: Module, instruction: Instruction) -> bool:
    """Whether it rounds, or calls something that does."""
    called = (dataflow.sources(module, each.root) for each in module.callees(instruction))
    return rounds(instruction) or any(rounds(each) for sources in called for each in sources)


def is_whole(array: Array) -> Array:
    return numpy.asarray(array == array.round())


def distance(first: Array, second: Array) -> Array:
    """0 between two NaNs or equal infinities, and infinite between one of them and all else."""
    gap = abs(first - second)
    if not (undefined := numpy.isnan(gap)).any():
        return numpy.asarray(gap)
    same = (first == second) | (numpy.isnan(first) & numpy.isnan(second))
    if numpy.iscomplexobj(first):  # Which part is infinite and which is NaN varies by formula.
        same |= ~numpy.isfinite(first) & ~numpy.isfinite(second)
    return numpy.where(same, 0, numpy.where(undefined, numpy.inf, gap))


def elementwise(
    instruction: Instruction,
    operands: Operands,
    bounds: Operands,
    result: Array,
    wide: Callable[..., Array],
    arithmetic: Arithmetic,
    terms: Array | None = None,
) -> Array:
    """The bound of a result. `wide` is the instruction in double precision, and `terms` is how
    large the terms of a sum are together, which limits its error in any order."""
    opcode, kind = instruction.opcode, instruction.shape.element_type
    values, exact = [widened(each) for each in operands], widened(result)
    if opcode == "select":
        either = numpy.maximum(bounds[1], bounds[2]) + distance(values[1], values[2])
        return numpy.where(bounds[0], either, numpy.where(operands[0], bounds[1], bounds[2]))
    total = numpy.broadcast_to(sum(bounds), exact.shape)
    if not numpy_arrays.is_float(kind):
        is_unsure = (total > 0) & _may_jump(opcode, kind, values, total)
        return numpy.where(is_unsure | numpy.isinf(total), numpy.inf, 0)
    if opcode == "convert":
        return _converted(operands[0], total, exact, kind, arithmetic)
    carried = _carried(opcode, values, bounds, _IN_NUMPY.get(opcode, wide))
    carried = numpy.where(numpy.isinf(total), numpy.inf, carried)
    if opcode == "reduce-precision":
        # With no fewer exponent bits a value keeps its range, which the evaluator takes for f32's.
        keeps_range = instruction.proto.exponent_bits >= numpy_arrays.limits(kind).nexp
        is_lost = keeps_range & ((exact == 0) | ~numpy.isfinite(exact))
        carried = carried + numpy.where(is_lost, 2 * distance(values[0], exact), 0)
    if opcode in _EXACT and not (opcode in ("abs", "sign") and values[0].dtype.kind == "c"):
        return carried
    size = (abs(exact) if terms is None else terms) + carried
    # Two steps are four roundings: ours, XLA's, and those of constants that it folds or inverts.
    steps = step(kind) * (1 if opcode in _SUMS else 2)
    if opcode in _FUNCTIONS or kind[0] == "c":
        steps += APPROXIMATION * working_step(kind)
    if kind[0] == "c" and opcode in _BY_LOGARITHM:
        # In the evaluator's formulas for the inverse sines and cosines, a square cancels.
        square = abs(values[0]) ** 2 / 16 if opcode.startswith(("acos", "asin")) else 0
        size = numpy.maximum(size, 1) + square
    if opcode == "exponential":  # A product of two may become one of a rounded sum.
        size = size * (1 + abs(values[0]) / 2)
    own = numpy.where(numpy.isfinite(size), steps * size + arithmetic.floor(kind), 0)
    if opcode == "logistic":  # StableHLO defines it as 1 / (1 + exp(-x)), whose exp may overflow.
        least = (1 + steps) / float(numpy_arrays.limits(kind).max)
        own = own + numpy.where(abs(exact) - carried <= least, abs(exact), 0)
    if opcode in (*_SUMS, "multiply"):
        is_small = (total == 0) & (size * step(kind) <= 2)
        own[functools.reduce(numpy.logical_and, map(is_whole, values), is_small)] = 0
    is_open = arithmetic.overflows(instruction, values, abs(exact) + carried)
    return numpy.asarray(numpy.where(is_open, numpy.inf, carried + own))


def _may_jump(opcode: str, kind: str, values: Operands, bound: Array) -> Array:
    if opcode == "compare":
        return numpy.asarray(distance(*values) <= bound)
    if opcode != "convert":
        return numpy.asarray(numpy.isinf(bound))
    if kind == "pred":
        return numpy.asarray(abs(values[0]) <= bound)
    return numpy.asarray(numpy.trunc(values[0].real - bound) != numpy.trunc(values[0].real + bound))


def _converted(
    operand: Array, bound: Array, result: Array, kind: str, arithmetic: Arithmetic
) -> Array:
    if numpy_arrays.holds_floats(operand) and numpy.can_cast(operand, numpy_arrays.dtype(kind)):
        return bound
    given = widened(operand) if kind[0] == "c" else widened(operand).real
    skipped = distance(given, result) if arithmetic.excess_precision else 0
    again = bound + step(kind) * (abs(given) + bound) + arithmetic.floor(kind)
    again = numpy.where(numpy.isfinite(result), again, numpy.inf)
    if kind.endswith("fnu"):  # It has no sign, so a negative value becomes a NaN.
        again = numpy.where(given < bound, numpy.inf, again)
    return numpy.where(bound > 0, again, skipped)


def _carried(
    opcode: str, values: Operands, bounds: Operands, function: Callable[..., Array]
) -> Array:
    """How far the operands' errors move the result: at most as far as their ends do."""
    is_complex = values[0].dtype.kind == "c"
    is_wave = opcode in ("sine", "cosine") and not is_complex
    if is_wave or opcode in ("add", "subtract", "negate", "abs", "real", "imag", "complex"):
        return numpy.asarray(sum(bounds))
    if opcode == "atan2" or (is_complex and opcode in _FUNCTIONS):
        # At a branch cut, even the sign of a zero counts.
        bounds = [b + abs(v) * 2.0**-50 + 1e-300 for v, b in zip(values, bounds, strict=True)]
    if not any(each.any() for each in bounds):
        return numpy.zeros(())
    ways: Sequence[complex] = (1, -1, 1j, -1j) if is_complex else (1, -1)
    pairs = zip(values, bounds, strict=True)
    ends = ([v + way * b for way in ways] if b.any() else [v] for v, b in pairs)
    middle = function(*values)
    gaps = (distance(function(*each), middle) for each in itertools.product(*ends))
    farthest: Array = functools.reduce(numpy.maximum, gaps)
    if opcode in ("divide", "power", "tan"):  # They have poles between the ends.
        at = int(opcode == "divide")
        pole = abs(numpy.cos(values[0]) if opcode == "tan" else values[at]) <= bounds[at]
        pole &= (bounds[at] > 0) & (opcode != "power" or values[1].real < 0)
        return numpy.where(pole, numpy.inf, farthest)
    # From a point on a branch cut, each side may be only half of the way to the other.
    return 2 * farthest if is_complex and opcode in _BY_LOGARITHM else farthest
