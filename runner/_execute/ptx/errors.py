"""The two ways in which a kernel gives no result."""

from typing import Literal

FaultKind = Literal[
    "out-of-bounds",
    "misaligned",
    "unwritten",
    "race",
    "barrier",
    "launch",
    "dependent-launch",
    "trap",
]


class UnsupportedPtx(Exception):
    """We cannot read or run this, so nothing is known of the kernel. The message names it."""


class KernelFault(Exception):
    """The kernel is wrong. The message gives the cause, the line of PTX and the thread."""

    def __init__(self, kind: FaultKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class ThreadFault(Exception):
    """What an instruction raises. The scheduler adds the line, and the thread's coordinates."""

    def __init__(self, kind: FaultKind, thread: int, cause: str) -> None:
        super().__init__(cause)
        self.kind, self.thread = kind, thread
