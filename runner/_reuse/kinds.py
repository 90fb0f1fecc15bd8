"""Which jobs may follow each other in one worker. docs/internals/native.md gives the reasons."""

import contextlib
import re
from collections.abc import Callable, Hashable
from pathlib import Path

from .._base import cache, known_releases
from .._platforms.cpu import HOST
from .._request.compile import Compile
from .._request.options import SPECIFICATION_FLAG, names_a_place, reads_a_file
from .._request.request import Logging
from ..native.xla.flags import PRINTING

# XLA, or LLVM for it, acts on these only once in a process, or keeps what it made of them.
_READ_ONCE = re.compile(
    r"llvm|ptx|nvjitlink|cuda_data_dir|autotun|parallelism|_timeout"
    r"|host_platform_device_count"
)
# These count through a process, show a module's number in it, or tell LLVM to do anything.
_BEYOND_A_COMPILE = re.compile(r"dump|fuel|xprof|flags_reset|backend_extra_options")
_READ_EACH_TIME = (SPECIFICATION_FLAG, "xla_gpu_topology_filename", "xla_gpu_cuda_data_dir")
_SHOW_NUMBERS = ("executable", "html", "hlo_lit._compile.recording")  # Stages, and a job's module.
_STUDIED = "0.10.2"  # And the releases after it.


def flag_names(compile_: Compile) -> set[str]:
    """Of every flag that it sets, and perhaps of more."""
    in_file = re.findall(r"\w+", compile_.debug_options_text())
    return {*in_file, *(name for name, _ in compile_.debug_options())}


def writes_or_logs(compile_: Compile) -> bool:
    """Whether it is run for more than its result."""
    names = flag_names(compile_).difference(PRINTING, _READ_EACH_TIME)
    return compile_.logging != Logging() or any(
        _BEYOND_A_COMPILE.search(each) or names_a_place(each) for each in names
    )


def of(compile_: Compile, job: Callable[..., object], is_verified: bool) -> Hashable | None:
    """Equal for jobs that may share a worker. None for one that needs its own."""
    assert compile_.build
    request, names = compile_.request, flag_names(compile_).difference(_READ_EACH_TIME)
    shows_numbers = request.emit_proto or {request.stage, job.__module__} & {*_SHOW_NUMBERS}
    if shows_numbers or writes_or_logs(compile_) or any(map(reads_a_file, names)):
        return None
    # Where we do not know what is read once, any flag may be.
    is_studied = is_verified and known_releases.is_within(compile_.build.version, _STUDIED, "")
    lasting = [e for e in compile_.debug_options() if not is_studied or _READ_ONCE.search(e[0])]
    return (
        # Generated code may write anywhere, so it is kept from the workers that only compile.
        job.__module__.startswith("hlo_lit._execute"),
        compile_.platform,
        compile_.target if compile_.target == HOST or not is_studied else None,
        compile_.debug_options_text(),
        _named_ptxas(compile_),
        *lasting,
    )


def _named_ptxas(compile_: Compile) -> str | None:
    """Its contents. XLA asks it for its versions once, and another may since have its path."""
    with contextlib.suppress(OSError, ValueError):
        if toolkit := compile_.value_of("xla_gpu_cuda_data_dir"):
            return cache.digest_of(Path(toolkit, "bin/ptxas").absolute())
    return None
