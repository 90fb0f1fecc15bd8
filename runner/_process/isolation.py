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
from .._base.entry import Preload
from .._base.errors import Error, MachineLimit, SetupError, UsageError
from .._base.files import NO_ROOM
from . import endings, variables, worker
from .worker import Job, JobEnding, Worker, Workplace

if TYPE_CHECKING:
    from .warm import Process

T = TypeVar("T")

_INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

_STATUS_TRACE = re.compile(r"=== Source Location Trace|external/\S+:\d+$|\s*$")

_interrupted = threading.Event()

# Set while this process runs one command after another. See command_server.py.
in_server = contextvars.ContextVar("in_server", default=False)


class JobResult(NamedTuple, Generic[T]):
    value: T
    stdout: bytes  # What XLA itself printed, as with --xla_dump_to=-.


class JobListener(NamedTuple):
    """The caller's side of one job."""

    timeout: float | None
    warn: Callable[[str], None] = lambda _: None
    log: Callable[[str], None] = lambda _: None  # For each line that XLA logs,
    harmless: str = "(?!)"  # but for those that match this.


Conversation = Generator[Any, Any, T]  # It yields a worker's questions, and is sent the answers.


def run(
    job: Callable[[Worker], T],
    timeout: float | None,
    fork: bool = False,
    preload: Preload | None = None,
) -> JobResult[T]:
    """Run a job that asks nothing, in a worker of its own. See WorkerProcess for `fork`."""
    with contextlib.closing(WorkerProcess(preload, fork)) as process:
        return to_the_end(process.follow(job, JobListener(timeout)))


def to_the_end(conversation: Conversation[T]) -> T:
    with contextlib.closing(conversation):
        try:
            raise RuntimeError(f"nobody answers the worker's {next(conversation)!r}")
        except StopIteration as end:
            return cast(T, end.value)


class WorkerProcess:
    """A worker, as its caller sees it. It starts with its first job.

    With `fork` that is its only job, and it starts sooner. That is safe only in a process that has
    no threads and no XLA at work.
    """

    def __init__(self, preload: Preload | None, fork: bool = False) -> None:
        self._preload, self._fork = preload, fork and host.CAN_FORK
        self._process: _OwnFork | Process | None = None
        self._status: int | None = None
        self._orders = self._stderr = -1
        self._jobs = 0
        self.is_idle = False  # Its job has ended and left no trace, so it can take another.

    @property
    def is_blameless(self) -> bool:
        """Whether its death or its slowness may have another cause than its last job."""
        return self._jobs > 1 or getattr(self._process, "is_orphan", False)

    def follow(self, job: Job, listener: JobListener) -> Conversation[JobResult[Any]]:
        """Run `job`, and yield each question that it asks, to be sent the answer."""
        self.is_idle, self._jobs = False, self._jobs + 1
        try:
            scratch = Path(tempfile.mkdtemp(prefix="hlo-opt-")).absolute()
        except OSError as error:
            raise MachineLimit(f"cannot make a temporary folder: {error}; set TMPDIR") from None
        try:
            self._assign(job, scratch)
            ending = yield from self._ending(scratch, listener)
            for warning in ending.warnings:
                listener.warn(warning)
            if ending.error:
                raise ending.error
            return JobResult(ending.value, (scratch / worker.STDOUT).read_bytes())
        except Error as failed:
            partial = scratch / worker.PARTIAL
            if not isinstance(failed, UsageError) and partial.exists():
                failed.partial_output = partial.read_bytes()
            raise
        finally:
            with _uninterrupted():
                if not self.is_idle:
                    self.close()
                shutil.rmtree(scratch, ignore_errors=True)

    def close(self) -> None:
        """End the worker, and all that it started (ptxas)."""
        with _uninterrupted():
            self.is_idle = False
            if self._process and self._status is None:
                # The group may not exist yet. A process that has begun to exit keeps its status.
                self._process.send_signal(signal.SIGKILL)
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._status = self._process.wait()
            self.disown()

    def disown(self) -> None:
        for each in {self._orders, self._stderr} - {-1}:
            os.close(each)
        self._orders = self._stderr = -1

    def _assign(self, job: Job, scratch: Path) -> None:
        order = Workplace(scratch, variables.folder(), variables.umask()), job
        try:
            for name in (worker.PROGRESS, worker.STDOUT):
                os.close(os.open(scratch / name, os.O_WRONLY | os.O_CREAT, 0o600))
            if not self._process:
                self._start(order)
        except OSError as error:
            if error.errno in NO_ROOM:
                raise endings.no_room(scratch) from None
            raise SetupError(f"cannot start the compiler's process: {error}") from None
        if not self._fork:
            self._send(order)

    def _start(self, order: tuple[Workplace, Job]) -> None:
        with contextlib.ExitStack() as far_ends:
            orders, self._orders = os.pipe()
            far_ends.callback(os.close, orders)
            self._stderr, stderr = os.pipe()
            far_ends.callback(os.close, stderr)
            if not self._fork:
                from . import warm

                self._process = warm.start(orders, stderr, variables.of_workers(), self._preload)
                return
            parent = os.getpid()
            sys.stderr.flush()
            if not (pid := os.fork()):
                os.dup2(orders, 0)
                os.dup2(stderr, 2)
                worker.serve(parent, order)
            self._process = _OwnFork(pid)

    def _send(self, message: object) -> None:
        data = pickle.dumps(message)
        # If it has died, its status says so.
        with contextlib.suppress(BrokenPipeError), open(self._orders, "wb", closefd=False) as pipe:
            pipe.write(data)

    def _ending(self, scratch: Path, listener: JobListener) -> Conversation[JobEnding]:
        tail: collections.deque[str] = collections.deque(maxlen=500)
        limit = None
        try:
            for line in _without_noise(_lines(self._stderr, listener.timeout), listener.harmless):
                if line.endswith(worker.WAITS):
                    ending = endings.outcome(scratch, 0, None, list(tail))
                    # XLA gives some warnings only once in a process.
                    self.is_idle = not (tail or isinstance(ending.error, MachineLimit))
                    return ending
                if not line.endswith(worker.ASKS):
                    tail.append(line)
                    listener.log(line)
                    continue
                question, warnings = pickle.loads((scratch / worker.QUESTION).read_bytes())
                for warning in warnings:
                    listener.warn(warning)
                self._send((yield question))
        except TimeoutError:
            limit = listener.timeout
        self.close()
        if _interrupted.is_set():
            raise KeyboardInterrupt
        return endings.outcome(scratch, cast(int, self._status), limit, list(tail))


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
    if in_server.get() and number == signal.SIGABRT:
        sys.exit(-number)  # The server reports that status, and keeps its workers.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


class _OwnFork(NamedTuple):
    pid: int

    def send_signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def wait(self) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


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
        if not hidden or line.endswith((worker.ASKS, worker.WAITS)):
            yield line
