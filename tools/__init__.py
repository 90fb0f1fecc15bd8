"""The hlo-lit command. Its subcommands are in commands/."""

import argparse
import contextlib
import importlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NoReturn

from hlo_lit import _builds
from hlo_lit._base import cache, files, host, machine_limits
from hlo_lit._base.errors import Error
from hlo_lit._base.version import VERSION

from ._cli.messages import complain, inform
from ._cli.options import release

if TYPE_CHECKING:
    from hlo_lit._client import Interceptor

__all__: list[str] = []

_COMMANDS = {
    "audit": "find tests that cannot fail, or that check less than they seem to",
    "blame": "find the pass that brings a fault in, and the fewest flags that avoid it",
    "capture": "run a JAX program and save each module that it compiles",
    "coverage": "disable each pass and drop each flag in turn, and report whether a test notices",
    "diff": "compare a module under two flag sets, targets or releases",
    "doctor": "check the installation and say how to mend it",
    "explore": "write a page with a compile's passes, stats, graph, buffers and generated code",
    "hunt": "look for unknown faults in XLA, and write a test and a report for each",
    "init": "make a suite with one passing test, or a GitHub workflow for snapshots",
    "new": "write a complete test from a module",
    "reduce": "shrink a module for as long as it fails in the same way",
    "releases": "find the releases of jaxlib on which a test fails",
    "run": "execute a module, and compare its results with XLA's evaluator",
    "update": "rerun tests, and rewrite their generated checks and snapshots",
    "upgrade": "show what another release of jaxlib would do to a suite",
}
# These give --release a meaning of their own.
_ON_SEVERAL_RELEASES = ("diff", "releases")
# These compile a thing again to learn whether XLA is steady, which a kept result would hide.
_REPEATING = ("blame", "hunt", "reduce", "releases", "upgrade")


def run(interceptor: "Interceptor | None" = None) -> NoReturn:
    sys.exit(_main(sys.argv[1:], owns_process=True, interceptor=interceptor))


def main(arguments: Sequence[str] | None = None) -> int:
    return _main(sys.argv[1:] if arguments is None else arguments, owns_process=False)


def _main(
    arguments: Sequence[str], owns_process: bool, interceptor: "Interceptor | None" = None
) -> int:
    try:
        host.require_supported()
        from hlo_lit._process import isolation
        from hlo_lit._reuse import store

        cache.settle()
        try:
            options = _parse(list(arguments))
            options.owns_process, options.interceptor = owns_process, interceptor
            with (
                isolation.interruptible(),
                _exporting(_builds.VARIABLE, getattr(options, "everywhere", None)),
                _exporting(store.SWITCH, "0" if arguments[0] in _REPEATING else None),
            ):
                status: int = options.command(options)
        except Exception as error:
            machine_limits.void_test_for(error)
            raise
        finally:
            _flush()
    except Error as error:
        complain(error)
        return 1
    except KeyboardInterrupt:
        inform("interrupted")
        return 130
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:
        reached = None if files.lacks_room(error) else machine_limits.behind(error)
        complain(reached or files.explain(error))
        return 1
    except MemoryError:
        complain("out of memory; lower -j, or give hlo-lit more")
        return 1
    return status


@contextlib.contextmanager
def _exporting(variable: str, value: str | None) -> Iterator[None]:
    """By way of a variable, a setting reaches every compile, test and script of a command."""
    before = os.environ.get(variable)
    try:
        if value:
            os.environ[variable] = value
        yield
    finally:
        os.environ.pop(variable, None)
        if before is not None:
            os.environ[variable] = before


def _flush() -> None:
    try:
        print(end="", flush=True)
    except OSError:
        # Python would try again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        raise


def _parse(arguments: list[str]) -> argparse.Namespace:
    """A command that sets the default `rest` gets there the words after "--", untouched."""
    parser = argparse.ArgumentParser(prog="hlo-lit", description="Tools around HLO tests.")
    parser.add_argument("--version", action="version", version=f"hlo-lit {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    named = [name for name in _COMMANDS if [name] == arguments[:1]]
    for name in named or _COMMANDS:
        module = importlib.import_module(f".commands.{name}", __name__)
        command = commands.add_parser(name, help=_COMMANDS[name], description=_COMMANDS[name])
        command.set_defaults(command=module.run)
        module.add_arguments(command)
        if name not in _ON_SEVERAL_RELEASES:
            help_ = f"compile with {_builds.FORMS}"
            command.add_argument(
                "--release", dest="everywhere", type=release, metavar="BUILD", help=help_
            )
    if named and "--" in arguments and command.get_default("rest") is not None:
        cut = arguments.index("--")
        options = parser.parse_args(arguments[:cut])
        options.rest = arguments[cut + 1 :]
        return options
    return parser.parse_args(arguments)
