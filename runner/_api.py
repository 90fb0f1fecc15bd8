"""The Compiler class, and the other calls by which programs reach XLA."""

import abc
import itertools
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _builds, _platforms, _selftest
from ._base import files, ranges
from ._base.errors import UsageError, did_you_mean
from ._client import Client, Sinks
from ._compile import pass_jobs
from ._compile.trace import PassReport, StageOutput
from ._input import saved_executable
from ._request import budget, device_options, scopes
from ._request.compile import Compile
from ._request.compiler_options import checked
from ._request.debug_flags import Flag
from ._request.pipeline import FIXED_POINT as FIXED_POINT
from ._request.pipeline import Pipeline
from ._request.settings import Settings
from ._resolve import Input, folders, resolve

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class LoweredProgram(abc.ABC):
    """A module that lives in this process, and brings its own compile."""

    @abc.abstractmethod
    def client(self, given: Settings, environment: Mapping[str, str], **request: object) -> Client:
        """One for the module under these settings."""


Source = str | bytes | os.PathLike[str] | LoweredProgram
FlagValue = bool | int | float | str

# Lowering makes all of JAX answer for one target, so no other thread may trace meanwhile.
IN_JAX = threading.RLock()

_BINARY_STAGES = ("executable", "html")


class Compiler:
    """XLA for one platform, target and set of flags.

    Each call runs in another process, so compilers with different flags work side by side,
    from any thread, and a crash is an exception. A module is HLO text, the bytes of a file, a
    path object or what `lower` gives. XLA_FLAGS applies, below `flags`. The platform is by default
    that of the target, and with no target "gpu". A dump, a captured module or a lowered function
    brings whatever is not given here. `release` is as hlo-opt's --release.
    """

    def __init__(
        self,
        platform: str | None = None,
        target: str | None = None,
        flags: Mapping[str, FlagValue] | None = None,
        *,
        num_partitions: int | None = None,
        num_replicas: int | None = None,
        device_assignment: Sequence[Sequence[int]] | None = None,
        entry_computation_layout: str | None = None,
        topology: str | None = None,
        is_spmd_partitioned_module: bool = False,
        compiler_options: Mapping[str, FlagValue] | None = None,
        release: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
    ) -> None:
        if timeout is not None and not timeout > 0:
            raise UsageError(f"timeout is {timeout}; give a number of seconds above 0")
        rows = None if device_assignment is None else tuple(map(tuple, device_assignment))
        options = {
            "platform": platform and platform.lower(),
            "target": target and target.lower(),
            "num_partitions": num_partitions,
            "num_replicas": num_replicas,
            "device_assignment": rows,
            "entry_computation_layout": entry_computation_layout,
            "topology": None if topology is None else device_options.parse_topology(topology),
            "is_spmd_partitioned_module": is_spmd_partitioned_module or None,
            "compiler_options": None if compiler_options is None else checked(compiler_options),
            "release": _builds.chosen(release, "release"),
            "timeout": timeout,
        }
        given = {name: value for name, value in options.items() if value is not None}
        self._given = Settings(given, [as_argument(*each) for each in (flags or {}).items()])
        self._environment = {**os.environ, "HLO_OPT_PLATFORM": ""}
        self._client = Client(resolve(Input(), self._given, environment=self._environment), SINKS)

    @property
    def platform(self) -> str:
        """The platform's own name: "cpu", "cuda", "rocm" or "transforms"."""
        return self._client.platform.name

    @property
    def compute_capability(self) -> tuple[int, int] | None:
        """An NVIDIA GPU's, such as (9, 0). None on other platforms."""
        return self._client.settings.compute_capability

    def stages(self) -> list[str]:
        return list(self._client.platform.stages)

    def targets(self) -> dict[str, str]:
        """The platform's targets, with a description of each."""
        return self._client.platform.targets()

    def passes(self) -> list[str]:
        """The passes that a Pipeline can name."""
        return self._client.passes()

    def flags(self) -> list[Flag]:
        """Every debug flag of the installed XLA."""
        return list(self._client.settings.flags)

    def flag(self, name: str) -> FlagValue:
        """The value that a debug flag has for this compiler."""
        name, known = name.lstrip("-"), {each.name: each for each in self._client.settings.flags}
        if name not in known:
            raise UsageError(f"{name} is not a flag of this XLA{did_you_mean(name, known)}")
        value = self._client.settings.values.get(name, known[name].default.strip('"'))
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
        client = self._client_of(module, stage=stage, start_from=start_from, stop_after=stop_after)
        output = client.outputs()[0].text
        return output if stage in _BINARY_STAGES else output.decode(errors="replace")

    def stats(
        self,
        module: Source,
        *expect: str,
        max_trip_count: int | None = None,
        max_trip_counts: Mapping[scopes.ScopeName, int] | None = None,
        max_workspace_bytes: int | None = None,
        scope: scopes.ScopeName | None = None,
    ) -> ranges.ExactFigures:
        """The figures of --stage=stats. Each of `expect`, such as "copies==0", must hold.

        One that is not exact is left out, and is in the result's `ranges`. A scope is the name of
        a jax.named_scope, or a function.
        """
        limits = tuple(map(budget.parse, expect))
        client = self._client_of(
            module,
            stage="stats",
            expect=limits,
            max_trip_count=max_trip_count,
            max_workspace_bytes=max_workspace_bytes,
            **scopes.as_fields(scope, max_trip_counts),
        )
        return ranges.ExactFigures(client.outputs()[0].figures)

    def pipeline(self, module: Source) -> Pipeline:
        """The HLO passes that `compile` would run on this module."""
        return self._client_of(module).run(pass_jobs.own_pipelines)[0]

    def run(self, pipeline: Pipeline | str, module: Source) -> str:
        """The module after these passes. Constants are printed whole, so it can be run again."""
        return self._run_passes(pipeline, module, with_diffs=False).text.decode(errors="replace")

    def dry_run(self, pipeline: Pipeline | str, module: Source) -> list[PassReport]:
        """What each pass would do to the module, in the order that they would run."""
        return list(self._run_passes(pipeline, module, with_diffs=True).passes)

    def _run_passes(
        self, pipeline: Pipeline | str, module: Source, with_diffs: bool
    ) -> StageOutput:
        passes = Pipeline.parse(pipeline) if isinstance(pipeline, str) else pipeline
        client = self._client_of(module, "--xla_dump_large_constants", passes=passes.resolve(self))
        return client.run(pass_jobs.run_passes, with_diffs)[0]

    def _client_of(self, module: Source, *flags: str, **request: object) -> Client:
        given = self._given._replace(flags=[*flags, *self._given.flags])
        if isinstance(module, LoweredProgram):
            return module.client(given, self._environment, **request)
        if not isinstance(module, str | bytes | bytearray | memoryview | os.PathLike):
            raise UsageError(
                f"a {type(module).__name__} is no module; give text, bytes or a path, or for a "
                "JAX function what hlo_lit.lower gives"
            )
        if isinstance(module, os.PathLike):
            # To `resolve`, "-" alone is stdin.
            held: str | bytes = "./-" if os.fspath(module) == "-" else os.fspath(module)
        else:
            held = module.encode(errors="replace") if isinstance(module, str) else bytes(module)
        compile_ = resolve(held, given, environment=self._environment, sinks=SINKS)
        return Client(compile_.replace(**request), SINKS)


def run_executable(
    executable: bytes | os.PathLike[str], *arguments: "ArrayLike", timeout: float | None = None
) -> "list[NDArray[Any]]":
    """The results of a one-device CPU executable, from --stage=executable, on these arrays."""
    from ._execute.executables import execute

    if isinstance(executable, bytes):
        file, data = "<executable>", executable
    else:
        file = os.fspath(executable)
        data = folders.read_unpacked(files.absolute(file, "the executable"))
    saved = saved_executable.read(data, file)
    if saved.platform != "cpu":
        raise UsageError(f"{file} was compiled for {saved.platform}; only CPU executables can run")
    saved.require(file, "cpu", _selftest.require_sound(_platforms.CPU))
    client = Client(Compile("cpu", timeout=timeout))
    return client.run(execute, file, saved.serialized, arguments)


def as_argument(name: str, value: FlagValue) -> str:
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


SINKS = Sinks(_warn, _log, _print)
