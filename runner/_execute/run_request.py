"""What hlo-lit run asks of its worker."""

from collections.abc import Mapping
from typing import NamedTuple

from .._input.source import Section

# The bounds of the floats in arguments, in the order that they are tried.
RANGES = {"signed": (-1.0, 1.0), "positive": (0.1, 1.0), "small": (0.001, 0.02)}


class RunRequest(NamedTuple):
    seed: int = 0
    values: str | None = None  # One of RANGES, or None to choose.
    given: Mapping[int, str] = {}  # By parameter: a number, or a NumPy file.
    compare: bool = True
    rtol: float | None = None
    atol: float | None = None
    repeat: int = 1
    limit: float | None = None  # In seconds.
    timed: bool = False
    transformed: Section | None = None  # Evaluate this in place of compiling and running.
