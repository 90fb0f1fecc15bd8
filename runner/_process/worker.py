"""The inside of the process that runs the compiler. See isolation.py for the outside.

Each job has a scratch folder, which outlives a crash. Jobs and answers come on stdin.
"""

import contextlib
import copyreg
import errno
import os
import pickle
import resource
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn

from .._base.errors import Error
from .._base.failure import Activity, Phase
from .._base.files import NO_ROOM
from ..native import process
from ..native.xla import loading
from . import variables

OUTCOME, PARTIAL, PROGRESS, STDOUT = "outcome", "partial", "progress", "stdout"
QUESTION = "question"
# Lines on stderr, which so come after all that XLA has logged: QUESTION is written, or OUTCOME is
# and the worker stays.
ASKS, WAITS = "\0hlo-lit asks", "\0hlo-lit waits"

# Statuses for what a worker may be unable to write down.
DISK_FULL, OUT_OF_MEMORY, OUR_DEFECT, OUT_OF_FILES = 174, 175, 176, 177
_DESCRIPTORS = 512  # Files that XLA names in its results get fixed numbers below this.

# XLA's modules and executables are never freed, so a worker ends once it has grown by this much.
_GROWTH = 256 << 20

# A worker may be another version of Python, and Path's own module differs between them.
copyreg.pickle(type(Path()), lambda path: (_path, (str(path),)))


def _path(text: str) -> Path:
    return Path(text)


class Progress(NamedTuple):
    """What the worker was last doing."""

    phase: Phase = "starting"
    step: str = "starting"
    setting_flag: str = ""
    last_pass: str = ""
    activity: Activity = ""

    @classmethod
    def read(cls, scratch: Path) -> "Progress":
        fields: list[Any] = os.fsdecode((scratch / PROGRESS).read_bytes()).split("\0")
        return cls(*fields[:5]) if len(fields) > 5 else cls()


class Logged(NamedTuple):
    """A question: which of XLA's warnings hold this text? Only the caller sees stderr."""

    text: str


class Dismissed(Error):
    """An answer, which `ask` raises: the caller wants no more of this job."""


class JobEnding(NamedTuple):
    value: Any
    error: Error | None
    warnings: list[str]


class Workplace(NamedTuple):
    """What a job takes from its caller's process."""

    scratch: Path
    folder: str
    umask: int


class Worker:
    """What a job can use of its process."""

    def __init__(self, scratch: Path, answers: BinaryIO) -> None:
        self.scratch, self._answers = scratch, answers
        self.warnings: list[str] = []
        self.is_retiring = False
        self._told: set[str] = set()
        self._progress_file = os.open(scratch / PROGRESS, os.O_WRONLY)
        self._record(Progress())

    def retire(self) -> None:
        """Say that this job leaves something in the process that a later one might meet."""
        self.is_retiring = True

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def keep(self, output: bytes) -> None:
        """Add to what is printed if the job fails."""
        with (self.scratch / PARTIAL).open("ab") as file:
            file.write(output)

    def ask(self, question: object) -> Any:
        """Wait for the caller's answer. It hears first of the warnings so far."""
        (self.scratch / QUESTION).write_bytes(pickle.dumps((question, self.untold())))
        os.write(2, f"{ASKS}\n".encode())
        if isinstance(answer := _next_in(self._answers), Dismissed):
            raise answer
        return answer

    def untold(self) -> list[str]:
        untold = [each for each in self.warnings if each not in self._told]
        self._told.update(untold)
        return untold

    def close(self) -> None:
        os.close(self._progress_file)

    def announce(self, phase: Phase, step: str) -> None:
        self._record(Progress(phase, step))

    def announce_activity(self, last_pass: bytes, activity: Activity) -> None:
        fields = b"%s\0%s\0" % (last_pass, activity.encode())
        os.pwrite(self._progress_file, fields, self._pass_offset)

    def announce_flag(self, flag: str) -> None:
        self._record(Progress(setting_flag=flag))

    def _record(self, progress: Progress) -> None:
        written = os.pwrite(self._progress_file, os.fsencode("\0".join((*progress, ""))), 0)
        self._pass_offset = written - 2


Job = Callable[[Worker], object]


def main() -> NoReturn:
    """The entry point of a worker that is a new Python process."""
    serve(int(sys.argv[1]))


def serve(parent: int, only: tuple[Workplace, Job] | None = None) -> NoReturn:
    """Do jobs until the process must end. Its stdin and stderr must already lead to its owner."""
    try:
        os.setpgid(0, 0)
        process.die_with_parent()
        if os.getppid() == parent:
            orders = _detach()
            threads, most = threading.active_count(), _memory() + _GROWTH
            while True:
                place, job = only or _next_in(orders)
                worker = _do(place, job, orders)
                del job  # It holds the module.
                if only or worker.is_retiring or _memory() > most or _has_more_threads(threads):
                    os._exit(0)
                os.write(2, f"{WAITS}\n".encode())
                worker.close()
                os.chdir("/")
                loading.reset()
    except BaseException as error:
        _die_of(error)
    finally:
        # XLA's threads do not survive the exit handlers, and a fork must not run its parent's.
        os._exit(1)


def _do(place: Workplace, job: Job, orders: BinaryIO) -> Worker:
    """Returns once the job's outcome is written."""
    os.chdir(place.folder)
    os.umask(place.umask)
    os.environ["TMPDIR"] = tempfile.tempdir = str(place.scratch)
    os.dup2(stdout := os.open(place.scratch / STDOUT, os.O_WRONLY), 1)
    os.close(stdout)
    worker = Worker(place.scratch, orders)
    # Never released: of several threads that fail at once, the first ends the job.
    finishing = threading.Lock()

    def finish(value: object, error: Error | None) -> None:
        finishing.acquire()
        if not process.flush_c_streams():
            os._exit(DISK_FULL)
        with (place.scratch / OUTCOME).open("wb") as file:
            pickle.dump(JobEnding(value, error, worker.untold()), file)

    def give_up(error: BaseException) -> NoReturn:
        try:
            if isinstance(error, Error):
                finish(None, error)
                os._exit(0)
        except BaseException as another:
            error = another
        _die_of(error)

    process.give_up = give_up
    try:
        finish(job(worker), None)
    except Error as error:
        finish(None, error)
    return worker


def _next_in(orders: BinaryIO) -> Any:
    try:
        return pickle.load(orders)
    except EOFError:
        os._exit(1)  # The owner has gone.


def _memory() -> int:
    """In bytes. The library's pages are shared with other workers, and do not count."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with contextlib.suppress(OSError):
        _, held, shared, *_ = map(int, Path("/proc/self/statm").read_bytes().split())
        return (held - shared) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def _has_more_threads(count: int) -> bool:
    """As when generated code has outrun its time. One that has done its work needs a moment."""
    if threading.active_count() > count:
        time.sleep(0.02)
    return threading.active_count() > count


def _die_of(error: BaseException) -> NoReturn:
    if isinstance(error, MemoryError):
        os._exit(OUT_OF_MEMORY)
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        os._exit(DISK_FULL)
    is_cramped = 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[0] < _DESCRIPTORS
    if isinstance(error, OSError) and error.errno == errno.EBADF and is_cramped:
        os._exit(OUT_OF_FILES)
    sys.excepthook(type(error), error, error.__traceback__)
    sys.stderr.flush()
    os._exit(OUR_DEFECT)


def _detach() -> BinaryIO:
    """What was stdin, which the programs that XLA starts must not get."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    variables.adopt(variables.for_worker(os.environ))
    orders = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return orders
