"""lit puts paths into RUN lines as they are, so that one with a space becomes two words."""

import os
import shlex
from typing import Any

import lit.TestRunner

# The rest of the line closes no quote. A path that the test has quoted itself is left to lit.
_UNQUOTED = r"""(?=(?:[^'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")*+$)"""


def quoted(test: Any) -> list[tuple[str, str]]:
    """Substitutions for those of %s, %S, %p and %t that need quotes."""
    source = test.getSourcePath()
    folder = os.path.dirname(source)
    temporary = lit.TestRunner.getTempPaths(test)[1] + ".tmp"
    paths = {"%s": source, "%S": folder, "%p": folder, "%t": temporary}
    return [
        (name + _UNQUOTED, shlex.quote(path).replace("%", "%%"))
        for name, path in paths.items()
        if shlex.quote(path) != path or "%" in path
    ]
