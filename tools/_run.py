"""hlo-lit run: executes a module on the CPU, and compares its results with a reference."""

import argparse
import json
import math
import shlex
import signal
from collections.abc import Iterator

from hlo_lit._internal import CompilerCrash, CompilerTimeout, failure_of, report_outcome
from hlo_lit._internal.compiler import RunRequest, Sinks, isolation, run_request

from ._cli.messages import complain, say, warn
from ._cli.options import add_json, argument_type, positive, spelled
from ._invoke.running import Run, describe_result, describe_time

DIFFERS = 3

_TIMED_RUNS = 5

_tolerance = argument_type(float, "a number from 0", lambda text: 0 <= float(text) < math.inf)
_seconds = argument_type(float, "between 0 and a million seconds", lambda t: 0 < float(t) < 1e6)
_seed = argument_type(int, "a whole number below 2^32", lambda t: t.isdecimal() and int(t) < 2**32)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "hlo-lit run MODULE [options] [-- hlo-opt flags]"
    parser.epilog = (
        f"Exits with 0 if they agree, {DIFFERS} if they differ or the run is too slow, and "
        "1 if there is no answer. A crash of the compiler or of its code ends in a signal."
    )
    add = parser.add_argument
    add("module", metavar="MODULE", help="any input of hlo-opt, or - for stdin")
    add("--seed", type=_seed, default=0, metavar="N", help="of the arguments; 0 by default")
    add(
        "--values",
        choices=list(run_request.RANGES),
        help="the range of the arguments; by default the first that gives finite results",
    )
    add(
        "--argument",
        type=_parameter_value,
        action="append",
        default=[],
        metavar="N=VALUE",
        help="fill parameter N with a number, or from a .npy file; may be repeated",
    )
    add("--rtol", type=_tolerance, metavar="R", help="floats agree within A + R * |reference|")
    add("--atol", type=_tolerance, metavar="A", help="by default both follow the element types")
    add("--no-compare", action="store_true", help="only run, with no reference")
    add("--time", action="store_true", help=f"print the best time of {_TIMED_RUNS} runs")
    add("--max-seconds", type=_seconds, metavar="S", help="fail if that time is longer")
    add("--repeat", type=positive, metavar="N", help="time this many runs instead")
    add_json(parser)
    parser.set_defaults(rest=[])


def _parameter_value(text: str) -> tuple[int, str]:
    number, _, value = text.partition("=")
    if not number.isdecimal() or not value:
        raise argparse.ArgumentTypeError(f"'{text}' is not like 0=1.5 or 2=ids.npy")
    return int(number), value


def run(options: argparse.Namespace) -> int:
    timed = bool(options.time or options.max_seconds or options.repeat)
    request = RunRequest(
        seed=options.seed,
        values=options.values,
        given=dict(options.argument),
        compare=not options.no_compare,
        rtol=options.rtol,
        atol=options.atol,
        repeat=options.repeat or (_TIMED_RUNS if timed else 1),
        limit=options.max_seconds,
        timed=timed,
    )
    try:
        done = Run(options.module, options.rest, request, Sinks(warn, say))
    except (CompilerCrash, CompilerTimeout) as error:
        report_outcome(failure_of(error))
        complain(error)
        isolation.die_by(signal.SIGABRT)
    name, report, verdict = done.name, done.report, done.verdict
    if options.json:
        command = shlex.join(_command(options, report["values"]))
        print(json.dumps({"verdict": verdict, **report, "command": command}, indent=2))
    else:
        for result in report["results"]:
            print(*describe_result(result), sep="\n")
        if timed:
            print(describe_time(report, request))
        print(f"{verdict}: {name}, with --seed={request.seed} --values={report['values']}")
    report_outcome(failure := done.failure())
    if failure:
        complain(failure)
    return DIFFERS if failure else 0


def _command(options: argparse.Namespace, values: str) -> Iterator[str]:
    """The command that repeats this run."""
    yield from ("hlo-lit", "run", options.module, f"--seed={options.seed}", f"--values={values}")
    yield from (f"--argument={number}={value}" for number, value in options.argument)
    yield from spelled(options, "rtol", "atol", "max-seconds", "repeat", "time", "no-compare")
    yield from ("--", *options.rest) if options.rest else ()
