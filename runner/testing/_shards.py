"""Makes lit's shards cover each test exactly once.

lit cuts shards after it has ordered the tests, by past times or at random. That order differs from
run to run, so some tests would be in no shard. It has no hook for this, but loads a suite first.
"""

import sys
from typing import Any


def install() -> None:
    main: Any = sys.modules.get("lit.main")
    if not main or main.filter_by_shard.__module__ == __name__:
        return
    by_position = main.filter_by_shard

    def by_name(tests: list[Any], *shard: Any) -> list[Any]:
        # A suite is named after its folder, which may differ between machines.
        ordered = sorted(tests, key=lambda test: (test.path_in_suite, test.getFullName()))
        chosen = set(by_position(ordered, *shard))
        return [test for test in tests if test in chosen]

    main.filter_by_shard = by_name
