"""The environment variables that a worker may see.

XLA, Triton, Mosaic, LLVM and ptxas read dozens, some of which change a compile, as
TF_USE_ROCM_NHWC and NCCL_MAX_NCHANNELS do. Each release adds more, so we list the harmless ones.
"""

import contextlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from .._base import cache, files

# The starts of the names that Python and the C library read as a process starts, and of ours.
READ_AT_START = (
    *("PYTHON", "LD_", "DYLD_", "GLIBC_", "MALLOC_", "LANG", "LC_", "TZ", "HOME", "XDG_"),
    *(cache.VARIABLE, "HLO_LIT_USER_SITES"),
)
# How many threads NumPy starts, and where Mosaic GPU's dumps are copied to.
_HARMLESS = ("OPENBLAS_NUM_THREADS", "MOSAIC_GPU_DUMP_TO")
_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")


def for_worker(environment: Mapping[str, str]) -> dict[str, str]:
    names = (each for each in environment if each.startswith(READ_AT_START) or each in _HARMLESS)
    allowed = {name: environment[name] for name in names}
    # XLA would take a ptxas from PATH. With llvm-symbolizer, each MLIR diagnostic costs seconds.
    return allowed | {"PATH": "", "LLVM_DISABLE_SYMBOLIZATION": "1"}


def of_workers() -> dict[str, str]:
    """Those of a worker that is no fork of this process. It must find the same wheels as we do."""
    cache.settle()
    # An editable install adds a word that is no folder, and would seem to move with ours.
    folders = (each for each in sys.path if os.path.isabs(each) or os.path.exists(each or "."))
    wheels = {"PYTHONPATH": os.pathsep.join(folders)}
    return in_full(for_worker(os.environ) | wheels, folder())


def in_full(environment: Mapping[str, str], folder: str) -> dict[str, str]:
    """For a process that starts in no folder of the user's."""
    full = dict(environment)
    for name in filter(full.get, _PATHS):
        # In PYTHONPATH an empty entry is the folder itself. Elsewhere it is a slip.
        entries = (each for each in full[name].split(":") if each or name == "PYTHONPATH")
        full[name] = ":".join(os.path.join(folder, each) for each in entries)
    return full


def keep_warm(environment: Mapping[str, str]) -> bool:
    """Whether any process may outlive its first piece of work."""
    return environment.get("HLO_LIT_WARM") != "0"


def folder() -> str:
    return files.working_folder() or "/"


def umask() -> int:
    # os.umask would change it for a moment, under other threads.
    with contextlib.suppress(OSError):
        if found := re.search(rb"Umask:\s*(\d+)", Path("/proc/self/status").read_bytes()):
            return int(found[1], 8)
    os.umask(mask := os.umask(0o077))
    return mask


def adopt(environment: Mapping[str, str]) -> None:
    """Give this process these variables, and no others."""
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
