"""The one way to call the compiler: a job, in a worker, on a library that can be trusted."""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from . import _builds, _platforms, _selftest
from ._base import cache, files, installation
from ._base.entry import Entry, Preload
from ._base.errors import Error, SetupError, UnknownPass, UsageError, failure_of
from ._base.failure import Failure
from ._base.installation import Build
from ._base.section import SEPARATOR
from ._compile import jobs
from ._compile.session import Session
from ._compile.trace import StageOutput
from ._hlo import syntax
from ._input import source
from ._platforms.gpu import gpu_figures
from ._process import isolation, resident
from ._process.worker import Worker
from ._request.compile import Compile
from ._request.request import OptionValue, Request
from ._reuse import kinds
from ._reuse.exchange import Exchange
from ._reuse.exchange import Sinks as Sinks
from ._reuse.results import Recollection
from .native.xla.loading import load_library, reset

if TYPE_CHECKING:
    from ._execute.run_request import RunRequest

T = TypeVar("T")


class Outcome(NamedTuple):
    """A compile's stage and figures for each module, or how it failed."""

    outputs: Sequence[StageOutput] = ()
    failure: Failure | None = None
    text: str = ""  # All that hlo-opt would print.
    warnings: Sequence[str] = ()


class Interceptor:
    """Stands between a command and the compiler, for a tool that runs a test's commands."""

    def alter(self, compile_: Compile) -> Compile:
        return compile_

    def note_run(self, request: "RunRequest") -> None:
        """What `hlo-lit run` is asked for."""

    def report(self, outcome: Outcome) -> None:
        """How the command has ended. It is told before it exits."""


class Client:
    """A failure is an Error, whose Failure `failure_of` gives.

    `fork` starts workers sooner, but is safe only in a process that has no threads and no XLA.
    """

    def __init__(self, compile_: Compile, sinks: Sinks | None = None, fork: bool = False) -> None:
        self.compile, self._sinks, self._fork = compile_, sinks or Sinks(), fork
        self.platform = _platforms.of(compile_)

    @functools.cached_property
    def settings(self) -> jobs.FlagSettings:
        return self.run(jobs.settings)

    def check(self, request: Request) -> None:
        request.check(self.platform.figures)
        self.platform.check_stage(request.stage)

    def outputs(self) -> list[StageOutput]:
        sections, request = self.compile.sections, self.compile.request
        self.check(request)
        if request.stage == "executable" and len(sections) > 1:
            raise UsageError(f"{sections[0].file}: an executable holds one module; do not split")
        if sections[0].format == "executable" and request != Request(request.stage):
            raise UsageError(
                f"{sections[0].file} is an executable, so no pass runs and nothing is measured; "
                "give its module"
            )
        return self.run(jobs.compile_sections)

    def passes(self) -> list[str]:
        return self.run(_every_pass)

    def run(self, job: Callable[..., T], *arguments: object) -> T:
        """What `job(session, *arguments)` gives in a worker."""
        return isolation.to_the_end(self.converse(job, *arguments))

    def converse(self, job: Callable[..., T], *arguments: object) -> Generator[Any, Any, T]:
        """The same for a job that asks questions, which this yields, to be sent their answers."""
        compile_ = self._completed
        earlier = Recollection(compile_, job, arguments, build_digest)
        whole = functools.partial(_borrowing, job, compile_, arguments)
        loan = functools.partial(self._loan, job)
        answers: list[object] = []
        with contextlib.closing(Exchange(whole, compile_, self._sinks, loan)) as exchange:
            while True:
                if step := earlier.step_after(answers):
                    for warning in step.warnings:
                        self._sinks.warn(warning)
                else:
                    earlier.keep(answers, step := exchange.step_after(answers))
                if step.is_last:
                    return cast(T, step.said)
                is_ours = isinstance(step.said, _PluginWanted)
                answers.append(_lender(compile_.release) if is_ours else (yield step.said))

    def prepare_beside(self, requests: Iterable[Request]) -> None:
        """Make its outputs now, and in the same compile those that others will ask for."""
        from ._compile import together
        from ._reuse import sharing

        def compile_together(wanted: Sequence[Request], sinks: Sinks) -> list[list[StageOutput]]:
            for request in wanted:
                self.check(request)
            return Client(self.compile, sinks, self._fork).run(together.compile_sections, wanted)

        if self.platform.compiler:
            others = (each for each in requests if each.stage in self.platform.stages)
            sharing.prepare(self._completed, others, build_digest, compile_together)

    @property
    def _completed(self) -> Compile:
        build = _selftest.require_sound(self.platform, self.compile.release)
        defaults = _jaxlibs_defaults(self.platform, build) if self.compile.jaxlib_defaults else {}
        return self.compile._replace(build=build, defaults=tuple(defaults.items()))

    def _loan(
        self, job: Callable[..., object], compile_: Compile, is_shared: bool
    ) -> contextlib.AbstractContextManager[isolation.WorkerProcess]:
        build = cast(Build, compile_.build)
        # A parent learns ptxas's version, and a worker may have borrowed passes from a plugin.
        tools = "".join(map(cache.digest_of, self.platform.files_used(build)))
        ahead = Preload.of(preload, build)._replace(digest=build.digest + tools)
        if imports := getattr(sys.modules[job.__module__], "preload_imports", None):
            ahead = ahead._replace(imports=Entry.of(imports))
        kind = kinds.of(compile_, job, _selftest.is_known(build)) if is_shared else None
        return resident.lent(ahead, kind and (kind, build_digest(compile_)), self._fork)


def attempt(compile_: Compile, fork: bool = False) -> Outcome:
    """For a tool, to which a failure is an answer."""
    warnings: list[str] = []
    dumped: list[bytes] = []
    try:
        outputs = Client(compile_, Sinks(warnings.append, stdout=dumped.append), fork).outputs()
    except Error as error:
        return Outcome(failure=failure_of(error), warnings=warnings)
    text = b"".join([*dumped, joined(compile_.request, outputs), b"\n"])
    return Outcome(outputs, None, text.decode(errors="surrogateescape"), warnings)


def joined(request: Request, outputs: Sequence[StageOutput], separated: bool = False) -> bytes:
    """As hlo-opt prints them. `separated` lets FileCheck keep each section to its own output."""
    texts, separator = [each.text for each in outputs], f"{SEPARATOR}\n".encode()
    if request.stage == "executable" or request.json:
        return b"\n".join(texts)
    if request.print_pipeline:
        return (b"\n" + separator).join(texts)
    return (separator if separated else b"").join(each + b"\n" for each in texts)


def _jaxlibs_defaults(platform: _platforms.Platform, build: Build) -> dict[str, OptionValue]:
    """JAX sends a plugin jaxlib's value of every flag. These are the ones that then differ."""
    from ._compile import option_flags

    def compare() -> dict[str, OptionValue]:
        theirs = Client(Compile("cpu", release=release)).run(option_flags.defaults)
        ours = Client(Compile(platform.name, release=release))
        return ours.run(option_flags.for_defaults_of, theirs)

    if not installation.mismatch(build):
        return {}
    release = build.release or _builds.INSTALLED
    question = f"defaults of {_platforms.CPU.build(release).digest}"
    return cache.remember(build.library, question, compare)


def _borrowing(
    job: Callable[..., T], compile_: Compile, arguments: Sequence[object], worker: Worker
) -> T:
    """A pass that jaxlib lacks is sought in the CUDA plugin, which holds the CPU's passes too."""
    try:
        return job(Session(compile_, worker), *arguments)
    except UnknownPass as unknown:
        if _platforms.of(compile_).maker:
            raise
        first = unknown
    worker.warnings.clear()
    try:
        compile_ = _with_plugin(compile_, worker)
    except SetupError as error:
        raise UsageError(f"{first}\n  The CUDA compiler has more passes, but {error}") from None
    try:
        return job(Session(compile_, worker), *arguments)
    except UnknownPass as second:
        if second.name not in first.known:
            raise
        raise UsageError(
            f"{first.name} is only in {compile_.build}, and {second.name} only in jaxlib; "
            "run them in two calls of hlo-opt, with a pipe between them"
        ) from None


def _every_pass(session: Session) -> list[str]:
    from ._compile import pass_jobs

    names = pass_jobs.list_passes(session)
    if not session.platform.maker:
        session.worker.retire()  # Its kind does not say which plugin it has loaded.
        try:
            compile_ = _with_plugin(session.compile, session.worker)
        except SetupError:
            return sorted(names)
        names |= pass_jobs.list_passes(Session(compile_, session.worker))
    return sorted(names)


class _PluginWanted(NamedTuple):
    """A worker's question. The plugin may have to be fetched, which only its caller can do."""


def _with_plugin(compile_: Compile, worker: Worker) -> Compile:
    plugin = worker.ask(_PluginWanted())
    if isinstance(plugin, SetupError):
        raise plugin
    return compile_._replace(build=plugin)


def _lender(release: str | None) -> Build | SetupError:
    try:
        plugin = _selftest.require_sound(_platforms.CUDA, release)
        _platforms.CUDA.require_tools(plugin)
    except SetupError as error:
        return error
    # The worker may be another Python, in which ptxas is not installed.
    return plugin._replace(sites=(*plugin.sites, *files.in_reach(sys.path)))


def build_digest(compile_: Compile) -> str:
    """Of the contents of each library and tool that the compile may load. Raises SetupError."""
    platform, release = _platforms.of(compile_), compile_.release
    used = {platform: platform.build(release)}
    if platform.maker and compile_.jaxlib_defaults:
        used[_platforms.CPU] = _platforms.CPU.build(release)
    facts: list[object] = []
    if not platform.maker and compile_.request.passes is not None:
        cuda, wheels = _platforms.CUDA, _builds.named(release)
        with contextlib.suppress(SetupError):
            # A published plugin is fetched only if a pass is missing.
            if mark := wheels.mark_of_plugin(cuda.wheels, "cuda"):
                facts.append(mark)
            else:
                used[cuda] = cuda.build(release)
    for each, build in used.items():
        paths = (build.library, *each.files_used(build))
        facts += build.version, build.jaxlib, [*map(cache.digest_of, paths)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def preload(build: Build) -> None:
    """What a warm parent does ahead of its compiles. It may start no thread and set no flag."""
    # A compile imports these only when it comes to need them.
    import difflib  # noqa: F401

    import elftools.elf.elffile  # noqa: F401

    from ._compile import catalog, measurement, pass_jobs  # noqa: F401
    from .native.xla.schemas import schemas_of

    library, options = load_library(build)
    for name in ("xla.HloModuleProto", "xla.HloModuleConfigProto"):
        schemas_of(library).new(name)
    gpu_figures()
    # A dry run of the steps before XLA's parser, for the regular expressions that they compile.
    syntax.review(source.sections(catalog.TRIVIAL, "")[0], print)
    _platforms.named(build.compiler).warm_up(library, options)
    reset()
