"""The data of the page that shows two compiles side by side. The files in page/ are its views."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hlo_lit._base import ranges
from hlo_lit._compile import explanations
from hlo_lit._compile.explanations import Contributor
from hlo_lit._compile.journal import Recording
from hlo_lit._hlo import hlo_text

from ... import _page
from ..._text import compare, listings
from . import contributors, diff_text, kernels
from .divergences import Divergence

_SCRIPTS = [Path(__file__).with_name("page") / f"{e}.js" for e in ("sides", "summary", "main")]
_SIDES = ("old", "new")
_WHOLE = 100  # Lines of context, which is all of nearly any fusion.


def write(
    output: str, report: dict[str, Any], recordings: Sequence[Recording], found: list[Divergence]
) -> None:
    old, new = recordings
    across = old.compiler["release"] != new.compiler["release"]
    compilers = [_page.compiler_in_words(each.compiler) for each in recordings]
    partings = [
        {**described, "sentence": sentence, "changes": _after(each, old, new, across)}
        for each, described, sentence in zip(
            found, report["partings"], diff_text.partings(report), strict=False
        )
    ]
    facts = {
        "title": " and ".join(dict.fromkeys(hlo_text.name_of(e.lines[0]) for e in recordings)),
        "compiler": " and ".join(dict.fromkeys(compilers)),
        "sides": [
            report[e] | {"compiler": said} for e, said in zip(_SIDES, compilers, strict=True)
        ],
        "warnings": [f"{side}: {each}" for side in _SIDES for each in report[side]["warnings"]],
        "verdict": diff_text.verdict(report),
        "figures": _figures(report, old, new),
        "contributors": list(_contributors(report["contributors"])),
        "partings": partings,
        "kernels": _kernels(old, new, across),
        **{key: report[key] for key in ("command", "stage", "measured_at", "inexact", "changes")},
    }
    _page.write(output, _SCRIPTS, facts)


def _figures(report: dict[str, Any], old: Recording, new: Recording) -> list[list[Any]]:
    """A key, its two values, and the change, which is None if it has not moved."""
    before, after = (each.stats.get(report["measured_at"], {}) for each in (old, new))
    moved = report["stats"]
    return [
        [key, *moved[key], ranges.change(*moved[key])]
        if key in moved
        else [key, before.get(key, ranges.unknown()), after.get(key, ranges.unknown()), None]
        for key in before | after
    ]


def _contributors(found: dict[str, dict[str, list[dict[str, Any]]]]) -> Iterable[list[Any]]:
    for key, sides in found.items():
        went, came = (
            [explanations.cells(Contributor(**each), "bytes") for each in sides[name]]
            for name in ("went", "came")
        )
        yield [contributors.title(key), went, came]


def _after(found: Divergence, old: Recording, new: Recording, across: bool) -> list[dict[str, Any]]:
    """How the modules differ once the pass has run."""
    a, b = found.states
    texts = old.text(a + (found.side != "new")), new.text(b + (found.side != "old"))
    return diff_text.in_hunks(compare.compare(*(listings.hlo(e, across) for e in texts)).changes)


def _kernels(old: Recording, new: Recording, across: bool) -> dict[str, Any] | None:
    if not all("stats" in each.stats for each in (old, new)):
        return None
    stage, same, pairs = kernels.of(old, new, across)
    listed = []
    for before, after, times in pairs:
        sides = before, after
        hlo, code = [e.hlo if e else [] for e in sides], [e.code if e else [] for e in sides]
        listed.append(
            {
                "sides": [each and [each.name, each.shape, each.place] for each in sides],
                "times": times,
                "hlo": diff_text.in_hunks(compare.compare(*hlo).changes, context=_WHOLE),
                "code": diff_text.in_hunks(compare.compare(*code).changes),
            }
        )
    return {"stage": stage, "same": same, "pairs": listed}
