"""Evaluates a module with a bound on each element: how far a correct compile's value may be.

A bound is 0 where the value is exact, and infinite where XLA leaves it open or we have no rule.
"""

import dataclasses
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy

from .._hlo import hlo_proto
from .._hlo.model import Instruction, Module
from .._hlo.shapes import Index, Shape
from . import dataflow, numpy_arrays, rounding
from .devices import ModuleOnDevices
from .interpreter import collectives, cublas
from .interpreter.errors import Lacking
from .interpreter.machine import CONTROL_FLOW, Interpreter
from .interpreter.meetings import Walk
from .interpreter.segments import ANNOTATIONS
from .interpreter.stand_ins import ROUTINE
from .numpy_arrays import Array, Arrays, Operands, Value, holds_floats, widened
from .open_results import OpenResults
from .rounding import Arithmetic

_STRUCTURAL = {"tuple", "get-tuple-element", "async-start", "async-update", "copy-start"}
_UNCHANGED = {"copy", "opt-barrier", "domain", "add-dependency"}
_COMBINING = {"reduce", "reduce-window", "scatter", "all-reduce", "reduce-scatter"}
# The operands from this one on say where, and not what.
_FIRST_INDEX = {
    **dict.fromkeys(("gather", "dynamic-slice", "set-dimension-size", "dynamic-reshape"), 1),
    **dict.fromkeys(("dynamic-update-slice", "ragged-all-to-all", "ragged-dot"), 2),
}

_MARK = 1e-9

_Bounds = Generator[Any, Value, list[Array]]  # One for each array of a result.


class Bounded(numpy.ndarray[Any, Any]):
    """A plain array is exact."""

    bound: Array
    terms: Array | None  # Of a sum that was exact: their sizes, which count once it is reordered.


def bound_of(array: Array) -> Array:
    return numpy.broadcast_to(getattr(array, "bound", 0.0), array.shape)


def _bounded(array: Array, bound: Array, terms: Array | None = None) -> Array:
    if terms is None and not bound.any():
        return array
    new = numpy.asarray(array).view(Bounded)
    new.bound, new.terms = numpy.where(numpy.isnan(bound), numpy.inf, bound), terms
    return new


class BoundingInterpreter(Interpreter):
    """It takes each instruction by itself, so it is for results that are not equal anyway."""

    def __init__(self, task: ModuleOnDevices) -> None:
        super().__init__(task)
        self._wide = Interpreter(task._replace(module=_in_double_precision(task.module)))
        self._open, self._constants = OpenResults(self), dict[str, Value]()
        self.left_open: dict[str, str] = {}  # The reasons, by the name of the instruction.

    def bounded(
        self, arguments: Sequence[Arrays], arithmetic: Arithmetic, max_trips: int
    ) -> list[Arrays]:
        self._arithmetic, self.left_open = arithmetic, {}
        read = {id(each): self._flushed(each) for own in arguments for each in own.values()}
        given = [{at: read[id(each)] for at, each in own.items()} for own in arguments]
        return self.evaluate(given, max_trips)

    def _is_ours(self, instruction: Instruction) -> bool:
        return True

    def _choice(self, step: Instruction, value: Array) -> Array:
        if bound_of(value).any():
            raise Lacking(f"{step.name} may go either way")
        return numpy.asarray(value)

    def _step(self, step: Instruction, operands: list[Value], device: int) -> Walk:
        opcode = step.opcode
        if opcode in _UNCHANGED or step.target in ANNOTATIONS:
            return operands[0]
        if opcode in CONTROL_FLOW or opcode in _STRUCTURAL or opcode.endswith("-done"):
            return (yield from super()._step(step, operands, device))
        if opcode in ("constant", "iota"):
            if step.name not in self._constants:
                self._constants[step.name] = self.apply(step, [])
            return self._flushed(self._constants[step.name])
        given = list(numpy_arrays.flat(tuple(operands)).values())
        values, bounds = [numpy.asarray(each) for each in given], list(map(bound_of, given))
        plain = [numpy.asarray(a) if isinstance(a, Bounded) else a for a in operands]
        result = yield from super()._step(step, plain, device)
        results = numpy_arrays.flat(result)
        terms = _terms(step, given)
        if opcode in rounding.ELEMENTWISE:
            found = [self._elementwise(step, values, bounds, result, terms)]
        else:
            found = yield from self._bounds(step, values, bounds, results, device)
        if reason := self._open.reason(step, plain, result):
            self.left_open.setdefault(step.name, f"{step.name} {reason}")
            found = []
        found += [numpy.array(numpy.inf)] * (len(results) - len(found))
        if opcode == "convert":
            found = [found[0] + bound_of(self._flushed(result))]
        terms = terms if terms is None else numpy.where(found[0] == 0, terms, 0)
        pairs = zip(results.items(), found, strict=True)
        return numpy_arrays.nested(step.shape, {at: _bounded(a, b, terms) for (at, a), b in pairs})

    def _flushed(self, array: Value) -> Value:
        if not (self._arithmetic.flushes and isinstance(array, numpy.ndarray)):
            return array
        size = abs(widened(array))
        least = rounding.least_normal("f64" if array.real.itemsize == 8 else "f32")
        return _bounded(array, numpy.where(size < least, size, 0))

    def _elementwise(
        self, step: Instruction, values: Operands, bounds: Operands, result: Array, terms: Any
    ) -> Array:
        if not (rounding.gives_floats(step) or any(each.any() for each in bounds)):
            return numpy.zeros(())

        def wide(*operands: Array) -> Value:
            arrays = [numpy.asarray(each) for each in operands]
            return self._wide.apply(self._wide.module.named[step.name], arrays)

        return rounding.elementwise(step, values, bounds, result, wide, self._arithmetic, terms)

    def _bounds(
        self, step: Instruction, values: Operands, bounds: Operands, results: Arrays, device: int
    ) -> _Bounds:
        """Empty if there is no rule. Every device takes a collective equally often."""
        module, opcode = self.module, step.opcode.removesuffix("-start")
        is_shared, is_exact = collectives.is_collective(step), not any(a.any() for a in bounds)
        computes = rounding.computes(module, step)
        step_size = self._arithmetic.coarsest(module, [step])
        if is_exact and not (is_shared or computes):
            return [numpy.zeros(())] * len(results)
        indices = range(_FIRST_INDEX.get(opcode, len(values)), len(values))
        if opcode == "scatter":
            indices = range(len(values) // 2, len(values) // 2 + 1)

        def of(arrays: Sequence[Array]) -> _Bounds:
            """The instruction in double precision, on these arrays and its own indices."""
            operands = [
                own if at in indices else numpy.asarray(new).astype(_wide_type(own))
                for at, (own, new) in enumerate(zip(values, arrays, strict=True))
            ]
            if opcode == "dot" and all(map(holds_floats, operands)) and not self._is_dynamic:
                return [cublas.dot(operands[0], operands[1], _dot_numbers(step))]
            wide = self._wide.module.named[step.name]
            result = yield from self._wide._step(wide, operands, device)
            return [widened(each) for each in numpy_arrays.flat(result).values()]

        combiner = dataflow.combiner(module, step) if opcode in _COMBINING else None
        is_float = all(holds_floats(a) for at, a in enumerate(values) if at not in indices)
        found: list[Array] = []
        if _moves(module, step) or (opcode == "scatter" and dataflow.replaces(module, step)):
            pairs = zip(values, bounds, strict=True)
            moved = yield from of([b if holds_floats(a) else b > 0 for a, b in pairs])
            found = [
                abs(b) if holds_floats(a) else numpy.where(b, numpy.inf, 0)
                for a, b in zip(results.values(), moved, strict=True)
            ]
        elif is_float and combiner in ("maximum", "minimum"):
            ends = []
            for way in (1, -1):
                pairs = zip(map(widened, values), bounds, strict=True)
                ends.append(
                    (yield from of([numpy.where(numpy.isinf(b), 0, a) + way * b for a, b in pairs]))
                )
            found = list(map(rounding.distance, *ends))
        elif is_float and (combiner in ("add", "multiply") or opcode in rounding.PRODUCTS):
            found = yield from self._sums(step, combiner, values, bounds, results, of)
        elif opcode == "fft":
            lengths = step.proto.fft_length
            errors = bounds[0] + 4 * math.log2(2 * math.prod(lengths)) * step_size * abs(values[0])
            found = [2 * errors.sum(tuple(range(-len(lengths), 0)), keepdims=True)]
        elif opcode == "triangular-solve":
            # With these signs nothing cancels, so the solution grows with every error.
            (a, b), error = map(abs, map(widened, values)), 2 * values[0].shape[-1] * step_size
            more, signs = error * a + bounds[0], 2 * numpy.eye(a.shape[-1]) - 1
            [least] = yield from of([signs * a, b])
            worse = signs * numpy.maximum(a - signs * more, 0)
            [most] = yield from of([worse, b + error * b + bounds[1]])
            found = [abs(most - least)]
        elif is_exact and (not computes or ROUTINE.match(step.target)):  # Its own reference.
            found = [numpy.zeros(())] * len(results)
        elif opcode in ("sort", "topk", "reduce") and not computes:
            found = _ordered(step, values, bounds, results) if not combiner else []
        elif opcode == "select-and-scatter" and is_float and not bounds[0].any():
            indices = range(1)
            found = yield from self._sums(step, "add", values, bounds, results, of)
        if computes and (opcode == "convolution" or self._arithmetic.limit == rounding.HUGE):
            # Padding may multiply an infinity by zero, and a scale may be moved past a huge value.
            pairs = zip(values, bounds, strict=True)
            if any(self._arithmetic.is_huge(step, abs(widened(a)) + b).any() for a, b in pairs):
                return []
        return [] if any(bounds[at].any() for at in indices) else found

    def _sums(
        self,
        step: Instruction,
        combiner: str | None,
        values: Operands,
        bounds: Operands,
        results: Arrays,
        of: Callable[[Sequence[Array]], _Bounds],
    ) -> _Bounds:
        """In any order, no partial sum is larger than all the terms of one sign. The results are
        replaced by the nearest to the true ones: the evaluator's sum of bf16 ones stops at 256."""
        wide, arithmetic = [widened(each) for each in values], self._arithmetic
        if not combiner and values[0].dtype == "f4":
            # In a narrower type, a denormal factor loses more than a step of its own size.
            least, lost = rounding.least_normal("f32"), arithmetic.coarsest(self.module, [step])
            extra = (
                numpy.where(abs(a) < least, numpy.minimum(abs(a), lost * least), 0) for a in wide
            )
            bounds = [b + more for b, more in zip(bounds, extra, strict=True)]
        exact = yield from of(wide)
        sizes = widest = yield from of([abs(each) for each in wide])
        if collectives.is_collective(step) or any(each.any() for each in bounds):
            widest = yield from of([abs(a) + b for a, b in zip(wide, bounds, strict=True)])
        peaks = None
        if combiner == "multiply":
            # In some order the large factors all come first, and in another the small ones do.
            pairs = zip(wide, bounds, strict=True)
            peaks = yield from of([numpy.maximum(abs(a) + b, 1) for a, b in pairs])
            counts = yield from of([numpy.full(each.shape, 1 + _MARK) for each in wide])
            counts = [numpy.floor(abs(each - 1) / _MARK) + 0.5 for each in counts]
        else:
            # Of the terms that are not zero. It has a fraction unless they are all whole.
            marks = (
                numpy.where(rounding.is_whole(a) & (b == 0), a != 0, 1 + _MARK)
                for a, b in zip(wide, bounds, strict=True)
            )
            counts = yield from of(list(marks))
        found, largest = [], math.prod(abs(each).max(initial=0) for each in wide[:2])
        for number, (at, own) in enumerate(results.items()):
            kind, true = step.shape.at(at).element_type, exact[number]
            size, most, count = (abs(each[number]) for each in (sizes, widest, counts))
            coarsest = max(arithmetic.coarsest(self.module, [step]), rounding.step(kind))
            carried, steps = rounding.distance(most, size), count * rounding.step(kind)
            partial = most if kind[0] == "c" else (most + abs(true) + carried) / 2
            if not combiner and kind != "f16":  # Only the partitions' sums are added so coarsely.
                steps = count * rounding.working_step(kind)
                steps += self._task.devices.partitions * rounding.step(kind)
            error = steps / 2 * partial + coarsest * most + count * arithmetic.sum_floor(step, kind)
            # A product may be taken in a narrower type than its sum.
            term = partial if combiner else numpy.minimum(partial, largest)
            is_exact = rounding.is_whole(count) & (partial * rounding.step(kind) <= 2)
            is_exact &= term * coarsest <= 2
            error = numpy.where(is_exact | numpy.isinf(true), 0, error)
            is_open = arithmetic.overflows(step, [], partial + error) | numpy.isnan(true)
            if peaks:
                is_open |= arithmetic.overflows(step, [], peak := abs(peaks[number]))
                error = error + numpy.where(size > 0, count * arithmetic.floor(kind) * peak, 0)
            found.append(numpy.where(is_open, numpy.inf, carried + error))
            results[at] = true.astype(own.dtype)
        return found


def _terms(step: Instruction, operands: Operands) -> Array | None:
    if step.opcode not in ("add", "subtract", "fma", "multiply") or not holds_floats(operands[0]):
        return None
    sizes = [abs(widened(numpy.asarray(each))) for each in operands]
    for at, each in enumerate(operands):
        if (earlier := getattr(each, "terms", None)) is not None:
            sizes[at] = numpy.maximum(sizes[at], earlier)
    if step.opcode == "multiply":
        return numpy.asarray(sizes[0] * sizes[1])
    return numpy.asarray(math.prod(sizes[:-1]) + sizes[-1])


def _moves(module: Module, step: Instruction) -> bool:
    if step.opcode == "bitcast":
        return module.operands(step)[0].shape.element_type == step.shape.element_type
    is_region = step.target in collectives.ENTERS_MANUAL + collectives.LEAVES_MANUAL
    return is_region or step.opcode.removesuffix("-start") in rounding.MOVES


def _ordered(step: Instruction, values: Operands, bounds: Operands, results: Arrays) -> list[Array]:
    """A row is ordered as in the reference unless two of its inexact values may change places."""
    axes = step.dimensions if step.opcode != "topk" else [-1]
    if len(axes) != 1:
        return []
    worst, axis = numpy.zeros(()), axes[0]
    for value, bound in zip(values, bounds, strict=True):
        if bound.any() and not value.ndim:
            return []
        if bound.any():
            most = bound.max(axis, keepdims=True)
            gaps = numpy.diff(numpy.sort(widened(value).real, axis), axis=axis)
            is_close = (most > 0) & ~(gaps > 2 * most).all(axis, keepdims=True)
            # The keys themselves move no further than the worst of them.
            is_close &= len(results) > 1
            worst = numpy.maximum(worst, numpy.where(is_close, numpy.inf, most))
    worst = worst.squeeze(axis) if step.opcode == "reduce" else worst
    flags = numpy.where(numpy.isinf(worst), numpy.inf, 0)
    return [worst if holds_floats(each) else flags for each in results.values()]


def _dot_numbers(dot: Instruction) -> dict[str, Any]:
    numbers = dot.proto.dot_dimension_numbers
    return {each.name: getattr(numbers, each.name) for each in numbers.DESCRIPTOR.fields}


def _wide_type(array: Array) -> Any:
    return (complex if array.dtype.kind == "c" else float) if holds_floats(array) else array.dtype


def _in_double_precision(module: Module) -> Module:
    def wide(_: Index, leaf: Shape) -> Shape:
        if not (leaf.is_array and numpy_arrays.is_float(kind := leaf.element_type)):
            return leaf
        return leaf._replace(element_type="c128" if kind[0] == "c" else "f64")

    def variant(instruction: Instruction) -> Instruction:
        return hlo_proto.variant(instruction, instruction.shape.mapped(wide))

    computations = [
        dataclasses.replace(each, instructions=list(map(variant, each.instructions)))
        for each in module.computations
    ]
    return dataclasses.replace(module, computations=computations)
