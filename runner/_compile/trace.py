"""Watches passes run, for the options that start, stop or print at a pass."""

import collections
import contextlib
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .._base.errors import UsageError, did_you_mean
from .._base.ranges import Figure
from .._request.pipeline import usual_occurrence
from .._request.request import Request
from ..native.status import StatusError
from ..native.xla.module import HloModule
from ..native.xla.passes import Stop


class PassReport(NamedTuple):
    """One run of one pass."""

    name: str
    changed: bool
    seconds: float
    diff: str = ""  # A unified diff of the module's text.


class StageOutput(NamedTuple):
    """What came of one module."""

    text: bytes
    figures: Mapping[str, Figure] = {}  # Those that were printed, or that had limits.
    passes: Sequence[PassReport] = ()  # If they were followed.

    @property
    def changed_by(self) -> set[str]:
        return {each.name.partition("@")[0] for each in self.passes if each.changed}


class Trace:
    def __init__(
        self,
        request: Request,
        with_diffs: bool = False,
        keep: Callable[[bytes], None] = lambda _: None,
    ) -> None:
        """`keep` gets each part of the output at once, in case the compile does not end."""
        self._keep, self._finished = keep, False
        self.reports: list[PassReport] = []
        self._request, self._with_diffs = request, with_diffs
        self.skipping = request.start_from is not None
        self._snapshots: list[bytes] = []
        self._seen: set[str] = set()
        self.rounds = collections.Counter[str]()  # How often each reference has named a run.
        self.stopped_at: bytes | None = None

    def observe(self, name: str, number: int, module: HloModule, run: Callable[[], bool]) -> bool:
        request = self._request
        if self._finished:
            return run()
        label = f"{name}@{number}" if number else name
        self._seen |= {name, label}
        # A pass that --passes gives with no number has 0. Later runs count for want of the usual.
        references = [label, name] if not 0 < number < usual_occurrence(name) else [label]
        if self.skipping and request.start_from not in references:
            return False
        self.skipping = False
        self.rounds.update({*references})
        references += [f"{each}:{self.rounds[each]}" for each in references]
        self._stop_if(request.stop_before in references, module)

        before = module.to_text() if self._with_diffs else b""
        start = time.perf_counter()
        changed = run()
        seconds = time.perf_counter() - start
        diff = _diff(before, module.to_text(), label) if self._with_diffs else ""
        self.reports.append(PassReport(label, changed, seconds, diff))
        if request.print_changed and changed:
            self._keep(_row(self.reports[-1]))

        if request.print_after and re.search(
            request.print_after, label if "@" in request.print_after else name
        ):
            heading = f"// After {label} ({'changed' if changed else 'unchanged'})\n"
            self._snapshots.append(heading.encode() + module.to_text())
            self._keep(self._snapshots[-1])
        self._stop_if(request.stop_after in references, module)
        return changed

    def _stop_if(self, is_time: bool, module: HloModule) -> None:
        if is_time:
            self.stopped_at = module.to_text()
            raise Stop

    @contextlib.contextmanager
    def following(self, where: str) -> Iterator[None]:
        """Around a compile that this may stop, or whose passes it may leave out."""
        try:
            yield
        except StatusError:
            # With every pass left out, XLA's complaint would hide that --start-from names none.
            if self.stopped_at is None and not self.skipping:
                raise
        self.check_reached(where)

    def check_reached(self, where: str) -> None:
        """Refuse an option that named no pass, rather than show a module it did not ask for."""
        request = self._request
        for option, wanted, missed in (
            ("--start-from", request.start_from, self.skipping),
            ("--stop-before", request.stop_before, self.stopped_at is None),
            ("--stop-after", request.stop_after, self.stopped_at is None),
            ("--print-after", request.print_after, not self._snapshots),
        ):
            if wanted and missed:
                hint = did_you_mean(wanted, self._seen - {wanted})
                backend = wanted != request.stop and request.stage == "hlo" and not request.passes
                remedy = "see --print-pipeline"
                if backend:
                    remedy += ", and pass --stage=hlo-backend for the backend's passes"
                raise UsageError(
                    f"{where}: {option}={wanted} matches no pass that ran{hint}; {remedy}"
                )

    def finish(self) -> None:
        """The passes that follow serve only the figures."""
        self._finished = True

    def output(self) -> bytes:
        if self._request.print_changed:
            rows = b"".join(_row(each) for each in self.reports if each.changed)
            return rows or b"// No pass changed the module.\n"
        return b"".join(self._snapshots) or self.stopped_at or b""


def _row(report: PassReport) -> bytes:
    return f"{report.name:<56} {report.seconds * 1000:9.3f} ms\n".encode()


def _diff(before: bytes, after: bytes, label: str) -> str:
    import difflib

    old, new = (each.decode(errors="replace").splitlines(keepends=True) for each in (before, after))
    return "".join(difflib.unified_diff(old, new, f"before {label}", f"after {label}"))
