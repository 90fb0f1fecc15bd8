"""XLA's compilers from pip, with no device: compile HLO, run passes, and check the result."""

import importlib
from typing import TYPE_CHECKING

from . import _host
from ._errors import (
    BudgetExceeded,
    CheckFailed,
    CompileError,
    CompilerCrash,
    CompilerTimeout,
    Error,
    SetupError,
    UsageError,
)
from ._version import VERSION as __version__

if TYPE_CHECKING:
    from ._api import Compiler
    from ._check import check
    from ._flags import Flag
    from ._pipeline import FIXED_POINT, Pipeline
    from ._run_executable import run_executable
    from ._trace import PassReport

__all__ = [
    "FIXED_POINT",
    "BudgetExceeded",
    "CheckFailed",
    "CompileError",
    "Compiler",
    "CompilerCrash",
    "CompilerTimeout",
    "Error",
    "Flag",
    "PassReport",
    "Pipeline",
    "SetupError",
    "UsageError",
    "__version__",
    "check",
    "run_executable",
]

# Loaded on first use: every pytest run in the environment imports this package for its plugin.
_LAZY = {
    "Compiler": "._api",
    "FIXED_POINT": "._pipeline",
    "Flag": "._flags",
    "PassReport": "._trace",
    "Pipeline": "._pipeline",
    "check": "._check",
    "run_executable": "._run_executable",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _host.require_supported()
        return getattr(importlib.import_module(_LAZY[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
