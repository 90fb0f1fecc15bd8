"""Starts workers as forks of a warm parent, which spares each the loading of Python and XLA.

A process has a parent for each library that it uses. They talk over socket pairs, which have no
address, and end with it. See warm_parent.py for the other end.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

from .._base import host
from .._base.entry import Entry, Preload
from . import variables, warm_parent, worker
from .warm_parent import NUMBER


class WarmFork:
    """A running worker, with as much of Popen as its callers need."""

    def __init__(self, pid: int, channel: socket.socket) -> None:
        self.pid = pid
        self.returncode: int | None = None
        self.is_orphan = False
        self._channel = channel

    def wait(self) -> int:
        if self.returncode is None:
            status = receive(self._channel)
            self._channel.close()
            self.is_orphan = status is None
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


class Servant:
    """A Python process of ours that has a socket for stdin, and ends when that is closed."""

    def __init__(
        self,
        entry: Entry,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        python: str = sys.executable,
    ) -> None:
        import multiprocessing.util

        self.socket, far_end = socket.socketpair()
        with far_end:
            self.process = subprocess.Popen(
                [*entry.command(python), *arguments],
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                cwd="/",
            )
        # Unlike atexit, this also runs in the workers of a multiprocessing pool, as lit's are.
        self.end = multiprocessing.util.Finalize(None, self._end, exitpriority=0)
        # A fork of this process must not keep it alive.
        os.register_at_fork(after_in_child=self.socket.close)

    def _end(self) -> None:
        self.socket.close()
        self.process.wait()


Process = WarmFork | subprocess.Popen[bytes]

_parents: dict[tuple[object, ...], Servant] = {}
_lock = threading.Lock()


def start(
    orders: int, stderr: int, environment: Mapping[str, str], preload: Preload | None
) -> Process:
    python = sys.executable
    if preload and preload.build.python:
        # It has packages of its own.
        python = preload.build.python
        environment = {k: v for k, v in environment.items() if not k.startswith("PYTHON")}
    if preload and host.CAN_FORK and variables.keep_warm(os.environ):
        # A parent that has been killed is replaced. One that cannot start is done without.
        for _ in range(2):
            with contextlib.suppress(OSError):
                return _fork(orders, stderr, environment, preload, python)
    command = [*Entry.of(worker.main).command(python), str(os.getpid())]
    return subprocess.Popen(
        command, stdin=orders, stdout=subprocess.DEVNULL, stderr=stderr, env=environment
    )


def _fork(
    orders: int, stderr: int, environment: Mapping[str, str], preload: Preload, python: str
) -> WarmFork:
    key = (preload._replace(imports=None), *sorted(environment.items()))
    channel, far_end = socket.socketpair()
    with _lock, far_end:
        if key not in _parents:
            arguments = [*preload.function, json.dumps(preload.build, default=str)]
            _parents[key] = Servant(Entry.of(warm_parent.main), arguments, environment, python)
        parent = _parents[key]
        with contextlib.suppress(OSError):
            imports = json.dumps(preload.imports).encode()
            socket.send_fds(parent.socket, [imports], [orders, stderr, far_end.fileno()])
    pid = receive(channel)
    if pid is None or pid <= 1:
        channel.close()
        with _lock:
            if _parents.get(key) is parent:
                _parents.pop(key).end()
        raise ConnectionError
    return WarmFork(pid, channel)


def receive(channel: socket.socket) -> int | None:
    with contextlib.suppress(ConnectionError):
        data = channel.recv(NUMBER.size, socket.MSG_WAITALL)
        if len(data) == NUMBER.size:
            return int(NUMBER.unpack(data)[0])
    return None


def _disown() -> None:
    global _lock
    _lock = threading.Lock()
    _parents.clear()


os.register_at_fork(after_in_child=_disown)
