"""The builds in a folder, oldest first."""

import re
from pathlib import Path

from packaging.version import Version

from .._base.errors import UsageError
from . import wheels
from .release import AT_VERSION


def builds_in(folder: Path) -> dict[str, str]:
    """For each a label, and its name for --release.

    A folder's wheels of one version are a build. With no wheels, each folder in it is one.
    """
    try:
        files = [each for each in wheels.in_folder(folder) if each.is_compiler]
        inner = [e for e in folder.iterdir() if any(e.glob("*.whl")) or (e / "bin/python").exists()]
        # Commits of one day differ only in a local part, which says nothing of their order.
        files.sort(key=lambda each: (Version(each.version.public), each.path.stat().st_mtime_ns))
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}; give a folder") from None
    if files and inner:
        raise UsageError(
            f"{folder} holds both wheels and builds in folders, such as {inner[0].name}, so their "
            "order is unknown; keep one kind"
        )
    if not (files or inner):
        raise UsageError(
            f"{folder} holds no build for this machine; put wheels of jaxlib or of its plugins in "
            "it, or a folder of them for each build"
        )
    found = {str(each.version): f"{folder}{AT_VERSION}{each.version}" for each in files}
    return found or {each.name: str(each) for each in sorted(inner, key=_by_numbers)}


def _by_numbers(path: Path) -> list[str | int]:
    """So that 9 comes before 10."""
    return [int(e) if odd % 2 else e for odd, e in enumerate(re.split(r"(\d+)", path.name))]
