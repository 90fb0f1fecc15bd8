"""The Compiler class, through which programs and our own commands reach XLA."""

import functools
import itertools
import json
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeVar, overload

from . import _budget, _devices, _flags, _isolation, _jobs, _platforms, _selftest, _source, _trace
from ._errors import UsageError, did_you_mean
from ._flags import Flag
from ._pipeline import Pipeline
from ._setup import Request, Setup
from ._source import Section
from ._trace import PassReport
from ._worker import Worker

T = TypeVar("T")

Source = str | bytes | os.PathLike[str]
FlagValue = bool | int | float | str

_BINARY_STAGES = ("executable", "html")
_LOGGED_WARNING = re.compile(r"[WE]\d{4} [\d:.]+ +\d+ (\S+)\] ")


class Compiler:
    """XLA for one platform, target and set of flags.

    Each call runs in a process of its own, so compilers with different flags work side by side,
    from any thread, and a crash is an exception. A module is HLO text, the bytes of a file, or
    a path object. XLA_FLAGS applies, below `flags`.
    """

    def __init__(
        self,
        platform: str = "gpu",
        target: str | None = None,
        flags: Mapping[str, FlagValue] | None = None,
        *,
        num_partitions: int | None = None,
        num_replicas: int | None = None,
        device_assignment: Sequence[Sequence[int]] | None = None,
        entry_computation_layout: str | None = None,
        timeout: float | None = None,
    ) -> None:
        if timeout is not None and not timeout > 0:
            raise UsageError(f"timeout is {timeout}; give a number of seconds above 0")
        setup = Setup(
            platform=platform,
            target=target and target.lower(),
            environment_flags=tuple(_flags.split_environment(os.environ.get("XLA_FLAGS", ""))),
            flags=tuple(_as_argument(*each) for each in (flags or {}).items()),
            devices=_devices.checked(
                num_partitions, num_replicas, device_assignment, entry_computation_layout
            ),
        )
        self._start(setup, timeout, _warn, _log, _print, fork=False)

    @property
    def platform(self) -> str:
        """The platform's own name: "cpu", "cuda", "rocm" or "transforms"."""
        return self._platform.name

    @property
    def compute_capability(self) -> tuple[int, int] | None:
        """An NVIDIA GPU's, such as (9, 0). None on other platforms."""
        return self._settings.compute_capability

    def stages(self) -> list[str]:
        return list(self._platform.stages)

    def targets(self) -> dict[str, str]:
        """The platform's targets, with a description of each."""
        return self._platform.targets()

    def passes(self) -> list[str]:
        """The passes that a Pipeline can name."""
        return self._run(functools.partial(_jobs.list_passes, self._setup))

    def flags(self) -> list[Flag]:
        """Every debug flag of the installed XLA."""
        return list(self._settings.flags)

    def flag(self, name: str) -> FlagValue:
        """The value that a debug flag has for this compiler."""
        name, known = name.lstrip("-"), {each.name: each for each in self._settings.flags}
        if name not in known:
            raise UsageError(f"{name} is not a flag of this XLA{did_you_mean(name, known)}")
        value = self._settings.values.get(name, known[name].default.strip('"'))
        match known[name].type:
            case "bool" if value in ("true", "false"):
                return value == "true"
            case "int32" | "int64" if value.lstrip("-").isdigit():
                return int(value)
            case "float":
                return float(value)
        return value

    @overload
    def compile(  # type: ignore[overload-overlap]
        self, module: Source, stage: Literal["executable", "html"], *, start_from: str | None = None
    ) -> bytes: ...

    @overload
    def compile(
        self,
        module: Source,
        stage: str = "hlo",
        *,
        start_from: str | None = None,
        stop_after: str | None = None,
    ) -> str: ...

    def compile(
        self,
        module: Source,
        stage: str = "hlo",
        *,
        start_from: str | None = None,
        stop_after: str | None = None,
    ) -> str | bytes:
        """The module at a stage of the platform's own pipeline, as hlo-opt prints it."""
        request = Request(stage, start_from=start_from, stop_after=stop_after)
        (output,) = self._compile(_sections(module), request)
        return output if stage in _BINARY_STAGES else output.decode(errors="replace")

    def stats(self, module: Source, *expect: str) -> dict[str, int]:
        """The figures of --stage=stats. Each of `expect`, such as "copies==0", must hold.

        A figure that the installed release cannot measure is left out, with a warning.
        """
        request = Request("stats", expect=tuple(map(_budget.parse, expect)), json=True)
        figures = json.loads(self._compile(_sections(module), request)[0])
        return {key: value for key, value in figures.items() if value is not None}

    def pipeline(self, module: Source) -> Pipeline:
        """The HLO passes that `compile` would run on this module."""
        return self._pipelines(_sections(module))[0]

    def run(self, pipeline: Pipeline | str, module: Source) -> str:
        """The module after these passes. Constants are printed whole, so it can be run again."""
        return self._run_passes(pipeline, module, with_diffs=False)[0].decode(errors="replace")

    def dry_run(self, pipeline: Pipeline | str, module: Source) -> list[PassReport]:
        """What each pass would do to the module, in the order that they would run."""
        return self._run_passes(pipeline, module, with_diffs=True)[1]

    @classmethod
    def _for_command(
        cls,
        setup: Setup,
        timeout: float | None,
        warn: Callable[[str], None],
        log: Callable[[str], None],
        print_: Callable[[bytes], None],
    ) -> "Compiler":
        """A compiler for a process that does nothing else, and so may fork."""
        compiler = cls.__new__(cls)
        compiler._start(setup, timeout, warn, log, print_, fork=True)
        return compiler

    def _start(
        self,
        setup: Setup,
        timeout: float | None,
        warn: Callable[[str], None],
        log: Callable[[str], None],
        print_: Callable[[bytes], None],
        fork: bool,
    ) -> None:
        self._setup, self._timeout, self._fork = setup, timeout, fork
        self._warn, self._log, self._print = warn, log, print_
        self._platform = _platforms.of(setup)
        self._platform.check_target(setup.target)

    @functools.cached_property
    def _settings(self) -> _jobs.Settings:
        return self._run(functools.partial(_jobs.settings, self._setup))

    def _compile(self, sections: list[Section], request: Request) -> list[bytes]:
        _trace.check_request(request)
        _budget.check_request(request, self.platform)
        self._platform.check_stage(request.stage)
        if request.stage == "executable" and len(sections) > 1:
            raise UsageError(f"{sections[0].file}: an executable holds one module; do not split")
        if sections[0].format == "executable" and request != Request(request.stage):
            raise UsageError(
                f"{sections[0].file} is an executable, so no pass runs and nothing is measured; "
                "give its module"
            )
        return self._run(functools.partial(_jobs.compile_sections, self._setup, sections, request))

    def _own_passes(self) -> list[str]:
        """The passes of the platform's pipeline under these flags, for one device."""
        return self._run(functools.partial(_jobs.own_passes, self._setup))

    def _pipelines(self, sections: list[Section]) -> list[Pipeline]:
        return self._run(functools.partial(_jobs.own_pipelines, self._setup, sections))

    def _emit_protos(self, sections: list[Section]) -> list[bytes]:
        return self._run(functools.partial(_jobs.emit_protos, self._setup, sections))

    def _run_passes(
        self, pipeline: Pipeline | str, module: Source, with_diffs: bool
    ) -> tuple[bytes, list[PassReport]]:
        passes = Pipeline.parse(pipeline) if isinstance(pipeline, str) else pipeline
        request = Request(passes=passes.resolve(self))
        setup = self._setup._replace(flags=("--xla_dump_large_constants", *self._setup.flags))
        job = functools.partial(_jobs.run_passes, setup, _sections(module), request, with_diffs)
        return self._run(job)[0]

    def _run(self, job: Callable[[Worker], T]) -> T:
        build = _selftest.require_sound(self._platform)
        # Logs that nobody asked for wait for success: an error's message has what matters of them.
        held: list[str] = []
        log = self._log if self._setup.logging.min_severity == 0 else held.append
        value, printed = _isolation.run(
            _selftest.guarded(build, job),
            timeout=self._timeout,
            warn=self._warn,
            log=log,
            fork=self._fork,
            library=build.library,
        )
        for line in held:
            if _LOGGED_WARNING.match(line):
                self._warn(_LOGGED_WARNING.sub(r"\1: ", line, count=1))
            else:
                self._log(line)
        if printed:
            self._print(printed)
        return value


def _sections(module: Source) -> list[Section]:
    if isinstance(module, os.PathLike):
        path = os.path.abspath(module) if os.fspath(module) == "-" else os.fspath(module)
        format_ = _source.choose_format(None, path)
        return _source.sections(_source.read_file(path), path, format_, split=False)
    data = module.encode(errors="replace") if isinstance(module, str) else module
    return _source.sections(data, "<module>", "hlo", split=False)


def _as_argument(name: str, value: FlagValue) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if "\0" in name + text:
        raise UsageError(f"the flag {name!r} holds a NUL character; remove it")
    return f"--{name.lstrip('-')}={text}"


def _warn(message: str) -> None:
    """Warn from the line that called into this package."""
    modules = (f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(sys._getframe()))
    ours = itertools.takewhile(lambda name: name.startswith(("hlo_lit.", "functools")), modules)
    warnings.warn(message, stacklevel=len(list(ours)) + 1)


def _log(line: str) -> None:
    print(line, file=sys.stderr)


def _print(printed: bytes) -> None:
    sys.stdout.write(printed.decode(errors="replace"))
