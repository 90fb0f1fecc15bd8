"""Decides which features of a compiler library can be trusted, by trying each."""

import functools
import hashlib
import re
import threading
from collections.abc import Sequence
from typing import NamedTuple

from .. import _platforms
from .._base import cache, installation, known_releases
from .._base.entry import Preload
from .._base.errors import (
    CompileError,
    CompilerCrash,
    Error,
    MachineLimit,
    SetupError,
    Unavailable,
    UsageError,
)
from .._base.installation import Build
from .._process import isolation
from .._process.worker import Worker
from .._request.compile import Compile
from ..native import features, symbol_table
from ..native.xla.loading import load_library

# A few seconds will do, but not on a busy or emulated machine.
_TIMEOUT = 900

_testing = threading.Lock()


class ProbeVerdict(NamedTuple):
    fault: str | None  # None if the feature works.
    digest: str = ""  # Of what it gave.


def is_known(build: Build) -> bool:
    is_listed = known_releases.is_verified(*build[:2], build.library.stat().st_size)
    return is_listed and installation.is_as_published(build)


def require_sound(platform: _platforms.Platform, release: str | None = None) -> Build:
    """The platform's build, with its faults. One that we do not know is self-tested at first."""
    build = platform.build(release)
    if is_known(build):
        return build
    with _testing:
        faults = cache.remember(
            build.library, _question(build), lambda: examine(platform, release)[0].faults
        )
    return build._replace(faults=tuple((name, how) for name, how in faults))


def retest(platform: _platforms.Platform) -> tuple[Build, dict[str, ProbeVerdict]]:
    """Test a build whether or not we know it, and replace what was remembered of it."""
    build, verdicts = examine(platform)
    cache.remember(build.library, _question(build), lambda: build.faults, afresh=True)
    return build, verdicts


def examine(
    platform: _platforms.Platform, release: str | None = None
) -> tuple[Build, dict[str, ProbeVerdict]]:
    """Try each feature. Raises SetupError if not even a plain compile works."""
    platform = platform if platform.compiler else _platforms.CPU
    build = platform.build(release)
    # A missing ptxas is not the build's fault, and has a message of its own.
    platform.require_tools(build)
    compile_ = Compile(platform.name, platform.self_test_target)
    names = features.of(build.compiler)
    try:
        if refusal := features.inventory(build).refusal(features.EVERY_COMPILE):
            raise refusal
        verdicts = _try(compile_, build, names)
        # A probe that goes wrong may have damaged its process, so then each gets its own.
        if _with_faults(build, verdicts).faults:
            verdicts = _try(compile_, build, [features.EVERY_COMPILE])
            if fault := verdicts[features.EVERY_COMPILE].fault:
                raise SetupError(fault)
            for name in names[1:]:
                verdicts |= _try(compile_, _with_faults(build, verdicts), [name])
    except (MachineLimit, Unavailable):
        raise
    except Error as error:
        version = known_releases.pinned(build.distribution)
        command = version and installation.install_command(build, version)
        fix = f"For the release that hlo-lit is verified on, run: {command}"
        raise SetupError(
            f"{build} failed hlo-lit's self-test, so its results cannot be trusted: {error}\n"
            f"  {fix if command else 'Install another release, or a newer hlo-lit.'}"
        ) from None
    return _with_faults(build, verdicts), verdicts


def _question(build: Build) -> str:
    return f"faults of {list(features.FEATURES)} in {build.version} with {symbol_table.QUESTION}"


def _with_faults(build: Build, verdicts: dict[str, ProbeVerdict]) -> Build:
    """They are the failures that no missing symbol accounts for."""
    lost = {name for each in features.inventory(build).missing.values() for name in each}
    faults = (
        (name, f"it failed its self-test ({each.fault}), which hlo-lit doctor repeats")
        for name, each in verdicts.items()
        if each.fault and name not in lost
    )
    return build._replace(faults=tuple(faults))


def _try(compile_: Compile, build: Build, names: Sequence[str]) -> dict[str, ProbeVerdict]:
    job = functools.partial(_probe, compile_._replace(build=build), build, names)
    # It says which Python the worker needs.
    preload = Preload.of(features.inventory, build) if build.python else None
    try:
        return isolation.run(job, timeout=_TIMEOUT, preload=preload).value
    except (CompileError, CompilerCrash, Unavailable, UsageError) as error:
        return dict.fromkeys(names, ProbeVerdict(_gist(error)))


def _probe(
    compile_: Compile, build: Build, names: Sequence[str], worker: Worker
) -> dict[str, ProbeVerdict]:
    from . import probes

    _, options = load_library(build)
    bench, verdicts = probes.Bench(compile_, worker), {}
    for name in names:
        try:
            with options.changed([]):
                output = probes.PROBES[name].run(bench)
        except Unavailable as error:
            verdicts[name] = ProbeVerdict(_gist(error))
            continue
        right = re.search(probes.PROBES[name].expected, output, re.DOTALL)
        verdicts[name] = ProbeVerdict(
            None if right else "its output was wrong", hashlib.sha256(output).hexdigest()
        )
    return verdicts


def _gist(error: Error) -> str:
    if isinstance(error, Unavailable) and error.cause:
        return error.cause
    return str(error).partition("\n")[0][:300]
