"""The environment variables that a worker may see.

XLA, Triton, Mosaic, LLVM and ptxas read dozens, some of which change a compile, as
TF_USE_ROCM_NHWC and NCCL_MAX_NCHANNELS do. Each release adds more, so we list the harmless ones.
"""

import os
from collections.abc import Mapping

# The starts of the names that Python and the C library read as a process starts, and of ours.
READ_AT_START = (
    *("PYTHON", "LD_", "DYLD_", "GLIBC_", "MALLOC_", "LANG", "LC_", "TZ", "HOME", "XDG_"),
    *("HLO_LIT_CACHE_DIR", "HLO_LIT_USER_SITES"),
)
# Whether to fork, how many threads NumPy starts, and where Mosaic GPU's dumps are copied to.
_HARMLESS = ("HLO_LIT_WARM", "OPENBLAS_NUM_THREADS", "MOSAIC_GPU_DUMP_TO")


def for_worker(environment: Mapping[str, str], scratch: str) -> dict[str, str]:
    allowed = {
        name: value
        for name, value in environment.items()
        if name.startswith(READ_AT_START) or name in _HARMLESS
    }
    # XLA would take a ptxas from PATH. With llvm-symbolizer, each MLIR diagnostic costs seconds.
    return allowed | {"PATH": "", "LLVM_DISABLE_SYMBOLIZATION": "1", "TMPDIR": scratch}


def adopt(environment: Mapping[str, str]) -> None:
    """Give a fork these variables, and no others."""
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
