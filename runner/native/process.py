"""The C calls that a worker process needs."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from .._errors import Error

_PR_SET_PDEATHSIG = 1

# Ends the worker with an error that cannot be raised, because XLA's frames are in its way.
give_up: Callable[[Error], NoReturn] | None = None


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


def flush_c_streams() -> None:
    ctypes.CDLL(None).fflush(None)
