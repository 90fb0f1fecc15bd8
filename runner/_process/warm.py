"""Starts our own commands as forks of a warm parent, which spares each Python's start-up.

A process has a parent for each command and library that it uses. They talk over socket pairs,
which have no address, and end with it. See warm_parent.py for the other end.
"""

import contextlib
import os
import pickle
import select
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._base import host
from .._base.entry import Entry, Preload
from .._base.errors import SetupError
from . import warm_parent
from .variables import READ_AT_START
from .warm_parent import NUMBER, ForkedCommand

_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "HLO_LIT_CACHE_DIR")


class WarmFork:
    """A running command, with as much of Popen as its callers need."""

    def __init__(self, pid: int, channel: socket.socket) -> None:
        self.pid = pid
        self.returncode: int | None = None
        self._channel = channel

    def wait(self) -> int:
        if self.returncode is None:
            status = _receive(self._channel)
            self._channel.close()
            # With its parent gone, nobody saw which signal ended it.
            self.returncode = -signal.SIGKILL if status is None else status
        return self.returncode

    def send_signal(self, number: int) -> None:
        poll = select.poll()
        if self.returncode is None:
            poll.register(self._channel, select.POLLIN)
            # Once it has ended, its pid may be another's.
            if not poll.poll(0):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.pid, number)


Process = WarmFork | subprocess.Popen[bytes]

_parents: dict[tuple[object, ...], tuple[socket.socket, "subprocess.Popen[bytes]"]] = {}
_lock = threading.Lock()
_wanted = False


def want() -> None:
    """Say that this process is a run of many compiles, in which parents are worth keeping."""
    global _wanted
    _wanted = True


def start(
    entry: Entry,
    arguments: Sequence[str],
    streams: tuple[int, int, int],
    environment: Mapping[str, str],
    folder: str | None = None,
    preload: Preload | None = None,
) -> Process:
    """Start a command on these stdin, stdout and stderr."""
    if _wanted and host.CAN_FORK and environment.get("HLO_LIT_WARM") != "0":
        # A parent that has been killed is replaced. One that cannot start is done without.
        for _ in range(2):
            with contextlib.suppress(OSError):
                return _fork(entry, arguments, streams, environment, folder, preload)
    stdin, stdout, stderr = streams
    try:
        return subprocess.Popen(
            [*entry.command(), *arguments],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=environment,
            cwd=folder,
        )
    except OSError as error:
        raise SetupError(f"cannot start a process: {error}; free some memory or jobs") from None


def _fork(
    entry: Entry,
    arguments: Sequence[str],
    streams: tuple[int, int, int],
    environment: Mapping[str, str],
    folder: str | None,
    preload: Preload | None,
) -> WarmFork:
    folder = folder or os.getcwd()
    fixed = _for_parent(environment, folder)
    # A library that is replaced during the run gets a new parent.
    stat = preload and preload.library.stat()
    key = (entry, preload, stat and (stat.st_ino, stat.st_mtime_ns), *sorted(fixed.items()))
    channel, far_end = socket.socketpair()
    with _lock, far_end:
        if key not in _parents:
            _parents[key] = _start_parent(entry, preload, fixed)
        parent = _parents[key]
        with contextlib.suppress(OSError):
            socket.send_fds(parent[0], [b"."], [*streams, far_end.fileno()])
    pid = _receive(channel)
    if pid is None or pid <= 1:
        channel.close()
        with _lock:
            if _parents.get(key) is parent:
                _end(*_parents.pop(key))
        raise ConnectionError
    command = ForkedCommand([*arguments], dict(environment), folder, _umask())
    # If it has died already, its status says so.
    with contextlib.suppress(OSError):
        channel.sendall(pickle.dumps(command))
    return WarmFork(pid, channel)


def _for_parent(environment: Mapping[str, str], folder: str) -> dict[str, str]:
    """All that a parent sees of its first command. It runs in no folder of the user's."""
    fixed = {name: value for name, value in environment.items() if name.startswith(READ_AT_START)}
    for name in filter(fixed.get, _PATHS):
        # In PYTHONPATH an empty entry is the folder itself. Elsewhere it is a slip.
        entries = (each for each in fixed[name].split(":") if each or name == "PYTHONPATH")
        fixed[name] = ":".join(os.path.join(folder, each) for each in entries)
    return fixed


def _umask() -> int:
    # os.umask would change it for a moment, under other threads.
    for line in Path("/proc/self/status").read_bytes().splitlines():
        if line.startswith(b"Umask:"):
            return int(line.split()[1], 8)
    os.umask(umask := os.umask(0o077))
    return umask


def _start_parent(
    entry: Entry, preload: Preload | None, environment: Mapping[str, str]
) -> tuple[socket.socket, "subprocess.Popen[bytes]"]:
    import multiprocessing.util

    near_end, far_end = socket.socketpair()
    arguments = [*entry, *((*preload.function, str(preload.library)) if preload else ())]
    with far_end:
        process = subprocess.Popen(
            [*Entry.of(warm_parent.main).command(), *arguments],
            stdin=far_end.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environment,
            cwd="/",
        )
    # Unlike atexit, this also runs in the workers of a multiprocessing pool, as lit's are.
    multiprocessing.util.Finalize(None, _end, (near_end, process), exitpriority=0)
    return near_end, process


def _end(near_end: socket.socket, process: "subprocess.Popen[bytes]") -> None:
    near_end.close()
    process.wait()


def _receive(channel: socket.socket) -> int | None:
    with contextlib.suppress(ConnectionError):
        data = channel.recv(NUMBER.size, socket.MSG_WAITALL)
        if len(data) == NUMBER.size:
            return int(NUMBER.unpack(data)[0])
    return None


def _disown() -> None:
    """A fork of this process must not keep its parents alive."""
    global _lock
    _lock = threading.Lock()
    for near_end, _ in _parents.values():
        near_end.close()
    _parents.clear()


os.register_at_fork(after_in_child=_disown)
