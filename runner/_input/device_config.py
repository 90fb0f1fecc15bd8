"""Completes a module's configuration: partitions, replicas, device assignment and layouts."""

import functools
import shlex
from collections.abc import Callable, Set
from typing import TYPE_CHECKING, Any

from .._base.errors import CompileError, UsageError
from .._base.section import Section
from .._hlo import scan, syntax
from .._platforms.context import Context
from .._platforms.cpu import HOST
from .._platforms.platform import Platform
from .._platforms.variants import Variant
from .._request import compiler_options
from .._request.request import Devices
from ..native.status import StatusError
from ..native.xla.module import HloModule
from . import partitioned

if TYPE_CHECKING:
    from .._hlo.model import Computation


def configure(
    context: Context, platform: Platform, module: HloModule, section: Section, infer: bool
) -> None:
    """Apply the user's overrides and, with `infer`, what JAX would tell XLA beside the module."""
    devices, header = context.compile.devices, module.header
    infer = infer and not header.is_scheduled
    model = functools.cache(lambda: context.schemas.model(module.serialize()))
    counts: Set[int] = set()
    shardy = was_partitioned = False
    if infer and (devices.partitioned or scan.may_span_devices(module.as_read)):
        from .._hlo import partitioning

        counts, shardy, was_partitioned = partitioning.of(model())
        was_partitioned = was_partitioned or devices.partitioned
        if was_partitioned and not counts and not header.counts_devices:
            counts = {partitioning.devices_in_groups(model())} - {1}
    # With any of these in the header, XLA's parser forgets the layouts that instructions give.
    has_config = header.counts_devices or header.settles_propagation
    lost_layouts = (
        section.format == "hlo"
        and (has_config or "alias_passthrough_params" in header.attributes)
        and not syntax.states_entry_layout(section)
    )
    overridden = devices != Devices() or context.compile.compiler_options
    placed = context.compile.target == HOST or (platform.maker and header.counts_devices)
    if not (overridden or placed or was_partitioned or counts or shardy or lost_layouts):
        return

    config = context.schemas.parse("xla.HloModuleConfigProto", module.config())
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
    if header.has_shardy_meshes and hasattr(config.debug_options, "xla_enable_hlo_sharding_v3"):
        # XLA would do the same, with a warning that calls every module from JAX stale.
        config.debug_options.xla_enable_hlo_sharding_v3 = False
    if counts and (shardy or not stated) and not header.settles_propagation:
        _allow_propagation(config, model().entry, shardy)
    if was_partitioned:
        partitioned.skip_the_partitioner(config, section, devices)
    compiler_options.set_levels(config, context.compile.compiler_options)
    if devices.assignment:
        _assign_devices(config, devices.assignment, section)
    if lost_layouts:
        config.entry_computation_layout.CopyFrom(model().entry.proto.program_shape)
    if devices.entry_layout:
        if header.is_scheduled:
            raise UsageError(
                f"{section.locate()}: the module is scheduled, so its layouts are final; "
                "drop --entry_computation_layout"
            )
        config.entry_computation_layout.CopyFrom(
            _layout(context, devices.entry_layout, model().entry, section)
        )
    platform.place(context, config, section.locate())
    module.set_config(config.SerializeToString())


def review_result_layout(
    module: HloModule, section: Section, devices: Devices, warn: Callable[[str], None]
) -> None:
    """JAX's HLO text gives a result the layout that its last instruction has. Its compile does not.

    A dump or a capture has the layouts that the compile was given, and is known by its first line.
    """
    header = module.header
    settled = header.settles_propagation or header.is_scheduled or devices.entry_layout
    is_lowered = header.is_from_jax and section.format == "hlo"
    if not is_lowered or settled or section.data.startswith(b"// Compile with:"):
        return
    from .._hlo.shapes import parse_shape

    parameters, arrow, result = header.attributes.get("entry_computation_layout", "").partition(
        "->"
    )
    if arrow and (usual := parse_shape(result).row_major()) != parse_shape(result):
        remedy = f"--entry_computation_layout={shlex.quote(f'{parameters[1:]}->{usual}')}"
        warn(
            f"{section.locate()}: its result is not row-major, as JAX's compile would make it "
            "unless the program asks otherwise, so a copy may be missing; give the StableHLO of "
            f"lowered.as_text(), or pass {remedy if len(remedy) < 300 else remedy.split('=')[0]}"
        )


def pretend(context: Context, module: HloModule, variant: Variant) -> None:
    """Configure a module so that the compiler builds the variant's passes."""
    config = context.schemas.parse("xla.HloModuleConfigProto", module.config())
    config.num_partitions = max(config.num_partitions, variant.partitions)
    config.use_spmd_partitioning = config.num_partitions > 1
    config.use_shardy_partitioner = variant.shardy
    config.alias_passthrough_params |= variant.alias_passthrough_params
    config.ClearField("static_device_assignment")
    module.set_config(config.SerializeToString())


def _partitions(stated: int, counts: Set[int], section: Section) -> int:
    # Compiled for one device, a sharded program has no collectives, and XLA raises no error.
    if stated > 1 or not counts:
        return stated
    if len(counts) > 1:
        raise CompileError(
            f"{section.locate()}: its shardings are for {' and '.join(map(str, sorted(counts)))} "
            "devices, so the number of partitions is unclear; pass --num_partitions"
        )
    return max(counts)


def _allow_propagation(config: Any, entry: "Computation", shardy: bool) -> None:
    """As JAX does, let the partitioner choose the shardings that the program leaves open."""
    open_parameters = [not each.sharding for each in entry.parameters()]
    config.allow_spmd_sharding_propagation_to_parameters[:] = open_parameters or [False]
    # Shardy keeps a result's own sharding whatever this says.
    config.allow_spmd_sharding_propagation_to_output[:] = [shardy or not entry.root.sharding]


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


def _layout(context: Context, text: str, entry: "Computation", section: Section) -> Any:
    """The ProgramShapeProto of --entry_computation_layout, which XLA's parser reads for us."""
    from .._hlo.shapes import shape_of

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
    given, actual = layout, entry.proto.program_shape
    if len(given.parameters) != len(actual.parameters):
        raise UsageError(
            f"{section.locate()}: --entry_computation_layout has {len(given.parameters)} "
            f"parameters, but the entry computation has {len(actual.parameters)}; give one for each"
        )
    names = [*(f"parameter {i}" for i in range(len(given.parameters))), "the result"]
    pairs = zip([*given.parameters, given.result], [*actual.parameters, actual.result], strict=True)
    for name, pair in zip(names, pairs, strict=True):
        ours, theirs = (shape_of(each).without_layouts() for each in pair)
        if ours != theirs:
            raise UsageError(
                f"{section.locate()}: --entry_computation_layout gives {name} as {ours}, "
                f"but it is {theirs}; change only the layouts"
            )
    return layout
