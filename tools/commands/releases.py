"""hlo-lit releases: judges a test on each release or build, and names every change of verdict."""

import argparse
import itertools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import InvalidVersion, Version

from hlo_lit import _platforms as platforms
from hlo_lit._base.errors import Error, UsageError
from hlo_lit._builds import package_index, series, store

from .._cli import parallel
from .._cli.messages import complain, inform
from .._cli.options import add_jobs, add_json, spelled
from .._invoke import builds
from .._predicates import conditions
from .._predicates.predicate import Judgement, Predicate, untested

OLDEST = Version("0.7.1")
_SKIP_COMMIT, _STOP_BISECTING = 125, 255


class ReleaseRow(NamedTuple):
    release: str
    outcome: Judgement


class _ClearCache(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        size = store.remove(*store.folder().iterdir()) if store.folder().exists() else 0
        print(f"Removed {size / 1e6:,.0f} MB from {store.folder()}")
        parser.exit()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    help_ = "try the builds in this folder, in place of the published releases"
    add("--wheels", "--release", metavar="FOLDER", help=help_)
    add("--from", dest="first", metavar="V", help=f"{OLDEST}, or a folder's first, by default")
    add("--to", dest="last", metavar="V", help="the newest by default")
    add("--bisect", action="store_true", help="find one change between the two ends, by halving")
    help_ = "exit as git bisect run asks: with 0 for good, 1 for bad and 125 for untested"
    add("--git-bisect", action="store_true", help=help_)
    for each in platforms.GPUS:
        help_ = f"try only releases with a {each.title} plugin, as a script may need"
        add(f"--{each.feature}", action="store_true", help=help_)
    add("--dry-run", action="store_true", help="only say how much would be downloaded")
    add("--clear-cache", action=_ClearCache, nargs=0, help="remove the installed releases")
    add_json(parser)
    add_jobs(parser)
    conditions.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    if options.git_bisect:
        return _step_of_git_bisect(options)
    if (tables := _tables(options)) is None:
        return 0
    if all(row.outcome.verdict == "untested" for rows in tables for row in rows):
        raise UsageError(f"{options.input}: no release could be tested; see the reasons above")
    if options.bisect and not any(map(changes, tables)):
        raise UsageError(
            f"{options.input}: the two ends do not differ, so there is nothing to bisect; choose "
            "others with --from and --to, or drop --bisect to try every one"
        )
    return 0


def _step_of_git_bisect(options: argparse.Namespace) -> int:
    try:
        if not options.wheels or options.dry_run or len(_in_folder(options)) > 1:
            raise UsageError(
                "--git-bisect judges one build; give --wheels a folder that holds no earlier one"
            )
        verdicts = {row.outcome.verdict for rows in _tables(options) or () for row in rows}
    except Exception as error:
        complain(error if isinstance(error, Error) else repr(error))
        return _STOP_BISECTING  # Our usual status would blame the commit.
    return 1 if "bad" in verdicts else _SKIP_COMMIT if "untested" in verdicts else 0


def _tables(options: argparse.Namespace) -> list[list[ReleaseRow]] | None:
    """Each predicate's verdicts, which this prints. None in a dry run."""
    predicates = conditions.predicates(options)
    if not (options.first or options.last or options.dry_run or options.wheels):
        _require_testable(predicates, options.jobs)
    releases = _in_folder(options) if options.wheels else _published(options)
    gpus = {each: each.gpus().union(_asked_for(options)) for each in predicates}
    if options.dry_run or not options.bisect:
        for line in builds.downloads(itertools.product(releases.values(), {*gpus.values()})):
            inform(line)
    if options.dry_run:
        print(json.dumps({"releases": [*releases]}) if options.json else " ".join(releases))
        return None
    tables = {}
    for predicate in predicates:
        search = _ReleaseSearch(predicate, releases, gpus[predicate], options.jobs)
        tables[predicate.name] = search.bisected() if options.bisect else search.surveyed()
    reports = [_report(name, rows, [*releases], options) for name, rows in tables.items()]
    if options.json:
        print(json.dumps({"subjects": reports}, indent=2))
    else:
        print("\n\n".join(map(_text, reports, tables.values())))
    return [*tables.values()]


def _asked_for(options: argparse.Namespace) -> list[str]:
    return [each.feature for each in platforms.GPUS if getattr(options, each.feature)]


def _require_testable(predicates: Sequence[Predicate], jobs: int) -> None:
    """A mistyped flag should not cost the download of every release."""
    outcomes = parallel.each("Confirming", predicates, lambda each: each.attempt(), jobs)
    if all(each.verdict == "untested" for each in outcomes):
        raise UsageError(
            f"{predicates[0].name} cannot be judged on the installed release: "
            f"{outcomes[0].detail}\n"
            "  Mend that, or give --from or --to to try other releases all the same."
        )


def _published(options: argparse.Namespace) -> dict[str, str]:
    """For each a label, and its name for --release."""
    try:
        first, last = (each and Version(each) for each in (options.first, options.last))
    except InvalidVersion as error:
        raise UsageError(f"{error}; give --from and --to a version such as 0.11.1") from None
    first = first or min(OLDEST, last or OLDEST)
    if last and last < first:
        raise UsageError(f"--from {first} is later than --to {last}; swap them")
    if versions := package_index.releases(first, last):
        return {each: each for each in versions}
    raise UsageError(
        f"the package index has no jaxlib from {first}{f' to {last}' if last else ''}; "
        "check the range, and the index settings of pip and uv"
    )


def _in_folder(options: argparse.Namespace) -> dict[str, str]:
    found = series.builds_in(Path(os.path.abspath(options.wheels)))
    labels = [*found]
    ends = options.first or labels[0], options.last or labels[-1]
    for each in (each for each in ends if each not in found):
        raise UsageError(f"{options.wheels} has no build {each}; it has {', '.join(labels)}")
    first, last = map(labels.index, ends)
    if last < first:
        raise UsageError(f"--from {ends[0]} is later than --to {ends[1]}; swap them")
    return {each: found[each] for each in labels[first : last + 1]}


class _ReleaseSearch:
    """One predicate's verdicts on some releases, each of which is fetched when its turn comes."""

    def __init__(
        self, predicate: Predicate, releases: Mapping[str, str], gpus: frozenset[str], jobs: int
    ) -> None:
        predicate.measuring = True
        self._predicate, self._releases, self._gpus, self._jobs = predicate, releases, gpus, jobs
        self._rows: dict[str, ReleaseRow] = {}
        self._repeated: set[str] = set()

    def surveyed(self) -> list[ReleaseRow]:
        self._each("Testing", [*self._releases], self._judge)
        while self._repeat_at_changes():
            pass
        return self._in_order()

    def bisected(self) -> list[ReleaseRow]:
        while (label := self._next_to_try()) or self._repeat_at_changes():
            if label:
                self._rows[label] = self._judge(label)
                inform(f"{label} is {self._rows[label].outcome.verdict}")
        return self._in_order()

    def _next_to_try(self) -> str | None:
        """An end, or else the middle of a change. As in git's, one that is untested is skipped."""
        labels = [e for e in self._releases if e not in self._rows or self._is_tested(e)]
        for end in (each for each in labels[:1] + labels[-1:] if each not in self._rows):
            return end
        for before, after in changes(self._in_order())[:1]:
            if between := labels[labels.index(before.release) + 1 : labels.index(after.release)]:
                return between[len(between) // 2]
        return None

    def _is_tested(self, label: str) -> bool:
        return self._rows[label].outcome.verdict != "untested"

    def _in_order(self) -> list[ReleaseRow]:
        return [self._rows[each] for each in self._releases if each in self._rows]

    def _each(self, title: str, labels: list[str], work: Callable[[str], ReleaseRow]) -> None:
        self._rows |= {row.release: row for row in parallel.each(title, labels, work, self._jobs)}

    def _attempt(self, label: str) -> Judgement:
        return self._predicate.attempt(options={"release": self._releases[label]})

    def _judge(self, label: str) -> ReleaseRow:
        problem = builds.problem_with(self._releases[label], self._gpus)
        return ReleaseRow(label, untested(problem) if problem else self._attempt(label))

    def _repeat_at_changes(self) -> bool:
        """The findings are the changes, so the releases beside them must be steady."""
        beside = {row.release for pair in changes(self._in_order()) for row in pair}
        doubtful, self._repeated = sorted(beside - self._repeated), self._repeated | beside
        self._each("Repeating", doubtful, self._repeat)
        return bool(doubtful)

    def _repeat(self, label: str) -> ReleaseRow:
        row = self._rows[label]
        for _ in range(conditions.REPEATS - 1):
            if not (again := self._attempt(label)).is_like(row.outcome):
                return row._replace(outcome=untested(f"flaky: {row.outcome}, then {again}"))
        return row


def changes(rows: Iterable[ReleaseRow]) -> list[tuple[ReleaseRow, ReleaseRow]]:
    tested = [row for row in rows if row.outcome.verdict != "untested"]
    return [(a, b) for a, b in itertools.pairwise(tested) if a.outcome.verdict != b.outcome.verdict]


def _report(
    name: str, rows: list[ReleaseRow], order: list[str], options: argparse.Namespace
) -> dict[str, Any]:
    found = [
        {
            "after": before.release,
            "release": after.release,
            "verdict": after.outcome.verdict,
            "untested_between": order[order.index(before.release) + 1 : order.index(after.release)],
        }
        for before, after in changes(rows)
    ]
    tested = [row for row in rows if row.outcome.verdict != "untested"]
    runs = itertools.groupby(tested, lambda row: row.outcome.verdict)
    bad_runs = [[*run] for verdict, run in runs if verdict == "bad"]
    first, last = (found[0]["after"], found[-1]["release"]) if found else (order[0], order[-1])
    own = ["--from", str(first), "--to", str(last), *(f"--{gpu}" for gpu in _asked_for(options))]
    own += spelled(options, "wheels")
    return {
        "name": name,
        "releases": [{"release": release, **outcome.to_json()} for release, outcome in rows],
        "not_tried": [each for each in order if each not in dict(rows)],
        "changes": found,
        "bad": [[run[0].release, run[-1].release] for run in bad_runs],
        "reproduce": conditions.command_line(
            "releases", options.input if "::" in options.input else name, own, options
        ),
    }


def _text(report: dict[str, Any], rows: list[ReleaseRow]) -> str:
    lines = [report["name"]]
    width = max(8, *(len(row.release) for row in rows)) + 2
    for release, outcome in rows:
        figures = ", ".join(f"{key} {value:,}" for key, value in outcome.figures.items())
        notes = [figures] if figures else []
        if outcome.detail and not (figures and outcome.kind == "budget"):
            notes.append(outcome.headline[:500])
        time = f"{outcome.seconds:.1f} s" if outcome.seconds else ""
        lines.append(
            f"  {release:<{width}}{outcome.verdict:<9}{time:>8}  {'; '.join(notes)}".rstrip()
        )
    for change in report["changes"]:
        word = "Breaks" if change["verdict"] == "bad" else "Mended"
        doubt = "".join(f" or {each} (untested)" for each in change["untested_between"])
        lines.append(f"{word} in {change['release']}{doubt}, after {change['after']}.")
    if count := len(report["not_tried"]):
        lines.append(f"{count} more were not tried, and may hold other changes.")
    elif report["bad"]:
        spans = (first if first == last else f"{first} to {last}" for first, last in report["bad"])
        lines.append(f"Bad on {', '.join(spans)}.")
    elif any(row["verdict"] == "good" for row in report["releases"]):
        lines.append("Good on every release that was tested.")
    return "\n".join([*lines, f"To reproduce: {report['reproduce']}"])
