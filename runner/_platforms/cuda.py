"""NVIDIA's GPUs: the compiler in the CUDA plugin, with ptxas and libdevice from NVIDIA's wheels."""

import contextlib
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._base import installation
from .._base.errors import SetupError, UsageError
from .._base.installation import Build
from .._request import budget
from .._request.compile import Compile
from ..native.backends import cub
from ..native.backends.cuda import CudaCompiler, built_with, learn_ahead
from ..native.xla.compiler import StageHook
from ..native.xla.loading import DebugOptions, Library
from .context import Context
from .gpu import Gpu, Software, glance, gpu_figures
from .platform import COMMON_STAGES, Platform, Tool, register
from .variants import BOTH, Variant

# CUDA 13 has dropped the GPUs before this compute capability.
_OLDEST_FOR_CUDA_13 = (7, 5)
_CUDA_13, _CUDA_12 = "jax-cuda13-pjrt", "jax-cuda12-pjrt"
_TOOLKIT = ("bin/ptxas", "nvvm/libdevice/libdevice.10.bc")
_LAST_FOR_OLD_GPUS = Software((12, 9, 0), (9, 10, 2))
# With an older one, JAX refuses attention with a score_mod, and XLA keeps a matmul with a global
# scale from cuDNN.
_FULL_CUDNN = (9, 13, 0)


def cuda_toolkit(plugin: Build) -> Path:
    """The folder that holds bin/ptxas and nvvm/libdevice, from wheels that suit the plugin."""
    folder, wheels = {
        _CUDA_13: ("nvidia/cu13", "nvidia-cuda-nvcc nvidia-nvvm"),
        _CUDA_12: ("nvidia/cuda_nvcc", "nvidia-cuda-nvcc-cu12"),
    }[plugin.distribution]
    sites = [*plugin.sites, *sys.path]
    for _, ptxas in installation.wheel_file(wheels.split()[0], f"{folder}/bin/ptxas", sites):
        if is_cuda_toolkit(ptxas.parents[1]):
            return ptxas.parents[1]
    raise SetupError(
        f"ptxas and libdevice are not installed; run: pip install {wheels}\n"
        "  (a system CUDA is used only when --xla_gpu_cuda_data_dir names it)"
    )


def nvdisasm() -> Path:
    usual = "nvidia/cu13/bin/nvdisasm"
    for _, path in installation.wheel_file("nvidia-cuda-nvdisasm", usual, sys.path):
        return path
    raise SetupError(
        "--stage=sass needs nvdisasm, which is not installed; run: pip install nvidia-cuda-nvdisasm"
    )


def is_cuda_toolkit(root: Path) -> bool:
    return all((root / each).is_file() for each in _TOOLKIT)


class Cuda(Gpu):
    name = feature = "cuda"
    title = "CUDA"
    compiler = "cuda"
    maker = "NVIDIA"
    # The oldest releases have only CUDA 12's.
    wheels: Mapping[str, tuple[str, ...]] = {
        _CUDA_13: ("nvidia-cuda-nvcc>=13,<14", "nvidia-nvvm>=13,<14"),
        _CUDA_12: ("nvidia-cuda-nvcc-cu12",),
    }
    tools: Mapping[str, Tool] = {
        "ptxas": Tool(lambda: cuda_toolkit(CUDA.build()) / "bin/ptxas"),
        "nvdisasm": Tool(nvdisasm, "nvidia-cuda-nvdisasm", ("sass",)),
    }
    stages = tuple(sorted((*COMMON_STAGES, "ptx", "sass", "thunks", "ttgir", "ttir")))
    figures = budget.ON_NVIDIA
    code_stage = "ptx"
    default_target = "a100_pcie_80"
    self_test_target = "h100_sxm"
    variants = (
        *Gpu.variants,
        Variant(("--xla_gpu_collect_cost_model_stats=true",), target="h100_sxm", phases=BOTH),
    )
    harmless_logs = (
        *Gpu.harmless_logs,
        # We always hide the driver.
        r"cuInit|cuda_platform\.cc|cuda_diagnostics\.cc|cudart_stub\.cc",
        # A stage that does need this ptxas has an error that names the extra.
        "Falling back to the CUDA driver|Used ptxas at",
        # Mosaic GPU, which dumps more than we read.
        r"nvdisasm invocation failed|mosaic/gpu/dump\.cc",
    )

    def require_tools(self, build: Build) -> None:
        cuda_toolkit(build)

    def files_used(self, build: Build) -> list[Path]:
        found = []
        with contextlib.suppress(SetupError):
            toolkit = cuda_toolkit(build)
            found += [toolkit / each for each in _TOOLKIT]
            # XLA links kernels with it, if it is there.
            found += filter(Path.exists, [toolkit / "bin/nvlink"])
            found.append(nvdisasm())
        return found

    def chip_name(self, capability: Mapping[str, Any]) -> str:
        return f"sm_{capability['major']}{capability.get('minor', 0)}"

    def software(self, context: Context, target: str) -> Software:
        if _capability_in(glance(Compile(self.name, target))) < _OLDEST_FOR_CUDA_13:
            return _LAST_FOR_OLD_GPUS
        first = (12, 9, 0) if context.build.distribution == _CUDA_12 else (13, 0, 0)
        toolkit, cudnn = built_with(context.library) or (first, _FULL_CUDNN)
        return Software(toolkit, max(cudnn, _FULL_CUDNN))

    def refine(self, compile_: Compile) -> Platform:
        if (0, 0) < _capability_in(glance(compile_)) < _OLDEST_FOR_CUDA_13:
            if compile_.build and compile_.build.distribution == _CUDA_12:
                return CUDA_12
            # Without it, CUDA 13 serves the stages that need no ptxas.
            with contextlib.suppress(SetupError):
                CUDA_12.require_tools(CUDA_12.build(compile_.release))
                return CUDA_12
        return self

    def explain_missing_device(self, message: str) -> str:
        if not re.search(r"cudaError(InvalidDevice|NoDevice|InsufficientDriver)\b", message):
            return ""
        return (
            f"this release asks for a real GPU here ({message})\n"
            "  Before 0.12.1, the CUDA plugin does so for every sort that goes to CUB. Upgrade it, "
            "or pass --xla_gpu_enable_cub_radix_sort=false to compile another kind of sort."
        )

    def warm_up(self, library: Library, options: DebugOptions) -> None:
        CudaCompiler(library, options, None)
        learn_ahead(library, cuda_toolkit(library.build))

    def start(self, context: Context, target: str | None) -> CudaCompiler:
        context.set_own_flag("xla_gpu_cuda_data_dir", _chosen_toolkit(context))
        capability, limit = self._specified_capability(context, target), None
        if capability < _OLDEST_FOR_CUDA_13 and context.build.distribution == _CUDA_13:
            limit = (
                f"CUDA 13's ptxas cannot compile for sm_{capability[0]}{capability[1]}, so this "
                f"stage needs CUDA 12; {CUDA_12.advice()}"
            )
        cub.lend_scratch_sizes(context.library, _sort_lenders)
        return CudaCompiler(context.library, context.options, limit)

    def compute_capability(self, context: Context) -> tuple[int, int]:
        return self._specified_capability(context, context.compile.target)

    def _specified_capability(self, context: Context, target: str | None) -> tuple[int, int]:
        if device := self.specify(context, target):
            return device.cuda_compute_capability.major, device.cuda_compute_capability.minor
        return _capability_in(glance(Compile(self.name, target or self.default_target)))

    def own_stage(self, stage: str, context: Context, compiler: CudaCompiler) -> StageHook:
        if stage == "ptx":
            return compiler.ptx()
        if stage == "sass":
            tool, nothing = nvdisasm(), b"// This module needs no generated code.\n"
            return compiler.cubins(lambda all_: b"".join(_sass(tool, e) for e in all_) or nothing)
        return super().own_stage(stage, context, compiler)


class Cuda12(Cuda):
    """The same platform, from the plugin that still serves the GPUs which CUDA 13 has dropped."""

    feature = "cuda12"
    title = "CUDA 12"
    purpose = "only P100 and V100 need this: "
    wheels: Mapping[str, tuple[str, ...]] = {_CUDA_12: Cuda.wheels[_CUDA_12]}
    tools: Mapping[str, Tool] = {}
    self_test_target = "v100"


CUDA: Gpu = register(Cuda())
CUDA_12: Gpu = register(Cuda12())


def _sort_lenders() -> dict[str, str]:
    figures = gpu_figures().values()
    return {e["device_description_str"]: e["sorts_as"] for e in figures if "sorts_as" in e}


def _capability_in(text: str) -> tuple[int, int]:
    fields = re.search(r"cuda_compute_capability\W+([^}>]*)", text)
    numbers = dict(re.findall(r"(major|minor)\W+(\d{1,9})", fields[1] if fields else ""))
    return int(numbers.get("major", 0)), int(numbers.get("minor", 0))


def _chosen_toolkit(context: Context) -> Path:
    if not context.was_set("xla_gpu_cuda_data_dir"):
        return cuda_toolkit(context.build)
    root = Path(context.options.get("xla_gpu_cuda_data_dir"))
    # XLA would silently take whatever CUDA the system has.
    if not is_cuda_toolkit(root):
        raise UsageError(
            f"--xla_gpu_cuda_data_dir={root} lacks bin/ptxas or nvvm/libdevice/libdevice.10.bc; "
            "name a CUDA toolkit, or drop the flag to use the wheels"
        )
    return root


def _sass(nvdisasm: Path, cubin: bytes) -> bytes:
    """A cubin's instructions, without the padding that lines up nvdisasm's columns."""
    import subprocess
    import tempfile

    try:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(cubin)
            result = subprocess.run([nvdisasm, "--print-code", file.name], capture_output=True)
    except OSError as error:
        raise SetupError(f"{nvdisasm} does not run ({error}); reinstall its wheel") from None
    if result.returncode:
        complaint = result.stderr.decode(errors="replace").strip()
        fix = "run: pip install --upgrade nvidia-cuda-nvdisasm"
        if "deprecated" in complaint:
            fix = "for this GPU, the last stage is --stage=ptx"
        raise SetupError(f"nvdisasm cannot read what ptxas wrote ({complaint}); {fix}")
    return re.sub(rb"(?m)^ +(/\*\w+\*/) +", rb"  \1 ", result.stdout)
