"""One compiler, loaded and configured inside a worker process."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from . import _flags, _platforms, _source
from ._errors import CompileError, SetupError, UsageError
from ._files import read_text
from ._setup import Setup
from ._source import Section
from ._worker import Worker
from .native import passes
from .native.compiler import Compiler
from .native.flags import DebugOptions, set_logging
from .native.library import Library, StatusError
from .native.module import Module


class Session:
    """XLA's flags are global and cannot be unset, so a process holds one session per library."""

    def __init__(self, setup: Setup, worker: Worker) -> None:
        self.setup = setup
        self.worker = worker
        self.platform = _platforms.named(setup.platform)
        self.build = self.platform.build()
        worker.announce(f"loading {self.build}")
        _hide_environment()
        self.library = Library(self.build.library)
        set_logging(self.library, *setup.logging)
        self.options = DebugOptions(self.library)
        self._defaults = self.options.values()
        self._apply_flags()

    @functools.cached_property
    def compiler(self) -> Compiler:
        """The platform's compiler. Start it before parsing, since it completes the flags."""
        if self.platform.start is None:
            raise UsageError("--platform=transforms has no compiler; pass cpu or gpu")
        return self.platform.start(self)

    def was_set(self, flag: str) -> bool:
        """Whether the user changed this flag from its default."""
        return self.options.get(flag) != self._defaults.get(flag, "")

    def set_own_flag(self, name: str, value: Path) -> None:
        if self.options.set(os.fsencode(f"--{name}={value}")) != "accepted":
            raise SetupError(f"{self.build} does not take --{name}; install a supported release")

    @contextlib.contextmanager
    def working_on(self, section: Section, step: str) -> Iterator[None]:
        """Name the section and step in any error or crash report from this block."""
        self.worker.announce(f"{section.locate()}: {step}")
        try:
            with passes.on_each_pass(self.library, self.worker.announce_pass):
                yield
        except StatusError as error:
            raise CompileError(f"{section.locate()}: {step}: {_tidy(error)}") from None

    def load(self, section: Section) -> Module:
        """Parse and verify a section."""
        with self.working_on(section, "parsing"):
            module = self._parse(section)
        with self.working_on(section, "invalid HLO"):
            self.worker.announce(f"{section.locate()}: verifying")
            module.verify()
        return module

    def _parse(self, section: Section) -> Module:
        if section.format != "hlo":
            from ._protos import Schemas, module_proto

            serialized = module_proto(Schemas(self.library), section)
            return Module.from_proto(self.library, self.options, serialized)
        for warning in _source.review(section):
            self.worker.warn(warning)
        try:
            return Module.parse(self.library, self.options, section.data)
        except StatusError as error:
            raise CompileError(_source.explain_parse_error(section, str(error))) from None

    def _apply_flags(self) -> None:
        if path := self.setup.debug_options_file:
            from ._protos import Schemas, override_debug_options

            text = read_text(path, "--debug_options_file")
            current = self.options.serialize()
            self.options.restore(override_debug_options(Schemas(self.library), current, text, path))
        announce = self.worker.announce_flag
        _flags.apply(self.options, self.setup.environment_flags, "XLA_FLAGS: ", announce)
        _flags.apply(self.options, self.setup.flags, "", announce)
        self.worker.announce(f"starting {self.build}")


def _tidy(error: StatusError) -> str:
    """XLA's message without the label that the verifier puts first."""
    return re.sub(r"^during context \[[^]]*\]: ", "", str(error)).strip()


def _hide_environment() -> None:
    """Take away what would let XLA find its own flags, or tools on the host."""
    for name in list(os.environ):
        if re.match(r"XLA_FLAGS$|TF_CPP_|CUDA_HOME$", name):
            del os.environ[name]
    # With llvm-symbolizer at hand, each MLIR diagnostic costs seconds.
    os.environ.update(PATH="", LLVM_DISABLE_SYMBOLIZATION="1")
