"""Hands a command's input to `resolve`, be it a module, a dump, a lit test or FILE::NAME."""

import argparse
import functools
import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from hlo_lit._base.errors import UsageError
from hlo_lit._client import Sinks
from hlo_lit._request import settings
from hlo_lit._request.compile import Compile
from hlo_lit._request.options import Role
from hlo_lit._request.settings import Settings
from hlo_lit._resolve import resolve
from hlo_lit._resolve.inputs import read
from hlo_lit.testing._model import LitFile

from .._cli.messages import warn
from .._cli.options import add_json, positive
from . import fixture_tests, run_lines, suites

T = TypeVar("T")

# Given the user's settings, it makes the compile.
Resolver = Callable[..., Compile]

HELP = "a module, a dump, or a test (FILE, FILE@ROW or FILE::NAME)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = functools.partial(parser.add_argument, type=positive, metavar="N")
    add("--run", help="in a test, take the Nth call of hlo-opt or the fixture instead of the first")
    add("--section", help="in a split file, the Nth module")
    add_json(parser)
    parser.set_defaults(rest=[])


def settings_of(words: Sequence[str], refused: Role = Role.OUTPUT_ONLY | Role.INFO) -> Settings:
    """Those that follow a command's "--"."""
    given = settings.parse(words)
    if given.inputs:
        raise UsageError(f"'{given.inputs[0]}' after '--' is no flag; write --name=value")
    if Role.REPORT & refused and "json" in given.options:
        raise UsageError("--json stands among the flags for hlo-opt; put it before them")
    given.refuse(refused, "cannot be among the flags for hlo-opt in this command; drop it")
    return given


def reader(input_: str, own: Settings, platform: str = "", fork: bool = False) -> Resolver:
    """A lit test counts as the module in it. `platform` is for one that names none."""
    if fixture_tests.is_one(input_):
        return functools.partial(
            resolve, fixture_tests.calls(input_)[0].compile.quiet().replace(stage="hlo"), own
        )
    environment = {**os.environ, "HLO_OPT_PLATFORM": platform} if platform else os.environ
    found = read(input_, [own], Sinks(warn), fork)
    return functools.partial(resolve, found, own, environment=environment)


def resolvers(input_: str, options: argparse.Namespace) -> list[Resolver]:
    """Each gives one module's compile. A test has one for each row and call, less those that the
    input or --run leaves out."""
    found: list[Resolver]
    if fixture_tests.is_one(input_):
        # Checks are matched without metadata, but a comparison or a page has a use for it.
        calls = _picked(fixture_tests.calls(input_), options.run, input_, "the fixture")
        compiles = (e.compile.without_flags("xla_dump_disable_metadata".__eq__) for e in calls)
        found = [functools.partial(resolve, each.quiet()) for each in compiles]
    elif (test := suites.split_row(input_))[1] or is_test(input_):
        found = _of_test(*test, options.run)
    elif options.run:
        raise UsageError(f"{input_} has no RUN line, so --run has nothing to pick; drop it")
    else:
        split = Settings({"split-input-file": True} if options.section else {})
        found = [functools.partial(resolve, input_, split, sinks=Sinks(warn))]
    return [functools.partial(_one_section, each, options.section) for each in found]


def is_test(path: str) -> bool:
    return os.path.isfile(path) and LitFile.read(path).is_test()


def _of_test(path: str, row: str | None, number: int | None) -> list[Resolver]:
    if not is_test(path):
        raise UsageError(f"{path} has no RUN line, so @{row} has nothing to pick; drop it")
    found: dict[tuple[str, ...], Resolver] = {}
    for name in suites.rows_of(path, row):
        test = suites.find(path, name)[1]
        try:
            calls = [each for each in run_lines.commands(test, path) if _reads_a_file(each)]
        except ValueError as error:
            raise UsageError(f"{path}: {error}; mend the test") from None
        for words in _picked(calls, number, path, "hlo-opt on a file"):
            found[tuple(words)] = functools.partial(_of_call, words, test.config.environment)
    if not found:
        raise UsageError(
            f"no RUN line of {path} calls hlo-opt on a file; save the module without RUN lines, "
            "and give its flags after '--'"
        )
    return list(found.values())


def _reads_a_file(words: list[str]) -> bool:
    """A call after `not` or `env` counts. One on a pipe, or on a file made on the way, does not."""
    after = words[words.index("hlo-opt") + 1 :] if "hlo-opt" in words else []
    paths = [each for each in after if not each.startswith("-")]
    return len(paths) == 1 and os.path.exists(paths[0])


def _of_call(words: list[str], variables: dict[str, str], *given: Settings) -> Compile:
    at = words.index("hlo-opt")
    environment = variables | dict(each.partition("=")[::2] for each in words[:at])
    own = settings.parse([each for each in words[at + 1 :] if each != "-"])
    compile_ = resolve(own.inputs[0], own, environment=environment, sinks=Sinks(warn))
    return resolve(compile_.quiet(), *given)


def _picked(calls: Sequence[T], number: int | None, test: str, of: str) -> Sequence[T]:
    if number and number > len(calls):
        raise UsageError(
            f"{test} has {len(calls)} calls of {of}, so --run={number} picks none; "
            "give a lower number"
        )
    return calls[number - 1 : number] if number else calls


def _one_section(resolver: Resolver, number: int | None, *given: Settings) -> Compile:
    compile_ = resolver(*given)
    count = len(compile_.sections)
    if (count > 1 and not number) or (number or 1) > count:
        raise UsageError(
            f"{compile_.file} holds {count} module{'s' if count > 1 else ''}; "
            f"pick one with --section, from 1 to {count}"
        )
    return compile_.replace(sections=(compile_.sections[(number or 1) - 1],))
