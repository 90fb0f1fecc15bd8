"""The lit configuration of a suite of HLO tests. A suite's lit.cfg.py calls `configure`."""

from typing import Any

from .._base import host
from .._base.errors import SetupError

__all__ = ["configure"]


def configure(config: Any, lit_config: Any, cfg_file: str) -> None:
    """Make the folder of `cfg_file` (pass `__file__`) a suite of .hlo tests.

    Anything on `config` may be changed afterwards.
    """
    try:
        host.require_supported()
    except SetupError as error:
        lit_config.fatal(str(error))
    # Imported here, so that the small commands of this package do not load lit.
    from ._lit.configure import fill_in

    fill_in(config, lit_config, cfg_file)
