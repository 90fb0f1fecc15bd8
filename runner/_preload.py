"""What a warm parent does ahead of its compiles. None of it may start a thread or set a flag."""

import importlib
from pathlib import Path

from . import (
    _catalog,
    _command_line,
    _installation,
    _platforms,
    _protos,
    _session,
    _source,
    _syntax,
    _targets,
)
from .native import cuda, passes

# What a compile imports only when it comes to need it.
_MODULES = ("._jobs", "._stats", ".native.process", "difflib", "elftools.elf.elffile")
_SCHEMAS = ("xla.HloModuleProto", "xla.HloModuleConfigProto")


def preload(path: Path) -> None:
    for name in _MODULES:
        importlib.import_module(name, __package__)
    build = _platforms.build_of(path)
    library, _ = _session.load_library(build)
    for name in _SCHEMAS:
        _protos.schemas_of(library).new(name)
    _targets.gpu_figures()
    # A dry run of the steps before XLA's parser, for the regular expressions that they compile.
    _platforms.of(_command_line.parse([]).setup("gpu", {}))
    _syntax.review(_source.sections(_catalog.TRIVIAL, "", "hlo", split=False)[0], print)
    # Entering the block patches the library, and the patch stays.
    with passes.on_each_pass(library, lambda _: None):
        pass
    if build.compiler == "cuda":
        cuda.learn_ahead(library, _installation.cuda_toolkit(build))
