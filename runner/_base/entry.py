"""Our own commands, and other functions that are the whole of a process."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    module: str
    function: str

    @classmethod
    def of(cls, function: Callable[..., object]) -> "Entry":
        return cls(function.__module__, function.__name__)

    def load(self) -> Callable[..., object]:
        function: Callable[..., object] = getattr(
            importlib.import_module(self.module), self.function
        )
        return function

    def command(self, python: str = sys.executable) -> list[str]:
        # -P keeps the working folder off sys.path.
        return [python, "-P", "-c", f"from {self.module} import {self.function}; {self.function}()"]


class Preload(NamedTuple):
    """A library that a job will load, and the function that does so ahead of it in a parent."""

    function: Entry
    library: Path

    def identity(self) -> tuple[object, ...]:
        """It changes if the library is replaced during the run."""
        stat = self.library.stat()
        return *self, stat.st_ino, stat.st_size, stat.st_mtime_ns


# Lower layers start these as processes, and must not import them.
HLO_OPT = Entry("hlo_lit.hlo_opt", "run")
HLO_LIT = Entry("hlo_lit.tools", "run")
