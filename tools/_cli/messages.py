"""What the commands say on stderr."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator, Sequence

from hlo_lit import _builds
from hlo_lit._base.errors import Error, UsageError

FINDING = 3


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def inform(message: object) -> None:
    say(f"hlo-lit: {message}")


def warn(message: object) -> None:
    inform(f"warning: {message}")


def complain(message: object) -> None:
    inform(f"error: {message}")


def warn_of_environment() -> None:
    if flags := os.environ.get("XLA_FLAGS"):
        warn(f"XLA_FLAGS is set, so the checks may hold only under it: {flags}")


@contextlib.contextmanager
def trying_to(action: str, advice: str, kind: type[Error] = UsageError) -> Iterator[None]:
    """Turn an OSError into an error that gives the action, the cause and the next step."""
    try:
        yield
    except OSError as error:
        raise kind(f"cannot {action}: {error.strerror}; {advice}") from None


def repeating(words: Sequence[str]) -> str:
    """A shell command that runs these words under the present XLA_FLAGS and release."""
    from hlo_lit._request import debug_flags  # This module loads on any host.

    return with_release(debug_flags.under(debug_flags.inherited(), shlex.join(words)))


def with_release(command: str) -> str:
    release = _builds.in_environment()
    return f"{_builds.VARIABLE}={shlex.quote(release)} {command}" if release else command
