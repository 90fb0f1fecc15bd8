"""The inside of a warm parent: a process that loads our code and a library, and forks workers.

It never compiles and never sees a job, so nothing passes from one child to the next. It lives
until its owner, at the other end of a socket pair, goes away. See warm.py for that end.
"""

import contextlib
import gc
import json
import os
import select
import signal
import socket
import struct
import sys
from typing import NoReturn

from .._base.entry import Entry
from .._base.errors import Error
from .._base.installation import Build
from . import worker

# A child's channel carries its pid, and later its status, to the owner.
NUMBER = struct.Struct("i")


def main() -> NoReturn:
    """The arguments are the fields of a Preload. stdin is the socket."""
    # The owner ends its own jobs on Ctrl-C, and we must live to report their end.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    # A child will meet the same fault, and has someone to tell.
    with contextlib.suppress(Error):
        Entry(*sys.argv[1:3]).load()(Build.from_json(json.loads(sys.argv[3])))
    # A collection in a child would touch, and so copy, every page of objects.
    gc.freeze()
    gc.enable()

    owner = socket.socket(fileno=os.dup(0))
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    channels: dict[int, int] = {}
    parent = os.getpid()
    while True:
        ready = select.select([owner, woken], [], [])[0]
        if woken in ready:
            woken.recv(4096)
            _reap(channels)
        if owner in ready:
            message, descriptors, *_ = socket.recv_fds(owner, 4096, 3)
            if not descriptors:
                break
            if imports := json.loads(message):
                with contextlib.suppress(ImportError):
                    Entry(*imports).load()()
                gc.freeze()
            orders, stderr, channel = descriptors
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                tell(channel, os.getpid())
                os.dup2(orders, 0)
                os.dup2(stderr, 2)
                ours = (owner.detach(), woken.detach(), wake.detach(), *channels.values())
                for each in (*ours, *descriptors):
                    os.close(each)
                worker.serve(parent)
            channels[pid] = channel
            os.close(orders)
            os.close(stderr)
    for pid in channels:
        os.kill(pid, signal.SIGKILL)
        # So go the programs that it has started.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
    for pid in channels:
        os.waitpid(pid, 0)
    os._exit(0)


def _reap(channels: dict[int, int]) -> None:
    while channels and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        channel = channels.pop(ended[0])
        tell(channel, os.waitstatus_to_exitcode(ended[1]))
        os.close(channel)


def tell(channel: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.write(channel, NUMBER.pack(number))
