"""Work on every core, with a progress bar."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def each(title: str, items: Sequence[T], work: Callable[[T], R], jobs: int) -> list[R]:
    """`work` on every item in parallel, with a progress bar if stderr is a terminal."""
    pool = ThreadPoolExecutor(jobs)
    try:
        futures = [pool.submit(work, item) for item in items]
        if os.isatty(2):
            from rich.console import Console
            from rich.progress import track

            finished, console = as_completed(futures), Console(stderr=True)
            for _ in track(finished, title, len(items), console=console, transient=True):
                pass
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
