"""The ways in which a compile can fail. Each message is written for the user."""

from collections.abc import Collection, Iterable

from .failure import Failure
from .ranges import Figures


class Error(Exception):
    """The base of every error that hlo-lit reports. Its argument is a Failure, or a message."""

    partial_output = b""  # What --print-after or --print-changed had by then.


class UsageError(Error):
    """An option, flag or name that cannot be honoured."""


class UnknownPass(UsageError):
    """No compiler in the library at hand has the pass."""

    name = ""
    known: Collection[str] = ()


class SetupError(Error):
    """Something is missing from the installation, or cannot be driven."""


class MachineLimit(SetupError):
    """Memory, disk space, processes or file descriptors have run out."""


class Unavailable(SetupError):
    """The installed release cannot do one thing. Others may still work."""

    cause = ""  # The part of the message that names neither the release nor what to do.

    @classmethod
    def because(cls, cause: str, message: str) -> "Unavailable":
        error = cls(message)
        error.cause = cause
        return error


class CompileError(Error):
    """The input was rejected, by XLA or before it got there."""


class CompilerCrash(Error):
    """The compiler's process died."""


class CompilerTimeout(Error):
    """The compiler was stopped because it ran out of time."""


class BudgetExceeded(Error, AssertionError):
    """A figure of the compiled module is not as expected."""

    figures: Figures  # All that were measured. Only a compile's own error has them.


class CheckFailed(Error, AssertionError):
    """Text does not satisfy its CHECK lines. The message is FileCheck's explanation."""


def failure_of(error: Error) -> Failure:
    given = error.args[0] if error.args else ""
    return given if isinstance(given, Failure) else Failure("refusal", str(error))


def did_you_mean(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """A clause that names the nearest choice, or nothing when none is near."""
    import difflib

    choices = sorted(choices)
    # "h100" is nearer in spelling to "h200" than to "h100_sxm", but not in meaning.
    longer = [choice for choice in choices if word and choice.startswith(word)]
    nearest = difflib.get_close_matches(word, longer or choices, n=1, cutoff=0 if longer else 0.6)
    return f" (did you mean {prefix}{nearest[0]}?)" if nearest else ""
