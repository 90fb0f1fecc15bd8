"""Makes lit's shell start our commands in servers that stay.

lit has no hook for this, so its TestRunner module gets a `subprocess` of ours. The launchers on
PATH do the same more slowly, and are what any other program, such as a script, still finds.
"""

import contextlib
import os
import selectors
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import lit.TestRunner

from ..._base.entry import Entry
from ..._process import commands
from . import interrupts, launchers
from .builtin_commands import ENTRIES, LIT_FOLDER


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
        if arguments[0] == sys.executable and (own := ENTRIES.get("".join(arguments[1:2]))):
            return _OwnCommand(own, arguments[1:], options)
        if any(each in ENTRIES for each in arguments):
            options["env"] = {**options["env"], "PYTHONPATH": LIT_FOLDER}
        return subprocess.Popen(arguments, **options)


class _ShellVariables(dict[str, str]):
    """lit sets PYTHONPATH for its cat and diff, and leaves it so. The commands after them would
    then miss the wheels that the user's own value leads to, and might compile with others."""

    def __setitem__(self, name: str, value: str) -> None:
        if (name, value) != ("PYTHONPATH", LIT_FOLDER):
            super().__setitem__(name, value)


class _Shell(lit.TestRunner.ShellEnvironment):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.env: dict[str, str] = _ShellVariables(self.env)


class _OwnCommand:
    """The part of Popen that lit's shell uses. It closes a piped stdin without writing to it."""

    def __init__(self, entry: Entry, arguments: list[str], options: dict[str, Any]) -> None:
        # The other tools are long, and clean up only as their process ends.
        alone = Path(arguments[0]).name == "hlo-lit" and arguments[1:2] != ["run"]
        with contextlib.ExitStack() as far_ends:
            stdin, self.stdin = far_ends.enter_context(_stream(options["stdin"], "wb"))
            stdout, self.stdout = far_ends.enter_context(_stream(options["stdout"], "rb"))
            stderr, self.stderr = (
                (stdout, None)
                if options["stderr"] == subprocess.STDOUT
                else far_ends.enter_context(_stream(options["stderr"], "rb"))
            )
            streams = (stdin, stdout, stderr)
            self._process = commands.start(
                entry, arguments[1:], streams, options["env"], options["cwd"], alone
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
    interrupts.install()
    lit.TestRunner.subprocess = _SubprocessModule()
    lit.TestRunner.ShellEnvironment = _Shell
