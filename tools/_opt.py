"""Runs hlo-opt for a tool."""

import os
import subprocess
from collections.abc import Mapping, Sequence

from hlo_lit.testing import _tools


def hlo_opt(
    arguments: Sequence[str], stdin: bytes = b"", environment: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[bytes]":
    """Its status is 1 for a refusal, and negative for a crash or a passed --timeout."""
    return subprocess.run(
        [*_tools.python("hlo_opt", "run"), *arguments],
        input=stdin,
        capture_output=True,
        env={**os.environ, **(environment or {})},
    )
