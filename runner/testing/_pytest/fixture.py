"""What the `hlo` fixture does: lowers a JAX function, compiles it and checks the result."""

import contextlib
import functools
import importlib
import io
import linecache
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import pytest

from ... import _platforms
from ..._api import Compiler, FlagValue
from ..._base import installation
from ..._base.errors import CheckFailed, Error, SetupError, UsageError
from ..._platforms.gpu import gpu_figures
from .._filecheck.check import check
from .._lit import features
from .._model import LitFile

P = ParamSpec("P")
T = TypeVar("T")

__tracebackhide__ = True

# Metadata holds the names of the test and its file, which a CHECK line could match.
_NO_METADATA = {"xla_dump_disable_metadata": True}


def _from_the_caller(method: Callable[P, T]) -> Callable[P, T]:
    """Our errors are for the user, and need no traceback through this package."""

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except Error as error:
            raise error.with_traceback(None) from None

    return call


class HloFixture:
    """`function` is plain, jitted or traced, and `args` are arrays or jax.ShapeDtypeStruct."""

    def __init__(self, skipped: str) -> None:
        self._lower = functools.partial(_lower, skipped)

    @_from_the_caller
    def compile(
        self,
        function: Any,
        *args: object,
        platform: str | None = None,
        target: str | None = None,
        stage: str = "hlo",
        flags: Mapping[str, FlagValue] | None = None,
    ) -> str:
        """The function at a stage, as hlo-opt prints it, less the metadata."""
        if stage in ("executable", "html"):
            raise UsageError(f"the stage {stage} is not text; choose another")
        compiler, module = self._lower(function, args, platform, target, flags)
        return compiler.compile(module, stage)

    @_from_the_caller
    def check(
        self,
        function: Any,
        *args: object,
        checks: str,
        platform: str | None = None,
        target: str | None = None,
        stage: str = "hlo",
        flags: Mapping[str, FlagValue] | None = None,
    ) -> None:
        """Raise CheckFailed unless that text satisfies these CHECK lines."""
        caller = sys._getframe(2)
        cite = _citer(checks, caller.f_code.co_filename, caller.f_lineno)
        _refuse_idle_lines(checks, cite)
        text = self.compile(
            function, *args, platform=platform, target=target, stage=stage, flags=flags
        )
        try:
            check(text, checks)
        except (CheckFailed, UsageError) as error:
            message = re.sub(r"(?m)^checks:(\d+):\d+", lambda at: cite(int(at[1])), str(error))
            message = re.sub(r"(?m)^(Input file|Check file|-dump-input=help).*\n+", "", message)
            raise type(error)(message.replace("<stdin>:", f"<{stage}>:")) from None

    @_from_the_caller
    def expect(
        self,
        function: Any,
        *args: object,
        limits: str | Sequence[str],
        platform: str | None = None,
        target: str | None = None,
        flags: Mapping[str, FlagValue] | None = None,
    ) -> dict[str, int]:
        """Every figure, once each limit such as "copies==0" holds. Else BudgetExceeded."""
        limits = [limits] if isinstance(limits, str) else list(limits)
        if not limits:
            raise UsageError(
                "there are no limits, so nothing could fail; add one such as 'copies==0'"
            )
        compiler, module = self._lower(function, args, platform, target, flags)
        try:
            return compiler.stats(module, *limits)
        except Error as error:
            raise type(error)(str(error).replace("<module>: ", "")) from None


def _lower(
    skipped: str,
    function: Any,
    args: Sequence[object],
    platform: str | None,
    target: str | None,
    flags: Mapping[str, FlagValue] | None,
) -> tuple[Compiler, bytes]:
    """The compiler, and the StableHLO bytecode for it. `skipped` starts the reason for a skip."""
    chosen = _platforms.named(Compiler(platform, target).platform)
    if not (platform := chosen.compiler):
        raise UsageError("a function is lowered for a platform; pass platform='cpu' or 'gpu'")
    if why := _survey(os.environ.get("HLO_LIT_REQUIRE")).missing.get(chosen.feature):
        pytest.skip(f"{skipped}{chosen.name}: {' '.join(why.split())}")
    try:
        import jax
    except ImportError as error:
        raise SetupError(f"the hlo fixture needs JAX ({error}); run: pip install jax") from None

    if isinstance(function, jax.stages.Traced):
        if args:
            raise UsageError("a traced function has its arguments already; drop these")
    elif not callable(function):
        raise UsageError(f"a {type(function).__name__} cannot be lowered; give the function itself")
    else:
        function = function if isinstance(function, jax.stages.Wrapped) else jax.jit(function)
        # JAX would reuse a trace, of this function or of one that it calls, after a global changes.
        jax.clear_caches()  # type: ignore[no-untyped-call,unused-ignore]
    with _on_device(jax.sharding, platform, target):
        traced = function if isinstance(function, jax.stages.Traced) else function.trace(*args)
        lowered = traced.lower(lowering_platforms=(platform,))
    bytecode = _bytecode(lowered.compiler_ir("stablehlo"), chosen.build())
    # jit's compiler_options travel beside the module, and JAX has no public way to read them.
    options = dict(lowered._lowering._compiler_options_kvs)
    compiler = Compiler(chosen.name, target, {**_NO_METADATA, **options, **(flags or {})})
    return compiler, bytecode


def _bytecode(module: Any, reader: installation.Build) -> bytes:
    """MLIR's own bytecode holds only within a release, so a plugin of another gets StableHLO's."""
    raw = io.BytesIO()
    module.operation.write_bytecode(raw)
    if not installation.mismatch(reader):
        return raw.getvalue()
    stablehlo = importlib.import_module("jaxlib.mlir.dialects.stablehlo")
    serialize = importlib.import_module("jaxlib._jax").mlir.serialize_portable_artifact
    ages = stablehlo.StablehloCompatibilityRequirement
    # The oldest version that has all of the module's operations.
    for age in (ages.WEEK_12, ages.WEEK_4, ages.NONE):
        with contextlib.suppress(RuntimeError):
            version = stablehlo.get_version_from_compatibility_requirement(age)
            return bytes(serialize(raw.getvalue(), version, True))
    raise SetupError(f"this function cannot be written for {reader}; see hlo-lit doctor")


def _on_device(
    sharding: Any, platform: str, target: str | None
) -> contextlib.AbstractContextManager[object]:
    """Pallas asks which GPU it is lowering for. A mesh that the test has set answers for itself."""
    mesh = sharding.get_abstract_mesh()
    if platform != "cuda" or not mesh.empty or mesh.abstract_device:
        return contextlib.nullcontext()
    figures = gpu_figures()[str(target or _platforms.CUDA.default_target).lower()]
    kind, cores = figures["device_description_str"], figures["gpu_device_info"]["core_count"]
    device = sharding.AbstractDevice(kind, cores, "gpu")
    context: contextlib.AbstractContextManager[object] = sharding.use_abstract_mesh(
        sharding.AbstractMesh((), (), abstract_device=device)
    )
    return context


@functools.cache
def _survey(_required: str | None) -> features.Survey:
    """The survey reads HLO_LIT_REQUIRE itself, and raises if that names what is missing."""
    return features.survey()


def _refuse_idle_lines(checks: str, cite: Callable[[int], str]) -> None:
    """FileCheck passes over what it does not know, such as CHEK: or a second line of a pattern."""
    active = {each.line for each in LitFile(checks).directives(["CHECK"])}
    for number, line in enumerate(checks.split("\n"), start=1):
        comment = re.match(r"\s*(COM:|(#|//)(?!\s*[A-Z][-\w]+\s*:)|$)", line)
        if number not in active and not comment:
            raise UsageError(
                f"{cite(number)}: '{line.strip()}' would check nothing; start it with CHECK: or "
                "another of FileCheck's directives, or with COM: for a comment"
            )
    if not active:
        raise UsageError("there are no CHECK lines, so nothing could fail; add one")


def _citer(checks: str, file: str, call_line: int) -> Callable[[int], str]:
    """Names a line of `checks` by its place in the test: the copy nearest the call, or the call."""
    lines = [each.strip() for each in checks.split("\n")]
    source = linecache.getlines(file)

    # An escape or a field of an f-string keeps a line from standing in the source as it is.
    def likeness(start: int) -> tuple[int, int]:
        pairs = zip(lines, source[start : start + len(lines)], strict=False)
        return sum(bool(ours) and ours in theirs for ours, theirs in pairs), -abs(start - call_line)

    def cite(number: int) -> str:
        start = max(range(len(source)), key=likeness, default=0)
        found = likeness(start)[0] * 2 > sum(map(bool, lines))
        return f"{os.path.relpath(file)}:{start + number if found else call_line}"

    return cite
