"""The judgement that the searching commands share: is this bad, and in the same way as before?"""

import argparse
import math
from collections.abc import Sequence

from hlo_lit._base.errors import UsageError
from hlo_lit._process import warm
from hlo_lit._request.options import Role
from hlo_lit.testing._model import LitFile

from .._cli import parallel
from .._cli.options import argument_type, spelled
from .._harness import sources, suites
from .._invoke import flag_words, run_options
from . import on_modules
from .on_tests import LitTest
from .predicate import Judgement, Predicate

REPEATS = 3

_seconds = argument_type(float, "a number of seconds above 0", lambda t: 0 < float(t) < math.inf)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="a test (FILE, FILE@ROW or FILE::NAME), or a module with a condition",
    )
    group = parser.add_argument_group(
        "conditions", "What is bad about a module. Its flags for hlo-opt follow '--'."
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--expect", action="append", metavar="'KEY<=N'", help="a figure misses this limit")
    add("--check", metavar="FILE", help="the output does not satisfy these CHECK lines")
    add("--matches", metavar="FILE", help="the output does satisfy these CHECK lines")
    add("--crash", action="store_true", help="the compiler crashes")
    add("--error", nargs="?", const="", metavar="TEXT", help="the compile fails, saying TEXT")
    add("--time-limit", type=_seconds, metavar="SECONDS", help="the compile takes longer")
    add("--wrong-result", action="store_true", help="hlo-lit run finds a wrong result")
    add("--script", metavar="COMMAND", help="given the module, it exits with neither 0 nor 125")
    group.add_argument(
        "--check-prefixes", metavar="A,B", help="for --check and --matches; CHECK by default"
    )
    run_options.add_arguments(parser.add_argument_group("for --wrong-result, as for hlo-lit run"))
    parser.set_defaults(rest=[])


def predicates(options: argparse.Namespace) -> list[Predicate]:
    """What the options describe. There are several only for a test with MATRIX rows."""
    warm.want()
    if sources.is_fixture_test(options.input):
        sources.settle_fixture_test(options, bool(_module_predicate(options, options.input)))
    else:
        sources.settle_dump(options)
    path, row = suites.split_row(options.input)
    if options.check_prefixes and options.check is None and options.matches is None:
        raise UsageError("--check-prefixes goes with --check or --matches; add one, or drop it")
    if not options.wrong_result:
        for word in run_options.words(run_options.request_of(options)):
            raise UsageError(f"{word} goes with --wrong-result; add that, or drop it")
    flag_words.inherited_flags()  # A malformed XLA_FLAGS is refused here, not at each attempt.
    if module := _module_predicate(options, path):
        if row:
            raise UsageError(f"@{row} picks a row of a test; drop it, or the condition")
        return [module]
    rows = suites.rows_of(path, row)
    if not LitFile.read(path).is_test():
        raise UsageError(
            f"{path} has no RUN line, so it is no test; say what is wrong with the module, "
            "with --expect, --check, --crash or another condition in --help"
        )
    if options.rest:
        raise UsageError(
            f"{path} is a test, whose flags are in its RUN lines; "
            "drop those after '--', set XLA_FLAGS, or add a condition"
        )
    return [LitTest(path, each) for each in rows]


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
    words += spelled(options, "check", "matches", "check-prefixes", "error", "time-limit", "script")
    words += spelled(options, "crash", "wrong-result")
    words += run_options.words(run_options.request_of(options))
    rest = ["--", *options.rest] if options.rest else []
    return flag_words.shell_command(["hlo-lit", name, path, *own, *words, *rest])


def _module_predicate(options: argparse.Namespace, path: str) -> Predicate | None:
    flags = options.rest
    why = "cannot be among the flags for hlo-opt; drop it"
    if flag_words.check_flags(flags, Role.DESTINATION, why).expectations:
        raise UsageError("--expect cannot be among the flags for hlo-opt; put it before '--'")
    if options.expect:
        return on_modules.Expect(path, flags, options.expect)
    if options.check is not None or options.matches is not None:
        prefixes = (options.check_prefixes or "CHECK").split(",")
        inverted = options.check is None
        file = options.matches if inverted else options.check
        return on_modules.FailsChecks(path, flags, file, prefixes, inverted)
    if options.crash:
        return on_modules.Fails(path, flags, "crash")
    if options.error is not None:
        return on_modules.Fails(path, flags, "error", options.error)
    if options.time_limit:
        return on_modules.Fails(path, [*flags, f"--timeout={options.time_limit:g}"], "timeout")
    if options.wrong_result:
        return on_modules.WrongResult(path, flags, run_options.request_of(options))
    if options.script is not None:
        if not options.script.strip():
            raise UsageError("--script is empty; give a command")
        return on_modules.Script(path, flags, options.script)
    return None
