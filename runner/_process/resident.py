"""Workers that stay for many jobs, and so pay for XLA's first compile only once.

A job may leave traces in its process. So this serves searches, whose findings a fresh worker
then confirms.
"""

import contextlib
import os
import pickle
import threading
from collections.abc import Generator, Iterator
from typing import Any

from .._base.entry import Preload
from .._base.errors import CompilerCrash, Error
from ..native import process
from ..native.xla.loading import reset_flags
from . import isolation, worker
from .worker import JobEnding, Worker

# XLA's modules, executables and threads are never freed.
_JOBS_PER_WORKER = 100

_BELL, _NEXT_JOB = "bell", "next-job"
_DONE = "hlo-lit: the job is done"

_thread = threading.local()


class _Resident:
    def __init__(self, preload: Preload | None) -> None:
        self.jobs, self.is_alive = 0, True
        with contextlib.ExitStack() as stack:
            self._scratch = stack.enter_context(isolation.scratch_folder())
            os.mkfifo(self._scratch / _BELL)
            self._bell = os.open(self._scratch / _BELL, os.O_RDWR)
            stack.callback(os.close, self._bell)
            self._process, self._stderr = isolation.start(_serve, self._scratch, False, preload)
            stack.callback(os.close, self._stderr)
            self._resources = stack.pop_all()

    def run(
        self, job: isolation.Job, watch: isolation.JobListener
    ) -> Generator[Any, Any, isolation.JobResult[Any]]:
        self.jobs += 1
        for name in (worker.OUTCOME, worker.PARTIAL):
            (self._scratch / name).unlink(missing_ok=True)
        (self._scratch / _NEXT_JOB).write_bytes(pickle.dumps(job))
        os.write(self._bell, b".")
        heard = None
        try:
            heard = yield from watch.listen(self._scratch, self._stderr, until=_DONE)
        finally:
            status = 0 if heard and heard.reached else self._end()
        return watch.result(self._scratch, status, heard)

    def close(self) -> None:
        self._end()
        self._resources.close()

    def _end(self) -> int:
        was_alive, self.is_alive = self.is_alive, False
        return isolation.end(self._process) if was_alive else 0


class _Pool:
    def __init__(self) -> None:
        self._idle: dict[Preload | None, list[_Resident]] = {}
        self._lock = threading.Lock()

    def run(
        self, job: isolation.Job, watch: isolation.JobListener, preload: Preload | None
    ) -> Generator[Any, Any, isolation.JobResult[Any] | None]:
        """None if the job needs a fresh worker."""
        if getattr(_thread, "wants_fresh", False):
            return None
        with self._lock:
            idle = self._idle.setdefault(preload, [])
            resident = idle.pop() if idle else None
        resident = resident or _Resident(preload)
        try:
            return (yield from resident.run(job, watch))
        except CompilerCrash:
            if resident.jobs == 1:
                raise
            return None  # An earlier job may have done the damage.
        finally:
            if resident.is_alive and resident.jobs < _JOBS_PER_WORKER:
                idle.append(resident)
            else:
                resident.close()

    def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().close()


@contextlib.contextmanager
def reusing() -> Iterator[None]:
    """In this block, the jobs of every thread share workers. They must end before it does."""
    pool = _Pool()
    isolation.shortcuts.append(pool.run)
    try:
        yield
    finally:
        isolation.shortcuts.remove(pool.run)
        pool.close()


@contextlib.contextmanager
def fresh() -> Iterator[None]:
    """In this block, each job of this thread gets a worker of its own, as a user's would."""
    _thread.wants_fresh = True
    try:
        yield
    finally:
        _thread.wants_fresh = False


def _serve(inside: Worker) -> None:
    bell = os.open(inside.scratch / _BELL, os.O_RDONLY)
    while os.read(bell, 1):
        os.ftruncate(1, os.lseek(1, 0, os.SEEK_SET))
        job = pickle.loads((inside.scratch / _NEXT_JOB).read_bytes())
        try:
            outcome = JobEnding(job(inside), None, inside.untold())
        except Error as error:
            outcome = JobEnding(None, error, inside.untold())
        process.flush_c_streams()
        (inside.scratch / worker.OUTCOME).write_bytes(pickle.dumps(outcome))
        reset_flags()
        inside.forget()
        os.write(2, f"{_DONE}\n".encode())
