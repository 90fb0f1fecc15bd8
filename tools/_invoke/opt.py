"""Does for a tool what hlo-opt does with these arguments, and gives a typed result."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hlo_lit._internal import Error, Failure, failure_of
from hlo_lit._internal.compiler import Client, Sinks, answer, command_line, pass_jobs, platforms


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


def own_passes(platform: str) -> list[str]:
    """The passes of a platform's pipeline, under XLA_FLAGS."""
    setup = platforms.setup_of(command_line.parse([]), os.environ, platform)
    return Client(setup).run(pass_jobs.own_passes)
