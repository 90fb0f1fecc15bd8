"""A user's own build: a wheel, a folder of wheels, or a Python environment."""

import abc
import functools
import json
import os
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.version import Version

from .._base import installation
from .._base.errors import SetupError, UsageError
from .._base.installation import Build
from . import pythons, wheels
from .release import AT_VERSION, Choices, Release, best_plugin
from .wheels import WheelFile

# An editable jaxlib may be found by a hook, and lie on no path.
_ASK_FOR_SITES = """\
import importlib.util, json, os, sys
found = importlib.util.find_spec("jaxlib")
homes = [os.path.dirname(each) for each in found and found.submodule_search_locations or ()]
print(json.dumps(homes + sys.path))
"""
_WANTED = "give a wheel of jaxlib or of a jax-*-pjrt plugin, their folder, or their environment"


class _OwnBuild(Release, abc.ABC):
    """It has the compilers that it holds. An installed plugin would be another XLA."""

    _python = ""  # One that its jaxlib suits, if that is known.

    def __init__(self, name: str, jaxlib: str | None) -> None:
        self.name, self._jaxlib, self.has_jaxlib = name, jaxlib, jaxlib is not None

    @abc.abstractmethod
    def _sites(self, distributions: Iterable[str]) -> Sequence[str]: ...

    def jaxlib(self) -> Build:
        if not self.has_jaxlib:
            return super().jaxlib()
        build = pythons.jaxlib_in(self._sites(["jaxlib"]), self.name, self._python)
        return build._replace(release=self.name, jaxlib=build.version)

    def plugin(self, choices: Choices, compiler: str) -> Build | None:
        jaxlib = self._jaxlib or super().jaxlib().version
        if build := best_plugin(choices, compiler, self._sites(choices), jaxlib):
            tools = tuple(self._sites([]))  # An environment may have a ptxas of its own.
            return build._replace(release=self.name, jaxlib=jaxlib, sites=tools)
        return None

    def lack_of(self, title: str) -> str:
        return f"{self.name} has no {title} plugin; give --release a folder that holds its wheel"


class _Wheels(_OwnBuild):
    def __init__(self, name: str, files: Sequence[WheelFile]) -> None:
        self._files: dict[str, WheelFile] = {}
        for each in sorted(files, key=lambda each: not each.suits_python):
            first = self._files.setdefault(each.distribution, each)
            is_rival = first.version != each.version or first.pythons == each.pythons
            if each.is_compiler and first is not each and is_rival:
                raise UsageError(
                    f"{name} holds both {first.path.name} and {each.path.name}; name one wheel, "
                    "or try them all with hlo-lit releases"
                )
        jaxlib = self._files.get("jaxlib")
        super().__init__(name, jaxlib and str(jaxlib.version))

    def _sites(self, distributions: Iterable[str]) -> Sequence[str]:
        return [str(self._files[each].unpacked()) for each in distributions if each in self._files]


class _Environment(_OwnBuild):
    def __init__(self, name: str, python: str = "") -> None:
        """With no Python, it is a folder as site-packages is."""
        self._python = python
        self._paths = sites = _sites_of(python) if python else [name]
        found = next(installation.jaxlibs(sites), None)
        if not found and not any(os.path.isdir(f"{each}/jax_plugins") for each in sites):
            raise UsageError(f"{name} has no jaxlib and no plugin; {_WANTED}")
        super().__init__(name, found and found.version)

    def _sites(self, distributions: Iterable[str]) -> Sequence[str]:
        return self._paths


def at(name: str) -> Release:
    path = Path(name)
    try:
        if not path.exists() and AT_VERSION in name:
            folder, _, version = name.rpartition(AT_VERSION)
            files = wheels.in_folder(Path(folder))
            return _of_wheels(name, [each for each in files if each.version == Version(version)])
        if not path.is_dir():
            if path.suffix == ".whl":
                return _of_wheels(name, [WheelFile.at(path)])
            if not path.name.startswith("python"):
                raise UsageError(f"{name} is no wheel and no Python; {_WANTED}")
            return _Environment(name, name)
        if (python := path / "bin/python").is_symlink() or python.exists():
            return _Environment(name, str(python))
        if any(path.glob("*.whl")):
            return _of_wheels(name, wheels.in_folder(path))
        return _Environment(name)
    except OSError as error:
        raise SetupError(f"cannot read {name}: {error.strerror}; check the path") from None


def _of_wheels(name: str, files: Sequence[WheelFile]) -> Release:
    if not any(each.is_compiler and each.suits_machine for each in files):
        raise UsageError(f"{name} holds no compiler for this machine; {_WANTED}")
    return _Wheels(name, files)


@functools.cache
def _sites_of(python: str) -> list[str]:
    try:
        command = [python, "-E", "-c", _ASK_FOR_SITES]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, check=True, cwd="/"
        )
        return [each for each in json.loads(done.stdout.splitlines()[-1]) if os.path.isdir(each)]
    except (OSError, ValueError, IndexError, subprocess.CalledProcessError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it gave no answer"
        raise SetupError(f"{python} does not run ({cause}); mend that environment") from None
