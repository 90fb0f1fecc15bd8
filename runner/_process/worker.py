"""The inside of the process that runs the compiler. See isolation.py for the outside.

The two sides share a scratch folder, which outlives a crash.
"""

import errno
import os
import pickle
import resource
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from .._base.errors import Error
from .._base.failure import Activity, Phase
from .._base.files import NO_ROOM
from ..native import process
from . import variables

JOB, OUTCOME, PARTIAL, PROGRESS, STDOUT = "job", "outcome", "partial", "progress", "stdout"
# A worker's question and its answer pass through one file. Each side then tells the other: the
# worker by this line on stderr, and its parent by a byte in a named pipe.
MESSAGE, ANSWERED, ASKS = "message", "answered", "\0hlo-lit asks"

# Statuses for what a worker may be unable to write down.
DISK_FULL, OUT_OF_MEMORY, OUR_DEFECT, OUT_OF_FILES = 174, 175, 176, 177
_DESCRIPTORS = 512  # Files that XLA names in its results get fixed numbers below this.

_LOADED_BY = os.getpid()  # In a fork, this is the warm parent.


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


class JobEnding(NamedTuple):
    value: Any
    error: Error | None
    warnings: list[str]


class Worker:
    """What a job can use of its process."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.warnings: list[str] = []
        self._told: set[str] = set()
        self._progress_file = os.open(scratch / PROGRESS, os.O_WRONLY)
        self._record(Progress())

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def keep(self, output: bytes) -> None:
        """Add to what is printed if the job fails."""
        with (self.scratch / PARTIAL).open("ab") as file:
            file.write(output)

    def ask(self, question: object) -> Any:
        """Wait for the caller's answer. It hears first of the warnings so far."""
        if not (self.scratch / ANSWERED).exists():
            os.mkfifo(self.scratch / ANSWERED)
        with open(self.scratch / ANSWERED, "r+b", buffering=0) as answered:
            (self.scratch / MESSAGE).write_bytes(pickle.dumps((question, self.untold())))
            os.write(2, f"{ASKS}\n".encode())
            answered.read(1)
        return pickle.loads((self.scratch / MESSAGE).read_bytes())

    def untold(self) -> list[str]:
        untold = [each for each in self.warnings if each not in self._told]
        self._told.update(untold)
        return untold

    def forget(self) -> None:
        """Be as new, for another job."""
        self.warnings, self._told = [], set()
        self._record(Progress())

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


def main() -> NoReturn:
    """The entry point of a worker that is a new Python process, or a warm parent's fork."""
    scratch = Path(sys.argv[1])
    parents = {int(sys.argv[2]), _LOADED_BY}
    serve(lambda worker: pickle.loads((scratch / JOB).read_bytes())(worker), scratch, parents)


def serve(job: Callable[[Worker], object], scratch: Path, parents: set[int]) -> NoReturn:
    """Run the job and end the process. Its stderr must already lead to the parent."""
    try:
        os.setpgid(0, 0)
        process.die_with_parent()
        if os.getppid() in parents:
            _detach(scratch)
            worker = Worker(scratch)
            # Never released: of several threads that fail at once, the first ends the process.
            finishing = threading.Lock()

            def finish(value: object, error: Error | None) -> NoReturn:
                finishing.acquire()
                if not process.flush_c_streams():
                    os._exit(DISK_FULL)
                with (scratch / OUTCOME).open("wb") as file:
                    pickle.dump(JobEnding(value, error, worker.untold()), file)
                os._exit(0)

            def give_up(error: BaseException) -> NoReturn:
                try:
                    if isinstance(error, Error):
                        finish(None, error)
                except BaseException as another:
                    error = another
                _die_of(error)

            process.give_up = give_up
            try:
                finish(job(worker), None)
            except Error as error:
                give_up(error)
    except BaseException as error:
        _die_of(error)
    finally:
        # XLA's threads do not survive the exit handlers, and a fork must not run its parent's.
        os._exit(1)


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


def _detach(scratch: Path) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(scratch / STDOUT, os.O_WRONLY), 1)
    variables.adopt(variables.for_worker(os.environ, str(scratch)))
