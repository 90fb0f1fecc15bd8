"""The parts of a Compile: its devices, its logging, and what is asked of it."""

import re
from collections.abc import Collection
from typing import NamedTuple

from .._base.errors import UsageError
from .budget import MODULE_KEYS, ON_CPUS, ON_GPUS, UNSCOPED, Expectation, check_key
from .pipeline import Pipeline, split_reference
from .scopes import TripCounts

OptionValue = bool | int | float | str

# What the user states of a run, where the compiler cannot know it.
BOUNDS = ("max_trip_count", "max_workspace_bytes")
# All that changes the figures of one compile.
MEASURING = (*BOUNDS, "max_trip_counts", "scope")


class Logging(NamedTuple):
    """XLA's logging flags. By default only warnings and errors are logged."""

    minloglevel: int | None = None
    v: int = 0
    vmodule: tuple[tuple[str, int], ...] = ()
    logtostderr: bool = False
    alsologtostderr: bool = False

    @property
    def min_severity(self) -> int:
        """On absl's scale: 0 info, 1 warning, 2 error, 3 fatal."""
        return int(self == Logging()) if self.minloglevel is None else self.minloglevel


class Topology(NamedTuple):
    slices: int  # Each is one NVLink domain.
    hosts: int  # In a slice.
    gpus: int  # In a host.

    def __str__(self) -> str:
        return "x".join(map(str, self))

    @property
    def size(self) -> int:
        return self.slices * self.hosts * self.gpus


class Devices(NamedTuple):
    """Overrides of what the module says about its devices and its signature."""

    num_partitions: int | None = None
    num_replicas: int | None = None
    assignment: tuple[tuple[int, ...], ...] | None = None  # By replica, then by computation.
    entry_layout: str | None = None
    topology: Topology | None = None
    partitioned: bool = False  # The SPMD partitioner has run on it.


class Request(NamedTuple):
    stage: str = "hlo"
    passes: Pipeline | None = None  # Run these instead of the platform's pipeline.
    expect: tuple[Expectation, ...] = ()
    json: bool = False
    explain: str | None = None  # A key, whose explanation replaces the output.
    max_trip_count: int | None = None
    max_trip_counts: TripCounts = ()
    max_workspace_bytes: int | None = None
    scope: str | None = None
    print_options: str | None = None  # As written between a pass's braces.
    start_from: str | None = None
    # Each of these replaces the stage's output.
    stop_before: str | None = None
    stop_after: str | None = None
    print_after: str | None = None
    print_changed: bool = False
    # For each of these, no pass runs.
    emit_proto: bool = False
    print_pipeline: bool = False

    @property
    def stop(self) -> str | None:
        """The pass at which the compile ends early."""
        return self.stop_before or self.stop_after

    @property
    def shows_passes(self) -> bool:
        return bool(self.stop or self.print_after or self.print_changed)

    @property
    def keys(self) -> list[str]:
        """The figures that it names."""
        return [*(each.key for each in self.expect), *filter(None, [self.explain])]

    @property
    def measuring(self) -> "Request":
        return Request(**{name: getattr(self, name) for name in MEASURING})

    def measurable(self, figures: Collection[str]) -> tuple[str, ...]:
        """Of a platform's figures, those that its scope has."""
        return tuple(each for each in figures if self.scope is None or each not in UNSCOPED)

    def check(self, figures: Collection[str]) -> None:
        """Refuse what contradicts itself, on a platform that has these figures."""
        for name in ("start_from", "stop_before", "stop_after", "print_after"):
            if getattr(self, name) == "":
                raise UsageError(f"--{name.replace('_', '-')} is empty; name a pass")
        if self.emit_proto and self.print_pipeline:
            raise UsageError("--emit-proto and --print-pipeline each replace the output; keep one")
        if self.emit_proto or self.print_pipeline:
            given = [e for e in self._fields if getattr(self, e) != self._field_defaults[e]]
            if len(given) > 1:
                other, *_, instead = (each.replace("_", "-") for each in given)
                raise UsageError(f"--{instead} runs no pass; drop it or --{other}")
        if self.stop_before and self.stop_after:
            raise UsageError("--stop-before and --stop-after each end the compile; keep one")
        stopping = "--stop-before" if self.stop_before else "--stop-after"
        # Either may also name a round, as in algsimp@1:2.
        stop = self.stop and re.sub(r":[1-9][0-9]*$", "", self.stop)
        for reference in (self.start_from, stop):
            if reference is not None:
                split_reference(reference)
        try:
            re.compile(self.print_after or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(f"--print-after={self.print_after} is not a regex: {error}") from None
        if self.print_after and self.print_changed:
            raise UsageError("--print-after and --print-changed each replace the output; keep one")
        if self.passes is not None and self.stage not in ("hlo", "stats"):
            raise UsageError(
                f"--passes prints HLO, not --stage={self.stage}; pipe its output to another hlo-opt"
            )
        if self.print_options and (self.passes is None or self.shows_passes or self.stage != "hlo"):
            raise UsageError(
                "--print-options shapes the module that --passes prints at its end; add --passes, "
                "and drop the options that choose another output"
            )
        if self.shows_passes and self.stage not in ("hlo", "hlo-backend"):
            raise UsageError(
                f"{stopping}, --print-after and --print-changed show HLO passes; "
                f"use --stage=hlo or hlo-backend, not {self.stage}"
            )
        bounds = [(name, bound) for name in BOUNDS if (bound := getattr(self, name)) is not None]
        bounds += ((f"the trip count of '{name}'", count) for name, count in self.max_trip_counts)
        for name, bound in bounds:
            if type(bound) is not int or bound < 0:
                raise UsageError(f"{name} is {bound!r}; give a whole number from 0")
        scopes = (self.scope, *(name for name, _ in self.max_trip_counts))
        if any(each is not None and not each.strip("/()") for each in scopes):
            raise UsageError(
                "a scope is empty; name a jax.named_scope, or a function as in 'mlp()'"
            )
        if self.scope and (self.passes is not None or "kernels" not in figures):
            raise UsageError("--scope needs --platform=cpu or gpu, without --passes")
        if self.json and self.stage != "stats":
            raise UsageError("--json is a form of --stage=stats; add that, or drop --json")
        if self.expect and self.stop:
            raise UsageError(
                f"--expect measures a whole compile or --passes; drop it or {stopping}"
            )
        if self.explain is not None:
            check_key(self.explain, f"--explain={self.explain}")
            others = self.passes is not None or self.shows_passes or self.json
            if others or self.stage not in ("hlo", "stats"):
                raise UsageError(
                    "--explain describes a whole compile, and replaces its output; "
                    "drop it, or the options that choose passes or another output"
                )
        named = {f"--expect={each}": each.key for each in self.expect}
        for argument, key in {**named, f"--explain={self.explain}": self.explain}.items():
            if key and key not in (figures if self.passes is None else MODULE_KEYS):
                needs = "cpu or gpu" if key in ON_CPUS else "gpu" if key in ON_GPUS else "cuda"
                raise UsageError(f"{argument}: {key} needs --platform={needs}, without --passes")
            if self.scope and key in UNSCOPED:
                step = f"use total_{key}" if f"total_{key}" in figures else "drop the scope"
                raise UsageError(f"{argument}: only the whole program has {key}; {step}")
