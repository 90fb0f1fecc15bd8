"""hlo-lit doctor: what was found, and how to mend what was not."""

import argparse
import contextlib
import functools
import os
import platform
import re
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

from hlo_lit import _platforms as platforms
from hlo_lit import _selftest as selftest
from hlo_lit._base import cache, installation, known_releases
from hlo_lit._base.errors import Error, SetupError
from hlo_lit._base.version import VERSION
from hlo_lit._platforms.platform import Tool
from hlo_lit.native import features
from hlo_lit.native.symbols import SYMBOLS
from hlo_lit.testing._filecheck import finder

from .._cli.messages import complain


class _Caveat(Exception):
    """A finding that is worth mending, but leaves hlo-lit usable."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--symbols", action="store_true", help="list each private symbol, and what needs it"
    )


def run(options: argparse.Namespace) -> int:
    print(f"hlo-lit {VERSION}, Python {platform.python_version()} ({sys.executable})")
    compilers = [platforms.CPU, *platforms.EXTRAS.values()]
    checks: dict[str, Callable[[], str]] = {}
    for each in compilers:
        examine = _compiler if each is compilers[0] else _plugin
        checks[each.feature] = functools.partial(examine, each)
        checks |= {name: functools.partial(_tool, each, tool) for name, tool in each.tools.items()}
    checks |= {"FileCheck": _filecheck, "cache": _cache_folder}
    broken = []
    for name, check in checks.items():
        try:
            verdict, finding = "ok", check()
        except _Caveat as note:
            verdict, finding = "note", str(note)
        except Error as error:
            verdict, finding = "BROKEN", str(error)
            broken.append(name)
        print(f"{name:<10}{verdict:<7}{finding}".replace("\n  ", "\n" + " " * 17), flush=True)
    for which in compilers if options.symbols else ():
        with contextlib.suppress(SetupError):  # Told above.
            print("\n".join(_symbols(which.build())))
    if broken:
        complain(f"mend {' and '.join(broken)} as shown above")
    return 1 if broken else 0


def _compiler(which: platforms.Platform) -> str:
    build, verdicts = selftest.retest(which)
    inventory = features.inventory(build)
    causes = {name: inventory.cause_of_loss(name) or each.fault for name, each in verdicts.items()}
    lost = {name: cause for name, cause in causes.items() if cause}
    working = "working: " + ", ".join(name for name in causes if name not in lost)
    lines = [
        f"{build} has lost {', '.join(lost)}" if lost else f"{build} passed the self-test",
        str(build.library),
        *textwrap.wrap(working, 80, subsequent_indent=" " * 9, break_on_hyphens=False),
    ]
    for name, cause in lost.items():
        lines += [f"lost: {name} ({features.FEATURES[name].title}): {cause}"]
        lines += [f"      {inventory.advice(name)}"]
    pin = known_releases.pinned(build.distribution)
    if pin and known_releases.numbers(pin) < known_releases.numbers(build.version):
        lines += [f"This is newer than {pin}, on which hlo-lit's own suite is verified."]
    if lost:
        raise SetupError("\n  ".join(lines))
    return "\n  ".join(lines)


def _plugin(which: platforms.Platform) -> str:
    try:
        build = which.build()
    except SetupError as error:
        raise _Caveat(f"{which.purpose}{error}") from None
    finding = "\n  ".join(filter(None, [_compiler(which), installation.mismatch(build)]))
    if installation.is_ahead(build):
        raise _Caveat(finding)
    return finding


def _symbols(build: installation.Build) -> Iterator[str]:
    inventory = features.inventory(build)
    yield f"\nSymbols of {build}, and the features that need them"
    for name, symbol in SYMBOLS.items():
        if needing := features.needing(symbol, build.compiler):
            state = "found" if inventory.found(name) else "not needed"
            shown = "all" if features.EVERY_COMPILE in needing else ", ".join(needing)
            yield f"  {'MISSING' if name in inventory.missing else state:<12}{name:<42}{shown}"
            if name in inventory.missing:
                yield from (f"{'':<14}sought as {each}" for each in symbol.patterns)


def _tool(which: platforms.Platform, tool: Tool) -> str:
    try:
        which.build()
    except SetupError:
        raise _Caveat(f"not needed without the {which.title} compiler") from None
    try:
        path = tool.find()
    except SetupError as error:
        raise _Caveat(error) if tool.wheel else error from None
    return f"{_version_of(path)}\n  {path}"


def _version_of(tool: Path) -> str:
    try:
        output = subprocess.run([tool, "--version"], capture_output=True, check=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SetupError(f"{tool} does not run ({error}); reinstall its wheel") from None
    version = re.search(r"V([\d.]+)", output.stdout)
    return version[1] if version else "unknown version"


def _filecheck() -> str:
    found = finder.find_filecheck()
    if not found.is_llvm:
        raise _Caveat(finder.WEAKER_VERDICTS)
    return f"{found.description}\n  {found.command[0]}"


def _cache_folder() -> str:
    folder = cache.directory()
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise _Caveat(f"cannot write to {folder}, so every run is slower; set HLO_LIT_CACHE_DIR")
    return str(folder)
