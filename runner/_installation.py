"""Finds the compiler libraries and CUDA tools among the installed wheels, without loading them."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from . import _cache
from ._errors import SetupError

INSTALL_CUDA = 'pip install ".[cuda]" in your clone of hlo-lit'


class Build(NamedTuple):
    """One wheel's compiler library."""

    distribution: str
    version: str
    library: Path

    def __str__(self) -> str:
        return f"{self.distribution} {self.version}"


def jaxlib() -> Build:
    _require_supported_host()
    for library in _installed("jaxlib/libjax_common.so"):
        return _build("jaxlib", library, library.parents[1])
    raise SetupError("jaxlib's compiler library was not found; run: pip install 'jaxlib>=0.10.2'")


def cuda_plugin() -> Build:
    """The installed CUDA PJRT plugin. Of several, jaxlib's own release wins, then CUDA 13."""
    builds = [
        _build(f"jax-cuda{major}-pjrt", library, library.parents[2])
        for major in (13, 12)
        for library in _installed(f"jax_plugins/xla_cuda{major}/xla_cuda_plugin.so")
    ]
    release = jaxlib().version
    if not builds:
        raise SetupError(
            f"the CUDA compiler is not installed; run {INSTALL_CUDA}, or:\n"
            f"  pip install jax-cuda13-pjrt=={release} nvidia-cuda-nvcc nvidia-nvvm"
        )
    return min(builds, key=lambda build: build.version != release)


def mismatch(plugin: Build) -> str | None:
    """A warning if the plugin is not from jaxlib's release."""
    release = jaxlib().version
    if plugin.version == release:
        return None
    return (
        f"{plugin} differs from jaxlib {release}, so GPU results are those of {plugin.version}; "
        f"to match them, run: pip install {plugin.distribution}=={release}"
    )


def cuda_toolkit(plugin: Build) -> Path:
    """The folder that holds bin/ptxas and nvvm/libdevice, from wheels that suit the plugin."""
    folder, wheels = {
        "jax-cuda13-pjrt": ("nvidia/cu13", "nvidia-cuda-nvcc nvidia-nvvm"),
        "jax-cuda12-pjrt": ("nvidia/cuda_nvcc", "nvidia-cuda-nvcc-cu12"),
    }[plugin.distribution]
    for root in _installed(folder):
        if is_cuda_toolkit(root):
            return root
    raise SetupError(
        f"ptxas and libdevice are not installed; run: pip install {wheels}\n"
        "  (a system CUDA is used only when --xla_gpu_cuda_data_dir names it)"
    )


def is_cuda_toolkit(root: Path) -> bool:
    return (root / "bin/ptxas").is_file() and (root / "nvvm/libdevice/libdevice.10.bc").is_file()


def _require_supported_host() -> None:
    host = f"{sys.platform} {os.uname().machine}" if hasattr(os, "uname") else sys.platform
    if host != "linux x86_64":
        raise SetupError(
            f"hlo-lit runs on x86-64 Linux, and this is {host}; use a container or WSL"
        )


def _installed(relative: str) -> list[Path]:
    paths = (Path(entry, relative).absolute() for entry in sys.path)
    return [path for path in paths if os.path.exists(path)]


def _build(distribution: str, library: Path, site: Path) -> Build:
    def version() -> str:
        import importlib.metadata

        found = importlib.metadata.distributions(name=distribution, path=[str(site)])
        return next((each.version for each in found), "unknown")

    return Build(distribution, _cache.remember(library, "version", version), library)
