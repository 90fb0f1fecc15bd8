"""What a caller says about the compiler that it wants, apart from the input."""

from typing import NamedTuple


class Logging(NamedTuple):
    """XLA's logging flags. By default only warnings and errors are logged."""

    min_severity: int = 1  # absl's scale: 0 info, 1 warning, 2 error, 3 fatal.
    verbosity: int = 0
    modules: tuple[tuple[str, int], ...] = ()


class Setup(NamedTuple):
    platform: str
    target: str | None = None
    # The three sources of debug flags, each of which overrides the one before.
    debug_options_file: str | None = None
    environment_flags: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    logging: Logging = Logging()
