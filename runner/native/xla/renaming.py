"""The work of the two passes with which XLA's tests try out hlo-opt itself."""

from ..._hlo import scan
from .module import HloModule


def rename(module: HloModule, old: str, new: str) -> bool:
    library, changed = module.library, False
    library.require("test-passes")
    for _, instructions in module.computations():
        for each in instructions:
            printed = library.call_string("HloInstruction::ToString", each).decode(errors="replace")
            if next(scan.definitions(f" {printed}"))[0] == old:
                library.call("SetAndSanitizeName", each, *library.view(new.encode()))
                changed = True
    return changed
