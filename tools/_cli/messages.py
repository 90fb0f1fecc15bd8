"""What the commands say on stderr."""

import os
import sys


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def warn(message: object) -> None:
    say(f"hlo-lit: warning: {message}")


def complain(message: object) -> None:
    say(f"hlo-lit: error: {message}")


def warn_of_environment() -> None:
    if flags := os.environ.get("XLA_FLAGS"):
        warn(f"XLA_FLAGS is set, so the checks may hold only under it: {flags}")
