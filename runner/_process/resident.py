"""Workers that stay for many jobs, and so pay for XLA's first compile only once.

A worker stays only while its jobs leave no trace in it. docs/internals/native.md lists the traces.
"""

import contextlib
import contextvars
import os
import threading
from collections.abc import Hashable, Iterator

from .._base import host
from .._base.entry import Preload
from . import variables
from .isolation import WorkerProcess, in_server

_SPARE_WORKERS = 8  # Beside one for each core.


wants_fresh = contextvars.ContextVar("wants_fresh", default=False)

_idle: list[tuple[Hashable, WorkerProcess]] = []  # The last to have worked comes last.
_lock = threading.Lock()


@contextlib.contextmanager
def fresh() -> Iterator[None]:
    """In this block, and in threads that take on its context, each job is really done, by a worker
    of its own."""
    token = wants_fresh.set(True)
    try:
        yield
    finally:
        wants_fresh.reset(token)


@contextlib.contextmanager
def lent(preload: Preload, kind: Hashable | None, fork: bool) -> Iterator[WorkerProcess]:
    """A worker that has done only jobs of this kind. With no kind, one that does no other job."""
    fork = fork and not (in_server.get() or preload.build.python)
    if fork or kind is None or wants_fresh.get() or not variables.keep_warm(os.environ):
        with contextlib.closing(WorkerProcess(preload, fork)) as process:
            yield process
        return
    key = (kind, preload, *sorted(variables.of_workers().items()))
    with _lock:
        found = [at for at, (its, _) in enumerate(_idle) if its == key]
        process = _idle.pop(found[-1])[1] if found else WorkerProcess(preload)
    try:
        yield process
    finally:
        with _lock:
            if process.is_idle:
                _idle.append((key, process))
            surplus = _idle.pop(0)[1] if len(_idle) > host.cores() + _SPARE_WORKERS else None
        if surplus:
            surplus.close()


def _disown() -> None:
    """A fork of this process must not talk to its workers."""
    global _lock
    _lock = threading.Lock()
    while _idle:
        _idle.pop()[1].disown()


os.register_at_fork(after_in_child=_disown)
