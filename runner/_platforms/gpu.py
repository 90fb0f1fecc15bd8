"""What the GPU platforms share: named targets, and the user's own specifications."""

import functools
import json
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from .. import _builds
from .._base import cache, host, installation
from .._base.errors import SetupError, Unavailable, UsageError
from .._base.files import DATA_FOLDER, read_text
from .._base.installation import Build
from .._request import budget
from .._request.compile import Compile
from .._request.options import SPECIFICATION_FLAG
from .._request.request import Topology
from ..native.backends.gpu import GPUS_PER_HOST, GpuCompiler, order_collectives_as_on_a_device
from ..native.xla.compiler import StageHook
from .context import Context, file_with
from .platform import NOTHING_TO_LAUNCH, Platform, registered
from .variants import ON_GPUS, Variant

GPU_PROTO = "stream_executor.GpuTargetConfigProto"
_TOPOLOGY_FLAG = "xla_gpu_topology_filename"
_TOOLKIT_FIELDS = ("compile_time_toolkit_version", "runtime_version", "driver_version")
_RACK = Topology(1, 18, 4)  # NVL72. Every other GPU comes eight to a host, each host a slice.


@functools.cache
def gpu_figures() -> dict[str, dict[str, Any]]:
    """Each GPU's GpuTargetConfigProto as JSON, written by scripts/generate_gpu_targets.py.
    It has the hardware alone: the rest depends on the plugin, and `specification_of` adds it."""
    return dict(json.loads((DATA_FOLDER / "gpu_targets.json").read_bytes())["targets"])


class Software(NamedTuple):
    """The versions on a machine where JAX runs with some plugin."""

    toolkit: tuple[int, ...]  # Of CUDA or ROCm, and of the driver that comes with it.
    dnn: tuple[int, ...]


class Gpu(Platform):
    x86_only = False
    figures: tuple[str, ...] = budget.ON_GPUS
    executable_proto = "xla.gpu.GpuExecutableProto"
    variants: Sequence[Variant] = ON_GPUS
    # Before 0.10.2, every compile says this, with or without a sort.
    harmless_logs: tuple[str, ...] = (r"gpu_compiler\.cc\S* Using fallback sort",)

    def build(self, release: str | None = None) -> Build:
        wheels = _builds.named(release)
        if build := wheels.plugin(self.wheels, str(self.compiler)):
            return build
        absent = f"the {self.title} compiler is not installed"
        raise SetupError(wheels.lack_of(self.title) or f"{absent}; {self.advice()}")

    def advice(self) -> str:
        if sys.platform != "linux" or (self.x86_only and host.MACHINE != "x86_64"):
            where = "x86-64 Linux" if self.x86_only else "Linux"
            return f"it is published for {where} alone, so use a container, or pass --platform=cpu"
        name = next(iter(self.wheels))
        wheels = [f"{name}<={installation.jaxlib().version}", *self.wheels[name]]
        clone = f'run pip install ".[{self.feature}]" in your clone of hlo-lit'
        return f"{clone}, or:\n  pip install {shlex.join(wheels)}"

    @property
    def capability_field(self) -> str:
        return f"{self.compiler}_compute_capability"

    def chip_name(self, capability: Mapping[str, Any]) -> str:
        raise NotImplementedError

    def software(self, context: Context, target: str) -> Software:
        raise NotImplementedError

    def targets(self) -> dict[str, str]:
        return {
            name: f"{figures['device_description_str']}, {self.chip_name(capability)}"
            + (", by hlo-lit from published figures" if "source" in figures else "")
            for name, figures in gpu_figures().items()
            if (capability := figures["gpu_device_info"].get(self.capability_field))
        }

    def own_stage(self, stage: str, context: Context, compiler: Any) -> StageHook:
        if stage == "thunks":
            return cast(GpuCompiler, compiler).thunks(NOTHING_TO_LAUNCH)
        from ..native.xla import kernel_ir

        return kernel_ir.triton(context.library, with_layouts=stage == "ttgir")

    def place(self, context: Context, config: Any, where: str) -> None:
        """JAX always gives a device assignment and a topology, and collectives depend on both."""
        replicas, partitions = config.replica_count, config.num_partitions
        given = context.compile.devices.topology
        if replicas * partitions == 1 and not given:
            return
        order_collectives_as_on_a_device(context.library)
        assignment = config.static_device_assignment
        if not assignment.computation_devices:
            assignment.replica_count, assignment.computation_count = replicas, partitions
            for first in range(partitions):
                ordinals = range(first, replicas * partitions, partitions)
                assignment.computation_devices.add(replica_device_ids=ordinals)
        if given and given.size < gpus_needed(config):
            raise UsageError(
                f"{where}: the module needs {gpus_needed(config)} GPUs, but the topology {given} "
                f"has {given.size}; give a larger one"
            )
        if not hasattr(config.debug_options, _TOPOLOGY_FLAG):
            _answer_for_topology(context)
        elif given or not context.options.get(_TOPOLOGY_FLAG):
            setattr(config.debug_options, _TOPOLOGY_FLAG, str(_topology(context.compile, config)))

    def device_memory(self, context: Context) -> int | None:
        text = read_text(context.options.get(SPECIFICATION_FLAG), "the GPU's specification")
        return memory_in(_without_comments(text))

    def specify(self, context: Context, target: str | None) -> Any:
        """Give XLA the GPU's specification. Returns its GpuDeviceInfoProto if it is the user's."""
        if not target and (given := context.compile.value_of(SPECIFICATION_FLAG)):
            return self._described_in(context, given)
        file = specification_file(context, str(target or self.default_target))
        context.set_own_flag(SPECIFICATION_FLAG, file)
        return None

    def _described_in(self, context: Context, file: str) -> Any:
        """XLA's compilers segfault on another maker's GPU."""
        from ..native.xla.schemas import parse_text

        text, role = context.compile.specification(), f"--{SPECIFICATION_FLAG}: {file}"
        device = parse_text(context.schemas, GPU_PROTO, text, role).gpu_device_info
        if not device.HasField(self.capability_field):
            gpus = (each for each in registered if isinstance(each, Gpu))
            fixes = (f"--platform={e.name}" for e in gpus if device.HasField(e.capability_field))
            raise UsageError(
                f"{file} has no {self.capability_field}, so it does not describe an {self.maker} "
                f"GPU; pass {next(fixes, 'one that does, or see --list-targets')}"
            )
        return device


def gpu_named(device: str) -> str | None:
    """Drivers and XLA's specifications differ in how much they say after the model."""
    kinds = {name: each["device_description_str"] for name, each in gpu_figures().items()}
    alike = (
        name
        for name, kind in kinds.items()
        if kind.startswith(f"{device} ")
        # An NVL card, or a part of a GPU, is another machine.
        or re.fullmatch(rf"{re.escape(kind)}( (?!NVL|MIG).*)?", device)
    )
    return min(alike, key=lambda name: abs(len(kinds[name]) - len(device)), default=None)


def usual_topology(compile_: Compile, gpus: int) -> Topology:
    """The fewest of the machines that this GPU comes in, for so many."""
    if not re.search("GB[23]00", glance(compile_)):
        return Topology(-(-gpus // GPUS_PER_HOST), 1, GPUS_PER_HOST)
    hosts = -(-gpus // _RACK.gpus)
    racks = -(-hosts // _RACK.hosts)
    return Topology(racks, -(-hosts // racks), _RACK.gpus)


def _topology(compile_: Compile, config: Any) -> Topology:
    return compile_.devices.topology or usual_topology(compile_, gpus_needed(config))


def gpus_in_slice(context: Context, config: Any) -> int | None:
    """None if the user's own file describes the topology."""
    has_flag = hasattr(config.debug_options, _TOPOLOGY_FLAG)
    if stated := has_flag and getattr(config.debug_options, _TOPOLOGY_FLAG):
        sizes = re.fullmatch(r"\d+x(\d+)x(\d+)", stated)
        return int(sizes[1]) * int(sizes[2]) if sizes else None
    topology = _topology(context.compile, config)
    return topology.hosts * topology.gpus


def gpus_needed(config: Any) -> int:
    columns = config.static_device_assignment.computation_devices
    return 1 + int(max((max(each.replica_device_ids) for each in columns), default=0))


def _answer_for_topology(context: Context) -> None:
    from ..native.xla import topology

    def sizes_for(serialized: bytes) -> Topology:
        config = context.schemas.parse("xla.HloModuleConfigProto", serialized)
        return _topology(context.compile, config)

    if context.library.inventory.has("InferGpuTopology"):
        topology.answer(context.library, GPUS_PER_HOST, sizes_for)
    elif context.compile.devices.topology:
        raise Unavailable(f"this release cannot do that: {context.build} takes no topology")


def specification_of(context: Context, target: str) -> Any:
    """The GpuTargetConfigProto that this plugin would make on the target's machine."""
    from google.protobuf import json_format

    from ..native.backends import execution_units

    platform = next(e for e in registered if isinstance(e, Gpu) and target in e.targets())
    software, figures = platform.software(context, target), gpu_figures()[target]
    toolkit, dnn = (".".join(map(str, each)) for each in software)
    versions = dict.fromkeys(_TOOLKIT_FIELDS, toolkit) | {"dnn_version": dnn}
    figures = figures | {"gpu_device_info": figures["gpu_device_info"] | versions}
    # Older releases read both from fields at the top level, which newer ones lack.
    for field, version in zip(("runtime_version", "dnn_version_info"), software, strict=True):
        figures[field] = dict(zip(("major", "minor", "patch"), version, strict=True))
    proto = context.schemas.new(GPU_PROTO)
    json_format.ParseDict(figures, proto, ignore_unknown_fields=True)
    execution_units.fill_in(context.library, proto.gpu_device_info)
    return proto


def specification_file(context: Context, target: str) -> Path:
    def render() -> str:
        from google.protobuf import text_format

        return text_format.MessageToString(specification_of(context, target))

    question = f"target {gpu_figures()[target]} on {context.build.version}"
    return file_with(cache.remember(context.build.library, question, render).encode())


def glance(compile_: Compile) -> str:
    """The GPU as text, in which to find its maker and chip before any library is loaded."""
    if compile_.target:
        return json.dumps(gpu_figures().get(compile_.target))
    return _without_comments(compile_.specification())


def memory_in(gpu: str) -> int | None:
    """`gpu` is text as `glance` gives it."""
    found = re.search(r'\bdevice_memory_size"?\s*:\s*"?(\d+)', gpu)
    return int(found[1]) if found else None


def _without_comments(specification: str) -> str:
    return re.sub("#.*", "", specification)
