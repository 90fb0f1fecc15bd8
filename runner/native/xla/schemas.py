"""XLA's protocol buffers in Python, with the schemas of the installed compiler."""

import functools
import re
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from ..._base.errors import CompileError, UsageError
from ..abi.library import Library

if TYPE_CHECKING:
    from ..._hlo.model import Module


class Schemas:
    """protoc leaves each file's descriptor in the library. XLA moves its files, so a message is
    sought by its own name."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._pool = descriptor_pool.DescriptorPool()
        self._loaded: set[str] = set()
        self._classes: dict[str, Any] = {}

    def new(self, name: str) -> Any:
        """An empty message of the type with this full name, such as "xla.HloProto"."""
        if name not in self._classes:
            self._load(self._file_with(name))
            found = self._pool.FindMessageTypeByName(name)
            self._classes[name] = message_factory.GetMessageClass(found)
        return self._classes[name]()

    def parse(self, name: str, serialized: bytes) -> Any:
        try:
            return self.new(name).FromString(serialized)
        except DecodeError as error:
            if "depth" not in str(error).lower():
                raise
            raise CompileError(
                "the module's tuples nest too deeply for protocol buffers, which stop at 100 "
                "levels; flatten them"
            ) from None

    def model(self, serialized: bytes) -> "Module":
        """Of an HloModuleProto."""
        from ..._hlo import hlo_proto

        return hlo_proto.read(self.parse("xla.HloModuleProto", serialized))

    def _file_with(self, message: str) -> str:
        package, _, name = message.rpartition(".")
        # Parsing only the files that hold the name saves most of the time.
        declaration = descriptor_pb2.DescriptorProto(name=name).SerializeToString()
        for serialized in map(self._descriptor, self._library.members("descriptor")):
            if declaration in serialized:
                file = descriptor_pb2.FileDescriptorProto.FromString(serialized)
                if file.package == package and any(e.name == name for e in file.message_type):
                    return file.name
        raise self._library.unknown(f"the schema of {message}")

    def _load(self, file: str) -> None:
        if file not in self._loaded:
            # This is how protoc spells a path in a symbol.
            member = re.sub(r"[^A-Za-z0-9]", lambda found: f"_{ord(found[0]):02x}", file)
            serialized = self._descriptor(member)
            for dependency in descriptor_pb2.FileDescriptorProto.FromString(serialized).dependency:
                self._load(dependency)
            self._pool.AddSerializedFile(serialized)
            self._loaded.add(file)

    def _descriptor(self, member: str) -> bytes:
        return self._library.contents(f"descriptor {member}").rstrip(b"\0")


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
