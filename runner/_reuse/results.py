"""Answers a job from an earlier one, if all that could change the answer is the same."""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .._base import cache, installation
from .._base.version import LOADED_AT
from .._platforms.cpu import HOST
from .._process import resident, variables
from .._request.compile import Compile
from . import kinds, plain_data, store
from .exchange import JobStep

# These compute their answer, and do nothing else. Any other job is done each time.
_PURE_JOBS = {
    "hlo_lit._compile.jobs": ("compile_sections", "settings", "software", "specification"),
    "hlo_lit._compile.resumable": ("serve",),
}
_OUR_READERS = ("protobuf", "pyelftools", "msgpack", "jaxlib")  # Figures and warnings use these.
# These say where Python and our files are. The key has what was found there.
_PLACES = ("PYTHON", "HOME", "XDG_", "HLO_LIT_")
_PACKAGE = str(Path(__file__).parents[1])
_SLOW = "slow_operation_alarm"  # The file of XLA's warnings that tell of time.
_MOST_AHEAD = 32
_LEADS_ELSEWHERE = re.compile("cuda_data_dir|compiler_extra_flags")

_ahead: dict[str, JobStep] = {}  # Made beside another result, and not yet asked for.


def is_repeatable(compile_: Compile) -> bool:
    """Whether its result follows from the Compile and the build, and is all that it is run for."""
    values = (value for name, value in compile_.debug_options() if value not in compile_.files)
    return not (
        resident.wants_fresh.get()
        or kinds.writes_or_logs(compile_)
        or compile_.request.print_changed
        or compile_.target == HOST
        or "MOSAIC_GPU_DUMP_TO" in os.environ
        # These may lead to a file whose contents the Compile does not hold.
        or any(map(_LEADS_ELSEWHERE.search, kinds.flag_names(compile_)))
        or any("/" in each or os.path.exists(each) for each in values)
    )


class Recollection:
    """The steps that earlier jobs of this very kind took. `build` gives the compiler's digest."""

    def __init__(
        self,
        compile_: Compile,
        job: Callable[..., object],
        arguments: Sequence[object],
        build: Callable[[Compile], str],
    ) -> None:
        self._compile, self._build = compile_, build
        self._job = job.__module__, getattr(job, "__name__", ""), arguments
        is_pure = self._job[1] in _PURE_JOBS.get(job.__module__, ())
        self._applies = is_pure and is_repeatable(compile_)

    def step_after(self, answers: Sequence[object]) -> JobStep | None:
        if self._applies and _ahead and (step := _ahead.pop(self.key(answers), None)):
            return step
        with contextlib.suppress(ValueError, TypeError):
            if self._applies and store.is_on() and (data := store.read(self.key(answers))):
                return JobStep(*plain_data.loads(data))
        return None

    def is_there(self) -> bool:
        return self.key(()) in _ahead or bool(store.is_on() and store.read(self.key(())))

    def keep(self, answers: Sequence[object], step: JobStep) -> None:
        is_timeless = step.is_plain and not any(_SLOW in each for each in step.warnings)
        if self._applies and store.is_on() and is_timeless and self._is_as_it_was():
            # An error within an answer is one of the things that cannot be written.
            with contextlib.suppress(TypeError):
                store.write(self.key(answers), plain_data.dumps(tuple(step)))

    def keep_ahead(self, step: JobStep) -> None:
        """For the next caller in this process, even with the cache off."""
        self.keep((), step)
        _ahead[self.key(())] = step
        for key in list(_ahead)[:-_MOST_AHEAD]:
            _ahead.pop(key, None)

    def key(self, answers: Sequence[object]) -> str:
        return _digest((self._inputs, *answers))

    @functools.cached_property
    def _inputs(self) -> tuple[str, str]:
        """Figures name a source file from the working folder, so that is among them."""
        assert self._compile.build
        build = self._compile.build._replace(library=Path(), sites=())
        seen = variables.for_worker(os.environ)
        environment = sorted(each for each in seen.items() if not each[0].startswith(_PLACES))
        own = self._compile._replace(build=build), self._job
        return self._build(self._compile), _digest((own, variables.folder(), environment, _ours()))

    def _is_as_it_was(self) -> bool:
        """A file that changed while the job ran, or since we loaded it, may not be what did it."""
        return self._build(self._compile) == self._inputs[0] and _newest(_sources()) < LOADED_AT


def _digest(value: object) -> str:
    """Of the pickle, which holds all of a value. None is ever read back."""
    digest = hashlib.sha256()
    pickler = pickle.Pickler(types.SimpleNamespace(write=digest.update))
    pickler.fast = True  # Or equal values would differ by which of their parts are shared.
    pickler.dump(value)
    return digest.hexdigest()


@functools.cache
def _ours() -> tuple[object, ...]:
    """hlo-lit's own contents, and what it runs on."""
    sources = _sources()

    def contents() -> str:
        return _digest([(name, Path(_PACKAGE + name).read_bytes()) for name, *_ in sources])

    # What is on disk is no longer what this process has loaded, so nothing may match.
    if _newest(sources) >= LOADED_AT:
        return (os.urandom(16),)
    own = cache.remember_by(_digest((_PACKAGE, sources)), contents)
    # XLA folds constants with the machine's libm.
    libc = os.confstr("CS_GNU_LIBC_VERSION") if sys.platform == "linux" else os.uname().release
    return own, libc, sys.version_info[:2], *map(installation.version_of, _OUR_READERS)


def _sources(folder: str = "") -> list[tuple[str, int, int, int]]:
    """Each file that a worker may read, with its ctime, inode and size."""
    found = []
    for each in sorted(os.scandir(_PACKAGE + folder), key=lambda each: each.name):
        if each.name.startswith("."):
            continue  # An editor's, which may be a link to nothing.
        if not each.is_dir():
            stat = each.stat()
            found.append((f"{folder}/{each.name}", stat.st_ctime_ns, stat.st_ino, stat.st_size))
        elif each.name not in ("__pycache__", "testing", "tools"):
            found += _sources(f"{folder}/{each.name}")
    return found


def _newest(sources: Sequence[tuple[Any, ...]]) -> int:
    return int(max(each[1] for each in sources))
