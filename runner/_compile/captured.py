"""Turns what the capture hook recorded into HLO text and the hlo-opt flags that compile it so."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._base.errors import CompileError, UsageError
from .._base.section import Section
from .._input import stablehlo
from .._platforms import cpu
from .._platforms.gpu import gpu_named
from .._request import compiler_options, debug_flags
from .._request.options import name_of
from . import option_flags
from .session import Session

# Fields of ExecutableBuildOptionsProto that no option of hlo-opt sets.
_BEYOND_FLAGS = ("fdo_profile", "use_auto_spmd_partitioning")
# A get-tuple-element that is printed as part of its user loses its attributes.
_PRINT_ALL = ("--xla_dump_large_constants", "--xla_dump_compact_gte=false")


class Record(NamedTuple):
    """What capture's hook writes. Of a module that is filtered out, only the name."""

    name: str
    bytecode: bytes = b""
    options: bytes = b""
    platform: str = ""
    device: str = ""
    release: str = ""
    xla_flags: str = ""
    device_count: int = 1
    topology: str = ""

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
    try:
        spellings = debug_flags.split_environment(record.xla_flags)
    except UsageError:
        spellings = []
    flags, fields, warnings = option_flags.debug_flags(
        session, record.name, build.debug_options, spellings
    )
    fields |= option_flags.levels(build)
    for name, override in sorted(options.env_option_overrides.items()):
        # A flag would override the option, which in JAX has the last word.
        flags = [each for each in flags if name_of(each) != name]
        fields[name] = getattr(override, override.WhichOneof("value"))
    flags = [*_device_flags(record, build, warnings), *flags, *compiler_options.as_argument(fields)]
    warnings += (
        f"hlo-opt has no flag for the compile option {name}, so its result may differ"
        for name in _BEYOND_FLAGS
        if getattr(build, name, None)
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
    config = session.schemas.parse("xla.HloModuleConfigProto", module.config())
    if stablehlo.leaves_layouts_open(config):
        return as_it_is(record, flags, "it leaves a layout to the compiler")
    return Captured(record.name, ".hlo", text.rstrip() + b"\n", flags, warnings)


def as_it_is(record: Record, flags: list[str], why: object) -> Captured:
    warning = f"saved as StableHLO bytecode: {why}"
    return Captured(record.name, ".mlirbc", record.bytecode, flags, [warning])


def _device_flags(record: Record, build: Any, warnings: list[str]) -> list[str]:
    flags = [f"--platform={record.platform}"]
    if record.platform == "cpu":
        flags.append(f"--target={cpu.HOST}")
        # The client has a thread for each of its devices, though this module may use only some.
        if record.device_count > build.num_partitions * build.num_replicas:
            flags.append(f"--xla_force_host_platform_device_count={record.device_count}")
    elif target := gpu_named(record.device):
        flags += (f"--target={target}", "--jaxlib-defaults")
    else:
        warnings.append(f"hlo-opt has no target for the {record.device}; see --list-targets")
    flags += [f"--topology={record.topology}"] * bool(record.topology)
    return flags + option_flags.device_assignment(build.device_assignment)
