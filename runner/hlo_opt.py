"""The hlo-opt command: flags in, text out."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from . import _platforms
from ._base.errors import CompilerCrash, CompilerTimeout, Error, SetupError, UsageError, failure_of
from ._base.failure import Failure, report_outcome
from ._base.files import NO_ROOM, write_whole
from ._base.section import SEPARATOR, Section
from ._base.version import VERSION
from ._client import Client, Sinks
from ._compile import jobs
from ._input import dump_folder, saved_executable, source
from ._platforms.platform import Platform
from ._process.isolation import die_by
from ._request import command_line
from ._request.command_line import CommandLine
from ._request.options import OPTIONS, SPECIFICATION_FLAG, Role, name_of
from ._request.setup import Request, Setup

_SHAPES_A_COMPILE = Role.PASSES | Role.START | Role.STOP | Role.SHOWS_PASSES | Role.FIGURES


class _Terminated(BaseException):
    """A signal that ends the command, raised so that clean-up runs first."""


def run() -> NoReturn:
    """The installed command. A crash or hang ends in a signal, so `not hlo-opt` fails on it."""

    def terminate(number: int, _frame: object) -> NoReturn:
        raise _Terminated(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, terminate)
    try:
        status = _main(sys.argv[1:])
    except _Terminated as terminated:
        status = -terminated.args[0]
    except BrokenPipeError:
        status = -signal.SIGPIPE
    except Exception as defect:
        sys.excepthook(*sys.exc_info())
        report_outcome(Failure("refusal", f"hlo-lit has a defect: {defect!r}"))
        status = -signal.SIGABRT
    if status < 0:
        die_by(-status)
    sys.exit(status)


def _main(arguments: Sequence[str]) -> int:
    """The exit status, or minus the signal to die by."""
    try:
        line = command_line.parse(arguments)
        sinks = Sinks(lambda message: _say(f"hlo-opt: warning: {message}"), _say, _print)
        _write(answer(line, os.environ, sinks, fork=True), line.get("o"))
    except (Error, MemoryError) as caught:
        no_memory = CompilerCrash("there is not enough memory for this input; give hlo-opt more")
        error = caught if isinstance(caught, Error) else no_memory
        if error.partial_output:
            # Not to --o, which a failure leaves alone.
            with contextlib.suppress(Error, BrokenPipeError):
                _print(error.partial_output)
        report_outcome(failure_of(error))
        _say(f"hlo-opt: error: {error}")
        return -signal.SIGABRT if isinstance(error, CompilerCrash | CompilerTimeout) else 1
    report_outcome(None)
    return 0


def answer(
    line: CommandLine,
    environment: Mapping[str, str],
    sinks: Sinks,
    fork: bool,
    stdin: bytes | None = None,
) -> bytes:
    """What the command prints."""
    if line.get("help"):
        return command_line.usage().encode()
    if line.get("version"):
        return _versions().encode()

    listing = next((name for name in _LISTINGS if line.get(name)), None)
    if not listing and len(line.inputs) == 1 and _takes_a_dumps_flags(line):
        path, flags = from_dump(line.inputs[0], line, sinks, fork)
        line = line.over(flags)._replace(inputs=[path])
    request = line.request()
    sections = [] if listing else read_sections(line, stdin)
    client = Client(setup_for(line, environment, sections), line.timeout(), sinks, fork)
    if listing:
        return _LISTINGS[listing](client).encode()

    instead = line.having(Role.INSTEAD)
    if instead and request != Request():
        other = (*line.having(_SHAPES_A_COMPILE), f"stage={request.stage}")[0]
        raise UsageError(f"--{instead[-1]} runs no pass; drop it or --{other}")
    if len(instead) > 1:
        raise UsageError("--emit-proto and --print-pipeline each replace the output; keep one")
    if line.get("print-pipeline"):
        from ._compile import pass_jobs

        pipelines = client.run(pass_jobs.own_pipelines, sections)
        return f"\n{SEPARATOR}\n".join(map(str, pipelines)).encode()
    outputs = (
        client.run(jobs.emit_protos, sections) if instead else client.compile(sections, request)
    )
    if request.stage == "executable" or request.json:
        return b"\n".join(outputs)
    # Test runs ask for separators, so that FileCheck can keep each section to its own output.
    between = f"{SEPARATOR}\n".encode() if environment.get("HLO_OPT_SEPARATORS") else b""
    return between.join(output + b"\n" for output in outputs)


def _takes_a_dumps_flags(line: CommandLine) -> bool:
    """One file of a dump is compiled as it stands if the caller says for what, or picks passes."""
    decided = {"target", SPECIFICATION_FLAG} & line.names() or line.having(
        Role.PASSES | Role.INSTEAD
    )
    return os.path.isdir(line.inputs[0]) or not decided


def from_dump(
    path: str, line: CommandLine, sinks: Sinks, fork: bool = False
) -> tuple[str, list[str]]:
    """The module that a path means and, if it is a dump's, the flags that `line` leaves open."""
    if path != "-" and os.path.isdir(path):
        path = str(dump_folder.module_in(path))
    if not (files := dump_folder.companions(Path(path))):
        return path, []
    from ._compile.dump_flags import flags_of

    flags = Client(_reader_of(files), None, sinks, fork).run(flags_of, Path(path))
    dropped = line.names() & OPTIONS.keys()
    theirs = _platforms.of(_platforms.setup_of(command_line.parse(flags), {}))
    fits = (line.get("platform") or theirs.name).lower() in (theirs.name, theirs.maker and "gpu")
    if {"target", SPECIFICATION_FLAG} & line.names() or not fits:
        dropped |= {"platform", "target", SPECIFICATION_FLAG, "topology", "device_assignment"}
    owner = _platforms.owner(line.get("target")) or theirs
    if flags[:1] == ["--platform=gpu"] and not (fits and owner.name == theirs.name):
        sinks.warn(f"{path} was dumped for another platform, so its flags are left out")
        return path, []
    return path, [each for each in flags if name_of(each) not in dropped]


def _reader_of(dump: Mapping[str, Path]) -> Setup:
    """A plugin may be of another release than jaxlib, with other flags and defaults."""
    if gpu := dump.get(dump_folder.SPECIFICATION):
        platform = _platforms.of(Setup("gpu", flags=(f"--{SPECIFICATION_FLAG}={gpu}",)))
        with contextlib.suppress(SetupError):
            platform.build()
            return Setup(platform.name)
    return Setup("transforms")


def setup_for(line: CommandLine, environment: Mapping[str, str], sections: list[Section]) -> Setup:
    """A saved executable knows its platform."""
    saved = sections and sections[0].format == "executable"
    default = saved_executable.read(sections[0].data, sections[0].file).platform if saved else ""
    return _platforms.setup_of(line, environment, default)


def read_sections(line: CommandLine, stdin: bytes | None = None) -> list[Section]:
    if len(line.inputs) > 1:
        raise UsageError(
            f"give one input file, not {', '.join(line.inputs)}; a flag's value follows an '='"
        )
    if not line.inputs and stdin is None and os.isatty(0):
        raise UsageError("give an input file, or '-' to type a module; see --help")
    path = line.inputs[0] if line.inputs else "-"
    return source.read(path, line.get("format"), "split-input-file" in line.values, stdin)


def _print(printed: bytes) -> None:
    _write(printed.removesuffix(b"\n"), None)


def _write(output: bytes, path: str | None) -> None:
    try:
        if path in (None, "-", "/dev/stdout"):
            with open(1, "wb", closefd=False) as stdout:
                stdout.write(output + b"\n")
        else:
            write_whole(Path(str(path)), output)
    except BrokenPipeError:
        raise
    except OSError as error:
        advice = "free some space, or " * (error.errno in NO_ROOM) + "choose another place with --o"
        raise UsageError(
            f"cannot write {path or 'to stdout'}: {error.strerror}; {advice}"
        ) from None


def _versions() -> str:
    lines = [f"hlo-opt (hlo-lit) {VERSION}"]
    for name, platform in {"cpu": _platforms.CPU, **_platforms.EXTRAS}.items():
        try:
            lines.append(f"{name}: {platform.build()}")
        except SetupError:
            lines.append(f"{name}: not installed; see hlo-lit doctor")
    return "\n".join(lines)


def _target_table(client: Client) -> str:
    own = client.platform
    if not own.targets():
        raise UsageError(f"--platform={own.name} has no targets; pass cpu or gpu")
    shown: Sequence[Platform] = _platforms.GPUS if client.setup.platform.lower() == "gpu" else [own]
    return "\n".join(
        f"{name:<14}{description}{' (default)' * (name == own.default_target)}"
        for platform in shown
        for name, description in platform.targets().items()
    )


def _flag_table(client: Client) -> str:
    return "\n".join(f"--{f.name}={f.default}\t{f.type}\t{f.help}" for f in client.settings.flags)


_LISTINGS: dict[str, Callable[[Client], str]] = {
    "list-stages": lambda client: "\n".join(client.platform.stages),
    "list-passes": lambda client: ",".join(client.passes()),
    "list-targets": _target_table,
    "list-flags": _flag_table,
}


def _say(line: str) -> None:
    # A full or closed stderr must not change the result.
    with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stderr:
        stderr.write(f"{line}\n".encode(errors="backslashreplace"))


if __name__ == "__main__":
    run()
