"""The target and the flags of a dumped compile, from the files beside its module."""

import re
from pathlib import Path
from typing import Any

from google.protobuf import json_format, text_format

from .._base.errors import UsageError
from .._base.files import read_text
from .._input import dump_folder
from .._input.stablehlo import leaves_layouts_open
from .._platforms import cpu
from .._platforms.gpu import gpu_figures, gpu_named, gpus_needed, usual_topology
from .._request import compiler_options
from .._request.options import AUTO_LAYOUT_FLAG, SPECIFICATION_FLAG
from .._request.setup import Setup, Topology
from . import option_flags
from .session import Session

_GPU = "stream_executor.GpuTargetConfigProto"
_SETTINGS = (dump_folder.SPECIFICATION, "config.pbtxt", "debug_options")


def flags_of(session: Session, module: Path) -> list[str]:
    """Less that machine's paths and dump settings."""
    files = dump_folder.companions(module)
    for setting in _SETTINGS:
        if setting not in files and (compressed := files.get(f"{setting}.gz")):
            raise UsageError(
                f"{compressed} has settings of this compile, but is compressed; gunzip the "
                "files beside the module"
            )
    config = _read(session, "xla.HloModuleConfigProto", files.get("config.pbtxt"))
    flags, options, warnings = option_flags.debug_flags(
        session, dump_folder.name_of(module), _debug_options(session, files, config)
    )
    warnings += ["its FDO profile is left out, so results may differ"] * bool(config.fdo_profile)
    for warning in warnings:
        session.worker.warn(f"{module}: {warning}")
    options |= option_flags.levels(config)
    if config.HasField("entry_computation_layout") and leaves_layouts_open(config):
        flags.append(f"--{AUTO_LAYOUT_FLAG}=true")
    return [
        *_machine(session, module, files, config),
        *flags,
        *compiler_options.as_argument(options),
    ]


def _read(session: Session, type_: str, path: Path | None) -> Any:
    """Another release's dump has fields that this one does not."""
    text = read_text(str(path), "the dump") if path else ""
    try:
        return text_format.Parse(text, session.schemas.new(type_), allow_unknown_field=True)
    except text_format.ParseError as error:
        raise UsageError(f"{path}:{error}; copy the dump again, or remove this file") from None


def _debug_options(session: Session, files: dict[str, Path], config: Any) -> Any:
    """The dump lists those that were not that release's defaults, but for lists made empty."""
    wanted = session.schemas.parse("xla.DebugOptions", session.options.serialize())
    whole, fields = config.debug_options, wanted.DESCRIPTOR.fields_by_name
    if path := files.get("debug_options"):
        named = re.findall(r"(?m)^(\w+):", read_text(str(path), "the dump"))
        for name in sorted({*named} - {*fields}):
            session.worker.warn(f"{path}: {name} is not a flag of this XLA, so it is left out")
        for field, _ in (changes := _read(session, "xla.DebugOptions", path)).ListFields():
            wanted.ClearField(field.name)
        wanted.MergeFrom(changes)
    # In another release's dump a list may be unknown, and not empty. All have command buffers.
    is_this_release = all(whole.HasField(e.name) for e, _ in wanted.ListFields() if e.has_presence)
    for name in fields if is_this_release else ["xla_gpu_enable_command_buffer"]:
        if hasattr(several := getattr(whole, name), "extend") and whole.ByteSize() and not several:
            wanted.ClearField(name)
    return wanted


def _machine(session: Session, module: Path, files: dict[str, Path], config: Any) -> list[str]:
    if dump_folder.SPECIFICATION not in files:
        if any("cpu_after_optimizations" in each for each in files):
            return ["--platform=cpu", f"--target={cpu.HOST}"]
        session.worker.warn(f"{module}: the dump does not say what it was compiled for")
        return []
    given = _read(session, _GPU, files[dump_folder.SPECIFICATION])
    target = gpu_named(given.device_description_str)
    flags = ["--platform=gpu", f"--{SPECIFICATION_FLAG}={files[dump_folder.SPECIFICATION]}"]
    if target and _is_the_same(session, given, target):
        flags[1] = f"--target={target}"
    flags += option_flags.device_assignment(config.static_device_assignment)
    # The dump has the size of a slice, and no more of the topology.
    if config.num_partitions * config.replica_count > 1 and (in_slice := config.partition_size):
        usual = usual_topology(Setup("gpu", target), 1)
        devices = max(gpus_needed(config), config.num_partitions * config.replica_count)
        gpus = usual.gpus if in_slice % usual.gpus == 0 else in_slice
        flags.append(f"--topology={Topology(-(-devices // in_slice), in_slice // gpus, gpus)}")
    return flags


def _is_the_same(session: Session, given: Any, target: str) -> bool:
    """In every figure that our target has. A real GPU's memory and versions seldom are."""
    ours = json_format.ParseDict(gpu_figures()[target], session.schemas.new(_GPU), True)
    theirs = given.gpu_device_info
    return all(getattr(theirs, e.name) == value for e, value in ours.gpu_device_info.ListFields())
