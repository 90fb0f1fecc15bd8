"""Loads a compiler's library, once in a process."""

import functools

from ..._base.installation import Build
from .. import features
from ..abi import detour
from ..abi.library import Library, open_library
from . import older
from .flags import DebugOptions

__all__ = ["Library", "load_library", "reset"]

_defaults: dict[DebugOptions, bytes] = {}


def load_library(build: Build) -> tuple[Library, DebugOptions]:
    """The library, with every flag at its default. A warm parent does this for its children."""
    library, options = _load(build._replace(faults=()))
    library.inventory = features.inventory(build)
    return library, options


@functools.cache
def _load(build: Build) -> tuple[Library, DebugOptions]:
    older.adapt(library := Library(build))
    options = DebugOptions(library)
    _defaults[options] = options.serialize()
    return library, options


def reset() -> None:
    """After a job: put every flag back to its default, and drop the handlers that were kept."""
    detour.end_job()
    for options, serialized in _defaults.items():
        options.restore(serialized)


def prepare_for_jax(build: Build) -> None:
    """Make a plugin loadable in this process, though the machine lacks its runtime."""
    open_library(build)
