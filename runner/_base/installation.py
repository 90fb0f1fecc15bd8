"""Finds the compiler libraries in folders of unpacked wheels, without loading them."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import cache, known_releases
from .errors import SetupError
from .files import in_reach


class Build(NamedTuple):
    """One wheel's compiler library."""

    distribution: str
    version: str
    library: Path
    compiler: str = "cpu"  # Whose backend it is loaded for.
    faults: tuple[tuple[str, str], ...] = ()  # Each feature that failed its self-test, and how.
    # The rest are empty for an installed wheel.
    release: str = ""  # What --release has named.
    jaxlib: str = ""  # The version of that release's jaxlib.
    sites: tuple[str, ...] = ()  # Where to look first for the tools that it needs.
    python: str = ""  # The one that can load it, if this one cannot.

    def __str__(self) -> str:
        return f"{self.distribution} {self.label}"

    @property
    def label(self) -> str:
        """Its version, and for a build of one's own, which many share, its digest too."""
        is_own = self.release and not is_as_published(self)
        return f"{self.version} ({self.digest[:8]})" if is_own else self.version

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> "Build":
        build = cls(*fields)
        return build._replace(library=Path(build.library), faults=(), sites=tuple(build.sites))

    @property
    def digest(self) -> str:
        """Of the library's contents."""
        return cache.digest_of(self.library)


def jaxlib() -> Build:
    for build in jaxlibs(sys.path):
        return build
    raise SetupError("jaxlib's compiler library was not found; run: pip install 'jaxlib>=0.10.2'")


def jaxlibs(sites: Sequence[str]) -> Iterator[Build]:
    usual = f"jaxlib/libjax_common.{'dylib' if sys.platform == 'darwin' else 'so'}"
    for site, library in wheel_file("jaxlib", usual, sites):
        yield Build("jaxlib", version_of("jaxlib", [str(site)]) or "unknown", library)


def release_of(version: str) -> str:
    """0.11.0.post1 and 0.11.0+local are builds of 0.11.0. A nightly is a release of its own."""
    return re.sub(r"\.post\d+|\+.*", "", version)


def is_as_published(build: Build) -> bool:
    """Whether it came from an index, and its library is still the one that its wheel held."""

    def check() -> bool:
        import base64

        digest = base64.urlsafe_b64encode(bytes.fromhex(build.digest)).rstrip(b"=")
        with contextlib.suppress(OSError):
            return any(digest in (each / "RECORD").read_bytes() for each in folders)
        return False

    sites = build.library.parents[1:3]
    folders = [site / each for site in sites for each in _metadata_of(build.distribution, site)]
    if "+" in build.version or any((each / "direct_url.json").exists() for each in folders):
        return False
    return cache.remember(build.library, f"recorded in {folders}", check)


def is_ahead(plugin: Build) -> bool:
    return known_releases.numbers(plugin.version) > known_releases.numbers(_beside(plugin))


def _beside(plugin: Build) -> str:
    return plugin.jaxlib or jaxlib().version


def mismatch(plugin: Build) -> str | None:
    """What to say if the plugin is not from jaxlib's release. Advice names only what exists."""
    release = _beside(plugin)
    have, wanted = known_releases.numbers(plugin.version), known_releases.numbers(release)
    if have == wanted and _nightly(plugin.version) == _nightly(release):
        return None
    said = (
        f"{plugin} {'trails' if have < wanted else 'differs from'} jaxlib {release}, "
        f"so GPU results, and --passes with a pass that jaxlib lacks, are those of {plugin.version}"
    )
    if plugin.release:
        return said
    if have >= wanted:
        return f"{said}; to match them, run: pip install '{plugin.distribution}<={release}'"
    for each in reversed(known_releases.surveyed(plugin.distribution)):
        if have < known_releases.numbers(each) <= wanted:
            return f"{said}; for a nearer one, run: pip install {plugin.distribution}=={each}"
    return f"{said}. That is usual: plugins come out later, or skip a release"


def _nightly(version: str) -> str:
    return release_of(version).partition(".dev")[2]


def install_command(build: Build, version: str) -> str:
    """The command that puts another release, or the published one, in this build's place."""
    if build.release:
        return f"hlo-opt --release={version}"
    if version == build.version:
        return f"pip install --force-reinstall --no-deps {build.distribution}=={version}"
    # JAX refuses a jaxlib that is much older, or newer, than itself.
    command = f"pip install {build.distribution}=={version}"
    if build.distribution == "jaxlib" and version_of("jax"):
        return f"{command} jax=={version}"
    return command


def plugin(distribution: str, compiler: str, sites: Sequence[str]) -> list[Build]:
    """The wheel jax-cuda13-pjrt, for one, has its library in the folder xla_cuda13."""
    usual = f"jax_plugins/xla_{distribution.split('-')[1]}/xla_{compiler}_plugin.so"
    return [
        Build(distribution, version_of(distribution, [str(site)]) or "unknown", library, compiler)
        for site, library in wheel_file(distribution, usual, sites)
    ]


def wheel_file(distribution: str, usual: str, sites: Sequence[str]) -> Iterator[tuple[Path, Path]]:
    """Each site that has a wheel's file, and the file. If the wheel has moved it from its usual
    place, the wheel's own list of files tells where to."""
    name = os.path.basename(usual)
    for site in in_reach(sites):
        if os.path.exists(os.path.join(site, usual)):
            yield Path(site), Path(site, usual)
            continue
        for folder in _metadata_of(distribution, site):
            with contextlib.suppress(OSError):
                for line in Path(site, folder, "RECORD").read_text(errors="replace").splitlines():
                    path = line.partition(",")[0]
                    if os.path.basename(path) == name and Path(site, path).exists():
                        yield Path(site), Path(site, path)


def version_of(distribution: str, sites: Sequence[str] | None = None) -> str | None:
    """As the name of its metadata folder has it. Importing importlib.metadata would take longer."""
    found = (each for site in sites or sys.path for each in _metadata_of(distribution, site))
    return next((each.removesuffix(".dist-info").partition("-")[2] for each in found), None)


def _metadata_of(distribution: str, site: str | Path) -> list[str]:
    prefix = f"{distribution.replace('-', '_')}-"
    return [each for each in metadata_folders(str(site)) if each.startswith(prefix)]


def metadata_folders(site: str) -> list[str]:
    try:
        return _listed(site, os.stat(site).st_ctime_ns)
    except OSError:
        return []


@functools.cache
def _listed(site: str, _changed: int) -> list[str]:
    return [each for each in os.listdir(site) if each.endswith(".dist-info")]
