"""The folder in the cache that holds unpacked wheels. Each entry is whole, or is not there."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from .._base import cache
from .._base.errors import SetupError


def folder() -> Path:
    return cache.directory() / "releases"


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode(errors="backslashreplace")).hexdigest()[:16]


def entry(name: str, fill: Callable[[Path], None]) -> Path:
    """The folder of this name. If it is not there, `fill` makes it at the path that it is given."""
    home = folder() / name
    if not home.exists():
        with writing(), open(folder() / f".{name}.lock", "w") as lock:
            # The tests of a suite come to need a wheel at the same moment.
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not home.exists():
                with tempfile.TemporaryDirectory(prefix="draft-", dir=folder()) as scratch:
                    fill(draft := Path(scratch, "draft"))
                    draft.rename(home)
    return home


def remove(*entries: Path) -> int:
    """Returns the bytes that they took."""
    with writing():
        # A removal that is cut short must leave no half of a wheel in its place.
        doomed = Path(tempfile.mkdtemp(prefix="cleared-", dir=folder()))
        for each in entries:
            with contextlib.suppress(FileNotFoundError):
                each.rename(doomed / each.name)
        files = (Path(root, name).lstat() for root, _, names in os.walk(doomed) for name in names)
        size = sum({each.st_ino: each.st_size for each in files}.values())
        shutil.rmtree(doomed)
    return size


@contextlib.contextmanager
def writing() -> Iterator[None]:
    try:
        cache.directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder().mkdir(mode=0o700, exist_ok=True)
        yield
    except OSError as error:
        raise SetupError(
            f"cannot write to {folder()}: {error.strerror}; set HLO_LIT_CACHE_DIR"
        ) from None


def announce(what: str) -> None:
    """A download is never silent, whoever has asked for it."""
    line = f"hlo-lit: installing {what} in {folder()}; 'hlo-lit releases --clear-cache' empties it"
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(f"{line}\n"))
