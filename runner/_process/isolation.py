"""Runs a job in a process that may die. endings.py tells how it ended."""

import atexit
import collections
import contextlib
import contextvars
import math
import os
import pickle
import re
import resource
import select
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast

from .._base import host
from .._base.entry import Entry, Preload
from .._base.errors import Error, MachineLimit, SetupError, UsageError
from .._base.files import NO_ROOM
from . import endings, variables, worker
from .worker import JobEnding, Worker

if TYPE_CHECKING:
    from .warm import Process

T = TypeVar("T")

_INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

_STATUS_TRACE = re.compile(r"=== Source Location Trace|external/\S+:\d+$|\s*$")

_interrupted = threading.Event()


class JobResult(NamedTuple, Generic[T]):
    value: T
    stdout: bytes  # What XLA itself printed, as with --xla_dump_to=-.


class JobListener(NamedTuple):
    """The caller's side of one job."""

    timeout: float | None
    warn: Callable[[str], None]
    log: Callable[[str], None]
    harmless: str


Job = Callable[[Worker], object]
Conversation = Generator[Any, Any, T]  # It yields a worker's questions, and is sent the answers.

# Runs a job in a worker that it has kept, or declines with None. See resident.py.
lender: contextvars.ContextVar[
    Callable[[Job, JobListener, Preload | None], Conversation[JobResult[Any] | None]] | None
] = contextvars.ContextVar("lender", default=None)


def run(job: Callable[[Worker], T], **options: Any) -> JobResult[T]:
    """Run a job that asks nothing. The options are those of `converse`."""
    return to_the_end(converse(job, **options))


def to_the_end(conversation: Conversation[T]) -> T:
    with contextlib.closing(conversation):
        try:
            raise RuntimeError(f"nobody answers the worker's {next(conversation)!r}")
        except StopIteration as end:
            return cast(T, end.value)


def converse(
    job: Callable[[Worker], T],
    *,
    timeout: float | None,
    warn: Callable[[str], None] = lambda _: None,
    log: Callable[[str], None] = lambda _: None,
    harmless: str = "(?!)",
    fork: bool = False,
    preload: Preload | None = None,
) -> Conversation[JobResult[T]]:
    """Run `job`, and yield each question that it asks, to be sent the answer. `warn` gets our
    warnings, and `log` each line that XLA logs, but for those that match `harmless`.

    A fork starts sooner, but is safe only in a process that has no threads and no XLA at work.
    """
    listener, lend = JobListener(timeout, warn, log, harmless), lender.get()
    if lend and (result := (yield from lend(job, listener, preload))):
        return result
    with worker_process(job, fork, preload) as process:
        return (yield from process.follow(listener))


class WorkerProcess:
    """A worker, as its caller sees it."""

    def __init__(self, process: "_OwnFork | Process", stderr: int, scratch: Path) -> None:
        self._process, self._stderr, self._scratch = process, stderr, scratch
        self._status: int | None = None
        self.is_idle = False  # Its job has ended, and it waits to be answered with another.

    def follow(self, listener: JobListener) -> Conversation[JobResult[Any]]:
        """To the end of its present job."""
        try:
            value, error, warnings = yield from self._ending(listener)
            for warning in warnings:
                listener.warn(warning)
            if error:
                raise error
        except Error as failed:
            partial = self._scratch / worker.PARTIAL
            if not isinstance(failed, UsageError) and partial.exists():
                failed.partial_output = partial.read_bytes()
            raise
        return JobResult(value, (self._scratch / worker.STDOUT).read_bytes())

    def _ending(self, listener: JobListener) -> Conversation[JobEnding]:
        tail: collections.deque[str] = collections.deque(maxlen=500)
        limit = None
        try:
            for line in _without_noise(_lines(self._stderr, listener.timeout), listener.harmless):
                if not line.endswith(worker.ASKS):
                    tail.append(line)
                    listener.log(line)
                    continue
                question, warnings = pickle.loads((self._scratch / worker.MESSAGE).read_bytes())
                if isinstance(question, JobEnding):
                    self.is_idle = True
                    return endings.within_limits(question, list(tail))
                for warning in warnings:
                    listener.warn(warning)
                self.answer((yield question))
        except TimeoutError:
            limit = listener.timeout
        status = self.end()
        if _interrupted.is_set():
            raise KeyboardInterrupt
        return endings.outcome(self._scratch, status, limit, list(tail))

    def answer(self, answer: object) -> None:
        self.is_idle = False
        (self._scratch / worker.MESSAGE).write_bytes(pickle.dumps(answer))
        # Opened for reading too, so that this does not wait for a worker that has died.
        with open(self._scratch / worker.ANSWERED, "r+b", buffering=0) as answered:
            answered.write(b".")

    def end(self) -> int:
        """The worker's status, once it and all that it started (ptxas) are gone."""
        with _uninterrupted():
            if self._status is None:
                # The group may not exist yet. A process that has begun to exit keeps its status.
                self._process.send_signal(signal.SIGKILL)
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._status = self._process.wait()
                os.close(self._stderr)
        return self._status


@contextlib.contextmanager
def worker_process(job: Job, fork: bool, preload: Preload | None) -> Iterator[WorkerProcess]:
    try:
        scratch = Path(tempfile.mkdtemp(prefix="hlo-opt-"))
    except OSError as error:
        raise MachineLimit(f"cannot make a temporary folder: {error}; set TMPDIR") from None
    process = None
    try:
        process = WorkerProcess(*start(job, scratch, fork, preload), scratch)
        yield process
    finally:
        with _uninterrupted():
            if process:
                process.end()
            shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """In this block Ctrl-C ends the jobs of every thread, and not only the main one's.

    So do SIGTERM and SIGHUP, which end the process once the block has cleaned up.
    """
    fatal: list[int] = []

    def interrupt(number: int, _frame: object) -> None:
        fatal.extend({number} - {signal.SIGINT})
        _interrupted.set()
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    defaults = (signal.default_int_handler, signal.SIG_DFL)
    heeded = [each for each in _INTERRUPTS if is_main and signal.getsignal(each) in defaults]
    previous = {each: signal.signal(each, interrupt) for each in heeded}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        _interrupted.clear()
        if fatal:
            atexit._run_exitfuncs()  # They remove temporary folders.
            die_by(fatal[0])


def die_by(number: int) -> None:
    """End this process by a signal, with no core file. `not` does not take that for a refusal."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


class _OwnFork(NamedTuple):
    pid: int

    def send_signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def wait(self) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def start(
    job: Job, scratch: Path, fork: bool, preload: Preload | None
) -> "tuple[_OwnFork | Process, int]":
    """The worker, and our end of its stderr."""
    ours, theirs = os.pipe()
    try:
        for name in (worker.PROGRESS, worker.STDOUT):
            (scratch / name).touch()
        if fork and host.CAN_FORK:
            parent = os.getpid()
            sys.stderr.flush()
            if not (pid := os.fork()):
                os.dup2(theirs, 2)
                worker.serve(job, scratch, {parent})
            return _OwnFork(pid), ours
        from . import warm

        (scratch / worker.JOB).write_bytes(pickle.dumps(job))
        environment = variables.for_worker(os.environ, str(scratch))
        # The worker must find the same wheels as we do.
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        entry, arguments = Entry.of(worker.main), [str(scratch), str(os.getpid())]
        with open(os.devnull, "r+b") as null:
            streams = (null.fileno(), null.fileno(), theirs)
            return warm.start(entry, arguments, streams, environment, preload=preload), ours
    except OSError as error:
        os.close(ours)
        if error.errno in NO_ROOM:
            raise endings.no_room(scratch) from None
        raise SetupError(f"cannot start the compiler's process: {error}") from None
    finally:
        os.close(theirs)


def _lines(stderr: int, timeout: float | None) -> Iterator[str]:
    """Until the worker exits. Raises TimeoutError when its time is up, or on Ctrl-C."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    poll = select.poll()
    poll.register(stderr, select.POLLIN)
    pending = b""
    while not _interrupted.is_set() and (left := deadline - time.monotonic()) > 0:
        if poll.poll(min(0.2, left) * 1000):
            chunk = os.read(stderr, 1 << 16)
            *lines, pending = (pending + chunk).split(b"\n")
            if pending and not chunk:
                lines.append(pending)
            yield from (line.decode(errors="replace") for line in lines)
            if not chunk:
                return
    raise TimeoutError


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back a second Ctrl-C until the clean-up after the first is done."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _without_noise(lines: Iterator[str], harmless: str) -> Iterator[str]:
    hidden = False
    for line in lines:
        hidden = bool(re.search(harmless, line) or (hidden and _STATUS_TRACE.match(line)))
        if not hidden or line.endswith(worker.ASKS):
            yield line
