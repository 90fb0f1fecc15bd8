"""The way into a run. Importing this, as a warm parent does, starts none of NumPy's threads."""

from typing import Any

from .._compile.session import Session
from .._input.source import Section
from .run_request import RunRequest


def run(session: Session, section: Section, request: RunRequest) -> dict[str, Any]:
    from . import run_module

    return run_module.run(session, section, request)
