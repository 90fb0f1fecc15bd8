"""XLA's hlo-opt from pip, and lit tests on top of it."""

from ._version import VERSION as __version__

__all__ = ["__version__"]
