"""Turns what the capture hook recorded into HLO text and the settings that compile it so."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._base.errors import CompileError, UsageError
from .._base.section import Section
from .._input import stablehlo
from .._platforms import cpu
from .._platforms.gpu import gpu_named
from .._request import debug_flags
from .._request.compile import Compile
from .._request.device_options import parse_topology
from .._request.options import name_of, names_a_place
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
    compile: Compile  # With no module.
    warnings: list[str]


def convert(session: Session, paths: Sequence[Path], crash: str = "") -> list[Captured]:
    """After a `crash` in the conversion, only the settings are read."""
    return [_convert(session, Record.read(path), crash) for path in paths]


def _convert(session: Session, record: Record, crash: str) -> Captured:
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
        if not names_a_place(name):
            fields[name] = getattr(override, override.WhichOneof("value"))
    # As compiler options these are refused, where a default would give another compile.
    beyond = [name for name in _BEYOND_FLAGS if getattr(build, name, None)]
    fields |= dict.fromkeys(beyond, True)
    compile_ = _machine(record, build, warnings).with_flags(*flags)
    compile_ = compile_.replace(compiler_options=tuple(fields.items()))
    warnings += (
        f"hlo-opt has no flag for the compile option {name}; to do without it, remove it from "
        "the options"
        for name in beyond
    )
    if record.release != session.build.version:
        warnings.append(f"the program ran jaxlib {record.release}, and hlo-opt has {session.build}")

    def as_it_is(why: object) -> Captured:
        said = [*warnings, f"saved as StableHLO bytecode: {why}"]
        return Captured(record.name, ".mlirbc", record.bytecode, compile_, said)

    if crash:
        return as_it_is(crash)
    section = Section(record.name, "stablehlo", record.bytecode)
    try:
        with (
            session.working_on(section, "reading", "converting"),
            session.options.changed([*compile_.flags, *_PRINT_ALL]),
        ):
            module = stablehlo.load(session, section, record.platform)
            text = module.to_text()
    except CompileError as error:
        return as_it_is(error)
    config = session.schemas.parse("xla.HloModuleConfigProto", module.config())
    if stablehlo.leaves_layouts_open(config):
        return as_it_is("it leaves a layout to the compiler")
    return Captured(record.name, ".hlo", text.rstrip() + b"\n", compile_, warnings)


def _machine(record: Record, build: Any, warnings: list[str]) -> Compile:
    compile_ = Compile(record.platform)
    if record.platform == "cpu":
        compile_ = compile_.replace(target=cpu.HOST)
        # The client has a thread for each of its devices, though this module may use only some.
        if (count := record.device_count) > build.num_partitions * build.num_replicas:
            compile_ = compile_.with_flags(f"--xla_force_host_platform_device_count={count}")
    elif target := gpu_named(record.device):
        compile_ = compile_.replace(target=target, jaxlib_defaults=True)
    else:
        warnings.append(f"hlo-opt has no target for the {record.device}; see --list-targets")
    return compile_.replace(
        topology=parse_topology(record.topology) if record.topology else None,
        assignment=option_flags.device_assignment(build.device_assignment).get("device_assignment"),
    )
