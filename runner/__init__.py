"""XLA's compilers from pip, with no device: compile HLO, run passes, and check the result."""

import importlib
from typing import TYPE_CHECKING

from ._base import host
from ._base.errors import (
    BudgetExceeded,
    CheckFailed,
    CompileError,
    CompilerCrash,
    CompilerTimeout,
    Error,
    SetupError,
    UsageError,
)
from ._base.ranges import Range
from ._base.version import VERSION as __version__

if TYPE_CHECKING:
    from ._api import Compiler, run_executable
    from ._compile.trace import PassReport
    from ._request.debug_flags import Flag
    from ._request.pipeline import FIXED_POINT, Pipeline
    from ._sizing.grid import sweep
    from ._sizing.search import largest
    from .testing._filecheck.check import check
    from .testing._jax.devices import stand_in_devices
    from .testing._jax.modules import lower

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
    "Range",
    "SetupError",
    "UsageError",
    "__version__",
    "check",
    "largest",
    "lower",
    "run_executable",
    "stand_in_devices",
    "sweep",
]

_HOMES = {
    "check": ".testing._filecheck.check",
    "largest": "._sizing.search",
    "lower": ".testing._jax.modules",
    "stand_in_devices": ".testing._jax.devices",
    "sweep": "._sizing.grid",
}

if not TYPE_CHECKING:
    # Loaded on first use: every pytest run in the environment imports this package for its plugin.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        host.require_supported()
        return getattr(importlib.import_module(_HOMES.get(name, "._api"), __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
