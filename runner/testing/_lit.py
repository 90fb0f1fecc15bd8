"""lit's global settings, for running its tests from our own programs."""

from typing import Any

import lit.LitConfig


class _Quiet(lit.LitConfig.LitConfig):  # type: ignore[misc]
    def note(self, message: str) -> None:
        """Callers show the header themselves, and each xdist worker would repeat it."""

    def fatal(self, message: str) -> None:
        # lit would wrap any other exception from a lit.cfg.py in a traceback.
        raise SystemExit(message)


def settings(timeout: int | None = None, update: bool = False) -> Any:
    """A LitConfig whose fatal errors are a SystemExit that holds the message."""
    return _Quiet(
        progname="lit",
        path=[],
        diagnostic_level=lit.LitConfig.DiagnosticLevel.NOTE,
        useValgrind=False,
        valgrindLeakCheck=False,
        valgrindArgs=[],
        noExecute=False,
        debug=False,
        isWindows=False,
        order="lexical",
        params={},
        maxIndividualTestTime=timeout,
        update_tests=update,
    )
