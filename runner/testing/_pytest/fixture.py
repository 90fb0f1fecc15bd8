"""What the `hlo` fixture does: lowers a JAX function, compiles it and checks the result."""

import functools
import linecache
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import pytest

from ... import _builds, _platforms
from ..._api import FlagValue, as_argument
from ..._base import ranges
from ..._base.errors import CheckFailed, Error, UsageError
from ..._compile.resumable import StageQuery
from ..._request import budget, scopes
from ..._request.request import Request
from ..._request.settings import Settings
from .._filecheck.check import check
from .._jax import modules
from .._lit import features
from .._model import LitFile
from .._snapshots.comparison import Tolerances
from . import snapshots
from .compiles import SharedCompile
from .saving import saving
from .snapshot_run import SnapshotRun

P = ParamSpec("P")
T = TypeVar("T")

__tracebackhide__ = True


def _from_the_caller(method: Callable[P, T]) -> Callable[P, T]:
    """Our errors are for the user, and need no traceback through this package."""

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except Error as error:
            raise error.with_traceback(None) from None

    return call


class HloFixture:
    """`function` is plain, jitted or traced, and `args` are arrays or jax.ShapeDtypeStruct."""

    def __init__(self, skipped: str, run: SnapshotRun | None = None) -> None:
        self._skipped, self._run = skipped, run
        self._last: dict[int, SharedCompile] = {}  # By thread.

    @_from_the_caller
    def compile(
        self,
        function: Any,
        *args: object,
        platform: str | None = None,
        target: str | None = None,
        topology: str | None = None,
        stage: str = "hlo",
        flags: Mapping[str, FlagValue] | None = None,
        kwargs: Mapping[str, object] | None = None,
    ) -> str:
        """The function at a stage, as hlo-opt prints it, less the metadata."""
        own = self._lower(function, args, platform, target, topology, flags, kwargs)
        with saving(own, Request(stage)):
            return self._text(own, stage)

    @_from_the_caller
    def check(
        self,
        function: Any,
        *args: object,
        checks: str,
        platform: str | None = None,
        target: str | None = None,
        topology: str | None = None,
        stage: str = "hlo",
        flags: Mapping[str, FlagValue] | None = None,
        kwargs: Mapping[str, object] | None = None,
    ) -> None:
        """Raise CheckFailed unless that text satisfies these CHECK lines."""
        caller = sys._getframe(2)
        cite = _citer(checks, caller.f_code.co_filename, caller.f_lineno)
        _refuse_idle_lines(checks, cite)
        own = self._lower(function, args, platform, target, topology, flags, kwargs)
        with saving(own, Request(stage), checks):
            self._check(self._text(own, stage), stage, checks, cite)

    @staticmethod
    def _check(text: str, stage: str, checks: str, cite: Callable[[int], str]) -> None:
        try:
            check(text, checks)
        except (CheckFailed, UsageError) as error:
            message = re.sub(r"(?m)^checks:(\d+):\d+", lambda at: cite(int(at[1])), str(error))
            raise type(error)(message.replace("<stdin>:", f"<{stage}>:")) from None

    @_from_the_caller
    def expect(
        self,
        function: Any,
        *args: object,
        limits: str | Sequence[str],
        platform: str | None = None,
        target: str | None = None,
        topology: str | None = None,
        flags: Mapping[str, FlagValue] | None = None,
        kwargs: Mapping[str, object] | None = None,
        max_trip_count: int | None = None,
        max_trip_counts: Mapping[scopes.ScopeName, int] | None = None,
        max_workspace_bytes: int | None = None,
        scope: scopes.ScopeName | None = None,
    ) -> ranges.ExactFigures:
        """Every figure, once each limit such as "copies==0" holds. Else BudgetExceeded."""
        limits = [limits] if isinstance(limits, str) else list(limits)
        if not limits:
            raise UsageError(
                "there are no limits, so nothing could fail; add one such as 'copies==0'"
            )
        own = self._lower(function, args, platform, target, topology, flags, kwargs)
        request = Request(
            "stats",
            expect=tuple(map(budget.parse, limits)),
            max_trip_count=max_trip_count,
            max_workspace_bytes=max_workspace_bytes,
            **scopes.as_fields(scope, max_trip_counts),
        )
        try:
            with saving(own, request):
                keys = request.measurable(own.platform.figures)
                reply = self._shared(own).get(StageQuery(request, keys))
                return ranges.ExactFigures(reply.figures)
        except Error as error:
            raise type(error)(str(error).replace("<module>: ", "")) from None

    @_from_the_caller
    def snapshot(
        self,
        function: Any,
        *args: object,
        name: str | None = None,
        tolerance: Mapping[str, int | str] | None = None,
        platform: str | None = None,
        target: str | None = None,
        topology: str | None = None,
        flags: Mapping[str, FlagValue] | None = None,
        kwargs: Mapping[str, object] | None = None,
        max_trip_count: int | None = None,
        max_trip_counts: Mapping[scopes.ScopeName, int] | None = None,
        max_workspace_bytes: int | None = None,
    ) -> ranges.ExactFigures:
        """Every figure. The test fails at its end unless they and the outline are as stored."""
        assert self._run
        tolerances = Tolerances(tolerance)
        own = self._lower(function, args, platform, target, topology, flags, kwargs)
        request = Request(
            "stats",
            max_trip_count=max_trip_count,
            max_workspace_bytes=max_workspace_bytes,
            **scopes.as_fields(None, max_trip_counts),
        )
        with saving(own, request, run=self._run):
            return snapshots.take(self._run, self._shared(own), request, function, name, tolerances)

    def close(self) -> None:
        for each in self._last.values():
            each.close()

    def _shared(self, own: SharedCompile) -> SharedCompile:
        """The last compile, if it is of the same module. Only that one keeps its worker."""
        last = self._last.get(threading.get_ident())
        if last and last.identity == own.identity:
            own.lowered = last.lowered
            return last
        if last:
            last.close()
        self._last[threading.get_ident()] = own
        return own

    def _text(self, own: SharedCompile, stage: str) -> str:
        if stage in ("executable", "html"):
            raise UsageError(f"the stage {stage} is not text; choose another")
        keys = own.platform.figures if stage == "stats" else ()
        reply = self._shared(own).get(StageQuery(Request(stage), keys))
        return (budget.render(reply.figures, False) + reply.output).decode(errors="replace")

    def _lower(
        self,
        function: Any,
        args: Sequence[object],
        platform: str | None,
        target: str | None,
        topology: str | None,
        flags: Mapping[str, FlagValue] | None,
        kwargs: Mapping[str, object] | None = None,
    ) -> SharedCompile:
        module = modules.lower_if(self._require, function, args, kwargs, platform, target, topology)
        words = [as_argument(*each) for each in (flags or {}).items()]
        return SharedCompile(module, Settings(flags=words))

    def _require(self, platform: _platforms.Platform) -> None:
        survey = _survey(_builds.in_environment(), os.environ.get("HLO_LIT_REQUIRE"))
        if why := survey.completed([platform.feature]).missing.get(platform.feature):
            pytest.skip(f"{self._skipped}{platform.name}: {' '.join(why.split())}")


@functools.cache
def _survey(release: str | None, _required: str | None) -> features.Survey:
    """The survey reads HLO_LIT_REQUIRE itself, and raises if that names what is missing."""
    return features.survey(release)


def _refuse_idle_lines(checks: str, cite: Callable[[int], str]) -> None:
    """FileCheck passes over what it does not know, such as CHEK: or a second line of a pattern."""
    active = {each.line for each in LitFile(checks).directives(["CHECK"])}
    for number, line in enumerate(checks.split("\n"), start=1):
        comment = re.match(r"\s*(COM:|(#|//)(?!\s*[A-Z][-\w]+\s*:)|$)", line)
        if number not in active and not comment:
            raise UsageError(
                f"{cite(number)}: '{line.strip()}' would check nothing; start it with CHECK: or "
                "another of FileCheck's directives, or with COM: for a comment"
            )
    if not active:
        raise UsageError("there are no CHECK lines, so nothing could fail; add one")


def _citer(checks: str, file: str, call_line: int) -> Callable[[int], str]:
    """Names a line of `checks` by its place in the test: the copy nearest the call, or the call."""
    lines = [each.strip() for each in checks.split("\n")]
    source = linecache.getlines(file)

    # An escape or a field of an f-string keeps a line from standing in the source as it is.
    def likeness(start: int) -> tuple[int, int]:
        pairs = zip(lines, source[start : start + len(lines)], strict=False)
        return sum(bool(ours) and ours in theirs for ours, theirs in pairs), -abs(start - call_line)

    def cite(number: int) -> str:
        start = max(range(len(source)), key=likeness, default=0)
        found = likeness(start)[0] * 2 > sum(map(bool, lines))
        return f"{os.path.relpath(file)}:{start + number if found else call_line}"

    return cite
