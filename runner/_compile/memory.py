"""The figures of a buffer assignment, and the buffers that make them up."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._hlo.shapes import HOST_SPACE
from .._request import budget

_ALLOC, _FREE, _SHARE_WITH = range(3)  # HeapSimulatorTrace::Event::Kind.


class Buffer(NamedTuple):
    size: int
    kind: str
    on_host: bool
    instruction_id: int
    shape_index: tuple[int, ...]


class BufferAssignment:
    def __init__(self, assignment: Any) -> None:
        self._assignment = assignment
        self._logical = {each.id: each for each in assignment.logical_buffers}

    def sizes(self) -> dict[str, int]:
        """As in JAX's memory_analysis(): a donated argument counts in three of the four."""
        stats = dict.fromkeys((*budget.MEMORY_KEYS, *budget.HOST_KEYS), 0)
        for each in self._assignment.buffer_allocations:
            for key in _keys_of(each):
                stats[key] += each.size
        return stats

    def on_device(self) -> int:
        """All that a call must have on the device at once."""
        allocations = self._assignment.buffer_allocations
        return sum(e.size for e in allocations if e.color != HOST_SPACE and not e.is_thread_local)

    def peak(self) -> int:
        """The most that is alive at once, counted as XLA counts it for peak_memory_in_bytes."""
        return max(level for _, level, _ in self._replay())

    def in_use(self, lives: Mapping[int, tuple[int, int]], steps: int) -> list[int]:
        """The same for each step, given the first and the last step of each buffer."""
        most, now, before = [0] * steps, 0, 0
        for event, level, _ in self._replay():
            life = lives.get(event.buffer_id) if event else None
            step = min(life[event.kind == _FREE], steps - 1) if life else now
            for at in range(now, step + 1):
                most[at] = max(most[at], before)
            most[step], now, before = max(most[step], level), step, level
        lasting = self.lasting()
        return [max(each, lasting) for each in most]

    def lasting(self) -> int:
        """What is held for the whole call."""
        return next(self._replay())[1]

    def at_peak(self) -> list[Buffer]:
        peak = self.peak()
        references = next(counts for _, level, counts in self._replay() if level == peak)
        alive = [each for each, count in references.items() if count > 0]
        allocations = self._assignment.buffer_allocations
        homes = {each.logical_buffer_id: home for home in allocations for each in home.assigned}
        return [self._buffer(each, homes[each]) for each in alive]

    def allocations(self, key: str) -> list[Buffer]:
        """Those that count in one of the keys of `sizes`, each by its largest value."""
        counted = (each for each in self._assignment.buffer_allocations if key in _keys_of(each))
        return [self._buffer(self._largest(each), each) for each in counted if each.assigned]

    def _buffer(self, id_: int, allocation: Any) -> Buffer:
        logical, place = self._logical[id_], self._logical[id_].defined_at
        facts = logical.size, kind_of(allocation), allocation.color == HOST_SPACE
        return Buffer(*facts, place.instruction_id, tuple(place.shape_index))

    def _largest(self, allocation: Any) -> int:
        known = (each.logical_buffer_id for each in allocation.assigned)
        sizes = {each: self._logical[each].size for each in known if each in self._logical}
        return int(max(sizes, key=sizes.__getitem__, default=-1))

    def _replay(self) -> Iterator[tuple[Any, int, Mapping[int, int]]]:
        """The start and each event of the heap, with the bytes alive and each buffer's users."""
        sizes = {id_: each.size for id_, each in self._logical.items()}
        lasting = (
            self._largest(each)
            for each in self._assignment.buffer_allocations
            if kind_of(each) != "temporary" and not each.is_thread_local
        )
        references = collections.Counter(each for each in lasting if sizes.get(each))
        alive = sum(sizes[each] for each in references)
        yield None, alive, references
        shared: dict[int, int] = {}
        traces = self._assignment.heap_simulator_traces
        for event in (each for trace in traces for each in trace.events):
            kind, buffer = event.kind, event.buffer_id
            root = event.share_with_canonical_id if kind == _SHARE_WITH else buffer
            while kind != _ALLOC and root in shared:
                root = shared[root]
            if kind == _FREE:
                shared.pop(buffer, None)
                references[root] -= 1
                alive -= sizes[root] if references[root] == 0 else 0
            else:
                if kind == _SHARE_WITH:
                    shared[buffer] = root
                references[root] += 1
                alive += sizes[root] if references[root] == 1 else 0
            yield event, alive, references


def kind_of(allocation: Any) -> str:
    if allocation.is_entry_computation_parameter:
        return "argument"
    if allocation.maybe_live_out:
        return "output"
    return "constant" if allocation.is_constant else "temporary"


def _keys_of(allocation: Any) -> list[str]:
    argument, output = allocation.is_entry_computation_parameter, allocation.maybe_live_out
    temporary = kind_of(allocation) == "temporary" and not allocation.is_thread_local
    counts_in = zip(
        budget.MEMORY_KEYS, (temporary, argument, output, argument and output), strict=True
    )
    prefix = "host_" if allocation.color == HOST_SPACE else ""
    return [prefix + key for key, counts in counts_in if counts]
