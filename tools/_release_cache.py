"""An environment in the cache for each release of jaxlib, in which this very hlo-lit runs."""

import argparse
import contextlib
import functools
import hashlib
import importlib.metadata
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

import hlo_lit
from hlo_lit import Error, SetupError, _platforms, _selftest

from . import _index, _parallel
from ._environments import Environment

_TOOLKITS = {
    "jax-cuda13-pjrt": ["nvidia-cuda-nvcc>=13,<14", "nvidia-nvvm>=13,<14"],
    "jax-cuda12-pjrt": ["nvidia-cuda-nvcc-cu12"],
}


# Python runs this as it starts, and so do the workers and programs that tests start.
_SITECUSTOMIZE = """\
import os, site
for folder in filter(None, os.environ.get("HLO_LIT_USER_SITES", "").split(os.pathsep)):
    site.addsitedir(folder)
"""


def version(text: str) -> Version:
    """For argparse."""
    try:
        return Version(text)
    except InvalidVersion:
        raise argparse.ArgumentTypeError(f"'{text}' is not a version such as 0.11.1") from None


def prepare(
    versions: Sequence[str], cuda: bool, jobs: int, jax: bool = False, dry_run: bool = False
) -> dict[str, Environment | str]:
    """For each release an environment whose compilers are sound, or why there is none."""
    releases = [_Release(each, cuda, jax) for each in versions]
    missing = [each for each in releases if not each.python.exists()]
    _parallel.each("Resolving", missing, _Release.resolve, jobs)
    if planned := [each.resolution for each in missing if each.resolution]:
        print(f"hlo-lit: {_download_notice(planned)}", file=sys.stderr)
    if dry_run:
        return {each.version: each.problem or "dry run" for each in releases}
    ready = _parallel.each("Installing", releases, _Release.environment, jobs)
    return dict(zip(versions, ready, strict=True))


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
    folder = _index.folder()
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


class _Release:
    def __init__(self, version: str, cuda: bool, jax: bool) -> None:
        self.version, self._cuda = version, cuda
        self.resolution: _index.Resolution | None = None
        self.problem = ""
        common = [f"jaxlib=={version}", *[f"jax=={version}"] * jax, *_own_requirements()]
        if cuda and _installed("nvidia-cuda-nvdisasm"):
            common.append("nvidia-cuda-nvdisasm")
        # The user's own kind of plugin comes first. The oldest releases have only CUDA 12's.
        plugins = sorted(_TOOLKITS, key=lambda name: not _installed(name))
        with_plugins = [[*common, f"{name}=={version}", *_TOOLKITS[name]] for name in plugins]
        self._choices = with_plugins if cuda else [common]
        name = f"{version}{'-cuda' * cuda}{'-jax' * jax}"
        self._home = _index.folder() / f"{name}-{_digest(self._choices, sys.version_info[:2])}"
        needed = ["jaxlib", *["jax"] * jax, *plugins[:cuda]]
        self._is_own = all(_installed(each) == version for each in needed)
        self.python = Path(sys.executable) if self._is_own else self._home / "bin/python"

    def resolve(self) -> None:
        for requirements in self._choices:
            try:
                self.resolution, self.problem = _index.resolve(requirements), ""
                return
            except SetupError as error:
                self.problem = self.problem or f"cannot be installed: {error}"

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
            environment.call(functools.partial(_require_release, self.version, self._cuda))
        except Error as error:
            return f"cannot be driven: {error}"
        return environment

    def _variables(self) -> dict[str, str]:
        if self._is_own:
            return {}
        path = os.pathsep.join(filter(None, [str(_code()), os.environ.get("PYTHONPATH")]))
        # A plugin that the user requires may be left out here, and uv compiles no bytecode.
        return {"PYTHONPATH": path, "HLO_LIT_REQUIRE": "", "PYTHONDONTWRITEBYTECODE": ""}

    def _install(self, resolution: _index.Resolution) -> None:
        if (self._home / "bin/python").is_symlink() and not self.python.exists():
            shutil.rmtree(self._home, ignore_errors=True)  # Its Python has been removed.
        with _appearing_whole(self._home) as draft:
            _index.uv("venv", "--no-project", "--python", resolution.python, str(draft))
            python = str(draft / "bin/python")
            install = ("pip", "install", "--no-deps", "--only-binary=:all:", "--python", python)
            _index.uv(*install, "-r", "-", stdin=resolution.pins)


def _require_release(version: str, cuda: bool) -> None:
    """Runs in the environment. It also fills the caches, which no attempt's time should pay for."""
    for platform in [_platforms.CPU, _platforms.CUDA][: 1 + cuda]:
        build = _selftest.require_sound(platform)
        if Version(build.version).public != Version(version).public:
            raise SetupError(f"{build.library} is of {build}; take it off PYTHONPATH")
        hlo_lit.Compiler(platform.name).flags()


def _download_notice(planned: list[_index.Resolution]) -> str:
    sizes = {url: size for each in planned for url, size in each.sizes.items()}
    amount = f"up to {sum(filter(None, sizes.values())) / 1e6:,.0f} MB"
    if unknown := list(sizes.values()).count(None):
        amount += f" and {unknown} wheels whose size the index does not give"
    for python in sorted({each.python for each in planned if not os.path.isabs(each.python)}):
        amount += f" and Python {python}"
    return (
        f"{len(planned)} release{'s' * (len(planned) > 1)} to install in {_index.folder()}: "
        f"{amount} to download. 'hlo-lit releases --clear-cache' removes them"
    )


def _code() -> Path:
    """A folder for PYTHONPATH that holds hlo_lit and nothing else of the user's environment."""
    # In an editable install the tools lie outside the package.
    parts = {each.name: each for each in Path(hlo_lit.__file__).parent.iterdir()}
    parts["tools"] = Path(__file__).parent
    parts.pop("__pycache__", None)
    home = _index.folder() / f"code-{_digest(sorted(parts.items()), _SITECUSTOMIZE)}"
    if not home.exists():
        with _appearing_whole(home) as draft:
            (draft / "hlo_lit").mkdir(parents=True)
            (draft / "sitecustomize.py").write_text(_SITECUSTOMIZE)
            for name, target in parts.items():
                (draft / "hlo_lit" / name).symlink_to(target)
    return home


@contextlib.contextmanager
def _appearing_whole(home: Path) -> Iterator[Path]:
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


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"cannot write to {_index.folder()}: {error.strerror}; set HLO_LIT_CACHE_DIR"
        ) from None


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
    return next((each.version for each in importlib.metadata.distributions(name=name)), None)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]
