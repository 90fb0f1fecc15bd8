"""What every subject of a search can do. See _conditions for how one is chosen."""

import abc
import dataclasses
import functools
import json
import os
import re
import shlex
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from hlo_lit import Error, _command_line, _flags, _platforms
from hlo_lit._platforms import Platform
from hlo_lit.testing import _tools

from ._environments import Environment
from ._outcomes import Call, Outcome, failure_of, untested

_CHOOSES_PLATFORM = re.compile(
    rf"--(platform|target|passes(-file)?|{_platforms.SPECIFICATION_FLAG})="
    r"|--(emit-proto|list-passes|list-flags)$"
)


class Subject(abc.ABC):
    """A file, and a way to tell whether the compiler treats it well. Attempts may run at once."""

    def __init__(self, path: str, flags: Sequence[str] = ()) -> None:
        self.path = self.name = path
        self.flags = list(flags)  # The user's, for hlo-opt. A lit test has them in its RUN lines.
        self.patience = 600.0  # Seconds after which a compile that hangs is given up as untested.
        self.measuring = False  # Whether figures are worth a compile of their own.

    def attempt(
        self,
        module: str | None = None,
        flags: Sequence[str] = (),
        environment: Environment | None = None,
    ) -> Outcome:
        """Judge the subject, with other HLO text, more flags for hlo-opt or another release."""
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
        """A shell command that repeats an attempt, on the subject or on a test from `as_test`."""

    @abc.abstractmethod
    def as_test(self, module: str) -> str:
        """A lit test of the module. It fails while the outcome is bad, but for --matches."""


class Recording:
    """A folder with an hlo-opt and an hlo-lit that add flags, and whose calls are kept."""

    def __init__(self, scratch: Path, flags: Sequence[str]) -> None:
        self._log = scratch / "calls"
        self._log.touch()
        self.stand_ins = {
            "hlo-opt": _tools.python("tools._recorder", "hlo_opt"),
            "hlo-lit": _tools.python("tools._recorder", "hlo_lit"),
        }
        self.variables = {"HLO_LIT_RECORDING": json.dumps([flags, str(self._log)])}

    def calls(self) -> tuple[Call, ...]:
        rows = map(json.loads, self._log.read_text().splitlines())
        return tuple(Call(arguments, failure_of(*ending)) for arguments, *ending in rows)


def platform_of(arguments: Sequence[str], variables: Mapping[str, str] = os.environ) -> Platform:
    """The platform that hlo-opt uses for these arguments, of which some may be nonsense."""
    try:
        line = _command_line.parse([*filter(_CHOOSES_PLATFORM.match, arguments)])
        return _platforms.of(line.setup(line.default_platform(variables), variables))
    except Error:
        return _platforms.TRANSFORMS


def gpus_of(arguments: Sequence[str], variables: Mapping[str, str] = os.environ) -> frozenset[str]:
    platform = platform_of(arguments, variables)
    return frozenset(name for name, each in _platforms.EXTRAS.items() if each is platform)


def gpus_in(script: str) -> frozenset[str]:
    """Those that a shell script names. Its other commands may be anything, so they need none."""
    commands = re.split(r"[|;&\n()`]", re.sub(r"""\\\n|['"]""", "", script))
    naming = re.compile(r"--platform=|--stage=(ptx|sass)|hlo-(opt|lit)\b.*--target=")
    return frozenset().union(*(gpus_of(each.split()) for each in commands if naming.search(each)))


def xla_flags(flags: Sequence[str]) -> str:
    """A value for XLA_FLAGS with the debug flags among `flags`, in XLA's own quoting."""
    words = []
    for flag in flags:
        name, _, value = flag.partition("=")
        if name.startswith("--xla_"):
            escaped = re.sub(r'(["\\])', r"\\\1", value)
            words.append(f'{name}="{escaped}"' if re.search(r"""[\s"']""", value) else flag)
    return " ".join(words)


def inherited_flags() -> list[str]:
    return _flags.split_environment(os.environ.get("XLA_FLAGS", ""))


def with_flags(flags: Sequence[str], command: str) -> str:
    """A shell command, run with these debug flags after those of the environment."""
    value = xla_flags([*inherited_flags(), *flags])
    return f"XLA_FLAGS={shlex.quote(value)} {command}" if value else command
