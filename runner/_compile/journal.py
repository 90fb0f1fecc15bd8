"""The record of one compile, as a file that is written while it runs and so outlives a crash.

Each line is a JSON array: the kind of event, then its fields. A pass changes few lines of a
module, so each distinct line is stored once, and a state of the module is runs of line numbers.
"""

import dataclasses
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._base import ranges
from .._base.ranges import Figure


class ModuleState(NamedTuple):
    runs: list[int]  # A first line and a count, then the next, and so on.
    stats: dict[str, int]
    renames: Mapping[str, str] = {}  # The name that each had in the state before.


class PassRun(NamedTuple):
    name: str  # NAME@N. Empty for what XLA does between passes.
    seconds: float
    state: int  # The state that it left; the input is state 0.
    backend: bool
    round: int = 1  # A pass in a loop runs several times under one name.

    @property
    def reference(self) -> str:
        """As --stop-before and --stop-after take it."""
        return f"{self.name}:{self.round}" if self.round > 1 else self.name


class JournalWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._numbers: dict[str, int] = {}

    def add(self, kind: str, *fields: object) -> None:
        with self.path.open("a", encoding="ascii") as file:
            # After a crash, the line before may have no end.
            file.write("\n" + json.dumps([kind, *fields], default=ranges.to_json))

    def add_state(self, text: bytes, stats: dict[str, int], renames: dict[str, str]) -> list[str]:
        """Returns the lines that no earlier state had."""
        fresh: list[str] = []
        runs: list[int] = []
        for line in text.decode(errors="replace").rstrip("\n").split("\n"):
            number = self._numbers.get(line)
            if number is None:
                number = self._numbers[line] = len(self._numbers)
                fresh.append(line)
            if runs and runs[-2] + runs[-1] == number:
                runs[-1] += 1
            else:
                runs += number, 1
        self.add("state", fresh, runs, stats, renames)
        return fresh


@dataclasses.dataclass
class Recording:
    lines: list[str] = dataclasses.field(default_factory=list)
    states: list[ModuleState] = dataclasses.field(default_factory=list)
    steps: list[PassRun] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    outputs: dict[str, str] = dataclasses.field(default_factory=dict)  # By stage.
    reached: dict[str, int] = dataclasses.field(default_factory=dict)  # HLO stages: their state.
    compiler: dict[str, str] = dataclasses.field(default_factory=dict)
    # The figures at each HLO stage, and at "stats" those of the whole compile.
    stats: dict[str, dict[str, Figure]] = dataclasses.field(default_factory=dict)
    buffers: dict[str, Any] | None = None
    kernels: dict[str, str] | None = None  # By instruction, if they are known.
    # By key: a title, a unit and the fields of each explanations.Contributor, the largest first.
    explanations: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    # By instruction of the scheduled module: its name in JAX, and the user's FILE:LINE.
    origins: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    places: dict[int, str] = dataclasses.field(default_factory=dict)  # FILE:LINE, by line number.
    running: str = ""  # The pass that started and did not end.
    unfinished: float = 0  # Seconds that a failed compile spent on that, or since the last pass.
    error: str = ""
    failed_in: str = ""  # What XLA was doing then, in words.
    refusal: str = ""  # Of an option, which may turn out wrong only after the passes.

    def lines_of(self, state: int) -> list[str]:
        runs = self.states[state].runs
        spans = zip(runs[::2], runs[1::2], strict=True)
        return [line for first, count in spans for line in self.lines[first : first + count]]

    def text(self, state: int) -> str:
        return "\n".join(self.lines_of(state)) + "\n"


def read(path: Path) -> Recording:
    recording, first_fresh, since = Recording(), 0, math.inf
    with path.open(encoding="ascii") as file:
        for line in file:
            try:
                event = json.loads(line, object_hook=ranges.from_json)
            except ValueError:
                continue  # The worker was stopped while it wrote this.
            match event:
                case ["state", fresh, runs, stats, renames]:
                    first_fresh = len(recording.lines)
                    recording.lines += fresh
                    recording.states.append(ModuleState(runs, stats, renames))
                case ["places", places]:
                    recording.places |= {first_fresh + at: e for at, e in enumerate(places) if e}
                case ["step", name, seconds, *rest]:
                    recording.steps.append(PassRun(name, seconds, len(recording.states) - 1, *rest))
                    recording.running, since = "", since + seconds
                case ["running", name, clock]:
                    recording.running, since = name, clock
                case ["ended", clock]:
                    recording.unfinished = max(0, clock - since)
                case ["reached", stage]:
                    recording.reached[stage] = len(recording.states) - 1
                case ["output", stage, text]:
                    recording.outputs[stage] = text
                case ["stats", stage, stats]:
                    recording.stats[stage] = stats
                case ["warning", message]:
                    recording.warnings.append(message)
                case [field, value]:
                    setattr(recording, field, value)
    return recording
