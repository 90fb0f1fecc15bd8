"""Saves each call of the fixture, when a tool runs the test."""

import contextlib
import os
from collections.abc import Iterator

from ..._base.errors import Error
from ..._base.section import Section
from ..._request.options import name_of
from ..._request.request import Request
from ...native.xla import partitioner
from .. import _saved_calls
from .._jax import lowering
from .._jax.modules import NO_METADATA
from .compiles import SharedCompile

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


def _save(folder: str, shared: SharedCompile, request: Request, checks: str, failed: bool) -> None:
    compile_ = shared.compile.replace(request=request, partitions_custom_calls=False)
    if not checks:
        compile_ = compile_.without_flags(name_of(NO_METADATA).__eq__)
    section = Section("<module>", "stablehlo", lowering.bytecode(shared.lowered.module, None))
    # What failed has told the test so already.
    with contextlib.suppress(Error), contextlib.closing(shared):
        if partitioner.TARGET in section.data:
            section = Section("<module>", "hlo", shared.partitioned())
            compile_ = compile_.replace(partitioned=True)
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    compile_ = compile_.replace(sections=(section,))
    _saved_calls.add(folder, _saved_calls.SavedCall(test, compile_, checks, failed))
