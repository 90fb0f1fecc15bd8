"""Lets XLA read the files that flags name from the Compile, and not from where they were."""

import hashlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

_FOLDER = 199  # A descriptor above those in use, and below those of the named targets.


class NamedFiles:
    def __init__(self, files: Mapping[str, bytes], scratch: Path) -> None:
        self._files, self._scratch = files, scratch
        self._given: dict[str, str] = {}

    def path_of(self, given: str) -> str:
        """That of a copy. It is the same in every run, since XLA puts it into its results."""
        own = {
            path.removeprefix(given): contents
            for path, contents in self._files.items()
            if f"{path}/".startswith(f"{given}/")
        }
        if not own:
            return given
        # XLA goes by a file's name to tell its format, or the module that it is for.
        copy = f"{hashlib.sha256(repr(own).encode()).hexdigest()[:16]}/{Path(given).name}"
        for inner, contents in own.items():
            path = self._scratch / (copy + inner)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
        folder = str(self._scratch)
        if sys.platform == "linux":
            os.dup2(opened := os.open(self._scratch, os.O_RDONLY), _FOLDER, inheritable=False)
            os.close(opened)
            folder = f"/proc/self/fd/{_FOLDER}"
        self._given[f"{folder}/{copy}"] = given
        return f"{folder}/{copy}"

    def as_given(self, text: str) -> str:
        for copy, given in self._given.items():
            text = text.replace(copy, given)
        return text
