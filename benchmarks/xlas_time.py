"""The least that XLA needs for a command: its work, done a second time in one process."""

import contextlib
import functools
import io
import resource
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

from hlo_lit import CompileError, CompilerTimeout, Error, tools
from hlo_lit._client import Client
from hlo_lit._compile import jobs
from hlo_lit._compile.session import Session
from hlo_lit._compile.stages import register_custom_calls
from hlo_lit._process import resident
from hlo_lit._request import settings
from hlo_lit._resolve import resolve
from hlo_lit.native.xla import activity, loading
from hlo_lit.native.xla.compiler import XlaCompiler
from hlo_lit.native.xla.execution import Evaluator
from hlo_lit.native.xla.module import HloModule
from hlo_lit.native.xla.stub_compile import LivePass

_WITHOUT_OUR_HOOKS = mock.patch.object(activity, "followed", lambda *_: contextlib.nullcontext())


class Floor(NamedTuple):
    first: float  # The CPU time of a process's first compile.
    warm: float  # That of the same compile again.
    peak: float


def floor(arguments: list[str]) -> Floor:
    """For hlo-opt. Nothing, for a command that crashes, is refused or compiles no file."""
    with contextlib.suppress(Error), resident.fresh():
        given = settings.parse(arguments)
        client = Client(resolve(given.inputs[0] if given.inputs else b"", given, environment={}))
        try:
            if client.compile.request.passes is None and client.platform.compiler:
                return client.run(_compile_twice)
            return client.run(_twice, jobs.compile_sections)[1]
        except CompilerTimeout:
            return Floor(limit := client.compile.timeout or 0, limit, 0)
    return Floor(0, 0, 0)


def floor_of_run(arguments: list[str]) -> Floor:
    """For `hlo-lit run`. XLA has no part in running PTX, or in comparing results."""
    floors, run = [Floor(0, 0, 0)], Client.run

    def twice(client: Client, *job: Any) -> Any:
        value, own = run(client, _twice, *job)
        floors.append(own)
        return value

    quiet = contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO())
    patches = mock.patch.object(Client, "run", twice), mock.patch("signal.raise_signal")
    with resident.fresh(), quiet[0], quiet[1], patches[0], patches[1]:
        tools.main(["run", *arguments])
    first, warm, peak = zip(*floors, strict=True)
    return Floor(sum(first), sum(warm), max(peak))


def _clock() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@_WITHOUT_OUR_HOOKS
def _compile_twice(session: Session) -> Floor:
    """XLA's parser, its passes, and then its printer or its backend."""
    request, compiler = session.compile.request, session.compiler
    times, peak = [0.0, 0.0], 0.0
    for turn in range(2):
        for section in session.compile.sections:
            module = session.load(section)
            register_custom_calls(session, module)
            began = _clock()
            with contextlib.suppress(CompileError), session.working_on(section, "compiling"):
                HloModule.parse(session.library, session.options, module.as_read)
                if not module.came_scheduled():
                    module = compiler.run_hlo_passes(module)
                if request.expect or request.stage not in ("hlo", "html"):
                    # This way defeats XLA's cache of AMD's kernels, which would serve the second.
                    compiler.run_backend(module)
                else:
                    module.to_text()
            times[turn] += _clock() - began
        peak = peak or _peak()
    return Floor(times[0], times[1], peak)


@_WITHOUT_OUR_HOOKS
def _twice(session: Session, job: Callable[..., Any], *arguments: object) -> tuple[Any, Floor]:
    times = []
    for _ in range(2):
        loading.reset()
        with _metered() as spent:
            value = job(Session(session.compile, session.worker), *arguments)
        times.append(sum(spent))
    return value, Floor(times[0], times[1], _peak())


@contextlib.contextmanager
def _metered() -> Iterator[list[float]]:
    """The time of XLA's parser, passes, backend, evaluator and runtime. The stub compiles from
    which we borrow passes run in other threads, and are our own cost."""
    spent: list[float] = []
    outermost, main = threading.Lock(), threading.get_ident()

    def timed(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if threading.get_ident() != main or not outermost.acquire(blocking=False):
            return original(*arguments, **options)
        began = _clock()
        try:
            return original(*arguments, **options)
        finally:
            spent.append(_clock() - began)
            outermost.release()

    from hlo_lit._execute import run_job

    run_job.preload_imports()
    from hlo_lit._execute.program import LoadedProgram

    methods = {XlaCompiler: "_run", LivePass: "run", Evaluator: "evaluate", LoadedProgram: "run"}
    with contextlib.ExitStack() as stack:
        for owner, name in methods.items():
            original = getattr(owner, name)
            stack.enter_context(
                mock.patch.object(owner, name, lambda *a, _f=original, **k: timed(_f, *a, **k))
            )
        parse = functools.partial(timed, HloModule.parse)
        stack.enter_context(mock.patch.object(HloModule, "parse", parse))
        yield spent
