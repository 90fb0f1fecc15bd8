"""The C calls that a worker process needs."""

import ctypes
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

_PR_SET_PDEATHSIG = 1

# The worker sets this, to end with an error that cannot be raised through XLA's frames.
give_up: Callable[[BaseException], object] = functools.partial(print, file=sys.stderr)


def abort_with(error: BaseException) -> NoReturn:
    """For a callback: ctypes would swallow the error, and XLA would read a result never written."""
    try:
        give_up(error)
    finally:
        os.abort()


def die_with_parent() -> None:
    """Have the kernel kill this process if its parent is killed and cannot clean up."""
    if sys.platform == "darwin":
        parent = os.getppid()

        # macOS has no such service. An orphan gets a new parent.
        def watch() -> None:
            while os.getppid() == parent:
                time.sleep(1)
            os.kill(os.getpid(), signal.SIGKILL)

        threading.Thread(target=watch, daemon=True).start()
    else:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def flush_c_streams() -> bool:
    """Whether all that was ever printed to C's stdout has been written."""
    libc = ctypes.CDLL(None)
    libc.fflush(None)
    stdout = ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
    return not libc.ferror(stdout)


def trim_memory() -> None:
    """Return freed memory to the system: glibc would keep it for the thread that had it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
