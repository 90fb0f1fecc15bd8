"""LLVM's `not`: succeeds if a command fails, or with --crash if it dies by a signal."""

import shutil
import signal
import subprocess
import sys
from typing import NoReturn

from ..._base.entry import Entry
from ..._process import command_server, isolation
from . import launchers

# These come from outside, as when memory or CPU time runs out.
_NO_CRASH = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGXCPU, signal.SIGXFSZ)


def main() -> NoReturn:
    command = sys.argv[1:]
    expect_crash = command[:1] == ["--crash"]
    command = command[1:] if expect_crash else command
    if not command:
        sys.exit("not: give a command to run")
    try:
        status = _status_of(command)
    except OSError as error:
        sys.exit(f"not: cannot run {command[0]}: {error.strerror}")
    if status == 0 or -status in _NO_CRASH or (status < 0) != expect_crash:
        outcome = f"died by signal {-status}" if status < 0 else f"exited with status {status}"
        sys.exit(f"not: {command[0]} should {'crash' if expect_crash else 'fail'}, but {outcome}")
    sys.exit(0)


def _status_of(command: list[str]) -> int:
    """In a server hlo-opt reports a crash and lives on, so it needs no process of its own."""
    own = command[0] == "hlo-opt" and launchers.launched_by(shutil.which(command[0]))
    if not (isinstance(own, Entry) and isolation.in_server.get()):
        return subprocess.call(command)
    sys.argv[1:] = command[1:]
    return command_server.exit_status(own.load())
