"""XLA's compilers from pip, with no device: compile HLO, run passes, and check the result."""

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
    "lower",
    "run_executable",
    "stand_in_devices",
]

if not TYPE_CHECKING:
    # Loaded on first use: every pytest run in the environment imports this package for its plugin.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        host.require_supported()
        if name == "check":
            from .testing._filecheck.check import check

            return check
        if name == "stand_in_devices":
            from .testing._jax.devices import stand_in_devices

            return stand_in_devices
        if name == "lower":
            from .testing._jax.modules import lower

            return lower
        from . import _api

        return getattr(_api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
