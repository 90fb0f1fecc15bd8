"""The RUN lines of a new test, from hlo-opt's options."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hlo_lit import _platforms as platforms
from hlo_lit._base.errors import UsageError
from hlo_lit._request import settings
from hlo_lit._request.compile import XLA_FLAGS, Compile
from hlo_lit._request.options import Role, is_incidental, name_of
from hlo_lit._request.settings import Settings

from .._harness import inputs
from .._harness.placing import FOLDER, Surroundings, for_lit

_LISTS = ("platform", "target", "stage")
_REFUSED = Role.DESTINATION | Role.DUMP_FOLDER | Role.INFO | Role.TIMES
_UNREADABLE_STAGES = ("executable", "html")


class RunLinePlan(NamedTuple):
    chips: list[Compile]  # They differ in their platforms and targets.
    stages: list[str]
    place: Surroundings
    passes_file: str | None
    whole_constants: bool = False

    def header(self, level: str) -> Iterator[str]:
        features = set()
        for stage in self.stages:
            chips = [each for each in self.chips if stage in platforms.of(each).stages]
            for chip in chips:
                features |= _features(chip, stage)
                command = " ".join(["// RUN: hlo-opt %s", *self._words(chip, stage)])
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

    def _words(self, chip: Compile, stage: str) -> Iterator[str]:
        inherited = [each for each in chip.flags if chip.origins.get(each) == XLA_FLAGS]
        own = tuple(e for e in chip.flags if not (e in inherited and is_incidental(name_of(e))))
        chip = chip.replace(stage=stage, flags=own, format=None, origins={})
        if stage.startswith("hlo"):
            chip = chip.replace(stable_syntax=True)
            if self.whole_constants:
                chip = chip.with_flags("--xla_dump_large_constants")
        words = self.place.standalone(chip).words()
        if self.passes_file:  # Tests may share it.
            words = self.place.standalone(chip.replace(passes=None)).words()
            words.append(f"--passes-file={self.place.locate(self.passes_file)}")
        return map(_quoted, words)

    def _prefixes(self, stage: str, chip: Compile, chips: list[Compile]) -> list[str]:
        common = stage.upper() if len(self.stages) > 1 else "CHECK"
        if len(chips) == 1:
            return [] if common == "CHECK" else [f"--check-prefix={common}"]
        same_platform = [each for each in chips if each.platform == chip.platform]
        own = [(chip.target or chip.platform).upper()]
        if 1 < len(same_platform) < len(chips):
            own.insert(0, chip.platform.upper())
        own = own if common == "CHECK" else [f"{common}-{each}" for each in own]
        return [f"--check-prefixes={','.join([common, *own])}", "--allow-unused-prefixes"]


def plan(input_: str, arguments: Sequence[str], level: str, folder: Path) -> RunLinePlan:
    """--platform, --target and --stage may be repeated, or hold lists. `folder` is the test's."""
    given = inputs.settings_of(arguments, _REFUSED)
    named = (each for word in arguments for each in settings.parse([word]).options.items())
    lists: dict[str, list[str]] = {name: [] for name in _LISTS}
    for name, value in (each for each in named if each[0] in lists):
        lists[name] += (e for e in value.lower().split(",") if e and e not in lists[name])
    shared = given._replace(options={k: v for k, v in given.options.items() if k not in lists})
    resolver = inputs.first_compile(input_, shared)
    chips = [resolver(Settings(each)) for each in _machines(lists["platform"], lists["target"])]
    request = chips[0].request
    is_partial = request.passes is not None or request.stop
    whole = level == "budget" or (level == "failing" and not is_partial)
    stages = lists["stage"] or ["stats" if whole else "hlo"]
    if level == "budget" and stages != ["stats"]:
        raise UsageError("--level=budget measures the whole compile; drop --stage")
    if level == "budget" and chips[0].split_input_file:
        raise UsageError("a limit would hold for every section; make a test of each module")
    own = [platforms.of(each) for each in chips]
    for stage in stages:
        if stage in _UNREADABLE_STAGES:
            raise UsageError(f"--stage={stage} is not text that checks can pin; choose another")
        if not any(stage in each.stages for each in own):
            own[0].check_stage(stage)
    for platform in own:
        if not set(stages) & set(platform.stages):
            platform.check_stage(stages[0])
    return RunLinePlan(chips, stages, Surroundings(folder), given.options.get("passes-file"))


def _quoted(argument: str) -> str:
    """One word of a RUN line."""
    if re.search(r"[\0-\x08\n-\x1f]", argument):
        raise UsageError(f"{argument!r} has a line end or control character; put it on one line")
    name, equals, value = argument.partition("=")
    plain = equals and shlex.quote(name) == name
    head = f"{name}={FOLDER}" if value.startswith(FOLDER) else f"{name}="
    word = head + shlex.quote(argument.removeprefix(head)) if plain else shlex.quote(argument)
    return for_lit(word)


def _machines(asked: list[str], targets: list[str]) -> list[dict[str, str]]:
    """Each target on its platform, and each platform that has no target by itself."""
    if len(asked) == len(targets) == 1:
        return [{"platform": asked[0], "target": targets[0]}]
    machines, served = [], set()
    for target in targets:
        owner = platforms.owner(target)
        is_gpu = owner in platforms.GPUS
        fitting = [e for e in asked if platforms.named(e) is owner or (e == "gpu" and is_gpu)]
        machines.append({"target": target} | ({"platform": fitting[0]} if fitting else {}))
        served.update(fitting)
    return [*machines, *({"platform": each} for each in asked if each not in served)] or [{}]


def _features(chip: Compile, stage: str) -> set[str]:
    extras = {name for name, each in platforms.EXTRAS.items() if each is platforms.of(chip)}
    tools = platforms.named(chip.platform).tools
    return extras | {name for name, tool in tools.items() if stage in tool.stages}
