"""What hlo-lit run asks of its worker. Importing this starts none of NumPy's threads."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ._setup import Setup
from ._source import Section
from ._worker import Worker

# The bounds of the floats in arguments, in the order that they are tried.
RANGES = {"signed": (-1.0, 1.0), "positive": (0.1, 1.0), "small": (0.001, 0.02)}

# The step that a report names when the reference, and not the compiler, has failed.
EVALUATING = "evaluating"


class RunRequest(NamedTuple):
    seed: int
    values: str | None  # One of RANGES, or None to choose.
    given: Mapping[int, str]  # By parameter: a number, or a NumPy file.
    compare: bool
    rtol: float | None
    atol: float | None
    repeat: int
    limit: float | None  # In seconds.
    transformed: Section | None = None  # Evaluate this in place of compiling and running.


def run(setup: Setup, section: Section, request: RunRequest, worker: Worker) -> dict[str, Any]:
    from . import _run_module

    return _run_module.run(setup, section, request, worker)
