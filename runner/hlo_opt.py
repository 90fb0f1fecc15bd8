"""The hlo-opt command: flags in, text out."""

import functools
import os
import re
import resource
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn, TypeVar

from . import _command_line, _installation, _isolation, _platforms, _selftest, _source, _stages
from ._command_line import CommandLine
from ._errors import CompilerCrash, CompilerTimeout, Error, SetupError, UsageError
from ._files import write_whole
from ._setup import Setup
from ._version import VERSION
from ._worker import Worker

T = TypeVar("T")

# XLA counts positions in its input, and protobuf the bytes of a message, in 32 bits.
MAX_INPUT_BYTES = 2**31 - 1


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
    return 0


def _answer(line: CommandLine) -> bytes:
    if line.get("help"):
        return _command_line.usage().encode()
    if line.get("version"):
        return _versions().encode()

    setup = line.setup(_default_platform(line), os.environ)
    platform = _platforms.named(setup.platform)
    platform.check_target(setup.target)
    if line.get("list-stages"):
        return "\n".join(platform.stages).encode()
    if line.get("list-targets"):
        return _target_table(platform).encode()
    if line.get("list-flags"):
        flags = _in_worker(line, setup, functools.partial(_stages.list_flags, setup)).value
        return "\n".join(f"--{f.name}={f.default}\t{f.type}\t{f.help}" for f in flags).encode()

    stage = line.get("stage") or "hlo"
    if line.get("emit-proto") and stage != "hlo":
        raise UsageError(f"--emit-proto prints the input as it is; drop it or --stage={stage}")
    platform.check_stage(stage)
    sections = _read_sections(line)
    if line.get("emit-proto"):
        job = functools.partial(_stages.emit_protos, setup, sections)
    else:
        job = functools.partial(_stages.compile_sections, setup, sections, stage)
    outputs, printed = _in_worker(line, setup, job)
    if printed:
        _write(printed.removesuffix(b"\n"), None)
    return b"".join(output + b"\n" for output in outputs)


def _default_platform(line: CommandLine) -> str:
    if line.get("emit-proto"):
        return "transforms"
    if line.get("list-flags") and not line.get("target"):
        # Both libraries have the same flags, and this one is always there.
        return "cpu"
    return os.environ.get("HLO_OPT_PLATFORM") or "gpu"


def _in_worker(line: CommandLine, setup: Setup, job: Callable[[Worker], T]) -> _isolation.Result[T]:
    timeout = line.timeout()
    build = _selftest.require_sound(_platforms.named(setup.platform))
    if mismatch := _installation.mismatch(build):
        _warn(mismatch)
    if setup.logging.min_severity == 0:
        return _isolation.run(job, timeout=timeout, warn=_warn, log=_say)
    # Unasked-for logs wait for success: after a failure, our message has what matters of them.
    held: list[str] = []
    result = _isolation.run(job, timeout=timeout, warn=_warn, log=held.append)
    for logged in held:
        _say(re.sub(r"^[WE]\d{4} [\d:.]+ +\d+ (\S+)\] ", r"hlo-opt: warning: \1: ", logged))
    return result


def _read_sections(line: CommandLine) -> list[_source.Section]:
    if len(line.inputs) > 1:
        raise UsageError(
            f"give one input file, not {', '.join(line.inputs)}; a flag's value follows an '='"
        )
    if not line.inputs and os.isatty(0):
        raise UsageError("give an input file, or '-' to type a module; see --help")
    path = line.inputs[0] if line.inputs else "-"
    name = "<stdin>" if path == "-" else path
    format_ = _source.choose_format(line.get("format"), path)
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = bytearray()
            size = os.fstat(file.fileno()).st_size
            while max(size, len(data)) <= MAX_INPUT_BYTES and (chunk := file.read(1 << 20)):
                data += chunk
    except OSError as error:
        raise UsageError(
            f"cannot read {name}: {error.strerror}; give the path of a module"
        ) from None
    if max(size, len(data)) > MAX_INPUT_BYTES:
        raise UsageError(f"{name} is over the limit of 2 GiB; dump it without large constants")
    return _source.sections(bytes(data), name, format_, bool(line.get("split-input-file")))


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
        raise UsageError(
            f"cannot write {path or 'to stdout'}: {error.strerror}; choose another place with --o"
        ) from None


def _versions() -> str:
    lines = [f"hlo-opt (hlo-lit) {VERSION}"]
    for platform in (_platforms.CPU, _platforms.CUDA):
        try:
            lines.append(f"{platform.name}: {platform.build()}")
        except SetupError:
            lines.append(f"{platform.name}: not installed; see hlo-lit doctor")
    return "\n".join(lines)


def _target_table(platform: _platforms.Platform) -> str:
    if not platform.targets():
        raise UsageError(f"--platform={platform.name} has no targets; pass cpu or gpu")
    return "\n".join(
        f"{name:<14}{description}{' (default)' * (name == platform.default_target)}"
        for name, description in platform.targets().items()
    )


def _warn(message: str) -> None:
    _say(f"hlo-opt: warning: {message}")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
