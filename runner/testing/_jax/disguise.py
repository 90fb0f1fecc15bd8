"""CPU devices that pass for a target's GPUs. Unlike stand-ins, they hold data and run."""

import contextlib
import importlib
import os
import re
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from ..._base.errors import UsageError
from ..._platforms.gpu import usual_topology
from ..._request.compile import Compile
from ..._request.request import Topology
from . import devices
from .devices import GpuMachine, StandInClient

# One process has all the devices here, so on several hosts these would be answered wrongly.
_OF_ONE_HOST = ("process_count", "process_indices", "local_device_count", "local_devices")


class Disguise:
    """It lasts as long as the process. JAX's backend still starts only when it is first needed."""

    def __init__(self, machine: GpuMachine) -> None:
        self._machine, self._jax = machine, devices.import_jax()
        self._bridge = importlib.import_module("jax._src.xla_bridge")
        self._start_backends = self._bridge.backends
        self._clients: dict[str, Any] = {}
        self._thread, self._starting = threading.local(), threading.RLock()
        self._patches = contextlib.ExitStack()
        self._patches.enter_context(devices.with_backends(machine, self._backends))
        self.twins: dict[Any, Any] = {}  # The stand-in that each CPU device passes for.
        self._patches.enter_context(devices.in_slices(self.twins))
        for name in _OF_ONE_HOST:
            self._keep_to_one_host(name)

    @property
    def is_on(self) -> bool:
        return not getattr(self._thread, "is_off", False)

    @contextlib.contextmanager
    def taken_off(self) -> Iterator[None]:
        """The same devices say that they are CPUs. Traces are forgotten, but not executables."""
        forget = importlib.import_module("jax._src.util").clear_all_caches
        self._thread.is_off = True
        forget()
        try:
            yield
        finally:
            self._thread.is_off = False
            forget()

    def _backends(self) -> dict[str, Any]:
        with self._starting:
            self._clients = self._clients or self._start()
        return self._clients if self.is_on else {"cpu": self._undisguised}

    def _start(self) -> dict[str, Any]:
        asked, target = self._cpus_asked_for(), self._machine.target
        topology = self._machine.topology or _topology_of(target, asked)
        machine, count = GpuMachine(target, topology), topology.size
        # Those beyond the GPUs are the host's, for what the program puts on the CPU itself.
        total = types.SimpleNamespace(value=count + asked)
        self._jax.config.update("jax_platforms", "cpu")
        with mock.patch.object(self._bridge, "num_cpu_devices", total):
            cpu = self._start_backends()["cpu"]
        gpus, hosts = cpu.devices()[:count], cpu.devices()[count:]
        self.twins.update(zip(gpus, devices.gpus_of(machine), strict=True))
        for name in ("platform", "device_kind"):
            self._patch(name, property(self._of_twin(getattr(self._jax.Device, name).__get__)))
        self._patch("__getattr__", self._of_twin(self._jax.Device.__getattr__))
        self._topology = topology
        self._undisguised = _CpuClient(machine, cpu, lambda: gpus)
        gpu = StandInClient(machine, cpu, lambda: gpus)
        return {"cpu": _CpuClient(machine, cpu, lambda: hosts), gpu.maker: gpu}

    def _cpus_asked_for(self) -> int:
        if (count := int(self._bridge.num_cpu_devices.value)) > 0:
            return count
        flags = os.environ.get("XLA_FLAGS", "")
        return int(["1", *re.findall(r"--xla_force_host_platform_device_count=(\d+)", flags)][-1])

    def _of_twin(self, ask: Callable[..., Any]) -> Callable[..., Any]:
        return lambda device, *rest: ask(
            self.twins.get(device, device) if self.is_on else device, *rest
        )

    def _keep_to_one_host(self, name: str) -> None:
        real = getattr(self._jax, name)

        def ask(*arguments: object, **options: object) -> Any:
            self._backends()
            if self._topology.size > self._topology.gpus:
                raise UsageError(
                    f"capture runs the hosts of {self._topology} as one process, so jax.{name} "
                    "would be wrong; capture one host, or use hlo_lit.lower under stand_in_devices"
                )
            return real(*arguments, **options)

        self._patches.enter_context(devices.everywhere(self._jax, name, ask))
        # JAX's own dispatch must see one process.
        setattr(self._bridge, name, real)

    def _patch(self, name: str, value: object) -> None:
        self._patches.enter_context(mock.patch.object(self._jax.Device, name, value))


class _CpuClient(StandInClient):
    platform = platform_version = "cpu"


def _topology_of(target: str, count: int) -> Topology:
    usual = usual_topology(Compile("gpu", target), count)
    if count <= usual.gpus:
        return Topology(1, 1, count)
    if count != usual.size:
        raise UsageError(f"{count} GPUs fill no hosts of {target}; give capture a --topology")
    return usual
