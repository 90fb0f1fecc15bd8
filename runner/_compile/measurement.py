"""Measures one run of the backend. Each figure is worked out when it is first asked for."""

import collections
import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, cast

from .._base import known_releases, ranges
from .._base.ranges import Figure, Range
from .._hlo import hlo_proto
from .._hlo.model import Instruction, Module
from .._input import partitioned
from .._platforms.gpu import Gpu
from .._platforms.platform import Platform
from .._process.worker import Logged
from .._request import budget
from .._request.request import Request
from ..native import process
from ..native.backends import mosaic
from ..native.backends.cuda import CudaCompiler
from ..native.xla import cost
from ..native.xla.module import HloModule
from . import estimates, kernels, precision, totals, workspaces
from .costs import Costs
from .machine_code import Resources
from .memory import BufferAssignment
from .opcodes import ONLY_COSTED
from .session import Session
from .tally import Tally
from .totals import Total
from .vector_products import VectorProducts

_REMAT = "Involuntary full rematerialization"
_SEVERAL_STACKS = "The kernel that spills may be in the scope or not."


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
        self.request = request  # For its bounds and scope, which a later request may change.
        self._known: dict[tuple[str, Request], Figure] = {}
        self._tallies: dict[Request, Tally] = {}
        features = dict.fromkeys(feature_of(key, session.platform) for key in keys)
        self._usable = [each for each in features if session.can(each)]
        self._modelled: dict[str, cost.Cost] = {}
        self._ptxas: list[bytes] = []
        self._cuda = session.compiler if isinstance(session.compiler, CudaCompiler) else None
        # XLA has no sizes for hipCUB's scratch memory.
        wants_cub = session.options.get("xla_gpu_enable_cub_radix_sort") != "false"
        self._lacks_cub = wants_cub and not self._cuda and not module.came_scheduled()
        self.executable: Any = None
        # All that the figures of kernels need of the program, packed, since objects would keep
        # its memory from the system.
        self._outer_proto, self._names = b"", ""
        self._config: Any = None
        if not session.library.inventory.refusal("devices"):
            self._config = session.schemas.parse("xla.HloModuleConfigProto", module.config())
        is_whole = self._config and not partitioned.was_skipped(self._config)
        partitions = self._config.num_partitions if is_whole else 1
        self._products = VectorProducts(module.as_read, partitions)
        self.remats = self._remats(request) if "involuntary_remats" in keys else []

    def needs_executable(self, keys: Iterable[str]) -> bool:
        features = {feature_of(key, self._session.platform) for key in keys}
        return bool(features.intersection(self._usable, ("kernels", "spills")))

    def misses_a_limit(self) -> bool:
        """Going by the figures that need no code."""
        early = (each for each in self.request.expect if not self.needs_executable([each.key]))
        return not all(each.holds(self._remembered(each.key)) for each in early)

    def at_buffers(self, assignment: bytes) -> None:
        """Take what is needed of the module, which the backend may free."""
        session = self._session
        self._protos = self._module.serialize(), assignment
        if "flops" in self._usable:
            names = {each.name for each in self.program.unfused()}
            self._modelled = cost.costs(session.compiler, self._module, names)

    def watch_ptxas(self, stack: contextlib.ExitStack) -> None:
        if self._cuda and "spills" in self._usable:
            self._ptxas = stack.enter_context(self._cuda.recording_ptxas())

    def make_room(self, keys: Collection[str]) -> None:
        """Code generation needs the most memory, so those of `keys` that need no code are worked
        out before it. The parsed protos can be made again."""
        for key in (each for each in keys if not self.needs_executable([each])):
            self._remembered(key)
        if self.needs_executable(keys):
            self._names = " ".join(self.program.named)
            self._outer_proto = hlo_proto.without_fused(self.program)
        for name in ("program", "memory", "_costs"):
            vars(self).pop(name, None)
        self._tallies.clear()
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
    def _outer(self) -> Module | None:
        return self._session.schemas.model(self._outer_proto) if self._outer_proto else None

    @functools.cached_property
    def memory(self) -> BufferAssignment:
        return BufferAssignment(
            self._session.schemas.parse("xla.BufferAssignmentProto", self._protos[1])
        )

    def figures(self, keys: Iterable[str]) -> dict[str, Figure]:
        return {key: self._remembered(key) for key in keys}

    def _remembered(self, key: str) -> Figure:
        asked = key, self.request.measuring
        if asked not in self._known:
            self._known[asked] = self._figure(key)
        return self._known[asked]

    def _if_lacking(self, key: str) -> Range | None:
        if (feature := feature_of(key, self._session.platform)) in self._usable:
            return None
        return Range(-math.inf, math.inf, [f"This release lacks the feature '{feature}'."])

    def _figure(self, key: str) -> Figure:
        if lacking := self._if_lacking(key):
            return lacking
        if not self.request.measurable([key]):
            return Range(-math.inf, math.inf, ["Only the whole program has this figure."])
        if key in budget.GPU_KEYS:
            return self._most_used(key)
        if key in budget.MODULE_KEYS:
            return self.tally.counts[key]
        match key:
            case "temp_bytes":
                return self._sizes[key] + self._workspace(workspaces.in_buffers)
            case "peak_bytes":
                return self.memory.peak() + self._workspace(workspaces.in_buffers)
            case "spare_bytes":
                if not (size := cast(Gpu, self._session.platform).device_memory(self._session)):
                    return Range(-math.inf, math.inf, ["The GPU has no device_memory_size."])
                return size - self.memory.on_device() - self._workspace(workspaces.in_all)
            case "flops" | "bytes_accessed":
                return sum(self._costs.of(each)[key] for each in self.program.entry.instructions)
            case "involuntary_remats":
                return self.remats if isinstance(self.remats, Range) else len(self.remats)
            case "host_callbacks":
                others = (e for e in self.program.instructions() if e.opcode not in ONLY_COSTED)
                return sum(self.tally.part(e.name, totals.callbacks(e)) for e in others)
            case "kernels":
                part = self._tally_of_kernels.part
                return sum(part(*each) for each in self._launches.items()) + self._hidden_kernels
        return self._sizes[key] if key in self._sizes else self.total(key).figure

    @property
    def tally(self) -> Tally:
        if (asked := self.request.measuring) not in self._tallies:
            self._tallies[asked] = Tally(self.program, asked, self._work_of)
        return self._tallies[asked]

    @property
    def _tally_of_kernels(self) -> Tally:
        """Only what is inside a fusion tells its scope."""
        request, outer = self.request, self._outer
        is_plain = not (request.scope or request.max_trip_counts)
        if outer and is_plain and self._launches.keys() <= {"", *outer.named}:
            return Tally(outer, request.measuring, self._work_of)
        return self.tally

    @functools.cached_property
    def _sizes(self) -> dict[str, int]:
        return self.memory.sizes()

    @functools.cached_property
    def _costs(self) -> Costs:
        return Costs(self.program, self._modelled)

    def _workspace(self, needed: Callable[[Module, int | None, bool], Figure]) -> Figure:
        if not isinstance(self._session.platform, Gpu):
            return 0
        return needed(self.program, self.request.max_workspace_bytes, self._lacks_cub)

    def total(self, key: str) -> Total:
        if key in (estimates.KEY, "total_kernels") and (lacking := self._if_lacking(key)):
            return Total(lacking)
        if key == estimates.KEY:
            times = estimates.times(self._session, self.program, self._config, self._work_of())
            return self.tally.add_up(times).get(key, Total())
        if key != "total_kernels":
            return self.tally.work.get(key, Total())
        counts = self._launches
        tally = self._tally_of_kernels
        launched = tally.add_up(lambda e: {key: counts[e.name]} if e.name in counts else {})
        figure, shares = launched.get(key, Total())
        if "" in counts:
            figure += ranges.unknown("XLA does not say which instruction launches some kernel.")
        return Total(figure + self._hidden_kernels, shares)

    def _work_of(self) -> Callable[[Instruction], totals.Amounts]:
        return totals.work_of(self.program, self._costs, self._products, lambda: self._rules)

    @functools.cached_property
    def _rules(self) -> precision.Rules:
        if not self._cuda:
            return precision.Rules(None if isinstance(self._session.platform, Gpu) else False)
        device = estimates.specification(self._session).gpu_device_info
        is_recent = known_releases.is_within(self._session.build.version, "0.12.2", "")
        return precision.Rules(device.cuda_compute_capability.major >= 8, is_recent)

    @functools.cached_property
    def _thunks(self) -> tuple[list[kernels.Launch], list[str]]:
        return kernels.launches(self.executable, set(self._names.split()) or self.program.named)

    @property
    def thunks(self) -> list[kernels.Launch]:
        return self._thunks[0]

    @property
    def _hidden_kernels(self) -> Figure:
        why = "hlo-lit does not know whether a {} holds a kernel; upgrade hlo-lit."
        return sum(ranges.unknown(why.format(each)) for each in self._thunks[1])

    @functools.cached_property
    def _launches(self) -> collections.Counter[str]:
        """By instruction."""
        calls = (self._outer or self.program).unfused() if self._cuda else ()
        own = [each.name for each in calls if each.target.encode().startswith(mosaic.TARGET)]
        return collections.Counter([each.instruction for each in self.thunks] + own)

    @functools.cached_property
    def resources(self) -> list[Resources]:
        """Of each of `thunks`."""
        return kernels.resources(self.thunks, self.executable.binary)

    @functools.cached_property
    def mosaic_kernels(self) -> list[tuple[str, mosaic.MosaicKernel]]:
        """Each with an instruction that launches it, or with "" if XLA names none."""
        if not (built := self._cuda.mosaic.kernels() if self._cuda else []):
            return []
        callers = kernels.callers(self.executable, self.program.named, [e.cubin for e in built])
        return [(name, each) for each, names in zip(built, callers, strict=True) for name in names]

    def _most_used(self, key: str) -> Figure:
        part, own = self._tally_of_kernels.part, zip(self.thunks, self.resources, strict=True)
        named = [(each.instruction, resources) for each, resources in own]
        used = [part(name, getattr(each, key)) for name, each in named]
        used += (part(name, getattr(each, key)) for name, each in self.mosaic_kernels)
        if key == "spill_bytes":
            # What ptxas reports is of one of the kernels that have a stack.
            stacked = [part(name, 1) for name, each in named if each.has_stack]
            share = ranges.one_of(stacked or [part("", 1)], _SEVERAL_STACKS)
            used += (share * each for each in kernels.reported_spills(self._ptxas))
            if stacked:
                used.append(share * self._unreported_spills())
        return ranges.largest(self._hidden_kernels, *used)

    def _unreported_spills(self) -> Figure:
        """Only a warning from ptxas tells spills from the rest of a kernel's stack."""
        flag = "xla_gpu_ptx_compiler_extra_flags"
        if self._session.options.get(flag):
            return ranges.unknown(f"A kernel may spill unreported, as --{flag} is set.")
        return 0 if self._ptxas else ranges.unknown("A kernel may spill, and ptxas did not run.")

    def _remats(self, request: Request) -> list[str] | Range:
        """The partitioner tells of each by a warning, and in no other way."""
        session, config = self._session, self._config
        if not config:
            return ranges.unknown("This release lacks the feature 'devices'.")
        if config.num_partitions == 1:
            return []
        if self._module.came_scheduled() or request.start_from or partitioned.was_skipped(config):
            return ranges.unknown("The module was partitioned elsewhere.")
        if session.compile.logging.min_severity > 1:
            return ranges.unknown("--minloglevel hides XLA's word of them.")
        return list(session.worker.ask(Logged(_REMAT)))
