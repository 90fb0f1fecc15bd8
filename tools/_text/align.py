"""Lines up two long sequences in about linear time, which difflib alone does not."""

import bisect
import collections
import difflib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

Pair = tuple[int, int]
Keys = tuple[Sequence[Hashable], Sequence[Hashable]]  # A key for each item of each sequence.

_SMALL = 40_000  # The product of two lengths up to which difflib is quick.


def align(tiers: Sequence[Sequence[Keys]]) -> list[Pair]:
    """Pairs of positions, rising on both sides, whose items share a key.

    A tier's keys go from the most telling to the least. A later tier pairs only what the earlier
    ones leave. As in patience diff, items whose key is unique cut the rest into smaller gaps.
    """
    pairs: list[Pair] = []
    old, new = tiers[0][0]
    gaps = [(range(len(old)), range(len(new)))]
    while gaps:
        left, right = gaps.pop()
        if not (left and right):
            continue
        attempts = (
            _rising(_unique(tier, left, right)) or _repeated(tier[-1], left, right)
            for tier in tiers
        )
        if anchors := next(filter(None, attempts), None):
            pairs += anchors
            starts = [(left.start - 1, right.start - 1), *anchors]
            ends = [*anchors, (left.stop, right.stop)]
            gaps += (
                (range(a + 1, c), range(b + 1, d))
                for (a, b), (c, d) in zip(starts, ends, strict=True)
            )
    return sorted(pairs)


def _unique(tier: Sequence[Keys], left: range, right: range) -> list[Pair]:
    partners: dict[int, int] = {}
    taken: set[int] = set()
    for old, new in tier:
        there = _places(new, right)
        for key, (first, *others) in _places(old, left).items():
            found = there.get(key, ())
            if not others and len(found) == 1 and first not in partners and found[0] not in taken:
                partners[first] = found[0]
                taken.add(found[0])
    return sorted(partners.items())


def _repeated(keys: Keys, left: range, right: range) -> list[Pair]:
    old, new = keys
    if len(left) * len(right) > _SMALL:
        there = _places(new, right)
        in_turn = (
            pair
            for key, here in _places(old, left).items()
            for pair in zip(here, there.get(key, ()), strict=False)
        )
        return _rising(sorted(in_turn))
    sides = old[left.start : left.stop], new[right.start : right.stop]
    runs = difflib.SequenceMatcher(None, *sides, autojunk=False).get_matching_blocks()
    return [(left[a + n], right[b + n]) for a, b, size in runs for n in range(size)]


def _places(keys: Sequence[Hashable], span: range) -> dict[Hashable, list[int]]:
    places = collections.defaultdict(list)
    for at in span:
        places[keys[at]].append(at)
    return places


def _rising(pairs: list[Pair]) -> list[Pair]:
    """The most of these sorted pairs whose second positions rise too."""
    ends: list[Pair] = []  # The last pair of the best run of each length.
    before: dict[Pair, Pair | None] = {}
    for pair in pairs:
        length = bisect.bisect(ends, pair[1], key=lambda each: each[1])
        before[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    run = ends[-1:]
    while run and (previous := before[run[-1]]):
        run.append(previous)
    return run[::-1]


class LineMatcher(difflib.SequenceMatcher[Any]):
    """difflib's interface to `align`."""

    def __init__(self, old: Sequence[Hashable], new: Sequence[Hashable]) -> None:
        super().__init__(None, old, new)
        self._keys = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        runs: list[difflib.Match] = []
        for a, b in align([[self._keys]]):
            if runs and (runs[-1].a + runs[-1].size, runs[-1].b + runs[-1].size) == (a, b):
                runs[-1] = runs[-1]._replace(size=runs[-1].size + 1)
            else:
                runs.append(difflib.Match(a, b, 1))
        return [*runs, difflib.Match(len(self._keys[0]), len(self._keys[1]), 0)]


def unified_diff(old: Sequence[str], new: Sequence[str], name: str) -> Iterator[str]:
    """Of lines with their ends, in difflib's form."""

    def span(first: int, past: int) -> str:
        return f"{first + 1}" if past - first == 1 else f"{first + (past > first)},{past - first}"

    yield f"--- {name}\n+++ {name}\n"
    for hunk in LineMatcher(old, new).get_grouped_opcodes():
        yield f"@@ -{span(hunk[0][1], hunk[-1][2])} +{span(hunk[0][3], hunk[-1][4])} @@\n"
        for tag, i, past_i, j, past_j in hunk:
            yield from ((" " if tag == "equal" else "-") + each for each in old[i:past_i])
            yield from ("+" + each for each in new[j:past_j] if tag != "equal")
