"""A module's values by the interpreter, and its failures in the user's words."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator, Sequence

from .._base.errors import CompileError, UsageError
from .._base.section import Section
from .._hlo.model import Instruction
from .._hlo.shapes import Shape
from .._input.source import MAX_BYTES
from . import dataflow, excess_precision, numpy_arrays
from .devices import ModuleOnDevices
from .interpreter.errors import Lacking, Undefined
from .interpreter.machine import Interpreter
from .noise import Noise
from .numpy_arrays import Arrays
from .open_results import OpenResults

_TRIPS_GUESSED = 32
# With other rounding, a loop may never end.
_WIDE_TRIPS = 10_000


class Reference:
    def __init__(self, task: ModuleOnDevices) -> None:
        self._task, self.module, entry = task, task.module, task.module.entry
        # Each has an interpreter of its own, which keeps what it has made for XLA's evaluator.
        self._open = functools.cache(functools.partial(OpenResults, task))
        self._noise = functools.cache(functools.partial(Noise, task))
        with self._evaluating():
            self._interpreter = Interpreter(task)
            for each in (*entry.parameters(), entry.root):
                if _bytes(each) > MAX_BYTES // 2:
                    raise Lacking(f"{each.name} is over the limit of 1 GiB")
        # The evaluator frees nothing until a computation ends.
        require_memory(task.section, sum(map(_bytes, dataflow.behind(self.module))))

    def evaluate(self, arguments: Sequence[Arrays], max_trips: int | None = None) -> list[Arrays]:
        with self._evaluating():
            return self._interpreter.evaluate(arguments, max_trips)

    def evaluate_noisily(
        self, arguments: list[Arrays], probe: int, max_trips: int | None, everywhere: bool = False
    ) -> list[Arrays] | None:
        """With errors in the arithmetic. None if that leaves it with no result."""
        with contextlib.suppress(CompileError, Undefined), self._evaluating():
            return self._noise(everywhere).evaluate(arguments, probe, max_trips)
        return None

    def evaluate_widely(self, arguments: Sequence[Arrays]) -> list[Arrays] | None:
        """With excess precision throughout, if the module has a use for any and a result then."""
        with contextlib.suppress(CompileError, Undefined), self._evaluating():
            if self._wide:
                given = [_converted(a, dataflow.arguments(self._wide.module)) for a in arguments]
                results = self._wide.evaluate(given, _WIDE_TRIPS)
                return [_converted(each, self.module.entry.root.shape) for each in results]
        return None

    @functools.cached_property
    def _wide(self) -> Interpreter | None:
        module = excess_precision.widened(self.module)
        return Interpreter(self._task._replace(module=module)) if module else None

    def left_open(self, arguments: Sequence[Arrays], at_edges: bool) -> dict[str, str]:
        """Why XLA's semantics leave a result open, by the name of the instruction."""
        with self._evaluating():
            return self._open(at_edges).find(arguments)

    def work(self) -> int:
        """About how many elements an evaluation computes. A clock would not repeat."""
        total, loops = 0, False
        for each in dataflow.behind(self.module):
            size = sum(array.element_count for array in each.shape.arrays().values())
            if each.opcode in ("dot", "convolution"):
                sizes = (a.shape.element_count for a in self.module.operands(each))
                size += math.isqrt(size * math.prod(sizes)) // 8
            total += size * math.prod(a.size for a in each.proto.window.dimensions)
            loops |= each.opcode == "while"
        return total * (_TRIPS_GUESSED if loops else 1)

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        where = self._task.section.locate()
        try:
            with self._task.session.working_on(self._task.section, "evaluating"):
                yield
        except Lacking as reason:
            message = f"{where}: there is no reference: {reason}; --no-compare only runs"
            raise CompileError(message) from None
        except UsageError as error:
            raise UsageError(f"{where}: {error}") from None
        except CompileError as error:
            advice = "Nothing was compared; --no-compare only runs."
            raise CompileError(f"{error}\n  {advice}") from None


def require_memory(section: Section, needed: int) -> None:
    if needed > (total := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise UsageError(
            f"{section.locate()} needs {needed / 2**30:.1f} GiB, and this machine has "
            f"{total / 2**30:.1f}; lower it with smaller shapes"
        )


def _converted(arrays: Arrays, shape: Shape) -> Arrays:
    return {at: numpy_arrays.filled(each, arrays[at]) for at, each in shape.arrays().items()}


def _bytes(instruction: Instruction) -> int:
    """As NumPy holds it. Refuses a type that NumPy lacks, such as opaque."""
    held = (a for _, a in instruction.shape.leaves() if a.element_type not in ("token", "tuple"))
    return sum(a.element_count * numpy_arrays.dtype(a.element_type).itemsize for a in held)
