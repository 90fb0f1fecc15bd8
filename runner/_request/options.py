"""The table of hlo-opt's options, and what XLA's flags say by their names."""

import enum
import re
from collections.abc import Callable
from typing import NamedTuple

from .. import _builds
from . import budget, compiler_options, device_options, scopes
from .pipeline import Pipeline

AUTO_LAYOUT_FLAG = "xla_pjrt_allow_auto_layout_in_hlo"
SPECIFICATION_FLAG = "xla_gpu_target_config_filename"

_READS_A_FILE = re.compile(
    r"(?!.*(kernel_cache|fast_path|starting)).*(_file|_filename|_path|_from)"
)
_WRITES_OR_SEARCHES = re.compile(r".*(_to|_dir|kernel_cache_file)")
_LOGS_OR_CACHES = re.compile(
    r"xla_(gpu_)?dump_|xla_(enable_dumping|detailed_logging|force_host_platform_device_count)$"
    rf"|{AUTO_LAYOUT_FLAG}|\w*autotune_cache_mode"
)


class Role(enum.Flag):
    """Commands refuse the options that they have no use for by these."""

    READING = enum.auto()
    SETTING = enum.auto()
    BUILD = enum.auto()  # It chooses code to load, so no input may.
    STAGE = enum.auto()
    REPORT = enum.auto()  # It shapes what is printed or checked, and not the compile.
    TIMES = enum.auto()
    DESTINATION = enum.auto()
    DUMP_FOLDER = enum.auto()
    INFO = enum.auto()  # It needs no input.

    OUTPUT_ONLY = REPORT | TIMES | DESTINATION | DUMP_FOLDER


class Option(NamedTuple):
    role: Role
    form: str | None  # Of its value. None for a boolean.
    help: str
    convert: Callable[[str], object] = lambda text: text or None  # A ValueError says what to give.


def _count(text: str, form: str = "a count") -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise ValueError(f"give {form}")
    return int(text)


def _devices(text: str) -> int:
    return _count(text, "a count from 1")


def _from_one(text: str) -> int:
    return _count(text.lstrip("0"), "a number from 1")


def _seconds(text: str) -> float:
    if not re.fullmatch(r"(?i)\+?(\d*\.?\d+|\d+\.)(e[-+]?\d+)?|inf", text) or not float(text):
        raise ValueError("give a number of seconds above 0")
    return float(text)


def _severity(text: str) -> int | None:
    if text not in ("", "0", "1", "2", "3"):
        raise ValueError("give 0, 1, 2 or 3")
    return int(text) if text else None


def _verbosity(text: str) -> int:
    return _count(text or "0", "a whole number")


def _verbosities(text: str) -> tuple[tuple[str, int], ...]:
    entries = (each.partition("=") for each in text.split(",") if each)
    return tuple((pattern, _count(level, "FILE=LEVEL")) for pattern, _, level in entries)


# fmt: off
OPTIONS = {
    "o": Option(Role.DESTINATION, "FILE", "write the result here instead of to stdout"),
    "format": Option(Role.READING, "NAME",
        "hlo, stablehlo, mhlo, pb or pbtxt; by default the file decides"),
    "split-input-file": Option(Role.READING, None,
        "compile each part between '// -----' lines on its own"),
    "section": Option(Role.READING, "N",
        "compile only the Nth of those parts", _from_one),
    "platform": Option(Role.SETTING, "NAME",
        "cpu, gpu (the default), cuda, rocm or transforms", str.lower),
    "target": Option(Role.SETTING, "NAME", "the CPU or GPU to compile for", str.lower),
    "release": Option(Role.BUILD, "BUILD", f"compile with {_builds.FORMS}", _builds.name_of),
    "stage": Option(Role.STAGE, "NAME",
        "what to print; hlo by default", lambda text: text or "hlo"),
    "stable-syntax": Option(Role.SETTING, None,
        "print HLO in the form that every release reads and writes"),
    "as-fusion": Option(Role.SETTING, None,
        "run no HLO pass, and make the entry a fusion unless it has one"),
    "expect": Option(Role.REPORT, "'KEY<=N'",
        "fail unless a figure of --stage=stats is so; may be repeated", budget.parse),
    "explain": Option(Role.REPORT, "KEY", "print what makes up this figure, largest first", str),
    "max_trip_count": Option(Role.SETTING, "N",
        "in totals, take a loop of unknown length to run at most this often", _count),
    "max_trip_counts": Option(Role.SETTING, "SCOPE=N,...",
        "the same, for the outermost such loops of each scope", scopes.parse_trip_counts),
    "scope": Option(Role.SETTING, "NAME",
        "measure only this jax.named_scope, or a function as in 'mlp()'", str),
    "max_workspace_bytes": Option(Role.SETTING, "SIZE",
        "the most that you allow for workspaces that only a GPU can size", budget.parse_size),
    "json": Option(Role.REPORT, None, "print --stage=stats as JSON, a line for each module"),
    "passes": Option(Role.SETTING, "PIPELINE",
        "run only these passes, as in a,b or 'a,(b,c)*'", Pipeline.parse),
    "passes-file": Option(Role.SETTING, "FILE", "the same, from a file", str),
    "print-options": Option(Role.REPORT, "'KEY=VALUE ...'",
        "print the result of --passes with these of XLA's HloPrintOptions"),
    "print-pipeline": Option(Role.REPORT, None,
        "print the platform's own passes in the text that --passes takes"),
    "start-from": Option(Role.SETTING, "PASS", "skip the passes before this one", str),
    "stop-before": Option(Role.SETTING, "PASS", "print the module as this pass is given it", str),
    "stop-after": Option(Role.SETTING, "PASS", "print the module as this pass leaves it", str),
    "print-after": Option(Role.REPORT, "REGEX",
        "print the module after each pass whose name matches", str),
    "print-changed": Option(Role.TIMES, None,
        "list the passes that changed the module, with their times"),
    "num_partitions": Option(Role.SETTING, "N",
        "override the module's number of SPMD partitions", _devices),
    "num_replicas": Option(Role.SETTING, "N", "override the module's replica_count", _devices),
    "device_assignment": Option(Role.SETTING, "0,1;2,3",
        "device ordinals: a row per replica, a column per partition",
        device_options.parse_assignment),
    "topology": Option(Role.SETTING, "SLICESxHOSTSxGPUS",
        "the GPUs' NVLink domains, hosts in each, and GPUs in a host",
        device_options.parse_topology),
    "is_spmd_partitioned_module": Option(Role.SETTING, None,
        "the module has been through the SPMD partitioner"),
    "entry_computation_layout": Option(Role.SETTING, "SHAPES",
        "override the layouts of the arguments and result"),
    "emit-proto": Option(Role.REPORT, None,
        "print the input as an HloProto in text form, and run no pass"),
    "debug_options_file": Option(Role.SETTING, "FILE",
        "a DebugOptions text proto, which flags override"),
    "compiler_options": Option(Role.SETTING, "JSON",
        "jax.jit's compiler_options, as an object", compiler_options.parse),
    "jaxlib-defaults": Option(Role.SETTING, None,
        "give a GPU plugin jaxlib's default for every flag, as JAX does"),
    "timeout": Option(Role.SETTING, "SECONDS", "stop the compiler after this long", _seconds),
    "list-stages": Option(Role.INFO, None, "print the platform's stages"),
    "list-passes": Option(Role.INFO, None, "print the passes that --passes can run"),
    "list-targets": Option(Role.INFO, None, "print the platform's targets"),
    "list-flags": Option(Role.INFO, None, "print every --xla_* flag of the installed compiler"),
    "logtostderr": Option(Role.SETTING, None, "show XLA's informational logs"),
    "alsologtostderr": Option(Role.SETTING, None, "the same"),
    "minloglevel": Option(Role.SETTING, "0..3",
        "hide logs below this severity: info, warning, error, fatal", _severity),
    "v": Option(Role.SETTING, "LEVEL", "show XLA's verbose logs up to this level", _verbosity),
    "vmodule": Option(Role.SETTING, "FILE=LEVEL,...",
        "the same, for some of XLA's source files", _verbosities),
    "version": Option(Role.INFO, None, "print the versions of hlo-lit and of each compiler"),
    "help": Option(Role.INFO, None, "print this text"),
}
# fmt: on


def name_of(argument: str) -> str:
    return argument.lstrip("-").partition("=")[0]


def reads_a_file(flag: str) -> bool:
    return bool(_READS_A_FILE.fullmatch(flag))


def names_a_place(flag: str) -> bool:
    """Whether its value is a path that XLA writes to, or in which it looks for tools or a cache."""
    return bool(_WRITES_OR_SEARCHES.fullmatch(flag))


def is_incidental(flag: str) -> bool:
    """Whether it says where a machine's files are or what it logs, and leaves the result alone."""
    return names_a_place(flag) or bool(_LOGS_OR_CACHES.match(flag))
