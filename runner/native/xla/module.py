"""An xla::HloModule: parsing, verifying and printing."""

import contextlib
import functools
import struct
from collections.abc import Iterable, Iterator

from ..._base.known_releases import is_within
from ..._hlo import scan
from ..._hlo.lexing import MAX_NESTING
from ..abi.detour import before, intercept
from ..abi.library import (
    WORD,
    Library,
    allocate,
    architecture,
    copy_of,
    free,
    pointers,
    set_words,
    word,
    words,
)
from ..status import StatusError
from . import messages
from .flags import DebugOptions

# xla::HloParserOptions (hlo_parser.h): fill missing layouts, fill elided constants, keep automatic
# layouts, and the limit on nesting, which older releases do not read.
_PARSER_OPTIONS = struct.Struct("???i56x")


@functools.cache
def all_threads() -> int:
    """An empty absl::flat_hash_set of execution threads, which to a pass means all of them."""
    return allocate(8 * WORD)


def opcodes(library: Library) -> dict[str, bool]:
    """Each of the compiler's, and whether it is elementwise."""
    library.require("hunt")
    found: dict[str, bool] = {}
    # hlo_opcode.h keeps its list sorted, and no symbol tells its length.
    while "xor" not in found:
        name = library.call_view(library.address("HloOpcodeString"), len(found)).decode()
        found[name] = library.call_bool("IsOpElementwise", len(found))
    return found


class HloModule:
    def __init__(self, library: Library, address: int) -> None:
        self.library = library
        self.address = address

    def is_same(self, other: "HloModule") -> bool:
        return self.address == other.address

    @classmethod
    def parse(
        cls, library: Library, options: DebugOptions, text: bytes, auto_layouts: bool = False
    ) -> "HloModule":
        parser_options = _PARSER_OPTIONS.pack(True, True, auto_layouts, MAX_NESTING)
        config = library.construct("HloModuleConfig()")
        messages.parse_into(library, _options_in(library, config), options.serialize())
        result = library.call_status_or(
            "ParseAndReturnUnverifiedModule", *library.view(text), config, copy_of(parser_options)
        )
        return cls(library, word(result))

    @classmethod
    def from_proto(
        cls, library: Library, options: DebugOptions, serialized: bytes, as_jax: bool = False
    ) -> "HloModule":
        """A module from a serialized HloModuleProto. XLA breaks ties by its instructions' ids,
        which from 0.12.2 a GPU's compile for JAX numbers afresh."""
        library.require("protos")
        build = library.build
        renumber = as_jax and build.compiler != "cpu" and is_within(build.version, "0.12.2", "")
        proto = messages.build(library, "HloModuleProto", serialized)
        config = library.call_status_or("CreateModuleConfigFromProto", proto, options.address, 0)
        # No empty literals, no environments, whether to keep the ids, no buffer assignment.
        settings = (True, words(0), not renumber, 0)
        result = library.call_status_or("HloModule::CreateFromProto", proto, config, *settings)
        return cls(library, word(result))

    @functools.cached_property
    def as_read(self) -> bytes:
        """The text before any pass. Printing a large module is slow, and many steps look at it."""
        return self.to_text()

    @functools.cached_property
    def header(self) -> scan.Header:
        """That of `as_read`."""
        return scan.header(self.as_read)

    @functools.cached_property
    def custom_calls(self) -> list[scan.CustomCall]:
        """Those of `as_read`, until `read_again`."""
        return scan.custom_calls(self.as_read)

    @functools.cached_property
    def has_cudnn_fusion(self) -> bool:
        """In `as_read`, until `read_again`."""
        return scan.has_cudnn_fusion(self.as_read)

    def calls(self, start_of_target: bytes) -> list[scan.CustomCall]:
        return [each for each in self.custom_calls if each.target.startswith(start_of_target)]

    @property
    def name(self) -> str:
        return self.header.name

    def came_scheduled(self) -> bool:
        return self.header.is_scheduled

    def is_scheduled(self) -> bool:
        return scan.header(self.to_text()).is_scheduled

    def entry_computation(self) -> int:
        """Found by name, since the accessor is inlined in some wheels."""
        library, start = self.library, scan.entry_name(self.to_text()) + b" "
        order = library.construct("MakeComputationPostOrder", self.address, all_threads(), False)
        for computation in reversed(pointers(order)):
            if library.call_string("HloComputation::ToString", computation).startswith(start):
                return computation
        raise StatusError("the module has no entry computation")

    def computations(self) -> list[tuple[int, list[int]]]:
        """Each with its instructions, both in post order."""
        library, vector = self.library, allocate(4 * WORD)

        def listed(function: str, *arguments: int) -> list[int]:
            library.call(function, vector, *arguments)
            items = pointers(vector)
            free(word(vector))
            return items

        order = listed("MakeComputationPostOrder", self.address, all_threads(), False)
        return [(each, listed("MakeInstructionPostOrder", each)) for each in order]

    def to_text(self) -> bytes:
        return self.library.call_string("HloModule::ToString", self.address)

    def to_text_proto(self) -> str:
        self.library.require("protos")
        return messages.to_text(self.library, self._proto())

    def serialize(self) -> bytes:
        return messages.take(self.library, "HloModuleProto", self._proto())

    def inherit(self, source: "HloModule") -> None:
        """Take this to be what `source` has become, and so spare it a printing."""
        for name in vars(source).keys() & {"as_read", "custom_calls", "has_cudnn_fusion"}:
            setattr(self, name, getattr(source, name))

    def read_again(self) -> None:
        """Let `custom_calls` and `has_cudnn_fusion` tell of the module as it is now."""
        text = self.to_text()
        self.custom_calls = scan.custom_calls(text)
        self.has_cudnn_fusion = scan.has_cudnn_fusion(text)

    def clone(self) -> "HloModule":
        no_suffix, same_config = self.library.new_string(), allocate()
        clone = self.library.construct("HloModule::Clone", self.address, no_suffix, same_config)
        return HloModule(self.library, word(clone))

    def config(self) -> bytes:
        """The module's serialized HloModuleConfigProto."""
        self.library.require("devices")
        proto = self.library.construct("HloModuleConfig::ToProto", self.config_address())
        return messages.serialize(self.library, proto)

    def set_config(self, serialized: bytes) -> None:
        library = self.library
        proto = messages.build(library, "HloModuleConfigProto", serialized)
        config = word(library.call_status_or("HloModuleConfig::CreateFromProto", proto))
        # The assignment operator is inlined, so we build a copy over the old one.
        library.call("HloModuleConfig(copy)", self.config_address(), config)

    def copy_config(self, source: "HloModule") -> None:
        self.library.call("HloModuleConfig(copy)", self.config_address(), source.config_address())

    def set_options(self, options: DebugOptions) -> None:
        target = _options_in(self.library, self.config_address())
        messages.parse_into(self.library, target, options.serialize())

    @contextlib.contextmanager
    def editing_options(self, options: DebugOptions, arguments: Iterable[str]) -> Iterator[None]:
        """Change the module's own flags: these, and whatever the block does to `options`."""
        own = _options_in(self.library, self.config_address())
        with options.changed(arguments, starting_from=messages.serialize(self.library, own)):
            yield
            self.set_options(options)

    def set_flags(self, options: DebugOptions, *arguments: str) -> None:
        with self.editing_options(options, arguments):
            pass

    def config_address(self) -> int:
        return self.library.call("HloModule::mutable_config", self.address)

    def _proto(self) -> int:
        proto = self.library.construct("HloModuleProto()", 0)
        # HloProtoOptions is passed by value, and has grown. Zeros turn off all deduplication.
        self.library.call("HloModule::ToProto", self.address, proto, *architecture.zeroed_struct())
        return proto

    def verify(self) -> None:
        self.run_pass(verifier(self.library), all_threads())

    def update_schedule(self) -> None:
        """Fit the schedule, if there is one, to the instructions that the module now has."""
        self.library.require("scheduling")
        updating = False

        # The accessor is inlined, but the verifier hands us the schedule if there is one.
        def update(_result: int, schedule: int, *_: int) -> None:
            nonlocal updating
            if not updating:  # Update ends by calling Verify.
                updating = True
                self.library.construct("HloSchedule::Update", schedule, all_threads())

        with (
            intercept(self.library, "HloSchedule::Verify", before(update)),
            contextlib.suppress(StatusError),
        ):
            self.verify()

    def run_pass(self, hlo_pass: int, threads: int) -> bool:
        """Run an HloPassInterface over the given execution threads. Did it change the module?"""
        changed = self.library.call_status_or(
            "HloPassInterface::Run", hlo_pass, self.address, threads
        )
        return bool(word(changed) & 0xFF)

    def dump(self, options: DebugOptions, label: str) -> None:
        """Write the module where the user's dump flags say, if they say so."""
        if options.asks_for_dumps():
            view = self.library.view(label.encode())
            self.library.construct("DumpHloModuleIfEnabled", self.address, *view, 0)


def _options_in(library: Library, config: int) -> int:
    return config + _options_offset(library)


@functools.cache
def _options_offset(library: Library) -> int:
    """Where an HloModuleConfig holds its DebugOptions, which we know by its vtable."""
    config = library.construct("HloModuleConfig()")
    vtable = library.vtable("DebugOptions")
    return library.find_word(vtable, config, 1024, "the layout of HloModuleConfig") - config


@functools.cache
def verifier(library: Library) -> int:
    """An xla::HloVerifier that ignores layouts. Its constructors are inlined in some wheels."""
    metadata = library.construct("TargetVerifierMetadata()", allocate())
    set_words(metadata, library.vtable("DefaultVerifierMetadata"))
    # hlo_verifier.h: the vtable, the metadata, and a string for error messages.
    address = set_words(allocate(), library.vtable("HloVerifier"), metadata)
    library.put_string(address + 2 * WORD, b"input")
    return address
