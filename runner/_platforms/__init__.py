"""The platforms, and which of them a request means."""

from .._base.errors import UsageError
from .._request.compile import Compile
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


def of(compile_: Compile) -> Platform:
    """The platform that a compile means. Its GPU decides what "gpu" is."""
    platform = named(compile_.platform)
    if compile_.platform == "gpu":
        found, described = owner(compile_.target), glance(compile_)
        fitting = (each for each in GPUS if each is found or each.capability_field in described)
        platform = next(fitting, platform)
    return platform.refine(compile_)
