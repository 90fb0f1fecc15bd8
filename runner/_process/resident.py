"""Workers that stay for many jobs, and so pay for XLA's first compile only once.

A job may leave traces in its process. So this serves searches, whose findings a fresh worker
then confirms.
"""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

from .._base.entry import Preload
from .._base.errors import CompilerCrash, Error, MachineLimit
from ..native import process
from ..native.xla.loading import reset_flags
from . import isolation
from .isolation import Conversation, Job, JobListener, JobResult
from .worker import PARTIAL, JobEnding, Worker

# XLA's modules, executables and threads are never freed.
_JOBS_PER_WORKER = 100


class _ResidentWorker(contextlib.ExitStack):
    def __init__(self, first_job: Job, preload: Preload | None) -> None:
        super().__init__()
        self.jobs = 0
        serve = functools.partial(_serve, first_job)
        self.process = self.enter_context(isolation.worker_process(serve, False, preload))


@contextlib.contextmanager
def reusing() -> Iterator[None]:
    """In this block jobs share workers, and so do those of threads that take on its context.
    They must end before it does."""
    idle: dict[Preload | None, list[_ResidentWorker]] = {}

    def lend(
        job: Job, listener: JobListener, preload: Preload | None
    ) -> Conversation[JobResult[Any] | None]:
        try:
            resident = idle.setdefault(preload, []).pop()
        except IndexError:
            resident = _ResidentWorker(job, preload)
        resident.jobs += 1
        try:
            if resident.jobs > 1:
                resident.process.answer(job)
            return (yield from resident.process.follow(listener))
        except (CompilerCrash, MachineLimit):
            if resident.jobs == 1:
                raise
            return None  # An earlier job may have done the damage.
        finally:
            if resident.process.is_idle and resident.jobs < _JOBS_PER_WORKER:
                idle[preload].append(resident)
            else:
                resident.close()

    token = isolation.lender.set(lend)
    try:
        yield
    finally:
        isolation.lender.reset(token)
        for resident in (each for residents in idle.values() for each in residents):
            resident.close()


@contextlib.contextmanager
def fresh() -> Iterator[None]:
    """In this block, each job gets a worker of its own, as a user's would."""
    token = isolation.lender.set(None)
    try:
        yield
    finally:
        isolation.lender.reset(token)


def _serve(job: Job, inside: Worker) -> None:
    """The end of each job is a question, whose answer is the next job."""
    while True:
        try:
            ending = JobEnding(job(inside), None, inside.untold())
        except Error as error:
            ending = JobEnding(None, error, inside.untold())
        process.flush_c_streams()
        reset_flags()
        inside.forget()
        job = inside.ask(ending)
        os.ftruncate(1, os.lseek(1, 0, os.SEEK_SET))
        (inside.scratch / PARTIAL).unlink(missing_ok=True)
