"""A module's values by the interpreter, and its failures in the user's words."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator, Sequence

from .._base.errors import CompileError, UsageError
from .._base.section import Section
from .._compile.session import Session
from .._input.source import MAX_BYTES
from . import excess_precision, numpy_arrays
from .devices import DeviceGrid
from .graph import Graph
from .interpreter.errors import Lacking, Undefined
from .interpreter.machine import Interpreter
from .noise import Noise
from .numpy_arrays import ArrayLeaf, Arrays
from .open_results import OpenResults

_TRIPS_GUESSED = 32
# With other rounding, a loop may never end.
_WIDE_TRIPS, _NOISY_TRIPS = 10_000, 1000


class Reference:
    def __init__(
        self, session: Session, section: Section, graph: Graph, devices: DeviceGrid
    ) -> None:
        self._session, self._section, self._devices = session, section, devices
        self.graph, self.leaves = graph, list(numpy_arrays.leaves(graph.root.shape))
        self._open: dict[bool, OpenResults] = {}
        self._noisy: dict[bool, tuple[Noise, Interpreter]] = {}
        with self._evaluating():
            self._interpreter = Interpreter(session, graph, devices)
            for each in (*graph.parameters, graph.root):
                if _bytes(each.shape) > MAX_BYTES // 2:
                    raise Lacking(f"{each.name} is over the limit of 1 GiB")
        # The evaluator frees nothing until a computation ends.
        require_memory(section, sum(_bytes(each.shape) for each in graph.behind()))

    def evaluate(self, arguments: Sequence[Arrays], max_trips: int | None = None) -> list[Arrays]:
        with self._evaluating():
            return self._interpreter.evaluate(arguments, max_trips)

    def evaluate_noisily(
        self,
        arguments: Sequence[Arrays],
        probe: int,
        max_trips: int | None = None,
        everywhere: bool = False,
    ) -> list[Arrays] | None:
        """With errors in the arithmetic. None if that leaves it with no result."""
        with contextlib.suppress(CompileError, Undefined), self._evaluating():
            if everywhere not in self._noisy:
                noise = Noise(self.graph, everywhere)
                interpreter = Interpreter(self._session, self.graph, self._devices, noise)
                self._noisy[everywhere] = noise, interpreter
            noise, interpreter = self._noisy[everywhere]
            noise.probe = probe
            return interpreter.evaluate(arguments, _NOISY_TRIPS if everywhere else max_trips)
        return None

    def evaluate_widely(self, arguments: Sequence[Arrays]) -> list[Arrays] | None:
        """With excess precision throughout, if the module has a use for any and a result then."""
        with contextlib.suppress(CompileError, Undefined), self._evaluating():
            if self._wide:
                graph, interpreter = self._wide
                given = [_converted(each, graph.argument_leaves()) for each in arguments]
                results = interpreter.evaluate(given, _WIDE_TRIPS)
                return [_converted(each, self.leaves) for each in results]
        return None

    @functools.cached_property
    def _wide(self) -> tuple[Graph, Interpreter] | None:
        graph = excess_precision.widened(self.graph)
        return (graph, Interpreter(self._session, graph, self._devices)) if graph else None

    def left_open(self, arguments: Sequence[Arrays], at_edges: bool) -> dict[int, str]:
        """Why XLA's semantics leave a result open, by the id of the instruction."""
        with self._evaluating():
            if at_edges not in self._open:
                self._open[at_edges] = OpenResults(
                    self._session, self.graph, self._devices, at_edges
                )
            return self._open[at_edges].find(arguments)

    def work(self) -> int:
        """About how many elements an evaluation computes. A clock would not repeat."""
        total, loops = 0, False
        for each in self.graph.behind():
            size = sum(leaf.size for leaf in numpy_arrays.leaves(each.shape))
            if each.opcode in ("dot", "convolution"):
                sizes = (math.prod(a.shape.dimensions) for a in self.graph.operands(each))
                size += math.isqrt(size * math.prod(sizes)) // 8
            total += size * math.prod(a.size for a in each.window.dimensions)
            loops |= each.opcode == "while"
        return total * (_TRIPS_GUESSED if loops else 1)

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        where = self._section.locate()
        try:
            with self._session.working_on(self._section, "evaluating"):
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


def _converted(arrays: Arrays, leaves: Sequence[ArrayLeaf]) -> Arrays:
    return {e.index_: arrays[e.index_].astype(numpy_arrays.dtype(e.type)) for e in leaves}


def _bytes(shape: object) -> int:
    leaves = numpy_arrays.leaves(shape)
    return sum(each.size * numpy_arrays.dtype(each.type).itemsize for each in leaves)
