"""Runs the .hlo tests of hlo-lit suites under pytest, through lit's own engine.

Every pytest run in the environment imports this, so lit is imported only once a suite is seen.
"""

import argparse
import fnmatch
import functools
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from ..._base import cache
from . import checkouts

_MARKER = "hlo_lit"
_UPDATE = "hlo-lit update"
_WARNING = "hlo-lit warning"
_SUITES = pytest.StashKey["_Suites"]()
_HEADER_SHOWN = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("hlo-lit")
    group.addoption(
        "--hlo-update",
        action="store_true",
        help="write stale snapshots, and rewrite the generated checks of .hlo tests that fail",
    )
    # For hlo-lit update --check, whatever pytest's settings add.
    group.addoption(
        "--hlo-no-update",
        action="store_false",
        default=False,
        dest="hlo_update",
        help=argparse.SUPPRESS,
    )
    group.addoption(
        "--hlo-release",
        metavar="BUILD",
        help="compile with this version of jaxlib, wheel, folder of wheels or Python environment",
    )
    group.addoption(
        "--hlo-path",
        action="append",
        default=[],
        metavar="FOLDER",
        help="run .hlo tests with XLA's own hlo-opt from this folder, as lit's --path does",
    )
    group.addoption(
        "--hlo-timeout",
        type=int,
        metavar="SECONDS",
        help="the time limit of each .hlo test, as lit's --timeout; 0 for none",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARKER}: an .hlo test, run by lit")
    cache.settle()  # A test may change folder before its first compile.
    if (text := config.getoption("hlo_release")) is not None:
        _choose_release(config, text)
    config.pluginmanager.register(checkouts.Checkouts(config))
    config.stash[_SUITES] = _Suites(
        *map(config.getoption, ("hlo_timeout", "hlo_update", "hlo_path"))
    )


def _choose_release(config: pytest.Config, text: str) -> None:
    """The variable reaches suites, the fixture, Compiler and the programs that tests start."""
    from ... import _builds
    from ..._base.errors import Error

    try:
        release = str(_builds.chosen(text, "--hlo-release"))
    except Error as error:
        raise pytest.UsageError(str(error)) from None
    patch = pytest.MonkeyPatch()
    patch.setenv(_builds.VARIABLE, release)
    config.add_cleanup(patch.undo)


def pytest_report_header(config: pytest.Config) -> list[str]:
    paths = [config.invocation_params.dir / each.partition("::")[0] for each in config.args]
    # With ".." in it, a path's parents would include the folder that it leaves.
    lines = config.stash[_SUITES].header([Path(os.path.normpath(each)) for each in paths])
    config.stash[_HEADER_SHOWN] = bool(lines)
    return lines


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    for report in terminalreporter.stats.get("passed", []):
        for _, text in report.get_sections(f"Captured {_UPDATE}"):
            terminalreporter.section(f"updated {report.nodeid}")
            terminalreporter.write(text)
    outcomes = (terminalreporter.stats.get(each, []) for each in ("passed", "xfailed"))
    warned = [
        f"{report.nodeid}: {text}"
        for report in (report for each in outcomes for report in each)
        for _, text in report.get_sections(f"Captured {_WARNING}")
    ]
    if warned:
        terminalreporter.section("hlo-lit warnings", yellow=True)
        terminalreporter.write_line("\n".join(warned))
    # With -q, or a suite below the given folder, there was no header to show XLA_FLAGS in.
    if not config.stash.get(_HEADER_SHOWN, False):
        reports = (report for each in terminalreporter.stats.values() for report in each)
        ours = {report.fspath for report in reports if _MARKER in getattr(report, "keywords", ())}
        for line in config.stash[_SUITES].header([config.rootpath / each for each in sorted(ours)]):
            terminalreporter.write_line(line)


@pytest.hookimpl(wrapper=True)
def pytest_ignore_collect(
    collection_path: Path, config: pytest.Config
) -> Generator[None, bool | None, bool | None]:
    """Inside a suite lit decides, and it enters folders such as dist/ that pytest passes over."""
    ignored, suites, path = (yield), config.stash[_SUITES], collection_path
    if not ignored:
        # Python tests there stay as pytest's own settings have it.
        hidden = path.suffix == ".py" and not suites.entered.isdisjoint(path.parents)
        return True if hidden and not suites.tests_in(path) else ignored
    by_default = any(map(path.match, config.getini("norecursedirs")))
    by_user = any(path == Path(os.path.abspath(e)) for e in config.getoption("ignore") or ())
    globs = (os.path.abspath(each) for each in config.getoption("ignore_glob") or ())
    by_user = by_user or any(fnmatch.fnmatch(str(path), each) for each in globs)
    if by_default and not by_user and path.is_dir() and suites.has_tests_below(path):
        suites.entered.add(path)
        return False
    return True


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    if parent.config.stash[_SUITES].tests_in(file_path):
        return HloFile.from_parent(parent, path=file_path)
    return None


class HloFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        for index, test in enumerate(self.config.stash[_SUITES].tests_in(self.path)):
            row = f"[{test.row.name}]" if hasattr(test, "row") else ""
            item = HloItem.from_parent(self, name=self.path.stem + row)
            item.index = index
            item.add_marker(_MARKER)
            yield item


class HloItem(pytest.Item):
    index = 0

    def runtest(self) -> None:
        import lit.Test

        from .._lit import embedding, warnings

        suites = self.config.stash[_SUITES]
        test = suites.tests_in(self.path)[self.index]
        if self.config.getoption("hlo_update"):
            checkouts.watch(self, self.path)
        embedding.execute(test, suites.lit_config)
        code, output = test.result.code, test.result.output
        for report in filter(None, test.result.test_updater_outputs):
            self.add_report_section("call", _UPDATE, report)
        for warning in warnings.of(test):
            self.add_report_section("call", _WARNING, warning)
        if code is lit.Test.UNSUPPORTED:
            pytest.skip(" ".join(output.split()))
        if code is lit.Test.XFAIL:
            pytest.xfail(f"XFAIL: {', '.join(test.xfails)}")
        if code.isFailure:
            pytest.fail(f"{code.name} ({code.label}): {output}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name + self.name.removeprefix(self.path.stem)


class _Suites:
    """lit's view of the files that pytest comes across."""

    def __init__(self, timeout: int | None, update: bool, path: list[str]) -> None:
        self._timeout, self._update, self._path = timeout, update, path
        self.entered: set[Path] = set()  # Folders that pytest visits for our sake alone.
        self._suite_cache: dict[Any, Any] = {}
        self._local_cache: dict[Any, Any] = {}

    @functools.cached_property
    def lit_config(self) -> Any:
        from .._lit import embedding, upstream

        if self._path and not upstream.paths_in(self._path):
            raise pytest.UsageError(f"--hlo-path {self._path[0]} has no hlo-opt of XLA's; check it")
        return embedding.settings(self._timeout, self._update, self._path)

    def header(self, paths: list[Path]) -> list[str]:
        suites = (self._suite(path) for path in paths)
        headers = (getattr(found[0].config, "hlo_lit_header", []) for found in suites if found)
        return list(dict.fromkeys(line for header in headers for line in header))

    def tests_in(self, path: Path) -> list[Any]:
        """The tests that lit would find in this file when given the whole suite. Each is new."""
        return list(self._discover(path))

    def has_tests_below(self, folder: Path) -> bool:
        return next(self._discover(folder), None) is not None

    def _discover(self, path: Path) -> Iterator[Any]:
        if not (found := self._suite(path)):
            return
        import lit.discovery

        from ..._base.files import is_environment

        suite, parts = found
        caches = self._suite_cache, self._local_cache
        for depth, part in enumerate(parts):
            local = lit.discovery.getLocalConfig(suite, parts[:depth], self.lit_config, caches[1])
            if part in ("Output", ".svn", ".git", *local.excludes) or local.standalone_tests:
                return
            if is_environment(suite.getSourcePath(parts[: depth + 1])):
                return
        yield from lit.discovery.getTestsInSuite(suite, parts, self.lit_config, *caches)

    def _suite(self, path: Path) -> tuple[Any, tuple[str, ...]] | None:
        if not _in_our_suite(path if path.is_dir() else path.parent):
            return None
        import lit.discovery

        try:
            suite, parts = lit.discovery.getTestSuite(str(path), self.lit_config, self._suite_cache)
        except SystemExit as error:
            raise pytest.UsageError(str(error)) from None
        return suite, parts


@functools.cache
def _in_our_suite(folder: Path) -> bool:
    """Whether the nearest lit.cfg.py is one of ours. Other projects' lit suites are left alone."""
    for config in filter(Path.is_file, (folder / "lit.cfg.py", folder / "lit.cfg")):
        return b"hlo_lit" in config.read_bytes()
    return folder != folder.parent and _in_our_suite(folder.parent)
