"""Modules that have been through the SPMD partitioner, as most dumps from production have."""

import math
import re
from typing import Any

from .._base.errors import CompileError
from .._base.section import Section
from .._request.setup import Devices

PARTITIONERS = ("sharding-propagation", "shardy-xla", "spmd-partitioning")

_RENAMED = re.compile(rb"\nENTRY \S*_spmd(?:\.\d+)? ")
_PER_DEVICE = (b" partition-id()", b"use_global_device_ids=true")
# Before the partitioner, only a shard_map holds code for one device.
_UNPARTITIONED = (b"manual", b'"Sharding"', b'"SPMDFullToShardShape"', b'"xla.sdy.')
_IOTA_GROUPS = re.compile(rb"replica_groups=\[(\d{1,9}),(\d{1,9})\]")
_LISTED_GROUPS = re.compile(rb"(?:replica_groups|source_target_pairs)=\{([\d,{}]*)\}")


def seems_so(text: bytes, is_sharded: bool) -> bool:
    """The partitioner renames the entry, and leaves shardings beside the shapes of one device."""
    has_traces = _RENAMED.search(text) or (is_sharded and any(e in text for e in _PER_DEVICE))
    return bool(has_traces) and not any(each in text for each in _UNPARTITIONED)


def devices_in_groups(text: bytes) -> set[int]:
    """The number of devices that the collectives name, unless the header has the numbers."""
    if re.search(rb"num_partitions=|replica_count=", text.partition(b"\n")[0]):
        return set()
    sizes = [math.prod(map(int, each)) for each in set(_IOTA_GROUPS.findall(text))]
    listed = b",".join(set(_LISTED_GROUPS.findall(text)))
    sizes += (1 + int(each) for each in set(re.findall(rb"\d{1,9}", listed)))
    return {max(sizes, default=1)} - {1}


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
