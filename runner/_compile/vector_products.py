"""Tells which multiplies of a compiled module were dots in the module that XLA was given.

XLA multiplies and sums for a product with a vector. Only metadata would tie the two modules
together, and anyone may write that. So this asks two things of a multiply: could a dot of the given
module have become it, and could one of the program's own multiplies? If both, it gives a range.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from .._base import ranges
from .._base.ranges import Figure
from .._hlo import hlo_text, scan
from .._hlo.lexing import numbers
from .._hlo.model import Instruction, Module
from .._hlo.shapes import Shape, bits_of

_DOTS = ("dot", "dot-general", "ragged-dot", "scaled-dot", "convolution")
_NORMS = ("batch-norm-training", "batch-norm-inference", "batch-norm-grad")
# XLA may turn each of these into a multiply.
_PRODUCTS = ("multiply", "divide", "power", "fma")
_SUMS = ("reduce", "reduce-window")
_VIEWS = ("bitcast", "convert", "copy", "reshape", "transpose")
_PASS_ON = (*_VIEWS, "pad", "fusion", "parameter", "get-tuple-element")

_EITHER = "A multiply in the compiled program may or may not have been a product with a vector."


class _Dot(NamedTuple):
    multiply_adds: int
    element_type: str
    can_be_square: bool  # Its operands are of one size.
    can_be_outer: bool  # On some device it may have nothing to sum.
    can_be_cut: bool  # XLA may make smaller products of it.


class _GivenWork(NamedTuple):
    dots: list[_Dot]  # Those that have a vector on one side, at least on some device.
    has_algorithm: bool  # Then XLA adds up several products before it sums them.
    # The sizes of the largest that the program does by itself.
    own_sum: int
    own_product: int
    own_square: int


class VectorProducts:
    def __init__(self, given: bytes, partitions: int) -> None:
        """`given` is the printed module."""
        self._text, self._partitions = given, partitions
        self._came_scheduled = scan.header(given).is_scheduled

    @property
    def may_have_algorithm(self) -> bool:
        """A dot's algorithm leaves no mark on the multiply that the dot becomes."""
        return self._came_scheduled or self._given.has_algorithm

    def work(self, module: Module, multiply: Instruction) -> dict[str, Figure]:
        """Its multiply-adds, by the type that the program gave it. To scale an array is none, and
        nor is an elementwise product that nothing sums."""
        if not ((given := self._given).dots or self._came_scheduled):
            return {}
        count = multiply.shape.element_count
        lhs, rhs = (list(views(module, each)) for each in module.operands(multiply))
        sizes = sorted(each[-1].shape.element_count for each in (lhs, rhs))
        is_summed = _is_summed(module, multiply, ("add", "select") if given.has_algorithm else ())
        if sizes[0] <= 1 or not (is_summed or sizes[1] < count):
            return {}
        # XLA widens the operands, and may drop a rounding that the program asked for.
        narrowest = max(_narrowest(lhs), _narrowest(rhs), key=bits_of)
        widest, perhaps = multiply.shape.element_type, ranges.between(0, count, _EITHER)
        if self._came_scheduled:
            return dict.fromkeys((narrowest, widest), perhaps)
        is_square = lhs[-1] is rhs[-1] and sizes[0] >= count
        dots = [
            each
            for each in given.dots
            if (is_summed or each.can_be_outer) and (each.can_be_square or not is_square)
        ]
        own = max(given.own_product, given.own_square if is_square else 0)
        may_be_own = count <= (min(own, given.own_sum) if is_summed else own)
        # XLA cuts up any dot with a constant, and what is not the program's own is some dot's part.
        is_cut = not may_be_own or "constant" in (lhs[-1].opcode, rhs[-1].opcode)
        stated = (max(narrowest, each, key=bits_of) for each in self._types(dots, count, is_cut))
        types = dict.fromkeys(min(widest, each, key=bits_of) for each in stated)
        return dict.fromkeys(types, perhaps if may_be_own or len(types) > 1 else count)

    def _types(self, dots: list[_Dot], count: int, is_cut: bool) -> list[str]:
        """Of the dots that make this many: as one device's share, merged, or else cut up."""
        found = []
        for element_type in dict.fromkeys(each.element_type for each in dots):
            wholes = [each.multiply_adds for each in dots if each.element_type == element_type]
            if sum(each for each in wholes if each <= count * self._partitions) >= count:
                found.append(element_type)
        larger = (each for each in dots if each.multiply_adds >= count)
        return found or [each.element_type for each in larger if is_cut or each.can_be_cut]

    @functools.cached_property
    def _given(self) -> _GivenWork:
        text = self._text.decode(errors="replace")
        found = list(hlo_text.find(text, "|".join(_DOTS)))
        dots = list(filter(None, (self._if_thin(*each) for each in found)))
        sums, products, squares = [0], [0], [0]
        own = hlo_text.find(text, "|".join((*_SUMS, *_NORMS, *_PRODUCTS))) if dots else ()
        for each, shapes in own:
            if each.opcode not in _PRODUCTS:
                sums.append(shapes[0].element_count)
            if each.opcode not in _SUMS:
                is_square = each.opcode == "multiply" and len(set(each.operands)) == 1
                (squares if is_square else products).append(shapes[0].element_count)
        has_algorithm = any("algorithm" in each.attributes for each, _ in found)
        return _GivenWork(dots, has_algorithm, max(sums), max(products), max(squares))

    def _if_thin(self, dot: Instruction, operands: list[Shape]) -> _Dot | None:
        lhs, rhs = operands[:2]
        widest = max(lhs.element_type, rhs.element_type, key=bits_of)
        if dot.opcode == "dot-general":
            # We do not read its dimensions, so it may be any product of its operands.
            return _Dot(lhs.element_count * rhs.element_count, widest, True, True, True)
        if dot.opcode == "convolution":
            features = dot.attributes["dim_labels"].partition("_")[2].index("o")
            depth = rhs.element_count // max(rhs.sizes[features], 1)
        else:
            contracting = numbers(dot.attributes.get("lhs_contracting_dims", ""))
            depth = math.prod(lhs.sizes[each] for each in contracting)
        work = dot.shape.element_count * depth
        # XLA may multiply the whole of a ragged dot's left side once for each group.
        groups = max(operands[2].element_count, 1) if dot.opcode == "ragged-dot" else 1
        largest = max(each.element_count for each in (lhs, rhs, dot.shape))
        if work > largest * self._partitions * groups:
            return None
        can_be_square = lhs.element_count == rhs.element_count
        can_be_cut = dot.opcode != "dot" or self._partitions > 1
        return _Dot(work * groups, widest, can_be_square, depth <= self._partitions, can_be_cut)


def views(module: Module, value: Instruction) -> Iterator[Instruction]:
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
        for reader in readers(module, value):
            if reader.opcode in _SUMS and _adds(module, reader):
                return True
            if reader.opcode in (*_PASS_ON, *through) and reader.name not in seen:
                seen.add(reader.name)
                reached.append(reader)
    return False


def readers(module: Module, value: Instruction) -> Iterator[Instruction]:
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
