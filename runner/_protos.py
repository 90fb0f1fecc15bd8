"""XLA's protocol buffers in Python, with the schemas of the installed compiler."""

import functools
from typing import Any

from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    json_format,
    message,
    message_factory,
    text_format,
)

from ._errors import CompileError, UsageError
from ._source import Section
from .native import messages
from .native.library import Library

_FILES = {
    "xla.BufferAssignmentProto": "xla/service/hlo.proto",
    "xla.DebugOptions": "xla/xla.proto",
    "xla.CompileOptionsProto": "xla/pjrt/proto/compile_options.proto",
    "xla.ExecutableBuildOptionsProto": "xla/pjrt/proto/compile_options.proto",
    "xla.HloModuleConfigProto": "xla/xla.proto",
    "xla.cpu.CompilationResultProto": "xla/service/cpu/executable.proto",
    "xla.gpu.GpuExecutableProto": "xla/service/gpu/gpu_executable.proto",
    "xla.HloModuleProto": "xla/service/hlo.proto",
    "xla.HloProto": "xla/service/hlo.proto",
    "xla.HloSnapshot": "xla/service/hlo.proto",
    "stream_executor.GpuTargetConfigProto": "xla/stream_executor/device_description.proto",
}


class Schemas:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._pool = descriptor_pool.DescriptorPool()
        self._loaded: set[str] = set()

    def new(self, name: str) -> Any:
        """An empty message of the named type."""
        self._load(_FILES[name])
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(name))()

    def parse(self, name: str, serialized: bytes) -> Any:
        return self.new(name).FromString(serialized)

    def _load(self, file: str) -> None:
        if file not in self._loaded:
            self._loaded.add(file)
            serialized = messages.file_descriptor(self._library, file)
            for dependency in descriptor_pb2.FileDescriptorProto.FromString(serialized).dependency:
                self._load(dependency)
            self._pool.AddSerializedFile(serialized)


@functools.cache
def schemas_of(library: Library) -> Schemas:
    return Schemas(library)


def element_type(shape: Any) -> str:
    """A ShapeProto's element type, as HLO text spells it."""
    types = shape.DESCRIPTOR.fields_by_name["element_type"].enum_type
    return str(types.values_by_number[shape.element_type].name).lower()


def module_proto(schemas: Schemas, section: Section) -> bytes:
    """The serialized HloModuleProto in a section that holds one, an HloProto or an HloSnapshot."""
    syntax_errors: list[text_format.ParseError] = []
    for name, path in (
        ("xla.HloModuleProto", ()),
        ("xla.HloProto", ("hlo_module",)),
        ("xla.HloSnapshot", ("hlo", "hlo_module")),
    ):
        proto = schemas.new(name)
        try:
            if section.format == "pb":
                proto.ParseFromString(section.data)
            else:
                text_format.Parse(section.data, proto)
        except text_format.ParseError as error:
            syntax_errors.append(error)
            continue
        except (message.DecodeError, RecursionError):
            continue
        for field in path:
            proto = getattr(proto, field)
        # The bytes of one type can happen to parse as another, but not with a program in them.
        if proto.computations and proto.HasField("host_program_shape"):
            return bytes(proto.SerializeToString())
    if len(syntax_errors) == 3:
        # The type that got furthest is the one that was meant.
        furthest = max(syntax_errors, key=lambda e: (e.GetLine() or 0, e.GetColumn() or 0))
        place = section.locate(furthest.GetLine(), furthest.GetColumn())
        raise CompileError(f"{place}: {str(furthest).partition(' : ')[2] or furthest}")
    raise CompileError(
        f"{section.locate()}: this is not a whole HloModuleProto, HloProto or HloSnapshot; "
        "check that it is not cut short and that --format is right"
    )


def parse_text(schemas: Schemas, name: str, text: str, origin: str) -> Any:
    """A user's text proto of the named type."""
    try:
        return text_format.Parse(text, schemas.new(name))
    except text_format.ParseError as error:
        kind = name.rpartition(".")[2]
        raise UsageError(
            f"{origin}:{error}; it must hold a {kind} text proto of the installed release"
        ) from None


def override_debug_options(schemas: Schemas, current: bytes, text: str, path: str) -> bytes:
    """`current` with every field that `text` sets replaced. A list is replaced, not extended."""
    changes = parse_text(schemas, "xla.DebugOptions", text, f"--debug_options_file: {path}")
    options = schemas.parse("xla.DebugOptions", current)
    for field, _ in changes.ListFields():
        options.ClearField(field.name)
    options.MergeFrom(changes)
    return bytes(options.SerializeToString())


def gpu_specification(schemas: Schemas, figures: dict[str, Any]) -> str:
    """A GPU's figures as a text proto, less the fields that this release does not have."""
    proto = schemas.new("stream_executor.GpuTargetConfigProto")
    json_format.ParseDict(figures, proto, ignore_unknown_fields=True)
    return text_format.MessageToString(proto)
