"""A stage that has no kernel says so in a comment, on which every CHECK-NOT would hold."""

import re
from collections.abc import Callable

_NO_KERNEL = re.compile(rb"(?://|;|#) (?:This module (?:needs|has) no [^\n]+|GPU Executable)\s*")

EXPLANATION = (
    "this stage has no kernel, so the checks would hold whatever the program runs; check a stage "
    "that has the kernel, or match the stage's one line with a CHECK"
)


def proves_nothing(output: bytes, holds_on: Callable[[bytes], bool]) -> bool:
    """Whether checks that hold on this output do so only for want of a kernel."""
    return bool(_NO_KERNEL.fullmatch(output)) and holds_on(b"\n")
