"""The inside of a process that runs one of our commands after another. See commands.py.

Between two commands it keeps its imports, its workers and the results that it has heard.
"""

import contextlib
import fcntl
import functools
import gc
import os
import pickle
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import NamedTuple

from .._base.entry import Entry
from . import isolation, variables
from .warm_parent import tell

_HEEDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Invocation(NamedTuple):
    entry: Entry
    arguments: list[str]
    environment: dict[str, str]
    folder: str
    umask: int


def main() -> None:
    """stdin is the socket."""
    handlers = {each: signal.getsignal(each) for each in _HEEDED}
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    isolation.in_server.set(True)
    null = os.open(os.devnull, os.O_RDWR)
    with socket.socket(fileno=os.dup(0)) as owner:
        os.dup2(null, 0)
        # If the owner goes away during a command, the kernel tells the command to end.
        fcntl.fcntl(owner, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(owner, fcntl.F_SETSIG, signal.SIGTERM)
        while streams := socket.recv_fds(owner, 1, 3)[1]:
            with owner.makefile("rb") as file:
                invocation: Invocation = pickle.load(file)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
                os.close(stream)
            for each, handler in handlers.items():
                signal.signal(each, handler)
            tell(owner.fileno(), 0)
            fcntl.fcntl(owner, fcntl.F_SETFL, os.O_ASYNC)
            status = _run(invocation)
            fcntl.fcntl(owner, fcntl.F_SETFL, 0)
            for each, handler in {**handlers, signal.SIGINT: signal.SIG_IGN}.items():
                signal.signal(each, handler)
            for number in range(3):
                os.dup2(null, number)
            os.chdir("/")
            tell(owner.fileno(), status)


def _run(invocation: Invocation) -> int:
    try:
        entry = _loaded(invocation.entry)
        os.chdir(invocation.folder)
        os.umask(invocation.umask)
        variables.adopt(invocation.environment)
        tempfile.tempdir = None
        sys.argv[1:] = invocation.arguments
        with contextlib.ExitStack() as streams:
            # What one command left in a buffer must not reach the next.
            for number, name in enumerate(("stdin", "stdout", "stderr")):
                first = getattr(sys, f"__{name}__")
                form = {"encoding": first.encoding, "errors": first.errors, "closefd": False}
                mode, buffering = "w" if number else "r", 1 if name == "stderr" else -1
                setattr(sys, name, streams.enter_context(open(number, mode, buffering, **form)))
                streams.callback(setattr, sys, name, first)
            return exit_status(entry)
    except BaseException:
        traceback.print_exc()
        # A fault of ours must not look like a refusal to `not`.
        signal.raise_signal(signal.SIGKILL)
        raise


@functools.cache
def _loaded(entry: Entry) -> Callable[[], object]:
    # Collecting during the imports takes longer than a small compile.
    gc.disable()
    function = entry.load()
    gc.freeze()
    gc.enable()
    return function


def exit_status(entry: Callable[[], object]) -> int:
    try:
        entry()
    except SystemExit as exit_:
        if isinstance(exit_.code, str):
            print(exit_.code, file=sys.stderr)
            return 1
        return exit_.code or 0
    return 0
