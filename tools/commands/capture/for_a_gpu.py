"""Inside a program under capture --target: each jit is traced once, with JAX answering for the
target. It is lowered for the target, to be recorded, and for the CPU, to run."""

import contextlib
import importlib
import threading
from collections.abc import Callable
from typing import Any

from hlo_lit import _platforms
from hlo_lit._request.compile import Compile
from hlo_lit._request.device_options import parse_topology
from hlo_lit.testing._jax.devices import GpuMachine
from hlo_lit.testing._jax.disguise import Disguise


class _Intercepted(BaseException):
    """Ends a compile once JAX has worked out its options."""


class GpuCapture:
    def __init__(self, target: str, topology: str, record: Callable[..., None]) -> None:
        """`record` takes a function that gives the arguments of a compile."""
        self._record, self._thread = record, threading.local()
        self._platform = _platforms.of(Compile("gpu", target)).name
        self._note = f"hlo-lit: this was lowered for {target}, but the CPU cannot run it."
        self._disguise = Disguise(
            GpuMachine(target, parse_topology(topology) if topology else None)
        )
        # Or else our wrappers would be named as the place of the program's operations.
        importlib.import_module("jax.extend.source_info_util").register_exclusion(__file__)
        pxla = importlib.import_module("jax._src.interpreters.pxla")
        self._compile = pxla.MeshComputation.compile
        _wrap(pxla, "lower_sharding_computation", self._lower)
        _wrap(pxla.MeshComputation, "compile", self._compile_for_the_cpu)
        _wrap(importlib.import_module("jax._src.compiler"), "compile_or_get_cached", self._stop)
        _wrap(importlib.import_module("jaxlib._jax"), "pjit", self._jit)

    def _lower(self, lower: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        if options["lowering_platforms"] or not self._disguise.is_on:
            return lower(*args, **options)
        for_the_gpu = options | {"lowering_platforms": (self._platform,)}
        try:
            own = lower(*args, **options)
        except Exception as error:
            # If it cannot be lowered for the target either, the fault is the program's.
            with contextlib.suppress(Exception):
                if self._is_on_gpus(twin := lower(*args, **for_the_gpu)):
                    self._record(lambda: self._arguments_of(twin))
                    error.add_note(self._note)
            raise
        if self._is_on_gpus(own):
            # The program would meet this error on the target too.
            own.hlo_lit_twin = lower(*args, **for_the_gpu)
        return own

    def _is_on_gpus(self, computation: Any) -> bool:
        devices = computation._device_list
        return not devices or devices[0] in self._disguise.twins

    def _compile_for_the_cpu(self, _: Any, own: Any, /, *args: Any, **options: Any) -> Any:
        twin = getattr(own, "hlo_lit_twin", None)
        is_done = own._executable and not any((*args, *options.values()))
        if is_done or not twin:
            return self._compile(own, *args, **options)
        self._record(lambda: self._arguments_of(twin, *args, **options))
        try:
            return self._compile(own, *args, **options)
        except Exception as error:
            error.add_note(self._note)
            raise

    def _arguments_of(self, twin: Any, *args: Any, **options: Any) -> tuple[Any, ...]:
        self._thread.stops = True
        try:
            self._compile(twin, *args, **options)
        except _Intercepted as intercepted:
            backend = importlib.import_module("jax._src.xla_bridge").get_backend()
            return backend, *intercepted.args
        finally:
            self._thread.stops = False
        raise RuntimeError("this JAX compiles by a route that hlo-lit does not know")

    def _stop(self, compile_: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        if getattr(self._thread, "stops", False):
            raise _Intercepted(*args, *options.values())
        return compile_(*args, **options)

    def _jit(
        self, jit: Callable[..., Any], name: str, function: Any, call: Any, /, *rest: Any
    ) -> Any:
        core = importlib.import_module("jax._src.core")

        def call_or_trace_again(*args: Any, **options: Any) -> Any:
            """A function that chose a GPU's kernel may have another way for the CPU."""
            try:
                return call(*args, **options)
            except Exception as error:
                # Under jax.grad, the CPU's trace would reach a later module as the target's.
                can_retrace = self._disguise.is_on and core.trace_state_clean()
                if not (can_retrace and self._note in getattr(error, "__notes__", ())):
                    raise
                with self._disguise.taken_off(), contextlib.suppress(Exception):
                    return call(*args, **options)
                raise

        return jit(name, function, call_or_trace_again, *rest)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` takes the original first."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **options: wrapper(original, *args, **options))
