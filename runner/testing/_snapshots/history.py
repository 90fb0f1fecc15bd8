"""The snapshots of another git commit, which a pull request may have updated already."""

import subprocess
from pathlib import Path

from ..._base.errors import UsageError
from . import folders


class BaseCommit:
    def __init__(self, revision: str, folder: Path) -> None:
        self._revision, self._root = revision, folder
        self._root = Path(self._text("rev-parse", "--show-toplevel").removesuffix("\n"))
        wanted = f"{revision}^{{commit}}"
        self._commit = self._text("rev-parse", "--verify", "--end-of-options", wanted).strip()
        listed = self._text("ls-tree", "-r", "-z", "--name-only", self._commit).split("\0")
        paths = {self._root / each: each for each in listed if folders.FOLDER in each}
        self._files = {path: name for path, name in paths.items() if folders.is_snapshot(path)}

    def read(self, file: Path) -> bytes | None:
        name = self._files.get(file.resolve())
        return self._git("cat-file", "blob", f"{self._commit}:{name}") if name else None

    def removed(self) -> list[Path]:
        return [each for each in self._files if not each.exists()]

    def _text(self, *arguments: str) -> str:
        return self._git(*arguments).decode(errors="surrogateescape")

    def _git(self, *arguments: str) -> bytes:
        try:
            done = subprocess.run(["git", *arguments], cwd=self._root, capture_output=True)
        except OSError as error:
            raise UsageError(f"--hlo-base: cannot run git: {error.strerror}; install it") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise UsageError(
                f"--hlo-base={self._revision}: {said}; name a commit that this clone has fetched"
            )
        return done.stdout
