"""The named CPUs and GPUs that a module can be compiled for."""

import functools
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from . import _host
from ._errors import UsageError

HOST = "host"
DEFAULT_CPU = "neon" if _host.MACHINE == "aarch64" else "avx2"
DEFAULT_GPU = "a100_pcie_80"
DEFAULT_AMD_GPU = "mi300"

CPU_TRIPLE = (
    "arm64-apple-darwin" if sys.platform == "darwin" else f"{_host.MACHINE}-unknown-linux-gnu"
)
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


# Each level has the features of those above it. The names but for sse2, and their LLVM CPUs,
# are those of --xla_cpu_max_isa. XLA searches the feature string itself, so it is spelled out.
_X86_LEVELS = _cpu_levels(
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
_ARM_LEVELS = _cpu_levels(
    ("neon", "neoverse-n1", "crc dotprod fp-armv8 fullfp16 lse neon"),
    ("sve", "neoverse-v1", "bf16 i8mm sve"),
    ("sve2", "neoverse-v2", "sve2"),
)
# A jaxlib wheel has the code generator of its own machine alone.
CPU_TARGETS = _ARM_LEVELS if _host.MACHINE == "aarch64" else _X86_LEVELS


def refuse_foreign_cpu(name: str) -> None:
    for machine, levels in (("x86_64", _X86_LEVELS), ("aarch64", _ARM_LEVELS)):
        if name in levels and levels is not CPU_TARGETS:
            raise UsageError(
                f"--target={name} needs an {machine} host, since jaxlib generates code only for "
                f"its own kind of machine; use one of {', '.join(CPU_TARGETS)}, or give the test "
                f"'REQUIRES: {machine}'"
            )


def cpu_descriptions() -> dict[str, str]:
    named = {name: f"{each.llvm_cpu}, {CPU_CORES} cores" for name, each in CPU_TARGETS.items()}
    return {**named, HOST: "this machine's CPU and cores"}


def capped_cpu(name: str, max_isa: str) -> CpuTarget | None:
    """The named level, lowered to --xla_cpu_max_isa. None for the host, which XLA caps itself."""
    levels = list(CPU_TARGETS)
    # Of a name that it does not know, XLA only logs a warning. It does not know sse2.
    known = [each for each in levels if each != "sse2"]
    if max_isa and max_isa.lower() not in known:
        family = "Arm" if CPU_TARGETS is _ARM_LEVELS else "x86"
        raise UsageError(
            f"--xla_cpu_max_isa={max_isa} is not an {family} level; "
            f"use one of {', '.join(known).upper()}"
        )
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
