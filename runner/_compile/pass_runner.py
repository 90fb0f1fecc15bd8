"""Runs a pipeline of passes, each borrowed from its place in a real compiler."""

import contextlib
import functools
from collections.abc import Callable

from .. import _platforms
from .._base.errors import CompileError, UnknownPass, UsageError, did_you_mean
from .._hlo import scan
from .._platforms import Platform, variants
from .._request.pipeline import (
    FIXED_POINT,
    MAX_ROUNDS,
    Pipeline,
    split_options,
    split_reference,
    usual_occurrence,
)
from ..native.status import StatusError
from ..native.xla import borrowed, made, pipeline, renaming
from ..native.xla.module import HloModule
from ..native.xla.passes import Observer
from ..native.xla.stub_compile import LivePass, StubCompile, leaves
from . import pass_options
from .catalog import Catalog, Site
from .session import Session

# The compilers schedule by a function, not by a pass. This is its name in XLA's hlo-opt.
_SCHEDULER = "hlo-memory-scheduler"
_LAYOUT_ASSIGNMENT = "layout-assignment"
_LATENCY_HIDING = "latency-hiding-scheduler"
_REMATERIALIZATION = "rematerialization"
_SPLIT_OFF = b"_xla_multi_module_call"
_NEED_A_SCHEDULE = {
    _REMATERIALIZATION,
    "pdl-launch-annotation",
    "pgle-accuracy-checker",
    "scheduler-memory-fencing",
    "scheduling-instruction-annotator",
}

# With no platform, these get the options of XLA's own hlo-opt instead of the CPU pipeline's.
_AS_IN_XLAS_TOOL = {
    "operand_upcaster": borrowed.without_filter,
    "rng-bit-generator-expander": borrowed.with_three_fry,
    "topk-decomposer": borrowed.without_filter,
}

# XLA's hlo-opt has these for its own tests, and no wheel does.
_RENAMERS = {"test-only-foo2bar": ("foo", "bar"), "test-only-bar2hello": ("bar", "hello")}
_SHORT_FOR = {
    "test-only-algebraic-simplifier-with-onednn-enabled": (
        "algsimp{defaults enable_onednn_support executing_on_cpu}"
    )
}

# The wheels hold these too, but no module can be given to them.
_OUT_OF_REACH = {
    "command-buffer-conversion": "it rewrites thunks and not HLO; see --stage=thunks",
    "thunk-buffer-debug": "it rewrites thunks and not HLO; see --stage=thunks",
    "triton-numerics-verifier": "it runs kernels on a GPU; see hlo-lit run",
}

Action = Callable[[], bool]


class PassRunner:
    """Passes for one module. They are borrowed when first run, and returned by `run`."""

    def __init__(self, session: Session, module: HloModule) -> None:
        self._session, self._module = session, module
        self._catalogs = {
            platform.name: Catalog(session, platform, module) for platform in session.lenders()
        }
        self._made = {_SCHEDULER, *_RENAMERS, *made.names(session.library)}
        if made.SPLITTER in self._made:
            self._made.add(borrowed.STITCHER)
        self._unsplit: HloModule | None = None
        self._may_be_scheduled = module.is_scheduled()
        self._loans = contextlib.ExitStack()
        self._stubs: dict[tuple[object, ...], tuple[StubCompile, set[int]]] = {}

    def names(self) -> set[str]:
        sites = (site for each in self._catalogs.values() for site in each.all_sites())
        offered = {site.name for site in sites if self._offers(site)}
        if self._session.platform is _platforms.TRANSFORMS:
            # One of XLA's tests runs all that are listed here, and gives none a file.
            offered -= variants.NEED_A_FILE.keys()
        return offered | self._made

    def check(self, passes: Pipeline) -> None:
        """Refuse a pipeline with a pass or an option that we lack, before any of it runs."""
        for step in passes._references():
            self._read(step)

    def run(self, passes: Pipeline, observer: Observer) -> None:
        with self._loans:
            steps = [self._step(passes, observer)] if passes.name or passes.repeat != 1 else None
            steps = steps or [self._step(each, observer) for each in passes.steps]
            # The name that XLA's hlo-opt uses, which shows in the names of dump files.
            pipeline.run_steps(self._module, "transforms_pipeline", steps)

    def _offers(self, site: Site) -> bool:
        platform = self._session.platform
        return platform in (site.platform, _platforms.TRANSFORMS) or site.is_portable()

    def _read(self, step: str) -> tuple[str, int | None, Site | None, pass_options.Values]:
        reference, options = split_options(_SHORT_FOR.get(step, step))
        name, number = split_reference(reference)
        site = self._find(name, number)
        if site and site.variant is variants.WITH_EMPTY_FILES and name in variants.NEED_A_FILE:
            raise UsageError(f"{name} reads a file; pass --{variants.NEED_A_FILE[name]}=FILE")
        return name, number, site, pass_options.parse(self._session, name, options)

    def _find(self, name: str, number: int | None) -> Site | None:
        """Where to borrow the pass; None for those that we make ourselves."""
        if name in _OUT_OF_REACH:
            raise UsageError(f"--passes cannot run {name}: {_OUT_OF_REACH[name]}")
        if name in self._made and number in (None, 1):
            return None
        number = number or usual_occurrence(name)
        elsewhere: Platform | None = None
        for catalog in self._catalogs.values():
            if site := catalog.find(name, number):
                if self._offers(site):
                    return site
                elsewhere = site.platform
        if elsewhere:
            raise UsageError(f"{name} is a {elsewhere.name} pass; pass --platform={elsewhere.name}")
        # XLA's tests expect the first sentence word for word.
        known = self.names()
        error = UnknownPass(
            f"INVALID_ARGUMENT: Pass {name} not found. See --list-passes{did_you_mean(name, known)}"
        )
        error.name, error.known = name, known
        raise error

    def _step(self, step: str | Pipeline, observer: Observer) -> pipeline.Step:
        if isinstance(step, Pipeline):
            steps = [self._step(each, observer) for each in step.steps]
            return step.name or "group", functools.partial(self._repeat, step, steps)
        name, number, site, options = self._read(step)
        # Borrowing waits for the first run, when the module is as the pass will find it.
        action = functools.cache(lambda: self._borrow(name, site, options))

        def run() -> bool:
            try:
                return observer.observe(name, number or 0, self._module, self._mending(action()))
            except StatusError as error:
                raise StatusError(f"{step}: {error}") from None

        return name, run

    def _mending(self, action: Action) -> Action:
        """Most passes ignore a schedule, and XLA aborts when it meets a stale one."""

        def run() -> bool:
            changed = action()
            if changed and self._may_be_scheduled:
                self._module.update_schedule()
            return changed

        return run

    def _repeat(self, group: Pipeline, steps: list[pipeline.Step]) -> bool:
        def round_() -> bool:
            return pipeline.run_steps(self._module, group.name or "group", steps)

        if group.repeat != FIXED_POINT:
            return any([round_() for _ in range(group.repeat)])  # noqa: C419 (every round runs)
        for rounds in range(group.at_most or MAX_ROUNDS):
            if not round_():
                return rounds > 0
        if group.at_most:
            # As XLA's HloPassFix does, so that an outer loop does not start this one again.
            return False
        raise StatusError(
            f"{group.name or 'a group'} ({', '.join(name for name, _ in steps)}) still changes the "
            f"module after {MAX_ROUNDS} rounds; --print-changed with *<=N shows which passes do"
        )

    def _borrow(self, name: str, site: Site | None, options: pass_options.Values) -> Action:
        module = self._module
        if name in (_SCHEDULER, _LATENCY_HIDING):
            module.library.require("scheduling")
            self._may_be_scheduled = True
        if name == _SCHEDULER:
            return self._schedule
        if name == _LATENCY_HIDING:
            return self._hide_latency
        if name in _RENAMERS:
            return functools.partial(renaming.rename, module, *_RENAMERS[name])
        if name == made.SPLITTER:
            return self._split
        if name == borrowed.STITCHER:
            return self._stitch
        if name in _NEED_A_SCHEDULE and not module.is_scheduled():
            raise StatusError(f"it needs a schedule; put {_SCHEDULER} before it")
        leaf = self._lent(name, site) if site else made.make(module.library, name)
        pass_options.apply(self._session, leaf, options)
        return functools.partial(leaf.run, module)

    def _lent(self, name: str, site: Site) -> LivePass:
        # These two are built from the module's signature, so they need a stub compile of their own.
        personal = name in (_LAYOUT_ASSIGNMENT, _REMATERIALIZATION)
        if name == _REMATERIALIZATION:
            site = self._catalogs[site.platform.name].relocate(site)
        stub = self._stub(site, personal)
        leaf = leaves(stub.units[0])[site.position]
        if leaf.name != name:
            raise CompileError(f"XLA's pipeline changed while {name} was being looked up")
        if self._session.platform is _platforms.TRANSFORMS:
            leaf = leaf.on_all_threads()
            if name in _AS_IN_XLAS_TOOL:
                leaf = _AS_IN_XLAS_TOOL[name](self._session.library, leaf)
        if name == _LAYOUT_ASSIGNMENT:
            borrowed.point_at_layout(leaf, stub.module, self._module)
        return leaf

    def _stub(self, site: Site, personal: bool) -> StubCompile:
        """One that waits at the site's unit. A pass may keep state, so each is lent only once."""
        key = (site.platform.name, site.variant, site.phase, site.unit)
        stub, lent = self._stubs.get(key, (None, set()))
        if personal or stub is None or site.position in lent:
            catalog = self._catalogs[site.platform.name]
            stub = self._loans.enter_context(
                catalog.stub_compile(site.variant, site.phase, site.unit, like_module=personal)
            )
            self._stubs[key] = stub, (lent := set())
        lent.add(site.position)
        return stub

    def _split(self) -> bool:
        unsplit = self._module.clone()
        changed = made.make(unsplit.library, made.SPLITTER).run(self._module)
        if changed:
            self._unsplit = unsplit
        return changed

    def _stitch(self) -> bool:
        if self._unsplit:
            cpu = self._session.compiler_of(_platforms.CPU)
            return borrowed.stitch(cpu, self._unsplit, self._module)
        if any(each.target == _SPLIT_OFF for each in scan.custom_calls(self._module.to_text())):
            raise StatusError(f"it needs the parts that were split off; put {made.SPLITTER} first")
        return False

    def _schedule(self) -> bool:
        catalog = next(iter(self._catalogs.values()))
        with catalog.stub_compile(variants.OWN, "RunBackend", borrowed.SCHEDULE) as stub:
            borrowed.schedule(stub, self._module)
        return True

    def _hide_latency(self) -> bool:
        """This scheduler is built from analyses of its module, so XLA's own driver must run it."""
        session, module = self._session, self._module
        if module.is_scheduled():
            session.worker.warn(f"{_LATENCY_HIDING} leaves a module that has a schedule as it is")
            return False
        catalog = self._catalogs[session.gpu.name]
        with catalog.stub_compile(variants.OWN, "RunBackend", borrowed.SCHEDULE_FOR_GPU) as stub:
            module.set_flags(session.options, "--xla_gpu_enable_latency_hiding_scheduler=true")
            borrowed.schedule_for_gpu(stub, module)
        return True
