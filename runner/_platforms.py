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
    "hlo",
    "hlo-backend",
    "html",
    "llvm",
    "llvm-after-optimizations",
    "llvm-before-optimizations",
)

_SPECIFICATION_FLAG = "xla_gpu_target_config_filename"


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
    name = session.setup.target or _targets.DEFAULT_CPU
    if target := _targets.capped_cpu(name, session.options.get("xla_cpu_max_isa")):
        compiler.pretend_host(_targets.CPU_TRIPLE, *target, _targets.CPU_CORES)
    return compiler


def _start_cuda(session: "Session") -> "Compiler":
    from .native.cuda import CudaCompiler

    session.set_own_flag(_SPECIFICATION_FLAG, _gpu_specification(session))
    session.set_own_flag("xla_gpu_cuda_data_dir", _cuda_toolkit(session))
    return CudaCompiler(session.library, session.options)


def _gpu_specification(session: "Session") -> Path:
    target, given = session.setup.target, session.options.get(_SPECIFICATION_FLAG)
    if target and _SPECIFICATION_FLAG in map(_flags.name_of, session.setup.flags):
        raise UsageError(f"--target and --{_SPECIFICATION_FLAG} both name a GPU; keep one")
    if given and not target:
        # XLA's CUDA compiler segfaults on another maker's GPU.
        if "cuda_compute_capability" not in read_text(given, f"--{_SPECIFICATION_FLAG}"):
            raise UsageError(
                f"{given} has no cuda_compute_capability, so it does not describe an NVIDIA GPU; "
                "pass one that does, or see --list-targets"
            )
        return Path(given)

    figures = _targets.gpu_figures()[target or _targets.DEFAULT_GPU]

    def render() -> str:
        from ._protos import Schemas, gpu_specification

        return gpu_specification(Schemas(session.library), figures)

    path = session.worker.scratch / "target.txtpb"
    path.write_text(_cache.remember(session.build.library, f"target {figures}", render))
    return path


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
    stages=(*_COMPILED_STAGES, "ptx"),
    targets=_targets.gpu_descriptions,
    default_target=_targets.DEFAULT_GPU,
    start=_start_cuda,
)
TRANSFORMS = Platform(
    name="transforms",
    build=_installation.jaxlib,
    stages=("hlo",),
    targets=dict,
    default_target=None,
    start=None,
)

_BY_NAME = {"cpu": CPU, "gpu": CUDA, "cuda": CUDA, "transforms": TRANSFORMS}


def named(name: str) -> Platform:
    if name.lower() not in _BY_NAME:
        raise UsageError(f"there is no platform '{name}'; use one of {', '.join(_BY_NAME)}")
    return _BY_NAME[name.lower()]
