"""A JAX function as a module, with all that JAX would pass to the compiler beside it."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ... import _platforms
from ..._api import IN_JAX, SINKS, Compiler, LoweredProgram
from ..._base.errors import CompileError, UsageError, failure_of
from ..._base.section import Section
from ..._client import Client
from ..._request import debug_flags
from ..._request.compile import Compile
from ..._request.device_options import parse_topology
from ..._request.options import SPECIFICATION_FLAG, name_of
from ..._request.settings import Settings
from ..._resolve import Input, resolve
from . import devices, lowering, partitioning
from .lowering import Lowered

T = TypeVar("T")

__tracebackhide__ = True

# Metadata holds the names of the test and its file, which a CHECK line could match.
NO_METADATA = "--xla_dump_disable_metadata"


class JaxModule(LoweredProgram):
    """What `lower` gives. It knows its target and devices, so any `Compiler()` compiles it."""

    def __init__(self, lowered: Lowered, options: Mapping[str, Any], is_any_gpu: bool) -> None:
        self.lowered, self._options, self._is_any_gpu = lowered, options, is_any_gpu

    def __str__(self) -> str:
        return str(self.lowered.module)

    def __repr__(self) -> str:
        return f"<JaxModule for {self._options['target']}>"

    def client(self, given: Settings, environment: Mapping[str, str], **request: object) -> Client:
        return _AnsweringClient(self, self.resolved(given, environment).replace(**request))

    def resolved(self, given: Settings, environment: Mapping[str, str] = os.environ) -> Compile:
        """Its compile, less the module's bytes, which take time to write. See `written`."""
        own, flags = self._options, {*map(name_of, given.flags)}
        self._refuse_another_machine(given.options)
        inherited = map(name_of, debug_flags.inherited(environment))
        if self._is_any_gpu and SPECIFICATION_FLAG in (*flags, *inherited):
            raise UsageError(
                f"a function is lowered for a named GPU, and {SPECIFICATION_FLAG} gives none; "
                "drop that flag, and pass target="
            )
        fields = {name: value for name, value in self.lowered.options.items() if name not in flags}
        fields |= given.options.get("compiler_options", ())
        options = {**own, **given.options, "platform": own["platform"]}
        options["compiler_options"] = tuple(fields.items())
        words = [NO_METADATA, *given.flags]
        if options["target"] == "host" and (count := devices.import_jax().device_count("cpu")) > 1:
            words.insert(0, f"--xla_force_host_platform_device_count={count}")
        input_ = Input((Section("<module>", "stablehlo", b""),), lowered_for=own["platform"])
        compile_ = resolve(input_, Settings(options, words), environment=environment)
        return compile_.replace(partitions_custom_calls=True)

    def compiled(self, compile_: Compile, attempt: Callable[[Lowered], T]) -> T:
        """A plugin that trails jaxlib may not know an operation that JAX has begun to emit."""
        try:
            return attempt(self.lowered)
        except CompileError as error:
            build = _platforms.of(compile_).build(compile_.release)
            if failure_of(error).phase != "reading" or lowering.is_jaxs_own(build):
                raise
        with IN_JAX:
            lowered = self.lowered.compatibly()
        result = attempt(lowered)
        SINKS.warn(
            f"{build} is too old for an operation that this JAX emits, so the function was "
            "lowered as for an export; install the JAX of that release to see its own compile"
        )
        return result

    def _refuse_another_machine(self, given: Mapping[str, Any]) -> None:
        """JAX traces and lowers by what it sees of a GPU. To it, all CPUs are the same."""
        own = self._options
        platform = _platforms.named(own["platform"])
        fits: dict[str, Callable[[Any], object]] = {
            "platform": lambda name: (
                _platforms.named(name) is platform or (name == "gpu" and platform.maker)
            ),
            "target": lambda name: (
                name == own["target"] or (not platform.maker and _platforms.owner(name) is platform)
            ),
            "topology": lambda sizes: sizes == own.get("topology"),
        }
        for name in (each for each in fits if each in given and not fits[each](given[each])):
            raise UsageError(
                f"the function was lowered for {own['target']}, and the Compiler has "
                f"{name}='{given[name]}'; pass that to lower too, or leave it out here"
            )


class _AnsweringClient(Client):
    """Applies the rules of custom_partitioning, which live in this process."""

    def __init__(self, module: JaxModule, compile_: Compile) -> None:
        super().__init__(compile_, SINKS)
        self._module = module

    def run(self, job: Callable[..., T], *arguments: object) -> T:
        def attempt(lowered: Lowered) -> T:
            client = Client(written(self.compile, lowered), SINKS)
            result: T = partitioning.answered(client.converse(job, *arguments))
            return result

        return self._module.compiled(self.compile, attempt)


def written(compile_: Compile, lowered: Lowered) -> Compile:
    """With the module's bytes."""
    bytecode = lowering.bytecode(lowered.module, _platforms.of(compile_).build(compile_.release))
    return compile_.replace(sections=(Section("<module>", "stablehlo", bytecode),))


def lower(
    function: Any,
    *args: object,
    platform: str | None = None,
    target: str | None = None,
    topology: str | None = None,
    kwargs: Mapping[str, object] | None = None,
) -> JaxModule:
    """`function(*args, **kwargs)` as JAX would lower it on the target, for `Compiler` to take.

    The arguments are arrays or jax.ShapeDtypeStruct. What the call leaves open comes from its
    mesh's devices, or from the block of `stand_in_devices` that it is in.
    """
    return lower_if(lambda _: None, function, args, kwargs, platform, target, topology)


def lower_if(
    require: Callable[[_platforms.Platform], None],
    function: Any,
    args: Sequence[object],
    kwargs: Mapping[str, object] | None,
    platform: str | None,
    target: str | None,
    topology: str | None,
) -> JaxModule:
    """`require` is shown each platform before JAX is, and may raise."""
    sizes = None if topology is None else parse_topology(topology)

    def choose(told: str | None) -> tuple[str, str]:
        named = target or _if_fits(told, platform)
        owner = _platforms.named(Compiler(platform, named).platform)
        if not owner.compiler:
            raise UsageError("a function is lowered for a platform; pass platform='cpu' or 'gpu'")
        require(owner)
        return owner.name, str(named or owner.default_target).lower()

    def lower_for(told: tuple[str | None, Any]) -> tuple[str, str, Lowered]:
        name, chosen = choose(told[0])
        machine = devices.GpuMachine(chosen, sizes or told[1]) if name != "cpu" else None
        return name, chosen, lowering.lower(function, args, kwargs or {}, name, machine)

    if "jax" not in sys.modules:
        # A skip comes before a complaint that JAX is missing.
        choose(None)
    if not isinstance(kwargs, Mapping | None):
        raise UsageError(f"kwargs is a {type(kwargs).__name__}; give a dict of keyword arguments")
    told = devices.machine_of(lowering.devices_in([*args, *(kwargs or {}).values()]))
    if traced := lowering.as_traced(function):
        told = devices.traced_for(traced) or told
    told = devices.active[-1] if devices.active and not told[0] else told
    name, chosen, lowered = lower_for(told)
    # The function's own shardings may be the first to name the devices.
    found = devices.machine_of(lowered.devices)
    if not target and _if_fits(found[0], platform) not in (None, chosen):
        name, chosen, lowered = lower_for(found)

    options: dict[str, Any] = {"platform": name, "target": chosen}
    if name != "cpu" or sizes:
        options |= {"jaxlib-defaults": True, "topology": sizes or found[1] or told[1]}
        if found[1] and not sizes:
            options["device_assignment"] = (tuple(each.id for each in lowered.devices),)
    return JaxModule(lowered, options, name != "cpu" and not (target or found[0] or told[0]))


def _if_fits(target: str | None, platform: str | None) -> str | None:
    owner = _platforms.owner(target)
    return target if owner and (platform or "gpu").lower() in ("gpu", owner.name) else None
