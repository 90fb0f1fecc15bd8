"""Compares two listings up to renaming.

A listing is a set of blocks, such as computations or functions, whose lines have holes for names.
Two listings are the same only if their blocks and lines pair off with equal text around the
holes, and one one-to-one renaming fits every hole. The hashes here only choose which pairs to try,
so a poor choice can make a diff longer but cannot hide a change.
"""

import collections
import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from .align import Pair, align

Name = tuple[str, str]  # A scope, and the name as it is written.
Row = tuple[str, str]  # " ", "-" or "+", and a line.

_MAX_DEPTH = 32  # How far a block's hash looks into those that it refers to.
_NEAR = 3  # How many lines on each side are a line's neighbours.


class Line(NamedTuple):
    parts: tuple[str, ...]  # The text before, between and after the names.
    names: tuple[Name, ...]  # If the line defines one, that is the first.
    kind: str  # Lines of one kind, such as an opcode, may be one line changed.

    def written(self, spell: Callable[[Name], str] = lambda name: name[1]) -> str:
        names = (*map(spell, self.names), "")
        return "".join(itertools.chain.from_iterable(zip(self.parts, names, strict=True)))


class Block(NamedTuple):
    name: Name | None  # What other blocks call it.
    title: str
    lines: list[Line]
    ordered: bool = True  # False if the order of lines means nothing, as in a dataflow graph.


class Change(NamedTuple):
    """A block that differs. In old lines, what has not changed has its new name."""

    old: str | None  # The titles. A block that was added or removed has one only.
    new: str | None
    rows: list[Row]


class Comparison(NamedTuple):
    changes: list[Change]
    renaming: dict[Name, Name]  # The new name of each thing that has not changed.


def compare(old: Sequence[Block], new: Sequence[Block]) -> Comparison:
    return _BlockMatcher(_Listing(old), _Listing(new)).run()


class _Listing:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.named = {block.name: at for at, block in enumerate(blocks) if block.name}
        self.partners: dict[int, int] = {}
        self.own: list[int] = []
        self.references: list[list[int]] = []
        for at, block in enumerate(blocks):
            order: dict[Name, int] = {}
            uses = [order.setdefault(n, len(order)) for line in block.lines for n in line.names]
            self.own.append(hash((*(line.parts for line in block.lines), *uses)))
            self.references.append([self.named[n] for n in order if self.named.get(n, at) != at])
        self.deep = self.own

    def refine(self) -> None:
        deep = self.deep
        self.deep = [
            hash((own, *(deep[each] for each in references)))
            for own, references in zip(self.own, self.references, strict=True)
        ]

    def roots(self) -> list[int]:
        referred = set(itertools.chain.from_iterable(self.references))
        return [at for at in range(len(self.blocks)) if at not in referred]

    def line_keys(self, lines: list[Line]) -> list[list[Hashable]]:
        """For each line: hashes of all that it depends on, of its neighbours and of its operands,
        then its text with names and without."""
        far: dict[Name, Hashable] = {}
        near: dict[Name, Hashable] = {}
        keys: list[list[Hashable]] = [[], [], [], []]
        for line in lines:
            plain = hash(line.parts)
            blocks = [self.deep[self.named[n]] for n in line.names if n in self.named]
            deep = hash((plain, *blocks, *map(far.get, line.names)))
            shallow = hash((plain, *map(near.get, line.names)))
            for name in line.names:
                far.setdefault(name, deep)
                near.setdefault(name, plain)
            for each, key in zip(keys, (deep, shallow, line.written(), plain), strict=True):
                each.append(key)
        windows = (keys[1][max(0, at - _NEAR) : at + _NEAR + 1] for at in range(len(lines)))
        return [keys[0], [hash(tuple(each)) for each in windows], *keys[1:]]


class _BlockMatcher:
    def __init__(self, old: _Listing, new: _Listing) -> None:
        self._old, self._new = old, new
        self._forward: dict[Name, Name] = {}
        self._backward: dict[Name, Name] = {}
        self._waiting: collections.deque[Pair] = collections.deque()
        # For each pair of blocks: the lines that stand together, and those that are the same.
        self._lines: dict[int, tuple[list[Pair], dict[int, int]]] = {}

    def run(self) -> Comparison:
        old, new = self._old, self._new
        for _ in range(_MAX_DEPTH):
            classes = len({*old.deep, *new.deep})
            old.refine()
            new.refine()
            if len({*old.deep, *new.deep}) == classes:
                break
        # Callers come first, since they tell look-alikes apart by where they use them.
        self._pair_blocks(old.roots(), new.roots())
        self._pair_blocks(range(len(old.blocks)), range(len(new.blocks)))
        renaming = self._renaming()
        return Comparison(list(self._changes(renaming)), renaming)

    def _pair_blocks(self, left: Sequence[int], right: Sequence[int]) -> None:
        old, new = self._old, self._new
        keys: tuple[Callable[[_Listing, int], Hashable], ...] = (
            lambda side, at: side.deep[at],
            lambda side, at: side.own[at],
            lambda side, at: side.blocks[at].title,
            lambda side, at: re.sub(r"[._]?\d+|\.clone", "", side.blocks[at].title),
            lambda side, at: side.blocks[at].lines[0].parts,
        )
        for key in keys:
            free = collections.defaultdict(list)
            for at in reversed(right):
                free[key(new, at)].append(at)
            for at in left:
                others = free[key(old, at)]
                while others and at not in old.partners:
                    if (other := others.pop()) not in new.partners:
                        self._pair(at, other)
                while self._waiting:
                    self._pair_lines(*self._waiting.popleft())

    def _pair(self, left: int, right: int) -> None:
        self._old.partners[left], self._new.partners[right] = right, left
        self._waiting.append((left, right))
        before, after = self._old.blocks[left].name, self._new.blocks[right].name
        if before and after:
            self._forward[before], self._backward[after] = after, before

    def _bind(self, before: Name, after: Name) -> bool:
        """Take these as one name, if nothing speaks against it."""
        if before in self._forward or after in self._backward:
            return self._forward.get(before) == after
        left, right = self._old.named.get(before), self._new.named.get(after)
        if left is None and right is None:
            self._forward[before], self._backward[after] = after, before
            return True
        if left is None or right is None:
            return False
        if left in self._old.partners or right in self._new.partners:
            return False
        self._pair(left, right)
        return True

    def _pair_lines(self, left: int, right: int) -> None:
        blocks = self._old.blocks[left], self._new.blocks[right]
        old, new = (block.lines for block in blocks)
        if self._old.own[left] == self._new.own[right] and len(old) == len(new):
            together = [(at, at) for at in range(len(old))]
        else:
            exact = list(zip(self._old.line_keys(old), self._new.line_keys(new), strict=True))
            together = align([exact, [([line.kind for line in old], [line.kind for line in new])]])
        partners, same = dict(together), {}

        # A line that has moved is known by its text and its operands.
        moved = collections.defaultdict(list)
        for at in sorted(set(range(len(new))) - set(partners.values()), reverse=True):
            moved[self._signature(self._new, new[at], lambda name: name)].append(at)
        may_move = not any(block.ordered for block in blocks)
        for at, line in enumerate(old):
            if at in partners:
                if self._fit(line, new[partners[at]]):
                    same[at] = partners[at]
            elif others := moved[self._signature(self._old, line, self._forward.get)]:
                other = others.pop()
                if self._fit(line, new[other]) and may_move:
                    same[at] = other
        self._lines[right] = together, same

    @staticmethod
    def _signature(side: _Listing, line: Line, rename: Callable[[Name], Name | None]) -> Hashable:
        uses = (side.deep[side.named[n]] if n in side.named else rename(n) for n in line.names[1:])
        return line.parts, *uses

    def _fit(self, old: Line, new: Line) -> bool:
        """Whether the lines are the same. If not, the names that they define still pair off,
        so that one changed line does not make a change of all its users."""
        if old.parts == new.parts:
            return all(list(map(self._bind, old.names, new.names)))
        called = (
            [name for name in line.names[1:] if name in side.named]
            for side, line in ((self._old, old), (self._new, new))
        )
        defined = zip(old.names[:1], new.names[:1], strict=False)
        for names in (*defined, *zip(*called, strict=False)):
            self._bind(*names)
        return False

    def _is_same(self, right: int) -> bool:
        left = self._new.partners[right]
        sizes = len(self._old.blocks[left].lines), len(self._new.blocks[right].lines)
        return len(self._lines[right][1]) == max(sizes)

    def _renaming(self) -> dict[Name, Name]:
        old = self._old
        kept = {
            name: at in old.partners and self._is_same(old.partners[at])
            for name, at in old.named.items()
        }
        for left, right in old.partners.items():
            for at, line in enumerate(old.blocks[left].lines):
                callees = (kept[name] for name in line.names if name in old.named)
                same = at in self._lines[right][1] and all(callees)
                for name in line.names:
                    kept.setdefault(name, same)
        return {name: self._forward[name] for name, same in kept.items() if same}

    def _changes(self, renaming: dict[Name, Name]) -> Iterator[Change]:
        old, new = self._old, self._new
        for at, block in enumerate(new.blocks):
            if at not in new.partners:
                yield Change(None, block.title, [("+", line.written()) for line in block.lines])
            elif not self._is_same(at):
                before = old.blocks[new.partners[at]]
                rows = self._rows(before.lines, at, renaming)
                yield Change(before.title, block.title, list(rows))
        for at, block in enumerate(old.blocks):
            if at not in old.partners:
                yield Change(block.title, None, [("-", line.written()) for line in block.lines])

    def _rows(self, old: list[Line], block: int, renaming: dict[Name, Name]) -> Iterator[Row]:
        new = self._new.blocks[block].lines
        together, same = self._lines[block]
        taken = {name[1] for line in new for name in line.names}

        def spell(name: Name) -> str:
            """A prime marks a name that the new side has for something else."""
            if name in renaming:
                return renaming[name][1]
            partner = self._forward.get(name, ("", ""))[1]
            return f"{name[1]}'" if name[1] in taken and name[1] != partner else name[1]

        kept = set(same.values())
        left = right = 0
        for a, b in (*(pair for pair in together if pair[0] in same), (len(old), len(new))):
            yield from (("-", old[at].written(spell)) for at in range(left, a) if at not in same)
            for at in range(right, min(b + 1, len(new))):
                yield " " if at in kept else "+", new[at].written()
            left, right = a + 1, b + 1
