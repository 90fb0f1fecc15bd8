"""-j sets how much each command runs at a time."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import DOUBLE_NEGATION, TIME_LIMIT, write_suite

from hlo_lit.tools._cli import parallel
from hlo_lit.tools.commands import upgrade as _upgrade

TEST = f"// RUN: hlo-opt %s --passes=algsimp | FileCheck %s\n// CHECK: sine(%x)\n{DOUBLE_NEGATION}"
FAULT = "t.hlo --expect=instructions>2 -- --passes=algsimp"


def test_work_runs_side_by_side_and_comes_back_in_order():
    together = threading.Barrier(3, timeout=TIME_LIMIT)
    assert parallel.each("", "abc", lambda item: (together.wait(), item)[1], 3) == [*"abc"]
    assert len(set(parallel.each("", "abc", lambda _: threading.get_ident(), 1))) == 1


@pytest.mark.parametrize(
    "command",
    [
        "audit",
        "coverage --only=flags",
        "update t.hlo",
        "upgrade --from=1 --to=2 --json",
        f"blame {FAULT}",
        f"reduce -o out.hlo {FAULT}",
        f"releases --from=1 {FAULT}",
    ],
    ids=lambda command: command.split()[0],
)
@pytest.mark.usefixtures("installed_as_any_release")
def test_every_pool_has_the_size_that_was_asked_for(hlo_lit, tmp_path, monkeypatch, command):
    write_suite(tmp_path, {"t.hlo": TEST})
    sizes = set()
    monkeypatch.setattr(_upgrade, "_compilers", lambda *_: {})
    monkeypatch.setattr(
        parallel,
        "ThreadPoolExecutor",
        lambda size, **more: sizes.add(size) or ThreadPoolExecutor(size, **more),
    )
    jobs = os.cpu_count() + 1  # Never the default.
    name, *arguments = command.split()
    done = hlo_lit(name, f"--jobs={jobs}", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    assert sizes == {jobs}
