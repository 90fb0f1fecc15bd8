"""The settings that give the options of a compile that ran elsewhere."""

import functools
from collections.abc import Sequence
from typing import Any

from .._hlo.scan import Header
from .._request import compiler_options
from .._request.options import SPECIFICATION_FLAG, is_incidental
from .._request.request import OptionValue
from .session import Session

_JAX_DEFAULT = "--xla_cpu_enable_fast_min_max=false"
_USUAL_LEVELS = {"optimization_level": "EFFORT_UNKNOWN", "memory_fitting_level": "EFFORT_O2"}


def debug_flags(
    session: Session,
    module_name: str,
    wanted: Any,
    spellings: Sequence[str] = (),
) -> tuple[list[str], dict[str, OptionValue], list[str]]:
    """For these DebugOptions: flags, compiler options where no flag will do, and warnings.

    `spellings` come first, since a few flags are not written as their fields are.
    """

    @functools.cache
    def under(*flags: str) -> Any:
        with session.options.changed(flags):
            return session.schemas.parse("xla.DebugOptions", session.options.serialize())

    with session.options.changed([], starting_from=wanted.SerializeToString()):
        values = session.options.values()
    default = under(_JAX_DEFAULT) if Header(module_name, {}).is_from_jax else under()
    flags, options, warnings = [], dict[str, OptionValue](), []
    for field in wanted.DESCRIPTOR.fields:
        name, value = field.name, getattr(wanted, field.name)
        unknown_there = field.has_presence and not wanted.HasField(name)
        if unknown_there or is_incidental(name) or name == SPECIFICATION_FLAG:
            continue
        if value == getattr(default, name):
            continue
        text = values.get(name, "" if hasattr(value, "__len__") else str(value).lower())
        if hasattr(value, "items"):
            text = ",".join(f"{key}={each}" for key, each in sorted(value.items()))
        candidates = [*spellings, f"--{name}={text}"]
        if flag := next((each for each in candidates if getattr(under(each), name) == value), None):
            flags.append(flag)
        elif field.message_type:
            warnings.append(f"no flag gives {name} the value that it had, so results may differ")
        else:
            options[name] = text
    return list(dict.fromkeys(flags)), options, warnings


def defaults(session: Session) -> bytes:
    return session.options.serialize()


def for_defaults_of(session: Session, serialized: bytes) -> dict[str, OptionValue]:
    """The compiler options that turn this library's defaults into another's."""
    ours, theirs = (
        session.schemas.parse("xla.DebugOptions", e) for e in (defaults(session), serialized)
    )
    options = {}
    for field in ours.DESCRIPTOR.fields:
        name, value = field.name, getattr(theirs, field.name)
        # JAX would have a device, so it matters not what it sends for a compile with none.
        is_idle = field.message_type or is_incidental(name) or "deviceless" in name
        if value != getattr(ours, name) and not is_idle:
            options[name] = ",".join(map(str, value)) if hasattr(value, "extend") else value
    return options


def levels(holder: Any) -> dict[str, OptionValue]:
    """Those of an HloModuleConfigProto or an ExecutableBuildOptionsProto that are unusual."""
    found = {name: e for name in compiler_options.EFFORTS if (e := getattr(holder, name, 0))}
    for name, usual in _USUAL_LEVELS.items():
        names = holder.DESCRIPTOR.fields_by_name[name].enum_type.values_by_number
        if (level := names[getattr(holder, name)].name) not in (usual, "EFFORT_UNKNOWN"):
            found[name] = level.removeprefix("EFFORT_")
    return found


def device_assignment(proto: Any) -> dict[str, object]:
    """Nothing for the devices in their own order."""
    rows = tuple(zip(*(each.replica_device_ids for each in proto.computation_devices), strict=True))
    ordinals = [ordinal for row in rows for ordinal in row]
    is_usual = len(ordinals) < 2 or ordinals == list(range(len(ordinals)))
    return {} if is_usual else {"device_assignment": rows}
