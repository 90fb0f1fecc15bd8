"""Modules that have been through the SPMD partitioner, as most dumps from production have."""

from typing import Any

from .._base.errors import CompileError
from .._base.section import Section
from .._request.request import Devices

PARTITIONERS = ("sharding-propagation", "shardy-xla", "spmd-partitioning")


def skip_the_partitioner(config: Any, section: Section, devices: Devices) -> None:
    """Turning SPMD off, as XLA's runner does, would also turn off later passes on collectives."""
    if devices.partitioned and config.num_partitions == 1 and not devices.num_partitions:
        raise CompileError(
            f"{section.locate()}: nothing in it says how many devices it was partitioned for; "
            "pass --num_partitions"
        )
    options = config.debug_options
    if options.xla_enable_hlo_passes_only:
        kept = [each for each in options.xla_enable_hlo_passes_only if each not in PARTITIONERS]
        # XLA refuses to have both lists, and takes an empty one to enable all.
        options.xla_enable_hlo_passes_only[:] = kept or ["none"]
    else:
        options.xla_disable_hlo_passes.extend(PARTITIONERS)


def was_skipped(config: Any) -> bool:
    return set(config.debug_options.xla_disable_hlo_passes) >= set(PARTITIONERS)
