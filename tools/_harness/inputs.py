"""Hands a command's input to `resolve`, be it a module, a dump, a lit test or FILE::NAME."""

import argparse
import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from hlo_lit._base.errors import UsageError
from hlo_lit._client import Sinks
from hlo_lit._request import settings
from hlo_lit._request.compile import Compile, relocated_flag
from hlo_lit._request.options import OPTIONS, Role
from hlo_lit._request.settings import Settings
from hlo_lit._resolve import resolve
from hlo_lit._resolve.inputs import read
from hlo_lit._resolve.layers import only_section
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
    """As in a RUN line, a lit test is just its module. `platform` is for one that names none."""
    if fixture_tests.is_one(input_):
        return functools.partial(
            resolve, fixture_tests.calls(input_)[0].compile.quiet().replace(stage="hlo"), own
        )
    environment = {**os.environ, "HLO_OPT_PLATFORM": platform} if platform else os.environ
    found = read(input_, [own], Sinks(warn), fork)
    return functools.partial(resolve, found, own, environment=environment)


def first_compile(input_: str, own: Settings) -> Resolver:
    """As `reader`, but a lit test brings the settings of its first call, less its stage."""
    if is_test(input_):
        with contextlib.suppress(UsageError):  # It may have no such call.
            return functools.partial(
                _of_test(input_, None, None)[0], Settings({"stage": "hlo"}), own
            )
    return reader(input_, own)


def resolvers(input_: str, options: argparse.Namespace) -> list[Resolver]:
    """Each gives one module's compile. A test has one for each row and call, less those that the
    input or --run leaves out."""
    found: list[Resolver]
    if fixture_tests.is_one(input_):
        calls = _picked(fixture_tests.calls(input_), options.run, input_, "the fixture")
        found = [of_fixture(each.compile) for each in calls]
    elif (test := suites.split_row(input_))[1] or is_test(input_):
        found = _of_test(*test, options.run)
    elif options.run:
        raise UsageError(f"{input_} has no RUN line, so --run has nothing to pick; drop it")
    else:
        split = Settings({"split-input-file": True} if options.section else {})
        found = [functools.partial(resolve, input_, split, sinks=Sinks(warn))]
    return [functools.partial(_one_section, each, options.section) for each in found]


def of_fixture(compile_: Compile) -> Resolver:
    # Checks are matched without metadata, but a comparison or a page has a use for it.
    shown = compile_.without_flags("xla_dump_disable_metadata".__eq__)
    return functools.partial(resolve, shown.quiet())


def is_test(path: str) -> bool:
    return os.path.isfile(path) and LitFile.read(path).is_test()


def _of_test(path: str, row: str | None, number: int | None) -> list[Resolver]:
    if not is_test(path):
        raise UsageError(f"{path} has no RUN line, so @{row} has nothing to pick; drop it")
    found: dict[str, Resolver] = {}
    for name in suites.rows_of(path, row):
        test = suites.find(path, name)[1]
        try:
            calls = list(_calls(run_lines.commands(test, path), test.config.environment))
        except ValueError as error:
            raise UsageError(f"{path}: {error}; mend the test") from None
        for call in _picked(calls, number, path, "hlo-opt on a file"):
            found[repr(call)] = functools.partial(_of_call, *call)
    if not found:
        raise UsageError(
            f"no RUN line of {path} calls hlo-opt on a file; save the module without RUN lines, "
            "and give its flags after '--'"
        )
    return list(found.values())


def _calls(
    commands: Iterable[list[str]], variables: dict[str, str]
) -> Iterator[tuple[list[str], dict[str, str], str]]:
    """The arguments, variables and folder of each call of hlo-opt, also after `not` or `env`.
    One on a pipe, or on a file that is made on the way, does not count."""
    folder = ""
    for words in commands:
        at = words.index("hlo-opt") if "hlo-opt" in words else len(words)
        own = variables | dict(each.split("=", 1) for each in words[:at] if "=" in each)
        paths = [each for each in words[at + 1 :] if not each.startswith("-")]
        if words[0] == "export":
            variables = own
        elif words[0] == "cd":
            folder = os.path.join(folder, *words[1:2])
        elif len(paths) == 1 and os.path.exists(os.path.join(folder, paths[0])):
            yield [each for each in words[at + 1 :] if each != "-"], own, folder


def _of_call(words: list[str], variables: dict[str, str], folder: str, *given: Settings) -> Compile:
    own, locate = settings.parse(words), functools.partial(os.path.join, folder)
    files = {k: locate(v) for k, v in own.options.items() if v and OPTIONS[k].form == "FILE"}
    own = Settings(
        {**own.options, **files}, [relocated_flag(e, locate) for e in own.flags], "", own.inputs
    )
    compile_ = resolve(locate(own.inputs[0]), own, environment=variables, sinks=Sinks(warn))
    return resolve(compile_.quiet(), *given)


def _picked(calls: Sequence[T], number: int | None, test: str, of: str) -> Sequence[T]:
    if number and number > len(calls):
        raise UsageError(
            f"{test} has {len(calls)} calls of {of}, so --run={number} picks none; "
            "give a lower number"
        )
    return calls[number - 1 : number] if number else calls


def _one_section(resolver: Resolver, number: int | None, *given: Settings) -> Compile:
    return only_section(resolver(*given), number)
