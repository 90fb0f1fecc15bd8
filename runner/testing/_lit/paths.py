"""lit puts paths into RUN lines as they are, so that one with a space becomes two words."""

import os
import shlex
from typing import Any

import lit.TestRunner

# The rest of the line closes no quote, so the test has not quoted this path itself.
_UNQUOTED = r"""(?=(?:[^'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")*+$)"""


def quoted(test: Any) -> list[tuple[str, str]]:
    """Substitutions for those of %s, %S, %p and %t that need quotes."""
    source = test.getSourcePath()
    folder = os.path.dirname(source)
    temporary = lit.TestRunner.getTempPaths(test)[1] + ".tmp"
    paths = {"%s": source, "%S": folder, "%p": folder, "%t": temporary}
    return [
        (pattern, text.replace("%", "%%"))
        for name, path in paths.items()
        if shlex.quote(path) != path or "%" in path
        for pattern, text in ((name + _UNQUOTED, shlex.quote(path)), (name, path))
    ]
