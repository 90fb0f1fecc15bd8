"""Finds the pass at which two compiles of a module diverge."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from hlo_lit._compile.journal import PassRun, Recording
from hlo_lit._hlo import hlo_text

from ..._text import align, compare, listings


class Divergence(NamedTuple):
    side: str  # Whose pass it is: "old", "new" or "both"; "neither" if the inputs differ.
    step: PassRun | None
    reason: str
    states: tuple[int, int]  # The last that are the same.


class _RecordedSide:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.last = recording, len(recording.states) - 1
        self._hash = functools.cache(_hash_of_outline)

    def fingerprint(self, state: int) -> int:
        """Equal for states that are the same, and far cheaper than comparing them."""
        return sum(map(self._hash, self.recording.lines_of(state)))

    def steps_from(self, state: int) -> list[PassRun]:
        """Those after the step that made this state."""
        steps = [each for each in self.recording.steps if each.state >= state]
        return steps[1:] if state else steps

    def names(self, steps: list[PassRun]) -> list[str]:
        """Without their numbers, and followed by that of a pass that did not end."""
        names = [each.name for each in steps]
        if self.recording.running:
            names.append(self.recording.running)
        return [each.partition("@")[0] for each in names]


class Pipelines:
    def __init__(self, old: Recording, new: Recording, across_releases: bool) -> None:
        self._old, self._new = _RecordedSide(old), _RecordedSide(new)
        self._read = functools.lru_cache(4)(lambda text: listings.hlo(text, across_releases))

    def divergences(self) -> Iterator[Divergence]:
        """The first, and then the last if they meet again and do not end the same."""
        old, new = self._old, self._new
        if self._same(old, 0, new, 0):
            first = self._from(0, 0)
        else:
            first = Divergence("neither", None, "the modules differ before any pass", (-1, -1))
        if not first:
            return
        yield first
        by_fingerprint: dict[int, list[int]] = {}
        for state in range(new.last, first.states[1], -1):
            by_fingerprint.setdefault(new.fingerprint(state), []).append(state)
        for a in range(old.last, first.states[0], -1):
            for b in by_fingerprint.get(old.fingerprint(a), ()):
                if self._same(old, a, new, b):
                    if last := self._from(a, b):
                        yield last
                    return

    def _from(self, a: int, b: int) -> Divergence | None:
        """Follow two states that are the same until the next ones are not."""
        old, new = self._old, self._new
        while True:
            if a < old.last and b < new.last and self._same(old, a + 1, new, b + 1):
                a, b = a + 1, b + 1
            # A pass that only renames, or only changes metadata.
            elif a < old.last and self._same(old, a, old, a + 1):
                a += 1
            elif b < new.last and self._same(new, b, new, b + 1):
                b += 1
            else:
                return None if (a, b) == (old.last, new.last) else self._explain(a, b)

    def _explain(self, a: int, b: int) -> Divergence | None:
        """Line up the passes that the two ran. The first to change a module is the one."""
        old, new = self._old.steps_from(a), self._new.steps_from(b)
        pairs = align.align([[(self._old.names(old), self._new.names(new))]])
        # What one compile does after the other has failed is no difference between them.
        if not (self._old.recording.error or self._new.recording.error):
            pairs.append((len(old), len(new)))
        left = right = 0
        for at, there in pairs:
            alone = [("old", each) for each in old[left:at] if each.state > a]
            alone += [("new", each) for each in new[right:there] if each.state > b]
            if alone:
                side, step = alone[0]
                return Divergence(side, step, f"only the {side} side runs there", (a, b))
            if at == len(old) or there == len(new):
                break
            match old[at].state > a, new[there].state > b:
                case True, True:
                    return Divergence("both", new[there], "changes both, in different ways", (a, b))
                case True, False:
                    return Divergence("old", old[at], "changes only the old module", (a, b))
                case False, True:
                    return Divergence("new", new[there], "changes only the new module", (a, b))
            left, right = at + 1, there + 1
        return None

    def _same(self, left: _RecordedSide, a: int, right: _RecordedSide, b: int) -> bool:
        texts = left.recording.text(a), right.recording.text(b)
        if texts[0] == texts[1]:
            return True
        if left.fingerprint(a) != right.fingerprint(b):
            return False
        return not compare.compare(self._read(texts[0]), self._read(texts[1])).changes


def _hash_of_outline(line: str) -> int:
    shape, opcode = hlo_text.outline(line)
    return hash((shape, opcode)) if opcode else 0
