"""The judgement that the searching commands share: is this bad, and in the same way as before?"""

import argparse
import math
from collections.abc import Sequence

from hlo_lit._base.errors import UsageError
from hlo_lit._request import budget, debug_flags
from hlo_lit._request.compile import Compile
from hlo_lit._request.options import Role
from hlo_lit._request.settings import Settings
from hlo_lit._resolve import resolve

from .._cli import parallel
from .._cli.messages import inform, repeating
from .._cli.options import argument_type, spelled
from .._harness import fixture_tests, inputs, suites
from .._invoke import run_options, running
from . import on_modules
from .on_tests import LitTest
from .predicate import Judgement, Predicate

REPEATS = 3
_CONDITIONS = ("expect", "mismatches", "matches", "error", "time_limit", "script")

_seconds = argument_type(float, "a number of seconds above 0", lambda t: 0 < float(t) < math.inf)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=f"{inputs.HELP}; a module needs a condition")
    group = parser.add_argument_group(
        "conditions", "What is bad about a module. Its flags for hlo-opt follow '--'."
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--expect", action="append", metavar="'KEY<=N'", help="a figure misses this limit")
    add("--mismatches", metavar="FILE", help="the output does not satisfy these CHECK lines")
    add("--matches", metavar="FILE", help="the output does satisfy these CHECK lines")
    add("--crash", action="store_true", help="the compiler crashes")
    add("--error", nargs="?", const="", metavar="TEXT", help="the compile fails, saying TEXT")
    add("--time-limit", type=_seconds, metavar="SECONDS", help="the compile takes longer")
    add("--wrong-result", action="store_true", help="hlo-lit run finds a wrong result")
    add("--script", metavar="COMMAND", help="given the module, it exits with neither 0 nor 125")
    group.add_argument(
        "--check-prefixes", metavar="A,B", help="for --mismatches and --matches; CHECK by default"
    )
    run_options.add_arguments(parser.add_argument_group("for --wrong-result, as for hlo-lit run"))
    parser.set_defaults(rest=[])


def predicates(options: argparse.Namespace) -> list[Predicate]:
    """What the options describe. There are several only for a test with MATRIX rows."""
    if options.check_prefixes and options.mismatches is None and options.matches is None:
        raise UsageError(
            "--check-prefixes goes with --mismatches or --matches; add one, or drop it"
        )
    if not options.wrong_result:
        for word in run_options.words(run_options.request_of(options)):
            raise UsageError(f"{word} goes with --wrong-result; add that, or drop it")
    debug_flags.inherited()  # A malformed XLA_FLAGS is refused here, not at each attempt.
    refused = running.NOT_FOR_RUNS if options.wrong_result else Role.DESTINATION | Role.INFO
    given = inputs.settings_of(options.rest, refused)
    if "expect" in given.options:
        raise UsageError("--expect cannot be among the flags for hlo-opt; put it before '--'")
    values = (getattr(options, each) for each in _CONDITIONS)
    has_condition = options.crash or options.wrong_result or any(e is not None for e in values)
    if fixture_tests.is_one(options.input):
        return [_of_fixture_test(options, given, has_condition)]
    path, row = suites.split_row(options.input)
    if has_condition:
        if row:
            raise UsageError(f"@{row} picks a row of a test; drop it, or the condition")
        platform = "cpu" if options.wrong_result or options.script else ""
        return [_on_module(options, inputs.reader(path, given, platform)(), given)]
    if not inputs.is_test(path):
        inputs.reader(path, given)  # It may not even be a module.
        raise UsageError(
            f"{path} has no RUN line, so it is no test; say what is wrong with the module, "
            "with --expect, --mismatches, --crash or another condition in --help"
        )
    if options.rest:
        raise UsageError(
            f"{path} is a test, whose flags are in its RUN lines; "
            "drop those after '--', set XLA_FLAGS, or add a condition"
        )
    return [LitTest(path, each) for each in suites.rows_of(path, row)]


def confirm(candidates: Sequence[Predicate], jobs: int) -> tuple[Predicate, Judgement]:
    """The first predicate that is bad, once it has been so in the same way several times."""
    outcomes = parallel.each("Confirming", candidates, lambda each: each.attempt(), jobs)
    for predicate, outcome in zip(candidates, outcomes, strict=True):
        if outcome.verdict == "bad":
            predicate.time_limit = max(30.0, 10 * outcome.seconds)
            require_repeatable(predicate, outcome, jobs)
            return predicate, outcome
    for predicate, outcome in zip(candidates, outcomes, strict=True):
        if outcome.verdict == "untested":
            raise UsageError(f"{predicate.name}: the condition cannot be judged: {outcome.detail}")
    raise UsageError(
        f"{candidates[0].path} is good as it stands, so there is no fault to follow; "
        f"check the condition with:\n  {candidates[0].command()}"
    )


def require_repeatable(
    predicate: Predicate,
    outcome: Judgement,
    jobs: int,
    module: str | None = None,
    flags: Sequence[str] = (),
) -> None:
    """Repeat the attempt that gave `outcome`. A search that rests on chance finds nonsense."""
    rounds = range(REPEATS - 1)
    repeats = parallel.each("Repeating", rounds, lambda _: predicate.attempt(module, flags), jobs)
    for again in repeats:
        if not again.is_like(outcome):
            raise UsageError(
                f"{predicate.name}: the condition is flaky: the same attempt was {outcome}, "
                f"then {again}; make it steady, as with a wider limit or -j 1"
            )


def command_line(name: str, path: str, own: Sequence[str], options: argparse.Namespace) -> str:
    """An hlo-lit command with the condition of `options`, and with options of its own."""
    words = [f"--expect={each}" for each in options.expect or []]
    words += spelled(options, "mismatches", "matches", "check-prefixes", "error", "time-limit")
    words += spelled(options, "script", "crash", "wrong-result")
    words += run_options.words(run_options.request_of(options))
    rest = ["--", *options.rest] if options.rest else []
    return repeating(["hlo-lit", name, path, *own, *words, *rest])


def _of_fixture_test(
    options: argparse.Namespace, given: Settings, has_condition: bool
) -> Predicate:
    """Of its first failing call, with that call's own condition unless the user gave one."""
    calls = fixture_tests.calls(options.input)
    call = max(calls, key=lambda e: (e.failed, bool(e.compile.request.expect or e.checks)))
    inform(
        f"call {calls.index(call) + 1} of {len(calls)} in {options.input} is {call.compile.file}"
    )
    compile_, limits = resolve(call.compile.quiet(), given), call.compile.request.expect
    if has_condition:
        stage = "hlo" if options.wrong_result or limits else compile_.request.stage
        return _on_module(options, compile_.replace(stage=given.options.get("stage", stage)), given)
    if limits:
        return on_modules.Expect(compile_, limits)
    if not call.checks:
        raise UsageError(
            f"{options.input} calls neither hlo.expect nor hlo.check; give a condition"
        )
    checks = fixture_tests.keep("checks.txt", call.checks.encode())
    return on_modules.FailsChecks(compile_, checks, ["CHECK"], inverted=False)


def _on_module(options: argparse.Namespace, compile_: Compile, given: Settings) -> Predicate:
    if options.expect:
        return on_modules.Expect(compile_, [*map(budget.parse, options.expect)])
    if options.mismatches is not None or options.matches is not None:
        prefixes = (options.check_prefixes or "CHECK").split(",")
        inverted = options.mismatches is None
        file = options.matches if inverted else options.mismatches
        return on_modules.FailsChecks(compile_, file, prefixes, inverted)
    if options.wrong_result:
        asked = run_options.staged(run_options.request_of(options), given)
        return on_modules.WrongResult(compile_, asked)
    if options.script is not None:
        if not options.script.strip():
            raise UsageError("--script is empty; give a command")
        return on_modules.Script(compile_, options.script)
    request = compile_.request
    # hlo-opt's default stage would leave out the backend, where the fault may lie.
    if "stage" not in given.options and request._replace(start_from=None) == request.measuring:
        compile_ = compile_.replace(stage="stats")
    if options.time_limit:
        return on_modules.Fails(compile_.replace(timeout=options.time_limit), "timeout")
    return on_modules.Fails(compile_, "crash" if options.crash else "error", options.error or "")
