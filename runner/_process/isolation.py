"""Runs a job in a process that may die, and tells success, refusal, crash and timeout apart."""

import collections
import contextlib
import os
import pickle
import re
import select
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from .._base import host
from .._base.entry import Entry
from .._base.errors import CompilerCrash, CompilerTimeout, SetupError, UsageError
from .._base.failure import Failure, Kind
from .._base.files import NO_ROOM
from . import worker
from .worker import Outcome, Progress, Worker

if TYPE_CHECKING:
    from .warm import Preload, Process

T = TypeVar("T")

_INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

_STATUS_TRACE = re.compile(r"=== Source Location Trace|external/\S+:\d+$|\s*$")
_LOG_PREFIX = re.compile(r"^[IWEF]\d{4} [\d:.]+ +\d+ (\S+)\] ")
_NO_MEMORY = re.compile(r"(?i)bad_alloc|out of memory|failed to allocate|cannot allocate memory")
_REPORT_LINES = 20

_interrupted = threading.Event()


class Result(NamedTuple, Generic[T]):
    value: T
    stdout: bytes  # What XLA itself printed, as with --xla_dump_to=-.


def run(
    job: Callable[[Worker], T],
    *,
    timeout: float | None,
    warn: Callable[[str], None] = lambda _: None,
    log: Callable[[str], None] = lambda _: None,
    harmless: str = "(?!)",
    fork: bool = False,
    preload: "Preload | None" = None,
) -> Result[T]:
    """Run `job`. `warn` gets our warnings, and `log` each line that XLA logs, but for
    those that match `harmless`.

    A fork starts sooner, but is safe only in a process that has no threads and no XLA at work.
    """
    with _scratch_folder() as scratch:
        tail: collections.deque[str] = collections.deque(maxlen=500)
        with _Child(job, scratch, fork and host.CAN_FORK, preload) as child:
            for line in _without_noise(child.stderr_lines(timeout), harmless):
                tail.append(line)
                log(line)
        if _interrupted.is_set():
            raise KeyboardInterrupt
        progress = Progress.read(scratch)
        if child.timed_out:
            headline = f"XLA was stopped after {timeout:g} s; raise --timeout if it is merely slow"
            raise CompilerTimeout(_failure("timeout", headline, progress, []))
        if child.status == worker.DISK_FULL:
            raise _no_room(scratch)
        if child.status != 0 or not (scratch / worker.OUTCOME).exists():
            raise _death(progress, child.status, list(tail))
        with (scratch / worker.OUTCOME).open("rb") as file:
            outcome: Outcome = pickle.load(file)
        for warning in outcome.warnings:
            warn(warning)
        if outcome.error:
            raise outcome.error
        return Result(outcome.value, (scratch / worker.STDOUT).read_bytes())


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """In this block Ctrl-C ends the jobs of every thread, and not only the main one's."""

    def interrupt(*_: object) -> None:
        _interrupted.set()
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    heeded = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if heeded:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if heeded:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        _interrupted.clear()


class _OwnFork(NamedTuple):
    pid: int

    def send_signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def wait(self) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


class _Child:
    """The worker and whatever it starts (ptxas), as one process group."""

    def __init__(
        self, job: Callable[[Worker], object], scratch: Path, fork: bool, preload: "Preload | None"
    ) -> None:
        self._job, self._scratch, self._fork, self._preload = job, scratch, fork, preload
        self.timed_out = False
        self.status = 0

    def __enter__(self) -> "_Child":
        self._stderr, write_end = os.pipe()
        try:
            self._process = self._start_fork(write_end) if self._fork else self._spawn(write_end)
        except OSError as error:
            os.close(self._stderr)
            if error.errno in NO_ROOM:
                raise _no_room(self._scratch) from None
            raise SetupError(f"cannot start the compiler's process: {error}") from None
        finally:
            os.close(write_end)
        return self

    def _start_fork(self, stderr: int) -> "_OwnFork":
        parent = os.getpid()
        sys.stderr.flush()
        pid = os.fork()
        if pid == 0:
            os.dup2(stderr, 2)
            worker.serve(self._job, self._scratch, {parent})
        return _OwnFork(pid)

    def _spawn(self, stderr: int) -> "Process":
        from . import warm

        (self._scratch / worker.JOB).write_bytes(pickle.dumps(self._job))
        # The worker must find the same wheels as we do.
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        with open(os.devnull, "r+b") as null:
            return warm.start(
                Entry.of(worker.main),
                [str(self._scratch), str(os.getpid())],
                (null.fileno(), null.fileno(), stderr),
                environment,
                preload=self._preload,
            )

    def __exit__(self, *_: object) -> None:
        with _uninterrupted():
            # The group may not exist yet. A process that has begun to exit keeps its own status.
            self._process.send_signal(signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self.status = self._process.wait()
            os.close(self._stderr)

    def stderr_lines(self, timeout: float | None) -> Iterator[str]:
        """Lines until the worker exits or its time is up."""
        deadline = None if timeout is None else time.monotonic() + timeout
        poll = select.poll()
        poll.register(self._stderr, select.POLLIN)
        pending = b""
        while not _interrupted.is_set() and (deadline is None or time.monotonic() < deadline):
            wait = 0.2 if deadline is None else min(0.2, max(0.0, deadline - time.monotonic()))
            if not poll.poll(wait * 1000):
                continue
            chunk = os.read(self._stderr, 1 << 16)
            *lines, pending = (pending + (chunk or b"\n" * bool(pending))).split(b"\n")
            yield from (line.decode(errors="replace") for line in lines)
            if not chunk:
                return
        self.timed_out = True


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    try:
        scratch = Path(tempfile.mkdtemp(prefix="hlo-opt-"))
    except OSError as error:
        raise SetupError(f"cannot make a temporary folder: {error}; set TMPDIR") from None
    try:
        try:
            for name in (worker.PROGRESS, worker.STDOUT):
                (scratch / name).touch()
        except OSError:
            raise _no_room(scratch) from None
        yield scratch
    finally:
        with _uninterrupted():
            shutil.rmtree(scratch, ignore_errors=True)


def _no_room(scratch: Path) -> SetupError:
    return SetupError(
        f"there is no room for the compiler's files in {scratch.parent}; "
        "free some space, or set TMPDIR"
    )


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
        if not hidden:
            yield line


def _death(progress: Progress, status: int, log: list[str]) -> CompilerCrash | UsageError:
    messages = _last_words(log)
    if progress.setting_flag and status in (1, -signal.SIGABRT):
        # Some flags check their value with a fatal assertion.
        reason = " ".join(messages)
        return UsageError(f"{progress.setting_flag}: XLA does not accept this value: {reason}")
    advice = "run fewer jobs at once, or give it more"
    if status == -signal.SIGKILL:
        headline = f"XLA was killed (SIGKILL), perhaps for want of memory; {advice}"
    elif status == worker.OUT_OF_MEMORY or any(map(_NO_MEMORY.search, messages)):
        headline = f"XLA crashed for want of memory; {advice}"
    elif status == worker.OUR_DEFECT:
        headline = "hlo-lit has a defect; please report it with these lines"
    elif status < 0:
        headline = f"XLA crashed ({signal.strsignal(-status)})"
    else:
        headline = f"the compiler's process ended early with status {status}"
    is_xlas = progress.phase != "starting" and status != worker.OUR_DEFECT
    return CompilerCrash(_failure("crash" if is_xlas else "refusal", headline, progress, messages))


def _last_words(log: list[str]) -> list[str]:
    """The fatal message, or else the end of the log, without stack traces."""
    start = next((i for i, line in enumerate(log) if re.match(r"F\d{4} ", line)), None)
    lines = [
        _LOG_PREFIX.sub(r"\1: ", line)
        for line in log[start:]
        if line.strip() and not re.match(r"\s+@ +0x|\*\*\* ", line)
    ]
    return lines[-_REPORT_LINES:] if start is None else lines[:_REPORT_LINES]


def _failure(kind: Kind, headline: str, progress: Progress, messages: list[str]) -> Failure:
    log = tuple(message[:1000] for message in messages)
    checks = filter(None, (re.match(r"(\S+\.\w+:\d+): (.*)", each) for each in log))
    location, check = next((each.groups() for each in checks), ("", ""))
    return Failure(
        kind, headline, progress.phase, progress.step, progress.last_pass, log, location, check
    )
