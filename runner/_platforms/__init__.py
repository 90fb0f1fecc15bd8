"""The platforms, and which of them a request means."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from .._base.errors import SetupError, UsageError
from .._request.command_line import CommandLine
from .._request.setup import Setup
from . import cpu, cuda, rocm, transforms  # noqa: F401 (each registers itself)
from .gpu import Gpu, glance
from .platform import Platform, registered

__all__ = ["Platform", "registered"]

CPU, CUDA, TRANSFORMS = cpu.CPU, cuda.CUDA, transforms.TRANSFORMS

# Of several with one name, the first is the one that the name means.
_BY_NAME = {each.name: each for each in reversed(registered)}
COMPILERS = [each for each in registered if each.compiler and _BY_NAME[each.name] is each]
GPUS = [each for each in COMPILERS if isinstance(each, Gpu)]
# By their lit features, the compilers that may or may not be installed.
EXTRAS = {each.feature: each for each in registered if each.compiler and each is not CPU}


def named(name: str) -> Platform:
    if name.lower() == "gpu":
        return CUDA
    if name.lower() not in _BY_NAME:
        names = dict.fromkeys(["cpu", "gpu", *(each.name for each in registered)])
        raise UsageError(f"there is no platform '{name}'; use one of {', '.join(names)}")
    return _BY_NAME[name.lower()]


def owner(target: str | None) -> Platform | None:
    return next((each for each in COMPILERS if target and target.lower() in each.targets()), None)


def choose(platform: str | None, target: str | None, default: str) -> str:
    """A platform's name. A named target brings its own, unless the user has said otherwise."""
    if platform or not target:
        return platform or default
    found = owner(target)
    if found is None:
        # The default will refuse the name, and should be one that can suggest another.
        return "gpu" if default == TRANSFORMS.name else default
    return "gpu" if found.maker else found.name


def setup_of(line: CommandLine, environment: Mapping[str, str], default: str = "") -> Setup:
    default = default or line.default_platform(environment)
    return line.setup(choose(None, line.get("target"), default), environment)


def of(setup: Setup) -> Platform:
    """The platform that a setup means. Its GPU decides what "gpu" is."""
    platform = named(setup.platform)
    if setup.platform.lower() == "gpu":
        found, described = owner(setup.target), glance(setup)
        fitting = (each for each in GPUS if each is found or each.capability_field in described)
        platform = next(fitting, platform)
    return platform.refine(setup)


def with_library(library: Path) -> Platform:
    for platform in registered:
        with contextlib.suppress(SetupError):
            if platform.build().library == library:
                return platform
    raise SetupError(f"{library} is no longer installed; run the command again")
