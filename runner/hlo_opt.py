"""The hlo-opt command: flags in, text out."""

import contextlib
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from . import _command_line, _executable, _platforms, _source
from ._api import Compiler
from ._command_line import CommandLine
from ._errors import CompilerCrash, CompilerTimeout, Error, SetupError, UsageError
from ._files import NO_ROOM, write_whole
from ._setup import Request
from ._source import Section
from ._version import VERSION

_CHOOSE_PASSES = (
    "passes",
    "passes-file",
    "start-from",
    "stop-after",
    "print-after",
    "print-changed",
    "expect",
    "json",
    "stage",
)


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
    except Exception:
        traceback.print_exc()
        status = -signal.SIGABRT
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def _main(arguments: Sequence[str]) -> int:
    """The exit status, or minus the signal to die by."""
    try:
        line = _command_line.parse(arguments)
        _write(_answer(line), line.get("o"))
    except Error as error:
        _say(f"hlo-opt: error: {error}")
        return -signal.SIGABRT if isinstance(error, CompilerCrash | CompilerTimeout) else 1
    except MemoryError:
        _say("hlo-opt: error: there is not enough memory for this input; give hlo-opt more")
        return -signal.SIGABRT
    return 0


def _answer(line: CommandLine) -> bytes:
    if line.get("help"):
        return _command_line.usage().encode()
    if line.get("version"):
        return _versions().encode()

    request = line.request()
    listing = next((name for name in _LISTINGS if line.get(name)), None)
    sections = [] if listing else _read_sections(line)
    setup = line.setup(_default_platform(line, sections), os.environ)
    compiler = Compiler._for_command(setup, line.timeout(), _warn, _say, _print)
    if listing:
        return _LISTINGS[listing](compiler).encode()

    for option in ("emit-proto", "print-pipeline"):
        if line.get(option) and request != Request():
            other = next(name for name in _CHOOSE_PASSES if name in line.values)
            given = f"--{other}" + (f"={line.values[other]}" if other == "stage" else "")
            raise UsageError(f"--{option} runs no pass; drop it or {given}")
    if line.get("emit-proto") and line.get("print-pipeline"):
        raise UsageError("--emit-proto and --print-pipeline each replace the output; keep one")
    if line.get("emit-proto"):
        outputs = compiler._emit_protos(sections)
    elif line.get("print-pipeline"):
        pipelines = compiler._pipelines(sections)
        return f"\n{_source.SEPARATOR}\n".join(map(str, pipelines)).encode()
    else:
        outputs = compiler._compile(sections, request)
    if request.stage == "executable" or request.json:
        return b"\n".join(outputs)
    # Test runs ask for separators, so that FileCheck can keep each section to its own output.
    between = f"{_source.SEPARATOR}\n".encode() if os.environ.get("HLO_OPT_SEPARATORS") else b""
    return between.join(output + b"\n" for output in outputs)


def _default_platform(line: CommandLine, sections: list[Section]) -> str:
    if sections and sections[0].format == "executable":
        return _executable.read(sections[0].data, sections[0].file).platform
    return line.default_platform(os.environ)


def _read_sections(line: CommandLine) -> list[Section]:
    if len(line.inputs) > 1:
        raise UsageError(
            f"give one input file, not {', '.join(line.inputs)}; a flag's value follows an '='"
        )
    if not line.inputs and os.isatty(0):
        raise UsageError("give an input file, or '-' to type a module; see --help")
    path = line.inputs[0] if line.inputs else "-"
    format_ = _source.choose_format(line.get("format"), path)
    name = "<stdin>" if path == "-" else path
    return _source.sections(
        _source.read_file(path), name, format_, "split-input-file" in line.values
    )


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


def _target_table(compiler: Compiler) -> str:
    if not compiler.targets():
        raise UsageError(f"--platform={compiler.platform} has no targets; pass cpu or gpu")
    own = _platforms.named(compiler.platform)
    shown = _platforms.GPUS if compiler._setup.platform.lower() == "gpu" else [own]
    return "\n".join(
        f"{name:<14}{description}{' (default)' * (name == own.default_target)}"
        for platform in shown
        for name, description in platform.targets().items()
    )


def _flag_table(compiler: Compiler) -> str:
    return "\n".join(f"--{f.name}={f.default}\t{f.type}\t{f.help}" for f in compiler.flags())


_LISTINGS: dict[str, Callable[[Compiler], str]] = {
    "list-stages": lambda compiler: "\n".join(compiler.stages()),
    "list-passes": lambda compiler: ",".join(compiler.passes()),
    "list-targets": _target_table,
    "list-flags": _flag_table,
}


def _warn(message: str) -> None:
    _say(f"hlo-opt: warning: {message}")


def _say(line: str) -> None:
    # A full or closed stderr must not change the result.
    with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stderr:
        stderr.write(f"{line}\n".encode(errors="backslashreplace"))
