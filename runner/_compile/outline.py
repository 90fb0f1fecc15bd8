"""A compiled program's collectives, library calls and kinds of kernel.

Users store these words in snapshots, so a change to one makes theirs stale.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._hlo.model import Instruction, Module
from .._hlo.shapes import Shape
from .._request import budget
from . import custom_calls, origins
from .opcodes import CALLERS
from .totals import moved_by

_COMMUNICATE = (*budget.COLLECTIVES, *budget.TRANSFERS)
_PRODUCTS = ("dot", "ragged-dot", "scaled-dot", "convolution")
# A fusion is named for the first of these that it holds.
_LEADING = (
    *(*_PRODUCTS, "scatter", "sort", "reduce-window", "reduce", "gather"),
    *("dynamic-update-slice", "concatenate", "transpose", "copy"),
)
_NO_KERNEL = (
    *(*CALLERS, "add-dependency", "after-all", "async-update", "bitcast", "constant"),
    *("get-tuple-element", "opt-barrier", "parameter", "partition-id", "replica-id", "tuple"),
)


class OutlinePart(NamedTuple):
    section: str  # "collectives", "calls" or "kernels".
    kind: str  # Such as "all-gather f32".
    size: str  # That of its largest result, such as "[8,128]".
    place: str


def of(program: Module) -> list[OutlinePart]:
    def part(section: str, kind: str, shapes: Iterable[Shape], at: Instruction) -> OutlinePart:
        largest = max(shapes, key=lambda each: each.packed_bytes, default=None)
        size = f"[{','.join(map(str, largest.sizes if largest else ()))}]"
        return OutlinePart(section, kind, size, origins.nearest(program, at).place)

    found = []
    for each in program.instructions():
        if (opcode := each.opcode.removesuffix("-start")) in _COMMUNICATE:
            moved = _arrays(moved_by(each))
            found.append(part("collectives", f"{opcode} {_types(moved)}", moved, each))
        elif opcode == "custom-call":
            results = custom_calls.results(each)
            kind = f"{each.target} {_signature(program, each, results)}"
            found.append(part("calls", kind, results, each))
    for each in kernels(program):
        name, leader = _named(program, each)
        results = _arrays(each.shape)
        is_product = leader.opcode in _PRODUCTS
        types = _signature(program, leader, results) if is_product else _types(results)
        found.append(part("kernels", f"{name} {types}", results, each))
    return found


def kernels(program: Module) -> Iterator[Instruction]:
    """What a reduction or a sort applies to each element is part of its kernel."""
    reached = {program.entry.name}
    # A module lists a computation after those that it calls.
    for computation in (each for each in reversed(program.computations) if each.name in reached):
        for each in computation.instructions:
            if each.opcode in CALLERS:
                reached.update(each.callees())
            is_listed = each.opcode.removesuffix("-start") in (*_COMMUNICATE, "custom-call")
            if not (is_listed or each.opcode in _NO_KERNEL or each.opcode.endswith("-done")):
                yield each


def _named(program: Module, kernel: Instruction) -> tuple[str, Instruction]:
    """Its kind, and the instruction that it is named for."""
    if kernel.opcode != "fusion":
        return kernel.opcode, kernel
    inside = [kernel]
    for each in inside:
        if each.opcode == "fusion":
            inside += program.callees(each)[0].instructions
    leader = next((e for opcode in _LEADING for e in inside if e.opcode == opcode), kernel)
    name = "elementwise" if leader is kernel else leader.opcode
    # Such as __triton_gemm or __cudnn$fusion.
    configs = (kernel.config.get(key, {}) for key in ("fusion_backend_config", "fusion_config"))
    emitter = next((each["kind"] for each in configs if each.get("kind")), "")
    return f"{name} {emitter or 'fusion'}", leader


def _signature(program: Module, instruction: Instruction, results: list[Shape]) -> str:
    operands = [e for each in program.operands(instruction) for e in _arrays(each.shape)]
    return f"{_types(operands)} -> {_types(results)}"


def _arrays(shape: Shape) -> list[Shape]:
    return list(shape.arrays().values())


def _types(shapes: list[Shape]) -> str:
    return ",".join(sorted({each.element_type for each in shapes})) or "()"
