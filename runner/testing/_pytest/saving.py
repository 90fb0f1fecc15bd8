"""Saves a call of the fixture when a tool runs the test, and when it writes a snapshot."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ..._base.errors import Error
from ..._base.section import Section
from ..._request.options import name_of
from ..._request.request import Request
from ...native.xla import partitioner
from .. import _saved_calls
from .._jax import lowering
from .._jax.modules import NO_METADATA
from .._saved_calls import SavedCall
from .compiles import SharedCompile
from .snapshot_run import SnapshotRun

__tracebackhide__ = True


@contextlib.contextmanager
def saving(
    shared: SharedCompile, request: Request, checks: str = "", run: SnapshotRun | None = None
) -> Iterator[None]:
    """Around a call of the fixture. `run` is given if that takes a snapshot."""
    failed = True
    try:
        yield
        failed = False
    finally:
        taken = run.latest if run and not failed else None
        if taken and taken.written:
            _saved_calls.keep_for(Path(taken.file), _call(shared, request, checks, failed))
        if folder := os.environ.get(_saved_calls.FOLDER):
            call = _call(shared, request, checks, failed)
            if taken:
                call = call._replace(snapshot=taken.file, is_stale=taken.fails)
            _saved_calls.add(folder, call)


def _call(shared: SharedCompile, request: Request, checks: str, failed: bool) -> SavedCall:
    compile_ = shared.compile.replace(request=request, partitions_custom_calls=False)
    if not checks:
        compile_ = compile_.without_flags(name_of(NO_METADATA).__eq__)
    section = Section("<module>", "stablehlo", lowering.bytecode(shared.lowered.module, None))
    # What failed has told the test so already.
    if partitioner.TARGET in section.data:
        with contextlib.suppress(Error), contextlib.closing(shared):
            section = Section("<module>", "hlo", shared.partitioned())
            compile_ = compile_.replace(partitioned=True)
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    compile_ = compile_.replace(sections=(section,))
    return SavedCall(test, compile_, checks, failed)
