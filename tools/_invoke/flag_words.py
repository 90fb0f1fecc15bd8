"""What a command line of hlo-opt's means, and how to hand its flags on."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from hlo_lit import _platforms as platforms
from hlo_lit._base.errors import Error, UsageError
from hlo_lit._request import command_line, debug_flags
from hlo_lit._request.options import Role, having

from . import opt

_CHOOSES_PLATFORM = Role.MACHINE | Role.PASSES | Role.INSTEAD | Role.INFO


def platform_of(
    arguments: Sequence[str], variables: Mapping[str, str] = os.environ
) -> platforms.Platform:
    """The platform that hlo-opt uses for these arguments, of which some may be nonsense."""
    words = (each for each in arguments if re.match(r"--[\w-]+(=|$)", each))
    try:
        line = command_line.parse(having(_CHOOSES_PLATFORM, words))
        return platforms.of(platforms.setup_of(line, variables))
    except Error:
        return platforms.TRANSFORMS


def gpus_of(arguments: Sequence[str], variables: Mapping[str, str] = os.environ) -> frozenset[str]:
    platform = platform_of(arguments, variables)
    if not platform.maker and _borrows_a_pass(arguments):
        platform = platforms.CUDA
    return frozenset(name for name, each in platforms.EXTRAS.items() if each is platform)


def gpus_of_run(flags: Sequence[str]) -> frozenset[str]:
    """The same for hlo-lit run, whose platform is the CPU unless its flags name a machine."""
    return gpus_of(flags if having(Role.MACHINE, flags) else ["--platform=cpu", *flags])


def _borrows_a_pass(arguments: Sequence[str]) -> bool:
    """Whether they name one that jaxlib lacks, which hlo-opt then seeks in the CUDA plugin."""
    try:
        passes = command_line.parse(having(Role.PASSES, arguments)).request().passes
    except Error:
        return False
    names = {each.partition("@")[0] for each in passes._references()} if passes else set()
    return bool(names and names - opt.jaxlibs_passes())


def gpus_in(script: str) -> frozenset[str]:
    """Those that a shell script names. Its other commands may be anything, so they need none."""
    commands = re.split(r"[|;&\n()`]", re.sub(r"""\\\n|['"]""", "", script))
    naming = re.compile(r"--platform=|--stage=(ptx|sass)|hlo-(opt|lit)\b.*--(target|passes)=")
    return frozenset().union(*(gpus_of(each.split()) for each in commands if naming.search(each)))


def xla_flags(flags: Sequence[str]) -> str:
    """A value for XLA_FLAGS with the debug flags among `flags`, in XLA's own quoting."""
    words = []
    for flag in flags:
        name, _, value = flag.partition("=")
        if name.startswith("--xla_"):
            escaped = re.sub(r'(["\\])', r"\\\1", value)
            words.append(f'{name}="{escaped}"' if re.search(r"""[\s"']""", value) else flag)
    return " ".join(words)


def inherited_flags() -> list[str]:
    return debug_flags.split_environment(os.environ.get("XLA_FLAGS", ""))


def with_flags(flags: Sequence[str], command: str) -> str:
    """A shell command, run with these debug flags after those of the environment."""
    value = xla_flags([*inherited_flags(), *flags])
    return f"XLA_FLAGS={shlex.quote(value)} {command}" if value else command


def shell_command(words: Sequence[str]) -> str:
    """A command that repeats these words under the present XLA_FLAGS."""
    return with_flags([], shlex.join(words))


def check_flags(flags: Sequence[str], refused: Role, why: str) -> command_line.CommandLine:
    """The flags for hlo-opt that follow a command's "--"."""
    line = command_line.parse(flags)
    if line.inputs:
        raise UsageError(f"'{line.inputs[0]}' after '--' is no flag; write --name=value")
    for flag in having(refused, flags):
        raise UsageError(f"{flag} {why}")
    return line
