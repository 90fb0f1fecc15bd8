"""Runs a job in a process that may die. endings.py tells how it ended."""

import atexit
import collections
import contextlib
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
from .._base.errors import Error, SetupError, UsageError
from .._base.files import NO_ROOM
from . import endings, worker
from .worker import Worker

if TYPE_CHECKING:
    from .warm import Process

T = TypeVar("T")

_INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

_STATUS_TRACE = re.compile(r"=== Source Location Trace|external/\S+:\d+$|\s*$")

_interrupted = threading.Event()


class JobResult(NamedTuple, Generic[T]):
    value: T
    stdout: bytes  # What XLA itself printed, as with --xla_dump_to=-.


class WorkerLog(NamedTuple):
    log: list[str]  # Its end.
    timed_out: bool = False
    reached: bool = False  # The line that was awaited.


class JobListener(NamedTuple):
    """The caller's side of one job."""

    timeout: float | None
    warn: Callable[[str], None]
    log: Callable[[str], None]
    harmless: str

    def listen(self, scratch: Path, stderr: int, until: str = "") -> Generator[Any, Any, WorkerLog]:
        tail: collections.deque[str] = collections.deque(maxlen=500)
        try:
            for line in _without_noise(_lines(stderr, self.timeout), self.harmless):
                if until and line.endswith(until):
                    return WorkerLog(list(tail), reached=True)
                if line.endswith(worker.ASKS):
                    question, warnings = pickle.loads((scratch / worker.MESSAGE).read_bytes())
                    for warning in warnings:
                        self.warn(warning)
                    _answer(scratch, (yield question))
                else:
                    tail.append(line)
                    self.log(line)
        except TimeoutError:
            return WorkerLog(list(tail), timed_out=True)
        return WorkerLog(list(tail))

    def result(self, scratch: Path, status: int, heard: WorkerLog) -> JobResult[Any]:
        if _interrupted.is_set():
            raise KeyboardInterrupt
        try:
            limit = self.timeout if heard.timed_out else None
            value, error, warnings = endings.outcome(scratch, status, limit, heard.log)
            for warning in warnings:
                self.warn(warning)
            if error:
                raise error
        except Error as failed:
            if not isinstance(failed, UsageError) and (scratch / worker.PARTIAL).exists():
                failed.partial_output = (scratch / worker.PARTIAL).read_bytes()
            raise
        return JobResult(value, (scratch / worker.STDOUT).read_bytes())


Job = Callable[[Worker], object]

# Ways to run a job with no new worker, as in resident.py. Each may decline, with None.
shortcuts: list[
    Callable[[Job, JobListener, Preload | None], Generator[Any, Any, JobResult[Any] | None]]
] = []


def run(job: Callable[[Worker], T], **options: Any) -> JobResult[T]:
    """Run a job that asks nothing. The options are those of `converse`."""
    return to_the_end(converse(job, **options))


def to_the_end(conversation: Generator[Any, Any, T]) -> T:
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
) -> Generator[Any, Any, JobResult[T]]:
    """Run `job`, and yield each question that it asks, to be sent the answer. `warn` gets our
    warnings, and `log` each line that XLA logs, but for those that match `harmless`.

    A fork starts sooner, but is safe only in a process that has no threads and no XLA at work.
    """
    watch = JobListener(timeout, warn, log, harmless)
    for shortcut in shortcuts:
        if result := (yield from shortcut(job, watch, preload)):
            return result
    with scratch_folder() as scratch:
        process, stderr = start(job, scratch, fork, preload)
        try:
            heard = yield from watch.listen(scratch, stderr)
        finally:
            with _uninterrupted():
                status = end(process)
                os.close(stderr)
        return watch.result(scratch, status, heard)


def _answer(scratch: Path, answer: object) -> None:
    (scratch / worker.MESSAGE).write_bytes(pickle.dumps(answer))
    # Opened for reading too, so that this does not wait for a worker that has died.
    with open(scratch / worker.ANSWERED, "r+b", buffering=0) as answered:
        answered.write(b".")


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
        if fork and host.CAN_FORK:
            parent = os.getpid()
            sys.stderr.flush()
            if not (pid := os.fork()):
                os.dup2(theirs, 2)
                worker.serve(job, scratch, {parent})
            return _OwnFork(pid), ours
        from . import warm

        (scratch / worker.JOB).write_bytes(pickle.dumps(job))
        # The worker must find the same wheels as we do.
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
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


def end(process: "_OwnFork | Process") -> int:
    """The worker's status, once it and all that it started (ptxas) are gone."""
    # The group may not exist yet. A process that has begun to exit keeps its own status.
    process.send_signal(signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait()


def _lines(stderr: int, timeout: float | None) -> Iterator[str]:
    """Until the worker exits. Raises TimeoutError when its time is up, or on Ctrl-C."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    poll = select.poll()
    poll.register(stderr, select.POLLIN)
    pending = b""
    while not _interrupted.is_set() and (left := deadline - time.monotonic()) > 0:
        if poll.poll(min(0.2, left) * 1000):
            chunk = os.read(stderr, 1 << 16)
            *lines, pending = (pending + (chunk or b"\n" * bool(pending))).split(b"\n")
            yield from (line.decode(errors="replace") for line in lines)
            if not chunk:
                return
    raise TimeoutError


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        scratch = Path(tempfile.mkdtemp(prefix="hlo-opt-"))
    except OSError as error:
        raise SetupError(f"cannot make a temporary folder: {error}; set TMPDIR") from None
    try:
        try:
            for name in (worker.PROGRESS, worker.STDOUT):
                (scratch / name).touch()
        except OSError:
            raise endings.no_room(scratch) from None
        yield scratch
    finally:
        with _uninterrupted():
            shutil.rmtree(scratch, ignore_errors=True)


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
