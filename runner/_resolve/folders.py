"""Reads users' files. A path may lead through a tar or zip archive as through a folder."""

import contextlib
import functools
import io
import os
import re
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import IO, NamedTuple

from .._base.errors import UsageError
from .._input.source import MAX_BYTES, too_large, unpacked

_ZIP = b"PK\x03\x04"
_MAY_BE_A_TAR = re.compile(rb"\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar", re.DOTALL)


class File(NamedTuple):
    size: int
    read: Callable[[], bytes]


def read(path: str) -> bytes:
    """The bytes of a file as they are, or of stdin for "-"."""
    name = "<stdin>" if path == "-" else path
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            return _contents(file, os.fstat(file.fileno()).st_size, name)
    except OSError as error:
        if isinstance(error, NotADirectoryError):
            with opened(os.path.dirname(path)) as files:
                if os.path.normpath(path) in files:
                    return files[os.path.normpath(path)].read()
        raise UsageError(f"cannot read {name}: {error.strerror}; check the path") from None


def read_unpacked(path: str) -> bytes:
    return unpacked(read(path), path)


def is_folder(path: str) -> bool:
    return os.path.isdir(path) or _is_archive(path)


@contextlib.contextmanager
def opened(folder: str, deep: bool = False) -> Iterator[dict[str, File]]:
    """Its files by their paths. `deep` adds those in its folders."""
    folder = os.path.normpath(folder)
    if os.path.isdir(folder):
        yield dict(_on_disk(folder, deep))
        return
    archive = next((e for e in map(str, PurePosixPath(folder, "_").parents) if _is_archive(e)), "")
    with contextlib.ExitStack() as stack:
        members = _members(archive, stack) if archive else {}
        yield {
            path: file
            for path, file in members.items()
            if path.startswith(f"{folder}/") and _is_users(path)
        }


def _is_users(path: str) -> bool:
    """macOS packs a file of attributes beside each of the user's."""
    return not os.path.basename(path).startswith("._")


def _on_disk(folder: str, deep: bool) -> Iterator[tuple[str, File]]:
    with contextlib.suppress(PermissionError), os.scandir(folder) as entries:
        for each in entries:
            if each.is_file() and _is_users(path := os.path.normpath(each.path)):
                yield path, File(each.stat().st_size, functools.partial(read, path))
            elif deep and each.is_dir():
                yield from _on_disk(each.path, deep=False)


def _is_archive(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        start = file.read(512)
    if not _MAY_BE_A_TAR.match(start):
        return start.startswith(_ZIP)
    import tarfile

    with _unpacking(path), contextlib.suppress(EOFError):
        return tarfile.is_tarfile(path)
    return False


def _members(path: str, stack: contextlib.ExitStack) -> dict[str, File]:
    """Nothing is written to disk, so a member's name leads nowhere."""
    import tarfile
    import zipfile

    def member(name: str, size: int, open_: Callable[[], IO[bytes] | None]) -> tuple[str, File]:
        def contents() -> bytes:
            with _unpacking(path):
                file = open_()
                return _contents(file, size, inner) if file else b""

        inner = os.path.normpath(path + os.path.normpath(f"/{name}"))
        return inner, File(size, contents)

    with _unpacking(path):
        if tarfile.is_tarfile(path):
            tar = stack.enter_context(tarfile.open(path))  # noqa: SIM115
            files = (each for each in tar if each.isfile() or each.islnk())
            return dict(
                member(e.name, e.size, functools.partial(tar.extractfile, e)) for e in files
            )
        zip_ = stack.enter_context(zipfile.ZipFile(path))
        items = (each for each in zip_.infolist() if not each.is_dir())
        return dict(member(e.filename, e.file_size, functools.partial(zip_.open, e)) for e in items)


@contextlib.contextmanager
def _unpacking(path: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # Each format and each compression has errors of its own.
        raise UsageError(f"cannot unpack {path} ({error}); copy it again, or unpack it") from None


def _contents(file: IO[bytes], size: int, name: str) -> bytes:
    data = io.BytesIO()  # It hands over its bytes with no copy.
    while max(size, data.tell()) <= MAX_BYTES and (chunk := file.read(1 << 20)):
        data.write(chunk)
    if max(size, data.tell()) > MAX_BYTES:
        raise too_large(name)
    return data.getvalue()
