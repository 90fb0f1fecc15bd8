"""XLA's cost model.

Its accessors are small, and the linker drops those that XLA does not call. So we read each
instruction's figures as the model hands them to Postprocess, which is virtual and stays.
"""

import functools
import struct
from collections.abc import Callable

from ..abi.library import WORD, allocate, architecture, pointers, read, set_words, word, words
from .compiler import Compiler
from .module import Module

_POSTPROCESS = "HloCostAnalysis::Postprocess"
_VTABLE_WORDS = 256  # A visitor has a method for each opcode.
_FLOAT = struct.Struct("f")

_PROBE = b"ENTRY e { p = f32[1237] parameter(0)\n ROOT a = f32[1237] add(p, p) }"
_PROBE_FIGURES = (1237, 3 * 4 * 1237)


def flops_and_bytes(compiler: Compiler, module: Module) -> tuple[int, int]:
    """Totals over the entry computation, in which a loop's body counts once."""
    offsets, totals = _offsets(compiler), [0, 0]

    def add(analysis: int) -> None:
        for index, offset in enumerate(offsets):
            # The model gives -1 for a custom call that it does not know.
            totals[index] += max(0, int(_FLOAT.unpack(read(analysis + offset, _FLOAT.size))[0]))

    _analyze(compiler, module, add)
    return totals[0], totals[1]


@functools.cache
def _offsets(compiler: Compiler) -> list[int]:
    """Where an analysis holds the current instruction's flops and bytes, going by a known one."""
    library, images = compiler.library, list[bytes]()
    probe = Module.parse(library, compiler.options, _PROBE)
    _analyze(compiler, probe, lambda analysis: images.append(read(analysis, 32 * WORD)))
    # The GPU's model gives an addition a cost of its own, so the flops are known by their place:
    # Properties (hlo_cost_analysis.h) starts with flops, transcendentals and bytes.
    elements, size = _PROBE_FIGURES
    floats = memoryview(images[-1] if images else b"").cast("f")
    for index, (flops, transcendentals, accessed) in enumerate(
        zip(floats, floats[1:], floats[2:], strict=False)
    ):
        if (transcendentals, accessed) == (0, size) and flops > 0 and flops % elements == 0:
            return [index * _FLOAT.size, (index + 2) * _FLOAT.size]
    raise library.unknown("the layout of HloCostAnalysis")


def _analyze(compiler: Compiler, module: Module, visit: Callable[[int], None]) -> None:
    """`visit` gets the analysis each time that it has costed an instruction of the entry."""
    library = module.library
    # The GPU's model has one more member, a reference to measured costs of elementwise
    # operations. Wherever that falls, it finds an empty table here, and so uses its default.
    generic = words(*[allocate()] * 1024)
    no_rates = allocate()
    library.call("HloCostAnalysis()", generic, compiler.shape_size_function(), no_rates, no_rates)
    analysis = compiler.cost_analysis(generic)
    entry = module.entry_computation()
    instructions = set(pointers(library.construct("MakeInstructionPostOrder", entry)))

    def postprocess(result: int, this: int, instruction: int, *_: int) -> int:
        if instruction in instructions:
            visit(this)
        return library.call(_POSTPROCESS, result, this, instruction)

    # A vtable of its own leaves the analyses in XLA's passes at full speed.
    start = word(analysis) - 2 * WORD
    vtable = pointers(words(start, start + _VTABLE_WORDS * WORD))
    if library.address(_POSTPROCESS) not in vtable:
        raise library.unknown("the layout of HloCostAnalysis")
    vtable[vtable.index(library.address(_POSTPROCESS))] = architecture.callback(postprocess, True)
    set_words(analysis, words(*vtable) + 2 * WORD)
    library.call_status_or("HloComputation::Accept", entry, analysis)
