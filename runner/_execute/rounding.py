"""Which instructions round, and which can make much of a rounding error."""

import re
from collections.abc import Iterable
from typing import Any

from ..native.xla.messages import enum_name
from . import numpy_arrays
from .graph import Graph
from .interpreter.segments import ANNOTATIONS

# They move, choose or make values exactly. Any arithmetic of theirs is in what they call.
_EXACT = re.compile(
    r"abs|bitcast|broadcast|call|ceil|clamp|concatenate|conditional|constant|copy|domain|floor"
    r"|(dynamic-)?(update-)?slice|fusion|gather|get-tuple-element|iota|map|maximum|minimum|negate"
    r"|opt-barrier|pad|parameter|reduce(-window|-scatter)?|reshape|reverse|round-\S+|scatter|sign"
    r"|select(-and-scatter)?|set-dimension-size|sort|topk|transpose|tuple|while|all-\S+"
    r"|collective-\S+"
)
_EXACT_CALLS = re.compile(r"SPMD|xla\.sdy\.|TopK")
_JUMPS = re.compile(
    r"atan2|bitcast-convert|ceil|compare|convert|floor|power|reduce-precision|remainder|round-\S+"
    r"|select-and-scatter|sign|sort|topk|custom-call"
)
_MULTIPLY = ("dot", "ragged-dot", "scaled-dot", "convolution", "custom-call")
# A dot's algorithm may round its operands to the type that it names first.
_ALGORITHMS = {"ANY": "f8e5m2", "BF16": "bf16", "F16": "f16", "TF32": "f16"}


def rounds(instruction: Any) -> bool:
    target = instruction.custom_call_target
    if _EXACT.fullmatch(instruction.opcode) or target in ANNOTATIONS or _EXACT_CALLS.match(target):
        return False
    return gives_floats(instruction)


def gives_floats(instruction: Any) -> bool:
    return any(numpy_arrays.is_float(each.type) for each in numpy_arrays.leaves(instruction.shape))


def computes(graph: Graph, instruction: Any) -> bool:
    """Whether it rounds, or calls something that does."""
    roots = (graph.instructions[each.root_id] for each in graph.callees(instruction))
    return rounds(instruction) or any(rounds(a) for root in roots for a in graph.sources(root))


def jumps(instruction: Any) -> bool:
    """Whether the least change in an operand may change its result by much."""
    if instruction.opcode == "convert":
        return not rounds(instruction)
    is_variadic = instruction.opcode.startswith("reduce") and len(instruction.operand_ids) > 2
    is_annotation = instruction.custom_call_target in ANNOTATIONS
    return is_variadic or bool(_JUMPS.fullmatch(instruction.opcode) and not is_annotation)


def is_stepwise(instruction: Any) -> bool:
    return bool(instruction.opcode.startswith(("ceil", "floor", "round-", "sign")))


def reads_rounded(graph: Graph, instruction: Any) -> bool:
    """A callee's parameters may hold anything that the module computes."""
    sources = [each for operand in graph.operands(instruction) for each in graph.sources(operand)]
    is_called = all(each.id != instruction.id for each in graph.entry.instructions)
    return any(map(rounds, graph.behind() if is_called else sources))


def coarsest(graph: Graph, instructions: Iterable[Any]) -> float:
    """The largest epsilon among the types that these round to. Widening a value is exact."""
    types = set()
    for each in filter(rounds, instructions):
        # A product may be taken in its operands' type, whatever that of its sum.
        operands = graph.operands(each) if each.opcode in _MULTIPLY else []
        types |= {leaf.type for e in (each, *operands) for leaf in numpy_arrays.leaves(e.shape)}
        if each.precision_config.algorithm:
            first = enum_name(each.precision_config, "algorithm").split("_")[2]
            types.add(_ALGORITHMS.get(first, "f64"))
    return max(map(numpy_arrays.epsilon, types), default=0.0)
