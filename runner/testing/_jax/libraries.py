"""The versions of a target's libraries, from what its compiler is told, as JAX asks for them."""

import functools
import re
import subprocess
import types
from typing import Any

from ... import _platforms
from ..._base.errors import SetupError
from ..._client import Client
from ..._compile import jobs
from ..._platforms.cuda import cuda_toolkit
from ..._platforms.gpu import Software, gpu_figures
from ..._request.compile import Compile

# The cuSOLVER of CUDA 12.9 and of 13.0, as JAX numbers it.
_CUSOLVER = {12: 11705, 13: 12003}


def toolkit_version(target: str) -> int:
    major, minor, patch = _software(target).toolkit
    if _platforms.owner(target) is _platforms.CUDA:
        return major * 1000 + minor * 10
    return major * 10000 + minor * 100 + patch


class CudaVersions:
    """Stands in for JAX's cuda_versions."""

    def __init__(self, target: str) -> None:
        self._target = target

    def cudnn_get_version(self) -> int:
        major, minor, patch = _software(self._target).dnn
        return major * 10000 + minor * 100 + patch

    def cuda_runtime_get_version(self) -> int:
        return toolkit_version(self._target)

    cuda_runtime_build_version = cuda_driver_get_version = cuda_runtime_get_version

    def cusolver_get_version(self) -> int:
        return _CUSOLVER[min(_software(self._target).toolkit[0], max(_CUSOLVER))]

    def cuda_compute_capability(self, _device: int) -> int:
        chip = gpu_figures()[self._target]["gpu_device_info"]["cuda_compute_capability"]
        return int(chip["major"] * 10 + chip.get("minor", 0))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"hlo-lit does not know cuda_versions.{name} for {self._target}; patch the code that "
            "asks for it"
        )


def mosaic_bindings(target: str, real: Any) -> Any:
    """Mosaic GPU picks instructions by the PTX that ptxas knows, or else the oldest."""
    names = vars(real._mosaic_gpu_ext) if real else {"__file__": __file__}
    own = {"_get_ptxas_isa_version": functools.partial(_newest_ptx, target)}
    return types.SimpleNamespace(_mosaic_gpu_ext=types.SimpleNamespace(**names | own))


@functools.cache
def _newest_ptx(target: str) -> int:
    """Found as XLA finds it."""
    ptxas = cuda_toolkit(_platforms.of(Compile("gpu", target)).build()) / "bin/ptxas"
    said = subprocess.run([ptxas, "--input-as-string", ".version 99.99"], capture_output=True)
    if not (found := re.search(rb"current version is '(\d+)\.(\d)'", said.stderr)):
        raise SetupError(f"{ptxas} does not say which PTX it knows; reinstall its wheel")
    return int(found[1] + found[2])


@functools.cache
def _software(target: str) -> Software:
    return Client(Compile("gpu", target)).run(jobs.software)
