"""An xla::HloModule: parsing, verifying and printing."""

import functools
import struct

from .._errors import SetupError
from . import messages
from .flags import DebugOptions
from .library import WORD, Library, allocate, copy_of, set_words, word, words

MAX_NESTING = 1000

# xla::HloParserOptions (hlo_parser.h): fill missing layouts, fill elided constants, do not keep
# automatic layouts, and the limit on nesting, which older releases do not read.
_PARSER_OPTIONS = struct.pack("???i", True, True, False, MAX_NESTING).ljust(64, b"\0")


@functools.cache
def all_threads() -> int:
    """An empty absl::flat_hash_set of execution threads, which to a pass means all of them."""
    return allocate(8 * WORD)


class Module:
    def __init__(self, library: Library, address: int) -> None:
        self.library = library
        self.address = address

    @classmethod
    def parse(cls, library: Library, options: DebugOptions, text: bytes) -> "Module":
        config = library.construct("HloModuleConfig()")
        library.call("DebugOptions::CopyFrom", _options_in(library, config), options.address)
        result = library.call_status_or(
            "ParseAndReturnUnverifiedModule", *library.view(text), config, copy_of(_PARSER_OPTIONS)
        )
        return cls(library, word(result))

    @classmethod
    def from_proto(cls, library: Library, options: DebugOptions, serialized: bytes) -> "Module":
        """A module from a serialized HloModuleProto."""
        proto = messages.parse_into(library, library.construct("HloModuleProto()", 0), serialized)
        config = library.call_status_or("CreateModuleConfigFromProto", proto, options.address, 0)
        # XLA's defaults: no empty literals, no environments, keep the ids, no buffer assignment.
        defaults = (True, words(0), True, 0)
        result = library.call_status_or("HloModule::CreateFromProto", proto, config, *defaults)
        return cls(library, word(result))

    def to_text(self) -> bytes:
        return self.library.call_string("HloModule::ToString", self.address)

    def to_text_proto(self) -> str:
        proto = self.library.construct("HloModuleProto()", 0)
        # HloProtoOptions is passed by value: in registers, or on the stack in releases where it
        # has grown. Zeros in both places turn off every kind of deduplication.
        self.library.call("HloModule::ToProto", self.address, proto, *[0] * 20)
        return messages.to_text(self.library, proto)

    def verify(self) -> None:
        verifier = _verifier(self.library)
        self.library.call_status_or("HloPassInterface::Run", verifier, self.address, all_threads())

    def dump(self, label: str) -> None:
        """Write the module where the user's dump flags say, if they say so."""
        view = self.library.view(label.encode())
        self.library.construct("DumpHloModuleIfEnabled", self.address, *view, 0)


def _options_in(library: Library, config: int) -> int:
    """The DebugOptions member of an HloModuleConfig, known by its vtable."""
    vtable = library.vtable("DebugOptions")
    places = [at for at in range(config, config + 1024 * WORD, WORD) if word(at) == vtable]
    if len(places) != 1:
        raise SetupError(f"HloModuleConfig in {library.path} has an unknown layout")
    return places[0]


@functools.cache
def _verifier(library: Library) -> int:
    """An xla::HloVerifier that ignores layouts. Its constructors are inlined in some wheels."""
    metadata = library.construct("TargetVerifierMetadata()", allocate())
    set_words(metadata, library.vtable("DefaultVerifierMetadata"))
    # hlo_verifier.h: the vtable, the metadata, and a string for error messages.
    verifier = set_words(allocate(), library.vtable("HloVerifier"), metadata)
    library.put_string(verifier + 2 * WORD, b"input")
    return verifier
