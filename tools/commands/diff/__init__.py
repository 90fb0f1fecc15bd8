"""hlo-lit diff: one module under two flag sets, targets or releases."""

import argparse
import json
from typing import Any, NamedTuple

from packaging.version import Version

from hlo_lit import _platforms as platforms
from hlo_lit._base.errors import Error, UsageError
from hlo_lit._compile.journal import Recording
from hlo_lit._request import budget, command_line

from ..._cli import parallel
from ..._cli.messages import complain, warn
from ..._cli.options import spelled
from ..._environments import release_cache
from ..._harness import inputs
from ..._invoke import flag_words, recorder
from ..._invoke.compile import Compile
from ..._text import code_blocks, compare, listings
from . import contributors, diff_text, divergences

_SIDES = ("old", "new")


class _Side(NamedTuple):
    name: str
    compile: Compile
    release: Version | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT [NEW_INPUT] [options] [-- FLAGS] [--old FLAGS] [--new FLAGS]"
    parser.epilog = (
        "After '--' come hlo-opt's flags, --stage among them: first those of both sides, then "
        "after --old and --new those of one. The status is 0 for the same, 1 for different, 2 for "
        "trouble."
    )
    parser.allow_abbrev = False
    parser.add_argument(
        "input", metavar="INPUT", help="a module, a dump, or a test (FILE, FILE@ROW or FILE::NAME)"
    )
    parser.add_argument("other", nargs="?", metavar="NEW_INPUT", help="another for the new side")
    for side in _SIDES:
        help_ = f"compile the {side} side with this jaxlib instead of the installed one"
        parser.add_argument(
            f"--{side}-release", type=release_cache.version, metavar="VERSION", help=help_
        )
        # With no flags for both sides, the "--" may be left out.
        parser.add_argument(f"--{side}", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.add_argument(
        "--brief", action="store_true", help="print the stats and the pass, but no lines"
    )
    inputs.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    try:
        sides, stage = _sides(options)
        report = _report(sides, stage, _recordings(sides))
        report["command"] = _command(options)
    except Error as error:
        complain(error)
        return 2
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        diff_text.show(report, options.brief)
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
    inputs.check_flags([flag for each in flags.values() for flag in each])

    found = inputs.compiles(options.input, options)
    releases = options.old_release, options.new_release
    if options.other:
        pair = [found[0], inputs.compiles(options.other, options)[0]]
    elif flags["old"] or flags["new"] or any(releases):
        pair = [found[0]] * 2
    elif len(found) == 2:
        pair = found
    else:
        raise UsageError(
            f"{options.input}: nothing tells the two sides apart; give flags after --old or --new, "
            "a release with --old-release or --new-release, or a second input such as FILE@ROW"
        )
    sides = [
        _Side(name, each.adding(flags["both"]).adding(flags[name]), release)
        for name, each, release in zip(_SIDES, pair, releases, strict=True)
    ]
    old, new = (command_line.parse(each.compile.flags).get("stage") or "hlo" for each in sides)
    if old != new:
        raise UsageError(
            f"the old side has --stage={old} and the new --stage={new}; give one --stage for both"
        )
    if old in ("html", "executable"):
        raise UsageError(f"--stage={old} is no listing to compare; use --stage=hlo or thunks")
    return sides, old


def _recordings(sides: list[_Side]) -> list[Recording]:
    needs = {
        side: release_cache.Need(str(side.release), flag_words.gpus_of(side.compile.flags))
        for side in sides
        if side.release
    }
    ready = release_cache.require(needs.values(), jobs=2)

    def record(side: _Side) -> Recording:
        try:
            return recorder.record(
                side.compile, False, ready[needs[side]] if side.release else None
            )
        except Error as error:
            raise UsageError(f"{side.name}: {error}") from None

    return parallel.each("Compiling", sides, record, jobs=2)


def _report(sides: list[_Side], stage: str, recordings: list[Recording]) -> dict[str, Any]:
    old, new = recordings
    across = old.compiler["release"] != new.compiler["release"]
    complete = all(_has(each, stage) for each in recordings)
    changes = _changes(stage, recordings, across) if complete else []

    # Figures can be compared only if they were taken at the same point.
    common = old.stats.keys() & new.stats.keys()
    point = next((each for each in ("stats", "hlo-backend", "hlo") if each in common), None)
    before, after = (each.stats[point] if point else {} for each in recordings)
    stats = {key: [before.get(key), after.get(key)] for key in before | after}
    stats = {key: pair for key, pair in stats.items() if pair[0] != pair[1]}

    if stage == "stats" and complete and not stats:
        # Figures that neither side could measure may differ.
        figures = platforms.named(old.compiler["platform"]).figures
        complete = point != "stats" or before.keys() >= {*figures} & {*budget.FIRST_KEYS}

    found = divergences.Pipelines(old, new, across).divergences()
    report: dict[str, Any] = {
        "stage": stage,
        "same": not (stats if stage == "stats" else changes) if complete else None,
        "stats": stats,
        "measured_at": point,
        "contributors": contributors.compare(old, new),
        "partings": [_describe(each, sides) for each in found],
        "changes": [
            {"old": each.old, "new": each.new, "hunks": diff_text.hunks(each.rows)}
            for each in changes
        ],
    }
    for side, recording in zip(sides, recordings, strict=True):
        warnings, error = recording.warnings, recording.error
        if error and _has(recording, stage):
            warnings, error = [*warnings, f"the compile fails after this stage: {error}"], ""
        facts = {"command": side.compile.command(), "warnings": warnings, "error": error}
        report[side.name] = {**recording.compiler, **facts}
    return report


def _describe(divergence: divergences.Divergence, sides: list[_Side]) -> dict[str, Any]:
    step, side = divergence.step, sides[divergence.side != "old"]
    command = None
    if step and step.name and not side.release:
        stage = "--stage=hlo-backend" if step.backend else "--stage=hlo"
        command = side.compile.command(stage, f"--print-after=^{step.name}$")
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
    words += spelled(options, "old-release", "new-release", "run", "section")
    flags = _words_of(options)
    return flag_words.shell_command([*words, *["--"] * bool(flags), *flags])
