"""Makes lit's shell start our commands from a warm parent.

lit has no hook for this, so its TestRunner module gets a `subprocess` of ours. The launchers on
PATH do the same more slowly, and are what any other program, such as `not --crash`, still finds.
"""

import contextlib
import os
import selectors
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import lit.TestRunner

from ..._base.entry import Entry, Preload
from ..._execute import run_job
from ..._process import warm
from ...hlo_opt import preload_for
from . import interrupts, launchers

_CPU = ["--platform=cpu"]


class _SubprocessModule:
    def __getattr__(self, name: str) -> Any:
        return getattr(subprocess, name)

    @staticmethod
    def Popen(arguments: list[str], **options: Any) -> Any:
        command = launchers.launched_by(options.get("executable"))
        if isinstance(command, Entry):
            return _OwnCommand(command, arguments, options)
        if command:
            arguments, options["executable"] = [*command, *arguments[1:]], None
        return subprocess.Popen(arguments, **options)


class _OwnCommand:
    """The part of Popen that lit's shell uses. It closes a piped stdin without writing to it."""

    def __init__(self, entry: Entry, arguments: list[str], options: dict[str, Any]) -> None:
        environment = options["env"]
        preload = _preload_of(arguments, environment)
        with contextlib.ExitStack() as far_ends:
            stdin, self.stdin = far_ends.enter_context(_stream(options["stdin"], "wb"))
            stdout, self.stdout = far_ends.enter_context(_stream(options["stdout"], "rb"))
            stderr, self.stderr = (
                (stdout, None)
                if options["stderr"] == subprocess.STDOUT
                else far_ends.enter_context(_stream(options["stderr"], "rb"))
            )
            streams = (stdin, stdout, stderr)
            self._process = warm.start(
                entry, arguments[1:], streams, environment, options["cwd"], preload
            )
        self.pid, self.wait = self._process.pid, self._process.wait

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    def communicate(self) -> tuple[bytes, bytes]:
        read = {each: bytearray() for each in (self.stdout, self.stderr)}
        with selectors.DefaultSelector() as selector:
            for each in filter(None, read):
                selector.register(each, selectors.EVENT_READ, each)
            while selector.get_map():
                for key, _ in selector.select():
                    chunk = os.read(key.fd, 1 << 16)
                    read[key.data] += chunk
                    if not chunk:
                        selector.unregister(key.data)
                        key.data.close()
        self.wait()
        return bytes(read[self.stdout]), bytes(read[self.stderr])


def _preload_of(arguments: list[str], environment: dict[str, str]) -> Preload | None:
    command = Path(arguments[0]).name
    if command == "hlo-opt":
        return preload_for(arguments[1:], environment)
    # A run may need two libraries, so it gets only its Python ahead.
    if [command, *arguments[1:2]] == ["hlo-lit", "run"] and (cpu := preload_for(_CPU, {})):
        return cpu._replace(function=Entry.of(run_job.preload))
    return None


@contextlib.contextmanager
def _stream(given: Any, mode: str) -> Iterator[tuple[int, IO[bytes] | None]]:
    """The child's descriptor and, for a pipe, our end of it."""
    if given != subprocess.PIPE:
        yield given.fileno(), None
        return
    near, far = os.pipe() if mode == "rb" else os.pipe()[::-1]
    try:
        yield far, os.fdopen(near, mode)
    finally:
        os.close(far)


def install() -> None:
    warm.want()
    interrupts.install()
    lit.TestRunner.subprocess = _SubprocessModule()
