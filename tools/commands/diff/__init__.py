"""hlo-lit diff: one module under two flag sets, targets or releases."""

import argparse
import contextlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from hlo_lit._base import ranges
from hlo_lit._base.errors import Error, UsageError
from hlo_lit._base.ranges import Figures
from hlo_lit._compile.journal import Recording
from hlo_lit._hlo import syntax
from hlo_lit._request import budget
from hlo_lit._request.compile import Compile
from hlo_lit._request.settings import Settings

from ..._cli import parallel
from ..._cli.messages import complain, repeating, warn
from ..._cli.options import add_release, check_output, spelled
from ..._harness import inputs
from ..._invoke import recorder
from ..._text import code_blocks, compare, listings
from . import contributors, diff_text, divergences, html_page, snapshots

_SIDES = ("old", "new")


class _Side(NamedTuple):
    name: str
    compile: Compile
    stored: Figures  # Those of the snapshot that it stands for.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT [NEW_INPUT] [options] [-- FLAGS] [--old FLAGS] [--new FLAGS]"
    parser.epilog = (
        "After '--' come hlo-opt's flags, --stage among them: first those of both sides, then "
        "after --old and --new those of one. The status is 0 for the same, 1 for different, 2 for "
        "trouble."
    )
    parser.allow_abbrev = False
    parser.add_argument("input", metavar="INPUT", help=inputs.HELP)
    parser.add_argument("other", nargs="?", metavar="NEW_INPUT", help="another for the new side")
    add_release(parser, "release", "compile the new side with this release or build")
    add_release(parser, "against", "compile the old side with this one")
    for side in _SIDES:
        # With no flags for both sides, the "--" may be left out.
        parser.add_argument(f"--{side}", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.add_argument(
        "--brief", action="store_true", help="print the stats and the pass, but no lines"
    )
    parser.add_argument("-o", "--output", metavar="PAGE", help="also write both sides as a page")
    parser.add_argument(
        "--snapshot",
        nargs="?",
        const="",
        metavar="FILE",
        help="make the program of the test's stale snapshot, or of this one, the old side",
    )
    inputs.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    try:
        sides, stage = _sides(options)
        for side in sides if options.output is not None else ():
            check_output(options.output, side.compile.file)
        old, new = recordings = _recordings(sides, with_code=bool(options.output))
        across = old.compiler["release"] != new.compiler["release"]
        found = list(divergences.Pipelines(old, new, across).divergences())
        report = _report(sides, stage, recordings, found)
        report["command"] = _command(options)
        if options.output:
            html_page.write(options.output, report, recordings, found)
    except Error as error:
        complain(error)
        return 2
    if options.json:
        print(json.dumps(report, indent=2, default=ranges.published))
    else:
        diff_text.show(report, options.brief or bool(options.output))
        if options.output:
            print(f"Wrote {options.output}.")
    for name in _SIDES:
        for warning in report[name]["warnings"]:
            warn(f"{name}: {warning}")
        if report[name]["error"]:
            complain(f"{name}: {report[name]['error']}")
    return {True: 0, False: 1, None: 2}[report["same"]]


def _words_of(options: argparse.Namespace) -> list[str]:
    words = list(options.rest)
    for name in _SIDES:
        if (given := getattr(options, name)) is not None:
            words += f"--{name}", *given
    return words


def _sides(options: argparse.Namespace) -> tuple[list[_Side], str]:
    flags: dict[str, list[str]] = {"both": [], "old": [], "new": []}
    group = "both"
    for word in _words_of(options):
        if word in ("--old", "--new"):
            group = word[2:]
        else:
            flags[group].append(word)
    both, *own = map(inputs.settings_of, flags.values())
    releases, stored = [options.against, options.release], dict[str, Figures]()
    if options.snapshot is not None:
        pair, snapshot = snapshots.sides_of(options)
        stored["old"] = snapshot.figures
        if snapshot.compiler != str(pair[1]().build):
            releases[0] = releases[0] or snapshot.compiler.rpartition(" ")[2]
    elif options.other:
        pair = [inputs.resolvers(each, options)[0] for each in (options.input, options.other)]
    elif flags["old"] or flags["new"] or any(releases):
        pair = inputs.resolvers(options.input, options)[:1] * 2
    elif len(pair := inputs.resolvers(options.input, options)) != 2:
        raise UsageError(
            f"{options.input}: nothing tells the two sides apart; give flags after --old or --new, "
            "a release with --release or --against, a second input such as FILE@ROW, or "
            "--snapshot"
        )
    sides = []
    for name, resolver, given, release in zip(_SIDES, pair, own, releases, strict=True):
        chosen = Settings({"release": release} if release else {})
        with _on_side(name):
            sides.append(_Side(name, resolver(both, chosen, given), stored.get(name, {})))
    old, new = (each.compile.request.stage for each in sides)
    if old != new:
        raise UsageError(
            f"the old side has --stage={old} and the new --stage={new}; give one --stage for both"
        )
    if old in ("html", "executable"):
        raise UsageError(f"--stage={old} is no listing to compare; use --stage=hlo or thunks")
    return sides, old


@contextlib.contextmanager
def _on_side(name: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise UsageError(f"{name}: {error}") from None


def _recordings(sides: list[_Side], with_code: bool) -> list[Recording]:
    def record(side: _Side) -> Recording:
        with _on_side(side.name):
            return recorder.record(side.compile, False, with_code)

    return parallel.each("Compiling", sides, record, jobs=2)


def _report(
    sides: list[_Side], stage: str, recordings: list[Recording], found: list[divergences.Divergence]
) -> dict[str, Any]:
    old, new = recordings
    across = old.compiler["release"] != new.compiler["release"]
    complete = all(_has(each, stage) for each in recordings)
    changes = _changes(stage, recordings, across) if complete else []

    # Figures can be compared only if they were taken at the same point.
    common = old.stats.keys() & new.stats.keys()
    point = next((each for each in ("stats", "hlo-backend", "hlo") if each in common), None)
    before, after = (each.stats[point] if point else {} for each in recordings)
    stats = {key: [e.get(key, ranges.unknown()) for e in (before, after)] for key in before | after}
    stats = {key: pair for key, pair in stats.items() if pair[0] != pair[1]}

    # Figures that have the same range on both sides may still differ.
    inexact = [key for key, e in before.items() if not isinstance(e, int) and key not in stats]
    if not found and old.compiler == new.compiler:
        # One program has one amount of work, but its code may follow the flags.
        lost = (key for key in budget.FIRST_KEYS if ranges.is_unknown(before.get(key, 0)))
        doubtful = {*lost, *budget.GPU_KEYS}
        inexact = [key for key in inexact if key in doubtful]
    if stage == "stats" and inexact and not stats:
        complete = False

    same = not (stats if stage == "stats" else changes) if complete else None
    elided = [*dict.fromkeys(e.compile.file for e in sides if _leaves_out_constants(e.compile))]
    report: dict[str, Any] = {
        "stage": stage,
        "same": None if same and elided else same,
        "elided": elided if same else [],
        "stats": stats,
        "inexact": inexact,
        "measured_at": point,
        "contributors": contributors.compare(old, new),
        "partings": [_describe(each, sides) for each in found],
        "changes": diff_text.in_hunks(changes),
    }
    for side, recording in zip(sides, recordings, strict=True):
        warnings, error = recording.warnings, recording.error
        if error and _has(recording, stage):
            warnings, error = [*warnings, f"the compile fails after this stage: {error}"], ""
        measured = recording.stats.get("stats", {})
        if odd := [key for key, each in side.stored.items() if measured.get(key, each) != each]:
            warnings = [*warnings, f"this is not quite the snapshot's program: {odd[0]} differs"]
        facts = {"command": side.compile.command(), "warnings": warnings, "error": error}
        report[side.name] = {**recording.compiler, **facts}
    return report


def _leaves_out_constants(compile_: Compile) -> bool:
    """XLA invents the same values for any two such constants."""
    texts = (e.data.decode(errors="replace") for e in compile_.sections if e.format == "hlo")
    return any(map(syntax.elided_constants, texts))


def _describe(divergence: divergences.Divergence, sides: list[_Side]) -> dict[str, Any]:
    step, side = divergence.step, sides[divergence.side != "old"]
    command = None
    if step and step.name:
        stage = "hlo-backend" if step.backend else "hlo"
        command = side.compile.replace(stage=stage, print_after=f"^{step.name}$").command()
    return {
        "pass": step.name if step else None,
        "side": divergence.side,
        "reason": divergence.reason,
        "command": command,
    }


def _has(recording: Recording, stage: str) -> bool:
    if stage == "stats":
        return not recording.error
    # --stop-after ends a compile before its stage, and hlo-opt prints the module as it is then.
    stopped = stage == "hlo-backend" and not recording.error
    return stopped or stage in recording.reached or stage in recording.outputs


def _changes(stage: str, recordings: list[Recording], across: bool) -> list[compare.Change]:
    if stage == "stats":
        return []
    outputs = [each.outputs.get(stage, "") for each in recordings]
    read = {"thunks": listings.thunks, "buffer-assignment": listings.buffers}.get(stage)
    if stage not in recorder.RECORDED and not read:
        old, new = (code_blocks.blocks(stage, each) for each in outputs)
        return compare.compare(old, new).changes
    # Every stage but hlo is made from the last state that the backend's passes leave.
    texts = (each.text(each.reached["hlo"] if stage == "hlo" else -1) for each in recordings)
    old, new = (listings.hlo(each, across) for each in texts)
    modules = compare.compare(old, new)
    if not read:
        return modules.changes
    renaming = {before: after for (scope, before), (_, after) in modules.renaming.items() if scope}
    return compare.compare(read(outputs[0], renaming), read(outputs[1], {})).changes


def _command(options: argparse.Namespace) -> str:
    words = ["hlo-lit", "diff", *filter(None, (options.input, options.other))]
    words += spelled(options, "against", "release", "run", "section")
    if options.snapshot is not None:
        words.append(f"--snapshot={options.snapshot}".removesuffix("="))
    flags = _words_of(options)
    return repeating([*words, "--", *flags] if flags else words)
