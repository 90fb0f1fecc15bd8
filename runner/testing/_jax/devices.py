"""Stand-in GPUs, and a JAX that answers for them when it is asked about its backend."""

import contextlib
import functools
import importlib
import re
import sys
import types
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from unittest import mock

from ... import _builds, _platforms
from ..._base.errors import SetupError, UsageError
from ..._base.installation import Build
from ..._client import Client
from ..._compile import jobs
from ..._platforms.gpu import gpu_named, usual_topology
from ..._request.compile import Compile
from ..._request.device_options import parse_topology
from ..._request.request import Topology
from ..._request.settings import Settings
from ..._resolve import Input, resolve
from ...native.backends import memory_kinds
from ...native.xla.loading import prepare_for_jax
from . import libraries

_NAMES_OF = vars(types.ModuleType)["__dict__"].__get__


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
        with answering_for(machine), in_slices({*gpus_of(machine)}):
            yield list(gpus_of(machine))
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
    jax = import_jax()
    cpu = importlib.import_module("jax._src.xla_bridge").get_backend("cpu")
    clients = {"cpu": cpu}
    if machine:
        gpu = StandInClient(machine, cpu, lambda: gpus_of(machine))
        clients[gpu.maker] = gpu
    # JAX keeps its answers, and the traces that went by them.
    jax.clear_caches()
    try:
        with (
            jax.default_device(cpu.local_devices()[0]),
            with_backends(machine, lambda: clients),
            _marking_traces(machine),
        ):
            yield
    finally:
        jax.clear_caches()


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


@contextlib.contextmanager
def with_backends(
    machine: GpuMachine | None, clients: Callable[[], Mapping[str, Any]]
) -> Iterator[None]:
    """JAX has these clients, of which the last is its default. Its caches are the caller's job."""
    bridge = importlib.import_module("jax._src.xla_bridge")
    find = bridge._get_backend_uncached

    def backend(platform: Any = None) -> Any:
        return find(platform or [*clients()][-1])

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(bridge, "_get_backend_uncached", backend))
        stack.enter_context(everywhere(bridge, "backends", clients))
        if machine:
            stack.enter_context(_with_libraries(machine))
            # Mosaic GPU takes its architecture from this device, and is otherwise built for Hopper.
            stack.enter_context(_with_default_device(lambda: backend().local_devices()[0]))
            lowering = "jax._src.interpreters.mlir.ModuleContext.get_backend"
            stack.enter_context(mock.patch(lowering, _backend_of_a_lowering))
        yield


@contextlib.contextmanager
def everywhere(home: Any, name: str, value: object, *aliases: str) -> Iterator[None]:
    """Replace a name of JAX's in each module that has imported it, or does so meanwhile."""

    def swap(old: object, new: object) -> None:
        for module in list(sys.modules.values()):
            # Asked in the usual way, a lazy module would load.
            names = _NAMES_OF(module) if issubclass(type(module), types.ModuleType) else {}
            for each in (name, *aliases):
                if each in names and names[each] is old:
                    names[each] = new

    before = getattr(home, name, None)
    swap(before, value)
    try:
        yield
    finally:
        swap(value, before)


@contextlib.contextmanager
def _with_default_device(device: Callable[[], Any]) -> Iterator[None]:
    """JAX's dispatch keeps the real function, by which it puts arrays on the CPU."""
    pxla = importlib.import_module("jax._src.interpreters.pxla")
    public, real = importlib.import_module("jax.extend.backend"), pxla.get_default_device
    with contextlib.ExitStack() as stack:
        stack.enter_context(everywhere(public, "get_default_device", device))
        vars(pxla)["get_default_device"] = real
        with contextlib.suppress(ImportError):
            asker = importlib.import_module("jax._src.gpu_info")
            answers = types.SimpleNamespace(get_default_device=device)
            stack.enter_context(mock.patch.object(asker, "pxla", answers))
        yield


@contextlib.contextmanager
def _with_libraries(machine: GpuMachine) -> Iterator[None]:
    """What JAX asks of the modules in jax-cuda13-plugin, which may be absent or need a driver."""
    lib = importlib.import_module("jax._src.lib")
    is_nvidia = _platforms.owner(machine.target) is _platforms.CUDA
    with contextlib.ExitStack() as stack:
        versions = libraries.CudaVersions(machine.target) if is_nvidia else None
        stack.enter_context(everywhere(lib, "cuda_versions", versions))
        if is_nvidia:
            with contextlib.suppress(ImportError):
                importlib.import_module("jax._src.lib.mosaic_gpu")
            if "mosaic_gpu" not in vars(lib):
                stack.enter_context(mock.patch.object(lib, "mosaic_gpu", None, create=True))
            bindings = libraries.mosaic_bindings(machine.target, lib.mosaic_gpu)
            aliases = ("mgpu_lib", "mosaic_gpu_lib")
            stack.enter_context(everywhere(lib, "mosaic_gpu", bindings, *aliases))
        yield


def _backend_of_a_lowering(context: Any, optional: bool = False) -> Any:
    """A callback demands the target's, but does not use it."""
    return None if optional else context.backend


@contextlib.contextmanager
def in_slices(devices: Container[Any]) -> Iterator[None]:
    """XLA puts all stand-ins in slice 0. jax.make_mesh, which refuses several, still sees that."""
    jax, make_mesh = import_jax(), import_jax().make_mesh

    def slice_index(device: Any) -> Any:
        return device.coords[0] if device in devices else device.__getattr__("slice_index")

    def in_one_slice(*arguments: Any, **options: Any) -> Any:
        with mock.patch.object(jax.Device, "slice_index", 0):
            return make_mesh(*arguments, **options)

    with (
        mock.patch.object(jax.Device, "slice_index", property(slice_index), create=True),
        everywhere(jax, "make_mesh", in_one_slice),
    ):
        yield


class StandInClient:
    """Answers as a GPU's client would. Its devices are made only if they are asked for."""

    platform = "gpu"

    def __init__(self, machine: GpuMachine, cpu: Any, devices: Callable[[], Sequence[Any]]) -> None:
        self._target, self._cpu, self._devices = machine.target, cpu, devices
        self.maker = _platforms.of(Compile("gpu", machine.target)).name

    @property
    def platform_version(self) -> str:
        return f"PJRT C API\n{self.maker} {libraries.toolkit_version(self._target)}"

    def devices(self) -> list[Any]:
        return list(self._devices())

    def local_devices(self) -> list[Any]:
        return [each for each in self.devices() if each.process_index == 0]

    def device_count(self) -> int:
        return len(self.devices())

    def local_device_count(self) -> int:
        return len(self.local_devices())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cpu, name)


@functools.cache
def gpus_of(machine: GpuMachine) -> Sequence[Any]:
    platform = _platforms.owner(machine.target)
    assert platform
    plugin, specification = _plugin(platform), _specification(machine.target)
    sizes = str(machine.topology or usual_topology(Compile("gpu", machine.target), 1))
    with memory_kinds.described(_for_jax(platform)):
        topology = _xla_client().make_c_api_device_topology(
            plugin, "", target_config=specification, topology=sizes
        )
        return tuple(topology._make_compile_only_devices())


@functools.cache
def _specification(target: str) -> str:
    return Client(Compile("gpu", target)).run(jobs.specification)


@functools.cache
def _plugin(platform: _platforms.Platform) -> Any:
    """Under a name of our own: with no driver, JAX may have declined to register it."""
    build = _for_jax(platform)
    prepare_for_jax(build)
    name = f"hlo_lit_{platform.name}"
    return _xla_client().load_pjrt_plugin_dynamically(name, str(build.library))


def _for_jax(platform: _platforms.Platform) -> Build:
    """JAX needs a plugin only to describe devices, and the installed one is sure to suit it."""
    try:
        return platform.build(_builds.INSTALLED)
    except SetupError:
        return platform.build()


def _xla_client() -> Any:
    return importlib.import_module("jaxlib.xla_client")
