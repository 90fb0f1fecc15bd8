"""hlo-lit run: executes a module on the CPU, and compares its results with a reference."""

import argparse
import functools
import json
import math
import os
import resource
import shlex
import signal
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

from hlo_lit import _command_line, _run_request, _source
from hlo_lit._api import Compiler
from hlo_lit._errors import CompileError, CompilerCrash, CompilerTimeout, UsageError
from hlo_lit._run_request import RunRequest
from hlo_lit._setup import Setup
from hlo_lit._source import Section

from . import _parallel

DIFFERS = 3

_TIMED_RUNS = 5
# hlo-opt's options that choose what it prints.
_NOT_FOR_RUNS = (
    *("o", "split-input-file", "stage", "expect", "json", "print-pipeline", "print-after"),
    *("print-changed", "emit-proto", "list-stages", "list-passes", "list-targets", "list-flags"),
    *("version", "help"),
)


def add_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    summary = "execute a module on the CPU, and compare its results with XLA's evaluator"
    parser = commands.add_parser(
        "run",
        help=summary,
        description=summary,
        usage="hlo-lit run MODULE [options] [-- hlo-opt flags]",
        epilog=f"Exits with 0 if they agree, {DIFFERS} if they differ or the run is too slow, and "
        "1 if there is no answer. A crash of the compiler or of its code ends in a signal.",
    )
    add = parser.add_argument
    add("module", metavar="MODULE", help="any input of hlo-opt, or - for stdin")
    add("--seed", type=_seed, default=0, metavar="N", help="of the arguments; 0 by default")
    add(
        "--values",
        choices=list(_run_request.RANGES),
        help="the range of the arguments; by default the first that gives finite results",
    )
    add(
        "--argument",
        type=_given,
        action="append",
        default=[],
        metavar="N=VALUE",
        help="fill parameter N with a number, or from a .npy file; may be repeated",
    )
    add("--rtol", type=_amount, metavar="R", help="floats agree within A + R * |reference|")
    add("--atol", type=_amount, metavar="A", help="by default both follow the element types")
    add("--no-compare", action="store_true", help="only run, with no reference")
    add("--time", action="store_true", help=f"print the best time of {_TIMED_RUNS} runs")
    add("--max-seconds", type=_seconds, metavar="S", help="fail if that time is longer")
    add("--repeat", type=_parallel.positive, metavar="N", help="time this many runs instead")
    add("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=_run, rest=[])


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a number from 0")


def _seconds(text: str) -> float:
    if not 0 < _amount(text) < 1e6:
        raise argparse.ArgumentTypeError(f"'{text}' is not between 0 and a million seconds")
    return float(text)


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number below 2^32")
    return int(text)


def _given(text: str) -> tuple[int, str]:
    number, _, value = text.partition("=")
    if not number.isdecimal() or not value:
        raise argparse.ArgumentTypeError(f"'{text}' is not like 0=1.5 or 2=ids.npy")
    return int(number), value


def _run(options: argparse.Namespace) -> int:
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
    )
    name = "<stdin>" if options.module == "-" else options.module
    try:
        report = _execute(options.module, name, options.rest, request, timed)
    except (CompilerCrash, CompilerTimeout) as error:
        if f": {_run_request.EVALUATING}: XLA " in str(error):
            raise CompileError(
                f"{error}\n  Nothing was compared; --no-compare only runs."
            ) from None
        _abort(error)
    verdict = _verdict(name, report, request)
    if options.json:
        command = shlex.join(_command(options, report["values"]))
        print(json.dumps({"verdict": verdict, **report, "command": command}, indent=2))
    else:
        for result in report["results"]:
            print(*_describe_result(result), sep="\n")
        if timed:
            print(_describe_time(report, request))
        print(f"{verdict}: {name}, with --seed={request.seed} --values={report['values']}")
    if verdict == "differs":
        first = next(each for each in report["results"] if each["wrong"])
        _say(f"hlo-lit: error: {name}: {next(_describe_result(first))}")
    elif verdict == "too slow":
        _say(f"hlo-lit: error: {name}: {_describe_time(report, request)}")
    return DIFFERS if verdict in ("differs", "too slow") else 0


def _execute(
    path: str, name: str, flags: list[str], request: RunRequest, timed: bool
) -> dict[str, Any]:
    line = _command_line.parse(flags)
    for word in line.inputs:
        raise UsageError(f"{word}: only flags follow '--', and a flag's value follows an '='")
    for option in line.values.keys() & _NOT_FOR_RUNS:
        raise UsageError(f"--{option} chooses what hlo-opt prints, and a run has no use for it")
    format_ = _source.choose_format(line.get("format"), path)
    (section,) = _source.sections(_source.read_file(path), name, format_, split=False)

    def compiler(setup: Setup) -> Compiler:
        return Compiler._for_command(setup, line.timeout(), _warn, _say, lambda _: None)

    passes = line.request()
    setup = line.setup("cpu" if passes.passes is None else "transforms", os.environ)
    if passes.passes is not None or passes.stop_after or passes.start_from:
        if timed or not request.compare:
            raise UsageError(
                "single passes leave nothing to execute, only to compare; "
                "drop --no-compare and the timing options"
            )
        whole = setup._replace(flags=(*setup.flags, "--xla_dump_large_constants"))
        (text,) = compiler(whole)._compile([section], passes)
        request = request._replace(transformed=Section(f"{name} after the passes", "hlo", text))
        setup = Setup("cpu", devices=setup.devices)
    elif setup.platform.lower() != "cpu":
        raise UsageError(
            f"--platform={setup.platform} cannot run here; drop it, or name passes to check "
            "with --passes or --stop-after"
        )
    return compiler(setup)._run(functools.partial(_run_request.run, setup, section, request))


def _verdict(name: str, report: dict[str, Any], request: RunRequest) -> str:
    """Raises where the results agree but that proves nothing."""
    results = report["results"]
    if any(each["wrong"] for each in results):
        return "differs"
    if request.limit and (report["stopped_after"] or report["seconds"]) > request.limit:
        return "too slow"
    if not request.compare:
        return "ran"
    for each in results:
        size, where = each["elements"], f"{name}: {_label(each)}"
        if each["unstable"]:
            _warn(f"{where}: {each['unstable']} elements are off where the reference is unstable")
        if 2 * each["finite"] < size:
            count = f"{size - each['finite']} of {size} elements"
            _warn(f"{where}: {count} are NaN or infinite, and agreeing on that proves little")
    if not any(each["finite"] for each in results):
        raise CompileError(
            f"{name}: no result has a finite element, so nothing was compared; "
            "choose arguments with --argument, or pass --no-compare"
        )
    return "agrees"


def _describe_result(result: dict[str, Any]) -> Iterator[str]:
    count = f"{result['wrong']} of {result['elements']} elements differ"
    yield (
        f"{_label(result)}: {count if result['wrong'] else 'agrees'}; largest error "
        f"{result['largest_error']:.3g}, allowed {result['absolute_tolerance']:.3g} + "
        f"{result['relative_tolerance']:.3g} * |reference|"
    )
    for example in result["examples"]:
        yield "  at {at}: {got}, but the reference has {expected}".format_map(example)


def _describe_time(report: dict[str, Any], request: RunRequest) -> str:
    limit = f"; the limit is {request.limit:g} s" if request.limit else ""
    if report["stopped_after"]:
        return f"time: still running after {report['stopped_after']:g} s{limit}"
    return f"time: {report['seconds']:.3g} s, best of {request.repeat}{limit}"


def _label(result: dict[str, Any]) -> str:
    index = f" {{{','.join(map(str, result['index']))}}}" if result["index"] else ""
    return f"result{index} {result['shape']}"


def _command(options: argparse.Namespace, values: str) -> Iterator[str]:
    """The command that repeats this run."""
    yield from ("hlo-lit", "run", options.module, f"--seed={options.seed}", f"--values={values}")
    yield from (f"--argument={number}={value}" for number, value in options.argument)
    for name in ("rtol", "atol", "max_seconds", "repeat", "time", "no_compare"):
        if (value := getattr(options, name)) is not None and value is not False:
            yield f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
    yield from ("--", *options.rest) if options.rest else ()


def _abort(error: Exception) -> NoReturn:
    """End in a signal as hlo-opt does, so that `not hlo-lit run` fails on a crash."""
    _say(f"hlo-lit: error: {error}")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGABRT, signal.SIG_DFL)
    os.abort()


def _warn(message: str) -> None:
    _say(f"hlo-lit: warning: {message}")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
