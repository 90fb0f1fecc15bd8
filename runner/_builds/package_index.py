"""Asks the user's package index, through uv, which releases there are, and for their wheels."""

import configparser
import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs
from packaging.version import Version

from .._base.errors import SetupError
from . import store

_OLDEST_PYTHON = (3, 11)
_NO_SOLUTION = "No solution found"
_REFUSED = re.compile(r"hint: (An index.*?(?:401 Unauthorized|403 Forbidden)\)?)")
_CHECK = "check its address, your credentials and your certificates in pip's or uv's settings"
_PIP_SETTINGS = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
}


class IndexedWheel(NamedTuple):
    name: str
    version: str
    url: str
    size: int | None  # In bytes, where the index tells.
    sha256: str  # Or nothing.
    python: str  # A version that it suits, such as "3.13".


def uv(*arguments: str, stdin: str = "") -> str:
    variables, flags = _pip_settings()
    done = _run_uv([*arguments, *(flags if arguments[0] == "pip" else ())], stdin, variables)
    if not done.returncode:
        return done.stdout
    message = _error_of(done)
    if _NO_SOLUTION in message and not flags:
        _require_access(message, variables)
    if "Failed to fetch" in message:
        raise SetupError(f"the package index does not answer; {_CHECK}. uv says: {message}")
    raise SetupError(f"uv: {message}")


def _run_uv(
    arguments: Sequence[str], stdin: str, variables: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [_uv_program(), "--color=never", *arguments],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        # With uv's downloads in our folder, clearing that gives the disk back.
        env={"UV_CACHE_DIR": str(store.folder() / "uv"), **os.environ, **variables},
    )


def _error_of(done: subprocess.CompletedProcess[str]) -> str:
    # Warnings come before the error.
    message = re.split(r"(?m)^\s*(?:error:|\N{MULTIPLICATION SIGN})", done.stderr)[-1]
    return " ".join(re.sub(r"[^ -~]", " ", message).split())


def _require_access(message: str, variables: dict[str, str]) -> None:
    """uv takes an index that refuses it for one that lacks the package, and only hints at that."""
    messages = [message]
    # Where it searches several as pip does, it gives no hint.
    if extra := variables.get("UV_EXTRA_INDEX_URL"):
        question = [*_compile(sys.version_info[:2]), "--index-strategy=first-index"]
        for index in (variables.get("UV_INDEX_URL"), *extra.split()):
            alone = {k: v for k, v in variables.items() if k != "UV_EXTRA_INDEX_URL"}
            alone |= {"UV_INDEX_URL": index} if index else {}
            messages.append(_error_of(_run_uv(question, "jaxlib>9999", alone)))
    for hint in filter(None, map(_REFUSED.search, messages)):
        raise SetupError(f"the package index refuses access; {_CHECK}. uv says: {hint[1]}")


def _uv_program() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return found
        raise SetupError(
            "uv, which installs other releases, is missing; run: pip install uv"
        ) from None


def releases(first: Version, last: Version | None) -> list[str]:
    """jaxlib's releases in a range, oldest first. uv has no listing, so each names the next."""
    found: list[str] = []
    latest = newest("jaxlib", f"<={last}" if last else "")
    while latest and Version(latest) >= first:
        if latest in found:
            raise SetupError(f"uv's settings hold jaxlib at {latest}; set UV_NO_CONFIG=1")
        found.insert(0, latest)
        latest = newest("jaxlib", f"<{latest}")
    return found


def newest(name: str, specifier: str) -> str | None:
    """The newest version of a package that meets a specifier such as "<0.12"."""
    # A universal resolution has the newest release for each Python from some version on.
    for version in sorted({_OLDEST_PYTHON, sys.version_info[:2]}):
        try:
            pins = uv(*_compile(version), "--no-deps", "--universal", stdin=name + specifier)
            return str(max(re.findall(rf"(?m)^{name}==(\S+)", pins), key=Version))
        except SetupError as error:
            if _NO_SOLUTION not in str(error):
                raise
    return None


def _compile(version: tuple[int, ...]) -> list[str]:
    python = ["--python", sys.executable, "--python-version={}.{}".format(*version)]
    return ["pip", "compile", "-", "--only-binary=:all:", "--no-header", "--no-annotate", *python]


def find(name: str, specifier: str) -> IndexedWheel | None:
    """The newest wheel that meets a specifier, for this Python or else for another."""
    try:
        return _find(name, specifier, sys.version_info[:2])
    except SetupError as error:
        if _NO_SOLUTION not in str(error):
            raise
        if re.search(r"Python (version|ABI|implementation)|requires? Python", str(error)):
            for version in other_pythons():
                with contextlib.suppress(SetupError):
                    return _find(name, specifier, version)
    return None


def _find(name: str, specifier: str, version: tuple[int, ...]) -> IndexedWheel:
    options = ["--no-deps", "--format=pylock.toml", f"--refresh-package={name}"]
    if re.search(r"\d\.?(dev|a|b|rc)\d", specifier):
        options.append("--prerelease=allow")  # Or uv prefers a release, however much older.
    [package] = tomllib.loads(uv(*_compile(version), *options, stdin=name + specifier))["packages"]
    wheel = package["wheels"][0]
    url = wheel.get("url") or Path(wheel["path"]).absolute().as_uri()
    sha256, python = wheel.get("hashes", {}).get("sha256", ""), "{}.{}".format(*version)
    return IndexedWheel(name, package["version"], url, wheel.get("size"), sha256, python)


def install(wheel: IndexedWheel, folder: Path) -> None:
    # The index may by now have other contents under that version, and uv's cache the old ones.
    check = f" --hash=sha256:{wheel.sha256}" if wheel.sha256 else ""
    options = (f"--python-version={wheel.python}", f"--refresh-package={wheel.name}")
    install_all([f"{wheel.name}=={wheel.version}{check}"], folder, *options)


def install_all(requirements: Sequence[str], folder: Path, *options: str) -> None:
    place = ("--python", sys.executable, "--target", str(folder))
    command = ("pip", "install", "--no-deps", "--only-binary=:all:", *place, *options, "-r", "-")
    uv(*command, stdin="\n".join(requirements))


def pins(requirements: Sequence[str], version: tuple[int, ...]) -> str:
    """All that they need on that Python, at the installed versions where those will do."""
    import importlib.metadata

    found = (f"{each.name}=={each.version}" for each in importlib.metadata.distributions())
    installed = {e.partition("==")[0]: e for e in found if re.fullmatch(r"[\w.-]+==[\d.]+", e)}
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as scratch:
        # uv keeps the versions that its output file already has, as an upgrade would.
        output = Path(scratch, "requirements.txt")
        output.write_text("\n".join(installed.values()))
        return uv(*_compile(version), f"--output-file={output}", stdin="\n".join(requirements))


def settings() -> object:
    """All that we can see of what decides the index's answers."""
    named = {k: v for k, v in os.environ.items() if re.match("UV_.*(INDEX|LINKS|CONFIG)", k)}
    variables, flags = _pip_settings()
    return sorted((named | variables).items()), flags, linked_wheels()


def linked_wheels() -> list[str]:
    """JAX's wheels in the folders that find-links names."""
    links = (_pip_settings()[0].get("UV_FIND_LINKS") or os.getenv("UV_FIND_LINKS", "")).split(",")
    folders = (Path(each.removeprefix("file://")).absolute() for each in links if each)
    return sorted(str(each) for folder in folders for each in folder.glob("jax*.whl"))


@functools.cache
def other_pythons() -> dict[tuple[int, ...], str]:
    here, elsewhere = {}, {}
    for each in json.loads(uv("python", "list", "--output-format=json")):
        version = Version(each["version"])
        if (each["implementation"], each["variant"]) == ("cpython", "default"):
            if each["path"]:
                here[version.release[:2]] = each["path"]
            elif not version.is_prerelease:
                elsewhere[version.release[:2]] = f"{version.major}.{version.minor}"
    # uv sees only the version that pyenv has selected.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for python in sorted(pyenv.glob("versions/*/bin/python")):
        if found := re.fullmatch(r"(\d+)\.(\d+)\.\d+", python.parents[1].name):
            here[int(found[1]), int(found[2])] = str(python)
    order = [*sorted(here), *sorted(elsewhere)]
    usable = (each for each in order if each >= _OLDEST_PYTHON and each != sys.version_info[:2])
    return {each: here.get(each) or elsewhere[each] for each in usable}


def _pip_settings() -> tuple[dict[str, str], list[str]]:
    """pip's settings as uv's variables and flags, since uv reads nothing of pip's."""
    if {"UV_DEFAULT_INDEX", "UV_INDEX", *_PIP_SETTINGS.values()} & set(os.environ):
        return {}, []
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    files: list[Path | str] = [
        platformdirs.site_config_path("pip") / "pip.conf",
        "/etc/pip.conf",
        Path.home() / ".pip/pip.conf",
        Path.home() / ".config/pip/pip.conf",
        platformdirs.user_config_path("pip") / "pip.conf",
        Path(sys.prefix, "pip.conf"),
        chosen,
    ]
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read([] if chosen == os.devnull else files, encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise SetupError(f"pip's settings cannot be read; mend them: {error}") from None
    values = {
        name.replace("_", "-"): value
        for section in ("global", "install")
        if section in config
        for name, value in config[section].items()
    }

    def value(name: str) -> str:
        return os.environ.get(f"PIP_{name.upper().replace('-', '_')}") or values.get(name, "")

    settings = {}
    for name, variable in _PIP_SETTINGS.items():
        # pip passes over a folder that is not there, where uv would stop.
        places = [
            each
            for each in value(name).split()
            if name == "index-url"
            or re.match(r"https?:", each)
            or os.path.exists(each.removeprefix("file://"))
        ]
        if places:
            settings[variable] = ("," if name == "find-links" else " ").join(places)
    if "UV_EXTRA_INDEX_URL" in settings and "UV_INDEX_STRATEGY" not in os.environ:
        settings["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # As pip searches them.
    if hosts := value("trusted-host").split():
        settings["UV_INSECURE_HOST"] = " ".join(
            [*hosts, *os.getenv("UV_INSECURE_HOST", "").split()]
        )
    if cert := os.path.expanduser(value("cert")):
        settings["SSL_CERT_DIR" if os.path.isdir(cert) else "SSL_CERT_FILE"] = cert
    if client_cert := os.path.expanduser(value("client-cert")):
        settings["SSL_CLIENT_CERT"] = client_cert
    has_no_index = value("no-index").lower() in ("1", "y", "yes", "t", "true", "on")
    return settings, ["--no-index"] if has_no_index else []
