"""What one source says of a compile, and hlo-opt's command line, which is one such source.

The command line follows tsl::Flags, as XLA's tool does, which argparse cannot.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._base.errors import UsageError, did_you_mean
from .options import OPTIONS, Role, name_of

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class Settings(NamedTuple):
    options: Mapping[str, Any] = {}  # Ours, by name, with typed values.
    flags: Sequence[str] = ()  # XLA's, as its parser takes them.
    origin: str = ""  # Empty for what the user gave directly.
    inputs: Sequence[str] = ()

    def names(self) -> set[str]:
        return {*self.options, *map(name_of, self.flags)}

    def refuse(self, roles: Role, why: str) -> None:
        for name in (each for each, value in self.options.items() if value is not False):
            if OPTIONS[name].role & roles:
                raise UsageError(f"--{name} {why}")
        if Role.DUMP_FOLDER in roles and "xla_dump_to" in self.names():
            raise UsageError(f"--xla_dump_to {why}")


def parse(arguments: Sequence[str]) -> Settings:
    options: dict[str, Any] = {}
    flags: list[str] = []
    inputs: list[str] = []
    for index, argument in enumerate(arguments):
        if argument == "--":
            inputs += arguments[index + 1 :]
            break
        if argument == "-" or not argument.startswith("-"):
            inputs.append(argument)
        elif name_of(argument).startswith(("xla_", "legacy_")):
            flags.append(argument)
        else:
            name, value = _option("--help" if argument == "-h" else argument)
            options[name] = (*options.get(name, ()), value) if name == "expect" else value
    return Settings(options, flags, inputs=inputs)


def usage() -> str:
    rows = (
        f"  {f'--{name}={each.form}' if each.form else f'--{name}':<34} {each.help}"
        for name, each in OPTIONS.items()
    )
    return "\n".join(
        [
            "usage: hlo-opt [FILE | -] [options] [--xla_* flags]",
            "",
            "Compiles an HLO module with XLA, with no device, and prints one stage of the result.",
            "A module with is_scheduled=true skips the HLO passes.",
            "",
            *rows,
        ]
    )


def _option(argument: str) -> tuple[str, object]:
    name, has_value, value = argument.lstrip("-").partition("=")
    if name not in OPTIONS:
        hint = did_you_mean(name, OPTIONS, "--")
        raise UsageError(f"{argument} is not an option{hint}; see --help and --list-flags")
    form = OPTIONS[name].form
    if not argument.startswith(f"--{name}") or (form and not has_value):
        raise UsageError(f"{argument}: write this option as --{name}{f'={form}' if form else ''}")
    if not form:
        if has_value and value.lower() not in _BOOLEANS:
            raise UsageError(f"{argument}: write --{name}, --{name}=true or --{name}=false")
        return name, not has_value or _BOOLEANS[value.lower()]
    try:
        return name, OPTIONS[name].convert(value)
    except ValueError as error:
        raise UsageError(f"{argument}: {error}") from None
