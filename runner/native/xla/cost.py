"""XLA's cost model.

Its accessors are small, and the linker drops those that XLA does not call. So we read each
instruction's figures as the model hands them to Postprocess, which is virtual and stays.
"""

import functools
import struct
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from ..abi.library import (
    WORD,
    allocate,
    architecture,
    pointers,
    read,
    set_words,
    word,
    words,
)
from .compiler import XlaCompiler
from .module import HloModule

_POSTPROCESS = "HloCostAnalysis::Postprocess"
_VTABLE_WORDS = 256  # A visitor has a method for each opcode.
_FLOAT = struct.Struct("f")

# The name is short enough to stand inside its std::string.
_NAME = b"costed"
_PROBE = b"ENTRY e { p = f32[1237] parameter(0)\n ROOT %s = f32[1237] add(p, p) }" % _NAME
_PROBE_FIGURES = (1237, 3 * 4 * 1237)


class Cost(NamedTuple):
    """Each is -1 for a custom call that the model does not know."""

    flops: int
    bytes_accessed: int


class _CostLayout(NamedTuple):
    figures: int  # Where an analysis holds the current instruction's.
    name: int  # Where an instruction holds its own.


def costs(compiler: XlaCompiler, module: HloModule, wanted: Collection[str]) -> dict[str, Cost]:
    """Those of the named instructions, which are all of some computations."""
    library, layout, found = compiler.library, _layout(compiler), {}

    def name_of(instruction: int) -> str:
        return library.string(instruction + layout.name).decode(errors="replace")

    own = {each: inside for each, inside in module.computations() if name_of(inside[0]) in wanted}
    names = {each: name_of(each) for inside in own.values() for each in inside}

    def add(analysis: int, instruction: int) -> None:
        # Some releases cost a fusion's instructions with the same analysis.
        if name := names.get(instruction):
            flops, _, accessed = struct.unpack(
                "3f", read(analysis + layout.figures, 3 * _FLOAT.size)
            )
            found[name] = Cost(int(flops), int(accessed))

    _analyze(compiler, own, add)
    if not found.keys() >= set(wanted):
        raise library.unknown("the layout of HloInstruction")
    return found


@functools.cache
def _layout(compiler: XlaCompiler) -> _CostLayout:
    """Going by a known instruction."""
    library, images = compiler.library, list[bytes]()
    [(entry, [_, addition])] = HloModule.parse(library, compiler.options, _PROBE).computations()
    _analyze(compiler, [entry], lambda analysis, _: images.append(read(analysis, 32 * WORD)))
    name = library.offset_of_string(addition, _NAME, words=64)
    # The GPU's model gives an addition a cost of its own, so the flops are known by their place:
    # Properties (hlo_cost_analysis.h) starts with flops, transcendentals and bytes.
    elements, size = _PROBE_FIGURES
    floats = memoryview(images[-1] if images else b"").cast("f")
    for index, (flops, transcendentals, accessed) in enumerate(
        zip(floats, floats[1:], floats[2:], strict=False)
    ):
        if (transcendentals, accessed) == (0, size) and flops > 0 and flops % elements == 0:
            return _CostLayout(index * _FLOAT.size, name)
    raise library.unknown("the layout of HloCostAnalysis")


def _analyze(
    compiler: XlaCompiler, computations: Iterable[int], visit: Callable[[int, int], None]
) -> None:
    """`visit` gets the analysis and each instruction, once that is costed."""
    library = compiler.library
    # The GPU's model has one more member, a reference to measured costs of elementwise
    # operations. Wherever that falls, it finds an empty table here, and so uses its default.
    generic = words(*[allocate()] * 1024)
    no_rates = allocate()
    library.call("HloCostAnalysis()", generic, compiler.shape_size_function(), no_rates, no_rates)
    analysis = compiler.cost_analysis(generic)

    original = library.address(_POSTPROCESS)

    def postprocess(result: int, this: int, instruction: int, *_: int) -> int:
        visit(this, instruction)
        return architecture.call(original, (result, this, instruction), True)

    # A vtable of its own leaves the analyses in XLA's passes at full speed.
    start = word(analysis) - 2 * WORD
    vtable = pointers(words(start, start + _VTABLE_WORDS * WORD))
    if original not in vtable:
        raise library.unknown("the layout of HloCostAnalysis")
    vtable[vtable.index(original)] = architecture.callback(postprocess, True)
    set_words(analysis, words(*vtable) + 2 * WORD)
    for each in computations:
        library.call_status_or("HloComputation::Accept", each, analysis)
    library.destroy("HloCostAnalysis", analysis)
