"""hlo-opt's command line. It follows tsl::Flags, as XLA's tool does, which argparse cannot."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._base.errors import UsageError, did_you_mean
from .._base.files import read_text
from . import budget, compiler_options, debug_flags, device_options
from .options import OPTIONS, Role, name_of
from .pipeline import Pipeline
from .setup import Devices, Logging, Request, Setup

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class CommandLine(NamedTuple):
    inputs: list[str]
    values: dict[str, str]  # Our options. A boolean is here only if it is on.
    xla_flags: list[str]
    expectations: list[str]

    def get(self, name: str) -> str | None:
        return self.values.get(name) or None

    def having(self, roles: Role) -> list[str]:
        """The names of those of our options that are given, and have one of these roles."""
        return [name for name, each in OPTIONS.items() if name in self.values and each.role & roles]

    def names(self) -> set[str]:
        """Of all that is given, XLA's flags included."""
        return {*self.values, *map(name_of, self.xla_flags)}

    def over(self, arguments: Sequence[str]) -> "CommandLine":
        """As if these had come first."""
        first = parse(arguments)
        return self._replace(
            values=first.values | self.values, xla_flags=first.xla_flags + self.xla_flags
        )

    def timeout(self) -> float | None:
        if (text := self.values.get("timeout")) is None:
            return None
        with contextlib.suppress(ValueError):
            if float(text) > 0:
                return float(text)
        raise UsageError(f"--timeout={text}: give a number of seconds above 0")

    def default_platform(self, environment: Mapping[str, str]) -> str:
        if self.having(Role.PASSES) or self.get("emit-proto") or self.get("list-passes"):
            return "transforms"
        if self.get("list-flags"):
            # Every library has the same flags, and this one is always there.
            return "cpu"
        return environment.get("HLO_OPT_PLATFORM") or "gpu"

    def setup(self, default_platform: str, environment: Mapping[str, str]) -> Setup:
        return Setup(
            platform=self.get("platform") or default_platform,
            target=(self.get("target") or "").lower() or None,
            debug_options_file=self.get("debug_options_file"),
            environment_flags=tuple(
                debug_flags.split_environment(environment.get("XLA_FLAGS", ""))
            ),
            compiler_options=compiler_options.parse(self.get("compiler_options")),
            flags=tuple(self.xla_flags),
            logging=self._logging(),
            devices=self._devices(),
            jaxlib_defaults="jaxlib-defaults" in self.values,
            stable_syntax="stable-syntax" in self.values,
        )

    def request(self) -> Request:
        if "passes" in self.values and "passes-file" in self.values:
            raise UsageError("--passes and --passes-file both give a pipeline; keep one")
        text = self.values.get("passes")
        if "passes-file" in self.values:
            text = read_text(self.values["passes-file"], "--passes-file")
        for name in ("start-from", "stop-after", "print-after"):
            if self.values.get(name) == "":
                raise UsageError(f"--{name} is empty; name a pass")
        bound = self.values.get("max_trip_count")
        rounds = None if bound is None else _level(f"--max_trip_count={bound}", bound, "a count")
        return Request(
            stage=self.get("stage") or "hlo",
            passes=None if text is None else Pipeline.parse(text),
            expect=tuple(map(budget.parse, self.expectations)),
            json="json" in self.values,
            explain=self.values.get("explain"),
            max_trip_count=rounds,
            start_from=self.get("start-from"),
            stop_after=self.get("stop-after"),
            print_after=self.get("print-after"),
            print_changed="print-changed" in self.values,
        )

    def _devices(self) -> Devices:
        partitions, replicas = (
            _level(f"--{name}={self.values[name]}", self.values[name], "a count from 1")
            if name in self.values
            else None
            for name in ("num_partitions", "num_replicas")
        )
        text = self.values.get("device_assignment")
        rows = None if text is None else device_options.parse_assignment(text)
        layout, topology = self.get("entry_computation_layout"), self.values.get("topology")
        partitioned = "is_spmd_partitioned_module" in self.values
        return device_options.checked(partitions, replicas, rows, layout, topology, partitioned)

    def _logging(self) -> Logging:
        modules = []
        for entry in filter(None, self.values.get("vmodule", "").split(",")):
            pattern, _, level = entry.partition("=")
            modules.append((pattern, _level(f"--vmodule={entry}", level, "FILE=LEVEL")))
        verbosity = _level(f"--v={self.get('v')}", self.get("v") or "0", "a whole number")
        asked = bool(modules or verbosity or self.get("logtostderr") or self.get("alsologtostderr"))
        severity = self.get("minloglevel") or ("0" if asked else "1")
        if severity not in ("0", "1", "2", "3"):
            raise UsageError(f"--minloglevel={severity}: give 0, 1, 2 or 3")
        return Logging(int(severity), verbosity, tuple(modules))


def parse(arguments: Sequence[str]) -> CommandLine:
    line = CommandLine([], {}, [], [])
    for index, argument in enumerate(arguments):
        if argument == "--":
            line.inputs.extend(arguments[index + 1 :])
            break
        if argument == "-" or not argument.startswith("-"):
            line.inputs.append(argument)
        elif name_of(argument).startswith(("xla_", "legacy_")):
            line.xla_flags.append(argument)
        else:
            _set_option(line.values, "--help" if argument == "-h" else argument)
            if argument.startswith("--expect="):
                line.expectations.append(line.values["expect"])
    return line


def usage() -> str:
    rows = (
        f"  {f'--{name}={form}' if form else f'--{name}':<34} {help_}"
        for name, (_, form, help_) in OPTIONS.items()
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


def _set_option(values: dict[str, str], argument: str) -> None:
    name, has_value, value = argument.lstrip("-").partition("=")
    if name not in OPTIONS:
        hint = did_you_mean(name, OPTIONS, "--")
        raise UsageError(f"{argument} is not an option{hint}; see --help and --list-flags")
    form = OPTIONS[name].form
    if not argument.startswith(f"--{name}") or (form and not has_value):
        raise UsageError(f"{argument}: write this option as --{name}{f'={form}' if form else ''}")
    if form:
        values[name] = value
    elif has_value and value.lower() not in _BOOLEANS:
        raise UsageError(f"{argument}: write --{name}, --{name}=true or --{name}=false")
    elif not has_value or _BOOLEANS[value.lower()]:
        values[name] = "true"
    else:
        values.pop(name, None)


def _level(argument: str, text: str, form: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise UsageError(f"{argument}: give {form}")
    return int(text)
