"""An environment in the cache for each release of jaxlib, in which this very hlo-lit runs."""

import argparse
import contextlib
import functools
import hashlib
import importlib.metadata
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from hlo_lit import _platforms as platforms
from hlo_lit import _selftest as selftest
from hlo_lit._api import Compiler
from hlo_lit._base.errors import Error, SetupError
from hlo_lit._base.files import DATA_FOLDER

from .._cli import parallel
from .._cli.messages import inform, trying_to
from .._cli.options import argument_type
from . import package_index
from .environment import Environment

# Python runs this as it starts, and so do the workers and programs that tests start.
_SITECUSTOMIZE = """\
import os, site
for folder in filter(None, os.environ.get("HLO_LIT_USER_SITES", "").split(os.pathsep)):
    site.addsitedir(folder)
"""

version = argument_type(Version, "a version such as 0.11.1")


class Need(NamedTuple):
    version: str  # Of jaxlib.
    gpus: frozenset[str] = frozenset()  # Keys of platforms.EXTRAS.


class _PluginWheel(NamedTuple):
    name: str
    release: str


def release_of(version: str) -> str:
    """0.11.0.post1 and 0.11.0+local are builds of 0.11.0."""
    return re.sub(r"\.post\d+|\+.*", "", version)


def prepare(
    needs: Iterable[Need], jobs: int, jax: bool = False, exact: bool = False, dry_run: bool = False
) -> dict[Need, Environment | str]:
    """For each need an environment whose compilers are sound, or why there is none.

    Plugins come later than jaxlib, and skip releases. Such a release gets the newest earlier
    plugin, or no environment if `exact`. A dry run returns only what is known to be impossible.
    """
    releases = {each: _ReleaseInstall(each, jax, exact) for each in needs}
    missing = [each for each in releases.values() if not each.python.exists()]
    parallel.each("Resolving", missing, _ReleaseInstall.resolve, jobs)
    notes = [note for each in missing for note in each.notes()]
    if planned := [(each.version, each.resolution) for each in missing if each.resolution]:
        notes.append(_download_notice(planned))
    for note in dict.fromkeys(notes):
        inform(note)
    if dry_run:
        return {need: each.problem for need, each in releases.items() if each.problem}
    ready = parallel.each("Installing", [*releases.values()], _ReleaseInstall.environment, jobs)
    return dict(zip(releases, ready, strict=True))


def require(
    needs: Iterable[Need], jobs: int, jax: bool = False, exact: bool = False
) -> dict[Need, Environment]:
    """As `prepare`, for a command that cannot do without any of them."""
    ready = {}
    for need, each in prepare(needs, jobs, jax, exact).items():
        if isinstance(each, str):
            raise SetupError(f"jaxlib {need.version} {each}\n  Choose another release.")
        ready[need] = each
    return ready


def with_users_packages(environment: Environment) -> Environment:
    """The same environment, in which what it lacks is imported from the user's."""
    if environment.python == sys.executable:
        return environment
    sites = os.pathsep.join(each for each in sys.path if each.endswith("-packages"))
    variables = {**environment.variables, "HLO_LIT_USER_SITES": sites}
    del variables["PYTHONDONTWRITEBYTECODE"]  # Among the user's files, that is the user's choice.
    return environment._replace(variables=variables)


def clear() -> int:
    """Remove every release. Returns the bytes that they took."""
    folder = package_index.folder()
    if not folder.exists():
        return 0
    with _writing():
        # A clearing that is cut short must leave no half of an environment in its place.
        doomed = Path(tempfile.mkdtemp(prefix="cleared-", dir=folder))
        for each in set(folder.iterdir()) - {doomed}:
            each.rename(doomed / each.name)
        files = (Path(root, name).lstat() for root, _, names in os.walk(doomed) for name in names)
        size = sum({each.st_ino: each.st_size for each in files}.values())
        shutil.rmtree(doomed)
    return size


class _ReleaseInstall:
    def __init__(self, need: Need, jax: bool, exact: bool) -> None:
        self.version, self._jax, self._exact = need.version, jax, exact
        self.resolution: package_index.Resolution | None = None
        self.problem = ""
        # If the release's own plugins are here already, the index need not be asked.
        gpus = sorted(need.gpus)
        self._choose({gpu: _PluginWheel(_plugin_wheels(gpu)[0], need.version) for gpu in gpus})

    def _choose(self, plugins: dict[str, _PluginWheel]) -> None:
        self._plugins = plugins
        jax = ["jax"] if self._jax else []
        wheels = dict.fromkeys(["jaxlib", *jax], self.version)
        self._requirements = [f"{name}=={self.version}" for name in wheels] + _own_requirements()
        for gpu, (name, release) in plugins.items():
            platform = platforms.EXTRAS[gpu]
            optional = (each.wheel for each in platform.tools.values() if each.wheel)
            self._requirements += [f"{name}>={release},{_up_to(release)}", *platform.wheels[name]]
            self._requirements += filter(_installed, optional)
        digest = _digest(self._requirements, sys.version_info[:2])
        name = "-".join([self.version, *plugins, *jax, digest])
        self._home = package_index.folder() / name
        wheels.update(plugins.values())
        if self._exact:
            # A script may use any plugin that it finds, whatever we took it to need.
            known = (name for each in platforms.EXTRAS.values() for name in each.wheels)
            wheels.update(dict.fromkeys(filter(_installed, known), self.version))
        self._is_own = all(_installed(name) == release_of(each) for name, each in wheels.items())
        self.python = Path(sys.executable) if self._is_own else self._home / "bin/python"

    def resolve(self) -> None:
        try:
            plugins = {}
            for gpu in self._plugins:
                plugin = _published(gpu, self.version)
                if not plugin or (self._exact and not _same(plugin.release, self.version)):
                    self.problem = f"has no {platforms.EXTRAS[gpu].title} plugin of its own"
                    self.problem += "" if plugin else ", nor has any earlier release"
                    return
                plugins[gpu] = plugin
            self._choose(plugins)
            if not self.python.exists():
                self.resolution = package_index.resolve(self._requirements)
        except SetupError as error:
            self.problem = f"cannot be installed: {error}"

    def notes(self) -> list[str]:
        return [
            f"jaxlib {self.version} has no {platforms.EXTRAS[gpu].title} plugin of its own, "
            f"and gets {release}'s"
            for gpu, (_, release) in self._plugins.items()
            if not self.problem and not _same(release, self.version)
        ]

    def environment(self) -> Environment | str:
        if self.problem:
            return self.problem
        try:
            if self.resolution:
                self._install(self.resolution)
        except SetupError as error:
            return f"cannot be installed: {error}"
        try:
            environment = Environment(str(self.python), self._variables())
            environment.call(functools.partial(_require_release, self.version, self._plugins))
        except Error as error:
            return f"cannot be driven: {error}"
        return environment

    def _variables(self) -> dict[str, str]:
        if self._is_own:
            return {}
        path = os.pathsep.join(filter(None, [str(_code_folder()), os.environ.get("PYTHONPATH")]))
        # A plugin that the user requires may be left out here, and uv compiles no bytecode.
        return {"PYTHONPATH": path, "HLO_LIT_REQUIRE": "", "PYTHONDONTWRITEBYTECODE": ""}

    def _install(self, resolution: package_index.Resolution) -> None:
        if (self._home / "bin/python").is_symlink() and not self.python.exists():
            shutil.rmtree(self._home, ignore_errors=True)  # Its Python has been removed.
        with _atomic_folder(self._home) as draft:
            package_index.uv("venv", "--no-project", "--python", resolution.python, str(draft))
            python = str(draft / "bin/python")
            install = ("pip", "install", "--no-deps", "--only-binary=:all:", "--python", python)
            package_index.uv(*install, "-r", "-", stdin=resolution.pins)


def _plugin_wheels(gpu: str) -> list[str]:
    """The user's own kind of plugin comes first."""
    return sorted(platforms.EXTRAS[gpu].wheels, key=lambda name: not _installed(name))


def _published(gpu: str, version: str) -> _PluginWheel | None:
    """The release's own plugin, or else the newest before it."""
    earlier = None
    for name in _plugin_wheels(gpu):
        # Versions that start with 0.0 only reserve the name.
        if found := package_index.newest(name, f">=0.1,{_up_to(version)}"):
            if _same(found, version):
                return _PluginWheel(name, version)
            earlier = earlier or _PluginWheel(name, release_of(found))
    return earlier


def _up_to(release: str) -> str:
    """A specifier that takes in the post-releases, which "<=" leaves out."""
    return f"<={release}" if Version(release).is_prerelease else f"<{release_of(release)}.post9999"


def _same(one: str, other: str) -> bool:
    return Version(release_of(one)) == Version(release_of(other))


def _require_release(version: str, plugins: dict[str, _PluginWheel]) -> None:
    """Runs in the environment. It also fills the caches, which no attempt's time should pay for."""
    wanted = [(platforms.EXTRAS[gpu], each.release) for gpu, each in plugins.items()]
    for platform, release in [(platforms.CPU, version), *wanted]:
        build = selftest.require_sound(platform)
        if not _same(build.version, release):
            raise SetupError(f"{build.library} is of {build}; take it off PYTHONPATH")
        Compiler(platform.name).flags()


def _download_notice(planned: list[tuple[str, package_index.Resolution]]) -> str:
    count = len(dict(planned))
    sizes = {url: size for _, each in planned for url, size in each.sizes.items()}
    amount = f"up to {sum(filter(None, sizes.values())) / 1e6:,.0f} MB"
    if unknown := list(sizes.values()).count(None):
        amount += f" and {unknown} wheels whose size the index does not give"
    for python in sorted({each.python for _, each in planned if not os.path.isabs(each.python)}):
        amount += f" and Python {python}"
    return (
        f"{count} release{'s' if count > 1 else ''} to install in {package_index.folder()}: "
        f"{amount} to download. 'hlo-lit releases --clear-cache' removes them"
    )


def _code_folder() -> Path:
    """A folder for PYTHONPATH that holds hlo_lit and nothing else of the user's environment."""
    # In an editable install the tools lie outside the package.
    parts = {each.name: each for each in DATA_FOLDER.parent.iterdir()}
    parts["tools"] = Path(__file__).parents[1]
    parts.pop("__pycache__", None)
    home = package_index.folder() / f"code-{_digest(sorted(parts.items()), _SITECUSTOMIZE)}"
    if not home.exists():
        with _atomic_folder(home) as draft:
            (draft / "hlo_lit").mkdir(parents=True)
            (draft / "sitecustomize.py").write_text(_SITECUSTOMIZE)
            for name, target in parts.items():
                (draft / "hlo_lit" / name).symlink_to(target)
    return home


@contextlib.contextmanager
def _atomic_folder(home: Path) -> Iterator[Path]:
    """A folder to fill, which then becomes `home` in one step, unless another run was first."""
    with _writing():
        home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="draft-", dir=home.parent) as scratch:
            draft = Path(scratch, "draft")
            yield draft
            try:
                draft.rename(home)
            except OSError:
                if not home.exists():
                    raise


def _writing() -> contextlib.AbstractContextManager[None]:
    return trying_to(f"write to {package_index.folder()}", "set HLO_LIT_CACHE_DIR", SetupError)


@functools.cache
def _own_requirements() -> list[str]:
    requirements = map(Requirement, importlib.metadata.requires("hlo-lit") or [])
    return [
        f"{each.name}{each.specifier}"
        for each in requirements
        if each.name not in ("jaxlib", "uv")
        and (not each.marker or each.marker.evaluate({"extra": ""}))
    ]


def _installed(name: str) -> str | None:
    found = importlib.metadata.distributions(name=name)
    return next((release_of(each.version) for each in found), None)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def add_option(parser: argparse.ArgumentParser, name: str, help_: str) -> None:
    """--release is the one to compile with, and --against one to compare with."""
    parser.add_argument(f"--{name}", type=version, metavar="VERSION", help=help_)
