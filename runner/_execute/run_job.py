"""The ways into a run. Importing this does not import NumPy.

One worker may take any job many times. For a GPU, give `compile_for_gpu` or `transform` a
session of that GPU, and its answer to `run` in a session of the CPU.
"""

import os
from collections.abc import Callable
from typing import Any

from .._base.section import Section
from .._compile import stages
from .._compile.session import Session
from .._compile.trace import Trace
from .._request.request import Request
from ..native.xla import passes
from ..native.xla.module import HloModule
from .run_request import RunRequest, Snapshot
from .thunks import GpuProgram

_THREADS = "OPENBLAS_NUM_THREADS"


def preload_imports() -> None:
    """Import what a run needs. A warm parent may start no thread, and NumPy's idle ones would spin
    for longer than a small run takes. SciPy's, for LAPACK, are left alone."""
    is_ours = _THREADS not in os.environ
    os.environ.setdefault(_THREADS, "1")
    from . import run_module  # noqa: F401

    if is_ours:
        del os.environ[_THREADS]


def run(session: Session, request: RunRequest) -> dict[str, Any]:
    preload_imports()
    from . import run_module

    return run_module.run(session, session.compile.sections[0], request)


def compile_for_gpu(session: Session) -> tuple[tuple[Snapshot, Snapshot], GpuProgram]:
    from .gpu import compiling

    return compiling.compile_program(session)


def transform(session: Session) -> tuple[Snapshot, Snapshot]:
    """The module before and after the passes that the request names: by default, all."""
    [section], request = session.compile.sections, session.compile.request
    if request.passes is not None:
        return _around_single_passes(session, section, request)
    module = session.load(section)
    before, trace = Snapshot.of(session, module), _Stopping(session, request)
    with session.working_on(section, "compiling", "stage hlo"):
        if request.stop:
            stages.compile_module(session, module, request, section, trace)
            assert trace.last
            return before, trace.last
        if not request.start_from:
            return before, Snapshot.of(session, stages.optimized(session, module))
        with trace.following(section.locate()), passes.observed(session.library, trace):
            module = stages.optimized(session, module)
        return before, Snapshot.of(session, module)


def _around_single_passes(
    session: Session, section: Section, request: Request
) -> tuple[Snapshot, Snapshot]:
    from .._compile import pass_jobs

    seen: list[tuple[HloModule, Snapshot]] = []

    def trace_of(session: Session, module: HloModule) -> Trace:
        # With no platform, hlo-opt only warns of invalid HLO.
        session.verify(section, module)
        seen.append((module, Snapshot.of(session, module)))
        return Trace(request)

    pass_jobs.run_passes(session, False, trace_of)
    ((module, before),) = seen
    session.verify(section, module, after_passes=True)
    return before, Snapshot.of(session, module)


class _Stopping(Trace):
    """Keeps the module at which the compile stops, which XLA then destroys."""

    def __init__(self, session: Session, request: Request) -> None:
        super().__init__(request)
        self._session = session
        self.last: Snapshot | None = None

    def observe(self, name: str, number: int, module: HloModule, run: Callable[[], bool]) -> bool:
        try:
            return super().observe(name, number, module, run)
        except passes.Stop:
            self.last = Snapshot.of(self._session, module)
            raise
