"""C++ protocol buffers, and the schemas that the library embeds for them."""

from .._errors import SetupError
from .library import Library, StatusError, copy_of


def parse_into(library: Library, message: int, serialized: bytes) -> int:
    if not library.call_bool("ParseFromArray", message, copy_of(serialized), len(serialized)):
        raise StatusError("XLA could not read the protocol buffer")
    return message


def serialize(library: Library, message: int) -> bytes:
    return library.call_string("SerializeAsString", message)


def to_text(library: Library, message: int) -> str:
    text = library.new_string()
    library.call("PrintToString", message, text)
    return library.take_string(text).decode()


def file_descriptor(library: Library, proto_file: str) -> bytes:
    """The serialized FileDescriptorProto of, say, "xla/xla.proto"."""
    name = library.view(proto_file.encode())
    descriptor = library.call("FindFileByName", library.call("generated_pool"), *name)
    if not descriptor:
        raise SetupError(f"{library.path} has no schema for {proto_file}")
    proto = library.construct("FileDescriptorProto()", 0)
    library.call("FileDescriptor::CopyTo", descriptor, proto)
    return serialize(library, proto)
