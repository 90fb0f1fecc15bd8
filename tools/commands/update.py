"""hlo-lit update: rewrites the generated checks of tests, and their snapshots."""

import argparse
import itertools
import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from hlo_lit._base.errors import Error, UsageError
from hlo_lit._base.files import write_whole
from hlo_lit.testing._model import LitFile

from .._cli import parallel
from .._cli.messages import FINDING, complain, warn, warn_of_environment
from .._cli.options import add_jobs
from .._generate import layout, refresh
from .._harness import snapshot_tests
from .._harness.suites import NoTests, Suite
from .._text.align import unified_diff


class _Update(NamedTuple):
    state: str
    diff: str = ""
    warning: str = ""
    error: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="TEST", help="tests or folders")
    parser.add_argument(
        "--check", action="store_true", help="change nothing, and exit with 3 if anything would"
    )
    parser.add_argument("--level", choices=layout.LEVELS[:2], help="change the level of detail")
    add_jobs(parser)


def run(options: argparse.Namespace) -> int:
    warn_of_environment()
    in_python = [each for each in options.paths if snapshot_tests.may_be_in(each)]
    others = [each for each in options.paths if each not in in_python or _has_hlo_tests(each)]
    statuses = [_update_checks(others, options)] if others else []
    if in_python:
        statuses.append(_update_snapshots(in_python, options, is_all=not others))
    return 1 if 1 in statuses else max(statuses)


def _has_hlo_tests(path: str) -> bool:
    try:
        return os.path.isdir(path) and bool(Suite([path]))
    except NoTests:
        return False


def _update_snapshots(paths: list[str], options: argparse.Namespace, is_all: bool) -> int:
    ran = snapshot_tests.run(paths, not options.check, options.jobs)
    if not (ran.tests_ran or ran.states):
        if is_all:
            raise NoTests(f"no test in {', '.join(paths)} uses the hlo fixture; name others")
        return 0
    print(f"snapshots: {_counted(ran.states) or 'none'}")
    for each in ran.troubles:
        complain(each)
    if "out of date" in ran.states:
        complain("snapshots are out of date; run hlo-lit update without --check")
    if ran.troubles:
        return 1
    return FINDING if "out of date" in ran.states else 0


def _counted(states: list[str]) -> str:
    groups = itertools.groupby(sorted(states))
    return ", ".join(f"{len(list(same))} {state}" for state, same in groups)


def _update_checks(paths: list[str], options: argparse.Namespace) -> int:
    suite = Suite(paths)
    files = suite.by_file()
    results = parallel.each("Updating", files, lambda f: _update(suite, f, options), options.jobs)
    for rows, result in zip(files, results, strict=True):
        sys.stdout.buffer.write(result.diff.encode(errors="surrogateescape"))
        sys.stdout.flush()
        name = os.path.relpath(rows[0].getSourcePath())
        if result.warning:
            warn(f"{name}: {result.warning}")
        if result.error:
            complain(f"{name}: {result.error}")
    states = [each.state for each in results]
    print(_counted(states))
    if "out of date" in states:
        complain("generated checks are out of date; run hlo-lit update without --check")
    if "skipped" in states and not {"updated", "up to date", "out of date"} & {*states}:
        complain("no generated test can run here; see hlo-lit doctor")
        return 1
    if any(each.error for each in results):
        return 1
    return FINDING if "out of date" in states else 0


def _update(suite: Suite, rows: list[Any], options: argparse.Namespace) -> _Update:
    path = Path(rows[0].getSourcePath())
    try:
        file, data = LitFile.read(str(path)), path.read_bytes()
        text = data.decode(errors="surrogateescape")
        if not (level := _level(text, options.level)):
            return _Update("written by hand")
        if not (layout.level_of(text) or file.checks_itself()):
            return _Update(
                "written by hand", warning="its checks are in another file; left as it is"
            )
        if file.keywords("XFAIL") and _is_expected_to_fail(suite, rows):
            warning = "its output is known to be wrong; left as it is"
            return _Update("expected to fail", warning=warning)
        new, complaint, elided = refresh.refreshed(suite, rows, text, level)
        error = complaint and f"it fails even with new generated checks; mend these:\n{complaint}"
        warning = layout.UNPINNED if elided else ""
        if new == text:
            return _Update("up to date", error=error)
        if not options.check:
            if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
                raise UsageError("it is read-only; make it writable, and run hlo-lit update again")
            # lit may update two rows of one file at once, to the same text.
            if path.read_bytes() not in (data, encoded := new.encode(errors="surrogateescape")):
                raise UsageError("it was edited while it ran; run hlo-lit update again")
            write_whole(path, encoded)
        name = os.path.relpath(path)
        before, after = (re.findall(r".*\n", each + "\n") for each in (text, new))
        diff = "".join(unified_diff(before, after, name))
        return _Update("out of date" if options.check else "updated", diff, warning, error)
    except refresh.CannotRun as reason:
        return _Update("skipped", warning=f"left as it is: {reason}")
    except OSError as error_:
        return _Update("failed", error=f"{error_.strerror}; check its permissions and the disk")
    except (Error, ValueError) as error_:
        return _Update("failed", error=f"left as it was: {error_}")


def _level(text: str, wanted: str | None) -> str | None:
    """None for a test that has nothing to generate."""
    level = layout.level_of(text)
    if level is None:
        file = LitFile(text)
        unchecked = file.prefixes and not file.directives(file.prefixes)
        return (wanted or layout.LEVELS[0]) if unchecked else None
    if level not in layout.LEVELS:
        raise UsageError(f"there is no level '{level}'; write one of {', '.join(layout.LEVELS)}")
    return level if level == "budget" else wanted or level


def _is_expected_to_fail(suite: Suite, rows: list[Any]) -> bool:
    trials = map(suite.run, rows)
    # One that fails for another reason than its XFAIL-REASON is no more to be trusted.
    return any(t.verdict in ("XFAIL", "XPASS") or t.failed_otherwise for t in trials)
