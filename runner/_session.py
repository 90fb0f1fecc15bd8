"""One compiler, loaded and configured inside a worker process."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from . import _devices, _flags, _installation, _platforms, _syntax
from ._errors import CompileError, SetupError, UsageError
from ._files import read_text
from ._installation import Build
from ._platforms import Platform
from ._setup import Setup
from ._source import Section
from ._worker import Worker
from .native import older, passes
from .native.compiler import Compiler
from .native.flags import DebugOptions, set_logging
from .native.library import Library, StatusError
from .native.module import Module

if TYPE_CHECKING:
    from ._protos import Schemas

_FAST_MIN_MAX = "xla_cpu_enable_fast_min_max"


class Session:
    """XLA's flags are global and cannot be unset, so a process holds one session per library."""

    def __init__(self, setup: Setup, worker: Worker, build: Build | None = None) -> None:
        self.setup = setup
        self.worker = worker
        self.platform = _platforms.of(setup)
        # With no GPU platform, a plugin is loaded only to lend the CUDA compiler's passes.
        self.gpu = self.platform if self.platform.maker else _platforms.CUDA
        self.build = build or self.platform.build()
        self._compilers: dict[str, Compiler] = {}
        # A plugin that trails jaxlib is the usual state, which doctor and a run's header tell of.
        if _installation.is_ahead(self.build):
            worker.warn(str(_installation.mismatch(self.build)))
        worker.announce(f"loading {self.build}")
        _hide_environment()
        self.library, self.options = load_library(self.build)
        set_logging(self.library, *setup.logging)
        self._apply_flags()

    @property
    def schemas(self) -> "Schemas":
        from ._protos import schemas_of

        return schemas_of(self.library)

    def can(self, feature: str) -> bool:
        """Whether a part of a result can be had. If not, the user hears why."""
        if refusal := self.library.refusal(feature):
            self.worker.warn(str(refusal))
        return not refusal

    def start_compiler(self) -> None:
        """Call this before loading modules: starting a compiler completes the flags."""
        self.compiler_of(_platforms.CPU if self.build.distribution == "jaxlib" else self.gpu)

    def compiler_of(self, platform: Platform) -> Compiler:
        if platform.start is None:
            raise UsageError("--platform=transforms has no compiler of its own; pass cpu or gpu")
        if platform.name not in self._compilers:
            if platform.name != self.build.compiler:
                self.library.require("cpu-passes")
            self._compilers[platform.name] = platform.start(self)
        return self._compilers[platform.name]

    def lenders(self) -> list[Platform]:
        """The platforms whose compilers this library holds, in the order that passes are sought."""
        if self.build.distribution == "jaxlib":
            return [_platforms.CPU]
        both = [_platforms.CPU, self.gpu]
        return both[::-1] if self.platform.maker else both

    def target_of(self, platform: Platform) -> str | None:
        return self.setup.target if platform is self.platform else None

    def flag_for_gpu(self, target: str) -> str:
        return f"--{_platforms.SPECIFICATION_FLAG}={_platforms.named_gpu_file(self, target)}"

    def enable_every_pass(self) -> None:
        """Undo the flags that hide passes. Their lists can only grow through the flag parser."""
        text = self.options.as_text()
        if re.search(
            r"(?m)^xla_(disable_hlo_passes|enable_hlo_passes_only|disable_all_hlo_passes: t)", text
        ):
            proto = self.schemas.parse("xla.DebugOptions", self.options.serialize())
            for name in (
                "xla_disable_hlo_passes",
                "xla_enable_hlo_passes_only",
                "xla_disable_all_hlo_passes",
            ):
                proto.ClearField(name)
            self.options.restore(proto.SerializeToString())

    def was_set(self, flag: str) -> bool:
        """Whether the user changed this flag from its default."""
        return self.options.get(flag) != self.options.defaults.get(flag, "")

    def set_own_flag(self, name: str, value: Path) -> None:
        if self.options.set(os.fsencode(f"--{name}={value}")) != "accepted":
            raise SetupError(f"{self.build} does not take --{name}; see hlo-lit doctor")

    @contextlib.contextmanager
    def working_on(self, section: Section, step: str) -> Iterator[None]:
        """Name the section and step in any error or crash report from this block."""
        self.worker.announce(f"{section.locate()}: {step}")
        self.library.reset_hash_seed()
        try:
            with passes.on_each_pass(self.library, self.worker.announce_pass):
                yield
        except StatusError as error:
            raise CompileError(f"{section.locate()}: {step}: {_tidy(error)}") from None

    def load(self, section: Section) -> Module:
        if self.platform.start:
            section = _syntax.without_tpu_layouts(section, self.worker.warn)
        module = self.load_unverified(section, infer_devices=bool(self.platform.start))
        self.verify(section, module, "invalid HLO")
        return module

    def load_unverified(self, section: Section, infer_devices: bool) -> Module:
        with self.working_on(section, "parsing"):
            module = self._parse(section)
            self._apply_jax_defaults(module)
            _devices.configure(self, module, section, infer_devices)
        return module

    def verify(self, section: Section, module: Module, complaint: str) -> None:
        with self.working_on(section, complaint):
            self.worker.announce(f"{section.locate()}: verifying")
            module.verify()

    def _apply_jax_defaults(self, module: Module) -> None:
        """JAX names its modules after jit or pmap, and compiles them with a default of its own."""
        if self.platform is _platforms.CPU and module.name.startswith(("jit_", "pmap_")):
            named = map(_flags.name_of, (*self.setup.environment_flags, *self.setup.flags))
            if _FAST_MIN_MAX not in named and not self.was_set(_FAST_MIN_MAX):
                module.set_flags(self.options, f"--{_FAST_MIN_MAX}=false")

    def _parse(self, section: Section) -> Module:
        if section.format == "executable":
            raise UsageError(f"{section.file} is an executable; give the module it was made from")
        if section.format in ("stablehlo", "export"):
            from . import _stablehlo

            return _stablehlo.load(self, section, self.platform.name)
        if section.format != "hlo":
            from ._protos import module_proto

            serialized = module_proto(self.schemas, section)
            return Module.from_proto(self.library, self.options, serialized)
        text = _syntax.review(section, self.worker.warn)
        try:
            return Module.parse(self.library, self.options, text)
        except StatusError as error:
            message = _syntax.explain_parse_error(section, str(error), str(self.build))
            raise CompileError(message) from None

    def _apply_flags(self) -> None:
        if path := self.setup.debug_options_file:
            from ._protos import override_debug_options

            text = read_text(path, "--debug_options_file")
            current = self.options.serialize()
            self.options.restore(override_debug_options(self.schemas, current, text, path))
        if self.setup.stable_syntax:
            # From 0.12.1, a get-tuple-element is printed inside its user. Others lack the flag.
            self.options.set(b"--xla_dump_compact_gte=false")
        announce = self.worker.announce_flag
        _flags.apply(self.options, self.setup.environment_flags, "XLA_FLAGS: ", announce)
        _flags.apply(self.options, self.setup.flags, "", announce)
        _flags.check_dump_flags(self.options.values())
        self.worker.announce(f"starting {self.build}")


@functools.cache
def load_library(build: Build) -> tuple[Library, DebugOptions]:
    """The library, with every flag at its default. A warm parent does this for its children."""
    _hide_environment()
    library = Library(build)
    older.adapt(library)
    return library, DebugOptions(library)


def _tidy(error: StatusError) -> str:
    """XLA's message, without the verifier's label and with no line that fills the screen."""
    message = re.sub(r"^during context \[[^]]*\]: ", "", str(error)).strip()
    return re.sub(r"(?m)^(.{1000}).+", r"\1...", message)


def _hide_environment() -> None:
    """Take away what would let XLA find its own flags, or tools on the host."""
    for name in list(os.environ):
        if re.match(r"XLA_FLAGS$|TF_CPP_|CUDA_HOME$|TF_XLA_HSACO_", name):
            del os.environ[name]
    # With llvm-symbolizer at hand, each MLIR diagnostic costs seconds.
    os.environ.update(PATH="", LLVM_DISABLE_SYMBOLIZATION="1")
