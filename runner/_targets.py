"""The named CPUs and GPUs that a module can be compiled for."""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

from ._errors import UsageError

HOST = "host"
DEFAULT_CPU = "avx2"
DEFAULT_GPU = "a100_pcie_80"
DEFAULT_AMD_GPU = "mi300"

CPU_TRIPLE = "x86_64-unknown-linux-gnu"
CPU_CORES = 8


class CpuTarget(NamedTuple):
    llvm_cpu: str
    features: str


def _cpu_levels(*levels: tuple[str, str, str]) -> dict[str, CpuTarget]:
    targets, features = {}, list[str]()
    for name, llvm_cpu, added in levels:
        features += added.split()
        targets[name] = CpuTarget(llvm_cpu, ",".join(f"+{each}" for each in features))
    return targets


# Each level has the features of those above it. The names from sse4_2 on, and their LLVM CPUs,
# are those of --xla_cpu_max_isa. XLA searches the feature string itself, so it is spelled out.
CPU_TARGETS = _cpu_levels(
    ("sse2", "x86-64", "64bit cmov cx8 fxsr mmx sse sse2"),
    ("sse4_2", "nehalem", "crc32 cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3"),
    ("avx", "sandybridge", "avx pclmul xsave xsaveopt"),
    ("avx2", "haswell", "avx2 bmi bmi2 f16c fma fsgsbase lzcnt movbe rdrnd"),
    ("avx512", "skylake-avx512", "adx avx512bw avx512cd avx512dq avx512f avx512vl"),
    ("avx512_vnni", "cascadelake", "avx512vnni"),
    ("avx512_bf16", "cooperlake", "avx512bf16"),
    ("amx", "sapphirerapids", "amx-bf16 amx-int8 amx-tile avx512fp16 avxvnni"),
    ("amx_fp16", "graniterapids", "amx-fp16"),
)


def cpu_descriptions() -> dict[str, str]:
    named = {name: f"{each.llvm_cpu}, {CPU_CORES} cores" for name, each in CPU_TARGETS.items()}
    return {**named, HOST: "this machine's CPU and cores"}


def capped_cpu(name: str, max_isa: str) -> CpuTarget | None:
    """The named level, lowered to --xla_cpu_max_isa. None for the host, which XLA caps itself."""
    levels = list(CPU_TARGETS)
    # Of a name that it does not know, XLA only logs a warning. It does not know sse2.
    if max_isa and max_isa.lower() not in levels[1:]:
        known = ", ".join(levels[1:]).upper()
        raise UsageError(f"--xla_cpu_max_isa={max_isa} is not an x86 level; use one of {known}")
    if name == HOST:
        return None
    return CPU_TARGETS[min(name, max_isa.lower() or name, key=levels.index)]


@functools.cache
def gpu_figures() -> dict[str, dict[str, Any]]:
    """Each GPU's GpuTargetConfigProto as JSON, written by scripts/generate_gpu_targets.py."""
    return dict(
        json.loads((Path(__file__).parent / "data/gpu_targets.json").read_bytes())["targets"]
    )


def compute_capability(target: str) -> tuple[int, int] | None:
    """None unless this names an NVIDIA GPU."""
    device = gpu_figures().get(target, {}).get("gpu_device_info", {})
    capability = device.get("cuda_compute_capability")
    return (capability["major"], capability.get("minor", 0)) if capability else None


def nvidia_descriptions() -> dict[str, str]:
    return {
        name: f"{figures['device_description_str']}, sm_{capability[0]}{capability[1]}"
        for name, figures in gpu_figures().items()
        if (capability := compute_capability(name))
    }


def amd_descriptions() -> dict[str, str]:
    return {
        name: f"{figures['device_description_str']}, {chip['gcn_arch_name'].partition(':')[0]}"
        for name, figures in gpu_figures().items()
        if (chip := figures["gpu_device_info"].get("rocm_compute_capability"))
    }
