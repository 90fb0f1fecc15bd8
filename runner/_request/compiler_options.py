"""JAX's compiler_options. They set fields, so a list replaces and an enum may be a number."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from .._base.errors import UsageError, did_you_mean
from .request import OptionValue

# These are fields of the module's configuration, and the rest are those of DebugOptions.
EFFORTS = ("exec_time_optimization_effort", "memory_fitting_effort")  # Of older releases.
LEVELS = ("optimization_level", "memory_fitting_level", *EFFORTS)

Options = tuple[tuple[str, OptionValue], ...]

_BOOLEANS = {"True": True, "False": False}


def parse(text: str) -> Options:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(given := json.loads(text or "{}"), dict):
            return checked(given)
    raise UsageError(
        f"--compiler_options={text}: write a JSON object in quotes, as in "
        """'{"optimization_level": "O1"}'"""
    )


def checked(given: Mapping[str, object]) -> Options:
    options = []
    for name, value in given.items():
        if name == "fdo_profile":
            raise UsageError(
                "the compiler option fdo_profile cannot be passed on; save the profile, and name "
                "it with xla_gpu_pgle_profile_file_or_directory_path"
            )
        if not isinstance(value, OptionValue):
            raise UsageError(
                f"the compiler option {name} is a {type(value).__name__}; give a boolean, a number "
                "or a string, with commas between the items of a list"
            )
        options.append((name, value))
    return tuple(options)


def as_json(options: Options) -> str:
    return json.dumps(dict(options), separators=(",", ":"))


def set_debug_options(proto: Any, options: Iterable[tuple[str, OptionValue]]) -> None:
    """As CompileOptions::ApplyOption does, in pjrt_executable.cc."""
    fields = proto.DESCRIPTOR.fields_by_name
    for name, value in (each for each in options if each[0] not in LEVELS):
        if name not in fields:
            hint = did_you_mean(name, [*fields, *LEVELS])
            raise UsageError(f"{name} is not a compiler option of this XLA{hint}; see --list-flags")
        try:
            if hasattr(several := getattr(proto, name), "extend"):
                items = filter(None, value.split(",")) if isinstance(value, str) else [value]
                several[:] = [_converted(fields[name], each) for each in items]
            else:
                setattr(proto, name, _converted(fields[name], value))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UsageError(
                f"{value!r} is no value for the compiler option {name}; see --list-flags"
            ) from None


def set_levels(config: Any, options: Iterable[tuple[str, OptionValue]]) -> None:
    for name, value in (each for each in options if each[0] in LEVELS):
        if name in EFFORTS:
            if isinstance(value, str) or not hasattr(config, name):
                raise UsageError(f"{name}={value!r} is not for this XLA; set optimization_level")
            setattr(config, name, value)
            continue
        levels = config.DESCRIPTOR.fields_by_name[name].enum_type
        level = levels.values_by_name.get(f"EFFORT_{str(value).removeprefix('EFFORT_')}")
        if type(value) is int:  # Older JAXs take only the enum's number.
            level = levels.values_by_number.get(value)
        if level is None:
            raise UsageError(f"{value!r} is no {name}; give O0, O1, O2 or O3")
        setattr(config, name, level.number)


def _converted(field: Any, value: OptionValue) -> OptionValue:
    is_boolean = field.type == field.TYPE_BOOL
    if not isinstance(value, str):
        if isinstance(value, bool) != is_boolean:
            raise TypeError
        return value
    if field.type == field.TYPE_STRING:
        return value
    if is_boolean:
        return _BOOLEANS[value.capitalize()]
    if field.enum_type and value in field.enum_type.values_by_name:
        return int(field.enum_type.values_by_name[value].number)
    return float(value) if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE) else int(value)
