"""C++ protocol buffers."""

from ..abi.library import Library, copy_of, free
from ..status import StatusError


def parse_into(library: Library, message: int, serialized: bytes) -> int:
    data = copy_of(serialized)
    parsed = library.call_bool("ParseFromArray", message, data, len(serialized))
    free(data)
    if not parsed:
        raise StatusError("XLA could not read the protocol buffer")
    return message


def build(library: Library, class_name: str, serialized: bytes) -> int:
    """A new message, on no arena."""
    return parse_into(library, library.construct(f"{class_name}()", 0), serialized)


def serialize(library: Library, message: int) -> bytes:
    return library.call_string("SerializeAsString", message)


def take(library: Library, class_name: str, message: int) -> bytes:
    """Serialize a message, and give back its memory, which for a module is many times that."""
    serialized = serialize(library, message)
    library.destroy(class_name, message)
    return serialized


def to_text(library: Library, message: int) -> str:
    text = library.new_string()
    library.call("PrintToString", message, text)
    return library.take_string(text).decode()
