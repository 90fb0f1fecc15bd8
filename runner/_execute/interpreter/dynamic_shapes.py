"""Bounded dynamic shapes. An array has its true sizes, so nothing is padded or masked."""

import math
from collections.abc import Sequence

import numpy

from ..._hlo import hlo_proto
from ..._hlo.model import Instruction, Module
from ..._hlo.shapes import Shape
from .. import numpy_arrays
from ..numpy_arrays import Array, Operands, Value
from .errors import Lacking, Undefined

# Their result's sizes need a rule of their own, which we lack.
_UNRULED = {"convolution", "fft", "reduce-window", "gather", "scatter", "select-and-scatter"}
# No dimension of one operand must match one of another.
_UNALIGNED = {"dynamic-update-slice", "dynamic-slice", *_UNRULED}


def is_dynamic(instruction: Instruction) -> bool:
    return any(each.is_dynamic for each in instruction.shape.arrays().values())


def fitted(
    module: Module, instruction: Instruction, operands: Sequence[Value]
) -> tuple[Instruction, Sequence[Value]]:
    """The instruction for operands of these sizes, and the operands as it reads them."""
    name, opcode = instruction.name, instruction.opcode
    declared = [each.shape for each in module.operands(instruction)]
    bounds = [each.sizes for shape in declared for each in shape.arrays().values()]
    if bounds == [each.shape for each in numpy_arrays.flat(tuple(operands)).values()]:
        return instruction, operands
    if not all(isinstance(each, numpy.ndarray) for each in operands):
        raise Lacking(f"{name} takes a tuple with a dynamic shape, which we cannot evaluate")
    operands = _aligned(instruction, declared, operands)
    if (sizes := _sizes(instruction, bounds, [each.shape for each in operands])) is None:
        raise Lacking(f"{name} is a {opcode} of a dynamic shape, which we cannot evaluate")
    fields: dict[str, object] = {"dynamic_slice_sizes": sizes} if opcode == "dynamic-slice" else {}
    if opcode == "slice":
        cuts = zip(instruction.proto.slice_dimensions, operands[0].shape, strict=True)
        fields["slice_dimensions"] = [hlo_proto.edited(a, limit=min(a.limit, b)) for a, b in cuts]
    return hlo_proto.variant(instruction, instruction.shape.resized(sizes), **fields), operands


def _aligned(instruction: Instruction, declared: list[Shape], operands: Operands) -> Operands:
    """A static dimension is cut to the dynamic one that it meets. Two dynamic ones must agree."""
    sizes = [list(each.shape) for each in operands]
    for meeting in _meetings(instruction, sizes):
        dynamic = {
            size
            for at, axis in meeting
            if (size := sizes[at][axis]) < declared[at].sizes[axis]
            or declared[at].dynamic_dimensions[axis]
        }
        if len(dynamic) > 1:
            raise Undefined(f"{instruction.name} joins dimensions of the sizes {sorted(dynamic)}")
        least = min(sizes[at][axis] for at, axis in meeting)
        for at, axis in meeting:
            sizes[at][axis] = least
    return list(map(numpy_arrays.cropped, operands, sizes))


def _meetings(instruction: Instruction, sizes: list[list[int]]) -> list[list[tuple[int, int]]]:
    """The dimensions that must match, each as the number of an operand and an axis of it."""
    if instruction.opcode in _UNALIGNED:
        return []
    if instruction.opcode == "dot":
        return [[*enumerate(pair)] for pair in zip(*_joined(instruction), strict=True)]
    apart = instruction.dimensions if instruction.opcode == "concatenate" else []
    arrays = [at for at, each in enumerate(sizes) if each]
    axes = range(min(len(sizes[at]) for at in arrays))
    return [[(at, axis) for at in arrays] for axis in axes if axis not in apart]


def _joined(dot: Instruction) -> tuple[list[int], list[int]]:
    """Each side's batch and contracting dimensions."""
    numbers = dot.proto.dot_dimension_numbers
    left = [*numbers.lhs_batch_dimensions, *numbers.lhs_contracting_dimensions]
    return left, [*numbers.rhs_batch_dimensions, *numbers.rhs_contracting_dimensions]


def _sizes(
    instruction: Instruction, bounds: list[tuple[int, ...]], given: list[tuple[int, ...]]
) -> Sequence[int] | None:
    """Of the result, from the operands' bounds and sizes. None where we have no rule."""
    first, chosen, proto = given[0], instruction.dimensions, instruction.proto
    own = numpy_arrays.first_array(instruction.shape).sizes
    match instruction.opcode:
        case "broadcast":
            return [first[chosen.index(at)] if at in chosen else a for at, a in enumerate(own)]
        case "concatenate":
            return [sum(a[at] for a in given) if at in chosen else n for at, n in enumerate(first)]
        case "dot":
            sides = zip(given, _joined(instruction), strict=True)
            kept = [size for side, gone in sides for at, size in enumerate(side) if at not in gone]
            return [*(first[at] for at in proto.dot_dimension_numbers.lhs_batch_dimensions), *kept]
        case "dynamic-update-slice" if given[1:] == bounds[1:]:
            return first if all(map(int.__le__, given[1], first)) else None
        case "pad" if all(first):
            sizes = [
                size + a.edge_padding_low + a.edge_padding_high + a.interior_padding * (size - 1)
                for size, a in zip(first, proto.padding_config.dimensions, strict=True)
            ]
            return sizes if min(sizes) >= 0 else None
        case "reduce":
            return [size for at, size in enumerate(first) if at not in chosen]
        case "reshape" if sum(free := instruction.shape.dynamic_dimensions) == 1:
            axis = free.index(True)
            size, left = divmod(math.prod(first), math.prod(own) // own[axis])
            return None if left else [*own[:axis], size, *own[axis + 1 :]]
        case "slice" | "dynamic-slice":  # A dynamic dimension must be taken whole.
            axes = zip(first, bounds[0], own, strict=True)
            is_whole = all(bound in (size, taken) for size, bound, taken in axes)
            return list(map(min, first, own)) if is_whole else None
        case "transpose":
            return [first[at] for at in chosen]
        case opcode if opcode not in (*_UNALIGNED, "pad", "reshape") and set(bounds) <= {(), own}:
            return max(given, key=len)
    return None


def _resized(call: Instruction, array: Array, sizes: list[int]) -> list[Array]:
    if not all(0 <= new <= old for new, old in zip(sizes, array.shape, strict=True)):
        raise Undefined(f"{call.name} makes {sizes} of an array of {list(array.shape)}")
    return [numpy_arrays.cropped(array, sizes)]


def set_size(_: Module, instruction: Instruction, operands: Operands) -> list[Array]:
    sizes = list(operands[0].shape)
    sizes[instruction.dimensions[0]] = int(operands[1])
    return _resized(instruction, operands[0], sizes)


def get_size(_: Module, instruction: Instruction, operands: Operands) -> list[Array]:
    return [numpy.array(operands[0].shape[instruction.dimensions[0]])]


def reshape(_: Module, instruction: Instruction, operands: Operands) -> list[Array]:
    array, sizes = operands[0], [int(each) for each in operands[1:]]
    fits = all(0 <= a <= b for a, b in zip(sizes, instruction.shape.sizes, strict=False))
    if math.prod(sizes) != array.size or not fits:
        raise Undefined(f"{instruction.name} makes {sizes} of an array of {list(array.shape)}")
    return [array.reshape(sizes)]


def pad_to_static(_: Module, call: Instruction, operands: Operands) -> list[Array]:
    bounds = call.shape.elements[0].sizes
    return [numpy_arrays.padded(operands[0], bounds), *map(numpy.array, operands[0].shape)]


def slice_to_dynamic(_: Module, call: Instruction, operands: Operands) -> list[Array]:
    return _resized(call, operands[0], [int(each) for each in operands[1:]])
