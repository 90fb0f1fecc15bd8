"""The platforms: for each, a library, its targets and stages, and how to start its compiler."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from . import _cache, _flags, _installation, _targets
from ._errors import UsageError, did_you_mean
from ._files import read_text
from ._installation import Build

if TYPE_CHECKING:
    from ._session import Session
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


class Platform(NamedTuple):
    name: str
    build: Callable[[], Build]
    stages: tuple[str, ...]
    targets: Callable[[], dict[str, str]]  # Names and descriptions.
    default_target: str | None
    start: "Callable[[Session], Compiler] | None"

    def check_stage(self, stage: str) -> None:
        if stage not in self.stages:
            raise UsageError(
                f"--platform={self.name} has no stage '{stage}'{did_you_mean(stage, self.stages)}; "
                f"it has {', '.join(self.stages)}"
            )

    def check_target(self, target: str | None) -> None:
        if target is None or target in self.targets():
            return
        for other in (CPU, CUDA):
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

    session.set_own_flag(SPECIFICATION_FLAG, gpu_specification(session))
    session.set_own_flag("xla_gpu_cuda_data_dir", _cuda_toolkit(session))
    return CudaCompiler(session.library, session.options)


def gpu_specification(session: "Session") -> Path:
    target, given = session.target_of(CUDA), session.options.get(SPECIFICATION_FLAG)
    if target and SPECIFICATION_FLAG in map(_flags.name_of, session.setup.flags):
        raise UsageError(f"--target and --{SPECIFICATION_FLAG} both name a GPU; keep one")
    if given and not target:
        compute_capability(session, Path(given))
        return Path(given)
    return named_gpu_file(session, target or _targets.DEFAULT_GPU)


def compute_capability(session: "Session", specification: Path) -> tuple[int, int]:
    """Also refuses another maker's GPU, on which XLA's CUDA compiler segfaults."""
    from ._protos import parse_text

    role = f"--{SPECIFICATION_FLAG}"
    text = read_text(str(specification), role)
    name = "stream_executor.GpuTargetConfigProto"
    device = parse_text(session.schemas, name, text, f"{role}: {specification}").gpu_device_info
    if not device.HasField("cuda_compute_capability"):
        raise UsageError(
            f"{specification} has no cuda_compute_capability, so it does not describe an NVIDIA "
            "GPU; pass one that does, or see --list-targets"
        )
    return device.cuda_compute_capability.major, device.cuda_compute_capability.minor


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
    stages=_COMPILED_STAGES,
    targets=_targets.cpu_descriptions,
    default_target=_targets.DEFAULT_CPU,
    start=_start_cpu,
)
CUDA = Platform(
    name="cuda",
    build=_installation.cuda_plugin,
    stages=tuple(sorted((*_COMPILED_STAGES, "ptx"))),
    targets=_targets.gpu_descriptions,
    default_target=_targets.DEFAULT_GPU,
    start=_start_cuda,
)
TRANSFORMS = Platform(
    name="transforms",
    build=_installation.jaxlib,
    stages=("hlo", "stats"),
    targets=dict,
    default_target=None,
    start=None,
)

_BY_NAME = {"cpu": CPU, "gpu": CUDA, "cuda": CUDA, "transforms": TRANSFORMS}


def named(name: str) -> Platform:
    if name.lower() not in _BY_NAME:
        raise UsageError(f"there is no platform '{name}'; use one of {', '.join(_BY_NAME)}")
    return _BY_NAME[name.lower()]
