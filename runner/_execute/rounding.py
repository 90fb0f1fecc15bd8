"""Which instructions round, and which can make much of a rounding error."""

from collections.abc import Iterable

from .._hlo.model import Instruction, Module
from .._hlo.shapes import enum_name
from . import dataflow, numpy_arrays
from .interpreter.segments import ANNOTATIONS

STEPWISE = {"ceil", "floor", "round-nearest-afz", "round-nearest-even", "sign"}
# They move, choose or make values exactly. Any arithmetic of theirs is in what they call.
_EXACT = STEPWISE | {
    *("abs", "bitcast", "broadcast", "call", "clamp", "concatenate", "conditional", "constant"),
    *("copy", "domain", "dynamic-slice", "dynamic-update-slice", "fusion", "gather", "iota", "map"),
    *("get-tuple-element", "maximum", "minimum", "negate", "opt-barrier", "pad", "parameter"),
    *("reduce", "reduce-scatter", "reduce-window", "reshape", "reverse", "scatter", "select"),
    *("select-and-scatter", "set-dimension-size", "slice", "sort", "topk", "transpose", "tuple"),
    "while",
}
_JUMPS = STEPWISE | {
    *("atan2", "bitcast-convert", "compare", "custom-call", "power", "reduce-precision"),
    *("remainder", "select-and-scatter", "sort", "topk"),
}
_MULTIPLY = ("dot", "ragged-dot", "scaled-dot", "convolution", "custom-call")
# A dot's algorithm may round its operands to the type that it names first.
_ALGORITHMS = {"ANY": "f8e5m2", "BF16": "bf16", "F16": "f16", "TF32": "f16"}


def rounds(instruction: Instruction) -> bool:
    opcode, target = instruction.opcode, instruction.target
    if opcode in _EXACT or opcode.startswith(("all-", "collective-")):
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


def jumps(instruction: Instruction) -> bool:
    """Whether the least change in an operand may change its result by much."""
    if instruction.opcode == "convert":
        return not rounds(instruction)
    is_variadic = instruction.opcode.startswith("reduce") and len(instruction.operands) > 2
    return is_variadic or (instruction.opcode in _JUMPS and instruction.target not in ANNOTATIONS)


def reads_rounded(module: Module, instruction: Instruction) -> bool:
    """A callee's parameters may hold anything that the module computes."""
    is_called = not module.parent(instruction).is_entry
    starts = [module.entry.root] if is_called else module.operands(instruction)
    return any(rounds(each) for start in starts for each in dataflow.sources(module, start))


def coarsest(module: Module, instructions: Iterable[Instruction]) -> float:
    """The largest epsilon among the types that these round to. Widening a value is exact."""
    types = set[str]()
    for each in filter(rounds, instructions):
        # A product may be taken in its operands' type, whatever that of its sum.
        operands = module.operands(each) if each.opcode in _MULTIPLY else []
        types.update(*map(types_of, (each, *operands)))
        if each.proto.precision_config.algorithm:
            first = enum_name(each.proto.precision_config, "algorithm").split("_")[2]
            types.add(_ALGORITHMS.get(first, "f64"))
    return max(map(numpy_arrays.epsilon, types), default=0.0)
