"""The RUN lines of a new test, from hlo-opt's options."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hlo_lit import _platforms as platforms
from hlo_lit._base.errors import UsageError
from hlo_lit._request import command_line
from hlo_lit._request.options import SPECIFICATION_FLAG, Role, name_of, role_of

from .._invoke import flag_words

_CHOSEN_HERE = ("platform", "target", "stage", "format")
_REFUSED = Role.DESTINATION | Role.DUMP_FOLDER | Role.INFO | Role.TIMES
_UNREADABLE_STAGES = ("executable", "html")


class Chip(NamedTuple):
    platform: platforms.Platform
    target: str | None
    options: list[str]

    @property
    def name(self) -> str:
        return (self.target or self.platform.name).upper()


class RunLinePlan(NamedTuple):
    chips: list[Chip]
    stages: list[str]
    shared: list[str]  # The other options, quoted for a RUN line.
    whole_constants: bool = False

    def header(self, level: str) -> Iterator[str]:
        features = set()
        for stage in self.stages:
            chips = [each for each in self.chips if stage in each.platform.stages]
            for chip in chips:
                features |= _features(chip, stage)
                words = [*chip.options, *[f"--stage={stage}"] * (stage != "hlo"), *self.shared]
                if stage.startswith("hlo") and "--stable-syntax" not in words:
                    words.append("--stable-syntax")
                if stage.startswith("hlo") and self.whole_constants:
                    words.append("--xla_dump_large_constants")
                command = " ".join(["// RUN: hlo-opt %s", *words])
                check = " ".join(["| FileCheck %s", *self._prefixes(stage, chip, chips)])
                if level == "budget":
                    # A limit for update to replace.
                    yield from (f"{command} \\", "/// RUN:   --expect='instructions>=0'")
                elif level == "failing":
                    yield command
                elif len(command + check) >= 100:
                    yield from (f"{command} \\", f"// RUN:   {check}")
                else:
                    yield f"{command} {check}"
        if features:
            yield f"// REQUIRES: {', '.join(sorted(features))}"

    def _prefixes(self, stage: str, chip: Chip, chips: list[Chip]) -> list[str]:
        common = stage.upper() if len(self.stages) > 1 else "CHECK"
        if len(chips) == 1:
            return [f"--check-prefix={common}"] * (common != "CHECK")
        same_platform = [each for each in chips if each.platform.name == chip.platform.name]
        has_group = 1 < len(same_platform) < len(chips)
        own = [*[chip.platform.name.upper()] * has_group, chip.name]
        own = own if common == "CHECK" else [f"{common}-{each}" for each in own]
        return [f"--check-prefixes={','.join([common, *own])}", "--allow-unused-prefixes"]


def plan(arguments: Sequence[str], level: str, folder: Path) -> RunLinePlan:
    """--platform, --target and --stage may be repeated, or hold lists. `folder` is the test's."""
    line = flag_words.check_flags(arguments, _REFUSED, "has no place in a generated test; drop it")
    lists: dict[str, list[str]] = {name: [] for name in _CHOSEN_HERE}
    shared = []
    for argument in arguments:
        name, value = name_of(argument), argument.partition("=")[2]
        if name in lists:
            lists[name] += (each for each in value.lower().split(",") if each)
        elif Role.FILE in role_of(argument) and os.path.exists(value):
            shared.append(f"--{name}=%S/{quoted(os.path.relpath(value, folder))}")
        else:
            shared.append(quoted(argument))

    chips = list(_chips(line, lists["platform"], list(dict.fromkeys(lists["target"]))))
    whole = level == "budget" or (level == "failing" and not line.having(Role.PASSES | Role.STOP))
    stages = list(dict.fromkeys(lists["stage"])) or ["stats" if whole else "hlo"]
    if level == "budget" and stages != ["stats"]:
        raise UsageError("--level=budget measures the whole compile; drop --stage")
    if level == "budget" and line.get("split-input-file"):
        raise UsageError("a limit would hold for every section; make a test of each module")
    for stage in stages:
        if stage in _UNREADABLE_STAGES:
            raise UsageError(f"--stage={stage} is not text that checks can pin; choose another")
        if not any(stage in each.platform.stages for each in chips):
            chips[0].platform.check_stage(stage)
    for chip in chips:
        if not set(stages) & set(chip.platform.stages):
            chip.platform.check_stage(stages[0])
    return RunLinePlan(chips, stages, shared)


def with_captured(arguments: list[str], data: bytes) -> list[str]:
    """Add the options that `hlo-lit capture` noted in a module's first line, below the user's."""
    noted = re.match(rb"(?:\xef\xbb\xbf)?// Compile with: (.*)", data)
    try:
        words = shlex.split(os.fsdecode(noted[1])) if noted else []
    except ValueError as error:
        raise UsageError(f"the line '// Compile with:' has {str(error).lower()}; mend it") from None
    # A test must give the same verdict on every machine.
    words = [each for each in words if each != "--target=host"]
    named = set(map(name_of, arguments))
    named |= {"platform", "target"} if named & {"platform", "target"} else set()
    return [*(each for each in words if name_of(each) not in named), *arguments]


def quoted(argument: str) -> str:
    """One word of a RUN line."""
    if re.search(r"[\0-\x08\n-\x1f]", argument):
        raise UsageError(f"{argument!r} has a line end or control character; put it on one line")
    name, equals, value = argument.partition("=")
    plain = equals and shlex.quote(name) == name
    word = f"{name}={shlex.quote(value)}" if plain else shlex.quote(argument)
    return word.replace("%", "%%")


def _chips(line: command_line.CommandLine, asked: list[str], targets: list[str]) -> Iterator[Chip]:
    """Each target on its platform, and each platform that has none on its default."""
    default = line.default_platform({})
    own_gpu = SPECIFICATION_FLAG in map(name_of, line.xla_flags)
    served = set()
    for target in targets:
        owner = platforms.owner(target)
        fitting = [
            name
            for name in asked
            if platforms.named(name) is owner or (name == "gpu" and owner in platforms.GPUS)
        ]
        if not owner or (len(asked) == 1 and len(targets) == 1 and not fitting):
            platforms.named((asked or ["gpu"])[0]).check_target(target)
        assert owner
        served |= set(fitting)
        yield _chip(line, owner.name, target)
    for name in dict.fromkeys(asked or [default] * (not targets)):
        if name not in served:
            platform = platforms.named(name)
            if own_gpu and platform in platforms.GPUS:
                yield _chip(line, name, None)
            else:
                yield _chip(line, platform.name, platform.default_target)


def _chip(line: command_line.CommandLine, platform: str, target: str | None) -> Chip:
    setup = line.setup(platform, {})._replace(platform=platform, target=target)
    options = [f"--platform={platform}", *[f"--target={target}"] * bool(target)]
    return Chip(platforms.of(setup), target, options)


def _features(chip: Chip, stage: str) -> set[str]:
    extras = {name for name, platform in platforms.EXTRAS.items() if platform is chip.platform}
    tools = platforms.named(chip.platform.name).tools
    return extras | {name for name, tool in tools.items() if stage in tool.stages}
