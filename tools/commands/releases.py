"""hlo-lit releases: judges a test on each published release, and names every change of verdict."""

import argparse
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from packaging.version import Version

from hlo_lit import _platforms as platforms
from hlo_lit._base.errors import UsageError
from hlo_lit._hlo import old_syntax

from .._cli import parallel
from .._cli.messages import inform
from .._cli.options import add_jobs, add_json
from .._environments import package_index, release_cache
from .._environments.environment import Environment
from .._predicates import conditions
from .._predicates.predicate import Judgement, Predicate, untested

OLDEST = Version("0.7.1")


class ReleaseRow(NamedTuple):
    release: str
    outcome: Judgement
    module: str | None = None  # What the release was given, if it could not parse the original.


class _ClearCache(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(f"Removed {release_cache.clear() / 1e6:,.0f} MB from {package_index.folder()}")
        parser.exit()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, version = parser.add_argument, release_cache.version
    add("--from", dest="first", type=version, metavar="V", help=f"{OLDEST} by default")
    add("--to", dest="last", type=version, metavar="V", help="the newest by default")
    for each in platforms.GPUS:
        help_ = f"install the {each.title} plugins, as a script may need"
        add(f"--{each.feature}", action="store_true", help=help_)
    add("--dry-run", action="store_true", help="only say how much would be downloaded")
    add("--clear-cache", action=_ClearCache, nargs=0, help="remove the installed releases")
    add_json(parser)
    add_jobs(parser)
    conditions.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    predicates = conditions.predicates(options)
    if not (options.first or options.last or options.dry_run):
        _require_testable(predicates, options.jobs)
    versions = _versions(options.first or min(OLDEST, options.last or OLDEST), options.last)
    needs = {}
    for predicate in predicates:
        gpus = predicate.gpus().union(_asked_for(options))
        needs[predicate] = [release_cache.Need(version, gpus) for version in versions]
    ready = release_cache.prepare(
        itertools.chain(*needs.values()), options.jobs, exact=True, dry_run=options.dry_run
    )
    if options.dry_run:
        for line in dict.fromkeys(f"{need.version} {why}" for need, why in ready.items()):
            inform(f"jaxlib {line}")
        print(json.dumps({"releases": versions}) if options.json else " ".join(versions))
        return 0
    tables = {
        predicate.name: survey(predicate, {each.version: ready[each] for each in own}, options.jobs)
        for predicate, own in needs.items()
    }
    reports = [_report(name, rows, options) for name, rows in tables.items()]
    if options.json:
        print(json.dumps({"subjects": reports}, indent=2))
    else:
        print("\n\n".join(map(_text, reports, tables.values())))
    if all(row.outcome.verdict == "untested" for rows in tables.values() for row in rows):
        raise UsageError(f"{options.input}: no release could be tested; see the reasons above")
    return 0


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


def _versions(first: Version, last: Version | None) -> list[str]:
    if last and last < first:
        raise UsageError(f"--from {first} is later than --to {last}; swap them")
    if versions := package_index.releases(first, last):
        return versions
    raise UsageError(
        f"the package index has no jaxlib from {first}{f' to {last}' if last else ''}; "
        "check the range, and the index settings of pip and uv"
    )


def survey(
    predicate: Predicate, environments: dict[str, Environment | str], jobs: int
) -> list[ReleaseRow]:
    predicate.measuring = True
    text = predicate.text()
    without_locations = old_syntax.without_locations(text)

    def attempt(release: str, module: str | None = None) -> ReleaseRow:
        environment = environments[release]
        if isinstance(environment, str):
            return ReleaseRow(release, untested(environment))
        return ReleaseRow(release, predicate.attempt(module, environment=environment), module)

    def judge(release: str) -> ReleaseRow:
        row = attempt(release)
        if row.outcome.verdict == "untested" and without_locations != text:
            return attempt(release, without_locations)
        return row

    def repeat(row: ReleaseRow) -> ReleaseRow:
        for _ in range(conditions.REPEATS - 1):
            again = attempt(row.release, row.module).outcome
            if not again.is_like(row.outcome):
                return row._replace(outcome=untested(f"flaky: {row.outcome}, then {again}"))
        return row

    rows = {row.release: row for row in parallel.each("Testing", [*environments], judge, jobs)}
    # The findings are the changes, so the releases beside them must be steady.
    repeated: set[str] = set()
    while doubtful := {row.release for pair in changes(rows.values()) for row in pair} - repeated:
        repeated |= doubtful
        again = parallel.each("Repeating", [rows[each] for each in doubtful], repeat, jobs)
        rows.update({row.release: row for row in again})
    return list(rows.values())


def changes(rows: Iterable[ReleaseRow]) -> list[tuple[ReleaseRow, ReleaseRow]]:
    tested = [row for row in rows if row.outcome.verdict != "untested"]
    return [(a, b) for a, b in itertools.pairwise(tested) if a.outcome.verdict != b.outcome.verdict]


def _report(name: str, rows: list[ReleaseRow], options: argparse.Namespace) -> dict[str, Any]:
    order = [row.release for row in rows]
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
    return {
        "name": name,
        "releases": [
            {"release": release, **outcome.to_json(), "locations_removed": module is not None}
            for release, outcome, module in rows
        ],
        "changes": found,
        "bad": [[run[0].release, run[-1].release] for run in bad_runs],
        "reproduce": conditions.command_line(
            "releases", options.input if "::" in options.input else name, own, options
        ),
    }


def _text(report: dict[str, Any], rows: list[ReleaseRow]) -> str:
    lines = [report["name"]]
    for release, outcome, module in rows:
        figures = ", ".join(f"{key} {value:,}" for key, value in outcome.figures.items())
        notes = [figures] if figures else []
        if outcome.detail and not (figures and outcome.kind == "budget"):
            notes.append(outcome.headline[:500])
        if module is not None:
            notes.append("source locations removed")
        time = f"{outcome.seconds:.1f} s" if outcome.seconds else ""
        lines.append(f"  {release:<10}{outcome.verdict:<9}{time:>8}  {'; '.join(notes)}".rstrip())
    for change in report["changes"]:
        word = "Breaks" if change["verdict"] == "bad" else "Mended"
        doubt = "".join(f" or {each} (untested)" for each in change["untested_between"])
        lines.append(f"{word} in {change['release']}{doubt}, after {change['after']}.")
    if report["bad"]:
        spans = (first if first == last else f"{first} to {last}" for first, last in report["bad"])
        lines.append(f"Bad on {', '.join(spans)}.")
    elif any(row["verdict"] == "good" for row in report["releases"]):
        lines.append("Good on every release that was tested.")
    return "\n".join([*lines, f"To reproduce: {report['reproduce']}"])
