"""The inside of a warm parent: a process that loads our code once, and forks for each command.

It never compiles and never sees a command's flags, so nothing passes from one child to the next.
It lives until its owner, at the other end of a socket pair, goes away. See warm.py for that end.
"""

import contextlib
import gc
import os
import pickle
import select
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from .._base.entry import Entry
from .._base.errors import Error
from . import variables

# A child's channel carries its pid, and later its status, to the owner.
NUMBER = struct.Struct("i")


class ForkedCommand(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]
    folder: str
    umask: int


def main() -> NoReturn:
    """Arguments: an Entry, then the fields of a Preload, if any. stdin is the socket."""
    # Ctrl-C reaches the children by itself, and we must live to report their end.
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    entry = Entry(*sys.argv[1:3]).load()
    if preload := sys.argv[3:]:
        # A child will meet the same fault, and has someone to tell.
        with contextlib.suppress(Error):
            Entry(*preload[:2]).load()(Path(preload[2]))
    # A collection in a child would touch, and so copy, every page of objects.
    gc.freeze()

    owner = socket.socket(fileno=os.dup(0))
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    channels: dict[int, int] = {}
    while True:
        ready = select.select([owner, woken], [], [])[0]
        if woken in ready:
            woken.recv(4096)
            _reap(channels)
        if owner in ready:
            if not (descriptors := socket.recv_fds(owner, 1, 4)[1]):
                break
            *streams, channel = descriptors
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                signal.signal(signal.SIGINT, on_interrupt)
                for each in (owner.detach(), woken.detach(), wake.detach(), *channels.values()):
                    os.close(each)
                _run(entry, streams, channel)
            channels[pid] = channel
            for each in streams:
                os.close(each)
    for pid in channels:
        os.kill(pid, signal.SIGTERM)
    for pid in channels:
        os.waitpid(pid, 0)
    os._exit(0)


def _reap(channels: dict[int, int]) -> None:
    while channels and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        channel = channels.pop(ended[0])
        _tell(channel, os.waitstatus_to_exitcode(ended[1]))
        os.close(channel)


def _run(entry: Callable[[], object], streams: list[int], channel: int) -> NoReturn:
    try:
        os.set_inheritable(channel, False)
        _tell(channel, os.getpid())
        with open(channel, "rb", closefd=False) as file:
            command: ForkedCommand = pickle.load(file)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.chdir(command.folder)
        os.umask(command.umask)
        variables.adopt(command.environment)
        sys.argv[1:] = command.arguments
        status = _exit_status(entry)
        sys.stdout.flush()
        sys.stderr.flush()
        # Said here as well, so that the status outlives a parent that was killed.
        _tell(channel, status)
        os._exit(status)
    except BaseException:
        traceback.print_exc()
    finally:
        # A fault of ours must not look like a refusal to `not`.
        signal.raise_signal(signal.SIGKILL)
        os._exit(1)


def _exit_status(entry: Callable[[], object]) -> int:
    try:
        entry()
    except SystemExit as exit_:
        if isinstance(exit_.code, str):
            print(exit_.code, file=sys.stderr)
            return 1
        return exit_.code or 0
    return 0


def _tell(channel: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.write(channel, NUMBER.pack(number))
