"""The table of hlo-opt's options. Whatever picks among them does so by their roles."""

import enum
import re
from collections.abc import Iterable
from typing import NamedTuple

AUTO_LAYOUT_FLAG = "xla_pjrt_allow_auto_layout_in_hlo"
SPECIFICATION_FLAG = "xla_gpu_target_config_filename"


class Role(enum.Flag):
    FORMAT = enum.auto()  # How the input is read.
    SPLIT = enum.auto()
    MACHINE = enum.auto()  # What it is compiled for.
    DEVICES = enum.auto()
    PASSES = enum.auto()  # Which passes run.
    START = enum.auto()
    STOP = enum.auto()
    STAGE = enum.auto()  # What is printed.
    TRACE = enum.auto()
    TIMES = enum.auto()
    INSTEAD = enum.auto()  # Something about the input, for which no pass runs.
    INFO = enum.auto()  # Something that needs no input.
    FIGURES = enum.auto()
    SYNTAX = enum.auto()
    DESTINATION = enum.auto()  # Where it goes.
    DUMP = enum.auto()
    DUMP_FOLDER = enum.auto()
    FILE = enum.auto()  # Its value may name a file to read.
    INPUT = enum.auto()  # No option, but the input's path.
    OTHER = enum.auto()

    SHOWS_PASSES = TRACE | TIMES
    # These shape what hlo-opt prints or checks, and not the compile.
    OUTPUT_ONLY = DESTINATION | FIGURES | SHOWS_PASSES | INSTEAD | DUMP_FOLDER


class Option(NamedTuple):
    role: Role
    form: str | None  # Of its value. None for a boolean.
    help: str


# fmt: off
OPTIONS = {
    "o": Option(Role.DESTINATION, "FILE", "write the result here instead of to stdout"),
    "format": Option(Role.FORMAT, "NAME",
        "hlo, stablehlo, mhlo, pb or pbtxt; by default the file decides"),
    "split-input-file": Option(Role.SPLIT, None,
        "compile each part between '// -----' lines on its own"),
    "platform": Option(Role.MACHINE, "NAME", "cpu, gpu (the default), cuda, rocm or transforms"),
    "target": Option(Role.MACHINE, "NAME", "the CPU or GPU to compile for"),
    "stage": Option(Role.STAGE, "NAME", "what to print; hlo by default"),
    "stable-syntax": Option(Role.SYNTAX, None,
        "print HLO in the form that every release reads and writes"),
    "expect": Option(Role.FIGURES, "'KEY<=N'",
        "fail unless a figure of --stage=stats is so; may be repeated"),
    "explain": Option(Role.FIGURES, "KEY", "print what makes up this figure, largest first"),
    "max_trip_count": Option(Role.OTHER, "N",
        "in totals, take a loop of unknown length to run this often"),
    "json": Option(Role.FIGURES, None, "print --stage=stats as JSON, a line for each module"),
    "passes": Option(Role.PASSES, "PIPELINE", "run only these passes, as in a,b or 'a,(b,c)*'"),
    "passes-file": Option(Role.PASSES | Role.FILE, "FILE", "the same, from a file"),
    "print-pipeline": Option(Role.INSTEAD, None,
        "print the platform's own passes in the text that --passes takes"),
    "start-from": Option(Role.START, "PASS", "skip the passes before this one"),
    "stop-after": Option(Role.STOP, "PASS", "print the module as this pass leaves it"),
    "print-after": Option(Role.TRACE, "REGEX",
        "print the module after each pass whose name matches"),
    "print-changed": Option(Role.TIMES, None,
        "list the passes that changed the module, with their times"),
    "num_partitions": Option(Role.DEVICES, "N", "override the module's number of SPMD partitions"),
    "num_replicas": Option(Role.DEVICES, "N", "override the module's replica_count"),
    "device_assignment": Option(Role.OTHER, "0,1;2,3",
        "device ordinals: a row per replica, a column per partition"),
    "topology": Option(Role.OTHER, "SLICESxHOSTSxGPUS",
        "the GPUs' NVLink domains, hosts in each, and GPUs in a host"),
    "is_spmd_partitioned_module": Option(Role.DEVICES, None,
        "the module has been through the SPMD partitioner"),
    "entry_computation_layout": Option(Role.OTHER, "SHAPES",
        "override the layouts of the arguments and result"),
    "emit-proto": Option(Role.INSTEAD, None,
        "print the input as an HloProto in text form, and run no pass"),
    "debug_options_file": Option(Role.FILE, "FILE",
        "a DebugOptions text proto, which flags override"),
    "compiler_options": Option(Role.OTHER, "JSON", "jax.jit's compiler_options, as an object"),
    "jaxlib-defaults": Option(Role.OTHER, None,
        "give a GPU plugin jaxlib's default for every flag, as JAX does"),
    "timeout": Option(Role.OTHER, "SECONDS", "stop the compiler after this long"),
    "list-stages": Option(Role.INFO, None, "print the platform's stages"),
    "list-passes": Option(Role.INFO, None, "print the passes that --passes can run"),
    "list-targets": Option(Role.INFO, None, "print the platform's targets"),
    "list-flags": Option(Role.INFO, None, "print every --xla_* flag of the installed compiler"),
    "logtostderr": Option(Role.OTHER, None, "show XLA's informational logs"),
    "alsologtostderr": Option(Role.OTHER, None, "the same"),
    "minloglevel": Option(Role.OTHER, "0..3",
        "hide logs below this severity: info, warning, error, fatal"),
    "v": Option(Role.OTHER, "LEVEL", "show XLA's verbose logs up to this level"),
    "vmodule": Option(Role.OTHER, "FILE=LEVEL,...", "the same, for some of XLA's source files"),
    "version": Option(Role.INFO, None, "print the versions of hlo-lit and of each compiler"),
    "help": Option(Role.INFO, None, "print this text"),
}
# fmt: on


def name_of(argument: str) -> str:
    return argument.lstrip("-").partition("=")[0]


def role_of(argument: str) -> Role:
    name = "help" if argument == "-h" else name_of(argument)
    if argument == "-" or not argument.startswith("-"):
        return Role.INPUT
    if name in OPTIONS:
        return OPTIONS[name].role
    if name.startswith("xla_dump_"):
        return Role.DUMP | Role.DUMP_FOLDER if name == "xla_dump_to" else Role.DUMP
    if re.search(r"(file|filename|path|_from|_dir)$", name):
        return Role.FILE | Role.MACHINE if name == SPECIFICATION_FLAG else Role.FILE
    return Role.OTHER


def having(roles: Role, arguments: Iterable[str]) -> list[str]:
    return [each for each in arguments if role_of(each) & roles]


def without(roles: Role, arguments: Iterable[str]) -> list[str]:
    return [each for each in arguments if not role_of(each) & roles]
