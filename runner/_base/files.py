"""Reading and writing users' files."""

import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from .errors import UsageError

DATA_FOLDER = Path(__file__).parents[1] / "data"

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_DELETED = "the working folder has been deleted; change to one that exists"


def working_folder() -> str | None:
    """None once it has been deleted, which matters only to a relative path."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def in_reach(paths: Iterable[str]) -> list[str]:
    """Each in full, less those that start from a working folder that has been deleted."""
    return [os.path.abspath(each) for each in paths if os.path.isabs(each) or working_folder()]


def absolute(path: str, role: str) -> str:
    """`role` names it in errors."""
    if not (found := in_reach([path])):
        raise UsageError(f"{role}: {path} is a relative path, and {_DELETED}")
    return found[0]


def lacks_folder(error: OSError) -> bool:
    """Whether it comes of the working folder's having been deleted."""
    is_missing = isinstance(error, FileNotFoundError) and not os.path.isabs(str(error.filename))
    return is_missing and not working_folder()


def lacks_room(error: OSError) -> bool:
    # The second is what tempfile says when it can write nowhere.
    return error.errno in NO_ROOM or "No usable temporary directory" in str(error)


def explain(error: OSError) -> str:
    """The message for a failed system call that has none of its own."""
    place = f"{error.filename}: " if error.filename else ""
    if lacks_folder(error):
        return place + _DELETED
    advice = "check the path and its permissions"
    if lacks_room(error):
        advice = "free some space for the output and in TMPDIR"
    return f"{place}{error.strerror or error}; {advice}"


def is_environment(folder: str | Path) -> bool:
    """Whether it holds installed packages, whose tests are not the user's."""
    marks = ("pyvenv.cfg", "conda-meta/history")
    return any(os.path.isfile(os.path.join(folder, each)) for each in marks)


def read_text(path: str, role: str) -> str:
    """Read a small text file. `role` names it in errors, as in "--debug_options_file"."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{role}: cannot read {path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise UsageError(f"{role}: {path} is not UTF-8 text; save it as UTF-8") from None


def write_whole(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Replace `path` in one step, so that nobody sees it half written."""
    if path.exists() and not path.is_file():
        # Renaming over /dev/null or a pipe would destroy it.
        path.write_bytes(data)
        return
    path = path.resolve()
    temporary = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
