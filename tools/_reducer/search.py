"""The one loop that serves every step. It knows nothing of what makes a module interesting."""

import collections
import contextlib
import hashlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from hlo_lit._hlo.model import Module

from .._cli import parallel
from .draft import Draft, is_operation
from .steps import ReductionStep


class Size(NamedTuple):
    """Only a candidate that is smaller in this order is tried, so the search ends."""

    operations: int
    computed: int  # The instructions that are not parameters.
    instructions: int
    extent: int  # The sum of all dimensions.
    characters: int

    @classmethod
    def of(cls, module: Module, text: str) -> "Size":
        named = {each.name: each for each in module.instructions()}
        return cls(
            sum(is_operation(each, named) for each in named.values()),
            sum(each.opcode != "parameter" for each in named.values()),
            len(named),
            sum(sum(leaf.sizes) for each in named.values() for _, leaf in each.shape.leaves()),
            len(text),
        )


class OutOfTime(Exception):
    pass


class Search:
    """Candidates are judged several at once, but taken in order: `jobs` changes no result."""

    def __init__(
        self, start: Module, valid: bool, is_interesting: Callable[[str], bool], jobs: int
    ) -> None:
        self.best, self.size = start, Size.of(start, str(start))
        self._is_interesting, self._jobs = is_interesting, jobs
        # The steps count on the attributes and operands that a valid instruction has.
        self._tolerated_errors = () if valid else (LookupError, ValueError)
        self._deadline = math.inf
        self._verdicts: dict[bytes, bool] = {}

    def gains(
        self, steps: Sequence[ReductionStep], deadline: float = math.inf
    ) -> Iterator[ReductionStep]:
        """Go round the steps until none of them gains. Yields whenever `best` has changed."""
        self._deadline = deadline
        pool = parallel.threads(self._jobs)
        try:
            idle = 0
            for step in itertools.cycle(steps):
                before = self.size
                yield from self._exhaust(pool, step)
                idle = 0 if self.size < before else idle + 1
                if idle == len(steps):
                    return
        finally:
            pool.shutdown(cancel_futures=True)

    def _exhaust(self, pool: ThreadPoolExecutor, step: ReductionStep) -> Iterator[ReductionStep]:
        """Try the step on all its places, then on halves, and so on down to single ones."""
        places = self._places(step)
        width = len(places) if step.together else 1
        while places and width:
            start: int | None = 0
            while start is not None:
                chunks = [(at, places[at : at + width]) for at in range(start, len(places), width)]
                if (start := self._take_first(pool, step, chunks)) is not None:
                    yield step
                    places = self._places(step)
            width = min(width, len(places))
            width = (width + 1) // 2 if width > 1 else 0

    def _places(self, step: ReductionStep) -> Sequence[Any]:
        with contextlib.suppress(*self._tolerated_errors):
            return step.places(Draft(self.best))
        return []

    def _take_first(
        self,
        pool: ThreadPoolExecutor,
        step: ReductionStep,
        chunks: Iterable[tuple[int, Sequence[Any]]],
    ) -> int | None:
        """Adopt the first candidate that is interesting, and give the position of its chunk."""
        waiting = iter(chunks)
        running: collections.deque[tuple[int, Future[tuple[Module, Size] | None]]]
        running = collections.deque()
        while True:
            if time.monotonic() > self._deadline:
                raise OutOfTime
            for position, places in itertools.islice(waiting, self._jobs - len(running)):
                future = pool.submit(self._try, self.best, self.size, step, places)
                running.append((position, future))
            if not running:
                return None
            position, future = running.popleft()
            if found := future.result():
                self.best, self.size = found
                for _, stale in running:
                    stale.cancel()
                return position

    def _try(
        self, base: Module, limit: Size, step: ReductionStep, places: Sequence[Any]
    ) -> tuple[Module, Size] | None:
        try:
            draft = Draft(base)
            step.apply(draft, places)
            module = draft.finish()
            text = str(module)
            if (size := Size.of(module, text)) >= limit:
                return None
        except self._tolerated_errors:
            return None
        key = hashlib.sha256(text.encode(errors="surrogateescape")).digest()
        if key not in self._verdicts:
            self._verdicts[key] = self._is_interesting(text)
        return (module, size) if self._verdicts[key] else None
