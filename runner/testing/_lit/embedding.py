"""Runs lit's tests from our own programs."""

import time
import traceback
from collections.abc import Sequence
from typing import Any

import lit.LitConfig
import lit.Test


class _QuietLitConfig(lit.LitConfig.LitConfig):  # type: ignore[misc]
    def note(self, message: str) -> None:
        """Callers show the header themselves, and each xdist worker would repeat it."""

    def fatal(self, message: str) -> None:
        # lit would wrap any other exception from a lit.cfg.py in a traceback.
        raise SystemExit(message)


def settings(
    timeout: int | None = None, update: bool = False, path: Sequence[str] = (), **params: str | None
) -> Any:
    """A LitConfig whose fatal errors are a SystemExit that holds the message."""
    return _QuietLitConfig(
        progname="lit",
        path=list(path),
        diagnostic_level=lit.LitConfig.DiagnosticLevel.NOTE,
        useValgrind=False,
        valgrindLeakCheck=False,
        valgrindArgs=[],
        noExecute=False,
        debug=False,
        isWindows=False,
        order="lexical",
        params=params,
        maxIndividualTestTime=timeout,
        update_tests=update,
    )


def execute(test: Any, lit_config: Any) -> None:
    """Give the test its result, as lit's workers do. They would also take Ctrl-C for a result."""
    start = time.monotonic()
    try:
        result = test.config.test_format.execute(test, lit_config)
    except Exception:
        result = lit.Test.Result(lit.Test.UNRESOLVED, traceback.format_exc())
    result.elapsed = time.monotonic() - start
    # This is where lit applies XFAIL.
    test.setResult(result)
