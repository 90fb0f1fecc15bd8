"""Shrinks dimensions. Those that must be equal shrink together, and the rest are made to fit."""

import collections
import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence

from hlo_lit._hlo import editing
from hlo_lit._hlo.lexing import numbers
from hlo_lit._hlo.model import Instruction
from hlo_lit._hlo.shapes import Index, Shape, parse_shape

from .draft import CONTROL_FLOW, Draft, Groups

# An instruction, the path to an array in its shape, and a dimension of that.
Slot = tuple[str, Index, int]
# What XLA's verifier says against a module, if anything.
Verifier = Callable[[str], str | None]

# Halving rounds up first: a size just past a power of two is often the point.
RULES: tuple[Callable[[int], int], ...] = (
    lambda size: 1,
    lambda size: min(size, 2),
    lambda size: (size + 1) // 2,
    lambda size: size - 1 if size <= 16 else 1 << (size - 1).bit_length() - 1,
)

_MOST_REPAIRS = 10
_WRONG_SHAPE = re.compile(r"(?s)shape equal to (.+?), actual shape is.*?%([\w.-]+) = ")
# Operands of the same shape as the result do not line up with it.
_REARRANGING = ("convolution", "gather", "scatter", "ragged-dot", "scaled-dot", "triangular-solve")


def resized(rule: Callable[[int], int], draft: Draft) -> list[tuple[Slot, int]]:
    """A slot of each group that the rule changes, with its new size."""
    sizes = _Sizes(draft).old
    return [(slot, rule(size)) for slot, size in sizes.items() if size and 0 < rule(size) != size]


def resize(verify: Verifier, draft: Draft, wanted: Sequence[tuple[Slot, int]]) -> None:
    sizes = _Sizes(draft)
    sizes.new.update(wanted)
    for _ in range(_MOST_REPAIRS):
        sizes.write()
        # The verifier knows every shape rule, and says what a result's shape should have been.
        wrong = _WRONG_SHAPE.search(verify(str(draft.fitted())) or "")
        if not wrong or wrong[2] not in draft.named:
            return
        if not sizes.adopt(_slots(wrong[2], parse_shape(wrong[1]))):
            return


class _Sizes:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._groups = draft, Groups[Slot]()
        self._before = editing.copy(draft.module).named
        self._slots = {name: _slots(name, each.shape) for name, each in draft.named.items()}
        for each in draft.named.values():
            self._tie(each)
        find = self._groups.find
        self.old = {find(at): size for own in self._slots.values() for at, size in own.items()}
        self.new: dict[Slot, int] = {}

    def adopt(self, sizes: dict[Slot, int]) -> bool:
        """Take these sizes. False if that changes nothing."""
        groups = {self._groups.find(slot): size for slot, size in sizes.items()}
        changes = {g: size for g, size in groups.items() if g in self.old and self._size(g) != size}
        self.new |= changes
        return bool(changes)

    def write(self) -> None:
        """Give the draft's instructions the new sizes."""
        reshapes = [each for each in self._before.values() if each.opcode == "reshape"]
        for each in (*reshapes, *reversed(reshapes)):
            for sides in self._factors(each):
                self._balance(*sides)
        for each in self._before.values():
            if each.opcode in ("slice", "dynamic-slice", "dynamic-update-slice"):
                part = each.operands[1] if "update" in each.opcode else each.name
                self._confine(part, each.operands[0])
        named = self._draft.named
        for name, each in named.items():
            each.shape = self._before[name].shape.mapped(functools.partial(self._resized, name))
        for name, each in named.items():
            editing.restate_sizes(each, self._before[name], [named[e].shape for e in each.operands])

    def _size(self, slot: Slot) -> int:
        group = self._groups.find(slot)
        return self.new.get(group, self.old[group])

    def _resized(self, name: str, path: Index, array: Shape) -> Shape:
        dimensions = list(array.dimensions)
        for (_, _, at), old in _slots(name, array).items():
            dimensions[at] = dimensions[at].replace(str(old), str(self._size((name, path, at))))
        return array._replace(dimensions=tuple(dimensions))

    def _join(self, *slots: Slot) -> None:
        """Tie those of them that have the same size."""
        by_size = collections.defaultdict(list)
        for slot in slots:
            by_size[self._slots[slot[0]].get(slot)].append(slot)
        for size, group in by_size.items():
            if size is not None:
                self._groups.join(*group)

    def _line_up(self, whole: str, path: Index, part: str) -> None:
        for _, inner, at in self._slots[part]:
            self._join((whole, (*path, *inner), at), (part, inner, at))

    def _tie(self, at: Instruction) -> None:
        name, operands, listed = at.name, at.operands, at.dimensions
        ranks = [len(self._draft.named[each].shape.dimensions) for each in operands]
        rank = len(at.shape.dimensions)
        for first, *others in self._draft.same_values(at):
            for other in others:
                self._line_up(first.name, (), other.name)
        if at.opcode == "tuple":
            for index, operand in enumerate(operands):
                self._line_up(name, (index,), operand)
        elif at.opcode == "get-tuple-element":
            self._line_up(operands[0], (at.tuple_index,), name)
        elif at.opcode in ("broadcast", "transpose"):
            is_broadcast = at.opcode == "broadcast"
            origin, target = (operands[0], name) if is_broadcast else (name, operands[0])
            for position, image in enumerate(listed):
                self._join((origin, (), position), (target, (), image))
        elif at.opcode == "reshape":
            for left, right in self._factors(at):
                if len(left) == len(right) == 1:
                    self._join(*left, *right)
        elif at.opcode == "dot":
            self._tie_dot(at, ranks)
        elif at.opcode == "reduce" and len(operands) == 2:
            remaining = (each for each in range(ranks[0]) if each not in listed)
            for position, source in enumerate(remaining):
                self._join((name, (), position), (operands[0], (), source))
        elif at.opcode in (*CONTROL_FLOW, "custom-call", "parameter", "constant", "iota"):
            pass
        elif at.opcode in _REARRANGING or at.shape.elements or set(ranks) - {0, rank}:
            self._join(*(slot for each in (name, *operands) for slot in self._slots[each]))
        else:
            for position in range(rank):
                if at.opcode != "concatenate" or position not in listed:
                    self._join(*((each, (), position) for each in (name, *operands)))

    def _tie_dot(self, at: Instruction, ranks: list[int]) -> None:
        def slots(role: str) -> Iterator[list[Slot]]:
            for side, operand in zip(("lhs", "rhs"), at.operands, strict=False):
                listed = numbers(at.attributes.get(f"{side}_{role}_dims", ""))
                yield [(operand, (), each) for each in listed]

        batch, contracting = list(slots("batch")), list(slots("contracting"))
        bound = {slot for side in (*batch, *contracting) for slot in side}
        operands = zip(at.operands, ranks, strict=True)
        every = ((operand, (), each) for operand, rank in operands for each in range(rank))
        free = [slot for slot in every if slot not in bound]
        for pair in (*zip(*batch, strict=False), *zip(*contracting, strict=False)):
            self._join(*pair)
        for position, slot in enumerate((*batch[0], *free)):
            self._join((at.name, (), position), slot)

    def _factors(self, reshape: Instruction) -> Iterator[tuple[list[Slot], list[Slot]]]:
        """The shortest runs of the operand's and the result's dimensions with equal products."""
        sides = [
            [(slot, size) for slot, size in self._slots[name].items() if size != 1]
            for name in (reshape.operands[0], reshape.name)
        ]
        runs: tuple[list[Slot], list[Slot]] = ([], [])
        products = [1, 1]
        while sides[side := int(products[1] < products[0])]:
            slot, size = sides[side].pop(0)
            runs[side].append(slot)
            products[side] *= size
            if products[0] == products[1]:
                yield runs
                runs, products = ([], []), [1, 1]

    def _confine(self, part: str, whole: str) -> None:
        pairs = zip(self._slots[part], self._slots[whole], strict=False)
        self.adopt({inner: min(self._size(inner), self._size(outer)) for inner, outer in pairs})

    def _balance(self, *runs: list[Slot]) -> None:
        """Shrink the run with the greater product to that of the other."""
        less, more = sorted(runs, key=lambda run: math.prod(map(self._size, run)))
        left = math.prod(map(self._size, less))
        if left and left != math.prod(map(self._size, more)):
            sizes = {}
            for slot in more[:0:-1]:
                sizes[slot] = math.gcd(left, self._size(slot))
                left //= sizes[slot]
            self.adopt({**sizes, more[0]: left})


def _slots(name: str, shape: Shape) -> dict[Slot, int]:
    return {
        (name, path, position): size
        for path, array in shape.leaves()
        for position, text in enumerate(array.dimensions)
        for size in numbers(text)
    }
