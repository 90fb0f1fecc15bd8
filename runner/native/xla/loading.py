"""Loads a compiler's library, once in a process."""

import functools
import importlib.machinery
import sys
from pathlib import Path
from typing import NamedTuple

from ..._base.errors import MachineLimit
from ..._base.installation import Build
from .. import features
from ..abi import detour
from ..abi.library import Library, open_library
from . import older
from .flags import DebugOptions

__all__ = ["Library", "load_library", "reset"]

_digests: dict[Path, str] = {}
_defaults: dict[DebugOptions, bytes] = {}


class _JaxlibFinder(NamedTuple):
    """A run imports jaxlib, which must be the one whose library is loaded."""

    site: str

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name != "jaxlib":
            return None
        return importlib.machinery.PathFinder.find_spec(name, [self.site])


def load_library(build: Build) -> tuple[Library, DebugOptions]:
    """The library, with every flag at its default. A warm parent does this for its children."""
    if _digests.setdefault(build.library, digest := build.digest) != digest:
        # The job then goes to another worker, as it does when this one has run out of memory.
        raise MachineLimit(f"{build.library} was replaced while in use; run the command again")
    library, options = _load(build._replace(faults=()))
    library.inventory = features.inventory(build)
    return library, options


@functools.cache
def _load(build: Build) -> tuple[Library, DebugOptions]:
    if build.release and build.compiler == "cpu":
        sys.meta_path.insert(0, _JaxlibFinder(str(build.library.parents[1])))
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
