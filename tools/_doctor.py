"""hlo-lit doctor: what was found, and how to mend what was not."""

import argparse
import contextlib
import os
import platform
import re
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

import hlo_lit
from hlo_lit import _cache, _installation, _platforms, _releases, _selftest
from hlo_lit._errors import Error, SetupError
from hlo_lit.native import features
from hlo_lit.native.symbols import SYMBOLS
from hlo_lit.testing import _tools


class _Note(Exception):
    """A finding that is worth mending, but leaves hlo-lit usable."""


def add_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    summary = "check the installation and say how to mend it"
    parser = commands.add_parser("doctor", help=summary, description=summary)
    parser.add_argument(
        "--symbols", action="store_true", help="list each private symbol, and what needs it"
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    print(f"hlo-lit {hlo_lit.__version__}, Python {platform.python_version()} ({sys.executable})")
    checks: dict[str, Callable[[], str]] = {
        "cpu": lambda: _compiler(_platforms.CPU),
        "cuda": lambda: _gpu(_platforms.CUDA),
        "ptxas": _ptxas,
        "nvdisasm": _nvdisasm,
        "cuda12": lambda: _gpu(_platforms.CUDA_12, "only P100 and V100 need this: "),
        "rocm": lambda: _gpu(_platforms.ROCM),
        "FileCheck": _filecheck,
        "cache": _cache_folder,
    }
    broken = []
    for name, check in checks.items():
        try:
            verdict, finding = "ok", check()
        except _Note as note:
            verdict, finding = "note", str(note)
        except Error as error:
            verdict, finding = "BROKEN", str(error)
            broken.append(name)
        print(f"{name:<10}{verdict:<7}{finding}".replace("\n  ", "\n" + " " * 17), flush=True)
    for which in (_platforms.CPU, *_platforms.EXTRAS.values()) if options.symbols else ():
        with contextlib.suppress(SetupError):  # Told above.
            print("\n".join(_symbols(which.build())))
    if broken:
        print(f"hlo-lit: error: mend {' and '.join(broken)} as shown above", file=sys.stderr)
    return 1 if broken else 0


def _compiler(which: _platforms.Platform) -> str:
    build = which.build()
    verdicts, inventory = _selftest.retest(which), _selftest.inventory(build)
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
    pin = _releases.pinned(build.distribution)
    if pin and _releases.numbers(pin) < _releases.numbers(build.version):
        lines += [f"This is newer than {pin}, on which hlo-lit's own suite is verified."]
    if lost:
        raise SetupError("\n  ".join(lines))
    return "\n  ".join(lines)


def _gpu(which: _platforms.Platform, if_missing: str = "") -> str:
    try:
        build = which.build()
    except SetupError as error:
        raise _Note(f"{if_missing}{error}") from None
    finding = "\n  ".join(filter(None, [_compiler(which), _installation.mismatch(build)]))
    if _installation.is_ahead(build):
        raise _Note(finding)
    return finding


def _symbols(build: _installation.Build) -> Iterator[str]:
    inventory = _selftest.inventory(build)
    yield f"\nSymbols of {build}, and the features that need them"
    for name, symbol in SYMBOLS.items():
        if needing := features.needing(symbol, build.compiler):
            state = "found" if inventory.found(name) else "not needed"
            shown = "all" if features.EVERY_COMPILE in needing else ", ".join(needing)
            yield f"  {'MISSING' if name in inventory.missing else state:<12}{name:<42}{shown}"
            if name in inventory.missing:
                yield from (f"{'':<14}sought as {each}" for each in symbol.patterns)


def _cuda_plugin() -> _installation.Build:
    try:
        return _installation.cuda_plugin()
    except SetupError:
        raise _Note("not needed without the CUDA compiler") from None


def _ptxas() -> str:
    ptxas = _installation.cuda_toolkit(_cuda_plugin()) / "bin/ptxas"
    return f"{_version_of(ptxas)}, with libdevice\n  {ptxas}"


def _nvdisasm() -> str:
    _cuda_plugin()
    try:
        nvdisasm = _installation.nvdisasm()
    except SetupError as error:
        raise _Note(error) from None
    return f"{_version_of(nvdisasm)}\n  {nvdisasm}"


def _version_of(tool: Path) -> str:
    try:
        output = subprocess.run([tool, "--version"], capture_output=True, check=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SetupError(f"{tool} does not run ({error}); reinstall its wheel") from None
    version = re.search(r"V([\d.]+)", output.stdout)
    return version[1] if version else "unknown version"


def _filecheck() -> str:
    found = _tools.find_filecheck()
    if not found.is_llvm:
        raise _Note(_tools.WEAKER_VERDICTS)
    return f"{found.description}\n  {found.command[0]}"


def _cache_folder() -> str:
    folder = _cache.directory()
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise _Note(f"cannot write to {folder}, so every run is slower; set HLO_LIT_CACHE_DIR")
    return str(folder)
