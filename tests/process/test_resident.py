"""Workers that stay for many jobs."""

import os
import signal

import pytest
from compiles import outcome_of
from helpers import ADD, CRASH_FLAGS, DOUBLE_NEGATION

from hlo_lit._client import Client
from hlo_lit._process import resident, warm
from hlo_lit._request.compile import Compile
from hlo_lit.tools._cli import parallel


@pytest.fixture(autouse=True)
def _reusing(scratch, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    warm.want()
    with resident.reusing():
        yield


def own_pid(_session):
    return os.getpid()


def worker():
    return Client(Compile("cpu")).run(own_pid)


def compiled(module, *flags):
    return outcome_of(module.encode(), "--platform=cpu", *flags)


def test_a_worker_is_shared_unless_a_fresh_one_is_asked_for():
    first = worker()
    assert compiled(ADD[:-5]).failure.kind == "refusal"
    with resident.fresh():
        assert worker() != first
    assert worker() == first


def test_threads_of_the_tools_share_workers_as_their_caller_does():
    first = worker()
    assert parallel.quietly([1], lambda _: worker(), jobs=1) == [first]
    with resident.fresh():
        assert parallel.quietly([1], lambda _: worker(), jobs=1) != [first]


def test_worker_that_dies_while_idle_is_replaced():
    os.kill(first := worker(), signal.SIGKILL)
    assert worker() != first


def test_no_flag_reaches_the_next_job(platform):
    target = {"cpu": "--xla_cpu_enable_fast_math=true", "cuda": "--target=b200"}[platform]
    plain = (f"--platform={platform}", "--stage=llvm")
    with resident.fresh():
        expected = compiled(DOUBLE_NEGATION, *plain)
    other = compiled(DOUBLE_NEGATION, *plain, target, "--xla_disable_hlo_passes=algsimp")
    assert other.text not in ("", expected.text)
    assert compiled(DOUBLE_NEGATION, *plain) == expected


def test_a_crash_is_reported_as_ever_and_costs_only_its_worker():
    first = worker()
    failure = compiled(ADD, *CRASH_FLAGS).failure
    with resident.fresh():
        assert failure == compiled(ADD, *CRASH_FLAGS).failure
    assert failure.kind == "crash"
    assert worker() != first
