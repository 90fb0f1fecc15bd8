"""What hlo-lit diff prints."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style

from hlo_lit._base import ranges
from hlo_lit._base.ranges import Figure

from ..._text.compare import Change, Row
from . import contributors

_CONTEXT = 3
_COLORS = {"-": "red", "+": "green", "@": "cyan", "heading": "bold"}
_MEASURED = {"stats": "stats", "hlo-backend": "HLO and memory stats", "hlo": "HLO stats"}
_BETWEEN_PASSES = "in a step that is no pass, such as scheduling"

Styled = tuple[str, str]  # A key of _COLORS or none, and a line.


def in_hunks(changes: Sequence[Change], context: int = _CONTEXT) -> list[dict[str, Any]]:
    return [{"old": e.old, "new": e.new, "hunks": _hunks(e.rows, context)} for e in changes]


def _hunks(rows: Sequence[Row], context: int) -> list[list[str]]:
    """The changed rows, each with a few around it."""
    changed = (at for at, (mark, _) in enumerate(rows) if mark != " ")
    shown = {near for at in changed for near in range(at - context, at + context + 1)}
    groups = itertools.groupby(enumerate(rows), lambda each: each[0] in shown)
    return [["".join(row) for _, row in group] for kept, group in groups if kept]


def show(report: dict[str, Any], brief: bool) -> None:
    # rich's own printing would wrap lines and expand tabs.
    console = Console()
    colors = ColorSystem.STANDARD if console.color_system and not console.no_color else None
    for style, line in _lines(report, brief):
        print(Style.parse(_COLORS.get(style, "none")).render(line, color_system=colors))


def _lines(report: dict[str, Any], brief: bool) -> Iterator[Styled]:
    for marks, side in (("---", report["old"]), ("+++", report["new"])):
        compiler = ", ".join(side[key] for key in ("platform", "target", "release") if key in side)
        yield "heading", f"{marks} {side['command']}  # {compiler}"
    paragraphs = (
        _stats(report["stats"], report["measured_at"]),
        contributors.lines(report["contributors"]),
        _divergences(report),
        () if brief else _changes(report["changes"]),
        [("heading", verdict(report)), ("", f"To reproduce: {report['command']}")],
    )
    for paragraph in filter(None, map(list, paragraphs)):
        yield "", ""
        yield from paragraph


def _stats(stats: dict[str, list[Figure]], point: str | None) -> Iterator[Styled]:
    title = _MEASURED.get(point or "")
    if title and not stats:
        yield "", f"The {title} are the same."
    if not (title and stats):
        return
    table = [(title, "old", "new", "change")]
    for key, (old, new) in stats.items():
        table.append((key, f"{old:,}", f"{new:,}", ranges.change(old, new)))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for number, (key, old_, new_, change) in enumerate(table):
        line = f"{key:<{widths[0]}}  {old_:>{widths[1]}}  {new_:>{widths[2]}}  {change}"
        yield "" if number else "heading", line.rstrip()


def _divergences(report: dict[str, Any]) -> Iterator[Styled]:
    differ = report["same"] is not None and (report["stats"] or not report["same"])
    if differ and not report["partings"]:
        only_later = "the HLO is the same, and only what is made of it differs"
        yield "", f"No pass sets them apart: {only_later}."
    for sentence, each in zip(partings(report), report["partings"], strict=True):
        yield "", sentence
        if each["command"]:
            yield "", f"  {each['command']}"


def partings(report: dict[str, Any]) -> Iterator[str]:
    leads = ("They first part", "They meet again, and part for good")
    for lead, each in zip(leads, report["partings"], strict=False):
        if each["pass"] is None:
            yield "They differ before any pass."
        else:
            where = f"at {each['pass']}" if each["pass"] else _BETWEEN_PASSES
            yield f"{lead} {where}, which {each['reason']}."


def _changes(changes: list[dict[str, Any]]) -> Iterator[Styled]:
    for each in changes:
        old, new = each["old"], each["new"]
        note = "added" if not old else "removed" if not new else f"was {old}"
        for hunk in each["hunks"]:
            yield "@", f"@@ {new} @@" if old == new else f"@@ {new or old} ({note}) @@"
            yield from ((line[0], line) for line in hunk)


def verdict(report: dict[str, Any]) -> str:
    stage = report["stage"]
    if report["elided"]:
        return (
            f"At --stage={stage} no difference shows, but the values of constants were left out "
            f"of {' and '.join(report['elided'])}; dump with --xla_dump_large_constants."
        )
    if report["same"] is None and not (report["old"]["error"] or report["new"]["error"]):
        return f"No figure is known to differ, but {', '.join(report['inexact'])} may: not exact."
    if report["same"] is None:
        return f"A compile fails before --stage={stage}."
    if report["same"]:
        proviso = "" if stage == "stats" else ", up to names"
        return f"At --stage={stage} the two are the same{proviso}."
    if stage == "stats":
        return "At --stage=stats the two differ."
    marks = [line[0] for each in report["changes"] for hunk in each["hunks"] for line in hunk]
    counts = f"lines removed: {marks.count('-'):,}, added: {marks.count('+'):,}"
    return f"At --stage={stage} the two differ; {counts}."
