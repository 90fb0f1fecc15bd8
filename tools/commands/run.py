"""hlo-lit run: executes a module, and compares its results with a reference."""

import argparse
import json
import signal
from collections.abc import Iterator

from hlo_lit._base import files, machine_limits
from hlo_lit._base.errors import CompilerCrash, CompilerTimeout, Error, failure_of
from hlo_lit._client import Interceptor, Outcome, Sinks
from hlo_lit._execute import wording
from hlo_lit._execute.run_request import PtxFile
from hlo_lit._process import isolation

from .._cli.messages import FINDING, complain, say, warn
from .._cli.options import add_json, argument_type, positive, spelled
from .._harness import inputs
from .._invoke import run_options, running
from .._invoke.running import ModuleRun, describe_time

_TIMED_RUNS = 5

_seconds = argument_type(float, "between 0 and a million seconds", lambda t: 0 < float(t) < 1e6)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "hlo-lit run MODULE [options] [-- hlo-opt flags]"
    parser.epilog = (
        f"Exits with 0 if they agree, {FINDING} if they differ or the run is too slow, and "
        "1 if there is no answer. A crash of the compiler or of its code ends in a signal."
    )
    add = parser.add_argument
    add("module", metavar="MODULE", help="any input of hlo-opt, or - for stdin")
    run_options.add_arguments(parser)
    add(
        "--ptx",
        metavar="FILE",
        help="run these kernels, edited from --stage=ptx, in place of XLA's",
    )
    add("--no-compare", action="store_true", help="only run, with no reference")
    add("--time", action="store_true", help=f"print the best time of {_TIMED_RUNS} runs")
    add("--max-seconds", type=_seconds, metavar="S", help="fail if that time is longer")
    add("--repeat", type=positive, metavar="N", help="time this many runs instead")
    add_json(parser)
    parser.set_defaults(rest=[])


def run(options: argparse.Namespace) -> int:
    interceptor, failures = options.interceptor or Interceptor(), []
    try:
        for done in _runs(options, interceptor):
            print(_json(options, done) if options.json else "\n".join(_lines(done)), flush=True)
            if failure := done.failure():
                complain(failure)
                failures.append(failure)
    except Error as error:
        interceptor.report(Outcome(failure=failure_of(error)))
        if isinstance(error, CompilerCrash | CompilerTimeout):
            machine_limits.void_test_for(error)
            complain(error)
            isolation.die_by(signal.SIGABRT)
        raise
    interceptor.report(Outcome(failure=failures[0] if failures else None))
    return FINDING if failures else 0


def _runs(options: argparse.Namespace, interceptor: Interceptor) -> Iterator[ModuleRun]:
    # For a job or two, a warm parent would cost more than it saves.
    given, fork = inputs.settings_of(options.rest, running.NOT_FOR_RUNS), options.owns_process
    compile_ = interceptor.alter(inputs.reader(options.module, given, "cpu", fork)())
    timed, path = bool(options.time or options.max_seconds or options.repeat), options.ptx
    request = run_options.staged(run_options.request_of(options), given)._replace(
        compare=not options.no_compare,
        repeat=options.repeat or (_TIMED_RUNS if timed else 1),
        limit=options.max_seconds,
        timed=timed,
        ptx=None if path is None else PtxFile(path, files.read_text(path, "--ptx")),
    )
    interceptor.note_run(request)
    for section in compile_.sections:
        yield ModuleRun(compile_.replace(sections=(section,)), request, Sinks(warn, say), fork)


def _json(options: argparse.Namespace, done: ModuleRun) -> str:
    # With no difference, the range alone would not repeat the trials at the edges.
    values = done.report["values"] if done.verdict == "differs" else done.request.values
    words = [*run_options.words(done.request._replace(values=values))]
    words += spelled(options, "max-seconds", "repeat", "time", "no-compare")
    facts = {"executed": done.executed, "command": running.command(done.compile, words)}
    return json.dumps({"verdict": done.verdict, **done.report, **facts}, indent=2)


def _lines(done: ModuleRun) -> Iterator[str]:
    report, request = done.report, done.request
    for result in report["results"]:
        yield from wording.describe_result(result)
    if report["fault"]:
        yield from wording.describe_fault(report["fault"])
    elif done.verdict == "differs" and report["ran"] and report["ran"]["ptx"]:
        yield "no kernel was found to differ from its own HLO"
    yield from (f"  argument {number}={text}" for number, text in report["arguments"].items())
    if request.timed:
        yield describe_time(report, request)
    if not done.executed:
        yield "the module was evaluated before and after the passes; no generated code was run"
    if report["ran"]:
        yield wording.describe_thunks(report["ran"])
    devices = f" on {report['devices']} devices" if report["devices"] > 1 else ""
    edges = f", and at the edges: {', '.join(report['edges'])}" if report["edges"] else ""
    chosen = f"--seed={request.seed} --values={report['values']}"
    how = f"with {chosen}{edges}" if report["values"] else "in its buffer assignment"
    if "checksum" in report:
        how += f"; checksum: {report['checksum']}"
    yield f"{done.verdict}: {done.name}{devices}, {how}"
