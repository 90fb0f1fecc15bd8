"""Runs lit on an emulated AArch64 Linux, from an x86-64 Debian that has qemu-user.

    python scripts/test_on_arm.py FOLDER [--suite trixie] [--jaxlib VERSION] [-- COMMAND...]

FOLDER gets Debian's arm64 Python, the aarch64 wheels and the cache; nothing outside it changes.
COMMAND is lit, pytest, hlo-opt, hlo-lit or python, with its arguments. By default lit runs
testsuite/cpu. The code under test is this checkout's.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from hlo_lit._base import known_releases
from hlo_lit.testing._filecheck.finder import find_filecheck

PROJECT = Path(__file__).absolute().parent.parent
PYTHONS = {"bookworm": "3.11", "trixie": "3.13"}
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"

# Every feature, with pointer authentication by qemu's quick algorithm instead of Arm's.
CPU = "max,pauth-impdef=on"

# qemu would show this machine's /proc/cpuinfo, on which XLA's runtime libraries crash.
CPUINFO = """processor\t: {}
Features\t: fp asimd aes crc32 atomics fphp asimdhp asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x3
CPU part\t: 0xd0c
CPU revision\t: 1

"""

ENTRIES = {
    "hlo-opt": ["-c", "from hlo_lit.hlo_opt import run; run()"],
    "hlo-lit": ["-c", "from hlo_lit.tools import run; run()"],
    "lit": ["-c", "from lit.main import main; main()"],
    "pytest": ["-m", "pytest", "-p", "hlo_lit.testing._pytest.plugin"],
    "python": [],
}


def unpack_debian(folder: Path, suite: str) -> None:
    """Fill folder/root with Python and its libraries, by an apt whose state is all in `folder`."""
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirrors = subprocess.check_output(listing, text=True).split()
    mirror = next(each for each in mirrors if each.rstrip("/").endswith("/debian"))
    apt = folder / "apt"
    for part in ("etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/cache/apt/archives/partial"):
        (apt / part).mkdir(parents=True, exist_ok=True)
    (apt / "status").touch()
    (apt / "etc/apt/sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror} {suite} main\n")
    (apt / "config").write_text(
        f'Dir "{apt}/"; Dir::State::status "{apt}/status"; Dir::State::lists "{apt}/lists";\n'
        'APT::Architecture "arm64"; APT::Architectures { "arm64"; }; Acquire::Languages "none";\n'
    )
    (apt / "lists/partial").mkdir(parents=True, exist_ok=True)
    packages = [f"python{PYTHONS[suite]}", "libstdc++6"]
    download = ["install", "--download-only", "--no-install-recommends", *packages]
    for command in (["update"], download):
        environment = {**os.environ, "APT_CONFIG": str(apt / "config")}
        subprocess.run(["apt-get", "-qq", *command], env=environment, check=True)
    for package in (apt / "var/cache/apt/archives").glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder / "root"], check=True)
    if not (folder / "root/lib").exists():
        (folder / "root/lib").symlink_to("usr/lib")


def make_environment(folder: Path, version: str, jaxlib: str) -> None:
    """A virtual environment whose `python` is a script, so that no binfmt_misc entry is needed."""
    root, venv = folder / "root", folder / "venv"
    site = venv / f"lib/python{version}/site-packages"
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    wheels = [*project["dependencies"], "pytest", f"jaxlib=={jaxlib}"]
    where = ["--python-platform", "aarch64-manylinux_2_28", "--python-version", version]
    uv = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--quiet"]
    subprocess.run([*uv, "--no-cache", *where, "--target", site, *wheels], check=True)
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("".join(map(CPUINFO.format, range(os.cpu_count() or 1))))
    (venv / "pyvenv.cfg").write_text(f"home = {root}/usr/bin\n")
    (venv / "bin").mkdir(exist_ok=True)
    qemu = [str(shutil.which("qemu-aarch64")), "-cpu", CPU, "-L", str(root)]
    python = shlex.quote(str(root / f"usr/bin/python{version}"))
    (venv / "bin/python").write_text(f'#!/bin/sh\nexec {shlex.join(qemu)} -0 "$0" {python} "$@"\n')
    (venv / "bin/python").chmod(0o755)


def copy_project(folder: Path, version: str) -> None:
    package = folder / f"venv/lib/python{version}/site-packages/hlo_lit"
    for source, target in (("runner", package), ("tools", package / "tools")):
        shutil.copytree(PROJECT / source, target, dirs_exist_ok=True)
    # A copy, so that lit's Output folder and its record of test times land here.
    shutil.rmtree(folder / "work/testsuite", ignore_errors=True)
    shutil.copytree(PROJECT / "testsuite", folder / "work/testsuite")
    shutil.copy(PROJECT / "lit.cfg.py", folder / "work")


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--suite", choices=PYTHONS, default="trixie")
    parser.add_argument("--jaxlib", default=known_releases.pinned("jaxlib"))
    ours, _, rest = "\0".join(sys.argv[1:]).partition("\0--\0")
    options = parser.parse_args(ours.split("\0") if ours else [])
    name, *arguments = (
        rest.split("\0") if rest else ["lit", "-v", "--timeout=3600", "testsuite/cpu"]
    )
    if name not in ENTRIES:
        parser.error(f"the command is {name}; give one of {', '.join(ENTRIES)}")
    if not shutil.which("qemu-aarch64"):
        parser.error("qemu-aarch64 was not found; run: apt-get install qemu-user")

    folder = options.folder.absolute() / f"{options.suite}-{options.jaxlib}"
    version, python = PYTHONS[options.suite], folder / "venv/bin/python"
    if not python.exists():
        unpack_debian(folder, options.suite)
        make_environment(folder, version, options.jaxlib)
    copy_project(folder, version)
    # LLVM's FileCheck wheel is for x86-64 alone. It only reads text, so this machine's serves.
    filecheck = find_filecheck()
    path = [os.path.dirname(filecheck.command[0])] * filecheck.is_llvm
    environment = {
        **os.environ,
        "HLO_LIT_CACHE_DIR": str(folder / "cache"),
        "PATH": os.pathsep.join([*path, os.environ["PATH"]]),
    }
    command = [str(python), *ENTRIES[name], *arguments]
    return subprocess.run(command, cwd=folder / "work", env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
