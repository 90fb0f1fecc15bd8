"""XLA's protocol buffers in Python, with the schemas of the installed compiler."""

import functools
from typing import Any

from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    json_format,
    message_factory,
    text_format,
)

from ..._base.errors import UsageError
from ..abi.library import Library
from . import messages

_FILES = {
    "xla.BufferAssignmentProto": "xla/service/hlo.proto",
    "xla.DebugOptions": "xla/xla.proto",
    "xla.CompileOptionsProto": "xla/pjrt/proto/compile_options.proto",
    "xla.ExecutableBuildOptionsProto": "xla/pjrt/proto/compile_options.proto",
    "xla.DeviceAssignmentProto": "xla/xla_data.proto",
    "xla.HloModuleConfigProto": "xla/xla.proto",
    "xla.cpu.CompilationResultProto": "xla/service/cpu/executable.proto",
    "xla.gpu.CubScratchSizeLookupTable": (
        "xla/backends/gpu/libraries/cub/scratch_space_lookup_table.proto"
    ),
    "xla.gpu.GpuExecutableProto": "xla/service/gpu/gpu_executable.proto",
    "xla.HloModuleProto": "xla/service/hlo.proto",
    "xla.HloProto": "xla/service/hlo.proto",
    "xla.HloSnapshot": "xla/service/hlo.proto",
    "xla.ShapeProto": "xla/xla_data.proto",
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
