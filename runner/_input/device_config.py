"""Completes a module's configuration: partitions, replicas, device assignment and layouts."""

import math
import re
import shlex
from collections.abc import Callable
from typing import Any

from .._base.errors import CompileError, UsageError
from .._base.section import Section
from .._platforms.context import Context
from .._platforms.cpu import HOST
from .._platforms.platform import Platform
from .._request import compiler_options
from .._request.setup import Devices
from ..native.status import StatusError
from ..native.xla.messages import shape_text
from ..native.xla.module import HloModule
from . import partitioned

_TILED = re.compile(rb"\{devices=\[(\d{1,18}(?:,\d{1,18}){0,99})\]")
_SEVERAL = re.compile(rb"num_partitions=|replica_count=")
_RESULT = re.compile(rb"entry_computation_layout=\{(\(.*?\)->)(.*?)\}(?:, \w+=|$)")
_LAYOUT = re.compile(r"(?<=\]\{)[\d,]+")
_MESH = re.compile(rb"(?:mesh<|sharding=\{+mesh)\[([^][]*+)\]")
# With any of these in the header, XLA's parser forgets the layouts that instructions give.
_DROPS_LAYOUTS = re.compile(rb"num_partitions=|replica_count=|allow_spmd_|alias_passthrough")


def configure(
    context: Context, platform: Platform, module: HloModule, section: Section, infer: bool
) -> None:
    """Apply the user's overrides and, with `infer`, what JAX would tell XLA beside the module."""
    devices, text = context.setup.devices, module.as_read
    header = text.partition(b"\n")[0]
    scheduled = b", is_scheduled=true" in header
    infer = infer and not scheduled
    counts = _sharded_over(text) if infer else set()
    was_partitioned = infer and (devices.partitioned or partitioned.seems_so(text, bool(counts)))
    if was_partitioned:
        counts = counts or partitioned.devices_in_groups(text)
    # From 0.12, JAX's compile writes Shardy's shardings as HLO's own, with named axes.
    shardy = infer and (b"xla.sdy." in text or bool(_MESH.search(text)))
    lost_layouts = (
        section.format == "hlo"
        and _DROPS_LAYOUTS.search(header)
        and not re.search(rb"(?m)^[^/\n]*entry_computation_layout\s*=", section.data)
    )
    overridden = devices != Devices() or context.setup.compiler_options
    placed = context.setup.target == HOST or (platform.maker and _SEVERAL.search(header))
    if not (overridden or placed or was_partitioned or counts or shardy or lost_layouts):
        return

    config = context.schemas.parse("xla.HloModuleConfigProto", module.config())
    proto = context.schemas.parse("xla.HloModuleProto", module.serialize())
    (entry,) = (each for each in proto.computations if each.id == proto.entry_computation_id)
    stated = config.num_partitions > 1
    config.replica_count = devices.num_replicas or config.replica_count
    config.num_partitions = devices.num_partitions or _partitions(
        config.num_partitions, counts, section
    )
    if config.num_partitions > 1 and counts and config.num_partitions not in counts:
        raise CompileError(
            f"{section.locate()}: its shardings are for {max(counts)} devices, but num_partitions "
            f"is {config.num_partitions}; make them agree"
        )
    config.use_spmd_partitioning = config.num_partitions > 1
    config.use_shardy_partitioner = shardy
    if b"xla.sdy.meshes" in header and hasattr(config.debug_options, "xla_enable_hlo_sharding_v3"):
        # XLA would do the same, with a warning that calls every module from JAX stale.
        config.debug_options.xla_enable_hlo_sharding_v3 = False
    if counts and (shardy or not stated) and b"allow_spmd_" not in header:
        _allow_propagation(config, entry, shardy)
    if was_partitioned:
        partitioned.skip_the_partitioner(config, section, devices)
    compiler_options.set_levels(config, context.setup.compiler_options)
    if devices.assignment:
        _assign_devices(config, devices.assignment, section)
    if lost_layouts:
        config.entry_computation_layout.CopyFrom(entry.program_shape)
    if devices.entry_layout:
        if scheduled:
            raise UsageError(
                f"{section.locate()}: the module is scheduled, so its layouts are final; "
                "drop --entry_computation_layout"
            )
        config.entry_computation_layout.CopyFrom(
            _layout(context, devices.entry_layout, entry, section)
        )
    platform.place(context, config, section.locate())
    module.set_config(config.SerializeToString())


def review_result_layout(
    module: HloModule, section: Section, devices: Devices, warn: Callable[[str], None]
) -> None:
    """JAX's HLO text gives a result the layout that its last instruction has. Its compile does not.

    A dump or a capture has the layouts that the compile was given, and is known by its first line.
    """
    header = module.as_read.partition(b"\n")[0]
    is_lowered = module.name.startswith(("jit_", "pmap_")) and section.format == "hlo"
    settled = re.search(rb"allow_spmd_|is_scheduled=true", header) or devices.entry_layout
    if not is_lowered or settled or section.data.startswith(b"// Compile with:"):
        return
    if not (found := _RESULT.search(header)):
        return
    parameters, result = (each.decode() for each in found.groups())
    usual = _LAYOUT.sub(lambda at: ",".join(map(str, range(at[0].count(","), -1, -1))), result)
    if usual != result:
        remedy = f"--entry_computation_layout={shlex.quote(parameters + usual)}"
        warn(
            f"{section.locate()}: its result is not row-major, as JAX's compile would make it "
            "unless the program asks otherwise, so a copy may be missing; give the StableHLO of "
            f"lowered.as_text(), or pass {remedy if len(remedy) < 300 else remedy.split('=')[0]}"
        )


def pretend(context: Context, module: HloModule, several: bool, shardy: bool) -> None:
    """Configure a module so that the compiler builds its partitioning passes."""
    config = context.schemas.parse("xla.HloModuleConfigProto", module.config())
    config.num_partitions = max(config.num_partitions, 1 + several)
    config.use_spmd_partitioning = config.num_partitions > 1
    config.use_shardy_partitioner = shardy
    config.ClearField("static_device_assignment")
    module.set_config(config.SerializeToString())


def _sharded_over(text: bytes) -> set[int]:
    """The numbers of devices, above one, that the module's shardings and meshes span."""
    tilings = (each.split(b",") for each in set(_TILED.findall(text)))
    meshes = (re.findall(rb"=(\d{1,18})", each) for each in set(_MESH.findall(text)))
    return {math.prod(map(int, sizes)) for sizes in (*tilings, *meshes)} - {1}


def _partitions(stated: int, counts: set[int], section: Section) -> int:
    # Compiled for one device, a sharded program has no collectives, and XLA raises no error.
    if stated > 1 or not counts:
        return stated
    if len(counts) > 1:
        raise CompileError(
            f"{section.locate()}: its shardings are for {' and '.join(map(str, sorted(counts)))} "
            "devices, so the number of partitions is unclear; pass --num_partitions"
        )
    return max(counts)


def _allow_propagation(config: Any, entry: Any, shardy: bool) -> None:
    """As JAX does, let the partitioner choose the shardings that the program leaves open."""
    parameters = [each for each in entry.instructions if each.opcode == "parameter"]
    parameters.sort(key=lambda each: each.parameter_number)
    (root,) = (each for each in entry.instructions if each.id == entry.root_id)
    open_parameters = [not each.HasField("sharding") for each in parameters]
    config.allow_spmd_sharding_propagation_to_parameters[:] = open_parameters or [False]
    # Shardy keeps a result's own sharding whatever this says.
    config.allow_spmd_sharding_propagation_to_output[:] = [shardy or not root.HasField("sharding")]


def _assign_devices(config: Any, rows: tuple[tuple[int, ...], ...], section: Section) -> None:
    replicas, computations = len(rows), len(rows[0])
    if (replicas, computations) != (config.replica_count, config.num_partitions):
        raise UsageError(
            f"{section.locate()}: the device assignment is {replicas} replicas x {computations} "
            f"computations, but the module has {config.replica_count} x {config.num_partitions}; "
            "change it, or pass --num_replicas and --num_partitions"
        )
    # A proto may bring one of its own.
    config.ClearField("static_device_assignment")
    assignment = config.static_device_assignment
    assignment.replica_count, assignment.computation_count = replicas, computations
    for column in zip(*rows, strict=True):
        assignment.computation_devices.add(replica_device_ids=column)


def _layout(context: Context, text: str, entry: Any, section: Section) -> Any:
    """The ProgramShapeProto of --entry_computation_layout, which XLA's parser reads for us."""
    braced = text if text.lstrip().startswith("{") else f"{{{text}}}"
    carrier = f"HloModule m, entry_computation_layout={braced}\nENTRY e {{ c = f32[] constant(0) }}"
    try:
        parsed = HloModule.parse(context.library, context.options, carrier.encode(errors="replace"))
    except StatusError:
        raise UsageError(
            f"--entry_computation_layout={text} cannot be read; write it as in a module's header: "
            "(f32[2,3]{0,1}, f32[3]{0})->f32[2,3]{1,0}"
        ) from None
    layout = context.schemas.parse(
        "xla.HloModuleConfigProto", parsed.config()
    ).entry_computation_layout
    given, actual = layout, entry.program_shape
    if len(given.parameters) != len(actual.parameters):
        raise UsageError(
            f"{section.locate()}: --entry_computation_layout has {len(given.parameters)} "
            f"parameters, but the entry computation has {len(actual.parameters)}; give one for each"
        )
    names = [*(f"parameter {i}" for i in range(len(given.parameters))), "the result"]
    pairs = zip([*given.parameters, given.result], [*actual.parameters, actual.result], strict=True)
    for name, (ours, theirs) in zip(names, pairs, strict=True):
        if shape_text(ours) != shape_text(theirs):
            raise UsageError(
                f"{section.locate()}: --entry_computation_layout gives {name} as "
                f"{shape_text(ours)}, but it is {shape_text(theirs)}; change only the layouts"
            )
    return layout
