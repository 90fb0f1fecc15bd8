"""Counts hlo-lit run's answers over the modules of some test files.

    python benchmarks/run_false_alarms.py [--every N] testsuite/cpu testsuite/programs [-- FLAGS]

Each section of a split file counts as a module. On a sound release none should differ.
"""

import argparse
import collections
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hlo_lit._base.errors import Error, failure_of
from hlo_lit._base.failure import gist
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._input import source
from hlo_lit._request import settings
from hlo_lit.tools._cli import parallel
from hlo_lit.tools._cli.options import add_jobs
from hlo_lit.tools._harness import inputs
from hlo_lit.tools._invoke.running import ModuleRun

# A name, a module's text, and flags of its own.
Case = tuple[str, str, list[str]]


def modules_in(folders: Sequence[Path]) -> list[Case]:
    return [
        (f"{path}:{number}", part, [])
        for folder in folders
        for path in sorted(folder.rglob("*.hlo"))
        for number, part in enumerate(source.SECTION_END.split(path.read_text()), start=1)
        if "{" in re.sub(r"//.*", "", part) and "Output" not in path.parts
    ]


def count_answers(modules: Sequence[Case], flags: Sequence[str], jobs: int) -> None:
    """Prints a tally, and on stderr each module that does not agree."""
    answers = parallel.each("Running", modules, lambda each: _answer(*each, flags), jobs)
    for answer, count in collections.Counter(answers).most_common():
        print(f"{count:5} {answer}")


def _answer(name: str, text: str, own: Sequence[str], flags: Sequence[str]) -> str:
    given = settings.parse([*own, *flags])
    with tempfile.NamedTemporaryFile("w", suffix=".hlo") as file:
        file.write(text)
        file.flush()
        try:
            run = ModuleRun(inputs.reader(file.name, given, "cpu")(), RunRequest())
            if not (failure := run.failure()):
                return "agrees"
            answer, said = "DIFFERS", f"--values={run.report['values']}: {failure.message}"
        except Error as error:
            failure, said = failure_of(error), str(error).replace(file.name, "it")
            kind = failure.kind.upper() if failure.kind in ("crash", "timeout") else "no answer"
            answer = f"{kind}: {gist(said.removeprefix('it: '))}"
    print(f"{name}: {answer.partition(':')[0]}: {' '.join(said.split())[:300]}", file=sys.stderr)
    return answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--every", type=int, default=1, help="take every Nth module")
    add_jobs(parser)
    end = [*sys.argv, "--"].index("--")
    options, flags = parser.parse_args(sys.argv[1:end]), ["--timeout=60", *sys.argv[end + 1 :]]
    count_answers(modules_in(options.folders)[:: options.every], flags, options.jobs)


if __name__ == "__main__":
    main()
