"""Turns StableHLO into the HLO module that JAX's compile would hand to the compiler."""

import re
from collections.abc import Iterator
from typing import Any

from .. import _platforms
from .._base.errors import CompileError
from .._base.section import Section
from .._hlo import stablehlo_text, syntax
from .._hlo.shapes import HOST_SPACE, bits_of, shape_of
from .._hlo.stablehlo_text import MlirFunction, Port
from .._platforms.context import Context
from ..native.status import StatusError
from ..native.xla.mlir import MlirModule
from ..native.xla.module import HloModule
from . import jax_export
from .source import MLIR_MAGIC

_MEMORY_SPACES = {"device": 0, "pinned_host": HOST_SPACE, "unpinned_host": 6}  # xla/layout.h


def load(context: Context, section: Section, platform: str) -> HloModule:
    """`platform` is the one to convert for: "transforms" takes the input's word, or else CPU."""
    platforms, data = jax_export.Exported((platform,), section.data)
    if section.format == "export":
        platforms, data = jax_export.read(data, section.file)
        platform = _choose(platform, platforms, section)
    is_text = not data.startswith(MLIR_MAGIC)
    if is_text and section.format == "stablehlo":
        syntax.refuse_deep_nesting(section)
    try:
        parsed = MlirModule(context.library, data)
        if len(platforms) > 1:
            fixed = stablehlo_text.with_platform(
                parsed.to_text(whole=True), platforms.index(platform)
            )
            parsed = MlirModule(context.library, fixed.encode())
        outline = parsed.to_text(whole=False)
        functions = stablehlo_text.functions(outline)
        entry = _entry(functions, section)
        if entry != "main":
            renamed = stablehlo_text.with_main(parsed.to_text(whole=True), entry)
            parsed = MlirModule(context.library, renamed.encode())
        options = context.schemas.new("xla.ExecutableBuildOptionsProto")
        options.debug_options.MergeFromString(context.options.serialize())
        options.use_shardy_partitioner = stablehlo_text.uses_shardy(outline)
        proto = parsed.convert(options.SerializeToString(), for_gpu=_is_gpu(platform))
    except StatusError as error:
        if is_text:
            syntax.refuse_pasting_faults(section)
        message = _explain(context, section, platform, str(error), is_text)
        raise CompileError(message) from None
    if is_text:
        proto = _without_own_lines(context, proto)
    module = HloModule.from_proto(context.library, context.options, proto, as_jax=True)
    config = context.schemas.parse("xla.HloModuleConfigProto", module.config())
    _set_devices(config, stablehlo_text.module_attributes(outline), functions[entry])
    _set_layouts(config.entry_computation_layout, functions[entry], platform, section)
    module.set_config(config.SerializeToString())
    return module


def leaves_layouts_open(config: Any) -> bool:
    """Whether the compiler is to choose the layout of some argument or result."""
    shapes = (*config.entry_computation_layout.parameters, config.entry_computation_layout.result)
    return any(not array.HasField("layout") for shape in shapes for array in _arrays(shape))


def _is_gpu(platform: str) -> bool:
    return platform in [each.name for each in _platforms.GPUS]


def _choose(wanted: str, platforms: tuple[str, ...], section: Section) -> str:
    if wanted in platforms or (wanted == "transforms" and len(platforms) == 1):
        return platforms[0] if wanted == "transforms" else wanted
    ours = " or ".join(f"--platform={each}" for each in platforms if each == "cpu" or _is_gpu(each))
    again = f"export it with platforms=['{'cpu' if wanted == 'transforms' else wanted}']"
    raise CompileError(
        f"{section.file} was exported for {' and '.join(platforms)}, and each platform is lowered "
        f"in its own way; {f'pass {ours}, or ' if ours else ''}{again}"
    )


def _entry(functions: dict[str, MlirFunction], section: Section) -> str:
    """With no @main, it is the only function, or the only public one."""
    public = [name for name, each in functions.items() if not each.is_private] or list(functions)
    if "main" not in functions and len(public) != 1:
        raise CompileError(f"{section.locate()}: there is no function @main; name the entry so")
    entry = "main" if "main" in functions else public[0]
    arguments = functions[entry].arguments
    if any(each.is_platform_index for each in arguments):
        raise CompileError(
            f"{section.locate()}: this was lowered for several platforms, which it does not name; "
            "give what Exported.serialize() returns, or lower it for one platform"
        )
    for number, argument in enumerate(arguments):
        if argument.has_unknown_sizes:
            raise CompileError(
                f"{section.locate()}: argument {number} is {argument.type}, and XLA compiles only "
                "known sizes; export with concrete shapes, or lower jax.jit(exported.call) "
                "with them"
            )
    return entry


def _set_devices(config: Any, attributes: dict[str, str], main: MlirFunction) -> None:
    config.replica_count = _count(attributes.get("mhlo.num_replicas", ""))
    config.num_partitions = _count(attributes.get("mhlo.num_partitions", ""))
    if config.num_partitions > 1:
        config.use_spmd_partitioning = True
        arguments, results = ([e.is_open for e in each] for each in (main.arguments, main.results))
        config.allow_spmd_sharding_propagation_to_parameters[:] = arguments or [False]
        config.allow_spmd_sharding_propagation_to_output[:] = results or [True]


def _count(attribute: str) -> int:
    return int(attribute) if attribute.isdecimal() else 1


def _set_layouts(layout: Any, main: MlirFunction, platform: str, section: Section) -> None:
    """As PJRT does: the default unless an attribute says otherwise, whatever the code gives."""
    several = len(main.results) > 1
    results = layout.result.tuple_shapes if several else [layout.result]
    pairs = (
        *zip(layout.parameters, main.arguments, strict=False),
        *zip(results, main.results or [Port("", {})], strict=False),
    )
    for shape, value in pairs:
        mode = value.attributes.get("mhlo.layout_mode") or "default"
        kind = value.attributes.get("mhlo.memory_kind") or "device"
        given = re.fullmatch(r"\{([\d,]*)(?::E\((\d+)\))?\}", mode)
        if kind not in _MEMORY_SPACES or not (given or mode in ("default", "auto")):
            raise CompileError(
                f"{section.locate()}: @main asks for the layout {mode} in {kind} memory, which "
                "CPUs and GPUs do not have; lower it for this platform"
            )
        for array in _arrays(shape):
            array.ClearField("layout")
            if mode == "auto" and kind == "device":
                continue
            array.layout.memory_space = _MEMORY_SPACES[kind]
            array.layout.tail_padding_alignment_in_elements = 1
            order = list(reversed(range(len(array.dimensions))))
            bits = bits_of(shape_of(array).element_type)
            if given:
                order = [int(each) for each in given[1].split(",") if each]
                array.layout.element_size_in_bits = int(given[2] or 0)
            elif bits < 8 and _is_gpu(platform):
                array.layout.element_size_in_bits = bits
            if sorted(order) != list(range(len(array.dimensions))):
                raise CompileError(
                    f"{section.locate()}: the layout {mode} in @main does not fit a value of "
                    f"{len(array.dimensions)} dimensions; name each dimension once"
                )
            array.layout.minor_to_major[:] = order


def _arrays(shape: Any) -> Iterator[Any]:
    if shape_of(shape).is_array:
        yield shape
    for each in shape.tuple_shapes:
        yield from _arrays(each)


def _without_own_lines(context: Context, serialized: bytes) -> bytes:
    """Text with no locations cites its own lines, and would compile otherwise for a new comment."""
    proto = context.schemas.parse("xla.HloModuleProto", serialized)
    for computation in proto.computations:
        for each in computation.instructions:
            if each.metadata.source_file == "-":
                for field, _ in each.metadata.ListFields():
                    if field.name.startswith("source_"):
                        each.metadata.ClearField(field.name)
    return bytes(proto.SerializeToString())


def _explain(context: Context, section: Section, platform: str, message: str, is_text: bool) -> str:
    """MLIR's first error. Its place is in the input, or in the source that the input cites."""
    first = re.search(r"(?m)^(?:(.*?):(\d+)(?::(\d+))?: )?error: (.*)", message)
    file, line, column, reason = first.groups() if first else (None, None, None, message.strip())
    if "Only dense elements attr" in reason:
        reason = "this constant's values were left out; print the module with its large constants"
    if not is_text and "Failed to parse" in message:
        return (
            f"{section.locate()}: {context.build} cannot read this bytecode ({reason}); "
            "it is cut short or from a newer release, so save it again or upgrade"
        )
    if file in ("-", "") and column and is_text:
        return syntax.point_at(section, int(line or 1), int(column), reason)
    # An operation with a location is cited by that. Without them all, MLIR cites the input.
    if is_text and (bare := stablehlo_text.without_locations(section.data)) != section.data:
        try:
            load(context, section._replace(data=bare), platform)
        except CompileError as again:
            if reason[:100] in str(again):
                return str(again)
    origin = f" (from {file}:{line})" if column else ""
    return f"{section.locate()}: {reason[:1000]}{origin}"
