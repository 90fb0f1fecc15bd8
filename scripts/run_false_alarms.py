"""Counts hlo-lit run's answers over the modules of some test files.

    python scripts/run_false_alarms.py [--every N] testsuite/cpu testsuite/programs

Each section of a split file counts as a module. On a sound release none should differ.
"""

import argparse
import collections
import re
import subprocess
import sys
from pathlib import Path

from hlo_lit._base.entry import HLO_LIT
from hlo_lit._input import source
from hlo_lit.tools._cli import parallel
from hlo_lit.tools._cli.options import add_jobs

_ANSWERS = {0: "agrees", 1: "no answer", 3: "DIFFERS"}


def _answer(module: tuple[str, str]) -> str:
    command = [*HLO_LIT.command(), "run", "-", "--", "--timeout=60"]
    done = subprocess.run(command, input=module[1], capture_output=True, text=True)
    answer = _ANSWERS.get(done.returncode, "CRASH")
    if "unstable" in done.stderr and not done.returncode:
        answer = "agrees, but for unstable elements"
    if done.stderr:
        said = re.sub(r"hlo-lit: |<stdin>:? ", "", done.stderr.strip().replace("\n", " | "))
        print(f"{module[0]}: {answer}: {said[:250]}", file=sys.stderr, flush=True)
    return answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--every", type=int, default=1, help="take every Nth module")
    add_jobs(parser)
    options = parser.parse_args()
    modules = [
        (f"{path}:{number}", part)
        for folder in options.folders
        for path in sorted(folder.rglob("*.hlo"))
        for number, part in enumerate(source.SECTION_END.split(path.read_text()), start=1)
        if "ENTRY" in re.sub(r"//.*", "", part) and "Output" not in path.parts
    ]
    answers = parallel.each("Running", modules[:: options.every], _answer, options.jobs)
    for answer, count in collections.Counter(answers).most_common():
        print(f"{count:5} {answer}")


if __name__ == "__main__":
    main()
