"""One call of hlo.snapshot: measures the program, and compares it with its file or writes that."""

import collections
import contextlib
import functools
import inspect
import os
import sys
from pathlib import Path
from typing import Any

from ..._base import files, ranges
from ..._base.errors import UsageError
from ..._compile.resumable import StageQuery
from ..._request.request import Request
from .._snapshots import accounts, report, stored
from .._snapshots.comparison import Tolerances, movements
from .._snapshots.report import Account, Taken
from .._snapshots.stored import DamagedSnapshot, ProgramSnapshot
from .compiles import SharedCompile
from .snapshot_run import SnapshotRun

__tracebackhide__ = True


def take(
    run: SnapshotRun,
    shared: SharedCompile,
    request: Request,
    function: Any,
    name: str | None,
    tolerances: Tolerances,
) -> ranges.ExactFigures:
    target = str(shared.compile.target)
    file, program = run.claim(name, target)
    old = _read(file, run.updates)
    reply = shared.get(StageQuery(request, shared.platform.figures, outlined=True))
    outline: dict[str, dict[str, collections.Counter[str]]] = {e: {} for e in stored.SECTIONS}
    for part in reply.parts:
        outline[part.section].setdefault(part.kind, collections.Counter())[part.size] += 1
    new = ProgramSnapshot(
        target, str(shared.platform.build(shared.compile.release)), reply.figures, outline
    )

    def explain(keys: tuple[str, ...]) -> Any:
        return shared.get(StageQuery(request, keys, explained=True)).causes

    def account(before: ProgramSnapshot | None) -> Account:
        if before is None:
            return accounts.of_new(new)
        moved = movements(before, new, tolerances)
        return accounts.of_change(before, new, moved, reply.parts, explain, _home(function))

    state = _state(old, new, tolerances)
    written = run.updates and state != report.SAME
    taken = Taken(str(file), program, target, state, written, account(old))
    reviewed = account(_at_base(run, file)) if run.base else taken.account
    if written:
        _write(file, new)
    run.record(taken, reviewed)
    return ranges.ExactFigures(reply.figures)


def _state(old: ProgramSnapshot | None, new: ProgramSnapshot, tolerances: Tolerances) -> str:
    if old is None:
        return report.MISSING
    moved = movements(old, new, tolerances)
    if not all(each.allowed for each in moved):
        return report.CHANGED
    return report.INCOMPLETE if any(each.old is None for each in moved) else report.SAME


def _read(file: Path, may_replace: bool) -> ProgramSnapshot | None:
    try:
        return stored.parse(file.read_bytes(), os.path.relpath(file))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(f"cannot read {files.explain(error)}") from None
    except DamagedSnapshot:
        if may_replace:
            return None
        raise


def _at_base(run: SnapshotRun, file: Path) -> ProgramSnapshot | None:
    """What the base holds cannot be mended here, so it never fails a test."""
    data = run.base and run.base.read(file)
    with contextlib.suppress(UsageError):
        return stored.parse(data, "") if data else None
    return None


def _write(file: Path, snapshot: ProgramSnapshot) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        files.write_whole(file, stored.render(snapshot))
    except OSError as error:
        raise UsageError(f"cannot write {os.path.relpath(file)}: {files.explain(error)}") from None


def _home(function: Any) -> str:
    """Where the user defined the function, or else where they called the fixture."""
    function = inspect.unwrap(function)
    while isinstance(function, functools.partial):
        function = inspect.unwrap(function.func)
    places = []
    if code := getattr(function, "__code__", None):
        places.append((code.co_filename, code.co_firstlineno))
    frame: Any = sys._getframe()
    while frame.f_globals.get("__name__", "").startswith("hlo_lit."):
        frame = frame.f_back
    places.append((frame.f_code.co_filename, frame.f_lineno))
    file, line = min(places, key=lambda each: "-packages" + os.sep in each[0])
    return f"{file.removeprefix(os.getcwd() + os.sep)}:{line}"
