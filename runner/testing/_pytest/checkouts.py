"""Keeps the controller's checkout in step with those of pytest-xdist's remote workers.

A worker tells what it found in each snapshot or test that it may rewrite, and what it left there.
"""

import hashlib
import json
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ..._base import files

_SENT = "hlo_checkout"  # The attribute of a test's report.
_WATCHED = pytest.StashKey[dict[Path, bytes | None]]()


def watch(item: pytest.Item, file: Path) -> None:
    """Before the test reads or writes it."""
    if hasattr(item.config, "workerinput"):
        item.stash.setdefault(_WATCHED, {}).setdefault(file, _contents(file))


def root_of(report: pytest.TestReport, config: pytest.Config) -> str:
    """That of the checkout in which the test ran."""
    return str(json.loads(getattr(report, _SENT))[0] if hasattr(report, _SENT) else config.rootpath)


class Checkouts:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._errors: dict[str, str] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        made, root, told = (yield), self._config.rootpath, []
        for file, before in item.stash.get(_WATCHED, {}).items() if made.when == "call" else ():
            after = _contents(file)
            written = after.decode("latin-1") if after and after != before else None
            told.append([os.path.relpath(file, root), _digest(before), written])
        if hasattr(self._config, "workerinput") and (told or not made.passed):
            setattr(made, _SENT, json.dumps([str(root), told]))
        return made

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, _SENT) and not hasattr(self._config, "workerinput"):
            for name, found, written in json.loads(getattr(report, _SENT))[1]:
                self._follow(name, found, written and written.encode("latin-1"))

    def _follow(self, name: str, found: str, written: bytes | None) -> None:
        file = self._config.rootpath / name
        if written and _digest(_contents(file)) == _digest(written):
            return  # The worker has this very checkout, or another has written the same.
        if _digest(_contents(file)) != found:
            self._errors[name] = "a worker has another version of it; give each a copy of this tree"
        elif written:
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                files.write_whole(file, written)
            except OSError as error:
                self._errors[name] = f"cannot write what a worker made of it: {error.strerror}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._errors:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for name, why in sorted(self._errors.items()):
            terminalreporter.write_line(f"hlo-lit: error: {name}: {why}", red=True)


def _contents(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None


def _digest(data: bytes | None) -> str:
    """git may give each machine its own line ends."""
    return "" if data is None else hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()
