"""XLA's debug flags: where they come from, in which order, and what to say about a wrong one."""

import itertools
import os
import re
import shlex
import warnings
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .._base.errors import Unavailable, UsageError, did_you_mean
from .._base.files import read_text
from ..native.xla.flags import DebugOptions
from .options import name_of

_ASYNC = "collectives are asynchronous unless --xla_gpu_disable_async_collectives names them"

# Flags of hlo-opt's 2023 help text that XLA has since dropped, and what took their place.
_DROPPED = {
    "xla_cpu_sparse_cuda_threads": None,
    "xla_cpu_use_mkl_dnn": "use --xla_cpu_use_onednn",
    "xla_cpu_use_xla_runtime": None,
    "xla_gpu_all_reduce_contiguous": None,
    "xla_gpu_asm_extra_flags": "use --xla_gpu_ptx_compiler_extra_flags",
    "xla_gpu_enable_async_all_gather": _ASYNC,
    "xla_gpu_enable_async_all_reduce": _ASYNC,
    "xla_gpu_enable_async_all_to_all": _ASYNC,
    "xla_gpu_enable_async_collective_permute": _ASYNC,
    "xla_gpu_enable_async_collectives": _ASYNC,
    "xla_gpu_enable_async_reduce_scatter": _ASYNC,
    "xla_gpu_enable_llvm_module_compilation_parallelism": (
        "kernels always compile in parallel, and --xla_gpu_force_compilation_parallelism "
        "sets the number of threads"
    ),
}

NAME_PASSES = (
    "xla_disable_hlo_passes",
    "xla_enable_hlo_passes_only",
    "xla_run_hlo_passes_starting_from",
)

# XLA's grammar for XLA_FLAGS (parse_flags_from_env.cc): quotes count only right after the "=".
_WORD = re.compile(r"""(-[-\w]*=)(?:'([^']*)'|"((?:\\.|[^"\\])*)")|\S+""", re.DOTALL | re.ASCII)
# A text proto's comments, strings, words and marks. A line's end means no more than a space.
_PROTO_TOKEN = r"""#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[-+.\w]+|\S"""
_USAGE_ENTRY = re.compile(r"(?ms)^\t--(\w+)=(.*?) *\t(bool|int32|int64|float|string)\t")


class Flag(NamedTuple):
    """A debug flag of the installed compiler."""

    name: str
    type: str
    default: str
    help: str


def split_environment(value: str) -> list[str]:
    """The words of XLA_FLAGS. As in XLA, a value that is not flags names a file of them."""
    if value.strip() and not value.lstrip().startswith("-"):
        value = read_text(value, "XLA_FLAGS does not start with '--', so it names a file")
    words = []
    for found in _WORD.finditer(value):
        head, single_quoted, double_quoted = found.groups()
        if head:
            words.append(head + (single_quoted or re.sub(r"(?s)\\(.)", r"\1", double_quoted or "")))
        elif found[0].startswith("--"):
            words.append(found[0])
        else:
            # XLA would stop reading here without a word, and lose the flags that follow.
            raise UsageError(f"XLA_FLAGS: '{found[0]}' is not a flag; write --name=value")
    return words


def in_text_proto(text: str) -> list[tuple[str, str]]:
    """The name and text of each value in a DebugOptions, which XLA's schema has yet to check."""
    tokens = [each for each in re.findall(_PROTO_TOKEN, text) if each[0] != "#"]
    found: list[tuple[str, str]] = []
    is_open = in_list = False
    for before, token in itertools.pairwise(["", *tokens]):
        if token == ":":
            found.append((before, ""))
            is_open = True
        elif is_open and token == "[":
            in_list = True
        elif in_list and token == ",":
            found.append((found[-1][0], ""))
        elif is_open and token[0] in "'\"":
            found[-1] = found[-1][0], found[-1][1] + token[1:-1]  # Strings in a row are one.
        elif is_open and before in (":", "[", ",") and token not in "]{<":
            found[-1] = found[-1][0], token
        else:
            is_open = in_list = False
    return found


def join_environment(flags: Iterable[str]) -> str:
    """A value for XLA_FLAGS, in XLA's own quoting."""
    words = []
    for flag in flags:
        name, _, value = flag.partition("=")
        escaped = re.sub(r'(["\\])', r"\\\1", value)
        words.append(f'{name}="{escaped}"' if re.search(r"""[\s"']""", value) else flag)
    return " ".join(words)


def inherited(environment: Mapping[str, str] = os.environ) -> list[str]:
    return split_environment(environment.get("XLA_FLAGS", ""))


def under(flags: Iterable[str], command: str) -> str:
    """A shell command, run with these as XLA_FLAGS."""
    value = join_environment(flags)
    return f"XLA_FLAGS={shlex.quote(value)} {command}" if value else command


def parse_usage(usage: str) -> list[Flag]:
    """The flags in the text of tsl::Flags::Usage."""
    parts = _USAGE_ENTRY.split(usage)[1:]
    flags = {
        name: Flag(name, type_, default, " ".join(help_.split()))
        for name, default, type_, help_ in zip(*(parts[i::4] for i in range(4)), strict=True)
    }
    return sorted(flags.values())


def apply(options: DebugOptions, flag: str, shown: str) -> None:
    """Hand the flag to XLA, or refuse it. `shown` is what to put before the refusal."""
    if options.set(os.fsencode(flag)) != "accepted":
        try:
            flags = {each.name: each for each in parse_usage(options.usage())}
        except Unavailable:
            raise UsageError(f"{shown}{flag}: XLA refuses this flag; mend it") from None
        raise UsageError(shown + _explain(flag, flags))


def named_passes(values: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each flag that names passes, with each name. An entry may be PIPELINE/PASS:N, or @ID."""
    return [
        (flag, name)
        for flag in NAME_PASSES
        for name in re.split("[,/]", re.sub(r"[:@]\d+(?=,|$)", "", values.get(flag, "")))
        if name
    ]


def check_dump_flags(values: Mapping[str, str]) -> None:
    """Refuse what XLA would only log about, while dumping nothing."""
    for name, value in values.items():
        if value and name.startswith("xla_dump_") and name.endswith("_re"):
            try:
                with warnings.catch_warnings(action="ignore"):
                    # Python and RE2 differ in their escapes, but not in their brackets.
                    re.compile(re.sub(r"(?s)\\.", "x", value))
            except re.error as error:
                raise UsageError(f"--{name}={value} is not a regex: {error.msg}; mend it") from None
    folder = values.get("xla_dump_to", "")
    if folder.lower() not in ("", "-", "sponge", "test_undeclared_outputs_dir"):
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"--xla_dump_to={folder}: {error.strerror}; name another folder"
            ) from None


def _explain(argument: str, flags: dict[str, Flag]) -> str:
    name = name_of(argument)
    if flag := flags.get(name):
        if "=" not in argument or not argument.startswith(f"--{name}"):
            return f"{argument}: write this flag as --{name}=<{flag.type}>"
        return f"{argument}: XLA does not accept this value ({flag.type}: {flag.help})"
    if name in _DROPPED:
        return f"--{name} was dropped from XLA; {_DROPPED[name] or 'nothing replaces it'}"
    return f"--{name} is not a flag of this XLA{did_you_mean(name, flags, '--')}; see --list-flags"
