"""The CPU time of a suite under lit: against XLA's own, and with the cache of results."""

import argparse
import json
import os
import re
import shlex
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import xlas_time
from costs import BIN, Row, cost
from suite_modules import SUITE

from hlo_lit._base import cache


def rows(suite: Path = SUITE, every: int = 1, turns: int = 3) -> Iterator[Row | str]:
    lit: list[str | Path] = [BIN / "lit", "-j1", f"--num-shards={every}", "--run-shard=1", suite]
    off = {"HLO_LIT_RESULT_CACHE": "0"}
    ours = statistics.median(cost([*lit, "-o", "results.json"], off).cpu for _ in range(turns))
    tests = [e for e in json.loads(Path("results.json").read_text())["tests"] if e["output"]]
    calls = [each for test in tests for each in _commands(test["output"])]
    floors = [
        xlas_time.floor(words[1:]) if words[0] == "hlo-opt" else xlas_time.floor_of_run(words[2:])
        for words in calls
    ]
    first, warm = sum(each.first for each in floors), sum(each.warm for each in floors)
    yield Row("The suite, cache off, against XLA", ours, warm, "s", 1.3)
    yield f"{len(tests)} tests make {len(calls)} calls; XLA needs {first:.3g} s in new processes."

    running = [e["name"] for e in tests if any(c[0] != "hlo-opt" for c in _commands(e["output"]))]
    # lit would filter before it cuts shards.
    names = (re.escape(each["name"]) for each in tests if each["name"] not in running)
    lit = [BIN / "lit", "-j1", f"--filter=^({'|'.join(names)})$", suite]
    own = Path("cache").absolute()
    shutil.copytree(cache.directory(), own, ignore=shutil.ignore_patterns("re*"))
    on = {"HLO_LIT_RESULT_CACHE": "1", "HLO_LIT_CACHE_DIR": str(own)}
    once, *again = (cost(lit, on).cpu for _ in range(1 + turns))
    work = "Its tests with no `run` again, against their first run"
    yield Row(work, statistics.median(again), once, "s", 0.25)


def _commands(output: str) -> list[list[str]]:
    found = re.findall(r"(?m)^# executed command: ((?:hlo-opt|hlo-lit run) .*)", output)
    return list(map(shlex.split, found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, nargs="?", default=SUITE)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth test")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    chosen = options.suite.absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for row in rows(chosen, options.every, options.turns):
            print(row, flush=True)
