"""hlo-lit explore: a whole compile as one page."""

import argparse
import itertools
import json

from hlo_lit._base import ranges
from hlo_lit._compile.journal import PassRun, Recording

from ..._cli import parallel
from ..._cli.messages import complain, warn
from ..._cli.options import add_output, check_output
from ..._harness import inputs
from ..._invoke import recorder
from . import html_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT -o PAGE [options] [-- hlo-opt flags]"
    parser.add_argument("input", metavar="INPUT", help=inputs.HELP)
    add_output(parser, "PAGE", "the file to write")
    inputs.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    given = inputs.settings_of(options.rest)
    first, *others = inputs.resolvers(options.input, options)
    compile_ = first(given).replace(stage="hlo")
    check_output(options.output, compile_.file)
    [recording] = parallel.each("Compiling", [compile_], lambda c: recorder.record(c, True), 1)
    command = html_page.command(recording, compile_)
    html_page.write(options.output, recording, compile_)

    changes = _changes(recording)
    if options.json:
        passes = [
            {"pass": e.name, "round": e.round, "seconds": e.seconds}
            | {"stats": recording.states[e.state].stats}
            for e in changes
        ]
        report = {"page": options.output, **recording.compiler, "passes": passes}
        facts = {"stats": html_page.final_stats(recording), "error": recording.error}
        print(
            json.dumps({**report, **facts, "command": command}, indent=2, default=ranges.published)
        )
    else:
        runs = sum(bool(each.name) for each in recording.steps)
        print(f"Wrote {options.output}: {len(changes)} of {runs} pass runs changed the module.")
        if others:
            print(f"The test has {len(others) + 1} compiles; pick another with FILE@ROW or --run.")
        print(f"To reproduce the compile: {command}")
    for warning in recording.warnings:
        warn(warning)
    if recording.error:
        complain(f"{recording.error}\n  The page shows what ran before.")
    return 1 if recording.error else 0


def _changes(recording: Recording) -> list[PassRun]:
    steps = itertools.pairwise([PassRun("", 0, 0, False), *recording.steps])
    return [step for before, step in steps if step.name and step.state != before.state]
