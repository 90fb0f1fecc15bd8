"""The compiles that an input stands for: a module with flags, or what a test's RUN lines do."""

import argparse
import functools
import os
from collections.abc import Sequence

from hlo_lit._base.errors import UsageError
from hlo_lit._request import debug_flags
from hlo_lit._request.options import Role, without
from hlo_lit.testing._model import LitFile

from .._cli.options import add_json, positive
from .._invoke import flag_words
from .._invoke.compile import Compile
from . import run_lines, sources, suites


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = functools.partial(parser.add_argument, type=positive, metavar="N")
    add("--run", help="in a test, take the Nth call of hlo-opt or the fixture instead of the first")
    add("--section", help="in a split file, the Nth module")
    add_json(parser)
    parser.set_defaults(rest=[])


def check_flags(flags: Sequence[str]) -> None:
    if "--json" in flags:
        raise UsageError("--json stands among the flags for hlo-opt; put it before them")
    why = "would have no effect among the flags for hlo-opt; drop it"
    flag_words.check_flags(flags, Role.OUTPUT_ONLY | Role.INFO, why)


def compiles(input_: str, options: argparse.Namespace) -> list[Compile]:
    """There are several for a test with several rows or calls, unless the input picks one."""
    if sources.is_fixture_test(input_):
        return _of_fixture_test(input_, options.run)
    dumped = sources.of_dump(input_, [])
    path, row = suites.split_row(dumped.path)
    if not LitFile.read(path).is_test():
        if row or options.run:
            choice = f"@{row}" if row else "--run"
            raise UsageError(f"{path} has no RUN line, so {choice} has nothing to pick; drop it")
        flags = (*dumped.flags, *["--split-input-file"] * bool(options.section))
        return [Compile(path, flags, options.section)]

    found = []
    for name in suites.rows_of(path, row):
        try:
            commands = run_lines.commands(suites.find(path, name)[1], path)
            calls = list(filter(None, map(_call_in, commands)))
        except ValueError as error:
            raise UsageError(f"{path}: {error}; mend the test") from None
        if options.run and options.run > len(calls):
            raise UsageError(
                f"{path} has {len(calls)} calls of hlo-opt on a file, so --run={options.run} "
                "picks none; give a lower number"
            )
        found += calls[options.run - 1 : options.run] if options.run else calls
    if not found:
        raise UsageError(
            f"no RUN line of {path} calls hlo-opt on a file; save the module without RUN lines, "
            "and give its flags after '--'"
        )
    return [each._replace(section=options.section) for each in dict.fromkeys(found)]


def _of_fixture_test(test: str, number: int | None) -> list[Compile]:
    calls = sources.fixture_calls(test)
    if number and number > len(calls):
        raise UsageError(
            f"{test} has {len(calls)} calls of the fixture, so --run={number} picks none; "
            "give a lower number"
        )
    chosen = calls[number - 1 : number] if number else calls
    # Checks are matched without metadata, but a comparison or a page has a use for it.
    printing = "--xla_dump_disable_metadata"
    return [Compile(e.module, tuple(flag for flag in e.flags if flag != printing)) for e in chosen]


def _call_in(words: list[str]) -> Compile | None:
    """What follows `not` or `env` counts. A call that reads a pipe, or a file made on the way,
    does not."""
    if "hlo-opt" not in words:
        return None
    at = words.index("hlo-opt")
    paths = [each for each in words[at + 1 :] if not each.startswith("-")]
    if len(paths) != 1 or not os.path.isfile(paths[0]):
        return None
    settings = [each.partition("=")[2] for each in words[:at] if each.startswith("XLA_FLAGS=")]
    inherited = debug_flags.split_environment(settings[-1]) if settings else []
    flags = (each for each in (*inherited, *words[at + 1 :]) if each.startswith("--"))
    return Compile(paths[0], tuple(without(Role.OUTPUT_ONLY, flags)))
