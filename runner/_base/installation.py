"""Finds the compiler libraries among the installed wheels, without loading them."""

import os
import sys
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
    for library in installed(f"jaxlib/libjax_common.{suffix}"):
        return _build("jaxlib", library, library.parents[1])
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
    with_jax = build.distribution == "jaxlib" and installed("jax/version.py")
    return f"pip install {build.distribution}=={version}" + f" jax=={version}" * bool(with_jax)


def plugin(distribution: str, compiler: str) -> list[Build]:
    """The wheel jax-cuda13-pjrt, for one, has its library in the folder xla_cuda13."""
    found = installed(f"jax_plugins/xla_{distribution.split('-')[1]}/xla_{compiler}_plugin.so")
    return [_build(distribution, each, each.parents[2], compiler) for each in found]


def installed(relative: str) -> list[Path]:
    paths = (os.path.join(entry, relative) for entry in sys.path)
    return [Path(path).absolute() for path in paths if os.path.exists(path)]


def _build(distribution: str, library: Path, site: Path, compiler: str = "cpu") -> Build:
    def version() -> str:
        import importlib.metadata

        found = importlib.metadata.distributions(name=distribution, path=[str(site)])
        return next((each.version for each in found), "unknown")

    return Build(distribution, cache.remember(library, "version", version), library, compiler)
