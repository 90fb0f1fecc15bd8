"""The findings of `upgrade`, as text and as Markdown."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

from hlo_lit import _platforms as platforms
from hlo_lit._base import ranges

_KINDS = {
    "breaks": "Tests that start to fail",
    "known": "Tests that start to fail as their XFAIL expects",
    "untested": "Tests that no longer run",
    "flaky": "Flaky tests",
    "mends": "Tests that start to pass",
    "other": "Other changes of verdict",
}
_SHOWN_AT_ONCE = 20


class _Table(NamedTuple):
    title: str
    header: tuple[str, ...]  # Empty for a plain list of names.
    rows: list[tuple[str, ...]]
    folded: bool = False  # Whether a pull request shows it only on request.


def text(report: dict[str, Any]) -> str:
    lines = [f"jaxlib {report['from']} to {report['to']}: {_summary(report)}"]
    for title, header, rows, _ in _tables(report):
        lines += ["", f"{title} ({len(rows)})"]
        if len(header) == 1:
            lines += (f"  {each}" for (each,) in rows)
        elif header:
            for name, old, new, *rest in rows:
                lines.append(f"  {name}: {old} -> {new}  {' '.join(rest)}".rstrip())
        else:
            names = ", ".join(name for (name,) in rows)
            wrapped = textwrap.wrap(names, 98, break_on_hyphens=False, break_long_words=False)
            lines += (f"  {each}" for each in wrapped)
    return "\n".join([*lines, "", *(f"{what}: {command}" for what, command in _commands(report))])


def markdown(report: dict[str, Any]) -> str:
    parts = [f"## jaxlib {report['from']} to {report['to']}", _summary(report)]
    for title, header, rows, folded in _tables(report):
        if header:
            cells = ([_code(each).replace("|", r"\|") for each in row] for row in rows)
            table = [header, ["---"] * len(header), *cells]
            body = "\n".join(f"| {' | '.join(row)} |" for row in table)
        else:
            body = ", ".join(_code(name) for (name,) in rows)
        heading = f"{title} ({len(rows)})"
        if folded:
            parts += [f"<details><summary>{heading}</summary>", body, "</details>"]
        else:
            parts += [f"### {heading}", body]
    return "\n\n".join(parts + [f"{what}: {_code(command)}" for what, command in _commands(report)])


def _summary(report: dict[str, Any]) -> str:
    kinds = [each["kind"] for each in report["flips"]]
    counts = [
        f"tests: {report['tests']} ({report['fixture_tests']} of the fixture)",
        f"starting to fail: {kinds.count('breaks') + kinds.count('known')}",
        f"starting to pass: {kinds.count('mends')}",
        f"skipped on both: {report['skipped']}",
        f"budgets that move: {len(report['budgets'])}",
        f"other figures that move: {len(report['figures'])}",
    ]
    if report["times"] is not None:
        verdicts = [each["verdict"] for each in report["times"]]
        counts.append(f"programs timed: {len(verdicts)} ({verdicts.count('slower')} slower)")
    return ", ".join(counts)


def _commands(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for flip in [each for each in report["flips"] if each["kind"] == "breaks"][:1]:
        yield "To follow the first failure", flip["reproduce"]
    yield "To reproduce", report["reproduce"]


def _tables(report: dict[str, Any]) -> list[_Table]:
    sides = (report["from"], report["to"])
    rows: list[tuple[str, ...]] = []
    for gpu, each in report["plugins"].items():
        old, new = each["from"], each["to"]
        rows.append((platforms.EXTRAS[gpu].title, old, new, "the same" if old == new else ""))
    tables = [_Table("GPU plugins", ("Platform", *sides, "Note"), rows)]
    for kind, title in _KINDS.items():
        flips = [each for each in report["flips"] if each["kind"] == kind]
        rows = [(f["name"], f["from"], f["to"], f["detail"][:300]) for f in flips]
        tables.append(_Table(title, ("Test", *sides, "Why"), rows))
    tables.append(_Table("Tests that fail on both", (), [(n,) for n in report["still_failing"]]))
    for key, title in (("budgets", "Budgets that move"), ("figures", "Other figures that move")):
        rows = [_figure_row(each) for each in report[key]]
        is_long = key == "figures" and len(rows) > _SHOWN_AT_ONCE
        tables.append(_Table(title, ("Figure", *sides, "Change", "Cause"), rows, is_long))
    rows = [_time_row(each) for each in report["times"] or ()]
    title = "Times on the CPU, as the median and the range of the rounds"
    tables.append(_Table(title, ("Program", *sides, "Change", "Verdict"), rows))
    rows = [(f"{e['name']} ({e['of']}): {e['why'][:300]}",) for e in report["not_compared"]]
    tables.append(_Table("Programs that were not compared", ("Program and reason",), rows))
    rows = [(each["name"], each["from"], each["to"]) for each in report["flags"]["defaults"]]
    tables.append(_Table("Flags with a new default", ("Flag", *sides), rows))
    passes = {f"{platforms.named(key).title} passes": v for key, v in report["passes"].items()}
    for what, found in {"Flags": report["flags"], **passes}.items():
        for how in ("vanished", "appeared"):
            names: list[tuple[str, ...]] = [(name,) for name in found.get(how, [])]
            tables.append(_Table(f"{what} that {how}", (), names, folded=True))
        if "unknown" in found:
            tables.append(_Table(f"Why {what} were not compared", (), [(found["unknown"],)]))
    return [each for each in tables if each.rows]


def _figure_row(moved: dict[str, Any]) -> tuple[str, ...]:
    name, old, new = f"{moved['name']} {moved['key']}", moved["from"], moved["to"]
    return name, f"{old:,}", f"{new:,}", ranges.change(old, new), f"cause: {moved['cause']}"


def _time_row(timed: dict[str, Any]) -> tuple[str, ...]:
    old, new = timed["from"], timed["to"]
    cells = (
        "{} ms ({} to {})".format(*(f"{side[e] * 1000:,.3f}" for e in ("median", "least", "most")))
        for side in (old, new)
    )
    verdict = "within the spread" if timed["verdict"] == "unclear" else timed["verdict"]
    return timed["name"], *cells, f"{new['median'] / old['median'] - 1:+.1%}", verdict


def _code(value: str) -> str:
    """A code span, in which names from tests and messages stay text."""
    value = " ".join(value.split())
    ticks = "`" * (1 + max(map(len, re.findall("`+", value)), default=0))
    padding = " " if "`" in value else ""
    return value and f"{ticks}{padding}{value}{padding}{ticks}"
