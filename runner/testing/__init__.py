"""The lit configuration of a suite of HLO tests. A suite's lit.cfg.py calls `configure`."""

from ._configure import configure

__all__ = ["configure"]
