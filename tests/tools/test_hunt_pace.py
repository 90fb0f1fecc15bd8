"""A hunt's time limits on a crowded machine."""

import time

from hlo_lit.tools.commands.hunt import pace


def crowded(monkeypatch, times):
    """A thread gets a core for one part in so many of the time."""
    clock = iter(range(0, 10**6, times))
    fake = {"monotonic": staticmethod(lambda: next(clock)), "thread_time": staticmethod(lambda: 1)}
    monkeypatch.setattr(pace, "time", type("Clocks", (), fake))


def test_work_that_only_waits_for_a_core_is_given_longer(monkeypatch):
    crowded(monkeypatch, 40)
    assert pace.Pace().within(10, lambda limit: limit >= 40 * 9, lambda done: not done)


def test_work_that_never_ends_is_late_once_it_has_had_its_time(monkeypatch):
    crowded(monkeypatch, 40)
    assert 400 <= pace.Pace().within(10, lambda limit: limit, lambda _: True) < 800


def test_the_busy_thread_ends_with_the_work():
    assert pace.Pace().within(0.01, lambda limit: time.sleep(limit) or "late", bool) == "late"


def test_a_crowd_that_has_left_does_not_give_a_hang_its_long_limit(monkeypatch):
    own, limits = pace.Pace(), []
    own.slowdown = 400
    crowded(monkeypatch, 1)
    own.within(10, limits.append, lambda _: True)
    assert sum(limits) <= 200
