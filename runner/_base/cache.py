"""Facts about a library that are slow to find out, kept between runs."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from stat import S_ISREG
from typing import TypeVar, cast

from .files import in_reach, write_whole
from .version import VERSION

T = TypeVar("T")

VARIABLE = "HLO_LIT_CACHE_DIR"
_NOWHERE = os.path.join(os.devnull, "hlo-lit")

# A file that is written twice within a tick of the kernel's clock keeps its times.
_TICK_NS = 20_000_000

_answers: dict[str, object] = {}


def directory() -> Path:
    if chosen := settle():
        return Path(chosen)
    import platformdirs

    # With no home at all, platformdirs raises an error or, in older releases, leaves a "~".
    with contextlib.suppress(RuntimeError):
        if (folder := platformdirs.user_cache_path("hlo-lit")).is_absolute():
            return folder
    return Path(_NOWHERE)


def settle() -> str | None:
    """Write the variable in full, so that it stays the same folder in any process that we start,
    and after any change of the working folder."""
    if (chosen := os.environ.get(VARIABLE)) and not os.path.isabs(chosen):
        # No shell expands a "~" in quotes, or in the settings of a CI job.
        expanded = os.path.expanduser(chosen)
        found = [] if expanded.startswith("~") else in_reach([expanded])
        chosen = os.environ[VARIABLE] = found[0] if found else _NOWHERE
    return chosen


def digest_of(file: Path) -> str:
    """The SHA-256 of its contents. The file is read again only once it has been touched."""

    def compute() -> str:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()

    # A build tool may set mtime to anything, but nothing can set ctime.
    stat = file.stat()
    if 0 <= time.time_ns() - stat.st_ctime_ns < _TICK_NS:
        return compute()
    marks = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return remember_by(repr((str(file), marks)), compute)


def remember(library: Path, question: str, compute: Callable[[], T], afresh: bool = False) -> T:
    """`compute()`, run once for this library's contents and question. The answer must be JSON.

    The cache is only a shortcut: an entry that is damaged or cannot be stored costs time.
    """
    return remember_by(repr((VERSION, digest_of(library), question)), compute, afresh)


def remember_by(key: str, compute: Callable[[], T], afresh: bool = False) -> T:
    if afresh or key not in _answers:
        entry = directory() / _digest(key.encode()).decode()
        _answers[key] = _store(entry, compute()) if afresh else _stored(entry, compute)
    return cast(T, _answers[key])


def read_entry(entry: Path) -> bytes | None:
    # Entries hold verdicts, and addresses that we jump to. So neither a flipped digit, nor another
    # entry's contents, nor what another user could have written may get through.
    with (
        contextlib.suppress(OSError),
        open(os.open(entry, os.O_RDONLY | os.O_NONBLOCK), "rb") as file,
    ):
        status = os.fstat(file.fileno())
        is_ours = status.st_uid == os.geteuid() and not status.st_mode & 0o022
        if is_ours and S_ISREG(status.st_mode):
            checksum, _, stored = file.read().partition(b"\n")
            if checksum == _digest(entry.name.encode() + stored):
                return stored
    return None


def write_entry(entry: Path, stored: bytes) -> None:
    with contextlib.suppress(OSError):
        make_folder(entry.parent)
        # A new file, which does not inherit the old one's mode.
        entry.unlink(missing_ok=True)
        write_whole(entry, _digest(entry.name.encode() + stored) + b"\n" + stored, mode=0o600)


def make_folder(folder: Path) -> None:
    """One in the cache. Only its owner can look into it."""
    if directory() in folder.parents:
        make_folder(folder.parent)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def _stored(entry: Path, compute: Callable[[], object]) -> object:
    stored = read_entry(entry)
    return json.loads(stored) if stored else _store(entry, compute())


def _store(entry: Path, answer: object) -> object:
    write_entry(entry, json.dumps(answer).encode())
    return answer


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).hexdigest().encode()
