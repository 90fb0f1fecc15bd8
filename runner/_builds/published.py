"""A release on the user's package index. Each wheel is fetched when a compile first needs it."""

import contextlib
import functools
import json
import re
import sys
import time
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from .._base import installation
from .._base.errors import SetupError
from .._base.files import write_whole
from .._base.installation import Build, release_of
from . import package_index, pythons, store
from .package_index import IndexedWheel
from .release import Choices, Release
from .wheels import WheelFile

# A plugin can come out days after its jaxlib, so its absence is believed only for so long.
_ABSENCE_SECONDS = 24 * 3600


class PublishedRelease(Release):
    """Plugins skip releases. Such a release gets the newest earlier one."""

    is_fetched = True

    def __init__(self, version: str) -> None:
        self.name = version

    def jaxlib(self) -> Build:
        if wheel := self.jaxlib_wheel():
            build = pythons.jaxlib_in([site_of(wheel)], self.name)
        else:
            build = super().jaxlib()
        return build._replace(release=self.name, jaxlib=build.version)

    def jaxlib_wheel(self) -> IndexedWheel | None:
        """None if it is the installed one."""
        if any(map(self._is_installed, installation.jaxlibs(sys.path))):
            return None
        if wheel := _look_up("jaxlib", f"=={self.name}", self.name):
            return wheel
        raise SetupError(
            f"the package index has no jaxlib {self.name} for this machine; check the version, and "
            "for a nightly or a build of your own, the index settings of pip and uv"
        )

    def jax_site(self) -> str | None:
        """The folder with the JAX of this release, if the index has one."""
        wheel = _look_up("jax", f"=={release_of(self.name)}", self.name)
        return wheel and site_of(wheel)

    def plugin(self, choices: Choices, compiler: str) -> Build | None:
        if not (found := self.plugin_wheel(choices, compiler)):
            return None
        if isinstance(found, IndexedWheel):
            if not (builds := installation.plugin(found.name, compiler, [site_of(found)])):
                raise SetupError(f"{found.name} {found.version} has no compiler; choose another")
            found = builds[0]
        tools = choices[found.distribution]
        names = (re.split(r"[<>=]", each)[0] for each in tools)
        sites = () if all(map(installation.version_of, names)) else (_site_with(tools),)
        return found._replace(release=self.name, jaxlib=self.name, sites=sites)

    def plugin_wheel(self, choices: Choices, compiler: str) -> IndexedWheel | Build | None:
        """Its own plugin, or else the newest before it. A Build is the installed one."""
        self.jaxlib_wheel()  # A mistyped version has earlier plugins too.
        earlier = None
        # The user's own kind of plugin comes first.
        for name in sorted(choices, key=lambda name: not installation.version_of(name)):
            for build in filter(self._is_installed, installation.plugin(name, compiler, sys.path)):
                return build
            # Versions that start with 0.0 only reserve the name.
            wanted = [f">=0.1,{_up_to(self.name)}"]
            for specifier in [f"=={self.name}", *wanted] if "+" in self.name else wanted:
                wheel = _look_up(name, specifier, self.name)
                if wheel and is_of(wheel.version, self.name):
                    return wheel
                earlier = earlier or wheel
        return earlier

    def mark_of_plugin(self, choices: Choices, compiler: str) -> str | None:
        wheel = self.plugin_wheel(choices, compiler)
        is_remote = isinstance(wheel, IndexedWheel) and not _path_of(wheel)
        return store.digest(wheel) if is_remote else None

    def lack_of(self, title: str) -> str:
        return (
            f"jaxlib {self.name} has no {title} plugin of its own, nor has any earlier release; "
            "choose a later one"
        )

    def _is_installed(self, build: Build) -> bool:
        rivals = (Path(each).name.split("-")[:2] for each in package_index.linked_wheels())
        is_rivalled = [build.distribution.replace("-", "_"), build.version] in rivals
        is_fixed = build.version == self.name and not _may_be_rebuilt(self.name)
        return is_fixed and not is_rivalled and installation.is_as_published(build)


def is_of(version: str, release: str) -> bool:
    return Version(release_of(version)) == Version(release_of(release))


def site_of(wheel: IndexedWheel) -> str:
    """The folder in which it is unpacked."""
    if path := _path_of(wheel):
        return str(WheelFile.at(path).unpacked())

    def fill(draft: Path) -> None:
        size = f" ({wheel.size / 1e6:,.0f} MB)" if wheel.size else ""
        store.announce(f"{wheel.name} {wheel.version}{size}")
        package_index.install(wheel, draft)

    return str(store.entry(_entry_of(wheel), fill))


def is_here(wheel: IndexedWheel) -> bool:
    return bool(_path_of(wheel)) or (store.folder() / _entry_of(wheel)).exists()


def _entry_of(wheel: IndexedWheel) -> str:
    return f"{wheel.name}-{wheel.version}-{wheel.sha256[:16] or store.digest(wheel)}"


def _path_of(wheel: IndexedWheel) -> Path | None:
    url = urllib.parse.urlsplit(wheel.url)
    return Path(urllib.parse.unquote(url.path)) if url.scheme == "file" else None


def _site_with(requirements: Sequence[str]) -> str:
    def fill(draft: Path) -> None:
        store.announce(" and ".join(requirements))
        package_index.install_all(requirements, draft)

    return str(store.entry(f"tools-{store.digest(requirements)}", fill))


def _up_to(version: str) -> str:
    """A specifier that takes in the post-releases, which "<=" leaves out."""
    release = release_of(version)
    return f"<={release}" if Version(release).is_prerelease else f"<{release}.post9999"


def _may_be_rebuilt(version: str) -> bool:
    return "+" in version or ".dev" in version


def _look_up(name: str, specifier: str, release: str) -> IndexedWheel | None:
    question = store.digest(name, specifier, sys.version_info[:2], package_index.settings())
    wheel = _answer(store.folder() / f"answer-{question}.json", name, specifier, release)
    if wheel and (path := _path_of(wheel)) and not path.exists():
        return package_index.find(name, specifier)
    return wheel


@functools.cache
def _answer(record: Path, name: str, specifier: str, release: str) -> IndexedWheel | None:
    """The index is asked once for what cannot change, so later runs need no network."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        fields = json.loads(record.read_bytes())
        wheel = IndexedWheel(*fields) if fields else None
        if wheel and is_of(wheel.version, release):
            if _path_of(wheel) or not _may_be_rebuilt(wheel.version):
                return wheel
        elif name != "jaxlib" and time.time() - record.stat().st_mtime < _ABSENCE_SECONDS:
            return wheel
    wheel = package_index.find(name, specifier)
    with store.writing():
        write_whole(record, json.dumps(wheel).encode(), mode=0o600)
    return wheel
