"""Work on every core, with a progress bar, and the options that the searching commands share."""

import argparse
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_jobs(parser)


def add_jobs(parser: argparse.ArgumentParser) -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser.add_argument(
        "-j",
        "--jobs",
        type=positive,
        default=cores or 1,
        metavar="N",
        help="how much to run at a time; one per core by default",
    )


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a count from 1")
    return int(text)


def each(title: str, items: Sequence[T], work: Callable[[T], R], jobs: int) -> list[R]:
    """`work` on every item in parallel, with a progress bar if stderr is a terminal."""
    pool = ThreadPoolExecutor(jobs)
    try:
        futures = [pool.submit(work, item) for item in items]
        if os.isatty(2):
            from rich.console import Console
            from rich.progress import track

            console = Console(stderr=True)
            for _ in track(
                as_completed(futures), title, len(items), console=console, transient=True
            ):
                pass
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
