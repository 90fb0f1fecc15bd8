"""The folder of results. Whatever goes wrong with it costs only time."""

import contextlib
import fcntl
import hashlib
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from .._base import cache

SWITCH = "HLO_LIT_RESULT_CACHE"

_LIMIT = 1 << 30
# Each shard keeps to its share, so a new entry has to look at only a few others.
_SHARDS = 64
_LEAST = 32 << 10  # What an entry counts for.
# An entry, its lock or its draft. HLO_LIT_CACHE_DIR may be a folder with a user's own results/.
_OURS = r"[0-9a-f]{64}(\.lock)?|\.[0-9a-f]{12}\.tmp"


def is_on() -> bool:
    """Any word that could mean off does."""
    return os.environ.get(SWITCH, "") in ("", "1")


def folder() -> Path:
    return cache.directory() / "results"


def read(key: str) -> bytes | None:
    with contextlib.suppress(OSError, zlib.error):
        if packed := cache.read_entry(path := _path(key)):
            data = zlib.decompress(packed)
            with contextlib.suppress(OSError):
                os.utime(path)
            return data
    return None


def write(key: str, data: bytes) -> None:
    """Those that have gone unread for longest make room."""
    path, packed, room = _path(key), zlib.compress(data, 1), _LIMIT // _SHARDS
    if len(packed) > room:
        return
    cache.write_entry(path, packed)
    with contextlib.suppress(OSError):
        entries = []
        for each in os.scandir(path.parent):
            with contextlib.suppress(FileNotFoundError):
                if re.fullmatch(_OURS, each.name):
                    entries.append((each.stat().st_mtime_ns, each.stat().st_size, each.path))
        for _, size, old in sorted(entries, reverse=True):
            if (room := room - max(size, _LEAST)) < 0:
                Path(old).unlink(missing_ok=True)


@contextlib.contextmanager
def alone_with(key: str) -> Iterator[None]:
    """Wait until no other process is in such a block, to find what that one has written."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            if is_on():
                path = _path(key).with_suffix(".lock")
                cache.make_folder(path.parent)
                lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                stack.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _path(key: str) -> Path:
    name = hashlib.sha256(key.encode()).hexdigest()
    return folder() / f"{int(name[:4], 16) % _SHARDS:02}" / name
