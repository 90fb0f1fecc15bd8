"""Our own commands, and other functions that are the whole of a process."""

import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .installation import Build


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
    build: "Build"
    digest: str  # So a library that is rebuilt during a run gets new parents and workers.
    imports: Entry | None = None  # It loads more, which only some of the library's jobs need.

    @classmethod
    def of(cls, function: Callable[["Build"], object], build: "Build") -> "Preload":
        return cls(Entry.of(function), build._replace(faults=()), build.digest)


# Lower layers start these as processes, and must not import them.
HLO_OPT = Entry("hlo_lit.hlo_opt", "run")
HLO_LIT = Entry("hlo_lit.tools", "run")
