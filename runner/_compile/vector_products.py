"""Tells which multiplies of a compiled module were dots in the module that XLA was given.

XLA multiplies and sums for a product with a vector. Only metadata would tie the two modules
together, and anyone may write that, so a multiply is matched to a dot by its sizes.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from .._hlo import hlo_text, scan
from .._hlo.lexing import numbers
from .._hlo.model import Instruction, Module
from .._hlo.shapes import Shape, bits_of

_SUMS = ("reduce", "reduce-window")
_VIEWS = ("bitcast", "convert", "copy", "reshape", "transpose")
_PASS_ON = (*_VIEWS, "pad", "fusion", "parameter", "get-tuple-element")


class _Dot(NamedTuple):
    multiply_adds: int
    operands: tuple[int, ...]  # Their counts of elements, the smaller first.
    depth: int  # The length of each sum.
    element_type: str
    is_square: bool


class _GivenWork(NamedTuple):
    dots: list[_Dot]
    sums: set[int]  # The size of all that the program sums by itself.
    has_algorithm: bool  # Then XLA adds up several products before it sums them.


class VectorProducts:
    def __init__(self, given: bytes, partitions: int) -> None:
        """`given` is the printed module."""
        self._text, self._partitions = given, partitions
        self._came_scheduled = scan.header(given).is_scheduled

    def work(self, module: Module, multiply: Instruction) -> tuple[str, int | None] | None:
        """The type that the program gave it and its multiply-adds, if it was or may be a dot."""
        count, given = multiply.shape.element_count, self._given
        lhs, rhs = (list(_views(module, each)) for each in module.operands(multiply))
        sizes = sorted(each[-1].shape.element_count for each in (lhs, rhs))
        has_vector = sizes[0] < count
        if sizes[0] <= 1 or not (given.dots or self._came_scheduled):
            return None
        is_summed = _is_summed(module, multiply, ("add", "select") if given.has_algorithm else ())
        # XLA widens the operands, and may drop a rounding that the program asked for.
        narrowest = max(_narrowest(lhs), _narrowest(rhs), key=bits_of)
        if self._came_scheduled:
            return (narrowest, None) if is_summed and has_vector else None
        is_outer = sizes[1] < count
        is_square = lhs[-1] is rhs[-1] and not has_vector
        fitting = [
            dot
            for dot in given.dots
            if self._is_share(count, dot.multiply_adds)
            and all(ours <= its for ours, its in zip(sizes, dot.operands, strict=True))
            and (is_summed or (is_outer and dot.depth <= self._partitions))
            and (dot.is_square or not is_square)
        ]
        # XLA merges and cuts dots, so a sum that the program does not have is one of them.
        if is_summed and has_vector and not any(self._is_share(count, e) for e in given.sums):
            fitting = fitting or given.dots
        if not fitting:
            return None
        nearest = min(fitting, key=lambda dot: abs(dot.multiply_adds - count))
        stated = max(narrowest, nearest.element_type, key=bits_of)
        return min(multiply.shape.element_type, stated, key=bits_of), count

    def _is_share(self, count: int, whole: int) -> bool:
        return count <= whole <= count * self._partitions

    @functools.cached_property
    def _given(self) -> _GivenWork:
        opcodes = "|".join(("dot", "batch-norm-training", "batch-norm-grad", *_SUMS))
        found = list(hlo_text.find(self._text.decode(errors="replace"), opcodes))
        dots = dict.fromkeys(_dot(each, shapes) for each, shapes in found if each.opcode == "dot")
        sums = {shapes[0].element_count for each, shapes in found if each.opcode != "dot"}
        return _GivenWork(list(dots), sums, any("algorithm" in e.attributes for e, _ in found))


def _dot(dot: Instruction, operands: list[Shape]) -> _Dot:
    contracting = numbers(dot.attributes.get("lhs_contracting_dims", ""))
    depth = math.prod(operands[0].sizes[each] for each in contracting)
    widest = max((each.element_type for each in operands[:2]), key=bits_of)
    counts = tuple(sorted(each.element_count for each in operands[:2]))
    is_square = dot.operands[0] == dot.operands[1]
    return _Dot(dot.shape.element_count * depth, counts, depth, widest, is_square)


def _views(module: Module, value: Instruction) -> Iterator[Instruction]:
    """The value, and in turn what each is a view or a broadcast of, in whichever fusion."""
    while True:
        yield value
        if value.opcode in (*_VIEWS, "broadcast"):
            value = module.operands(value)[0]
        elif value.opcode == "fusion":
            value = module.callees(value)[0].root
        elif value.opcode == "parameter" and (fusion := module.fusion_around(value)):
            value = module.operands(fusion)[value.parameter_number]
        else:
            return


def _narrowest(views: list[Instruction]) -> str:
    own, *earlier = (each.shape.element_type for each in views)
    return min([own, *(each for each in earlier if "f" in each)], key=bits_of)


def _is_summed(module: Module, multiply: Instruction, through: tuple[str, ...]) -> bool:
    reached, seen = [multiply], set()
    for value in reached:
        for reader in _readers(module, value):
            if reader.opcode in _SUMS and _adds(module, reader):
                return True
            if reader.opcode in (*_PASS_ON, *through) and reader.name not in seen:
                seen.add(reader.name)
                reached.append(reader)
    return False


def _readers(module: Module, value: Instruction) -> Iterator[Instruction]:
    """Its users, and what stands for it on the other side of a fusion's edge."""
    fusion = module.fusion_around(value)
    if fusion and value.is_root:
        yield fusion
    for user in module.users(value):
        if user.opcode == "fusion":
            inner = zip(user.operands, module.callees(user)[0].parameters(), strict=True)
            yield from (parameter for name, parameter in inner if name == value.name)
        elif fusion and user.is_root and user.opcode == "tuple":
            parts = (each for each in module.users(fusion) if each.opcode == "get-tuple-element")
            yield from (each for each in parts if user.operands[each.tuple_index] == value.name)
        else:
            yield user


def _adds(module: Module, reduction: Instruction) -> bool:
    return any(each.opcode == "add" for each in module.callees(reduction)[0].instructions)
