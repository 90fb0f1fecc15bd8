"""The hlo-opt command: flags in, text out."""

import contextlib
import os
import shlex
import signal
import stat
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from . import _builds, _platforms
from ._base import machine_limits
from ._base.errors import CompilerCrash, CompilerTimeout, Error, SetupError, UsageError, failure_of
from ._base.failure import Failure
from ._base.files import NO_ROOM, explain, lacks_folder, write_whole
from ._base.version import VERSION
from ._client import Client, Interceptor, Outcome, Sinks, joined
from ._compile import viewer
from ._platforms.platform import Platform
from ._process.isolation import die_by, in_server
from ._request import settings
from ._request.compile import Compile
from ._request.settings import Settings
from ._resolve import Input, resolve
from ._resolve.layers import release_for
from ._reuse import store

_STDOUT = (None, "-", "/dev/stdout")


class _Terminated(BaseException):
    """A signal that ends the command, raised so that clean-up runs first."""


def run(interceptor: Interceptor | None = None) -> NoReturn:
    """The installed command. A crash or hang ends in a signal, so `not hlo-opt` fails on it."""

    interceptor = interceptor or Interceptor()

    def terminate(number: int, _frame: object) -> NoReturn:
        raise _Terminated(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, terminate)
    try:
        status = _main(sys.argv[1:], interceptor)
    except _Terminated as terminated:
        status = -terminated.args[0]
    except BrokenPipeError:
        status = -signal.SIGPIPE
    except Exception as defect:
        sys.excepthook(*sys.exc_info())
        failure = Failure("refusal", f"hlo-lit has a defect: {defect!r}")
        machine_limits.void_test_for(CompilerCrash(failure))
        interceptor.report(Outcome((), failure))
        status = -signal.SIGABRT
    if status < 0:
        die_by(-status)
    sys.exit(status)


def _main(arguments: Sequence[str], interceptor: Interceptor) -> int:
    """The exit status, or minus the signal to die by."""
    try:
        given = settings.parse(arguments)
        if (text := _information(given)) is not None:
            outputs, printed = [], text.encode()
        else:
            compile_ = resolve(_input_of(given), given, sinks=_sinks(), fork=True)
            compile_ = interceptor.alter(compile_)
            client = Client(compile_, _sinks(), fork=True)
            later = os.environ.get("HLO_OPT_QUESTIONS")
            # Only a server or the cache can bring the answers to later commands.
            if later and (in_server.get() or store.is_on()):
                from ._request import questions

                client.prepare_beside(questions.beside(arguments, later))
            outputs = client.outputs()
            printed = joined(compile_.request, outputs, bool(os.environ.get("HLO_OPT_SEPARATORS")))
        _write(printed, given.options.get("o"))
        if given.options.get("stage") == "html" and viewer.is_program(printed):
            _say_how_to_open(given.options.get("o"))
    except (Error, MemoryError, OSError) as caught:
        if not (error := _as_error(caught)):
            raise
        machine_limits.void_test_for(error)
        if error.partial_output:
            # Not to --o, which a failure leaves alone.
            with contextlib.suppress(Error, BrokenPipeError):
                _print(error.partial_output)
        interceptor.report(Outcome(failure=failure_of(error)))
        _say(f"hlo-opt: error: {error}")
        return -signal.SIGABRT if isinstance(error, CompilerCrash | CompilerTimeout) else 1
    interceptor.report(Outcome(outputs))
    return 0


def _as_error(caught: Exception) -> Error | None:
    """None for a defect of ours."""
    if isinstance(caught, OSError) and lacks_folder(caught):
        return UsageError(explain(caught))
    return caught if isinstance(caught, Error) else machine_limits.behind(caught)


def _input_of(given: Settings) -> str:
    if len(given.inputs) > 1:
        raise UsageError(
            f"give one input file, not {', '.join(given.inputs)}; a flag's value follows an '='"
        )
    if not given.inputs and os.isatty(0):
        raise UsageError("give an input file, or '-' to type a module; see --help")
    return given.inputs[0] if given.inputs else "-"


def _information(given: Settings) -> str | None:
    """The answer to an option that needs no input."""
    asked = {name for name, value in given.options.items() if value is True}
    if "help" in asked:
        return settings.usage()
    if "version" in asked:
        return _versions(release_for([given], os.environ))
    if not any(name.startswith("list-") for name in asked):
        return None
    compile_ = resolve(Input(), given)
    if "list-flags" in asked and not given.names() & {"platform", "target"}:
        try:
            _platforms.of(compile_).build(compile_.release)
        except SetupError:
            compile_ = Compile("cpu", release=compile_.release)  # It is the only compiler.
    client = Client(compile_, _sinks(), fork=True)
    if "list-stages" in asked:
        return "\n".join(client.platform.stages)
    if "list-passes" in asked:
        return ",".join(client.passes())
    if "list-targets" in asked:
        named = given.options.get("platform") or os.environ.get("HLO_OPT_PLATFORM") or "gpu"
        return _target_table(client.platform, every_gpu=named.lower() == "gpu")
    return "\n".join(f"--{f.name}={f.default}\t{f.type}\t{f.help}" for f in client.settings.flags)


def _sinks() -> Sinks:
    return Sinks(lambda message: _say(f"hlo-opt: warning: {message}"), _say, _print)


def _print(printed: bytes) -> None:
    _write(printed.removesuffix(b"\n"), None)


def _write(output: bytes, path: str | None) -> None:
    try:
        if path in _STDOUT:
            with open(1, "wb", closefd=False) as stdout:
                stdout.write(output + b"\n")
        else:
            write_whole(Path(str(path)), output)
    except BrokenPipeError:
        raise
    except OSError as error:
        advice = "choose another place with --o"
        if error.errno in NO_ROOM:
            advice = f"free some space, or {advice}"
        raise UsageError(
            f"cannot write {path or 'to stdout'}: {error.strerror}; {advice}"
        ) from None


def _say_how_to_open(path: str | None) -> None:
    start = "hlo-opt: note: this release's viewer is a program that serves the page"
    if path not in _STDOUT:
        _say(f"{start}; to see the graph, run {shlex.join(['python3', str(path)])}")
    elif not stat.S_ISFIFO(os.fstat(1).st_mode):
        _say(f"{start}; to see the graph, run python3 on a file that holds this output")


def _versions(release: str | None) -> str:
    lines, wheels = [f"hlo-opt (hlo-lit) {VERSION}"], _builds.named(release)
    for name, platform in {"cpu": _platforms.CPU, **_platforms.EXTRAS}.items():
        if platform.maker and wheels.is_fetched:
            lines.append(f"{name}: fetched when a compile needs it")
            continue
        try:
            lines.append(f"{name}: {platform.build(release)}")
        except SetupError:
            if wheels.name and not platform.maker:
                raise
            absent = "not installed; see hlo-lit doctor"
            lines.append(f"{name}: {f'not in {wheels.name}' if wheels.name else absent}")
    return "\n".join(lines)


def _target_table(own: Platform, every_gpu: bool) -> str:
    if not own.targets():
        raise UsageError(f"--platform={own.name} has no targets; pass cpu or gpu")
    shown: Sequence[Platform] = _platforms.GPUS if every_gpu and own.maker else [own]
    return "\n".join(
        f"{name:<14}{description}{' (default)' if name == own.default_target else ''}"
        for platform in shown
        for name, description in platform.targets().items()
    )


def _say(line: str) -> None:
    # A full or closed stderr must not change the result.
    with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stderr:
        stderr.write(f"{line}\n".encode(errors="backslashreplace"))


if __name__ == "__main__":
    run()
