"""Facts about an installed library that are slow to find out, kept between runs."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from ._files import write_whole
from ._version import VERSION

T = TypeVar("T")


def directory() -> Path:
    if chosen := os.environ.get("HLO_LIT_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("hlo-lit")


def remember(library: Path, question: str, compute: Callable[[], T]) -> T:
    """`compute()`, run once for this library file and question. The answer must be JSON.

    The cache is only a shortcut: an entry that is damaged or cannot be stored costs time.
    """
    stat = library.stat()
    key = repr((VERSION, str(library), stat.st_ino, stat.st_size, stat.st_mtime_ns, question))
    entry = directory() / _digest(key.encode()).decode()
    with contextlib.suppress(OSError):
        checksum, _, stored = entry.read_bytes().partition(b"\n")
        # Entries hold addresses that we jump to, so a flipped digit must not get through.
        if checksum == _digest(stored):
            return cast(T, json.loads(stored))
    answer = compute()
    stored = json.dumps(answer).encode()
    with contextlib.suppress(OSError):
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(entry, _digest(stored) + b"\n" + stored, mode=0o600)
    return answer


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).hexdigest().encode()
