"""The one value that says what is compiled, and how. `resolve` makes it."""

import hashlib
import itertools
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from .._base.installation import Build
from .._base.section import Section
from . import compiler_options, debug_flags
from .options import OPTIONS, SPECIFICATION_FLAG, name_of, reads_a_file
from .request import MEASURING, Devices, Logging, OptionValue, Request

# Origins, beside the name of an input. A setting that the user gave directly has none.
DEFAULT, XLA_FLAGS = "the default", "XLA_FLAGS"

_PARTS = ("request", "devices", "logging")
_FIELDS = {
    "device_assignment": "assignment",
    "entry_computation_layout": "entry_layout",
    "is_spmd_partitioned_module": "partitioned",
}
_SPELLINGS: dict[str, Callable[[Any], str]] = {
    "compiler_options": compiler_options.as_json,
    "device_assignment": lambda rows: ";".join(",".join(map(str, row)) for row in rows),
    "max_trip_counts": lambda counts: ",".join(f"{name}={count}" for name, count in counts),
    "passes": lambda pipeline: pipeline._on_one_line(),
    "timeout": lambda seconds: f"{seconds:g}",
    "vmodule": lambda levels: ",".join(f"{file}={level}" for file, level in levels),
}
_LEADING_COMMENTS = re.compile(rb"\A(?:\s|//[^\n]*+)*+")


class Compile(NamedTuple):
    """All that decides the output. A worker is given this and nothing else.

    A field, here or in one of the parts, has the name of the option that sets it.
    """

    platform: str = ""
    target: str | None = None  # None on a GPU that the specification's flag describes.
    sections: tuple[Section, ...] = ()  # There are several only in a split file.
    request: Request = Request()
    devices: Devices = Devices()
    logging: Logging = Logging()
    # Four sources of debug options, each of which overrides the one before.
    defaults: compiler_options.Options = ()  # What jaxlib_defaults comes to for the build.
    debug_options_file: str | None = None
    compiler_options: tuple[tuple[str, OptionValue], ...] = ()
    flags: tuple[str, ...] = ()  # XLA_FLAGS included.
    files: Mapping[str, bytes] = {}  # Those that the options name, by path.
    jaxlib_defaults: bool = False
    stable_syntax: bool = False
    as_fusion: bool = False
    host_cores: int = 0  # For --target=host.
    partitions_custom_calls: bool = False  # The caller answers for custom_partitioning.
    release: str | None = None  # With none, HLO_LIT_RELEASE or else the installed wheels.
    build: Build | None = None  # None where the platform is not installed.
    # The rest change no output.
    timeout: float | None = None
    format: str | None = None
    split_input_file: bool = False
    lowered_for: str = ""  # The platform, if the input says.
    origins: Mapping[str, str] = {}  # By the name of an option, or by a whole flag.

    @property
    def file(self) -> str:
        return self.sections[0].file

    def replace(self, **changes: Any) -> "Compile":
        """A variant. The fields of the parts can be named too, as in `replace(stage="ptx")`."""
        for name in _PARTS:
            part = changes.get(name, getattr(self, name))
            own = {field: changes.pop(field) for field in part._fields if field in changes}
            changes[name] = part._replace(**own)
        return self._replace(**changes)

    def with_flags(self, *flags: str) -> "Compile":
        """Flags that name no file, over its own."""
        origins = {key: origin for key, origin in self.origins.items() if key not in flags}
        kept = (each for each in self.flags if each not in flags)
        return self._replace(flags=(*kept, *flags), origins=origins)

    def without_flags(self, is_unwanted: Callable[[str], object]) -> "Compile":
        """Less the flags and compiler options with such a name."""
        return self._replace(
            flags=tuple(each for each in self.flags if not is_unwanted(name_of(each))),
            compiler_options=tuple(e for e in self.compiler_options if not is_unwanted(e[0])),
        )

    def quiet(self) -> "Compile":
        """The same compile, which prints its stage, checks no limit and writes no dump."""
        kept = ("stage", "passes", "start_from", "stop_before", "stop_after", *MEASURING)
        request = Request(**{name: getattr(self.request, name) for name in kept})
        return self.without_flags(lambda name: name == "xla_dump_to")._replace(request=request)

    def debug_options_text(self) -> str:
        return self.files.get(self.debug_options_file or "", b"").decode(errors="replace")

    def debug_options(self) -> list[tuple[str, str]]:
        """Each setting of one, from any source, as a name and text. The last of a name wins."""
        in_file = debug_flags.in_text_proto(self.debug_options_text())
        as_fields = ((name, str(value)) for name, value in self.compiler_options)
        return [*in_file, *as_fields, *((name_of(e), e.partition("=")[2]) for e in self.flags)]

    def value_of(self, flag: str) -> str | None:
        """None for one that is left at its default."""
        return dict(self.debug_options()).get(flag)

    def specification(self) -> str:
        """The text of a GPU that is no named target."""
        path = None if self.target else self.value_of(SPECIFICATION_FLAG)
        return self.files.get(path or "", b"").decode(errors="replace")

    def digest(self) -> str:
        """Equal for two compiles that give the same output, wherever their files lie."""

        def contents(path: str) -> str:
            own = (e for e in sorted(self.files.items()) if f"{e[0]}/".startswith(f"{path}/"))
            return repr([(name.rpartition("/")[2], _hash(data)) for name, data in own] or path)

        modules = [
            (each.format, _hash(_LEADING_COMMENTS.sub(b"", each.data).rstrip()))
            for each in self.sections
        ]
        build = self.build and (*self.build[:2], self.build.digest)
        words = self.replace(timeout=None, format=None, origins={}).standalone(contents).words()
        rest = self.host_cores, self.partitions_custom_calls, self.debug_options_text()
        return _hash(repr((modules, build, words, rest)).encode(errors="backslashreplace"))

    def standalone(self, locate: Callable[[str], str]) -> "Compile":
        """For words that need no XLA_FLAGS, and in which `locate` writes each file's path.
        They are a test's, and whoever runs a test chooses the release."""
        return self._replace(
            release=None,
            debug_options_file=self.debug_options_file and locate(self.debug_options_file),
            compiler_options=tuple((k, relocated(k, v, locate)) for k, v in self.compiler_options),
            flags=tuple(relocated_flag(each, locate) for each in self.flags),
            origins={key: each for key, each in self.origins.items() if each == DEFAULT},
        )

    def inherited_flags(self) -> list[str]:
        """Those that XLA_FLAGS can give again: it comes before all others."""
        return [*itertools.takewhile(lambda each: self.origins.get(each) == XLA_FLAGS, self.flags)]

    def words(self) -> list[str]:
        """Its options for hlo-opt, less XLA_FLAGS."""
        inherited = self.inherited_flags()
        return [*self._options(), *(each for each in self.flags if each not in inherited)]

    def command(self) -> str:
        """What repeats it in a shell."""
        words = ["hlo-opt", "-" if self.file == "<stdin>" else self.file, *self.words()]
        first, *others = self.sections
        if first.number and not others:
            words.append(f"--section={first.number}")
        return debug_flags.under(self.inherited_flags(), shlex.join(words))

    def _options(self) -> Iterator[str]:
        for name, option in OPTIONS.items():
            for part in (self, *(getattr(self, each) for each in _PARTS)):
                if (field := field_of(name)) not in part._fields:
                    continue
                value = getattr(part, field)
                is_implied = name == "target" and self.origins.get(name) == DEFAULT
                if value != part._field_defaults[field] and not is_implied:
                    for each in value if name == "expect" else [value]:
                        text = _SPELLINGS.get(name, str)(each)
                        yield f"--{name}={text}" if option.form else f"--{name}"


def field_of(option: str) -> str:
    return _FIELDS.get(option, option.replace("-", "_"))


def relocated(flag: str, value: OptionValue, locate: Callable[[str], str]) -> OptionValue:
    """The value with another path for each file that it names."""
    return locate(value) if value and isinstance(value, str) and reads_a_file(flag) else value


def relocated_flag(flag: str, locate: Callable[[str], str]) -> str:
    name, _, value = flag.partition("=")
    return f"{name}={relocated(name_of(name), value, locate)}" if value else flag


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
