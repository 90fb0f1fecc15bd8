"""Saves each call of the fixture, when a tool runs the test."""

import contextlib
import os
from collections.abc import Iterator

from ..._base.errors import Error
from ..._compile.resumable import StageQuery
from ..._request.setup import Request
from ...native.xla import partitioner
from .. import _saved_calls
from .._jax import lowering
from .compiles import NO_METADATA, SharedCompile

__tracebackhide__ = True


@contextlib.contextmanager
def saving(compile_: SharedCompile, request: Request, checks: str = "") -> Iterator[None]:
    """Around a call of the fixture."""
    failed = True
    try:
        yield
        failed = False
    finally:
        if folder := os.environ.get(_saved_calls.FOLDER):
            _save(folder, compile_, request, checks, failed)


def _save(
    folder: str, compile_: SharedCompile, request: Request, checks: str, failed: bool
) -> None:
    flags = [each for each in compile_.flags if checks or each != NO_METADATA]
    flags += [f"--stage={request.stage}"] * (request.stage not in ("hlo", "stats"))
    if request.max_trip_count is not None:
        flags.append(f"--max_trip_count={request.max_trip_count}")
    module, suffix = lowering.bytecode(compile_.lowered.module, None), ".mlirbc"
    figures = {}
    # What failed has told the test so already.
    with contextlib.suppress(Error), contextlib.closing(compile_):
        if partitioner.TARGET in module:
            module, suffix = compile_.partitioned(), ".hlo"
            flags.append("--is_spmd_partitioned_module")
        if request.keys:
            reply = compile_.get(StageQuery(request._replace(expect=()), tuple(request.keys)))
            figures = {key: value for key, value in reply.figures.items() if value is not None}
    path = _saved_calls.write_module(folder, module, suffix)
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    limits = list(map(str, request.expect))
    _saved_calls.add(
        folder, _saved_calls.SavedCall(test, path, flags, limits, checks, failed, figures)
    )
