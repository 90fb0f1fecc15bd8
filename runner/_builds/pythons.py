"""The Python in which a jaxlib can be loaded. Its library links to one version's C API."""

import contextlib
import re
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from .._base import cache, installation
from .._base.errors import SetupError
from .._base.files import DATA_FOLDER
from .._base.installation import Build
from . import store

# Python runs this as it starts, and so do the workers and programs that tests start.
_SITECUSTOMIZE = """\
import os, site
for folder in filter(None, os.environ.get("HLO_LIT_USER_SITES", "").split(os.pathsep)):
    site.addsitedir(folder)
"""


def jaxlib_in(sites: Sequence[str], name: str, python: str = "") -> Build:
    """With a Python of its own, unless this one has its version and the packages that it needs."""
    build = next(installation.jaxlibs(sites), None)
    if not build:
        raise SetupError(
            f"the jaxlib of {name} has no libjax_common library; hlo-lit needs 0.7.1 or later"
        )
    here = sorted(each for site in sys.path for each in installation.metadata_folders(site))
    question = f"needs of {build.library} in {sys.executable} with {here}"
    abi, needs, is_met = cache.remember(build.library, question, lambda: _needs(build))
    if abi == _own_abi() and is_met:
        return build
    try:
        return build._replace(python=_environment(abi, needs, python))
    except SetupError as error:
        if abi == _own_abi():
            return build  # Only a run imports those packages.
        raise SetupError(f"{name} is built for {abi}, and this is {_own_abi()}: {error}") from None


def _own_abi() -> str:
    threads = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    return "cp{}{}".format(*sys.version_info) + threads


def _needs(build: Build) -> tuple[str, list[str], bool]:
    """Its ABI, its requirements, and whether this Python has them."""
    import importlib.metadata

    from packaging.requirements import Requirement

    def is_installed(wanted: Requirement) -> bool:
        found = next(iter(importlib.metadata.distributions(name=wanted.name)), None)
        return found is not None and wanted.specifier.contains(found.version, prereleases=True)

    site = str(build.library.parents[1])
    for wheel in importlib.metadata.distributions(name="jaxlib", path=[site]):
        abi = re.search(r"(?m)^Tag: \w+-(cp3\d+t?)-", wheel.read_text("WHEEL") or "")
        needs = [each for each in map(Requirement, wheel.requires or []) if not each.marker]
        return abi[1] if abi else _own_abi(), [*map(str, needs)], all(map(is_installed, needs))
    return _own_abi(), [], True


def _environment(abi: str, needs: list[str], suited: str) -> str:
    """The Python of an environment in the cache, in which this very hlo-lit runs."""
    from . import package_index

    # In an editable install the tools lie outside the package.
    package = DATA_FOLDER.parent
    parts = {"tools": package.with_name("tools"), **{e.name: e for e in package.iterdir()}}
    parts.pop("__pycache__", None)

    def fill(draft: Path) -> None:
        python, version = suited or sys.executable, (3, int(abi[3:].removesuffix("t")))
        if abi != _own_abi() and not suited:
            if abi.endswith("t") or version not in package_index.other_pythons():
                raise SetupError("there is no such Python here; install hlo-lit in one")
            python = package_index.other_pythons()[version]
        store.announce("an environment of Python {}.{}".format(*version))
        package_index.uv("venv", "--no-project", "--python", python, str(draft))
        pins = package_index.pins([*needs, *_own_requirements()], version)
        install = ("pip", "install", "--no-deps", "--only-binary=:all:", "-r", "-")
        package_index.uv(*install, "--python", str(draft / "bin/python"), stdin=pins)
        [site] = draft.glob("lib/python*/site-packages")
        (site / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        (site / "hlo_lit").mkdir()
        for name, target in parts.items():
            (site / "hlo_lit" / name).symlink_to(target)

    name = f"{abi}-{store.digest(needs, sorted(parts.items()), _SITECUSTOMIZE)}"
    python = store.folder() / name / "bin/python"
    if python.is_symlink() and not python.exists():
        with contextlib.suppress(SetupError):
            store.remove(python.parents[1])  # The Python that it was made from is gone.
    return str(store.entry(name, fill) / "bin/python")


def _own_requirements() -> list[str]:
    import importlib.metadata

    from packaging.requirements import Requirement

    return [
        f"{each.name}{each.specifier}"
        for each in map(Requirement, importlib.metadata.requires("hlo-lit") or [])
        if each.name not in ("jaxlib", "uv")
        and (not each.marker or each.marker.evaluate({"extra": ""}))
    ]
