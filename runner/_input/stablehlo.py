"""Turns StableHLO into the HLO module that JAX's compile would hand to the compiler."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import _platforms
from .._base.errors import CompileError
from .._base.section import Section
from .._platforms.context import Context
from ..native.status import StatusError
from ..native.xla.messages import element_type
from ..native.xla.mlir import MlirModule
from ..native.xla.module import HloModule
from . import jax_export, syntax
from .source import MLIR_MAGIC

_PLATFORM_INDEX = 'jax.global_constant = "_platform_index"'
_MEMORY_SPACES = {"device": 0, "pinned_host": 5, "unpinned_host": 6}  # xla/layout.h
_FUNCTION = re.compile(r'(?m)^( +func\.func (?:\w+ )?@("(?:\\.|[^"\\])*"|[^(]+))(\(.*)$')
_LOCATION = re.compile(rb'(?m)^#loc\w* = .*| loc\((?:"(?:\\.|[^"\\])*"|[^"()]|\([^()]*\))*+\)')
_PUNCTUATION = re.compile(r'"(?:\\.|[^"\\])*"|->|[(\[{<,>}\])]')


class _Signature(NamedTuple):
    """The text of each of a function's arguments and results, with its attributes."""

    arguments: list[str]
    results: list[str]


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
            fixed = _fix_platform(parsed.to_text(whole=True), platforms.index(platform))
            parsed = MlirModule(context.library, fixed.encode())
        outline = parsed.to_text(whole=False)
        if entry := _other_entry(outline):
            renamed = re.sub(
                rf"(?<= @){re.escape(entry)}(?=\()", "main", parsed.to_text(whole=True)
            )
            parsed = MlirModule(context.library, renamed.encode())
            outline = parsed.to_text(whole=False)
        signature = _main(outline, section)
        options = context.schemas.new("xla.ExecutableBuildOptionsProto")
        options.debug_options.MergeFromString(context.options.serialize())
        options.use_shardy_partitioner = bool(re.search(r"[ #]sdy\.\w", outline))
        proto = parsed.convert(options.SerializeToString(), for_gpu=_is_gpu(platform))
    except StatusError as error:
        if is_text:
            syntax.refuse_pasting_faults(section)
        message = _explain(context, section, platform, str(error), is_text)
        raise CompileError(message) from None
    if is_text:
        proto = _without_own_lines(context, proto)
    module = HloModule.from_proto(context.library, context.options, proto)
    config = context.schemas.parse("xla.HloModuleConfigProto", module.config())
    _set_devices(config, outline, signature)
    _set_layouts(config.entry_computation_layout, signature, platform, section)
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


def _fix_platform(text: str, index: int) -> str:
    """Make a constant of the argument by which an export for several platforms picks its code."""

    def fix(function: re.Match[str]) -> str:
        head, name, rest = function.groups()
        arguments, tail = _items(rest)
        if not arguments or _PLATFORM_INDEX not in arguments[0]:
            return function[0]
        value, type_ = arguments[0].replace(":", "", 1).split()[:2]
        unused = [] if name == "main" else [f"%platform: {type_}"]
        constant = f"{value} = stablehlo.constant dense<{index}> : {type_} loc(unknown)"
        return f"{head}({', '.join([*unused, *arguments[1:]])}){tail}\n{constant}"

    return _FUNCTION.sub(fix, text)


def _other_entry(outline: str) -> str | None:
    """With no @main: the only function, or the only public one."""
    is_private = {found[2]: " private " in found[1] for found in _FUNCTION.finditer(outline)}
    public = [name for name in is_private if not is_private[name]] or list(is_private)
    return public[0] if len(public) == 1 and "main" not in is_private else None


def _main(outline: str, section: Section) -> _Signature:
    functions = {found[2]: found[3] for found in _FUNCTION.finditer(outline)}
    if "main" not in functions:
        raise CompileError(f"{section.locate()}: there is no function @main; name the entry so")
    arguments, tail = _items(functions["main"])
    if any(_PLATFORM_INDEX in each for each in arguments):
        raise CompileError(
            f"{section.locate()}: this was lowered for several platforms, which it does not name; "
            "give what Exported.serialize() returns, or lower it for one platform"
        )
    for number, argument in enumerate(arguments):
        if found := re.match(r"\S+ (tensor<[\dx]*[?*][^,>]*>)", argument):
            raise CompileError(
                f"{section.locate()}: argument {number} is {found[1]}, and XLA compiles only known "
                "sizes; export with concrete shapes, or lower jax.jit(exported.call) with them"
            )
    # One result is printed bare if it has no attributes.
    results = _items(tail.removeprefix(" -> "))[0] if tail.startswith(" -> (") else []
    return _Signature(arguments, results)


def _items(text: str) -> tuple[list[str], str]:
    """The items of the bracketed list that `text` starts with, and what follows the list."""
    items, start, depth = [], 1, 0
    for found in _PUNCTUATION.finditer(text):
        mark = found[0]
        depth += (mark in ("(", "[", "{", "<")) - (mark in (")", "]", "}", ">"))
        if depth == 0 or (depth == 1 and mark == ","):
            items.append(text[start : found.start()].strip())
            start = found.end()
            if depth == 0:
                break
    return list(filter(None, items)), text[start:]


def _attribute(text: str, name: str) -> str | None:
    found = re.search(rf'[{{ ]{re.escape(name)} = (?:"([^"]*)"|(\d+))', text)
    return found and (found[1] or found[2])


def _set_devices(config: Any, outline: str, signature: _Signature) -> None:
    header = next(iter(re.findall(r"(?m)^module .*", outline)), "")
    config.replica_count = int(_attribute(header, "mhlo.num_replicas") or 1)
    config.num_partitions = int(_attribute(header, "mhlo.num_partitions") or 1)
    if config.num_partitions > 1:
        config.use_spmd_partitioning = True
        arguments, results = (list(map(_is_open, each)) for each in signature)
        config.allow_spmd_sharding_propagation_to_parameters[:] = arguments or [False]
        config.allow_spmd_sharding_propagation_to_output[:] = results or [True]


def _is_open(value: str) -> bool:
    """Whether JAX would let the partitioner choose how this argument or result is sharded."""
    sharded = re.search(r"(sdy|mhlo)\.sharding = ", value)
    return "!stablehlo.token" not in value and (not sharded or "?}" in value)


def _set_layouts(layout: Any, signature: _Signature, platform: str, section: Section) -> None:
    """As PJRT does: the default unless an attribute says otherwise, whatever the code gives."""
    several = len(signature.results) > 1
    results = layout.result.tuple_shapes if several else [layout.result]
    pairs = (
        *zip(layout.parameters, signature.arguments, strict=False),
        *zip(results, signature.results or [""], strict=False),
    )
    for shape, value in pairs:
        mode = _attribute(value, "mhlo.layout_mode") or "default"
        kind = _attribute(value, "mhlo.memory_kind") or "device"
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
            bits = re.fullmatch(r"[su]([124])|f([46])e\w+", element_type(array))
            if given:
                order = [int(each) for each in given[1].split(",") if each]
                array.layout.element_size_in_bits = int(given[2] or 0)
            elif bits and _is_gpu(platform):
                array.layout.element_size_in_bits = int(bits[1] or bits[2])
            if sorted(order) != list(range(len(array.dimensions))):
                raise CompileError(
                    f"{section.locate()}: the layout {mode} in @main does not fit a value of "
                    f"{len(array.dimensions)} dimensions; name each dimension once"
                )
            array.layout.minor_to_major[:] = order


def _arrays(shape: Any) -> Iterator[Any]:
    if element_type(shape) not in ("tuple", "token"):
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
    if is_text and _LOCATION.search(section.data):
        bare = _LOCATION.sub(lambda found: b" " * len(found[0]), section.data)
        try:
            load(context, section._replace(data=bare), platform)
        except CompileError as again:
            if reason[:100] in str(again):
                return str(again)
    origin = f" (from {file}:{line})" if column else ""
    return f"{section.locate()}: {reason[:1000]}{origin}"
