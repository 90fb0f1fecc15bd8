"""Wheel files: what their names say, and their contents, unpacked in the cache."""

import contextlib
import json
import os
import sys
import time
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from .._base import cache, host
from .._base.errors import SetupError, UsageError
from . import store

_SOURCE = "source.json"  # The path and digest of the wheel that an entry came from.
_KEPT_SECONDS = 3600


class WheelFile(NamedTuple):
    path: Path
    distribution: str
    version: Version
    pythons: frozenset[str]  # As in cp313, or py3.
    platforms: frozenset[str]

    @classmethod
    def at(cls, path: Path) -> "WheelFile":
        try:
            name, version, _, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            raise UsageError(
                f"{path} is not named as a wheel is; keep the name that its build gave it"
            ) from None
        pythons, platforms = zip(*((tag.interpreter, tag.platform) for tag in tags), strict=True)
        return cls(path, name, version, frozenset(pythons), frozenset(platforms))

    @property
    def is_compiler(self) -> bool:
        return self.distribution == "jaxlib" or self.distribution.endswith("-pjrt")

    @property
    def suits_machine(self) -> bool:
        system = "macosx" if sys.platform == "darwin" else "linux"
        names = (each.replace("arm64", "aarch64") for each in self.platforms)
        return any(e == "any" or (system in e and e.endswith(host.MACHINE)) for e in names)

    @property
    def suits_python(self) -> bool:
        return not self.pythons.isdisjoint({"py3", "cp{}{}".format(*sys.version_info)})

    def unpacked(self) -> Path:
        """A folder as site-packages is. It is named for the contents, so a rebuild gets another."""
        try:
            digest = cache.digest_of(self.path)
        except OSError as error:
            raise SetupError(f"cannot read {self.path}: {error.strerror}; check it") from None

        def fill(draft: Path) -> None:
            _remove_replaced()
            _extract(self.path, draft)
            if cache.digest_of(self.path) != digest:
                raise SetupError(f"{self.path} is being written; wait for its build to end")
            (draft / _SOURCE).write_text(json.dumps([str(self.path), digest]))
            # As pip records it. Such a wheel is never taken for the published one.
            for metadata in draft.glob("*.dist-info"):
                origin = {"url": self.path.as_uri(), "archive_info": {}}
                (metadata / "direct_url.json").write_text(json.dumps(origin))

        home = store.entry(f"{self.distribution}-{self.version}-{digest[:16]}", fill)
        with contextlib.suppress(OSError):
            os.utime(home / _SOURCE)
        return home


def in_folder(folder: Path) -> list[WheelFile]:
    """Those that this machine can load."""
    paths = sorted(each for each in folder.iterdir() if each.suffix == ".whl")
    return [each for each in map(WheelFile.at, paths) if each.suits_machine]


def _extract(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as wheel:
            for member in wheel.infolist():
                written = wheel.extract(member, folder)
                if member.external_attr >> 16 & 0o100:
                    os.chmod(written, 0o755)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise SetupError(f"{path} is no whole wheel ({error}); build or copy it again") from None
    folder.mkdir(exist_ok=True)


def _remove_replaced() -> None:
    """Each build of a bisection would otherwise leave its hundreds of megabytes for ever."""
    for record in store.folder().glob(f"*/{_SOURCE}"):
        with contextlib.suppress(OSError, ValueError):
            if time.time() - record.stat().st_mtime > _KEPT_SECONDS:
                path, digest = json.loads(record.read_bytes())
                if not os.path.isfile(path) or cache.digest_of(Path(path)) != digest:
                    store.remove(record.parent)
