"""Stand-in GPUs, and a JAX that answers for them when it is asked about its backend."""

import contextlib
import functools
import importlib
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

from ... import _platforms
from ..._base.errors import SetupError, UsageError
from ..._client import Client
from ..._compile import jobs
from ..._platforms.gpu import Software, gpu_named, usual_topology
from ..._request.compile import Compile
from ..._request.device_options import parse_topology
from ..._request.request import Topology
from ..._request.settings import Settings
from ..._resolve import Input, resolve
from ...native.backends import memory_kinds
from ...native.xla.loading import prepare_for_jax

# The cuSOLVER of CUDA 12.9 and of 13.0, as JAX numbers it.
_CUSOLVER = {12: 11705, 13: 12003}


class GpuMachine(NamedTuple):
    target: str
    topology: Topology | None = None


active: list[GpuMachine] = []  # Those of the blocks of `stand_in_devices` that we are in.


def import_jax() -> Any:
    try:
        return importlib.import_module("jax")
    except ImportError as error:
        raise SetupError(f"the hlo fixture needs JAX ({error}); run: pip install jax") from None


@contextlib.contextmanager
def stand_in_devices(target: str, topology: str | None = None) -> Iterator[list[Any]]:
    """JAX devices for GPUs that are not there, such as `stand_in_devices("h100_sxm", "2x1x8")`.

    In the block, jax.devices() and jax.make_mesh give them too, and arrays are still made on the
    CPU. The devices stay valid after it. They serve for shardings, and hold no data.
    """
    if not _platforms.of(resolve(Input(), Settings({"target": target.lower()}))).maker:
        raise UsageError(f"{target} is no GPU; for several CPU devices, set jax_num_cpu_devices")
    machine = GpuMachine(target.lower(), None if topology is None else parse_topology(topology))
    active.append(machine)
    try:
        with answering_for(machine), _in_slices(_devices(machine)):
            yield list(_devices(machine))
    except (AttributeError, RuntimeError, ValueError) as error:
        if re.search("Executable' object has no|UNIMPLEMENTED", str(error)):
            error.add_note(
                "Stand-in devices hold no data and run nothing; make the arguments with "
                "jax.eval_shape or jax.ShapeDtypeStruct."
            )
        raise
    finally:
        active.pop()


def machine_of(devices: Sequence[Any]) -> tuple[str | None, Topology | None]:
    """The target and the topology that these JAX devices tell of."""
    if not devices or devices[0].platform == "cpu":
        return None, None
    everyone = devices[0].client.devices()
    # A stand-in's coordinates are its slice, its host in that and its place in the host.
    places = [each.coords for each in everyone if len(getattr(each, "coords", ())) == 3]
    topology = Topology(*(1 + max(axis) for axis in zip(*places, strict=True))) if places else None
    return gpu_named(devices[0].device_kind), topology


@contextlib.contextmanager
def answering_for(machine: GpuMachine | None) -> Iterator[None]:
    """JAX's default backend is this machine's, or for None the CPU's. Nothing runs on the first."""
    jax, bridge = import_jax(), importlib.import_module("jax._src.xla_bridge")
    real = getattr(bridge.get_backend, "real", bridge.get_backend)
    cpu = real("cpu")
    backend = _StandInClient(machine, cpu) if machine else cpu

    def get_backend(platform: Any = None) -> Any:
        is_ours = platform is None or (machine and platform in ("gpu", backend.maker))
        return backend if is_ours else real(platform)

    vars(get_backend).update(real=real, cache_clear=real.cache_clear)
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.default_device(cpu.local_devices()[0]))
        stack.enter_context(mock.patch.object(bridge, "get_backend", get_backend))
        stack.enter_context(_marking_traces(machine))
        if machine:
            is_nvidia = _platforms.owner(machine.target) is _platforms.CUDA
            stack.enter_context(_with_versions(_Versions(machine.target) if is_nvidia else None))
            for name, replacement in _capabilities(machine).items():
                stack.enter_context(mock.patch(name, replacement))
        yield


def traced_for(traced: Any) -> GpuMachine | None:
    """The machine that JAX answered for when it made this trace, or None for the CPU."""
    return getattr(traced, "_hlo_lit_machine", None)


def _marking_traces(machine: GpuMachine | None) -> contextlib.AbstractContextManager[object]:
    stage = import_jax().stages.Traced
    real = stage.__init__

    def marked(traced: Any, *arguments: Any, **options: Any) -> None:
        real(traced, *arguments, **options)
        traced._hlo_lit_machine = machine

    return mock.patch.object(stage, "__init__", marked)


def _capabilities(machine: GpuMachine) -> dict[str, object]:
    """What JAX asks of things other than the backend."""
    return {
        # Mosaic GPU takes its architecture from this device, and is otherwise built for Hopper.
        "jax.extend.backend.get_default_device": lambda: _devices(machine)[0],
        "jax._src.interpreters.mlir.ModuleContext.get_backend": _backend_of_a_lowering,
    }


class _Versions(NamedTuple):
    """Answers as JAX's cuda_versions, from what the compiler is told of the same target."""

    target: str

    def cudnn_get_version(self) -> int:
        major, minor, patch = _software(self.target).dnn
        return major * 10000 + minor * 100 + patch

    def cuda_runtime_get_version(self) -> int:
        major, minor, _ = _software(self.target).toolkit
        return major * 1000 + minor * 10

    def cusolver_get_version(self) -> int:
        return _CUSOLVER[min(_software(self.target).toolkit[0], max(_CUSOLVER))]


@contextlib.contextmanager
def _with_versions(versions: _Versions | None) -> Iterator[None]:
    """Each of JAX's modules has its own name for cuda_versions, also those imported meanwhile."""

    def share(value: object) -> None:
        for name, module in list(sys.modules.items()):
            if name.startswith("jax.") and "cuda_versions" in getattr(module, "__dict__", ()):
                vars(module)["cuda_versions"] = value

    before = importlib.import_module("jax._src.lib").cuda_versions
    share(versions)
    try:
        yield
    finally:
        share(before)


def _backend_of_a_lowering(context: Any, optional: bool = False) -> Any:
    """A callback demands the target's, but does not use it."""
    return None if optional else context.backend


@contextlib.contextmanager
def _in_slices(devices: Sequence[Any]) -> Iterator[None]:
    """XLA puts all stand-ins in slice 0. jax.make_mesh, which refuses several, still sees that."""
    jax, make_mesh = import_jax(), import_jax().make_mesh
    slices = {each: each.coords[0] for each in devices}

    def slice_index(device: Any) -> Any:
        return slices[device] if device in slices else device.__getattr__("slice_index")

    def in_one_slice(*arguments: Any, **options: Any) -> Any:
        with mock.patch.object(jax.Device, "slice_index", 0):
            return make_mesh(*arguments, **options)

    with (
        mock.patch.object(jax.Device, "slice_index", property(slice_index), create=True),
        mock.patch.object(jax, "make_mesh", in_one_slice),
    ):
        yield


class _StandInClient:
    """Answers as a GPU's client would. Its devices are made only if they are asked for."""

    platform = "gpu"

    def __init__(self, machine: GpuMachine, cpu: Any) -> None:
        self._machine, self._cpu = machine, cpu
        self.maker = _platforms.of(Compile("gpu", machine.target)).name
        self.platform_version = f"PJRT C API\n{self.maker} stand-in"

    def devices(self) -> list[Any]:
        return list(_devices(self._machine))

    def local_devices(self) -> list[Any]:
        return [each for each in self.devices() if each.process_index == 0]

    def device_count(self) -> int:
        return len(self.devices())

    def local_device_count(self) -> int:
        return len(self.local_devices())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cpu, name)


@functools.cache
def _devices(machine: GpuMachine) -> Sequence[Any]:
    platform = _platforms.owner(machine.target)
    assert platform
    plugin, specification = _plugin(platform), _specification(machine.target)
    sizes = str(machine.topology or usual_topology(Compile("gpu", machine.target), 1))
    with memory_kinds.described(platform.build()):
        topology = _xla_client().make_c_api_device_topology(
            plugin, "", target_config=specification, topology=sizes
        )
        return tuple(topology._make_compile_only_devices())


@functools.cache
def _specification(target: str) -> str:
    return Client(Compile("gpu", target)).run(jobs.specification)


@functools.cache
def _software(target: str) -> Software:
    return Client(Compile("gpu", target)).run(jobs.software)


@functools.cache
def _plugin(platform: _platforms.Platform) -> Any:
    """Under a name of our own: with no driver, JAX may have declined to register it."""
    build = platform.build()
    prepare_for_jax(build)
    name = f"hlo_lit_{platform.name}"
    return _xla_client().load_pjrt_plugin_dynamically(name, str(build.library))


def _xla_client() -> Any:
    return importlib.import_module("jaxlib.xla_client")
