"""hlo-lit doctor: what was found, and how to mend what was not."""

import argparse
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import hlo_lit
from hlo_lit import _cache, _installation, _platforms, _selftest
from hlo_lit._errors import Error, SetupError
from hlo_lit.testing import _tools


class _Note(Exception):
    """A finding that is worth mending, but leaves hlo-lit usable."""


def add_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    summary = "check the installation and say how to mend it"
    commands.add_parser("doctor", help=summary, description=summary).set_defaults(run=_run)


def _run(_options: argparse.Namespace) -> int:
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
    if broken:
        print(f"hlo-lit: error: mend {' and '.join(broken)} as shown above", file=sys.stderr)
    return 1 if broken else 0


def _compiler(which: _platforms.Platform) -> str:
    build = which.build()
    _selftest.run(which)
    return f"{build} passed the self-test\n  {build.library}"


def _gpu(which: _platforms.Platform, if_missing: str = "") -> str:
    try:
        mismatch = _installation.mismatch(which.build())
    except SetupError as error:
        raise _Note(f"{if_missing}{error}") from None
    finding = _compiler(which)
    if mismatch:
        raise _Note(f"{finding}\n  {mismatch}")
    return finding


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
