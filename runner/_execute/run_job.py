"""The way into a run. Importing this, as a warm parent does, starts none of NumPy's threads."""

from typing import Any

from .._input.source import Section
from .._process.worker import Worker
from .._request.setup import Setup
from .run_request import RunRequest


def run(setup: Setup, section: Section, request: RunRequest, worker: Worker) -> dict[str, Any]:
    from . import run_module

    return run_module.run(setup, section, request, worker)
