"""Runs a job in a process that may die, and tells success, refusal, crash and timeout apart."""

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
from .._base.errors import CompilerCrash, CompilerTimeout, Error, SetupError, UsageError
from .._base.failure import Failure, Kind
from .._base.files import NO_ROOM
from . import worker
from .worker import Outcome, Progress, Worker

if TYPE_CHECKING:
    from .warm import Process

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


def run(job: Callable[[Worker], T], **options: Any) -> Result[T]:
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
) -> Generator[Any, Any, Result[T]]:
    """Run `job`, and yield each question that it asks, to be sent the answer. `warn` gets our
    warnings, and `log` each line that XLA logs, but for those that match `harmless`.

    A fork starts sooner, but is safe only in a process that has no threads and no XLA at work.
    """
    with _scratch_folder() as scratch:
        tail: collections.deque[str] = collections.deque(maxlen=500)
        process, stderr = _start(job, scratch, fork, preload)
        timed_out = False
        try:
            for line in _without_noise(_lines(stderr, timeout), harmless):
                if line.endswith(worker.ASKS):
                    question, warnings = pickle.loads((scratch / worker.MESSAGE).read_bytes())
                    for warning in warnings:
                        warn(warning)
                    _answer(scratch, (yield question))
                else:
                    tail.append(line)
                    log(line)
        except TimeoutError:
            timed_out = True
        finally:
            with _uninterrupted():
                status = _end(process)
                os.close(stderr)
        if _interrupted.is_set():
            raise KeyboardInterrupt
        try:
            return _result(scratch, status, timeout if timed_out else None, list(tail), warn)
        except Error as error:
            if not isinstance(error, UsageError) and (scratch / worker.PARTIAL).exists():
                error.partial_output = (scratch / worker.PARTIAL).read_bytes()
            raise


def _answer(scratch: Path, answer: object) -> None:
    (scratch / worker.MESSAGE).write_bytes(pickle.dumps(answer))
    # Opened for reading too, so that this does not wait for a worker that has died.
    with open(scratch / worker.ANSWERED, "r+b", buffering=0) as answered:
        answered.write(b".")


def _result(
    scratch: Path,
    status: int,
    limit: float | None,
    log: list[str],
    warn: Callable[[str], None],
) -> Result[Any]:
    """`limit` is the timeout, if the worker has run into it."""
    progress = Progress.read(scratch)
    if limit is not None:
        headline = f"XLA was stopped after {limit:g} s; raise --timeout if it is merely slow"
        raise CompilerTimeout(_failure("timeout", headline, progress, []))
    if status == worker.DISK_FULL:
        raise _no_room(scratch)
    if status != 0 or not (scratch / worker.OUTCOME).exists():
        raise _death(progress, status, log)
    with (scratch / worker.OUTCOME).open("rb") as file:
        outcome: Outcome = pickle.load(file)
    for warning in outcome.warnings:
        warn(warning)
    if outcome.error:
        raise outcome.error
    return Result(outcome.value, (scratch / worker.STDOUT).read_bytes())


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


def _start(
    job: Callable[[Worker], object], scratch: Path, fork: bool, preload: Preload | None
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
            raise _no_room(scratch) from None
        raise SetupError(f"cannot start the compiler's process: {error}") from None
    finally:
        os.close(theirs)


def _end(process: "_OwnFork | Process") -> int:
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
        if not hidden or line.endswith(worker.ASKS):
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
    failure = Failure(kind, headline, progress.phase, progress.step, progress.last_pass, log)
    return failure._replace(location=location, check=check, activity=progress.activity)
