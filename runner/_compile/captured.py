"""Turns what the capture hook recorded into HLO text and the hlo-opt flags that compile it so."""

import functools
import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._base.errors import CompileError, UsageError
from .._input import stablehlo
from .._input.source import Section
from .._platforms import cpu
from .._platforms.gpu import gpu_figures
from .._request import debug_flags
from .session import Session

# Flags that say where files are or what is logged, and leave the result alone.
_INCIDENTAL = re.compile(
    r"xla_dump_|xla_(enable_dumping|detailed_logging|force_host_platform_device_count)$"
    r"|xla_gpu_(dump_|cuda_data_dir|kernel_cache_file|\w*autotune_cache_(dir|mode))"
)
# Fields of ExecutableBuildOptionsProto that no flag of hlo-opt sets, and JAX's value for each.
_BEYOND_FLAGS = {
    "exec_time_optimization_effort": 0,
    "fdo_profile": b"",
    "memory_fitting_effort": 0,
    "memory_fitting_level": 29,  # O2
    "optimization_level": 0,
    "use_auto_spmd_partitioning": False,
}
# A get-tuple-element that is printed as part of its user loses its attributes.
_PRINT_ALL = ("--xla_dump_large_constants", "--xla_dump_compact_gte=false")
_JAX_DEFAULT = "--xla_cpu_enable_fast_min_max=false"


class Record(NamedTuple):
    """What capture's hook writes. Of a module that is filtered out, only the name."""

    name: str
    bytecode: bytes = b""
    options: bytes = b""
    platform: str = ""
    device: str = ""
    release: str = ""
    xla_flags: str = ""

    @classmethod
    def read(cls, path: Path) -> "Record":
        return cls(**pickle.loads(path.read_bytes()))


class Captured(NamedTuple):
    name: str
    suffix: str
    contents: bytes
    flags: list[str]
    warnings: list[str]


def convert(session: Session, paths: Sequence[Path]) -> list[Captured]:
    return [_convert(session, Record.read(path)) for path in paths]


def _convert(session: Session, record: Record) -> Captured:
    options = session.schemas.parse("xla.CompileOptionsProto", record.options)
    build = options.executable_build_options
    flags, warnings = _debug_flags(session, record, build.debug_options)
    for name, override in sorted(options.env_option_overrides.items()):
        value = getattr(override, override.WhichOneof("value"))
        flags.append(f"--{name}={str(value).lower() if isinstance(value, bool) else value}")
    flags = [*_device_flags(record, build, warnings), *flags]
    warnings += (
        f"hlo-opt has no flag for the compile option {name}, so its result may differ"
        for name, usual in _BEYOND_FLAGS.items()
        if getattr(build, name, usual) != usual
    )
    if record.release != session.build.version:
        warnings.append(f"the program ran jaxlib {record.release}, and hlo-opt has {session.build}")

    section = Section(record.name, "stablehlo", record.bytecode)
    try:
        with (
            session.working_on(section, "reading", "converting"),
            session.options.changed([*flags, *_PRINT_ALL]),
        ):
            module = stablehlo.load(session, section, record.platform)
            text = module.to_text()
    except CompileError as error:
        return as_it_is(record, flags, error)
    if stablehlo.leaves_layouts_open(session, module):
        return as_it_is(record, flags, "HLO text cannot leave a layout to the compiler")
    return Captured(record.name, ".hlo", text.rstrip() + b"\n", flags, warnings)


def as_it_is(record: Record, flags: list[str], why: object) -> Captured:
    warning = f"saved as StableHLO bytecode: {why}"
    return Captured(record.name, ".mlirbc", record.bytecode, flags, [warning])


def _device_flags(record: Record, build: Any, warnings: list[str]) -> list[str]:
    flags = [f"--platform={record.platform}"]
    if record.platform == "cpu":
        flags.append(f"--target={cpu.HOST}")
    elif target := _gpu_named(record.device):
        flags.append(f"--target={target}")
    else:
        warnings.append(f"hlo-opt has no target for the {record.device}; see --list-targets")
    columns = (each.replica_device_ids for each in build.device_assignment.computation_devices)
    rows = list(zip(*columns, strict=True))
    ordinals = [ordinal for row in rows for ordinal in row]
    if len(ordinals) > 1 and ordinals != list(range(len(ordinals))):
        flags.append(f"--device_assignment={';'.join(','.join(map(str, row)) for row in rows)}")
    return flags


def _gpu_named(device: str) -> str | None:
    """Drivers and XLA's specifications differ in how much they say after the model."""
    kinds = {name: each["device_description_str"] for name, each in gpu_figures().items()}
    alike = (
        name
        for name, kind in kinds.items()
        if kind.startswith(f"{device} ") or device.startswith(kind)
    )
    return min(alike, key=lambda name: abs(len(kinds[name]) - len(device)), default=None)


def _debug_flags(session: Session, record: Record, wanted: Any) -> tuple[list[str], list[str]]:
    """The flags that give these DebugOptions, and warnings.

    XLA_FLAGS alone would mislead: XLA reads it once, and JAX sets options of its own.
    """

    @functools.cache
    def under(*flags: str) -> Any:
        with session.options.changed(flags):
            return session.schemas.parse("xla.DebugOptions", session.options.serialize())

    with session.options.changed([], starting_from=wanted.SerializeToString()):
        values = session.options.values()
    try:
        words = debug_flags.split_environment(record.xla_flags)
    except UsageError:
        words = []
    default = under(_JAX_DEFAULT) if re.match(r"(jit|pmap)_", record.name) else under()
    flags, warnings = [], []
    for field in wanted.DESCRIPTOR.fields:
        name, value = field.name, getattr(wanted, field.name)
        unknown_there = field.has_presence and not wanted.HasField(name)
        if unknown_there or _INCIDENTAL.match(name) or value == getattr(default, name):
            continue
        # The user's spelling comes first, since a few flags are not written as their fields are.
        candidates = [*words, f"--{name}={values.get(name, '')}"]
        if flag := next((each for each in candidates if getattr(under(each), name) == value), None):
            flags.append(flag)
        else:
            warnings.append(f"no flag gives {name} the value that it had, so results may differ")
    return list(dict.fromkeys(flags)), warnings
