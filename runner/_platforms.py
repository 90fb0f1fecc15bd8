"""The platforms: for each, a library, its targets and stages, and how to start its compiler."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _cache, _flags, _installation, _targets
from ._errors import SetupError, UsageError, did_you_mean
from ._files import read_text
from ._installation import Build

if TYPE_CHECKING:
    from ._session import Session
    from ._setup import Setup
    from .native.compiler import Compiler

_COMPILED_STAGES = (
    "buffer-assignment",
    "executable",
    "hlo",
    "hlo-backend",
    "html",
    "llvm",
    "llvm-after-optimizations",
    "llvm-before-optimizations",
    "stats",
    "thunks",
)

SPECIFICATION_FLAG = "xla_gpu_target_config_filename"

# CUDA 13 has dropped the GPUs before this compute capability.
_OLDEST_FOR_CUDA_13 = (7, 5)
_AMD_CHIP = re.compile(r"gfx[0-9a-f]{3,4}\b")


class Platform(NamedTuple):
    name: str
    build: Callable[[], Build]
    stages: tuple[str, ...]
    targets: Callable[[], dict[str, str]]  # Names and descriptions.
    default_target: str | None
    start: "Callable[[Session], Compiler] | None"
    maker: str | None = None  # Of its GPUs.
    # Raises SetupError if the build lacks tools from other wheels.
    require_tools: Callable[[Build], object] = lambda _: None

    def check_stage(self, stage: str) -> None:
        if stage not in self.stages:
            raise UsageError(
                f"--platform={self.name} has no stage '{stage}'{did_you_mean(stage, self.stages)}; "
                f"it has {', '.join(self.stages)}"
            )

    def check_target(self, target: str | None) -> None:
        if target is None or target in self.targets():
            return
        _targets.refuse_foreign_cpu(target)
        for other in COMPILERS:
            if target in other.targets():
                raise UsageError(
                    f"--target={target} does not fit --platform={self.name}; "
                    f"pass --platform={other.name}"
                )
        raise UsageError(
            f"--platform={self.name} has no target '{target}'"
            f"{did_you_mean(target, self.targets())}; see --list-targets"
        )


def _start_cpu(session: "Session") -> "Compiler":
    from .native.cpu import CpuCompiler

    compiler = CpuCompiler(session.library, session.options)
    name = session.target_of(CPU) or _targets.DEFAULT_CPU
    if target := _targets.capped_cpu(name, session.options.get("xla_cpu_max_isa")):
        compiler.pretend_host(_targets.CPU_TRIPLE, *target, _targets.CPU_CORES)
    return compiler


def _start_cuda(session: "Session") -> "Compiler":
    from .native.cuda import CudaCompiler

    session.set_own_flag("xla_gpu_cuda_data_dir", _cuda_toolkit(session))
    capability, limit = compute_capability(session), None
    if capability < _OLDEST_FOR_CUDA_13:
        limit = (
            f"CUDA 13's ptxas cannot compile for sm_{capability[0]}{capability[1]}, so this stage "
            f"needs CUDA 12; {_installation.cuda12_advice()}"
        )
    session.set_own_flag(SPECIFICATION_FLAG, _gpu_specification(session))
    is_cuda_13 = session.build.distribution == "jax-cuda13-pjrt"
    return CudaCompiler(session.library, session.options, limit if is_cuda_13 else None)


def _start_rocm(session: "Session") -> "Compiler":
    from .native.rocm import RocmCompiler

    session.set_own_flag(SPECIFICATION_FLAG, _gpu_specification(session))
    return RocmCompiler(session.library, session.options)


def compute_capability(session: "Session") -> tuple[int, int]:
    """That of the session's NVIDIA GPU."""
    gpu = _chosen_gpu(session)
    if isinstance(gpu, str):
        return _targets.compute_capability(gpu) or (0, 0)
    capability = _described_in(session, gpu).cuda_compute_capability
    return capability.major, capability.minor


def _gpu_specification(session: "Session") -> Path:
    gpu = _chosen_gpu(session)
    if isinstance(gpu, str):
        return named_gpu_file(session, gpu)
    _described_in(session, gpu)
    return gpu


def _chosen_gpu(session: "Session") -> str | Path:
    """A target's name, or the user's specification."""
    target, given = session.target_of(session.gpu), session.options.get(SPECIFICATION_FLAG)
    if target and SPECIFICATION_FLAG in map(_flags.name_of, session.setup.flags):
        raise UsageError(f"--target and --{SPECIFICATION_FLAG} both name a GPU; keep one")
    return Path(given) if given and not target else str(target or session.gpu.default_target)


def _described_in(session: "Session", specification: Path) -> Any:
    """A file's GpuDeviceInfoProto. XLA's compilers segfault on another maker's GPU."""
    from ._protos import parse_text

    role = f"--{SPECIFICATION_FLAG}"
    text = read_text(str(specification), role)
    name = "stream_executor.GpuTargetConfigProto"
    device = parse_text(session.schemas, name, text, f"{role}: {specification}").gpu_device_info
    fitting = [each for each in GPUS if device.HasField(f"{each.name}_compute_capability")]
    if session.gpu.name not in [each.name for each in fitting]:
        fix = f"--platform={fitting[0].name}" if fitting else "one that does, or see --list-targets"
        raise UsageError(
            f"{specification} has no {session.gpu.name}_compute_capability, so it does not "
            f"describe an {session.gpu.maker} GPU; pass {fix}"
        )
    chip = device.rocm_compute_capability.gcn_arch_name
    if session.gpu is ROCM and not _AMD_CHIP.match(chip):
        raise UsageError(
            f"{specification} has the gcn_arch_name '{chip}', which names no AMD chip; "
            "write one such as gfx942, or see --list-targets"
        )
    return device


def named_gpu_file(session: "Session", target: str) -> Path:
    figures = _targets.gpu_figures()[target]

    def render() -> str:
        from . import _protos

        return _protos.gpu_specification(session.schemas, figures)

    text = _cache.remember(session.build.library, f"target {figures}", render)
    return session.worker.file_with(text.encode())


def _cuda_toolkit(session: "Session") -> Path:
    if not session.was_set("xla_gpu_cuda_data_dir"):
        return _installation.cuda_toolkit(session.build)
    root = Path(session.options.get("xla_gpu_cuda_data_dir"))
    # XLA would silently take whatever CUDA the system has.
    if not _installation.is_cuda_toolkit(root):
        raise UsageError(
            f"--xla_gpu_cuda_data_dir={root} lacks bin/ptxas or nvvm/libdevice/libdevice.10.bc; "
            "name a CUDA toolkit, or drop the flag to use the wheels"
        )
    return root


CPU = Platform(
    name="cpu",
    build=_installation.jaxlib,
    stages=("asm", *_COMPILED_STAGES),
    targets=_targets.cpu_descriptions,
    default_target=_targets.DEFAULT_CPU,
    start=_start_cpu,
)
CUDA = Platform(
    name="cuda",
    build=_installation.cuda_plugin,
    stages=tuple(sorted((*_COMPILED_STAGES, "ptx", "sass"))),
    targets=_targets.nvidia_descriptions,
    default_target=_targets.DEFAULT_GPU,
    start=_start_cuda,
    maker="NVIDIA",
    require_tools=_installation.cuda_toolkit,
)
# The same platform, from the plugin that can still finish the GPUs which CUDA 13 has dropped.
CUDA_12 = CUDA._replace(build=_installation.cuda12_plugin)
ROCM = Platform(
    name="rocm",
    build=_installation.rocm_plugin,
    stages=("asm", *_COMPILED_STAGES),
    targets=_targets.amd_descriptions,
    default_target=_targets.DEFAULT_AMD_GPU,
    start=_start_rocm,
    maker="AMD",
)
TRANSFORMS = Platform(
    name="transforms",
    build=_installation.jaxlib,
    stages=("hlo", "stats"),
    targets=dict,
    default_target=None,
    start=None,
)

GPUS = (CUDA, ROCM)
COMPILERS = (CPU, *GPUS)
# The compilers that come with an extra, by its name.
EXTRAS = {"cuda": CUDA, "cuda12": CUDA_12, "rocm": ROCM}

_BY_NAME = {"cpu": CPU, "gpu": CUDA, "cuda": CUDA, "rocm": ROCM, "transforms": TRANSFORMS}


def named(name: str) -> Platform:
    if name.lower() not in _BY_NAME:
        raise UsageError(f"there is no platform '{name}'; use one of {', '.join(_BY_NAME)}")
    return _BY_NAME[name.lower()]


def build_of(library: Path) -> Build:
    for platform in (CPU, *EXTRAS.values()):
        with contextlib.suppress(SetupError):
            if (build := platform.build()).library == library:
                return build
    raise SetupError(f"{library} is no longer installed; run the command again")


def of(setup: "Setup") -> Platform:
    """The platform that a setup means. Its GPU decides what "gpu" is, and between CUDA plugins."""
    platform = named(setup.platform)
    if platform is not CUDA:
        return platform
    is_amd, capability = _glance_at_gpu(setup)
    if is_amd and setup.platform.lower() == "gpu":
        return ROCM
    if capability and capability < _OLDEST_FOR_CUDA_13:
        # Without it, CUDA 13 serves the stages that need no ptxas.
        with contextlib.suppress(SetupError):
            CUDA_12.require_tools(CUDA_12.build())
            return CUDA_12
    return CUDA


def _glance_at_gpu(setup: "Setup") -> tuple[bool, tuple[int, int] | None]:
    """Whether the GPU is AMD's, and its compute capability. A session reads its file in earnest."""
    if setup.target:
        amd = setup.target in _targets.amd_descriptions()
        return amd, _targets.compute_capability(setup.target)
    flags = (*setup.environment_flags, *setup.flags)
    files = [each.partition("=")[2] for each in flags if _flags.name_of(each) == SPECIFICATION_FLAG]
    text = ""
    with contextlib.suppress(UsageError):
        text = re.sub("#.*", "", read_text(files[-1], "")) if files else ""
    fields = re.search(r"cuda_compute_capability\W+([^}>]*)", text)
    numbers = dict(re.findall(r"(major|minor)\W+(\d{1,9})", fields[1] if fields else ""))
    capability = (int(numbers.get("major", 0)), int(numbers.get("minor", 0))) if numbers else None
    return "rocm_compute_capability" in text, capability
