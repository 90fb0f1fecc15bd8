"""Finds the compiler libraries and CUDA tools among the installed wheels, without loading them."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from . import _cache, _host, _releases
from ._errors import SetupError


class Build(NamedTuple):
    """One wheel's compiler library."""

    distribution: str
    version: str
    library: Path

    @property
    def compiler(self) -> str:
        """Whose compiler it is for: cpu, cuda or rocm."""
        return "cpu" if self.distribution == "jaxlib" else self.distribution[4:8]

    def __str__(self) -> str:
        return f"{self.distribution} {self.version}"


def jaxlib() -> Build:
    suffix = "dylib" if sys.platform == "darwin" else "so"
    for library in _installed(f"jaxlib/libjax_common.{suffix}"):
        return _build("jaxlib", library, library.parents[1])
    raise SetupError("jaxlib's compiler library was not found; run: pip install 'jaxlib>=0.10.2'")


def cuda_plugin() -> Build:
    """The installed CUDA PJRT plugin. Of several, jaxlib's own release wins, then CUDA 13."""
    release = jaxlib().version
    builds = [*_plugins("cuda", 13), *_plugins("cuda", 12)]
    if not builds:
        wheels = f"'jax-cuda13-pjrt<={release}' nvidia-cuda-nvcc nvidia-nvvm"
        raise SetupError(f"the CUDA compiler is not installed; {_advice('cuda', wheels)}")
    return min(builds, key=lambda build: build.version != release)


def cuda12_plugin() -> Build:
    for build in _plugins("cuda", 12):
        return build
    raise SetupError(f"the CUDA 12 compiler is not installed; {cuda12_advice()}")


def cuda12_advice() -> str:
    return _advice("cuda12", f"'jax-cuda12-pjrt<={jaxlib().version}' nvidia-cuda-nvcc-cu12")


def rocm_plugin() -> Build:
    release = jaxlib().version
    for build in _plugins("rocm", 7):
        return build
    wheels = f"'jax-rocm7-pjrt<={release}'"
    raise SetupError(f"the ROCm compiler is not installed; {_advice('rocm', wheels)}")


def is_ahead(plugin: Build) -> bool:
    return _releases.numbers(plugin.version) > _releases.numbers(jaxlib().version)


def mismatch(plugin: Build) -> str | None:
    """What to say if the plugin is not from jaxlib's release. Advice names only what exists."""
    release = jaxlib().version
    have, wanted = _releases.numbers(plugin.version), _releases.numbers(release)
    if have == wanted:
        return None
    said = (
        f"{plugin} {'differs from' if have > wanted else 'trails'} jaxlib {release}, "
        f"so GPU results, and --passes with a pass that jaxlib lacks, are those of {plugin.version}"
    )
    if have > wanted:
        return f"{said}; to match them, run: pip install '{plugin.distribution}<={release}'"
    for each in reversed(_releases.surveyed(plugin.distribution)):
        if have < _releases.numbers(each) <= wanted:
            return f"{said}; for a nearer one, run: pip install {plugin.distribution}=={each}"
    return f"{said}. That is usual: plugins come out later, or skip a release"


def install_command(build: Build, version: str) -> str:
    """The command that puts another release, or the published one, in this build's place."""
    if version == build.version:
        return f"pip install --force-reinstall --no-deps {build.distribution}=={version}"
    # JAX refuses a jaxlib that is much older, or newer, than itself.
    with_jax = build.distribution == "jaxlib" and _installed("jax/version.py")
    return f"pip install {build.distribution}=={version}" + f" jax=={version}" * bool(with_jax)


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


def nvdisasm() -> Path:
    for path in _installed("nvidia/cu13/bin/nvdisasm"):
        return path
    raise SetupError(
        "--stage=sass needs nvdisasm, which is not installed; run: pip install nvidia-cuda-nvdisasm"
    )


def is_cuda_toolkit(root: Path) -> bool:
    return (root / "bin/ptxas").is_file() and (root / "nvvm/libdevice/libdevice.10.bc").is_file()


def _advice(extra: str, wheels: str) -> str:
    if sys.platform != "linux" or (extra == "rocm" and _host.MACHINE != "x86_64"):
        where = "x86-64 Linux" if extra == "rocm" else "Linux"
        return f"it is published for {where} alone, so use a container, or pass --platform=cpu"
    return f'run pip install ".[{extra}]" in your clone of hlo-lit, or:\n  pip install {wheels}'


def _plugins(vendor: str, major: int) -> list[Build]:
    libraries = _installed(f"jax_plugins/xla_{vendor}{major}/xla_{vendor}_plugin.so")
    return [_build(f"jax-{vendor}{major}-pjrt", each, each.parents[2]) for each in libraries]


def _installed(relative: str) -> list[Path]:
    paths = (os.path.join(entry, relative) for entry in sys.path)
    return [Path(path).absolute() for path in paths if os.path.exists(path)]


def _build(distribution: str, library: Path, site: Path) -> Build:
    def version() -> str:
        import importlib.metadata

        found = importlib.metadata.distributions(name=distribution, path=[str(site)])
        return next((each.version for each in found), "unknown")

    return Build(distribution, _cache.remember(library, "version", version), library)
