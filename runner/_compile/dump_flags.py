"""The target and the flags of a dumped compile, which take XLA's schemas and parser to read."""

import os
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

from google.protobuf import text_format

from .._base.errors import UsageError
from .._input.stablehlo import leaves_layouts_open
from .._platforms.gpu import GPU_PROTO, gpu_named, gpus_needed, specification_of, usual_topology
from .._request.compile import Compile
from .._request.device_options import parse_topology
from .._request.options import AUTO_LAYOUT_FLAG, SPECIFICATION_FLAG, is_incidental
from .._request.request import Topology
from .._request.settings import Settings
from . import option_flags
from .session import Session

_TOPOLOGY = re.compile(r"--xla_gpu_topology_filename=\d+x\d+x\d+")
_NEW_TUNING_FORMAT = "xla_gpu_use_new_autotune_cache_format"


class DumpedFiles(NamedTuple):
    """The paths of a module and of those files beside it that are there."""

    module: str
    contents: Mapping[str, bytes]
    debug_options: str | None
    config: str | None
    gpu: str | None
    is_tuned: bool  # Whether it has autotuning results.

    def text(self, path: str | None) -> str:
        return self.contents[path].decode("utf-8-sig", errors="replace") if path else ""


def settings_of(session: Session, dump: DumpedFiles, on_gpu: bool) -> Settings:
    """Less that machine's dump settings, and the places that it wrote to."""
    config = _read(session, "xla.HloModuleConfigProto", dump, dump.config)
    name = os.path.basename(dump.module).partition("module_")[2].partition(".")[2]
    wanted = _debug_options(session, dump, config)
    if dump.is_tuned and hasattr(wanted, _NEW_TUNING_FORMAT):
        # A dump has the older format, in which XLA would find nothing, without a word.
        setattr(wanted, _NEW_TUNING_FORMAT, False)
    flags, fields, warnings = option_flags.debug_flags(session, name, wanted)
    flags += _renamed_flags(session, dump, wanted.DESCRIPTOR.fields_by_name)
    if config.fdo_profile:
        # XLA schedules by it. As a file that the dump lacks, it must be given or waived.
        flags.append("--xla_gpu_pgle_profile_file_or_directory_path=an FDO profile")
    for warning in warnings:
        session.worker.warn(f"{dump.module}: {warning}")
    if config.HasField("entry_computation_layout") and leaves_layouts_open(config):
        flags.append(f"--{AUTO_LAYOUT_FLAG}=true")
    options: dict[str, Any] = {
        "compiler_options": (*(fields | option_flags.levels(config)).items(),)
    }
    target = None
    if dump.gpu:
        given = _read(session, GPU_PROTO, dump, dump.gpu)
        target = gpu_named(given.device_description_str)
        # Autotuning results hold only for the very versions that the GPU's own file has.
        if target and not dump.is_tuned and _is_the_same(session, given, target):
            options["target"] = target
        else:
            flags.insert(0, f"--{SPECIFICATION_FLAG}={dump.gpu}")
    if ".hlo.pb" in os.path.basename(dump.module):  # Unlike text, a proto lacks these.
        counts = {"num_partitions": config.num_partitions, "num_replicas": config.replica_count}
        options |= {name: count for name, count in counts.items() if count > 1}
    if on_gpu:
        options |= option_flags.device_assignment(config.static_device_assignment)
        options |= _topology(config, target)
        # hlo-opt gives XLA the whole topology in a flag.
        for flag in [each for each in flags if _TOPOLOGY.fullmatch(each)]:
            flags.remove(flag)
            options["topology"] = parse_topology(flag.partition("=")[2])
    return Settings(options, flags)


def _read(session: Session, type_: str, dump: DumpedFiles, path: str | None) -> Any:
    """Another release's dump has fields that this one does not."""
    try:
        return text_format.Parse(
            dump.text(path), session.schemas.new(type_), allow_unknown_field=True
        )
    except text_format.ParseError as error:
        raise UsageError(f"{path}:{error}; copy the dump again") from None


def _debug_options(session: Session, dump: DumpedFiles, config: Any) -> Any:
    """The dump lists those that were not that release's defaults, but for lists made empty."""
    wanted = session.schemas.parse("xla.DebugOptions", session.options.serialize())
    whole, fields = config.debug_options, wanted.DESCRIPTOR.fields_by_name
    changes = _read(session, "xla.DebugOptions", dump, dump.debug_options)
    # In another release's dump a list may be unknown, and not empty. All have command buffers.
    is_this_release = all(whole.HasField(e.name) for e, _ in wanted.ListFields() if e.has_presence)
    # The configuration comes last: it has each list in its true order, and the other file sorts it.
    for source in (changes, whole) if is_this_release or not dump.debug_options else (changes,):
        for field, _ in source.ListFields():
            wanted.ClearField(field.name)
        wanted.MergeFrom(source)
    for name in fields if is_this_release else ["xla_gpu_enable_command_buffer"]:
        if hasattr(several := getattr(whole, name), "extend") and whole.ByteSize() and not several:
            wanted.ClearField(name)
    return wanted


def _renamed_flags(session: Session, dump: DumpedFiles, fields: Container[str]) -> Iterator[str]:
    """XLA keeps an old name as a flag, after its field has got a new one."""
    for name, value in re.findall(r'(?m)^(\w+): "?(.*?)"?\r?$', dump.text(dump.debug_options)):
        if name not in fields and not is_incidental(name):
            with session.options.changed([]):
                is_a_flag = session.options.set(f"--{name}={value}".encode()) == "accepted"
            if is_a_flag:
                yield f"--{name}={value}"
            else:
                left_out = f"{name} is not a flag of this XLA, so it is left out"
                session.worker.warn(f"{dump.debug_options}: {left_out}")


def _topology(config: Any, target: str | None) -> dict[str, Topology]:
    """The dump has the size of a slice, and no more of the topology."""
    devices, in_slice = config.num_partitions * config.replica_count, config.partition_size
    if devices <= 1 or not in_slice:
        return {}
    usual = usual_topology(Compile("gpu", target), 1)
    gpus = usual.gpus if in_slice % usual.gpus == 0 else in_slice
    slices = -(-max(gpus_needed(config), devices) // in_slice)
    return {"topology": Topology(slices, in_slice // gpus, gpus)}


def _is_the_same(session: Session, given: Any, target: str) -> bool:
    """In every figure that our target has. A real GPU's memory and versions seldom are."""
    ours, theirs = specification_of(session, target).gpu_device_info, given.gpu_device_info
    return all(getattr(theirs, e.name) == value for e, value in ours.ListFields())
