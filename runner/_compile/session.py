"""One compiler, loaded and configured inside a worker process."""

import contextlib
import re
from collections.abc import Iterator

from .. import _builds, _platforms
from .._base import installation, known_releases
from .._base.errors import CompileError, UsageError, failure_of
from .._base.failure import Failure, Kind, Phase
from .._base.section import Section
from .._hlo import old_syntax, syntax
from .._input import device_config
from .._platforms import Platform
from .._platforms.context import Context
from .._process.worker import Progress, Worker
from .._request import compiler_options, debug_flags
from .._request.compile import Compile, relocated, relocated_flag
from .._request.options import AUTO_LAYOUT_FLAG, reads_a_file
from ..native.status import StatusError
from ..native.xla import activity
from ..native.xla.compiler import XlaCompiler
from ..native.xla.module import HloModule
from .named_files import NamedFiles

_FAST_MIN_MAX = "xla_cpu_enable_fast_min_max"
_KERNEL_CACHE = "xla_gpu_kernel_cache_file"
_MLIR = ("stablehlo", "export")
_HIDE_PASSES = (
    "xla_disable_hlo_passes",
    "xla_enable_hlo_passes_only",
    "xla_disable_all_hlo_passes",
)


class Session(Context):
    def __init__(self, compile_: Compile, worker: Worker) -> None:
        self.worker = worker
        self.platform = _platforms.of(compile_)
        # With no GPU platform, a plugin is loaded only to lend the CUDA compiler's passes.
        self.gpu = self.platform if self.platform.maker else _platforms.CUDA
        self._compilers: dict[str, XlaCompiler] = {}
        build = compile_.build or self.platform.build(compile_.release)
        # An installed plugin that trails jaxlib is usual, and doctor and a run's header tell of it.
        is_stand_in = _builds.is_version(build.release) and installation.mismatch(build)
        if is_stand_in or (not build.release and installation.is_ahead(build)):
            worker.warn(str(installation.mismatch(build)))
        worker.announce("starting", f"loading {build}")
        super().__init__(compile_, build)
        self.files = NamedFiles(compile_.files, worker.scratch)
        self._apply_flags()

    def can(self, feature: str) -> bool:
        """Whether a part of a result can be had. If not, the user hears why."""
        if refusal := self.library.inventory.refusal(feature):
            self.worker.warn(str(refusal))
        return not refusal

    @property
    def compiler(self) -> XlaCompiler:
        return self.compiler_of(self.platform)

    def compiler_of(self, platform: Platform) -> XlaCompiler:
        if platform.name not in self._compilers:
            if platform.compiler not in (None, self.build.compiler):
                self.library.require("cpu-passes")
            target = self.compile.target if platform is self.platform else None
            self._compilers[platform.name] = platform.start(self, target)
        return self._compilers[platform.name]

    def lenders(self) -> list[Platform]:
        """The platforms whose compilers this library holds, in the order that passes are sought."""
        own = self._library_platform()
        if own.compiler == "cpu":
            return [own]
        return [own, _platforms.CPU] if own is self.platform else [_platforms.CPU, own]

    def _library_platform(self) -> Platform:
        choices = (self.platform, self.gpu, _platforms.CPU)
        return next(each for each in choices if each.compiler == self.build.compiler)

    def enable_every_pass(self) -> None:
        """Undo the flags that hide passes. Their lists can only grow through the flag parser."""
        values = self.options.values()
        if any(values.get(each, "false") != "false" for each in _HIDE_PASSES):
            proto = self.schemas.parse("xla.DebugOptions", self.options.serialize())
            for name in _HIDE_PASSES:
                proto.ClearField(name)
            self.options.restore(proto.SerializeToString())

    @contextlib.contextmanager
    def working_on(self, section: Section, phase: Phase, label: str = "") -> Iterator[None]:
        """Name the section and phase in any failure from this block. `label` is the user's word."""
        step = f"{section.locate()}: {label or phase}"
        self.worker.announce(phase, step)
        self.library.reset_hash_seed()
        try:
            with activity.followed(self.library, self.worker.announce_activity):
                yield
        except StatusError as error:
            message = self.files.as_given(_tidy(error))
            missing = self.platform.explain_missing_device(message)
            # MLIR has verified StableHLO, so the conversion has made its HLO invalid.
            is_xlas = phase == "compiling" or (phase == "verifying" and section.format in _MLIR)
            kind: Kind = "error" if is_xlas and not missing else "refusal"
            at = Progress.read(self.worker.scratch)
            message = missing or message
            failure = Failure(kind, message, phase, step, at.last_pass, activity=at.activity)
            raise CompileError(failure) from None
        except CompileError as error:
            raise CompileError(failure_of(error)._replace(phase=phase)) from None

    def load(self, section: Section) -> HloModule:
        if self.platform.compiler:
            section = syntax.without_tpu_layouts(section, self.worker.warn)
        module = self.load_unverified(section, infer_devices=bool(self.platform.compiler))
        self.verify(section, module)
        if self.platform.compiler:
            device_config.review_result_layout(
                module, section, self.compile.devices, self.worker.warn
            )
        return module

    def load_unverified(self, section: Section, infer_devices: bool) -> HloModule:
        self.compiler_of(self._library_platform())  # Starting it completes the flags.
        with self.working_on(section, "reading", "parsing"):
            module = self._parse(section)
            if self.compile.as_fusion:
                module = self._as_fusion(module)
            self._apply_jax_defaults(module)
            device_config.configure(self, self.platform, module, section, infer_devices)
        return module

    def verify(self, section: Section, module: HloModule, after_passes: bool = False) -> None:
        phase: Phase = "compiling" if after_passes else "verifying"
        with self.working_on(
            section, phase, "the passes left invalid HLO" if after_passes else "invalid HLO"
        ):
            self.worker.announce(phase, f"{section.locate()}: verifying")
            module.verify()

    def _as_fusion(self, module: HloModule) -> HloModule:
        from .._hlo.fusion_wrapping import wrap_entry

        if not wrap_entry(model := self.schemas.model(module.serialize())):
            return module
        wrapped = HloModule.from_proto(self.library, self.options, model.proto.SerializeToString())
        wrapped.copy_config(module)
        return wrapped

    def _apply_jax_defaults(self, module: HloModule) -> None:
        """JAX names its modules after jit or pmap, and compiles them with a default of its own."""
        is_jaxs = self.platform.compiler == "cpu" and module.header.is_from_jax
        if is_jaxs and self.compile.value_of(_FAST_MIN_MAX) is None:
            module.set_flags(self.options, f"--{_FAST_MIN_MAX}=false")

    def _parse(self, section: Section) -> HloModule:
        if section.format == "executable":
            raise UsageError(f"{section.file} is an executable; give the module it was made from")
        if section.format in _MLIR:
            from .._input import stablehlo

            return stablehlo.load(self, section, self.platform.compiler or self.platform.name)
        if section.format != "hlo":
            from .._input.protos import module_proto

            serialized = module_proto(self.schemas, section)
            return HloModule.from_proto(self.library, self.options, serialized)
        if not known_releases.is_within(self.build.version, old_syntax.LOCATIONS_FROM, ""):
            section = old_syntax.readable(section, self.worker.warn)
        text = syntax.review(section, self.worker.warn)
        try:
            return HloModule.parse(self.library, self.options, text, self.was_set(AUTO_LAYOUT_FLAG))
        except StatusError as error:
            message = syntax.explain_parse_error(section, str(error), str(self.build))
            raise CompileError(message) from None

    def _set_fields(self, options: compiler_options.Options) -> None:
        if options:
            proto = self.schemas.parse("xla.DebugOptions", self.options.serialize())
            placed = ((name, relocated(name, value, self.files.path_of)) for name, value in options)
            compiler_options.set_debug_options(proto, placed)
            self.options.restore(proto.SerializeToString())

    def _apply_flags(self) -> None:
        compile_ = self.compile
        self._set_fields(compile_.defaults)
        if path := compile_.debug_options_file:
            from ..native.xla.schemas import override_debug_options

            current, text = self.options.serialize(), compile_.debug_options_text()
            self.options.restore(override_debug_options(self.schemas, current, text, path))
            copies: dict[str, list[str]] = {}  # Some flags take a list of files.
            for name, value in debug_flags.in_text_proto(text):
                if value and reads_a_file(name):
                    copies.setdefault(name, []).append(self.files.path_of(value))
            self._set_fields(tuple((name, ",".join(each)) for name, each in copies.items()))
        if compile_.stable_syntax:
            # From 0.12.1, a get-tuple-element is printed inside its user. Others lack the flag.
            self.options.set(b"--xla_dump_compact_gte=false")
        self._set_fields(compile_.compiler_options)
        for flag in compile_.flags:
            origin = f"{compile_.origins[flag]}: " if flag in compile_.origins else ""
            # Some flags check their value by killing the process.
            self.worker.announce_flag(origin + flag)
            debug_flags.apply(self.options, relocated_flag(flag, self.files.path_of), origin)
        if self.options.get(_KERNEL_CACHE):
            self.options.set(f"--{_KERNEL_CACHE}=".encode())
            self.worker.warn(
                f"--{_KERNEL_CACHE} is left out, as the kernels in that file would be missing "
                "from the output"
            )
        debug_flags.check_dump_flags(self.options.values())
        self.worker.announce("starting", f"starting {self.build}")


def _tidy(error: StatusError) -> str:
    """XLA's message, without the verifier's label, the Python frames of installed libraries, or a
    line that fills the screen."""
    message = re.sub(r"^during context \[[^]]*\]: ", "", str(error)).strip()
    message = re.sub(r"(?m)\n +/\S*/(site|dist)-packages/\S+:\d+:\d+ \[.*", "", message)
    return re.sub(r"(?m)^(.{1000}).+", r"\1...", message)
