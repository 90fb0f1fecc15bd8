"""Does for a tool what hlo-opt does with these arguments, and gives a typed result."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hlo_lit import _platforms as platforms
from hlo_lit._base.errors import Error, failure_of
from hlo_lit._base.failure import Failure
from hlo_lit._client import Client, Sinks
from hlo_lit._compile import pass_jobs
from hlo_lit._request import command_line
from hlo_lit._request.setup import Setup
from hlo_lit.hlo_opt import answer


class Invocation(NamedTuple):
    output: str
    failure: Failure | None
    warnings: list[str]


def hlo_opt(
    arguments: Sequence[str],
    stdin: bytes = b"",
    environment: Mapping[str, str] | None = None,
    fork: bool = False,
) -> Invocation:
    """`environment` adds to ours. See Client for `fork`."""
    warnings: list[str] = []
    printed: list[bytes] = []
    sinks = Sinks(warnings.append, stdout=printed.append)
    variables = {**os.environ, **(environment or {})}
    try:
        output = answer(command_line.parse(arguments), variables, sinks, fork, stdin)
    except Error as error:
        return Invocation("", failure_of(error), warnings)
    text = b"".join([*printed, output, b"\n"]).decode(errors="surrogateescape")
    return Invocation(text, None, warnings)


def transforms(data: bytes, *flags: str) -> Invocation:
    """With no platform, and none of the user's flags."""
    return hlo_opt(["-", "--platform=transforms", *flags], data, {"XLA_FLAGS": ""})


def verifier_error(text: str) -> str | None:
    """What XLA's parser or verifier has against a module."""
    failure = transforms(text.encode(errors="surrogateescape")).failure
    return str(failure) if failure else None


@functools.cache
def jaxlibs_passes() -> set[str]:
    """Those that can be run with no GPU plugin."""
    return Client(Setup("transforms")).run(pass_jobs.list_passes)


def own_passes(platform: str) -> list[str]:
    """The passes of a platform's pipeline, under XLA_FLAGS."""
    setup = platforms.setup_of(command_line.parse([]), os.environ, platform)
    return Client(setup).run(pass_jobs.own_passes)
