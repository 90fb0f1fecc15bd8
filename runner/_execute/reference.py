"""A module's values by the interpreter, and its failures in the user's words."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence

from .._base.errors import CompileError, UsageError
from .._base.section import Section
from .._hlo.model import Instruction
from .._input.source import MAX_BYTES
from . import dataflow, numpy_arrays
from .bounds import BoundingInterpreter
from .devices import ModuleOnDevices
from .interpreter.errors import Lacking, Undefined
from .interpreter.machine import Interpreter
from .numpy_arrays import Arrays
from .rounding import Arithmetic

# Of a loop whose instructions are taken one by one.
_BOUNDED_TRIPS = 10_000


class Reference:
    def __init__(self, task: ModuleOnDevices) -> None:
        self._task, self.module, entry = task, task.module, task.module.entry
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

    def bounded(self, arguments: Sequence[Arrays], arithmetic: Arithmetic) -> list[Arrays] | None:
        """The results with their bounds, or None if not even the way to them is certain."""
        with self._evaluating(), contextlib.suppress(Lacking, Undefined):
            return self._bounding.bounded(arguments, arithmetic, _BOUNDED_TRIPS)
        return None

    def left_open(self) -> dict[str, str]:
        """Why XLA left a value of the last of those open, by the name of the instruction."""
        return self._bounding.left_open

    @functools.cached_property
    def _bounding(self) -> BoundingInterpreter:
        return BoundingInterpreter(self._task)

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


def _bytes(instruction: Instruction) -> int:
    """As NumPy holds it. Refuses a type that NumPy lacks, such as opaque."""
    held = (a for _, a in instruction.shape.leaves() if a.element_type not in ("token", "tuple"))
    return sum(a.element_count * numpy_arrays.dtype(a.element_type).itemsize for a in held)
