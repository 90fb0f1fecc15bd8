"""XLA's cost model."""

import ctypes

from .compiler import Compiler
from .library import allocate, pointers, words
from .module import Module


def flops_and_bytes(compiler: Compiler, module: Module) -> tuple[int, int]:
    """Totals over the entry computation, in which a loop's body counts once."""
    library = module.library
    # The GPU's model has one more member, a reference to measured costs of elementwise
    # operations. Wherever that falls, it finds an empty table here, and so uses its default.
    generic = words(*[allocate()] * 1024)
    no_rates = allocate()
    library.call("HloCostAnalysis()", generic, compiler.shape_size_function(), no_rates, no_rates)
    analysis = compiler.cost_analysis(generic)
    entry = module.entry_computation()
    library.call_status_or("HloComputation::Accept", entry, analysis)
    instructions = pointers(library.construct("MakeInstructionPostOrder", entry))

    def total(name: str) -> int:
        # The model gives -1 for a custom call that it does not know.
        each = (ctypes.c_int64(library.call(name, analysis, at)).value for at in instructions)
        return sum(max(0, value) for value in each)

    return total("flop_count"), total("bytes_accessed")
