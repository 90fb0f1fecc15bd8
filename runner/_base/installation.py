"""Finds the compiler libraries among the installed wheels, without loading them."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from . import cache, known_releases
from .errors import SetupError


class Build(NamedTuple):
    """One wheel's compiler library."""

    distribution: str
    version: str
    library: Path
    compiler: str = "cpu"  # Whose backend it is loaded for.
    faults: tuple[tuple[str, str], ...] = ()  # Each feature that failed its self-test, and how.

    def __str__(self) -> str:
        return f"{self.distribution} {self.version}"


def jaxlib() -> Build:
    suffix = "dylib" if sys.platform == "darwin" else "so"
    for site, library in wheel_file("jaxlib", f"jaxlib/libjax_common.{suffix}"):
        return _build("jaxlib", library, site)
    raise SetupError("jaxlib's compiler library was not found; run: pip install 'jaxlib>=0.10.2'")


def is_ahead(plugin: Build) -> bool:
    return known_releases.numbers(plugin.version) > known_releases.numbers(jaxlib().version)


def mismatch(plugin: Build) -> str | None:
    """What to say if the plugin is not from jaxlib's release. Advice names only what exists."""
    release = jaxlib().version
    have, wanted = known_releases.numbers(plugin.version), known_releases.numbers(release)
    if have == wanted:
        return None
    said = (
        f"{plugin} {'differs from' if have > wanted else 'trails'} jaxlib {release}, "
        f"so GPU results, and --passes with a pass that jaxlib lacks, are those of {plugin.version}"
    )
    if have > wanted:
        return f"{said}; to match them, run: pip install '{plugin.distribution}<={release}'"
    for each in reversed(known_releases.surveyed(plugin.distribution)):
        if have < known_releases.numbers(each) <= wanted:
            return f"{said}; for a nearer one, run: pip install {plugin.distribution}=={each}"
    return f"{said}. That is usual: plugins come out later, or skip a release"


def install_command(build: Build, version: str) -> str:
    """The command that puts another release, or the published one, in this build's place."""
    if version == build.version:
        return f"pip install --force-reinstall --no-deps {build.distribution}=={version}"
    # JAX refuses a jaxlib that is much older, or newer, than itself.
    command = f"pip install {build.distribution}=={version}"
    if build.distribution == "jaxlib" and any(wheel_file("jax", "jax/version.py")):
        return f"{command} jax=={version}"
    return command


def plugin(distribution: str, compiler: str) -> list[Build]:
    """The wheel jax-cuda13-pjrt, for one, has its library in the folder xla_cuda13."""
    usual = f"jax_plugins/xla_{distribution.split('-')[1]}/xla_{compiler}_plugin.so"
    found = wheel_file(distribution, usual)
    return [_build(distribution, library, site, compiler) for site, library in found]


def wheel_file(distribution: str, usual: str) -> Iterator[tuple[Path, Path]]:
    """Each site that has a wheel's file, and the file. If the wheel has moved it from its usual
    place, the wheel's own list of files tells where to."""
    wheel, name = f"{distribution.replace('-', '_')}-", os.path.basename(usual)
    for site in map(os.path.abspath, sys.path):
        if os.path.exists(os.path.join(site, usual)):
            yield Path(site), Path(site, usual)
            continue
        for folder in (each for each in _metadata_folders(site) if each.startswith(wheel)):
            with contextlib.suppress(OSError):
                for line in Path(site, folder, "RECORD").read_text(errors="replace").splitlines():
                    path = line.partition(",")[0]
                    if os.path.basename(path) == name and Path(site, path).exists():
                        yield Path(site), Path(site, path)


@functools.cache
def _metadata_folders(site: str) -> list[str]:
    try:
        return [each for each in os.listdir(site) if each.endswith(".dist-info")]
    except OSError:
        return []


def _build(distribution: str, library: Path, site: Path, compiler: str = "cpu") -> Build:
    def version() -> str:
        import importlib.metadata

        found = importlib.metadata.distributions(name=distribution, path=[str(site)])
        return next((each.version for each in found), "unknown")

    return Build(distribution, cache.remember(library, "version", version), library, compiler)
