"""The CPU compiler in jaxlib, and the named CPUs that it can compile for."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._base import host
from .._base.errors import UsageError
from .._request import budget
from ..native.backends.cpu import CpuCompiler
from ..native.xla.compiler import StageHook
from .context import Context
from .platform import COMMON_STAGES, NOTHING_TO_LAUNCH, Platform, register
from .variants import ON_CPUS

HOST = "host"
DEFAULT_CPU = "neon" if host.MACHINE == "aarch64" else "avx2"

CPU_TRIPLE = (
    "arm64-apple-darwin" if sys.platform == "darwin" else f"{host.MACHINE}-unknown-linux-gnu"
)
CPU_CORES = 8
_MOST_THREADS = 256  # kMaxIntraOpThreads in cpu_client.cc.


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
CPU_TARGETS = _ARM_LEVELS if host.MACHINE == "aarch64" else _X86_LEVELS


class Cpu(Platform):
    name = feature = "cpu"
    title = "CPU"
    compiler = "cpu"
    stages: tuple[str, ...] = ("asm", *COMMON_STAGES, "thunks")
    code_stage = "asm"
    figures = budget.ON_CPUS
    default_target = DEFAULT_CPU
    self_test_target = "neon" if host.MACHINE == "aarch64" else "sse4_2"
    executable_proto = "xla.cpu.CompilationResultProto"
    variants = ON_CPUS

    def targets(self) -> dict[str, str]:
        named = {name: f"{each.llvm_cpu}, {CPU_CORES} cores" for name, each in CPU_TARGETS.items()}
        return {**named, HOST: "this machine's CPU and cores"}

    def explain_unknown(self, target: str) -> None:
        for machine, levels in (("x86_64", _X86_LEVELS), ("aarch64", _ARM_LEVELS)):
            if target in levels and levels is not CPU_TARGETS:
                raise UsageError(
                    f"--target={target} needs an {machine} host, since jaxlib generates code only "
                    f"for its own kind of machine; use one of {', '.join(CPU_TARGETS)}, or give "
                    f"the test 'REQUIRES: {machine}'"
                )

    def level(self, context: Context, target: str | None) -> CpuTarget | None:
        """The target, lowered to --xla_cpu_max_isa. None for the host, which XLA caps itself."""
        name, max_isa = target or DEFAULT_CPU, context.options.get("xla_cpu_max_isa")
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

    def start(self, context: Context, target: str | None) -> CpuCompiler:
        compiler = CpuCompiler(context.library, context.options)
        if level := self.level(context, target):
            compiler.pretend_host(CPU_TRIPLE, *level, CPU_CORES)
        return compiler

    def own_stage(self, stage: str, context: Context, compiler: CpuCompiler) -> StageHook:
        def thunks(executable: bytes) -> bytes:
            proto = context.schemas.parse(self.executable_proto, executable)
            return "".join(_thunks(proto.thunk_sequence)).encode() or NOTHING_TO_LAUNCH

        return compiler.assembly() if stage == "asm" else StageHook({}, thunks, saving="code")

    def place(self, context: Context, config: Any, where: str) -> None:
        """JAX's client has a thread for each core, and at least one for each device."""
        if context.compile.target == HOST:
            devices = int(context.options.get("xla_force_host_platform_device_count") or 1)
            used = config.num_partitions * config.replica_count
            threads = max(context.compile.host_cores, devices, used)
            config.intra_op_parallelism_threads = min(threads, _MOST_THREADS)

    def in_steady_order(self, context: Context, executable: bytes) -> bytes:
        """XLA lists object files as their threads finish."""
        proto = context.schemas.parse(self.executable_proto, executable)
        proto.object_files.sort(key=lambda each: (each.name, each.contents))
        proto.compiled_symbols.sort(key=lambda each: each.name)
        return bytes(proto.SerializeToString(deterministic=True))


CPU = register(Cpu())


def _thunks(sequence: Any, indent: str = "") -> Iterator[str]:
    """XLA has no printer for CPU thunks, so this one follows the layout of the GPU's."""
    for index, thunk in enumerate(sequence.thunks):
        yield f"{indent}{index:03}: {thunk.kind} [{thunk.info.op_name}]\n"
        details = getattr(thunk, thunk.WhichOneof("impl") or "info")
        for field, value in details.ListFields():
            if field.message_type and field.message_type.name == "ThunkSequenceProto":
                for nested in [value] if hasattr(value, "thunks") else value:
                    yield f"{indent}  {field.name}:\n"
                    yield from _thunks(nested, indent + "    ")
