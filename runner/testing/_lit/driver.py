"""Mends the ways in which the lit command leaves out tests or warnings, or hangs.

lit has no hooks for these, but it loads a suite's configuration before it calls any of them.
"""

import functools
import multiprocessing.pool
import sys
import time
from collections.abc import Callable
from typing import Any

import lit.discovery
import lit.run

from ..._base.files import is_environment
from . import warnings


class _WorkerLost(Exception):
    pass


def _shard_by_name(by_position: Callable[..., list[Any]], tests: list[Any], *shard: Any) -> Any:
    """lit cuts shards after ordering by past times or at random, which differs between runs."""
    # A suite is named after its folder, which may differ between machines.
    ordered = sorted(tests, key=lambda test: (test.path_in_suite, test.getFullName()))
    chosen = set(by_position(ordered, *shard))
    return [test for test in tests if test in chosen]


def _outside_environments(
    search: Callable[..., Any], suite: Any, path_in_suite: tuple[str, ...], *rest: Any
) -> Any:
    """lit can skip a folder only by its name."""
    is_ours = hasattr(suite.config, "hlo_lit_header")
    if is_ours and path_in_suite and is_environment(suite.getSourcePath(path_in_suite)):
        return iter(())
    return search(suite, path_in_suite, *rest)


def _fail_if_cut_short(execute: Callable[[Any, Any], None], run: Any, lit_config: Any) -> None:
    """After Ctrl-C, lit would exit with 0 if no test had failed yet."""
    try:
        execute(run, lit_config)
    except KeyboardInterrupt:
        lit_config.error("the run was interrupted, so it has not passed")
        raise
    except _WorkerLost:
        lit_config.error(
            "one of lit's workers was killed, perhaps for want of memory, so the remaining tests "
            "are skipped; run them again with a lower -j"
        )


def _with_warnings(print_results: Callable[..., None], tests: list[Any], *rest: Any) -> None:
    if found := [f"  {test.getFullName()}: {e}" for test in tests for e in warnings.of(test)]:
        print("*" * 20, f"Warnings ({len(found)}):", *found, sep="\n")
    print_results(tests, *rest)


class _WatchfulRun(lit.run.Run):  # type: ignore[misc]
    """lit would wait a week for the result of a worker that was killed."""

    def _wait_for(self, results: list[Any], deadline: float) -> None:
        workers = multiprocessing.active_children()
        try:
            super()._wait_for([_PendingResult(each, workers) for each in results], deadline)
        except lit.run.TimeoutError:
            # It would also exit with 0.
            self.lit_config.error("--max-time left tests out, so the run has not passed")
            raise


class _RestfulPool(multiprocessing.pool.Pool):
    """The thread that replaces dead workers would spin for as long as any result is unread."""

    def _get_sentinels(self: Any) -> list[Any]:
        return [each for each in super()._get_sentinels() if each is not self._outqueue._reader]  # type: ignore[misc]


class _PendingResult:
    def __init__(self, pending: Any, workers: list[Any]) -> None:
        self._pending, self._workers = pending, workers

    def get(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while not self._pending.ready() and (left := deadline - time.monotonic()) > 0:
            if any(each.exitcode for each in self._workers):
                raise _WorkerLost
            self._pending.wait(min(left, 1))
        return self._pending.get(0)


@functools.cache
def install() -> None:
    search = functools.partial(_outside_environments, lit.discovery.getTestsInSuite)
    lit.discovery.getTestsInSuite = search
    main: Any = sys.modules.get("lit.main")
    if main:
        main.filter_by_shard = functools.partial(_shard_by_name, main.filter_by_shard)
        main.execute_in_tmp_dir = functools.partial(_fail_if_cut_short, main.execute_in_tmp_dir)
        main.print_results = functools.partial(_with_warnings, main.print_results)
        lit.run.Run = _WatchfulRun
        multiprocessing.Pool = _RestfulPool
