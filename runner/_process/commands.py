"""Runs our own commands in processes that stay, so that no Python starts for a RUN line.

A command has its server to itself while it runs, so it may be killed, or die, like any other
process. See command_server.py for the other end.
"""

import contextlib
import os
import pickle
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence

from .._base import host
from .._base.entry import Entry
from .._base.errors import SetupError
from . import command_server, variables, warm
from .command_server import Invocation

_SPARE_SERVERS = 4  # Beside three for each core.

_idle: list[tuple[object, warm.Servant]] = []
_lock = threading.Lock()


class ServedCommand:
    """A running command, with as much of Popen as its callers need."""

    def __init__(self, key: object, server: warm.Servant) -> None:
        self._key, self._server = key, server
        self.pid = server.process.pid
        self.returncode: int | None = None

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = warm.receive(self._server.socket)
            if self.returncode is None:
                self._server.end()
                self.returncode = self._server.process.wait()
            else:
                _keep(self._key, self._server)
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            self._server.process.send_signal(number)


Command = ServedCommand | subprocess.Popen[bytes]


def start(
    entry: Entry,
    arguments: Sequence[str],
    streams: tuple[int, int, int],
    environment: Mapping[str, str],
    folder: str | None = None,
    alone: bool = False,
) -> Command:
    """Start a command on these stdin, stdout and stderr. `alone` gives it a new process."""
    if not alone and host.CAN_FORK and variables.keep_warm(environment):
        place = folder or os.getcwd()
        invocation = Invocation(entry, [*arguments], dict(environment), place, variables.umask())
        # A server that has been killed is replaced. One that cannot start is done without.
        for _ in range(2):
            with contextlib.suppress(OSError):
                return _served(invocation, streams)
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


def _served(invocation: Invocation, streams: Sequence[int]) -> ServedCommand:
    given = invocation.environment
    at_start = {name: given[name] for name in given if name.startswith(variables.READ_AT_START)}
    at_start = variables.in_full(at_start, invocation.folder)
    key = sorted(at_start.items())
    with _lock:
        # The first to have started, which has the most workers.
        found = sorted((each.process.pid, at) for at, (its, each) in enumerate(_idle) if its == key)
        server = _idle.pop(found[0][1])[1] if found else None
    server = server or warm.Servant(Entry.of(command_server.main), (), at_start)
    try:
        socket.send_fds(server.socket, [b"."], streams)
        server.socket.sendall(pickle.dumps(invocation))
        # Until it says that it has the command, another can be given that.
        if warm.receive(server.socket) is None:
            raise ConnectionError
    except BaseException:
        # It may have begun the command, and would then wait for ever on streams that we hold.
        server.process.terminate()
        server.end()
        raise
    return ServedCommand(key, server)


def _keep(key: object, server: warm.Servant) -> None:
    with _lock:
        _idle.append((key, server))
        surplus = _idle.pop(0)[1] if len(_idle) > 3 * host.cores() + _SPARE_SERVERS else None
    if surplus:
        surplus.end()


def _disown() -> None:
    global _lock
    _lock = threading.Lock()
    _idle.clear()


os.register_at_fork(after_in_child=_disown)
