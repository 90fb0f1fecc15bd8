"""Work on every core, with a progress bar."""

import contextlib
import contextvars
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from .messages import say

T = TypeVar("T")
R = TypeVar("R")

_SECONDS_PER_LINE = 5

_narrating = contextvars.ContextVar("narrating", default=False)


@contextlib.contextmanager
def narrating() -> Iterator[None]:
    """In this block, progress is shown as lines where stderr is no terminal."""
    token = _narrating.set(True)
    try:
        yield
    finally:
        _narrating.reset(token)


def threads(count: int) -> ThreadPoolExecutor:
    """They take on the caller's context, which says whether compiles may share workers."""
    context = contextvars.copy_context()

    def take_on() -> None:
        for variable, value in context.items():
            variable.set(value)

    return ThreadPoolExecutor(count, initializer=take_on)


def each(title: str, items: Sequence[T], work: Callable[[T], R], jobs: int) -> list[R]:
    """`work` on every item in parallel, with a progress bar if stderr is a terminal."""
    with progress(title, len(items)) as advance:
        return quietly(items, work, jobs, advance)


def quietly(
    items: Sequence[T],
    work: Callable[[T], R],
    jobs: int,
    advance: Callable[[int], None] = lambda _: None,
) -> list[R]:
    pool = threads(jobs)
    try:
        futures = [pool.submit(work, item) for item in items]
        for _ in as_completed(futures):
            advance(1)
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that counts finished items. Only the main thread shows anything."""
    if not total or threading.current_thread() is not threading.main_thread():
        yield lambda _: None
    elif os.isatty(2):
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(title, total=total)
            yield lambda count: bar.advance(task, count)
    else:
        yield _lines(title, total) if _narrating.get() else lambda _: None


def _lines(title: str, total: int) -> Callable[[int], None]:
    say(f"{title}: 0 of {total}")
    done, shown_at = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, shown_at
        done += count
        if time.monotonic() > shown_at + _SECONDS_PER_LINE:
            shown_at = time.monotonic()
            say(f"{title}: {done} of {total}")

    return advance
