"""Measures one run of the backend. Each figure is worked out when it is first asked for."""

import collections
import contextlib
import functools
import math
from collections.abc import Collection, Iterable
from typing import Any, cast

from .._base import ranges
from .._base.ranges import Figure, Range
from .._hlo.model import Module
from .._input import partitioned
from .._platforms.gpu import Gpu
from .._platforms.platform import Platform
from .._process.worker import Logged
from .._request import budget
from .._request.request import Request
from ..native import process
from ..native.backends import mosaic
from ..native.backends.cuda import CudaCompiler, built_by_cudnn
from ..native.xla import cost
from ..native.xla.module import HloModule
from . import estimates, kernels, totals
from .machine_code import Resources
from .memory import BufferAssignment
from .session import Session
from .totals import Total, module_figures
from .vector_products import VectorProducts

_REMAT = "Involuntary full rematerialization"


def feature_of(key: str, platform: Platform) -> str:
    """The feature of the library that measures this figure."""
    if key == "spill_bytes" and platform.compiler == "cuda":
        return "spills"
    if key in (*budget.KERNEL_KEYS, *budget.GPU_KEYS):
        return "kernels"
    if key == "involuntary_remats":
        return "devices"
    return "flops" if key.removeprefix("total_") in (*budget.COST_KEYS, estimates.KEY) else "stats"


class Measurement:
    """It is made before the backend runs, and is told of each step. `keys` are all that it may be
    asked for. One that this release cannot measure is unknown, with a warning."""

    def __init__(
        self, session: Session, module: HloModule, request: Request, keys: Collection[str]
    ) -> None:
        session.library.require("stats")
        self._session, self._module = session, module
        self.max_trip_count = request.max_trip_count
        self._work = functools.cache(self._work_within)
        self._known: dict[tuple[str, int | None], Figure] = {}
        features = dict.fromkeys(feature_of(key, session.platform) for key in keys)
        self._usable = [each for each in features if session.can(each)]
        self._costs: dict[str, cost.Cost] = {}
        self._ptxas: list[bytes] = []
        self._cuda = session.compiler if isinstance(session.compiler, CudaCompiler) else None
        lacks_cudnn = self._cuda and self._cuda.lacks_cudnn_for(module)
        self._unbuilt = built_by_cudnn(module) if lacks_cudnn else ""
        self.executable: Any = None
        self._config = None
        if not session.library.inventory.refusal("devices"):
            self._config = session.schemas.parse("xla.HloModuleConfigProto", module.config())
        partitions = self._config.num_partitions if self._config else 1
        self._products = VectorProducts(module.as_read, partitions)
        self.remats = self._remats(request) if "involuntary_remats" in keys else []

    def needs_executable(self, keys: Iterable[str]) -> bool:
        features = {feature_of(key, self._session.platform) for key in keys}
        return bool(features.intersection(self._usable, ("kernels", "spills")))

    def at_buffers(self, assignment: bytes) -> None:
        """Take what is needed of the module, which the backend may free."""
        session = self._session
        self._protos = self._module.serialize(), assignment
        if "flops" in self._usable:
            names = {each.name for each in self.program.unfused()}
            self._costs = cost.costs(session.compiler, self._module, names)

    def watch_ptxas(self, stack: contextlib.ExitStack) -> None:
        if self._cuda and "spills" in self._usable:
            self._ptxas = stack.enter_context(self._cuda.recording_ptxas())

    def make_room(self, keys: Iterable[str]) -> None:
        """Code generation needs the most memory, so those of `keys` that need no code are worked
        out before it. The parsed protos can be made again."""
        for key in (each for each in keys if not self.needs_executable([each])):
            self._remembered(key)
        for name in ("program", "memory"):
            vars(self).pop(name, None)
        self._work.cache_clear()
        process.trim_memory()

    def at_end(self, proto: bytes) -> None:
        process.trim_memory()
        self.executable = self._session.schemas.parse(
            self._session.platform.executable_proto, proto
        )

    @functools.cached_property
    def program(self) -> Module:
        return self._session.schemas.model(self._protos[0])

    @functools.cached_property
    def memory(self) -> BufferAssignment:
        return BufferAssignment(
            self._session.schemas.parse("xla.BufferAssignmentProto", self._protos[1])
        )

    def figures(self, keys: Iterable[str]) -> dict[str, Figure]:
        figures = {key: self._remembered(key) for key in keys}
        if self._unbuilt and figures.keys() & {"temp_bytes", "peak_bytes", "spare_bytes"}:
            self._session.worker.warn(
                "temp_bytes, peak_bytes and spare_bytes leave out the workspace of "
                f"{self._unbuilt}, which only cuDNN on a GPU can size"
            )
            figures[budget.WORKSPACE] = ranges.unknown()
        return figures

    def _remembered(self, key: str) -> Figure:
        if (key, self.max_trip_count) not in self._known:
            self._known[key, self.max_trip_count] = self._figure(key)
        return self._known[key, self.max_trip_count]

    def _figure(self, key: str) -> Figure:
        if (feature := feature_of(key, self._session.platform)) not in self._usable:
            return Range(-math.inf, math.inf, [f"This release lacks the feature '{feature}'."])
        if key in self._plain:
            return self._plain[key]
        if key in budget.GPU_KEYS:
            return self._most_used(key)
        match key:
            case "peak_bytes":
                return self.memory.peak()
            case "spare_bytes":
                size = cast(Gpu, self._session.platform).device_memory(self._session)
                if not size:
                    return Range(-math.inf, math.inf, ["The GPU has no device_memory_size."])
                return size - self.memory.on_device()
            case "involuntary_remats":
                return self.remats if isinstance(self.remats, Range) else len(self.remats)
            case "kernels":
                return ranges.unknown() if self.launches is None else len(self.launches)
        return self.total(key).figure

    @functools.cached_property
    def _plain(self) -> dict[str, int]:
        costs = [self._costs[each.name] for each in self.program.entry.instructions if self._costs]
        sums = {key: sum(max(0, getattr(e, key)) for e in costs) for key in budget.COST_KEYS}
        return module_figures(self.program) | self.memory.sizes() | sums

    def total(self, key: str) -> Total:
        bound = self.max_trip_count
        if key == estimates.KEY:
            work = totals.work_of(self.program, self._costs, self._products)
            return estimates.total(self._session, self.program, self._config, work, bound)
        if key != "total_kernels":
            return self._work(bound).get(key, Total())
        if self.launches is None or "" in self.launches:
            return Total(ranges.unknown())
        counts = collections.Counter(self.launches)
        return totals.add_up(self.program, lambda e: {key: counts[e.name]}, bound).get(key, Total())

    def _work_within(self, bound: int | None) -> dict[str, Total]:
        work = totals.work_of(self.program, self._costs, self._products)
        return totals.add_up(self.program, work, bound)

    @functools.cached_property
    def thunks(self) -> list[kernels.Launch] | None:
        found, unknown = kernels.launches(self.executable, self.program.named)
        for kind in unknown[:1]:
            self._session.worker.warn(
                f"hlo-lit does not know whether a {kind} holds a kernel, so the figures of "
                "kernels are unknown; upgrade hlo-lit"
            )
        return None if unknown else found

    @functools.cached_property
    def launches(self) -> list[str] | None:
        """The instruction of each."""
        if self.thunks is None:
            return None
        calls = self.program.unfused() if self._cuda else ()
        own = [each.name for each in calls if each.target.encode().startswith(mosaic.TARGET)]
        return [each.instruction for each in self.thunks] + own

    @functools.cached_property
    def resources(self) -> list[Resources]:
        """Of each of `thunks`."""
        return kernels.resources(self.thunks or [], self.executable.binary)

    def _most_used(self, key: str) -> Figure:
        if self.thunks is None:
            return ranges.unknown()
        built = self._cuda.mosaic.kernels() if self._cuda else []
        used = [getattr(each, key) for each in (*self.resources, *built)]
        if key == "spill_bytes":
            if any(each.has_stack for each in self.resources) and self._may_hide_spills():
                return ranges.unknown()
            used += kernels.reported_spills(self._ptxas)
        return ranges.unknown() if None in used else int(max(used, default=0))

    def _may_hide_spills(self) -> bool:
        """Only a warning from ptxas tells spills from the rest of a kernel's stack."""
        flags = ("xla_gpu_ptx_compiler_extra_flags",)
        causes = [f"--{each} is set" for each in flags if self._session.options.get(each)]
        causes += [] if self._ptxas else ["ptxas did not run"]
        for cause in causes[:1]:
            self._session.worker.warn(
                f"spill_bytes is unknown: a kernel may spill unreported, as {cause}"
            )
        return bool(causes)

    def _remats(self, request: Request) -> list[str] | Range:
        """The partitioner tells of each by a warning, and in no other way."""
        session, config = self._session, self._config
        if not config:
            return ranges.unknown()
        if config.num_partitions == 1:
            return []
        if self._module.came_scheduled() or request.start_from or partitioned.was_skipped(config):
            return ranges.unknown("The module was partitioned elsewhere.")
        if session.compile.logging.min_severity > 1:
            return ranges.unknown("--minloglevel hides XLA's word of them.")
        return list(session.worker.ask(Logged(_REMAT)))
