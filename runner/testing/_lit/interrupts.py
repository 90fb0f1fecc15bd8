"""Ends a test's commands when its run is cut short, which lit leaves undone."""

import contextlib
import signal
import threading
from typing import Any

import lit.TestRunner
import lit.util
import lit.worker

from ..._process.isolation import die_by

_execute = lit.TestRunner.executeShCmd
_current = threading.local()


class _RunLineProcesses(lit.TestRunner.TimeoutHelper):  # type: ignore[misc]
    """lit makes one for each RUN line, and tells it of every process."""

    def __init__(self, timeout: int) -> None:
        super().__init__(timeout)
        self.processes: list[Any] = []
        _current.watch = self

    def addProcess(self, process: Any) -> None:
        self.processes.append(process)
        super().addProcess(process)

    def _kill(self) -> None:
        with self._lock:
            # The server of a command that has ended may be running another test's by now.
            self._procs[:] = [each.pid for each in self.processes if each.returncode is None]
        super()._kill()

    def abandon(self) -> None:
        # Python would wait for the timer before it exits.
        if self._timer:
            self.cancel()
        for process in self.processes:
            if process.returncode is None:
                lit.util.killProcessAndChildren(process.pid)
                process.wait()


def _execute_or_abandon(*arguments: Any, **options: Any) -> Any:
    _current.watch = None
    try:
        return _execute(*arguments, **options)
    except BaseException:
        if _current.watch:
            _current.watch.abandon()
        raise


def _end_with_descendants(number: int, _frame: object) -> None:
    import psutil

    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.kill()
    die_by(number)


def install() -> None:
    lit.TestRunner.TimeoutHelper = _RunLineProcesses
    lit.TestRunner.executeShCmd = _execute_or_abandon
    # lit's own workers ignore Ctrl-C, and so do their commands. lit sends SIGTERM to the workers.
    if lit.worker._lit_config:
        signal.signal(signal.SIGTERM, _end_with_descendants)
