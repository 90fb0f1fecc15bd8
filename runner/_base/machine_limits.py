"""Tells a limit of this machine from a fault of XLA or of the input, and keeps it from a PASS."""

import contextlib
import errno
import os
import re
from collections.abc import Iterable

from .errors import CompilerCrash, MachineLimit, failure_of
from .files import NO_ROOM, lacks_room

# A file that lit makes for each test, which gets no verdict once the file is gone. No exit status
# fails both `not` and `not --crash`, and removing a file takes neither room nor a descriptor.
SOUND_RUN = "HLO_LIT_SOUND_RUN"

MEMORY = "memory; run fewer jobs at once, or give it more"
FILES = "file descriptors; raise ulimit -n to 1024 or more"
_PROCESSES = "processes or threads; run fewer jobs at once, or raise ulimit -u"
_ROOM = "disk space; free some, or set TMPDIR"

_BY_NUMBER = {
    errno.ENOMEM: MEMORY,
    errno.EMFILE: FILES,
    errno.ENFILE: FILES,
    errno.EAGAIN: _PROCESSES,
    **dict.fromkeys(NO_ROOM, _ROOM),
}
# XLA, LLVM and ptxas tell of a limit only in words.
_BY_WORDS = {
    "via pthread_create() failed": _PROCESSES,
    "can't start new thread": _PROCESSES,
    **{os.strerror(number): lack for number, lack in _BY_NUMBER.items()},
    **dict.fromkeys(("bad_alloc", "ERROR: out of memory", "Out of memory allocating"), MEMORY),
    "Memory allocation failure": MEMORY,
}


def lacking(lack: str, evidence: str = "") -> MachineLimit:
    said = f"\n  {evidence[:1000]}" if evidence else ""
    return MachineLimit(f"this machine has run out of {lack}{said}")


def told_in(lines: Iterable[str]) -> MachineLimit | None:
    for line in lines:
        for words in (each for each in _BY_WORDS if each in line):
            # A message may quote an instruction, whose metadata can say anything.
            if words in re.sub(r'"(?:[^"\\]|\\.)*"?', "", line):
                return lacking(_BY_WORDS[words], line.strip())
    return None


def behind(error: BaseException | None) -> MachineLimit | None:
    """The limit that this error is, or that it was raised for."""
    if error is None or isinstance(error, MachineLimit):
        return error
    if isinstance(error, MemoryError):
        return lacking(MEMORY)
    if isinstance(error, OSError) and error.errno in _BY_NUMBER:
        return lacking(_BY_NUMBER[error.errno])
    if isinstance(error, OSError) and lacks_room(error):
        return lacking(_ROOM)
    return behind(error.__context__)


def void_test_for(error: BaseException) -> None:
    """A test's command calls this as it fails. A defect of ours is no crash of XLA either."""
    is_ours = isinstance(error, CompilerCrash) and failure_of(error).kind == "refusal"
    if (is_ours or behind(error)) and (path := os.environ.get(SOUND_RUN)):
        with contextlib.suppress(OSError):
            os.unlink(path)
