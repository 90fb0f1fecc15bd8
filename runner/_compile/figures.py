"""Measures a compiled module: what it holds, the memory that it needs, and its kernels."""

import contextlib
import math
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, cast

from .._platforms.platform import Platform
from .._request import budget
from ..native.backends.cuda import CudaCompiler
from ..native.xla import cost
from ..native.xla.messages import element_type
from ..native.xla.module import Module
from . import machine_code, thunk_kinds
from .session import Session


def feature_of(key: str, platform: Platform) -> str:
    """The feature of the library that measures this figure."""
    if key == "spill_bytes" and platform.compiler == "cuda":
        return "spills"
    if key in (*budget.KERNEL_KEYS, *budget.GPU_KEYS):
        return "kernels"
    return "flops" if key in ("flops", "bytes_accessed") else "stats"


def of_module(session: Session, module: Module) -> dict[str, int]:
    """The figures that the HLO itself shows."""
    proto = session.schemas.parse("xla.HloModuleProto", module.serialize())
    everything = [each for computation in proto.computations for each in computation.instructions]
    fusions = [each for each in everything if each.opcode == "fusion"]
    fused = {called for each in fusions for called in each.called_computation_ids}
    unfused = [i for each in proto.computations if each.id not in fused for i in each.instructions]
    stats = {
        "instructions": len(unfused),
        "fusions": sum(each.opcode == "fusion" for each in unfused),
        "copies": sum(each.opcode in ("copy", "copy-start") for each in everything),
    }
    for name in budget.COLLECTIVES:
        # One that async-start wraps is an ordinary instruction in a computation of its own.
        found = [each for each in everything if each.opcode in (name, f"{name}-start")]
        stats[f"{name.replace('-', '_')}_count"] = len(found)
        stats[f"{name.replace('-', '_')}_bytes"] = sum(_bytes(_result(each)) for each in found)
    return stats


def of_compile(
    session: Session,
    module: Module,
    wanted: Collection[str],
    visit: Callable[[Any], None] | None = None,
) -> dict[str, int]:
    """Run the backend on an optimized module, as far as the wanted figures need.

    With `visit` it runs to the end, and `visit` sees the executable's proto if that can be had.
    A figure that this release cannot measure is left out, with a warning.
    """
    compiler = session.compiler
    stats: dict[str, int] = {}
    features = dict.fromkeys(feature_of(key, session.platform) for key in wanted)
    usable = [each for each in features if session.can(each)]

    def measure(assignment: bytes) -> None:
        stats.update(of_module(session, module))
        stats.update(of_buffers(session.schemas.parse("xla.BufferAssignmentProto", assignment)))
        if "flops" in usable:
            stats["flops"], stats["bytes_accessed"] = cost.flops_and_bytes(compiler, module)

    if not {"kernels", "spills"} & set(usable):
        compiler.visit_buffers(module, measure, finish=bool(visit))
        return stats
    no_ptxas = contextlib.nullcontext(list[bytes]())
    ptxas = cast(CudaCompiler, compiler).recording_ptxas() if "spills" in usable else no_ptxas
    with compiler.watching_buffers(module, measure), ptxas as messages:
        serialized = compiler.executable(module)
    name = session.platform.executable_proto
    executable = session.schemas.parse(name, compiler.executable_proto(serialized))
    if visit:
        visit(executable)
    launches, unknown = thunk_kinds.launches(value for _, value in fields(executable))
    if unknown:
        session.worker.warn(
            f"hlo-lit does not know whether a {unknown[0]} holds a kernel, so the figures of "
            "kernels are unknown; upgrade hlo-lit"
        )
        return stats
    stats["kernels"] = len(launches)
    if session.platform.maker:
        used = _resources(launches, executable.binary)
        stats.update({key: max(getattr(each, key) for each in used) for key in budget.GPU_KEYS})
        spills = re.findall(rb"(\d+) bytes spill stores", b"\n".join(messages))
        stats["spill_bytes"] = max([stats["spill_bytes"], *map(int, spills)])
        if feature_of("spill_bytes", session.platform) not in usable or (
            any(each.has_stack for each in used) and _may_hide_spills(session, bool(messages))
        ):
            del stats["spill_bytes"]
    return stats


def _may_hide_spills(session: Session, ptxas_ran: bool) -> bool:
    """Only a warning from ptxas tells spills from the rest of a kernel's stack."""
    flags = ("xla_gpu_kernel_cache_file", "xla_gpu_ptx_compiler_extra_flags")
    causes = [f"--{each} is set" for each in flags if session.options.get(each)]
    causes += [] if ptxas_ran else ["ptxas did not run"]
    for cause in causes[:1]:
        session.worker.warn(f"spill_bytes is unknown: a kernel may spill unreported, as {cause}")
    return bool(causes)


def of_buffers(assignment: Any) -> dict[str, int]:
    """As in JAX's memory_analysis(): a donated argument counts in three of the four."""
    stats = dict.fromkeys(("temp_bytes", "argument_bytes", "output_bytes", "alias_bytes"), 0)
    for each in assignment.buffer_allocations:
        argument, output = each.is_entry_computation_parameter, each.maybe_live_out
        stats["argument_bytes"] += each.size * argument
        stats["output_bytes"] += each.size * output
        stats["alias_bytes"] += each.size * (argument and output)
        if not (argument or output or each.is_constant or each.is_thread_local):
            stats["temp_bytes"] += each.size
    return stats


def _resources(launches: list[Any], common_binary: bytes) -> list[machine_code.Resources]:
    used = [machine_code.Resources(0, 0)]
    for launch in launches:
        parts = list(fields(launch))
        sizes = (value for field, value in parts if field in ("shmem_bytes", "shared_memory_bytes"))
        dynamic = max(sizes, default=0)
        binaries = [each for _, each in parts if isinstance(each, bytes) and each[:4] == b"\x7fELF"]
        if "in_process_symbol" in dict(parts) or launch.DESCRIPTOR.file.package == "xla.cpu":
            # Neither XLA's ready-made kernels, such as top-k's, nor the host's have a GPU binary.
            used.append(machine_code.Resources(0, dynamic))
            continue
        # Older releases keep the kernels together, in one binary for the executable.
        name = None if binaries else dict(parts).get("kernel_name")
        for binary in binaries or [common_binary]:
            static = machine_code.resources(binary, name)
            used.append(static._replace(shared_bytes=static.shared_bytes + dynamic))
    return used


def fields(message: Any) -> Iterator[tuple[str, Any]]:
    """The name and value of every field that is set, at any depth below the thunks."""
    for field, value in message.ListFields():
        is_map = field.message_type and field.message_type.GetOptions().map_entry
        if is_map or field.name.startswith(("hlo_module", "buffer_a")):
            continue
        several = hasattr(value, "extend")
        for each in value if several else [value]:
            yield field.name, each
            if field.message_type:
                yield from fields(each)


def _result(collective: Any) -> Any:
    """These two starts return their operands first, and then the result."""
    if collective.opcode in ("all-gather-start", "collective-permute-start"):
        return collective.shape.tuple_shapes[1]
    return collective.shape


def _bytes(shape: Any) -> int:
    kind = element_type(shape)
    if kind == "tuple":
        return sum(map(_bytes, shape.tuple_shapes))
    width = re.search(r"\d+", kind)
    bits = int(width[0]) if width else 8 * (kind == "pred")
    return -(-bits * int(math.prod(shape.dimensions)) // 8)
