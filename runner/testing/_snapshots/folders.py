"""Where snapshots are kept: in a folder for each test file, so that no two tests share a file."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..._base.files import is_environment

FOLDER = "__hlo_snapshots__"
SUFFIX = ".toml"
_LONGEST = 120


def folder_of(test_file: Path) -> Path:
    return test_file.parent / FOLDER / test_file.stem


def file_of(test_file: Path, name: str) -> Path:
    plain = re.sub(r"[^\w.,=+\[\]-]", "_", name, flags=re.ASCII)[:_LONGEST]
    if plain != name:
        plain += "-" + hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return folder_of(test_file) / (plain + SUFFIX)


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"*{SUFFIX}"))


def has_test_file(folder: Path) -> bool:
    beside = folder.parents[1].iterdir()
    return any(each.stem == folder.name and each.is_file() for each in beside)


def walk(top: Path) -> Iterator[Path]:
    """The files below `top` that are the project's own."""
    for folder, inner, files in os.walk(top):
        inner[:] = sorted(
            each
            for each in inner
            if not each.startswith(".") and each != "node_modules"
            if not is_environment(Path(folder, each))
        )
        yield from (Path(folder, each) for each in sorted(files))


def is_snapshot(file: Path) -> bool:
    return file.suffix == SUFFIX and file.parent.parent.name == FOLDER


def below(path: Path) -> list[Path]:
    """The snapshots of a test file, or of all tests in a folder."""
    return list(filter(is_snapshot, walk(path))) if path.is_dir() else files_in(folder_of(path))
