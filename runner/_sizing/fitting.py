"""One compile, held to the user's limits and to the share of a GPU's memory that JAX takes."""

import inspect
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import _platforms
from .._api import Compiler, Source
from .._base.errors import BudgetExceeded, UsageError, did_you_mean
from .._base.ranges import ExactFigures, Figure, Figures
from .._platforms.gpu import glance, memory_in
from .._request import budget

_DEFAULT_FRACTION = 0.75  # GpuAllocatorConfig::memory_fraction.
_VARIABLES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")


class MemoryFraction(NamedTuple):
    value: float
    origin: str

    def __str__(self) -> str:
        return (
            f"A program fits if it needs at most {self.value * 100:g}% of the GPU's memory, "
            f"which is JAX's memory fraction ({self.origin})."
        )


def fraction_of(given: float | None) -> MemoryFraction:
    """Unless it is given, the one that JAX would take from this environment."""
    said: dict[str, Any] = {name: text for name in _VARIABLES if (text := os.environ.get(name))}
    if given is not None:
        said = {"memory_fraction": given}
    if not said:
        return MemoryFraction(_DEFAULT_FRACTION, "by default")
    if len(said) > 1:
        raise UsageError(f"{' and '.join(said)} are both set, which JAX refuses; unset the second")
    [(name, value)] = said.items()
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 < number <= 1:
        raise UsageError(f"{name} is {value!r}; give a number above 0 and at most 1")
    return MemoryFraction(number, f"from {name}")


class FitOutcome(NamedTuple):
    figures: Figures
    miss: str  # The limits that do not hold, and why. Empty if all do.

    @property
    def exact(self) -> ExactFigures:
        return ExactFigures(self.figures)


class FitCheck:
    """Making one refuses bad input, and compiles nothing. `run` may be called in any thread."""

    def __init__(
        self, compiler: Compiler, module: Source, limits: Sequence[str], fraction: MemoryFraction
    ) -> None:
        self._compiler, self._module, self.limits = compiler, module, list(limits)
        self.total_bytes = self.usable_bytes = 0  # These stay 0 on the CPU.
        compile_ = compiler._client_of(module).compile
        if len(compile_.sections) > 1:
            raise UsageError(f"{compile_.file} holds several modules; give one at a time")
        if _platforms.of(compile_).maker:
            if (size := memory_in(glance(compile_))) is None:
                raise UsageError("the GPU's specification has no device_memory_size; add it")
            self.total_bytes = size
            self.usable_bytes = int(self.total_bytes * fraction.value)
            self.limits.append(f"spare_bytes>={self.total_bytes - self.usable_bytes}")

    def run(self, bounds: Mapping[str, Any]) -> FitOutcome:
        try:
            figures = self._compiler.stats(self._module, *self.limits, **bounds)
        except BudgetExceeded as error:
            return FitOutcome(error.figures, str(error).replace("<module>: ", ""))
        return FitOutcome({**figures, **figures.ranges}, "")

    def memory(self, figures: Figures) -> str:
        """What the program needs, of what it may use."""
        if not self.total_bytes:
            return ""
        needed: Figure = self.total_bytes - figures["spare_bytes"]
        return f"{needed:,} of {self.usable_bytes:,}"


def check_bounds(bounds: Mapping[str, Any]) -> None:
    known = inspect.getfullargspec(inspect.unwrap(Compiler.stats)).kwonlyargs
    for name in (each for each in bounds if each not in known):
        raise UsageError(
            f"there is no argument {name}{did_you_mean(name, known)}; give a target to "
            "hlo_lit.lower, and other settings to a Compiler or the grid"
        )


def parsed(limits: Sequence[object]) -> list[budget.Expectation]:
    for each in (each for each in limits if not isinstance(each, str)):
        raise UsageError(f"{each!r} is no limit; give each as an argument, such as 'copies==0'")
    return [budget.parse(str(each)) for each in limits]
