"""What a warm parent does ahead of its compiles. None of it may start a thread or read a flag."""

import importlib
from pathlib import Path

from .native.library import Library

# What a compile imports only when it comes to need it.
_MODULES = (
    "._jobs",
    "._protos",
    "._stats",
    ".native.cpu",
    ".native.process",
    "difflib",
    "elftools.elf.elffile",
)


def preload(library: Path) -> None:
    for name in _MODULES:
        importlib.import_module(name, __package__)
    Library(library)
