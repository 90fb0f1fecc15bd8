"""What became of each snapshot in a run, as text for a terminal and Markdown for a reviewer."""

import collections
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

_MOST_LISTED = 30

# The states of a snapshot.
SAME, CHANGED, MISSING, INCOMPLETE = "same", "changed", "missing", "incomplete"
UNUSED = "unused"


class Account(NamedTuple):
    """How a program differs from a snapshot. It is plain data, since xdist sends it as JSON."""

    figures: Sequence[Sequence[str]] = ()  # A name, before, after and the change.
    outline: Sequence[Sequence[str]] = ()  # A kind, the change, and where the new ones are.
    causes: Sequence[tuple[str, Sequence[Sequence[str]]]] = ()  # Titles, with a place and a text.
    compilers: Sequence[str] = ()  # Before and after, if they differ.
    is_new: bool = False


class Taken(NamedTuple):
    """One call of hlo.snapshot."""

    file: str
    program: str
    target: str
    state: str
    written: bool
    account: Account

    @property
    def fails(self) -> bool:
        return self.state in (CHANGED, MISSING) and not self.written


def text(account: Account) -> Iterator[str]:
    if account.compilers:
        yield "  It was taken with {}, and this is {}.".format(*account.compilers)
    for name, before, after, change in account.figures:
        yield f"  {name}: {before} -> {after}  {change}".rstrip()
    for kind, change, *places in account.outline:
        yield f"  {kind}: {change} {', '.join(places)}".rstrip()
    for title, rows in account.causes:
        yield f"  {title}:"
        yield from (f"    {place}  {what}" for place, what in rows)


def markdown(
    taken: Sequence[Taken], removed: Sequence[str], troubles: Mapping[str, str], ending: str
) -> str:
    """`troubles` says why tests failed or were skipped, and `ending` why the run is not whole."""
    shown = sorted((e for e in taken if any(e.account) or e.fails), key=lambda each: each.file)
    counts = collections.Counter("new" if each.account.is_new else "changed" for each in shown)
    counts["unchanged"] = len(taken) - len(shown)
    summary = ", ".join(f"{count} {word}" for word, count in sorted(counts.items()) if count)
    lines = ["## Compiled programs", "", f"{summary or 'No snapshot was compared'}.", ""]
    if ending:
        lines += [f"**{ending}**", ""]
    if stale := sum(each.fails for each in taken):
        lines += [f"**Stale snapshots: {stale}.** To accept them, run `pytest --hlo-update`.", ""]
    if troubles:
        rows = [f"{_code(test)}: {_code(why)}" for test, why in sorted(troubles.items())]
        lines += _listed("Tests that failed otherwise, or were skipped", rows)
    for each in shown:
        lines += _section(each)
    if removed:
        files = [_code(os.path.relpath(each)) for each in sorted(removed)]
        lines += _listed("Snapshots that no test uses any more", files)
    return "\n".join(lines)


def _listed(title: str, rows: list[str]) -> list[str]:
    more = [f"and {len(rows) - _MOST_LISTED} more"] if len(rows) > _MOST_LISTED else []
    return [f"### {title}", "", *(f"- {each}" for each in (*rows[:_MOST_LISTED], *more)), ""]


def _section(taken: Taken) -> Iterator[str]:
    account = taken.account
    yield from (f"### {_code(taken.program)} on {_code(taken.target)}", "")
    if taken.fails:
        yield from (f"Its snapshot is {'missing' if taken.state == MISSING else 'stale'}.", "")
    if account.compilers:
        yield from ("The compiler went from {} to {}.".format(*map(_code, account.compilers)), "")
    if account.figures:
        # Only our own words and numbers stand in the table, where a "|" would end a cell.
        yield from ("| Figure | Before | After | Change |", "|---|--:|--:|--:|")
        yield from (f"| `{name}` | {' | '.join(rest)} |" for name, *rest in account.figures)
        yield ""
    for title, rows in account.causes:
        yield from (f"{title}:", "")
        yield from (f"- {_code(place)}: {_code(what)}" for place, what in rows)
        yield ""
    if account.outline:
        yield from ("The outline:", "")
        for kind, change, *places in account.outline:
            yield f"- {_code(kind)}: {change} {', '.join(map(_code, places))}".rstrip()
        yield ""


def _code(words: str) -> str:
    """A code span, inside which Markdown, HTML and mentions are only text."""
    words = "".join(each if each.isprintable() else " " for each in words).strip() or "?"
    fence = "`" * (max(map(len, re.findall("`+", words)), default=0) + 1)
    return f"{fence} {words} {fence}" if "`" in words else f"`{words}`"
