"""Runs suites from fresh workers, from resident ones in three shuffled orders, and from the cache.

Every command of ours must print the same bytes, end with the same status and write the same files.
"""

import argparse
import collections
import contextlib
import copy
import glob
import hashlib
import itertools
import os
import random
import re
import stat
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import lit.discovery
import lit.TestRunner
from suite_modules import SUITE

from hlo_lit._base.entry import HLO_LIT, HLO_OPT, Entry
from hlo_lit._process import commands, resident
from hlo_lit._request import questions
from hlo_lit._reuse import store
from hlo_lit.testing._lit import embedding

# What differs between two fresh processes too: times, and the numbers of threads and of addresses.
_UNSTEADY = re.compile(
    rb"(?m)^[IWEF]\d{4} [\d:.]+ +\d+ |\b\d[\d.e-]* ?[mun]?s\b|0x[0-9a-f]{9,}|(?<=hlo-opt-)\w{8}"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", default=[str(SUITE)])
    parser.add_argument("--every", type=int, default=1, help="take only every Nth test")
    parser.add_argument("--keep", type=Path, help="write the outputs that differ here")
    options = parser.parse_args()
    folders = str(Path(__file__).absolute().parent), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    config = embedding.settings(timeout=900)
    tests = lit.discovery.find_tests_for_inputs(config, options.folders)
    tests = sorted(tests, key=lambda each: each.getFullName())[:: options.every]
    fresh_ = {each.getFullName(): _outputs(each, config, "fresh") for each in tests}
    print(f"fresh: {sum(map(len, fresh_.values()))} outputs of {len(tests)} tests", flush=True)
    unsteady: dict[str, set[int]] = collections.defaultdict(set)
    differences = 0
    # The last of the resident runs fills the cache.
    for seed, way in enumerate(("resident", "resident", "resident, cache on", "cache")):
        differing = []
        for test in random.Random(seed).sample(tests, len(tests)):
            name, found = test.getFullName(), _outputs(test, config, way)
            if _places(fresh_[name], found) - unsteady[name]:
                # XLA writes addresses into some dumps, which two forks of a parent may share.
                with mock.patch.dict(test.config.environment, HLO_LIT_WARM="0"):
                    unsteady[name] |= _places(fresh_[name], _outputs(test, config, "fresh"))
            if places := _places(fresh_[name], found) - unsteady[name]:
                differing.append(name)
                for side, outputs in ("fresh", fresh_[name]), (str(seed), found):
                    if options.keep:
                        options.keep.mkdir(exist_ok=True)
                        file = options.keep / f"{name.rpartition('/')[2]}.{side}"
                        file.write_bytes(b"\n".join(outputs[min(places) :]))
        print(f"{way}: {len(differing)} differ", *sorted(differing), sep="\n  ", flush=True)
        differences += len(differing)
    left_out = sorted(name for name, places in unsteady.items() if places)
    print("Some outputs of these differ between two fresh runs too:", *left_out, sep="\n  ")
    sys.exit(bool(differences))


def _places(first: Sequence[bytes], second: Sequence[bytes]) -> set[int]:
    return {at for at, (a, b) in enumerate(itertools.zip_longest(first, second)) if a != b}


def fresh() -> None:
    """The command whose Entry comes first among the arguments, with no worker shared."""
    entry, sys.argv[1:] = Entry(*sys.argv[1:3]), sys.argv[3:]
    os.environ.pop(questions.VARIABLE, None)
    with resident.fresh():
        entry.load()()


def _outputs(found: Any, config: Any, way: str) -> list[bytes]:
    outputs: list[bytes] = []
    start = commands.start

    def recorded(entry: Entry, words: Sequence[str], streams: Sequence[int], *rest: Any) -> Any:
        if entry not in (HLO_OPT, HLO_LIT):
            return start(entry, words, (streams[0], streams[1], streams[2]), *rest)
        if way == "fresh":
            entry, words = Entry("same_bytes", fresh.__name__), [*entry, *words]
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            command = start(entry, words, (streams[0], stdout.fileno(), stderr.fileno()), *rest)
            status = command.wait()
            out, err = (os.pread(each.fileno(), 1 << 30, 0) for each in (stdout, stderr))
        is_timed = {"--print-changed", "--time"} & {*words} or "--max-seconds" in " ".join(words)
        steady = _UNSTEADY.sub(b"", b" ".join(out.split())) if is_timed else out
        outputs.extend([f"status {status}".encode(), steady, _UNSTEADY.sub(b"", err)])
        for stream, data in ((streams[1], out), (streams[2], err)):
            (writer := threading.Thread(target=_pass_on, args=[os.dup(stream), data])).start()
            # A pipe's reader starts only later, but a file must be whole when the command ends.
            if not stat.S_ISFIFO(os.fstat(stream).st_mode):
                writer.join()
        return command

    test = copy.copy(found)
    test.xfails, test.requires, test.unsupported = [], [], []
    switch = {store.SWITCH: "1" if "cache" in way else "0"}
    with (
        mock.patch.object(commands, "start", recorded),
        mock.patch.dict(os.environ, switch),
        mock.patch.dict(test.config.environment, switch),
    ):
        embedding.execute(test, config)
    written = glob.glob(glob.escape(lit.TestRunner.getTempPaths(test)[1]) + ".tmp*")
    files = sorted(each for top in map(Path, written) for each in (top, *top.rglob("*")))
    digests = (f"{e} {hashlib.sha256(e.read_bytes()).hexdigest()}" for e in files if e.is_file())
    return [test.result.code.name.encode(), *outputs, *map(os.fsencode, digests)]


def _pass_on(descriptor: int, data: bytes) -> None:
    with contextlib.suppress(BrokenPipeError), open(descriptor, "wb") as stream:
        stream.write(data)


if __name__ == "__main__":
    main()
