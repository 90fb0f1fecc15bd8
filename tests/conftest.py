"""Fixtures that run the installed commands, and marks for what a test needs."""

import contextlib
import fnmatch
import functools
import itertools
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytest.register_assert_rewrite("helpers", "jax_oracle", "processes")

from forks import TEXT, fork_hlo_opt  # noqa: E402
from helpers import ADD, BIN, TIME_LIMIT, Installation, write_wheel  # noqa: E402
from processes import Trap, assert_nothing_left_of, heed_signals  # noqa: E402

# For the tests that use JAX in this process, which reads these as it is imported.
os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
# A test must see the compiler at work. Those of the cache turn it on.
os.environ["HLO_LIT_RESULT_CACHE"] = "0"

# A developer's own settings would change what the tests see.
_CLEARED = (
    "FILECHECK_OPTS",
    "HLO_LIT_RELEASE",
    "HLO_LIT_FILECHECK",
    "HLO_LIT_REQUIRE",
    "HLO_LIT_WARM",
    "HLO_OPT_PLATFORM",
    "JAX_NUM_CPU_DEVICES",
    "LIT_NUM_SHARDS",
    "LIT_OPTS",
    "LIT_RUN_SHARD",
    "PYTEST_ADDOPTS",
    "PYTHONDONTWRITEBYTECODE",  # Without bytecode, each command takes five times as long to start.
    "XLA_FLAGS",
)


# Not asked of hlo_lit, or a fault in its search would skip the tests that could show it.
_PLUGINS = {"cuda": "xla_cuda*", "cuda12": "xla_cuda12", "rocm": "xla_rocm*"}


def pytest_configure(config):
    for extra in _PLUGINS:
        config.addinivalue_line("markers", f"{extra}: needs the compiler of that extra")
    config.addinivalue_line("markers", "slow: its cases together take 2 seconds or more")
    config.addinivalue_line("markers", "downloads: fetches wheels from the package index")


def pytest_runtest_setup(item):
    for extra in _PLUGINS:
        if item.get_closest_marker(extra) and not _has_plugin(extra):
            reason = f'the {extra} compiler is not installed; run pip install ".[{extra}]"'
            if extra in os.environ.get("HLO_LIT_REQUIRE", "").replace(",", " ").split():
                pytest.fail(f"HLO_LIT_REQUIRE names {extra}, but {reason}", pytrace=False)
            pytest.skip(reason)


@functools.cache
def _has_plugin(extra):
    return any(any(Path(each).glob(f"jax_plugins/{_PLUGINS[extra]}/*.so")) for each in sys.path)


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """The variables that every command starts with. Copy them; do not change them."""
    os.environ.setdefault("HLO_LIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    return {name: value for name, value in os.environ.items() if name not in _CLEARED}


@pytest.fixture(autouse=True)
def _clean_environment(environment, monkeypatch):
    """The same variables, for tests that call hlo_lit in this process."""
    for name in _CLEARED:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HLO_LIT_CACHE_DIR", environment["HLO_LIT_CACHE_DIR"])


@pytest.fixture(scope="session")
def run(environment):
    """Runs a command from this Python's bin folder, or by its full path, to its end.

    `env` adds to the environment. Other keywords go to subprocess.run. With neither, "hlo-opt" is
    run by a server, as under lit; BIN / "hlo-opt" is always the installed script.
    """

    def run(command, *arguments, stdin="", env=None, cwd=None, **options):
        if command == "hlo-opt" and not env and not options:
            return fork_hlo_opt(arguments, stdin, environment, cwd)
        return subprocess.run(
            [BIN / command, *arguments],
            input=stdin,
            env={**environment, **{name: str(value) for name, value in (env or {}).items()}},
            cwd=cwd,
            capture_output=True,
            timeout=TIME_LIMIT,
            **TEXT,
            **options,
        )

    return run


@pytest.fixture(scope="session")
def hlo_opt(run):
    """hlo_opt(*arguments, stdin="", env=None, cwd=None) gives the CompletedProcess."""
    return functools.partial(run, "hlo-opt")


@pytest.fixture
def hlo_lit(tmp_path, monkeypatch, capfd):
    """Runs the command in this process, whose workers then serve every test."""
    from hlo_lit import tools

    monkeypatch.chdir(tmp_path)

    def hlo_lit(*arguments):
        capfd.readouterr()
        status = tools.main(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, status, *capfd.readouterr())

    return hlo_lit


@pytest.fixture
def installed_as_any_release(monkeypatch, tmp_path_factory):
    """Releases 1 and 2 are the installed wheels, the index lists 1, and no attempt is repeated."""
    from hlo_lit._base import cache, installation
    from hlo_lit._builds import package_index, store
    from hlo_lit.tools._predicates import conditions

    links = tmp_path_factory.getbasetemp() / "any-release"
    if not links.exists():
        links.mkdir()
        store.folder().mkdir(parents=True, exist_ok=True)
        site = installation.jaxlib().library.parents[1]
        names = ("jaxlib", "jax-cuda12-pjrt", "jax-cuda13-pjrt", "jax-rocm7-pjrt")
        for name, version in itertools.product(filter(installation.version_of, names), "12"):
            digest = cache.digest_of(write_wheel(links, name, version, {"site": str(site)}))
            with contextlib.suppress(FileExistsError):
                (store.folder() / f"{name}-{version}-{digest[:16]}").symlink_to(site)
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(links))
    monkeypatch.setattr(conditions, "REPEATS", 1)
    monkeypatch.setattr(package_index, "releases", lambda *_: ["1"])


@pytest.fixture
def results(tmp_path, monkeypatch):
    """Turns on a new cache of results in this process, and gives its folder."""
    monkeypatch.setattr("hlo_lit._reuse.store.folder", lambda: tmp_path / "results")
    monkeypatch.setenv("HLO_LIT_RESULT_CACHE", "1")
    return tmp_path / "results"


@pytest.fixture
def jobs(monkeypatch):
    """Those that this process gives to workers from now on."""
    from hlo_lit._process.isolation import WorkerProcess

    given, follow = [], WorkerProcess.follow
    monkeypatch.setattr(WorkerProcess, "follow", lambda *each: given.append(each) or follow(*each))
    return given


@pytest.fixture
def scratch(tmp_path):
    """A folder for TMPDIR. It must be empty when the test ends."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    yield folder
    assert os.listdir(folder) == []


@pytest.fixture
def start(environment):
    """Starts a command in a session of its own, of which nothing may outlive it."""
    with contextlib.ExitStack() as stack:

        def start(command, *arguments, tmpdir, env=None):
            process = subprocess.Popen(
                [BIN / command, *arguments],
                env={**environment, "TMPDIR": str(tmpdir), **(env or {})},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
                preexec_fn=heed_signals,
            )
            stack.callback(assert_nothing_left_of, process)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def trap(tmp_path):
    made = Trap(tmp_path)
    yield made
    os.close(made.reader)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def platform(request):
    """Runs the test once for each compiler."""
    return request.param


@pytest.fixture
def add_file(tmp_path):
    """A file that holds a small valid module."""
    path = tmp_path / "add.hlo"
    path.write_text(ADD)
    return path


@pytest.fixture
def install_without(run, tmp_path_factory):
    """Makes an environment of links to this one's packages, less those that match a pattern."""

    def install_without(*patterns):
        root = tmp_path_factory.mktemp("venv")
        venv.create(root, symlinks=True)
        [site] = root.glob("lib/python*/site-packages")
        folders = [Path(each) for each in sys.path if each.endswith("-packages")]
        entries = {each.name: each for folder in reversed(folders) for each in folder.glob("*")}
        for name, entry in entries.items():
            if not any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
                (site / name).symlink_to(entry)

        def run_there(command, *arguments, **options):
            return run(root / "bin/python", BIN / command, *arguments, **options)

        return Installation(site, run_there)

    return install_without


@pytest.fixture
def trace(hlo_opt):
    """Each pass that ran, in order, and whether it changed the module."""

    def trace(passes, module, *options, env=None):
        result = hlo_opt(f"--passes={passes}", "--print-after=.", *options, stdin=module, env=env)
        assert result.returncode == 0, result.stderr
        found = re.findall(r"(?m)^// After (.+) \((changed|unchanged)\)$", result.stdout)
        return [(name, verdict == "changed") for name, verdict in found]

    return trace
