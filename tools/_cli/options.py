"""The options, and the types of value, that several commands take."""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TypeVar

from hlo_lit import _builds
from hlo_lit._base import host
from hlo_lit._base.errors import UsageError

T = TypeVar("T")


def argument_type(
    convert: Callable[[str], T], description: str, is_valid: Callable[[str], bool] = bool
) -> Callable[[str], T]:
    """A type for argparse. A ValueError from either function also refuses the text."""

    def parse(text: str) -> T:
        with contextlib.suppress(ValueError):
            if is_valid(text):
                return convert(text)
        raise argparse.ArgumentTypeError(f"'{text}' is not {description}")

    return parse


positive = argument_type(int, "a count from 1", lambda text: text.isdecimal() and int(text) > 0)


def add_json(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def release(text: str) -> str:
    try:
        return _builds.name_of(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"'{text}': {error}") from None


def add_release(parser: argparse.ArgumentParser, name: str, help_: str) -> None:
    """--release is the one to compile with, and --against one to compare with."""
    parser.add_argument(f"--{name}", type=release, metavar="BUILD", help=help_)


def add_output(parser: argparse.ArgumentParser, metavar: str, help_: str) -> None:
    parser.add_argument("-o", "--output", required=True, metavar=metavar, help=help_)


def add_jobs(parser: argparse.ArgumentParser) -> None:
    help_ = "how much to run at a time; one per core by default"
    parser.add_argument(
        "-j", "--jobs", type=positive, default=host.cores(), metavar="N", help=help_
    )


def check_output(output: str, input_: str) -> None:
    """Refuse now an -o that would otherwise cost the work, or the input."""
    if all(map(os.path.exists, (output, input_))) and os.path.samefile(output, input_):
        raise UsageError(f"-o {output} is the input, which would be lost; choose another file")
    if os.path.isdir(output or "."):
        raise UsageError(f"-o {output} is a folder; name a file")
    folder = os.path.dirname(output) or "."
    if not (os.path.exists(output) or os.access(f"{folder}/", os.W_OK)):
        raise UsageError(f"-o {output}: there is no folder {folder} to write in; choose another")


def spelled(options: argparse.Namespace, *names: str) -> Iterator[str]:
    """Those of these options that were given, as words for another command line."""
    for name in names:
        if (value := getattr(options, name.replace("-", "_"))) is not None and value is not False:
            yield f"--{name}" if value is True else f"--{name}={value}"
