"""Tells from what a worker left behind how it ended: success, refusal, crash or timeout."""

import pickle
import re
import signal
from pathlib import Path

from .._base import machine_limits
from .._base.errors import (
    CompileError,
    CompilerCrash,
    CompilerTimeout,
    MachineLimit,
    SetupError,
    UsageError,
)
from .._base.failure import Failure, Kind
from . import worker
from .worker import JobEnding, Progress

_LOG_PREFIX = re.compile(r"^[IWEF]\d{4} [\d:.]+ +\d+ (\S+)\] ")
_FATAL = re.compile(r"F\d{4} ")
_NO_MEMORY = re.compile(r'(?i)^[^"]*(out of memory|failed to allocate|cannot allocate memory)')
_REPORT_LINES = 20
_OF_THE_SYSTEM = (CompileError, SetupError)  # Errors that may pass on what a system call said.
_LACKS = {
    worker.OUT_OF_MEMORY: machine_limits.MEMORY,
    worker.OUT_OF_FILES: machine_limits.FILES,
    -signal.SIGXCPU: "CPU time; raise ulimit -t",
}


def outcome(scratch: Path, status: int, limit: float | None, log: list[str]) -> JobEnding:
    """Raises if there is none. `limit` is the timeout, if the worker has run into it."""
    progress = Progress.read(scratch)
    if limit is not None:
        headline = f"XLA was stopped after {limit:g} s; raise --timeout if it is merely slow"
        raise CompilerTimeout(_failure("timeout", headline, progress, []))
    if status in (worker.DISK_FULL, -signal.SIGXFSZ):
        raise no_room(scratch)
    if status != 0 or not (scratch / worker.OUTCOME).exists():
        raise _machines_limit(progress, status, log) or _death(progress, status, log)
    with (scratch / worker.OUTCOME).open("rb") as file:
        return within_limits(pickle.load(file), log)


def within_limits(ending: JobEnding, log: list[str]) -> JobEnding:
    """XLA only logs that it could not write a dump, and some stages are made of dumps."""
    said = str(ending.error).splitlines() if isinstance(ending.error, _OF_THE_SYSTEM) else []
    if isinstance(ending.error, MachineLimit):
        return ending
    reached = machine_limits.told_in([*said, *log])
    return ending._replace(value=None, error=reached) if reached else ending


def no_room(scratch: Path) -> MachineLimit:
    return MachineLimit(
        f"there is no room for the compiler's files in {scratch.parent}; "
        "free some space, or set TMPDIR"
    )


def _machines_limit(progress: Progress, status: int, log: list[str]) -> MachineLimit | None:
    reached = machine_limits.told_in(log)
    if status == -signal.SIGKILL:
        reached = MachineLimit(
            f"XLA was killed (SIGKILL), perhaps for want of {machine_limits.MEMORY}"
        )
    elif status in _LACKS:
        reached = machine_limits.lacking(_LACKS[status])
    elif not reached and any(map(_NO_MEMORY.search, _last_words(log))):
        reached = machine_limits.lacking(machine_limits.MEMORY)
    return reached and MachineLimit(_failure("refusal", str(reached), progress, []))


def _death(progress: Progress, status: int, log: list[str]) -> CompilerCrash | UsageError:
    messages = _last_words(log)
    if progress.setting_flag and status in (1, -signal.SIGABRT):
        # Some flags check their value with a fatal assertion.
        reason = " ".join(messages)
        return UsageError(f"{progress.setting_flag}: XLA does not accept this value: {reason}")
    if status == worker.OUR_DEFECT:
        headline = "hlo-lit has a defect; please report it with these lines"
    elif status < 0:
        headline = f"XLA crashed ({signal.strsignal(-status)})"
    else:
        headline = f"the compiler's process ended early with status {status}"
    is_xlas = progress.phase != "starting" and status != worker.OUR_DEFECT
    failure = _failure("crash" if is_xlas else "refusal", headline, progress, messages)
    # A warning that came before the crash has a location too.
    check = any(map(_FATAL.match, log)) and re.match(r"(\S+\.\w+:\d+): (.*)", failure.log[0])
    return CompilerCrash(failure._replace(location=check[1], check=check[2]) if check else failure)


def _last_words(log: list[str]) -> list[str]:
    """The fatal message, or else the end of the log, without stack traces."""
    start = next((i for i, line in enumerate(log) if _FATAL.match(line)), None)
    lines = [
        _LOG_PREFIX.sub(r"\1: ", line)
        for line in log[start:]
        if line.strip() and not re.match(r"\s+@ +0x|\*\*\* ", line)
    ]
    return lines[-_REPORT_LINES:] if start is None else lines[:_REPORT_LINES]


def _failure(kind: Kind, headline: str, progress: Progress, messages: list[str]) -> Failure:
    log = tuple(message[:1000] for message in messages)
    failure = Failure(kind, headline, progress.phase, progress.step, progress.last_pass, log)
    return failure._replace(activity=progress.activity)
