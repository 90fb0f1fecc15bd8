"""Runs hlo-opt for a tool."""

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence

from hlo_lit import _command_line, _warm


def hlo_opt(
    arguments: Sequence[str], stdin: bytes = b"", environment: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[bytes]":
    """Its status is 1 for a refusal, and negative for a crash or a passed --timeout."""
    variables = {**os.environ, **(environment or {})}
    library = _command_line.library_for(arguments, variables)
    file = tempfile.TemporaryFile
    with file() as input_, file() as output, file() as errors:
        input_.write(stdin)
        input_.seek(0)
        streams = (input_.fileno(), output.fileno(), errors.fileno())
        entry = _warm.Entry("hlo_opt", "run")
        status = _warm.start(entry, arguments, streams, variables, library=library).wait()
        output.seek(0)
        errors.seek(0)
        return subprocess.CompletedProcess(
            ["hlo-opt", *arguments], status, output.read(), errors.read()
        )
