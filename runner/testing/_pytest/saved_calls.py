"""Saves what a test asks of the fixture, so that a tool can ask the same of hlo-opt."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..._base.errors import Error
from ..._compile.resumable import Want
from ..._request.setup import Request
from ...native.xla import partitioner
from .._jax import lowering
from .compiles import NO_METADATA, Compile

# Set by a tool, to the folder to save in.
FOLDER = "HLO_LIT_SAVE_CALLS"

_INDEX = "calls.jsonl"


class SavedCall(NamedTuple):
    """Its fields survive JSON."""

    test: str  # As pytest names it.
    module: str  # A path.
    flags: Sequence[str]
    limits: Sequence[str]
    checks: str
    failed: bool
    figures: dict[str, int]  # Those that have limits.


@contextlib.contextmanager
def saving(compile_: Compile, request: Request, checks: str = "") -> Iterator[None]:
    """Around a call of the fixture."""
    failed = True
    try:
        yield
        failed = False
    finally:
        if folder := os.environ.get(FOLDER):
            _save(folder, compile_, request, checks, failed)


def _save(folder: str, compile_: Compile, request: Request, checks: str, failed: bool) -> None:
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
            reply = compile_.get(Want(request._replace(expect=()), tuple(request.keys)))
            figures = {key: value for key, value in reply.figures.items() if value is not None}
    descriptor, path = tempfile.mkstemp(suffix, "module-", folder)
    with open(descriptor, "wb") as file:
        file.write(module)
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    call = SavedCall(test, path, flags, list(map(str, request.expect)), checks, failed, figures)
    with Path(folder, _INDEX).open("a", encoding="ascii") as index:
        index.write(json.dumps(call) + "\n")


def read(folder: str) -> list[SavedCall]:
    index = Path(folder, _INDEX)
    lines = index.read_text(encoding="ascii").splitlines() if index.exists() else []
    return [SavedCall(*json.loads(each)) for each in lines]
