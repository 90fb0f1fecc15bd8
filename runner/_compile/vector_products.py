"""Tells which multiplies of a compiled module were dots in the module that XLA was given.

XLA multiplies and sums for a product with a vector. Only metadata would tie the two modules
together, and anyone may write that, so a multiply is matched to a dot by its sizes.
"""

import functools
import math
from typing import NamedTuple

from .._hlo import hlo_text, scan
from .._hlo.lexing import numbers
from .._hlo.model import Instruction, Module
from .._hlo.shapes import Shape, bits_of

_SUMS = ("reduce", "reduce-window")
_VIEWS = ("bitcast", "convert", "copy", "reshape", "transpose")


class _Dot(NamedTuple):
    multiply_adds: int
    operands: list[int]  # Their counts of elements, the smaller first.
    depth: int  # The length of each sum.
    element_type: str


class VectorProducts:
    def __init__(self, given: bytes, partitions: int) -> None:
        """`given` is the printed module, which is read only if some multiply could be a dot."""
        self._given, self._partitions = given, partitions
        self._came_scheduled = scan.header(given).is_scheduled

    def work(self, module: Module, multiply: Instruction) -> tuple[str, int | None] | None:
        """The type that the program gave it and its multiply-adds, if it was or may be a dot."""
        count = multiply.shape.element_count
        factors = [_source(module, each).shape for each in module.operands(multiply)]
        sizes = sorted(each.element_count for each in factors)
        is_summed, has_vector = _is_summed(module, multiply), sizes[0] < count
        if sizes[0] <= 1 or not (is_summed or sizes[1] < count):
            return None
        own = multiply.shape.element_type
        # XLA widens the operands, and may drop a rounding that the program asked for.
        types = (each.element_type if "f" in each.element_type else own for each in factors)
        narrowest = min(own, max(types, key=bits_of), key=bits_of)
        if self._came_scheduled:
            return (narrowest, None) if is_summed and has_vector else None
        dots, sums = self._program
        fitting = [
            each
            for each in dots
            if self._is_share(count, each.multiply_adds)
            and (is_summed or each.depth <= self._partitions)
            and all(a <= b for a, b in zip(sizes, each.operands, strict=True))
        ]
        if not fitting and is_summed and has_vector:
            # XLA merges and cuts dots, so a sum that the program does not have is one of them.
            fitting = [] if any(self._is_share(count, each) for each in sums) else dots
        if not fitting:
            return None
        dot = min(fitting, key=lambda each: abs(each.multiply_adds - count))
        return min(own, max(narrowest, dot.element_type, key=bits_of), key=bits_of), count

    def _is_share(self, count: int, whole: int) -> bool:
        return count <= whole <= count * self._partitions

    @functools.cached_property
    def _program(self) -> tuple[list[_Dot], set[int]]:
        """Its dots, and the size of all that it sums by itself."""
        dots, sums = [], set()
        opcodes = "|".join(("dot", "batch-norm-training", "batch-norm-grad", *_SUMS))
        for each, shapes in hlo_text.find(self._given.decode(errors="replace"), opcodes):
            if each.opcode != "dot":
                sums.add(shapes[0].element_count)
            elif (dot := _dot(each, shapes[:2])) not in dots:
                dots.append(dot)
        return dots, sums


def _dot(dot: Instruction, operands: list[Shape]) -> _Dot:
    contracting = numbers(dot.attributes.get("lhs_contracting_dims", ""))
    depth = math.prod(operands[0].sizes[each] for each in contracting)
    widest = max((each.element_type for each in operands), key=bits_of)
    counts = sorted(each.element_count for each in operands)
    return _Dot(dot.shape.element_count * depth, counts, depth, widest)


def _source(module: Module, value: Instruction) -> Instruction:
    """What it is a view or a broadcast of, in whichever fusion."""
    while True:
        if value.opcode in (*_VIEWS, "broadcast"):
            value = module.operands(value)[0]
        elif value.opcode == "fusion":
            value = module.callees(value)[0].root
        elif value.opcode == "parameter" and (fusion := module.fusion_around(value)):
            value = module.operands(fusion)[value.parameter_number]
        else:
            return value


def _is_summed(module: Module, multiply: Instruction) -> bool:
    reached = [multiply]
    for value in reached:
        if value.is_root and (fusion := module.fusion_around(value)):
            reached.append(fusion)
        for user in module.users(value):
            if user.opcode in (*_VIEWS, "pad"):
                reached.append(user)
            elif user.opcode == "fusion":
                inner = zip(user.operands, module.callees(user)[0].parameters(), strict=True)
                reached += (parameter for name, parameter in inner if name == value.name)
            elif user.opcode in _SUMS and _adds(module, user):
                return True
    return False


def _adds(module: Module, reduction: Instruction) -> bool:
    return any(each.opcode == "add" for each in module.callees(reduction)[0].instructions)
