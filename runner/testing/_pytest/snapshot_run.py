"""Follows a pytest run's snapshots: fails the tests of stale ones, finds unused ones, and reports.

Under xdist each worker compares and writes its own, and the controller does the rest. Paths travel
relative to the root, since a worker may have its checkout elsewhere.
"""

import collections
import contextlib
import json
import os
import shlex
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..._base import files
from ..._base.errors import UsageError
from .._snapshots import folders, report
from .._snapshots.report import Account, Taken
from . import checkouts

if TYPE_CHECKING:
    from .._snapshots.history import BaseCommit

MARKER = "hlo_fixture"

_SENT = "hlo_snapshots"  # The attribute of a test's report, and the key of a worker's output.
_FIRST_ID = pytest.StashKey[str]()
_STALE = "stale snapshot: "
_FILTERS = ("keyword", "deselect", "lf", "stepwise", "collectonly", "setuponly", "setupplan")


class SnapshotRun:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.updates: bool = config.getoption("hlo_update", False)
        self.base: BaseCommit | None = None
        # Of the test that is running.
        self._item: pytest.Item | None = None
        self._claims = collections.Counter[str]()
        self._own: list[Taken] = []
        self._unsent: list[Taken] = []
        # Of the run.
        self._needed: dict[str, list[str]] = {}  # By folder, all tests that could use it.
        self._passed: set[str] = set()
        self._xfailed: set[str] = set()
        self._troubles: dict[str, str] = {}
        self._taken: dict[str, Taken] = {}
        self._said: list[str] = []

    def claim(self, name: str | None, target: str) -> tuple[Path, str]:
        """The file of the running test's next snapshot, and what a report calls its program."""
        item = self._item
        if not (item and item.get_closest_marker(MARKER)):
            raise UsageError(
                "a snapshot belongs to one test; call hlo.snapshot while a test runs, and have "
                "that test or one of its fixtures name hlo as an argument"
            )
        if not (name is None or (isinstance(name, str) and name)):
            raise UsageError(f"the snapshot's name is {name!r}; give some text, or leave it out")
        inner = [each.name for each in item.listchain() if isinstance(each, pytest.Class)]
        words = [*inner, item.name, *filter(None, [name])]
        self._claims[key := ".".join([*words, target])] += 1
        number = [str(self._claims[key])] if self._claims[key] > 1 else []
        program = " ".join([item.nodeid, *filter(None, [name]), *(f"#{each}" for each in number)])
        file = folders.file_of(item.path, ".".join([key, *number]))
        checkouts.watch(item, file)
        return file, program

    def record(self, taken: Taken, reviewed: Account) -> None:
        """`reviewed` is for the report, and may be against another commit."""
        self._own.append(taken)
        self._unsent.append(taken._replace(file=self._sent(taken.file), account=reviewed))

    @property
    def latest(self) -> Taken:
        return self._own[-1]

    def pytest_sessionstart(self) -> None:
        try:
            # If the run dies, no earlier report may stand for it.
            self._write_report([], "The run did not finish.")
            if revision := self._config.getoption("hlo_base"):
                from .._snapshots.history import BaseCommit

                if not self._config.getoption("hlo_report"):
                    raise UsageError("--hlo-base changes only the report; add --hlo-report=FILE")
                self.base = BaseCommit(revision, self._config.rootpath)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        made = yield
        if collector.getparent(pytest.Module):
            needed = self._needed.setdefault(str(folders.folder_of(collector.path)), [])
            if not made.passed and _may_take_snapshots(collector.path):
                needed.append(collector.nodeid)  # It stands for tests that are not known.
        return made

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if "hlo" in getattr(item, "fixturenames", ()):
            item.add_marker(MARKER)
            # xdist may yet change the test's id.
            item.stash[_FIRST_ID] = item.nodeid
            self._needed.setdefault(str(folders.folder_of(item.path)), []).append(item.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """A test fails at its end, so that one run shows all of its snapshots."""
        self._item, self._own = item, []
        self._claims.clear()
        try:
            result = yield
        except (pytest.skip.Exception, pytest.xfail.Exception):
            self._fail_if_stale(item)
            raise
        finally:
            self._item = None
        self._fail_if_stale(item)
        return result

    def _fail_if_stale(self, item: pytest.Item) -> None:
        if stale := self._stale(item):
            pytest.fail(stale, pytrace=False)

    def _stale(self, item: pytest.Item) -> str:
        lines = []
        for each in (each for each in self._own if each.fails):
            verb = "does not exist" if each.state == report.MISSING else "differs from the program"
            lines += [f"{_STALE}{os.path.relpath(each.file)} {verb}", *report.text(each.account)]
            if each.state == report.CHANGED:
                test = f"{os.path.relpath(item.path)}::{item.stash[_FIRST_ID].partition('::')[2]}"
                words = ["hlo-lit", "diff", test, f"--snapshot={Path(each.file).name}"]
                lines.append(f"  To see both programs: {shlex.join(words)} -o changes.html")
        advice = "To accept the program as it is now, run pytest --hlo-update."
        return "\n".join([*lines, advice]) if lines else ""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        made = yield
        if _FIRST_ID in item.stash:
            # A unittest's own skip takes the place of our failure.
            is_skip = made.when == "call" and made.skipped and not hasattr(made, "wasxfail")
            if is_skip and (stale := self._stale(item)):
                made.outcome, made.longrepr = "failed", stale
            setattr(made, _SENT, json.dumps([item.stash[_FIRST_ID], self._unsent]))
            self._unsent = []
        return made

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._troubles[report.nodeid] = "it could not be collected"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(report, _SENT):
            if report.failed:
                self._troubles.setdefault(report.nodeid, self._reason(report))
            return
        test, sent = json.loads(getattr(report, _SENT))
        for name, *fields, account in sent:
            file = self._received(name)
            self._taken[file] = Taken._make([file, *fields, Account._make(account)])
        if report.skipped and hasattr(report, "wasxfail"):
            self._xfailed.add(test)
        elif not report.passed:
            self._troubles.setdefault(test, self._reason(report))
        elif report.when == "call":
            self._passed.add(test)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        for folder, tests in getattr(node, "workeroutput", {}).get(_SENT, {}).items():
            self._needed.setdefault(self._received(folder), []).extend(tests)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_SENT] = {self._sent(k): v for k, v in self._needed.items()}
            return
        exitstatus = session.exitstatus
        ended_well = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        ending = "The run was of chosen tests only." if self._is_filtered() else ""
        stopped = session.shouldstop or session.shouldfail
        if stopped or not (ended_well or exitstatus == pytest.ExitCode.TESTS_FAILED):
            ending = "The run stopped early, so more may have changed."
        unused = [] if ending else self._unused()
        removes = self.updates and ended_well and self._all_have_run()
        self._said = list(self._summary(unused, removes))
        try:
            self._write_report([*unused, *(self.base.removed() if self.base else ())], ending)
            self._write_results(unused)
            for each in unused if removes else ():
                _remove(each)
        except UsageError as error:
            self._said.append(f"error: {error}")
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._said:
            terminalreporter.section("hlo-lit snapshots")
            terminalreporter.write_line("\n".join(self._said))

    def _sent(self, path: str) -> str:
        return os.path.relpath(path, self._config.rootpath)

    def _received(self, path: str) -> str:
        return os.path.normpath(self._config.rootpath / path)

    def _reason(self, made: pytest.TestReport) -> str:
        if isinstance(made.longrepr, tuple):
            return made.longrepr[2]
        crash = getattr(made.longrepr, "reprcrash", None)
        first = str(crash.message if crash else made.longrepr).strip().partition("\n")[0]
        return first.replace(f"{checkouts.root_of(made, self._config)}/", "")[:300]

    def _is_filtered(self) -> bool:
        option = self._config.getoption
        by_option = any(option(each, None) for each in _FILTERS)
        by_name = any("::" in each for each in self._config.args)
        by_pattern = any(each.startswith("python_") for each in option("override_ini") or ())
        return by_option or by_name or by_pattern or option("markexpr") not in ("", MARKER)

    def _sound(self) -> set[str]:
        return self._passed - self._xfailed - self._troubles.keys()

    def _all_have_run(self) -> bool:
        """A test that has no folder yet may have been moved, and its snapshots be elsewhere."""
        sound = self._sound()
        return all(
            (sound if os.path.isdir(folder) else sound | self._xfailed).issuperset(tests)
            for folder, tests in self._needed.items()
        )

    def _other_troubles(self) -> dict[str, str]:
        return {test: why for test, why in self._troubles.items() if _STALE not in why}

    def _unused(self) -> list[Path]:
        """Those of files whose every test has passed, and of files that are gone."""
        passed, found = self._sound(), []
        for folder, tests in self._needed.items():
            if passed.issuperset(tests):
                found += folders.files_in(Path(folder))
        option = self._config.getoption
        # A plain run, perhaps of a project with no snapshots, is spared the search.
        if self.updates or option("hlo_report") or option("hlo_results"):
            start = self._config.invocation_params.dir
            tops = (Path(os.path.abspath(start / each)) for each in self._config.args)
            below = (each for top in tops if top.is_dir() for each in folders.below(top))
            found += (each for each in below if not folders.has_test_file(each.parent))
        if not (unused := sorted({each for each in found if str(each) not in self._taken})):
            return []
        from .._snapshots import stored

        # A link, or a disk that ignores case, gives one file several names.
        used = {_inode(each) for each in self._taken if os.path.exists(each)}
        return [each for each in unused if stored.is_ours(each) and _inode(each) not in used]

    def _summary(self, unused: list[Path], removes: bool) -> Iterator[str]:
        for file, each in sorted(self._taken.items()):
            if each.written:
                yield f"wrote {os.path.relpath(file)}"
                yield from () if each.account.is_new else report.text(each.account)
            elif each.state == report.INCOMPLETE:
                yield f"{os.path.relpath(file)} lacks newer figures; --hlo-update adds them"
        for name in map(os.path.relpath, unused):
            advice = "--hlo-update removes it, once no test fails or is skipped"
            yield f"removed {name}" if removes else f"no test uses {name}; {advice}"

    def _write_report(self, removed: list[Path], ending: str) -> None:
        if self._config.getoption("hlo_report"):
            taken, gone = list(self._taken.values()), list(set(map(str, removed)))
            self._write("hlo_report", report.markdown(taken, gone, self._other_troubles(), ending))

    def _write_results(self, unused: list[Path]) -> None:
        """For hlo-lit update."""
        if self._config.getoption("hlo_results"):
            states = {file: each.state for file, each in self._taken.items()}
            states |= dict.fromkeys(map(str, unused), report.UNUSED)
            self._write("hlo_results", json.dumps([states, self._other_troubles()]))

    def _write(self, option: str, text: str) -> None:
        if hasattr(self._config, "workerinput"):
            return
        file = self._config.invocation_params.dir / self._config.getoption(option)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            files.write_whole(file, text.encode(errors="replace"))
        except OSError as error:
            raise UsageError(f"cannot write {file}: {error.strerror}; name another file") from None


def _may_take_snapshots(test_file: Path) -> bool:
    with contextlib.suppress(OSError):
        return folders.folder_of(test_file).is_dir() or b"snapshot" in test_file.read_bytes()
    return True


def _inode(file: str | Path) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino


def _remove(file: Path) -> None:
    try:
        file.unlink()
    except OSError as error:
        raise UsageError(f"cannot remove {files.explain(error)}") from None
    with contextlib.suppress(OSError):  # Unless they are empty.
        file.parent.rmdir()
        file.parents[1].rmdir()
