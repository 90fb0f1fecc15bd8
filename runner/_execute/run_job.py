"""The way into a run. Importing this, as a warm parent does, starts none of NumPy's threads."""

from typing import Any

from ._run_request import RunRequest
from ._setup import Setup
from ._source import Section
from ._worker import Worker


def run(setup: Setup, section: Section, request: RunRequest, worker: Worker) -> dict[str, Any]:
    from . import _run_module

    return _run_module.run(setup, section, request, worker)
