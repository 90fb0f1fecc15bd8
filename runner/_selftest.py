"""Decides whether a compiler library can be trusted to behave as the native layer expects."""

import functools
import re

from . import _budget, _cache, _host, _isolation, _platforms
from ._errors import CompileError, Error, SetupError
from ._installation import Build
from ._pass_runner import PassRunner
from ._pipeline import Pipeline
from ._session import Session
from ._setup import Request, Setup
from ._source import Section
from ._stages import compile_module, measure
from ._trace import Trace
from ._worker import Worker

SUPPORTED = "0.10.2 to 0.12.1"

# The published libraries that pass the self-test, by version and size in bytes.
_KNOWN = {
    ("0.10.2", 349673696),
    ("0.10.2", 401479448),
    ("0.11.1", 348918384),
    ("0.11.1", 404005296),
    ("0.12.1", 307484312),
    ("0.12.1", 368559304),
    # CUDA 12.
    ("0.10.2", 479849968),
    ("0.12.1", 462738800),
    # ROCm.
    ("0.10.2", 503453288),
    ("0.12.0", 459001112),
}

_MODULE = b"""
HloModule self_test
ENTRY main {
  x = s32[1024] parameter(0)
  once = s32[1024] negate(x)
  twice = s32[1024] negate(once)
  back = s32[1024] reverse(x), dimensions={0}
  ROOT product = s32[1024] multiply(twice, back)
}
"""
_INVALID = _MODULE.replace(b"s32[1024] multiply", b"s32[7] multiply")
_PASSES = ("algsimp", "layout-assignment", "hlo-memory-scheduler")
_TARGETS = {
    "cpu": "neon" if _host.MACHINE == "aarch64" else "sse4_2",
    "cuda": "h100_sxm",
    "rocm": "mi300",
}
_EXPECTED = {
    "hlo": rb"(?s)\A(?!.*negate\().* multiply\(",
    "hlo-backend": rb"is_scheduled=true",
    "buffer-assignment": rb"allocation 0: size 4096|parameter allocation: +4\.0KiB",
    "llvm-before-optimizations": rb" mul ",
    # Four lanes show that the CPU target reached the compiler: AVX2 has eight, and SVE any number.
    "llvm": rb"(?s)\A(?!.*<(8 x i32>|vscale)).* mul <4 x i32>|define (ptx|amdgpu)_kernel",
    "ptx": rb"(?s)\.target sm_90.*mul\.",
}
# The plugins of older releases lack these, and say so when asked.
_EXPECTED_ON_CPU = {"thunks": rb"\A000: kernel \[\w+\]\n\Z", "html": rb"<!DOCTYPE html>|PK\x03\x04"}
_FIGURES = {"argument_bytes": 4096, "output_bytes": 4096, "temp_bytes": 0, "fusions": 1}


def require_sound(platform: _platforms.Platform) -> Build:
    """The platform's build, which is self-tested the first time unless we know it."""
    build = platform.build()
    if (build.version, build.library.stat().st_size) not in _KNOWN:
        _cache.remember(build.library, "self-test", lambda: run(platform))
    return build


def run(platform: _platforms.Platform) -> bool:
    """Compile a module to each stage in a process of its own, and check what comes out."""
    if platform.start is None:
        platform = _platforms.CPU
    build = platform.build()
    # A missing ptxas is not the build's fault, and has a message of its own.
    platform.require_tools(build)
    setup = Setup(platform.name, _TARGETS[platform.name])
    expected = _EXPECTED | (_EXPECTED_ON_CPU if platform is _platforms.CPU else {})
    job = functools.partial(_exercise, setup, build, expected)
    try:
        # A few seconds will do, but not on a busy or emulated machine.
        _isolation.run(job, timeout=900, warn=lambda _: None, log=lambda _: None)
    except Error as error:
        raise SetupError(
            f"{build} failed hlo-lit's self-test, so its results cannot be trusted: {error}\n"
            f"  Install a release from {SUPPORTED}, or a newer hlo-lit."
        ) from None
    return True


def _exercise(setup: Setup, build: Build, expected: dict[str, bytes], worker: Worker) -> None:
    session = Session(setup, worker, build)
    session.start_compiler()
    section = Section("self-test", "hlo", _MODULE)

    def require(what: str, request: Request, pattern: bytes) -> None:
        module = session.load(section)
        with session.working_on(section, what):
            output = compile_module(session, module, request, section.file)
        if not re.search(pattern, output):
            raise SetupError(f"{what} gave the wrong output")

    for stage, pattern in expected.items():
        if stage in session.platform.stages:
            require(f"stage {stage}", Request(stage), pattern)
    require(
        "--print-changed",
        Request(print_changed=True),
        rb"(?m)^(algsimp|gpu-algebraic-simplifier)@\d+ ",
    )
    module = session.load(section)
    budget = tuple(_budget.Expectation(key, "==", value) for key, value in _FIGURES.items())
    with session.working_on(section, "stage stats"):
        if measure(session, module, Request(expect=budget), section.file) != _FIGURES:
            raise SetupError("stage stats gave the wrong output")
    module = session.load(section)
    with session.working_on(section, "--passes"):
        PassRunner(session, module).run(Pipeline(*_PASSES), Trace(Request()))
    if not re.search(rb"(?s)is_scheduled=true(?!.*negate\()", module.to_text()):
        raise SetupError("single passes gave the wrong output")
    try:
        session.load(section._replace(data=_INVALID))
    except CompileError:
        return
    raise SetupError("the verifier accepted an invalid module")
