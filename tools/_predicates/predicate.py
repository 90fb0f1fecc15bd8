"""What every predicate of a search can do. See conditions.py for how one is chosen."""

import abc
import dataclasses
import functools
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from hlo_lit._internal import Error

from .._environments.environment import Environment
from .outcomes import Outcome, untested


class Predicate(abc.ABC):
    """A file, and a way to tell whether the compiler treats it well. Attempts may run at once."""

    def __init__(self, path: str, flags: Sequence[str] = ()) -> None:
        self.path = self.name = path
        self.flags = list(flags)  # The user's, for hlo-opt. A lit test has them in its RUN lines.
        self.time_limit = 600.0  # Seconds after which a compile that hangs is given up as untested.
        self.measuring = False  # Whether figures are worth a compile of their own.

    def attempt(
        self,
        module: str | None = None,
        flags: Sequence[str] = (),
        environment: Environment | None = None,
    ) -> Outcome:
        """Judge the predicate, with other HLO text, more flags for hlo-opt or another release."""
        if environment:
            try:
                return environment.call(functools.partial(self.attempt, module, flags))
            except Error as error:
                return untested(str(error))
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="hlo-lit-", ignore_cleanup_errors=True) as folder:
            outcome = self._attempt(module, list(flags), Path(folder))
        return dataclasses.replace(outcome, seconds=time.monotonic() - start)

    @abc.abstractmethod
    def _attempt(self, module: str | None, flags: list[str], scratch: Path) -> Outcome: ...

    @abc.abstractmethod
    def gpus(self) -> frozenset[str]:
        """The GPU platforms that it needs, named as in REQUIRES: cuda, cuda12 and rocm."""

    @abc.abstractmethod
    def command(self, path: str | None = None, flags: Sequence[str] = ()) -> str:
        """A shell command that repeats an attempt, on the predicate or on a test from `as_test`."""

    @abc.abstractmethod
    def as_test(self, module: str) -> str:
        """A lit test of the module. It fails while the outcome is bad, but for --matches."""
