"""Loads a compiler's library, once in a process."""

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

__all__ = ["DebugOptions", "Library", "load_library", "reset"]


class _LoadedLibrary(NamedTuple):
    library: Library
    options: DebugOptions
    defaults: bytes
    digest: str


_loaded: dict[Path, _LoadedLibrary] = {}


class _JaxlibFinder(NamedTuple):
    """A run imports jaxlib, which must be the one whose library is loaded."""

    site: str

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name != "jaxlib":
            return None
        return importlib.machinery.PathFinder.find_spec(name, [self.site])


def load_library(build: Build) -> tuple[Library, DebugOptions]:
    """The library, with every flag at its default. A warm parent does this for its children."""
    if build.library not in _loaded:
        _loaded[build.library] = _load(build)
    loaded = _loaded[build.library]
    if loaded.digest != build.digest:
        # The job then goes to another worker, as it does when this one has run out of memory.
        raise MachineLimit(f"{build.library} was replaced while in use; run the command again")
    loaded.library.build, loaded.library.inventory = build, features.inventory(build)
    return loaded.library, loaded.options


def _load(build: Build) -> _LoadedLibrary:
    if build.release and build.compiler == "cpu":
        sys.meta_path.insert(0, _JaxlibFinder(str(build.library.parents[1])))
    digest = build.digest
    older.adapt(library := Library(build._replace(faults=())))
    options = DebugOptions(library)
    return _LoadedLibrary(library, options, options.serialize(), digest)


def reset() -> None:
    """After a job: put every flag back to its default, and drop the handlers that were kept."""
    detour.end_job()
    for each in _loaded.values():
        each.options.restore(each.defaults)


def prepare_for_jax(build: Build) -> None:
    """Make a plugin loadable in this process, though the machine lacks its runtime."""
    open_library(build)
