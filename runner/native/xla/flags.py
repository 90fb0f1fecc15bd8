"""XLA's process-wide debug options and logging, set through XLA's own flag parser."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from ..abi.detour import before, intercept
from ..abi.library import Library, copy_of, word, words
from . import messages

NO_DUMPS = "--xla_dump_hlo_module_re=a^"  # No name matches.

# These only say how a module is printed.
PRINTING = ("xla_dump_compact_gte", "xla_dump_disable_metadata", "xla_dump_large_constants")


def set_logging(
    library: Library, min_severity: int, verbosity: int, modules: Sequence[tuple[str, int]]
) -> None:
    """absl's logging is never initialized, so all that it logs goes to stderr."""
    library.call("SetMinLogLevel", min_severity)
    if verbosity:
        library.require("vlog")
        library.call("UpdateGlobalVLogLevel", verbosity)
    # As in absl's --vmodule, the first pattern that matches a file wins.
    for pattern, level in reversed(modules):
        library.require("vmodule")
        library.call("PrependVModule", *library.view(pattern.encode()), level)


class DebugOptions:
    """The global xla::DebugOptions. Parts of the compiler read it instead of the module's copy."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._values: Mapping[str, str] | None = None
        # Printing them takes a quarter of a small compile's time, and most jobs have the same.
        self._values_if = functools.lru_cache(64)(self._read_values)
        tables: list[tuple[int, ...]] = []

        # The first use builds the table of flags and parses XLA_FLAGS with it. Watching that
        # call tells us the table's length without our knowing the size of a tsl::Flag.
        note = before(lambda _count, _words, *table: tables.append(table[:2]))
        with intercept(library, "Flags::Parse", note):
            library.construct("GetDebugOptionsFromFlags")
        if not tables:
            raise library.unknown("the table of flags")
        self._table = tables[0]
        self.address = word(library.address("flag_values"))
        self.defaults = self.values()

    def set(self, argument: bytes) -> Literal["accepted", "unknown", "bad value"]:
        """Apply one command-line word, such as b"--xla_gpu_ftz=true"."""
        self._values = None
        count, vector = words(2), words(copy_of(b"hlo-opt"), copy_of(argument), 0)
        if not self._library.call_bool("Flags::Parse", count, vector, *self._table):
            return "bad value"
        # What the parser does not know, it leaves in the argument list.
        return "accepted" if word(count) == 1 else "unknown"

    def values(self) -> Mapping[str, str]:
        """The value of each option that is set, as text; commas join the items of a list."""
        if self._values is None:
            self._values = self._values_if(self.serialize())
        return self._values

    def _read_values(self, _serialized: bytes) -> Mapping[str, str]:
        lists: dict[str, list[str]] = {}
        for name, value in re.findall(r"^(\w+): (.*)$", self.as_text(), re.MULTILINE):
            lists.setdefault(name, []).append(_unquote(value))
        return {name: ",".join(each) for name, each in lists.items()}

    def as_text(self) -> str:
        return messages.to_text(self._library, self.address)

    def get(self, name: str) -> str:
        return self.values().get(name, "")

    def usage(self) -> str:
        """XLA's help text for every flag, with the default values."""
        library = self._library
        library.require("list-flags")
        if library.form_of("Flags::Usage"):
            # Up to 0.8.0 it takes a string and a vector.
            arguments: tuple[int, ...] = (library.new_string(b"hlo-opt"), self._table[0])
        else:
            arguments = (*library.view(b"hlo-opt"), *self._table)
        return library.call_string("Flags::Usage", *arguments).decode()

    def serialize(self) -> bytes:
        return messages.serialize(self._library, self.address)

    def restore(self, serialized: bytes) -> None:
        self._values = None
        messages.parse_into(self._library, self.address, serialized)

    @contextlib.contextmanager
    def changed(
        self, arguments: Iterable[str], starting_from: bytes | None = None
    ) -> Iterator[None]:
        """Apply flags for the length of the block. Those that this release lacks are left out."""
        saved = self.serialize()
        try:
            if starting_from is not None:
                self.restore(starting_from)
            for argument in arguments:
                self.set(os.fsencode(argument))
            yield
        finally:
            self.restore(saved)

    def asks_for_dumps(self) -> bool:
        changed = {name for name, _ in self.values().items() - self.defaults.items()}
        if not any(name.startswith("xla_dump_") for name in changed.difference(PRINTING)):
            return False
        self._library.require("dumps")
        return True

    def dumps(self, module_name: str) -> bool:
        """Whether the user's flags ask for dumps of this module."""
        if not self.asks_for_dumps():
            return False
        name = self._library.view(module_name.encode())
        return self._library.call_bool("DumpingEnabledForHloModule", *name, self.address)


def _unquote(value: str) -> str:
    """A value of a text proto. Its strings have C escapes for their bytes."""
    if not value.startswith('"'):
        return value
    if "\\" not in value:
        return value[1:-1]
    return os.fsdecode(value[1:-1].encode().decode("unicode_escape").encode("latin-1"))
