"""Time limits that a crowded machine stretches, so that waiting for a core is never a hang."""

import contextlib
import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")

_FORGETTING = 0.99
# A crowd may leave at any moment, and then a hang would have all of a stretched limit.
_MOST_GROWTH = 4


class Pace:
    def __init__(self) -> None:
        self.slowdown = 1.0  # How long a second of work lately took.

    def stretched(self, seconds: float) -> float:
        return seconds * min(self.slowdown, _MOST_GROWTH)

    def within(self, seconds: float, work: Callable[[float], T], is_late: Callable[[T], bool]) -> T:
        """`work` is given a time limit. Its result is late only if, within that limit, a busy
        thread beside it has had about this many seconds on a core."""
        limit = self.stretched(seconds)
        result = work(limit)
        while is_late(result):
            limit = min(1.25 * seconds * self.slowdown, _MOST_GROWTH * limit)
            with self._measuring():
                result = work(limit)
            if limit >= seconds * self.slowdown:
                return result
        self.slowdown = max(1, _FORGETTING * self.slowdown)
        return result

    @contextlib.contextmanager
    def _measuring(self) -> Iterator[None]:
        over = threading.Event()

        def keep_busy() -> None:
            began, load = time.monotonic(), bytes(1 << 24)
            while hashlib.sha256(load) and not over.is_set():  # Hashing lets other threads run.
                pass
            self.slowdown = max(1, (time.monotonic() - began) / time.thread_time())

        thread = threading.Thread(target=keep_busy)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
