"""Lowers a JAX function for a target, with the options that JAX would compile it with."""

import contextlib
import hashlib
import importlib
import inspect
import io
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..._base import installation
from ..._base.errors import SetupError, UsageError
from ..._platforms.gpu import gpu_figures
from ..._request import compiler_options
from ..._request.options import is_incidental
from ..._request.request import OptionValue
from . import devices, wrappers
from .devices import GpuMachine

__tracebackhide__ = True

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_PATCHING = threading.RLock()  # JAX is changed for all threads while one lowers.


class Lowered(NamedTuple):
    jaxs: Any  # A jax.stages.Lowered. It keeps the rules of custom_partitioning alive.
    devices: Sequence[Any]  # Those of its mesh, unless that is abstract.
    options: dict[str, OptionValue]
    compatibly: Callable[[], "Lowered"]  # Without JAX's newest operations, as in an export.

    @property
    def module(self) -> Any:
        return self.jaxs.compiler_ir("stablehlo")


def devices_in(args: Sequence[object]) -> Sequence[Any]:
    """Those of the first argument's mesh, of the mesh that the test has set, or a single one."""
    jax = devices.import_jax()
    shardings: list[Any] = [getattr(each, "sharding", None) for each in jax.tree.leaves(args)]
    meshes = (getattr(each, "mesh", None) for each in shardings)
    ambient = importlib.import_module("jax._src.mesh").get_concrete_mesh()
    concrete = (e for e in (*meshes, ambient) if isinstance(e, jax.sharding.Mesh) and not e.empty)
    alone = (e.device_set for e in shardings if type(e).__name__ == "SingleDeviceSharding")
    return next((list(each.devices.flat) for each in concrete), []) or list(next(alone, ()))


def lower(
    function: Any,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    platform: str,
    machine: GpuMachine | None,
) -> Lowered:
    jax = devices.import_jax()
    importlib.import_module("jax.extend.source_info_util").register_exclusion(_PACKAGE)
    if traced := as_traced(function):
        if args or kwargs:
            raise UsageError("a traced function has its arguments already; drop these")
        if (made_for := devices.traced_for(traced)) != machine:
            raise UsageError(
                f"'{traced.fun_name}' was traced for {_named(made_for)}, and may take another path "
                f"on {_named(machine)}; give the function itself, with its arguments and kwargs="
            )
        with _on_target(platform, machine):
            return _lower(traced, platform, machine)
    if not callable(function):
        raise UsageError(f"a {type(function).__name__} cannot be lowered; give the function itself")
    with _on_target(platform, machine):
        # JAX would reuse a trace, of this function or of one that it calls, after a global changes.
        jax.clear_caches()
        return wrappers.with_trace(
            function, args, kwargs, lambda traced: _lower(as_traced(traced), platform, machine)
        )


def as_traced(function: Any) -> Any:
    """JAX's Traced, or None. Flax wraps each of JAX's stages in one of its own."""
    own = getattr(function, "traced", function) if hasattr(function, "lower") else function
    return own if isinstance(own, devices.import_jax().stages.Traced) else None


def _named(machine: GpuMachine | None) -> str:
    if not machine:
        return "the CPU"
    return f"{machine.target} as {machine.topology}" if machine.topology else machine.target


@contextlib.contextmanager
def _on_target(platform: str, machine: GpuMachine | None) -> Iterator[None]:
    sharding = devices.import_jax().sharding
    with _PATCHING, devices.answering_for(machine), _on_device(sharding, platform, machine):
        yield


def _lower(traced: Any, platform: str, machine: GpuMachine | None, **private: object) -> Lowered:
    settings = importlib.import_module("jax._src.config").trace_context
    before = settings()

    def compatibly() -> Lowered:
        mlir = importlib.import_module("jax._src.interpreters.mlir")
        with _on_target(platform, machine):
            if settings() != before:
                raise SetupError(
                    f"the {platform} plugin is too old for an operation that this JAX emits, and "
                    "JAX's mesh or settings have changed since; install the JAX of its release"
                )
            as_export = mlir.LoweringParameters(for_export=True)
            return _lower(traced, platform, machine, _private_parameters=as_export)

    try:
        lowered = traced.lower(lowering_platforms=(platform,), **private)
    except ValueError as error:
        if "require devices to be present" not in str(error):
            raise
        raise UsageError(
            "JAX cannot lower custom_partitioning, as in cuDNN attention, for an AbstractMesh; "
            "make a Mesh of hlo_lit.stand_in_devices"
        ) from None
    # These travel beside the module, and JAX has no public way to read them.
    own = lowered._lowering
    options = _options(dict(own._compiler_options_kvs))
    return Lowered(lowered, tuple(own._device_list or ()), options, compatibly)


def _options(of_jit: dict[str, Any]) -> dict[str, OptionValue]:
    """What JAX's own settings come to, and then jit's compiler_options."""
    compiler = importlib.import_module("jax._src.compiler")
    default = importlib.import_module("jaxlib.xla_client").CompileOptions().executable_build_options
    wanted = compiler.get_compile_options(1, 1).executable_build_options
    options = {
        name: value
        for name in dir(wanted.debug_options)
        if name.startswith("xla_") and not is_incidental(name)
        if (value := getattr(wanted.debug_options, name)) != getattr(default.debug_options, name)
    }
    config = devices.import_jax().config
    usual = {"optimization_level": "UNKNOWN", "memory_fitting_level": "O2"}
    options |= {name: getattr(config, f"jax_{name}") for name in usual}
    for name in compiler_options.EFFORTS:
        options[name] = getattr(config, f"jax_{name}", 0)
    options |= {name: getattr(value, "name", value) for name, value in of_jit.items()}
    options.pop("individually_defined_output_indices", None)  # It concerns only the runtime.
    idle: Mapping[str, object] = {**usual, **dict.fromkeys(compiler_options.EFFORTS, 0)}
    return dict(compiler_options.checked({k: v for k, v in options.items() if idle.get(k) != v}))


def is_jaxs_own(build: installation.Build) -> bool:
    """Whether it was built with the jaxlib that lowers in this process."""
    if not build.release:
        return not installation.mismatch(build)
    here = installation.jaxlib()
    return build.version == here.version and all(map(installation.is_as_published, (build, here)))


def bytecode(module: Any, reader: installation.Build | None) -> bytes:
    """MLIR's own bytecode holds only within a build, so others get StableHLO's. With no reader,
    it is for as many releases as can be."""
    raw = io.BytesIO()
    module.operation.write_bytecode(raw)
    if reader and reader.compiler != "rocm" and is_jaxs_own(reader):
        return raw.getvalue()
    stablehlo = importlib.import_module("jaxlib.mlir.dialects.stablehlo")
    serialize = importlib.import_module("jaxlib._jax").mlir.serialize_portable_artifact
    # The oldest version that has all of the module's operations.
    for age in ("WEEK_12", "WEEK_4", "NONE"):
        with contextlib.suppress(RuntimeError):
            requirement = getattr(stablehlo.StablehloCompatibilityRequirement, age)
            version = stablehlo.get_version_from_compatibility_requirement(requirement)
            return bytes(serialize(raw.getvalue(), version, True))
    raise SetupError(f"this function cannot be written for {reader}; see hlo-lit doctor")


def fingerprint(module: Any) -> bytes:
    """Equal for two lowerings that differ only in which line of the test asked for them."""
    text = module.operation.get_asm(enable_debug_info=True)
    places = {(each.filename, *_start(each.positions)) for each in inspect.stack(0)}

    def unless_ours(at: re.Match[str]) -> str:
        return "" if (at[1], int(at[2]), int(at[3])) in places else at[0]

    text = re.sub(r'(?m)^#loc\d* = loc\("(.*)":(\d+):(\d+).*', unless_ours, text)
    return hashlib.sha256(text.encode(errors="replace")).digest()


def _start(positions: Any) -> tuple[int | None, int | None]:
    return positions.lineno, positions.col_offset


def _on_device(
    sharding: Any, platform: str, machine: GpuMachine | None
) -> contextlib.AbstractContextManager[object]:
    """Pallas asks which GPU it is lowering for. A mesh that the test has set answers for itself."""
    mesh = sharding.get_abstract_mesh()
    if platform != "cuda" or not machine or not mesh.empty or mesh.abstract_device:
        return contextlib.nullcontext()
    figures = gpu_figures()[machine.target]
    kind, cores = figures["device_description_str"], figures["gpu_device_info"]["core_count"]
    device = sharding.AbstractDevice(kind, cores, "gpu")
    context: contextlib.AbstractContextManager[object] = sharding.use_abstract_mesh(
        sharding.AbstractMesh((), (), abstract_device=device)
    )
    return context
