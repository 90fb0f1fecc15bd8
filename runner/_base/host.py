"""The machine that we run on. This loads anywhere, so that the others can be refused in words."""

import os
import sys

from .errors import SetupError

# macOS says arm64 where Linux says aarch64.
MACHINE = os.uname().machine.replace("arm64", "aarch64") if hasattr(os, "uname") else "unknown"
MACHINES = ("x86_64", "aarch64")

# jaxlib uses Apple's frameworks, which are not safe in a fork that goes on without exec.
CAN_FORK = sys.platform == "linux"

_SUPPORTED = {("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "aarch64")}


def require_supported() -> None:
    """Call this before importing the rest of the package, which needs POSIX."""
    if sys.platform in ("win32", "cygwin"):
        raise SetupError(
            "hlo-lit does not run on Windows, where jaxlib is published without its symbols; "
            "install it in WSL (wsl --install)"
        )
    if (sys.platform, MACHINE) not in _SUPPORTED:
        raise SetupError(
            "hlo-lit runs on x86-64 and AArch64 Linux and on Apple silicon, and this is "
            f"{sys.platform} {MACHINE}; use a Linux container"
        )


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
