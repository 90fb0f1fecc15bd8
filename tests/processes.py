"""Holds a compile still in the middle, and finds what a command leaves running."""

import contextlib
import fcntl
import os
import select
import signal
import time

import psutil
from helpers import ADD, TIME_LIMIT


class Trap:
    """hlo-opt with `arguments` sticks in XLA's backend, dumping to a full FIFO."""

    def __init__(self, folder):
        fifo = folder / "module_0000.m.cpu_after_optimizations.txt"
        os.mkfifo(fifo)
        self.reader = os.open(fifo, os.O_RDWR)
        self._size = 2 * fcntl.fcntl(self.reader, fcntl.F_GETPIPE_SZ)
        module = folder / "stuck.hlo"
        metadata = f'metadata={{op_name="{"x" * self._size}"}}'
        module.write_text(ADD.replace("(a, b)", f"(a, b), {metadata}"))
        self.arguments = (str(module), "--platform=cpu", "--stage=llvm", f"--xla_dump_to={folder}")

    def await_(self, process):
        deadline = time.monotonic() + TIME_LIMIT
        while not select.select([self.reader], [], [], 0.1)[0]:
            assert process.poll() is None, process.communicate()
            assert time.monotonic() < deadline

    def release(self, process):
        """Lets the compile go on, until `process` ends."""
        deadline = time.monotonic() + TIME_LIMIT
        while process.poll() is None and time.monotonic() < deadline:
            if select.select([self.reader], [], [], 0.1)[0]:
                os.read(self.reader, self._size)


def heed_signals():
    """Under nohup, or in a background job, they would be inherited as ignored."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def in_session(leader):
    """What a command has started, orphans included."""
    found = []
    for each in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(each.pid) == leader.pid and each.status() != psutil.STATUS_ZOMBIE:
                found.append(each)
    return found


def assert_nothing_left_of(leader):
    # A process that has been sent SIGKILL takes a moment to go.
    deadline = time.monotonic() + 30
    while (left := in_session(leader)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for each in left:
        each.kill()
    assert left == []
