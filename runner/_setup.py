"""What a caller asks for, apart from the input: which compiler, and what to do with it."""

from typing import NamedTuple

from ._budget import Expectation
from ._pipeline import Pipeline


class Logging(NamedTuple):
    """XLA's logging flags. By default only warnings and errors are logged."""

    min_severity: int = 1  # absl's scale: 0 info, 1 warning, 2 error, 3 fatal.
    verbosity: int = 0
    modules: tuple[tuple[str, int], ...] = ()


class Devices(NamedTuple):
    """Overrides of what the module says about its devices and its signature."""

    num_partitions: int | None = None
    num_replicas: int | None = None
    assignment: tuple[tuple[int, ...], ...] | None = None  # By replica, then by computation.
    entry_layout: str | None = None


class Setup(NamedTuple):
    platform: str
    target: str | None = None
    # The three sources of debug flags, each of which overrides the one before.
    debug_options_file: str | None = None
    environment_flags: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    logging: Logging = Logging()
    devices: Devices = Devices()
    stable_syntax: bool = False


class Request(NamedTuple):
    stage: str = "hlo"
    passes: Pipeline | None = None  # Run these instead of the platform's pipeline.
    expect: tuple[Expectation, ...] = ()
    json: bool = False
    start_from: str | None = None
    # Each of these replaces the stage's output.
    stop_after: str | None = None
    print_after: str | None = None
    print_changed: bool = False
